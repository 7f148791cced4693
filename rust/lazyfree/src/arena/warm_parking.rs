//! The warm frees whose block must wait for the work on a registered stream: one that the host can touch, and one
//! of another stream. Whatever is out of the ordinary gives `None`, and leaves the block live.

use super::{Arena, LOCK_MARK, List, Locked, Named, Noted, State, Witness};
use crate::order::{Fence, Parked};
use crate::placement::{self, Class, Record};
use crate::sync::BiasedLockGuard;

type Guard<'a> = BiasedLockGuard<'a, State, LOCK_MARK>;

impl Arena {
    /// Follows a warm free that found the stream not captured, and could not release the block.
    #[inline(never)]
    pub(super) fn try_park(
        &self,
        mut state: Guard<'_>,
        named: Named,
        (address, flags): (u64, u8),
        witness: impl Witness,
    ) -> Option<()> {
        let (home, class) = state.gates.let_park(named).then(|| witness.home(address))??;
        if home.index == self.index {
            return self.try_defer(state, (address, class, flags), witness);
        }
        let Named::Token(_) = named else { return None };
        let (fence, stream) = (state.cold.binding.lazy_fence(&self.context.order)?, state.registered);
        drop(state);
        home.try_park_behind(fence, stream, (address, class, flags), witness)
    }

    fn try_defer(&self, mut state: Guard<'_>, block: (u64, Class, u8), witness: impl Witness) -> Option<()> {
        let (settings, stream) = (&self.context.settings, state.registered);
        let lists = List::Parked.bit() | settings.max_idle.map_or(0, |_| List::Capped.bit());
        if !settings.host_visible() || state.enlisted & lists != lists {
            return None;
        }
        let Record { size, .. } = self.try_mark_parked(&mut state, stream, block, witness)?;
        if state.defer(block.0, size) {
            Locked::new(self, state).look_if_possible();
        }
        Some(())
    }

    #[inline(never)]
    fn try_park_behind(
        &self,
        fence: Fence,
        stream: u64,
        block: (u64, Class, u8),
        witness: impl Witness,
    ) -> Option<()> {
        let mut state = self.state.lock();
        if state.cold.binding.scope().is_some() || state.cold.departing {
            return None;
        }
        let Record { size, .. } = self.try_mark_parked(&mut state, stream, block, witness)?;
        Locked::new(self, state).park(Parked {
            home: self.index,
            address: block.0,
            size,
            fences: fence.into(),
        });
        Some(())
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

impl State {
    /// Adds a parked block to the deferred ones, and returns whether they are due.
    #[inline]
    pub(super) fn defer(&mut self, address: u64, size: u64) -> bool {
        let capacity = Class::BOTH.iter().map(|&class| self.blocks.heap(class).capacity()).sum();
        self.cold.deferred.add(address, size, capacity)
    }
}
