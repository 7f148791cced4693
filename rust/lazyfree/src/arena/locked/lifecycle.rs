//! Giving an arena to a stream, and taking it back.

use std::sync::Arc;

use super::{FreeRanges, RECLAIMED_AT_ONCE, Reach};
use crate::arena::Binding;
use crate::order::{Fences, Next, Scope, StreamRef};
use crate::placement::{Blocks, Class, flag};
use crate::sync::BiasedLockGuard;

view!(Lifecycle, lifecycle);

impl Lifecycle<'_, '_> {
    /// Gives the arena to a stream. What the last one had queued is `owed`, and its blocks become orphans.
    pub fn bind(&mut self, stream_ref: StreamRef, owed: Fences) {
        self.stream().stop_asking();
        self.state.blocks.flag_all(flag::ORPHANED);
        let cold = &mut self.state.cold;
        (cold.binding, cold.holds) = (Binding::to(stream_ref, owed), Default::default());
        cold.departing = false;
    }

    pub fn register(&mut self, handle: u64, token: u64) {
        self.state.cold.binding.register(handle, token);
        self.stream().want_events();
    }

    /// Returns once no call in flight has the stream's handle.
    pub fn unregister(&mut self) {
        let id = self.binding().stream_ref().id;
        self.stream().record_all();
        self.state.cold.binding.unregister();
        self.await_pins();
        if self.binding().stream_ref().id == id && self.binding().registered().is_none() {
            self.depart();
        }
    }

    /// Returns once no call is in flight that does not know of the scope.
    pub fn attach(&mut self, scope: &Arc<Scope>) {
        self.stream().record_all();
        self.state.cold.binding.attach(scope);
        self.state.cold.holds.forget_graph();
        self.await_pins();
    }

    fn await_pins(&mut self) {
        self.refresh();
        let arena = self.arena;
        BiasedLockGuard::unlocked(&mut self.state, || arena.pins.await_none());
    }

    pub fn note_call(&mut self) {
        (self.state.cold.seen, self.state.cold.departing) = (true, false);
    }

    /// Whether the stream has called since the last time this was asked.
    pub fn take_seen(&mut self) -> bool {
        std::mem::take(&mut self.state.cold.seen)
    }

    /// Takes the stream to be gone, so that the arena goes with its last block.
    pub fn depart(&mut self) {
        self.state.cold.departing = true;
        self.note_if_departed();
    }

    /// Empties a departed arena, unless a graph, a call in flight or a long backlog still needs it.
    pub fn vacate(&mut self) -> Option<FreeRanges> {
        if !(self.is_departed() && self.is_unclaimed()) {
            return None;
        }
        self.stream().stop_asking();
        if !self.state.cold.graph_memory.is_empty() {
            return None;
        }
        let (in_use, parking) = (self.blocks().in_use(), &self.state.cold.parking);
        if in_use > RECLAIMED_AT_ONCE || in_use != parking.len() {
            return None;
        }
        self.reclaim(Reach::All, |_, _, _| false).ok()?;
        let ranges: Vec<_> =
            Class::BOTH.iter().flat_map(|&class| self.blocks().heap(class).spans()).collect();
        let fences =
            if ranges.is_empty() { Fences::default() } else { self.binding().fences_for_others()? };
        (self.state.blocks, *self.state.cold) = Default::default();
        Some(FreeRanges { ranges, fences })
    }

    /// Ends all service, and returns the blocks that the arena had.
    pub fn close(&mut self) -> Blocks {
        let order = self.order();
        self.state.cold.holds.pass_on(order, || Next::Nothing);
        (*self.state.cold, self.state.closed) = (Default::default(), true);
        std::mem::take(&mut self.state.blocks)
    }
}
