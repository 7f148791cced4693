//! What slow paths do to an arena. Letting go of it opens or closes the warm paths.
//!
//! `Locked` itself places, frees and parks blocks. Each other job has a view of its own: `lifecycle()`, `stream()`,
//! `memory()` and `users()`.

/// Declares a view of a locked arena, and the method that gives it.
macro_rules! view {
    ($view:ident, $method:ident) => {
        pub struct $view<'l, 'a>(&'l mut super::Locked<'a>);

        impl<'a> super::Locked<'a> {
            pub fn $method(&mut self) -> $view<'_, 'a> {
                $view(self)
            }
        }

        impl<'a> std::ops::Deref for $view<'_, 'a> {
            type Target = super::Locked<'a>;

            fn deref(&self) -> &Self::Target {
                self.0
            }
        }

        impl std::ops::DerefMut for $view<'_, '_> {
            fn deref_mut(&mut self) -> &mut Self::Target {
                self.0
            }
        }
    };
}

mod backlog;
mod block_users;
mod capture;
mod lifecycle;
mod memory;
mod pin;
mod reuse;
mod stream_order;

use std::ops::Range;

pub use backlog::{RECLAIMED_AT_ONCE, Reach};
pub use pin::Pin;

use super::parking::Weight;
use super::{Arena, Binding, Context, Gates, LOCK_MARK, List, State, Users};
use crate::device::LEGACY;
use crate::order::{Fences, Order, StreamRef};
use crate::placement::{self, Blocks, Class, Found, Record, flag};
use crate::settings::Strategy;
use crate::sync::BiasedLockGuard;
use crate::{Error, Result};

/// Mapped memory that no heap has.
#[must_use = "it ends in an arena or in the shared free list"]
#[derive(Default)]
pub struct FreeRanges {
    pub ranges: Vec<Range<u64>>,
    pub fences: Fences,
}

/// A freed block whose users have yet to be turned into fences.
#[must_use]
pub struct Departure {
    pub users: Users,
    pub weight: Weight,
}

pub struct Locked<'a> {
    arena: &'a Arena,
    state: BiasedLockGuard<'a, State, LOCK_MARK>,
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.refresh();
    }
}

impl<'a> Locked<'a> {
    pub(super) fn new(arena: &'a Arena, mut state: BiasedLockGuard<'a, State, LOCK_MARK>) -> Self {
        let cold = &mut *state.cold;
        cold.binding.drop_ended_scope();
        // Only warm frees keep such a batch. Slow paths find its blocks among those that wait for an event.
        if !cold.foreign.is_empty() {
            let (held, hold) = (arena.context.order.held(), cold.holds.until_event());
            cold.foreign.take().into_iter().for_each(|block| held.add(block, vec![hold.clone()]));
        }
        Self { arena, state }
    }

    fn refresh(&mut self) {
        self.state.gates = Gates::of(&self.context().settings, &self.state.cold, self.state.enlisted);
        self.state.registered = self.binding().registered().map_or(LEGACY, |stream_ref| stream_ref.handle);
    }

    fn context(&self) -> &'a Context {
        &self.arena.context
    }

    fn order(&self) -> &'a Order {
        &self.context().order
    }

    pub fn arena(&self) -> &'a Arena {
        self.arena
    }

    pub fn binding(&self) -> &Binding {
        &self.state.cold.binding
    }

    pub fn blocks(&self) -> &Blocks {
        &self.state.blocks
    }

    pub fn open(self) -> Result<Self> {
        if self.state.closed { Err(Error::Closed) } else { Ok(self) }
    }

    pub fn enlist(&mut self, list: List) {
        self.state.enlist(self.arena, list);
    }

    /// Follows the arena's removal from a list.
    pub fn delist(&mut self, list: List) {
        self.state.enlisted &= !list.bit();
    }

    fn note_idle(&mut self, list: List) {
        self.enlist(list);
        if self.context().settings.max_idle.is_some() {
            self.enlist(List::Capped);
        }
        self.note_if_departed();
    }

    fn note_if_departed(&mut self) {
        if self.is_departed() {
            self.enlist(List::Departed);
        }
    }

    pub fn pin(&self, stream_ref: StreamRef) -> Pin<'a> {
        Pin::new(self.arena, stream_ref)
    }

    /// Whether nothing but a raw handle ties the arena to its stream.
    pub fn is_unclaimed(&self) -> bool {
        let binding = self.binding();
        !binding.is_vacant()
            && binding.registered().is_none()
            && binding.scope().is_none()
            && !self.arena.pins.any()
    }

    fn is_departed(&self) -> bool {
        self.state.cold.departing && self.arena.counters.live_bytes() == 0
    }

    /// Makes the stream, or the host, wait for what is owed. The lock is let go meanwhile.
    fn settle(&mut self, stream_ref: StreamRef) -> Result<()> {
        while !self.binding().owed().is_empty() {
            let (order, owed) = (self.order(), self.binding().owed().clone());
            let (for_graph, debts) = (self.is_captured(), self.binding().debts());
            self.refresh();
            let _pin = self.pin(stream_ref);
            let pending =
                BiasedLockGuard::unlocked(&mut self.state, || order.follow(&owed, stream_ref, for_graph));
            if self.state.closed {
                return Err(Error::Closed);
            }
            if pending? {
                self.stream().touch(Some(stream_ref));
            }
            self.state.cold.binding.clear_owed(debts);
        }
        Ok(())
    }

    /// Places a block in the arena's own memory, parked blocks whose work has finished included.
    pub fn place(&mut self, stream_ref: StreamRef, record: Record) -> Result<Option<u64>> {
        self.settle(stream_ref)?;
        let placed = self.place_in_scratch(record).or_else(|| self.state.blocks.place(record));
        if placed.is_some() || !self.has_waiting() {
            return Ok(placed);
        }
        self.look(Some(stream_ref))?;
        Ok(self.state.blocks.place_anywhere(record))
    }

    /// Like `place`, but leaves no stone unturned.
    pub fn place_anywhere(&mut self, stream_ref: StreamRef, record: Record) -> Result<Option<u64>> {
        self.settle(stream_ref)?;
        Ok(self.place_in_scratch(record).or_else(|| self.state.blocks.place_anywhere(record)))
    }

    /// Records a block that the driver has placed.
    pub fn enter(&mut self, address: u64, record: Record) {
        self.state.blocks.enter(address, record);
    }

    /// Records and counts a block that lies in no heap. No fence of the arena covers such a one, so its own stream
    /// counts among its users. The counters must not be due.
    pub fn admit_detached(&mut self, address: u64, record: Record) {
        self.enter(address, record);
        self.arena.counters.count_allocation(record.size);
        let (id, hold) = (self.binding().stream_ref().id, self.hold());
        let block = self.find_live(address, record.class()).expect("it was just entered");
        self.users().add_user(&block, Some(id), hold.as_ref());
    }

    /// Changes the size of a growable buffer. The counters must not be due.
    pub fn resize(&mut self, block: &Found, size: u64) {
        self.arena.counters.count_resize(block.record.size, size);
        self.state.blocks.record_mut(block).size = size;
    }

    /// Counts a block that a slow path has placed. The counters must not be due.
    pub fn admit(&mut self, address: u64, size: u64) {
        self.arena.counters.count_allocation(size);
        if let Some(hold) = self.hold()
            && let Some(block) = self.find_live(address, Class::of(size))
        {
            self.users().add_user(&block, None, Some(&hold));
            // A capture has waited for the work on the free memory, unless no event marked that.
            let origin = (!self.binding().is_stale() && self.binding().scope().is_none()).then_some(hold);
            let captured_on = self.allocating_stream();
            let users = self.state.cold.users.entry(address).or_default();
            (users.origin, users.captured_on) = (origin, captured_on);
        }
    }

    pub fn find_live(&mut self, address: u64, class: Class) -> Option<Found> {
        self.state.blocks.find(address, class).filter(|block| block.record.state == placement::State::Live)
    }

    /// Takes back a live block, for reuse at once if only the arena's stream has used it. `freeing` is the
    /// id of the stream that frees, if that is known. The arena's stream is `at_hand` if the free may record on it.
    /// The counters must not be due.
    pub fn take_back(
        &mut self,
        block: &Found,
        freeing: Option<u64>,
        at_hand: Option<StreamRef>,
    ) -> Option<Departure> {
        let (settings, own) = (&self.context().settings, self.binding().stream_ref().id);
        let still_live = self.arena.counters.count_free(block.record.size);
        let shared = block.record.flags & flag::SHARED != 0;
        let mut users =
            shared.then(|| self.state.cold.users.remove(&block.address)).flatten().unwrap_or_default();
        users.add_hold(self.binding().scope().map(|scope| scope.hold()));
        users.drop_ended_holds();
        let is_own = freeing == Some(own) && users.holds.is_empty() && !self.is_captured();
        let is_asked = at_hand.is_some() || self.binding().registered().is_some();
        if freeing == Some(own) && self.keep_as_scratch(block, &users, is_asked) {
            return None;
        }
        let records = self.binding().records_frees();
        let is_in_heap = settings.strategy == Strategy::Pool && !block.record.is_detached();
        let in_order = is_own && (at_hand.is_some() || !records) && is_in_heap && !settings.host_visible();
        if in_order {
            users.streams.retain(|&id| id != own);
            self.stream().touch(at_hand);
        } else if is_own && users.is_empty() && self.defers(at_hand) {
            self.defer(block, at_hand);
            return None;
        } else {
            freeing.into_iter().for_each(|id| users.add_stream(id));
        }
        if at_hand.is_some() {
            self.stream().count_free();
        }
        if !is_in_heap {
            self.state.blocks.forget(block);
            self.note_if_departed();
        } else if in_order && users.is_empty() && !settings.delay_reuse {
            self.state.blocks.release(block);
            if still_live == 0 {
                self.state.blocks.start_afresh();
            }
            self.note_idle(List::of(Class::of(block.record.size)));
            return None;
        } else {
            self.state.blocks.record_mut(block).state = placement::State::Parked;
        }
        let weight = if block.record.is_detached() {
            Weight::WHOLE_BATCH
        } else {
            self.state.weight(block.record.size)
        };
        users.unknown_work |= freeing.is_none();
        Some(Departure { users, weight })
    }

    /// Like `check`, where that is cheap enough to follow every slow path.
    #[cfg(debug_assertions)]
    pub fn check_if_small(&mut self) {
        const FEW_BLOCKS: usize = 32;
        if self.blocks().in_use() <= FEW_BLOCKS {
            self.check();
        }
    }

    /// Panics unless the arena is consistent.
    #[cfg(any(test, debug_assertions))]
    pub fn check(&mut self) {
        let live = || self.blocks().records().filter(|(_, record)| record.state == placement::State::Live);
        let counters = &self.arena.counters;
        assert_eq!(live().count() as u64, counters.allocations() - counters.frees());
        assert_eq!(live().map(|(_, record)| record.size).sum::<u64>(), counters.live_bytes());
        let shared = live().filter(|(_, record)| record.flags & flag::SHARED != 0);
        assert_eq!(shared.count(), self.state.cold.users.len());
        let parked = self.blocks().records().filter(|(_, record)| record.state == placement::State::Parked);
        let parked: std::collections::HashSet<_> = parked.map(|(address, _)| address).collect();
        assert!(self.state.cold.parking.addresses().all(|address| parked.contains(&address)));
        assert!(!self.has_parked() || self.state.enlisted & List::Parked.bit() != 0);
        if self.context().settings.strategy == Strategy::Pool {
            self.blocks().check(self.scratch().map(|(_, range)| range));
        }
    }
}
