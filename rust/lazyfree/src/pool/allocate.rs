//! The way into an allocation: the quick path, and what surrounds the slow ones.

use std::sync::atomic::Ordering::Relaxed;

use super::arena::{Arena, Unpark};
use super::blocks::{Record, flag};
use super::streams::{Resolved, arena_hint};
use super::{Pool, Strategy};
use crate::device::Fence;
use crate::trace::Action;
use crate::{Result, Shortage, Stream, Tag};

/// Every floating-point format reads a run of this byte as NaN.
const POISON: u8 = 0xFF;

/// What to allocate.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request {
    size: u64,
    stream: Stream,
    tag: Tag,
    flags: u8,
}

impl Request {
    /// An untagged block for the default stream.
    #[inline]
    pub const fn new(size: u64) -> Self {
        Self { size, stream: Stream::DEFAULT, tag: Tag::NONE, flags: 0 }
    }

    /// The stream on which the block can be used at once.
    #[inline]
    pub const fn on(self, stream: Stream) -> Self {
        Self { stream, ..self }
    }

    /// Who the block is for.
    #[inline]
    pub const fn tagged(self, tag: Tag) -> Self {
        Self { tag, ..self }
    }

    /// Lets only [`Pool::free_guarded`] free the block, so that a stale [`Pool::free`] cannot.
    #[inline]
    pub const fn guarded(self) -> Self {
        Self { flags: flag::GUARDED, ..self }
    }

    #[inline]
    fn record(&self) -> Record {
        Record { size: self.size, tag: self.tag, flags: self.flags, ..Record::default() }
    }
}

/// Why a slow path could not serve a request.
pub(super) enum Refusal {
    /// At least this many bytes must be freed first; 0 if no amount would help.
    NoRoom(u64),
    Injected,
}

pub(super) type Attempt = Result<std::result::Result<u64, Refusal>>;

impl Pool {
    /// Allocates on the default stream. A size of 0 gives address 0.
    #[inline]
    pub fn allocate(&self, size: u64) -> Result<u64> {
        self.allocate_with(Request::new(size))
    }

    /// Allocates as the request says. The bytes are not cleared.
    #[inline]
    pub fn allocate_with(&self, request: Request) -> Result<u64> {
        self.try_allocate(request)?.map_err(|shortage| self.explain(request.size, shortage))
    }

    /// Like `allocate_with`, but a lack of room costs no report.
    #[doc(hidden)]
    #[inline]
    pub fn try_allocate(&self, request: Request) -> Result<std::result::Result<u64, Shortage>> {
        match self.allocate_quickly(&request) {
            Some(address) => Ok(Ok(address)),
            None => match self.allocate_slowly(&request)? {
                Ok(address) => self.poisoned(address, &request).map(Ok),
                shortage => Ok(shortage),
            },
        }
    }

    /// The error for a shortage that reaches the caller. It visits every block, and flushes the trace.
    #[doc(hidden)]
    #[cold]
    pub fn explain(&self, requested_bytes: u64, shortage: Shortage) -> crate::Error {
        self.flush_trace();
        let refusal =
            if shortage.injected { Refusal::Injected } else { Refusal::NoRoom(shortage.needed_bytes) };
        self.out_of_memory(requested_bytes, &refusal)
    }

    /// Allocates only if the stream has idle memory that fits, and so never grows the pool.
    pub fn try_reuse(&self, request: Request) -> Result<Option<u64>> {
        let (mut arena, on) = self.lock_stream(request.stream)?;
        if !self.is_servable(request.size) {
            return Ok(None);
        }
        let address = self.reuse_own(&mut arena, on, request.record())?;
        let address = address.inspect(|&address| self.admit(&mut arena, address, &request, on));
        drop(arena);
        address.map(|address| self.poisoned(address, &request)).transpose()
    }

    /// Makes the next `count` allocations fail as out of memory, to test an engine's recovery.
    pub fn inject_out_of_memory(&self, count: u32) {
        self.injected_failures.store(count, Relaxed);
    }

    #[inline]
    fn is_servable(&self, size: u64) -> bool {
        size.wrapping_sub(1) < self.settings.ceiling
    }

    #[inline]
    fn allocate_quickly(&self, request: &Request) -> Option<u64> {
        if !self.is_servable(request.size) || self.injected_failures.load(Relaxed) != 0 {
            return None;
        }
        let mut arena = self.try_lock_index(arena_hint(request.stream)?)?;
        if arena.quick_allocate != request.stream.0 {
            return None;
        }
        let record = request.record();
        let address = arena.blocks.place(record)?;
        arena.count_allocation(&record);
        Some(address)
    }

    #[inline(never)]
    fn allocate_slowly(&self, request: &Request) -> Result<std::result::Result<u64, Shortage>> {
        let (mut arena, on) = self.lock_stream(request.stream)?;
        if request.size == 0 {
            return Ok(Ok(0));
        }
        let record = request.record();
        let refusal = if !self.is_servable(request.size) {
            Some(Refusal::NoRoom(0))
        } else if self.injected_failures.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
        {
            Some(Refusal::Injected)
        } else if let Some(address) = self.reuse_own(&mut arena, on, record)? {
            self.admit(&mut arena, address, request, on);
            return Ok(Ok(address));
        } else {
            None
        };
        drop(arena);

        let mut ledger = self.open_ledger()?;
        let mut arena = self.bind(&mut ledger, on)?;
        let outcome = match (refusal, self.settings.strategy) {
            (Some(refusal), _) => Err(refusal),
            (None, Strategy::Pool) => self.climb(&mut ledger, &mut arena, on, record)?,
            (None, _) => self.allocate_directly(&mut ledger, &mut arena, on, record)?,
        };
        match outcome {
            Ok(address) => {
                self.admit(&mut arena, address, request, on);
                Ok(Ok(address))
            }
            Err(refusal) => {
                drop(arena);
                self.trace(Action::Failure, 0, request.size, on.handle);
                self.totals.out_of_memory_errors.fetch_add(1, Relaxed);
                Ok(Err(match refusal {
                    Refusal::NoRoom(needed_bytes) => Shortage { needed_bytes, injected: false },
                    Refusal::Injected => Shortage { needed_bytes: request.size, injected: true },
                }))
            }
        }
    }

    /// Applies the `poison` setting to a new block, which is freed again if that fails.
    fn poisoned(&self, address: u64, request: &Request) -> Result<u64> {
        if self.settings.poison
            && address != 0
            && let Err(error) = self.poison(address, request)
        {
            // The failure of the fill is the one to report.
            let _ = if request.flags & flag::GUARDED == 0 {
                self.free(address)
            } else {
                self.free_guarded(address)
            };
            return Err(error);
        }
        Ok(address)
    }

    fn poison(&self, address: u64, request: &Request) -> Result<()> {
        let _pool_and_stream_stay = self.transfers.read();
        let stream = self.lock_stream(request.stream)?.1.handle;
        let _no_capture_begins = self.commons().gate.read();
        // A captured fill would run again at each launch, over what the caller has put there since.
        if self.commons().endangers_capture(stream) || self.device.is_capturing(stream)? {
            return Ok(());
        }
        self.device.fill(address, request.size, POISON, stream)?;
        if self.settings.host_visible() {
            Fence::after(&self.device, stream, None)?.wait_on_host()?;
        }
        Ok(())
    }

    /// Rungs 1 to 3, also over parked blocks whose work has finished.
    pub(super) fn reuse_own(&self, arena: &mut Arena, on: Resolved, record: Record) -> Result<Option<u64>> {
        if self.settings.strategy != Strategy::Pool {
            return Ok(None);
        }
        self.settle(arena, on)?;
        let placed = arena.blocks.place(record);
        if placed.is_some() || arena.past_quarantine() == 0 {
            return Ok(placed);
        }
        arena.unpark(Unpark::Finished)?;
        Ok(arena.blocks.place_anywhere(record))
    }

    pub(super) fn settle(&self, arena: &mut Arena, on: Resolved) -> Result<()> {
        Ok(arena.settle(&self.device, on.handle, self.settings.host_visible())?)
    }

    /// The bookkeeping for a block that a slow path has placed.
    fn admit(&self, arena: &mut Arena, address: u64, request: &Request, on: Resolved) {
        arena.count_allocation(&request.record());
        if let (Some(hold), Some(record)) = (&arena.capture, arena.blocks.records.get_mut(address)) {
            record.flags |= flag::SHARED;
            arena.sharing.entry(address).or_default().holds.push(hold.clone());
        }
        if self.settings.max_idle.is_some() && self.settings.strategy == Strategy::Pool {
            self.totals.live_bytes.fetch_add(request.size, Relaxed);
        }
        self.trace(Action::Allocate, address, request.size, on.handle);
    }

    pub(super) fn trace(&self, action: Action, address: u64, size: u64, stream: u64) {
        if let Some(recorder) = &self.recorder {
            recorder.record(action, address, size, stream);
        }
    }
}
