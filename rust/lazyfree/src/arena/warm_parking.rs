//! The warm frees of a registered stream that do more than release their block: one that records an event, one of a
//! block that the host can touch, and one of another stream's block. Whatever is out of the ordinary gives `None`, and
//! leaves the block live.

use super::parking::Weight;
use super::{Arena, LOCK_MARK, List, Locked, Named, Noted, State, Witness};
use crate::order::{Fence, Fences, Parked, StreamRef};
use crate::placement::{self, Class, Record};
use crate::sync::BiasedLockGuard;

type Guard<'a> = BiasedLockGuard<'a, State, LOCK_MARK>;

impl Arena {
    /// Follows a warm free that found the stream not captured, and could not release the block.
    #[inline(never)]
    pub(super) fn try_free_behind_work(
        &self,
        state: Guard<'_>,
        named: Named,
        (address, flags): (u64, u8),
        witness: impl Witness,
    ) -> Option<()> {
        let (home, class) = state.gates.let_park(named).then(|| witness.home(address))??;
        let (block, binding) = ((address, class, flags), &state.cold.binding);
        if home.index != self.index {
            let Named::Token(_) = named else { return None };
            let stream_ref = binding.registered().filter(|_| !binding.is_default())?;
            return self.try_free_foreign(state, stream_ref, home, block, witness);
        }
        if self.context.settings.host_visible() {
            return self.try_defer(state, named, block, witness);
        }
        self.try_release_and_record(state, named, block, witness)
    }

    fn try_release_and_record(
        &self,
        mut state: Guard<'_>,
        named: Named,
        (address, class, flags): (u64, Class, u8),
        witness: impl Witness,
    ) -> Option<()> {
        let (order, at_hand) = (&self.context.order, state.at_hand(named));
        let needs_another_call = at_hand.is_none() && state.cold.binding.records_frees();
        if needs_another_call || !List::of(class).has(&self.context.settings, state.enlisted) {
            return None;
        }
        if self.counters.is_due() {
            witness.report(self);
        }
        let (size, tag) = self.release(&mut state, Class::BOTH.map(|it| it == class), (address, flags))?;
        witness.note(self.noted(&state, address, size, tag));
        let binding = &mut state.cold.binding;
        binding.touch(order, at_hand);
        if binding.count_free(order) || binding.is_stale() {
            // That sets the gates anew.
            drop(Locked::new(self, state));
        }
        Some(())
    }

    fn try_defer(
        &self,
        mut state: Guard<'_>,
        named: Named,
        block: (u64, Class, u8),
        witness: impl Witness,
    ) -> Option<()> {
        if state.cold.binding.records_frees() || !List::Parked.has(&self.context.settings, state.enlisted) {
            return None;
        }
        let stream = state.registered;
        let Record { size, .. } = self.try_mark_parked(&mut state, stream, block, witness)?;
        if state.defer(block.0, size) {
            let at_hand = state.at_hand(named);
            Locked::new(self, state).look_if_possible(at_hand);
        }
        Some(())
    }

    /// No thread waits for a second arena, so this one is let go while the block's own is visited.
    #[inline(never)]
    fn try_free_foreign(
        &self,
        mut state: Guard<'_>,
        stream_ref: StreamRef,
        home: &Arena,
        block: (u64, Class, u8),
        witness: impl Witness,
    ) -> Option<()> {
        let (order, binding) = (&self.context.order, &mut state.cold.binding);
        let records = binding.records_frees();
        let fence = records.then(|| binding.record_for_block(order, stream_ref)).transpose().ok()?;
        drop(state);
        let (size, weight) = home.try_free_for_other(fence, stream_ref.handle, block, witness)?;
        if records {
            let mut arena = self.lock();
            arena.stream().count_sharer(weight);
            arena.stream().count_free();
        } else {
            let block = Parked { home: home.index, address: block.0, size, fences: Fences::default() };
            self.add_foreign(stream_ref, block, weight, witness);
        }
        Some(())
    }

    /// Adds a freed block to the stream's batch, and parks that if it is due.
    fn add_foreign(&self, stream_ref: StreamRef, block: Parked, weight: Weight, witness: impl Witness) {
        let (mut state, order) = (self.state.lock(), &self.context.order);
        if state.cold.binding.registered().is_none_or(|now| now.id != stream_ref.id) {
            // Another thread has just closed the registration.
            return order.held().add(block, vec![order.held().device_hold()]);
        }
        // Whoever needs the blocks finds the arena on that list.
        state.enlist(self, List::Parked);
        let is_warm = state.gates.let_park(Named::Not);
        let cold = &mut *state.cold;
        let is_due = cold.foreign.add(block, weight) || cold.binding.records_frees();
        if is_warm && !is_due {
            return;
        }
        let Some(Ok(fence)) = is_warm.then(|| order.after(stream_ref, None)) else {
            // That leaves the blocks to the stream's next call.
            return drop(Locked::new(self, state));
        };
        let blocks = cold.foreign.take();
        drop(state);
        park_behind(&fence, &blocks, witness);
    }

    /// Counts the free of a block on another stream, and parks the block if that has a fence for it.
    fn try_free_for_other(
        &self,
        fence: Option<Fence>,
        stream: u64,
        block: (u64, Class, u8),
        witness: impl Witness,
    ) -> Option<(u64, Weight)> {
        let mut state = self.state.lock();
        if state.cold.binding.scope().is_some() || state.cold.departing {
            return None;
        }
        let Record { size, .. } = self.try_mark_parked(&mut state, stream, block, witness)?;
        let weight = state.weight(size);
        if let Some(fences) = fence.map(Fences::from) {
            Locked::new(self, state).park(Parked { home: self.index, address: block.0, size, fences });
        }
        Some((size, weight))
    }

    /// Counts the free of a live block that has just these flags, on the stream with this handle.
    #[inline(always)]
    fn try_mark_parked(
        &self,
        state: &mut State,
        stream: u64,
        (address, class, flags): (u64, Class, u8),
        witness: impl Witness,
    ) -> Option<Record> {
        let block = state.blocks.find(address, class)?;
        let record =
            Some(block.record).filter(|it| it.state == placement::State::Live && it.flags == flags)?;
        if self.counters.is_due() {
            witness.report(self);
        }
        if record.size > self.most_to_free() {
            return None;
        }
        self.counters.count_free(record.size);
        state.blocks.record_mut(&block).state = placement::State::Parked;
        witness.note(Noted { arena: self.index, address, size: record.size, tag: record.tag, stream });
        Some(record)
    }
}

/// Gives freed blocks to their arenas. The caller holds no lock.
fn park_behind(fence: &Fence, blocks: &[Parked], witness: impl Witness) {
    for run in blocks.chunk_by(|one, next| one.home == next.home) {
        if let Some(Ok(mut home)) = witness.home(run[0].address).map(|(home, _)| home.lock().open()) {
            run.iter().for_each(|block| home.park(Parked { fences: fence.clone().into(), ..*block }));
        }
    }
}

impl State {
    /// The registered stream, if a free that names this may record on it.
    fn at_hand(&self, named: Named) -> Option<StreamRef> {
        let binding = &self.cold.binding;
        if let Named::Not = named { binding.on_own_thread() } else { binding.registered() }
    }

    pub(super) fn weight(&self, size: u64) -> Weight {
        Weight::of(size, self.blocks.heap(Class::of(size)).capacity())
    }

    pub(super) fn enlist(&mut self, arena: &Arena, list: List) {
        if self.enlisted & list.bit() == 0 {
            self.enlisted |= list.bit();
            arena.context.idle_arenas.push(list, arena.index);
        }
    }

    /// Adds a parked block to the deferred ones, and returns whether they are due.
    #[inline]
    pub(super) fn defer(&mut self, address: u64, size: u64) -> bool {
        let capacity = Class::BOTH.iter().map(|&class| self.blocks.heap(class).capacity()).sum();
        self.cold.deferred.add(address, size, capacity)
    }
}
