//! A locked arena's freed blocks that still wait for work: how they are parked, and how they come back.

use super::Locked;
use crate::arena::List;
use crate::arena::parking::Batch;
use crate::device::DriverResult;
use crate::order::{Fence, Fences, Hold, Parked, StreamRef};
use crate::placement::{self, Blocks, Class, Found};
use crate::settings::Strategy;

/// Short of the last resort, one call takes back no more than this many parked blocks of an arena.
pub const RECLAIMED_AT_ONCE: usize = 2048;

/// Which parked blocks to take back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Those whose work has finished.
    Finished,
    /// Also those whose work can be waited for.
    Pending,
    /// Also those in quarantine.
    All,
}

impl Locked<'_> {
    pub(super) fn defers(&self, at_hand: Option<StreamRef>) -> bool {
        let settings = &self.context().settings;
        settings.strategy == Strategy::Pool
            && !settings.delay_reuse
            && (at_hand.is_none() || !self.binding().records_frees())
    }

    pub(super) fn defer(&mut self, block: &Found, at_hand: Option<StreamRef>) {
        self.state.blocks.record_mut(block).state = placement::State::Parked;
        if self.state.defer(block.address, block.record.size) && at_hand.is_some() {
            self.look_if_possible(at_hand);
        }
        self.note_idle(List::Parked);
    }

    pub(in crate::arena) fn look_if_possible(&mut self, named: Option<StreamRef>) {
        if let Err(error) = self.look(named) {
            log::debug!("{}: freed blocks will be taken back later: {error}", self.order().pool());
        }
    }

    pub fn park(&mut self, block: Parked) {
        let (weight, delay_reuse) = (self.state.weight(block.size), self.context().settings.delay_reuse);
        if self.state.cold.parking.add(block, weight, delay_reuse) {
            self.look_if_possible(None);
        }
        self.note_idle(List::Parked);
    }

    pub fn has_parked(&self) -> bool {
        !self.state.cold.parking.is_empty() || self.has_waiting()
    }

    /// Whether any parked block is out of quarantine.
    pub fn has_waiting(&self) -> bool {
        self.state.cold.parking.any_waiting() || !self.state.cold.deferred.blocks().is_empty()
    }

    /// Takes back some parked blocks whose work has finished, and returns their number. The stream is `named` if the
    /// call is on it.
    pub(super) fn look(&mut self, named: Option<StreamRef>) -> DriverResult<usize> {
        self.fence_deferred(named);
        let mut finished = Vec::new();
        let outcome = self.state.cold.parking.look(|batch| finished.extend_from_slice(&batch.blocks));
        self.unpark(&finished);
        outcome.map(|()| finished.len())
    }

    pub(super) fn unpark(&mut self, blocks: &[(u64, u64)]) {
        for &(address, size) in blocks {
            let block =
                self.state.blocks.find(address, Class::of(size)).expect("a parked block has a record");
            self.state.blocks.release(&block);
            self.note_idle(List::of(Class::of(size)));
        }
    }

    /// Merges the cache into the heap, and parked blocks too, oldest first, until `enough` says so of the
    /// blocks and of the number and bytes taken back. Work that is still pending on them becomes owed.
    pub fn reclaim(
        &mut self,
        reach: Reach,
        enough: impl Fn(&Blocks, usize, u64) -> bool,
    ) -> DriverResult<()> {
        if self.state.cold.holds.awaits_event() || !self.state.cold.deferred.blocks().is_empty() {
            self.stream().want_events();
        }
        let (mut number, mut bytes) = (0, 0);
        loop {
            self.state.blocks.drain_cache();
            if enough(self.blocks(), number, bytes) {
                return Ok(());
            }
            let finished = self.look(None)?;
            number += finished;
            if finished > 0 {
                continue;
            }
            let oldest = (reach != Reach::Finished)
                .then(|| self.state.cold.parking.take_oldest(reach == Reach::All))
                .flatten();
            let Some(Batch { fences, blocks }) = oldest else { return Ok(()) };
            if !fences.is_empty() {
                self.state.cold.binding.owe(&fences);
            }
            self.unpark(&blocks);
            number += blocks.len();
            bytes += blocks.iter().map(|&(_, size)| size).sum::<u64>();
        }
    }

    /// Parks the deferred blocks that the host can touch behind an event. If the stream takes none now, they stay.
    pub(super) fn fence_deferred(&mut self, named: Option<StreamRef>) {
        if !self.state.cold.deferred.blocks().is_empty()
            && self.context().settings.host_visible()
            && let Some(stream_ref) = self.binding().recordable(named)
            && let Ok(Some(fence)) = self.order().try_after(stream_ref, None)
        {
            self.release_deferred(fence);
        }
    }

    /// Follows an event behind the deferred blocks' work. For device memory, it is the stream's own fence.
    pub(super) fn release_deferred(&mut self, fence: Fence) {
        let blocks = self.state.cold.deferred.take();
        if self.context().settings.host_visible() {
            self.state.cold.parking.add_batch(Batch { fences: fence.into(), blocks });
        } else {
            self.unpark(&blocks);
            if self.arena.counters.live_bytes() == 0 {
                self.state.blocks.start_afresh();
            }
        }
    }

    pub(super) fn hold_deferred(&mut self, holds: &[Hold]) {
        for (address, size) in self.state.cold.deferred.take() {
            let block = Parked { home: self.arena.index, address, size, fences: Fences::default() };
            self.order().held().add(block, holds.to_vec());
        }
    }
}
