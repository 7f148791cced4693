//! Everything that belongs to one stream, behind one lock.
//!
//! The rule that makes reuse safe: free memory in an arena may be used by work that is queued on
//! the arena's stream after that stream has waited for `owed`. Any other user needs
//! [`Arena::fences_for_others`].

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use super::blocks::{Blocks, Record};
use super::capture::Hold;
use crate::device::{Device, DriverResult, Fence};
use crate::table::Slot;

/// With delayed reuse, this many of the newest freed blocks are kept back.
const QUARANTINE: usize = 1024;

/// A token that no stream has.
pub const NO_TOKEN: u64 = u64::MAX;

/// The users of a live block other than its own stream.
#[derive(Default)]
pub struct Sharing {
    pub stream_ids: Vec<u64>,
    pub holds: Vec<Hold>,
}

/// A freed block, and what must finish before it is used again.
#[derive(Default)]
pub struct Parked {
    pub address: u64,
    pub size: u64,
    pub fences: Vec<Fence>,
    /// A stream that used it could not be reached, so only all work on the device covers it.
    pub awaits_everything: bool,
    pub holds: Vec<Hold>,
}

impl Parked {
    pub fn is_held(&self) -> bool {
        self.holds.iter().any(Hold::is_active)
    }
}

/// Which parked blocks to take back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unpark {
    /// Those whose work has finished.
    Finished,
    /// Also those whose work can be waited for.
    Pending,
    /// Also those in quarantine.
    All,
}

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
}

#[derive(Default)]
pub struct Arena {
    /// The token, while an allocation needs nothing but a block; otherwise `NO_TOKEN`.
    pub quick_allocate: u64,
    /// The token, while a free needs nothing but to release the block; otherwise `NO_TOKEN`.
    pub quick_free: u64,
    /// Whether `fence` misses work that free memory may have seen.
    pub fence_is_stale: bool,
    pub counters: Counters,
    pub blocks: Blocks,

    pub index: usize,
    /// Whether the pool's settings allow the quick paths at all.
    pub plain: bool,
    pub delay_reuse: bool,
    pub closed: bool,

    pub stream_id: u64,
    /// The stream's handle. It may be given to the driver only while the stream is registered.
    pub handle: u64,
    /// What callers pass for the stream while it is registered; otherwise `NO_TOKEN`.
    pub token: u64,
    pub capture: Option<Hold>,

    pub fence: Option<Fence>,
    pub owed: Vec<Fence>,
    pub parked: VecDeque<Parked>,
    pub sharing: HashMap<u64, Sharing>,

    /// Whether another stream has taken memory from this one, and when this one last took some.
    pub was_robbed: bool,
    pub last_theft: Option<Instant>,
}

impl Arena {
    /// Opens or closes the quick paths. Follows every change to what they depend on.
    pub fn refresh(&mut self) {
        let open = self.plain && !self.closed && self.capture.is_none();
        self.quick_free = if open { self.token } else { NO_TOKEN };
        self.quick_allocate = if self.owed.is_empty() { self.quick_free } else { NO_TOKEN };
    }

    pub fn registered_handle(&self) -> Option<u64> {
        (self.token != NO_TOKEN).then_some(self.handle)
    }

    pub fn live_blocks(&self) -> u64 {
        self.counters.allocations - self.counters.frees
    }

    #[inline]
    pub fn count_allocation(&mut self, record: &Record) {
        let counters = &mut self.counters;
        counters.allocations += 1;
        counters.live_bytes += record.size;
        counters.peak_live_bytes = counters.peak_live_bytes.max(counters.live_bytes);
    }

    #[inline]
    pub fn count_free(&mut self, record: &Record) {
        self.counters.frees += 1;
        self.counters.live_bytes -= record.size;
    }

    #[inline]
    pub fn release(&mut self, slot: Slot, address: u64) {
        self.blocks.release(slot, address);
        if self.counters.live_bytes == 0 {
            self.blocks.start_afresh();
        }
    }

    pub fn owe(&mut self, fences: impl IntoIterator<Item = Fence>) {
        self.owed.extend(fences);
        self.refresh();
    }

    /// Brings the fence up to date, given a handle of the stream that is known to be valid.
    pub fn record_fence(&mut self, device: &Arc<dyn Device>, handle: u64) -> DriverResult<()> {
        self.fence_is_stale = true;
        self.fence = Some(Fence::after(device, handle, self.fence.take())?);
        self.fence_is_stale = false;
        Ok(())
    }

    /// Notes that free memory may have seen the stream's newest work. An unregistered stream may be
    /// gone by the time that matters, so its fence is recorded now if its handle is at hand.
    pub fn touch(&mut self, device: &Arc<dyn Device>, handle: Option<u64>) {
        self.fence_is_stale = true;
        if let Some(handle) = handle.filter(|_| self.token == NO_TOKEN)
            && let Err(error) = self.record_fence(device, handle)
        {
            log::debug!("freed memory will wait for the whole device: {error}");
        }
    }

    /// Makes the stream, or the host, wait for what is owed.
    pub fn settle(&mut self, device: &Arc<dyn Device>, handle: u64, host_visible: bool) -> DriverResult<()> {
        if self.owed.is_empty() {
            return Ok(());
        }
        // A capturing stream may not depend on work outside the capture.
        if host_visible || self.capture.is_some() || device.is_capturing(handle)? {
            self.owed.iter().try_for_each(Fence::wait_on_host)?;
        } else {
            self.owed.iter().try_for_each(|fence| fence.wait_on_stream(handle))?;
            self.touch(device, Some(handle));
        }
        self.owed.clear();
        self.refresh();
        Ok(())
    }

    /// What another user of this arena's free memory must wait for. `None` if that cannot be known
    /// now: the stream is capturing, or cannot be reached and `may_fence_everything` is false.
    pub fn fences_for_others(
        &mut self,
        device: &Arc<dyn Device>,
        may_fence_everything: bool,
    ) -> DriverResult<Option<Vec<Fence>>> {
        if self.fence_is_stale {
            match self.registered_handle() {
                Some(handle) if !device.is_capturing(handle)? => self.record_fence(device, handle)?,
                None if may_fence_everything => {
                    self.fence = Some(Fence::after_everything(device)?);
                    self.fence_is_stale = false;
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(self.owed.iter().chain(&self.fence).cloned().collect()))
    }

    /// How many of the oldest parked blocks are out of quarantine.
    pub fn past_quarantine(&self) -> usize {
        self.parked.len().saturating_sub(if self.delay_reuse { QUARANTINE } else { 0 })
    }

    /// Gives the blocks that await everything a fence for it, shared through `everything`, which must
    /// not be older than the caller's lock on this arena.
    pub fn fence_parked(
        &mut self,
        device: &Arc<dyn Device>,
        everything: &mut Option<Fence>,
    ) -> DriverResult<()> {
        for block in self.parked.iter_mut().filter(|block| block.awaits_everything && !block.is_held()) {
            let fence = everything.take().map_or_else(|| Fence::after_everything(device), Ok)?;
            block.fences.push(everything.insert(fence).clone());
            block.awaits_everything = false;
        }
        Ok(())
    }

    /// Makes parked blocks available. Work that is still pending on them becomes owed.
    pub fn unpark(&mut self, which: Unpark) -> DriverResult<()> {
        let candidates = if which == Unpark::All { self.parked.len() } else { self.past_quarantine() };
        let (mut parked, mut seen, mut outcome) = (std::mem::take(&mut self.parked), 0, Ok(()));
        parked.retain_mut(|block| {
            seen += 1;
            if seen > candidates || block.awaits_everything || outcome.is_err() {
                return true;
            }
            match Fence::all_done(&block.fences) {
                Ok(true) => {}
                Ok(false) if which != Unpark::Finished => self.owed.append(&mut block.fences),
                other => {
                    outcome = other.map(drop);
                    return true;
                }
            }
            if let Some(slot) = self.blocks.records.find(block.address) {
                self.blocks.release(slot, block.address);
            }
            false
        });
        self.parked = parked;
        self.refresh();
        outcome
    }
}
