//! Allocating a block: the warm path, the slow path, and what happens when there is no room.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use super::{Pool, Request};
use crate::arena::Noted;
use crate::report::Action;
use crate::supply::SlowRequest;
use crate::{DriverError, Error, Failure, OutOfMemory, Result, Shortage};

impl Pool {
    /// Allocates a block on the default stream, and returns its address. A size of 0 gives address 0.
    #[inline]
    pub fn allocate(&self, size: u64) -> Result<u64> {
        self.allocate_with(Request::new(size))
    }

    /// Allocates a block with the request's size, stream and tag, and returns its address. The bytes are not
    /// cleared.
    #[inline(always)]
    pub fn allocate_with(&self, request: Request) -> Result<u64> {
        match self.allocate_quickly(&request) {
            Some(address) => Ok(address),
            None => self.allocate_slowly(request, true)?.or_else(|it| self.overflow_or_fail(request, it)),
        }
    }

    #[cold]
    #[inline(never)]
    fn overflow_or_fail(&self, request: Request, shortage: Shortage) -> Result<u64> {
        let on_host = if shortage.injected { None } else { self.allocate_on_host(request)? };
        on_host.ok_or_else(|| self.fail(request, shortage))
    }

    /// The last resort of a request that has found no room. `None` if the pool has no overflow, or that is full too.
    #[doc(hidden)]
    pub fn allocate_on_host(&self, request: Request) -> Result<Option<u64>> {
        let (arenas, record) = (&self.arenas, request.record());
        if !(1..=self.settings.overflow).contains(&record.size) {
            return Ok(None);
        }
        let pin = arenas.for_stream(request.stream()).map(|(arena, stream_ref)| arena.pin(stream_ref))?;
        let (arena, size, tag, stream) = (pin.index(), record.size, record.tag, pin.stream_ref.handle);
        let placed =
            &|address| self.observer.record(Action::Allocate, Noted { arena, address, size, tag, stream });
        let slow = SlowRequest { arenas, pin: &pin, record, may_grow: true, note: &|_| (), placed };
        self.supply
            .overflow(&slow)?
            .map(|address| self.poison(address, &request).map(|()| address))
            .transpose()
    }

    /// Like `allocate_with`, but a lack of room costs no report, and takes no host pages.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_allocate(&self, request: Request) -> Result<std::result::Result<u64, Shortage>> {
        match self.allocate_quickly(&request) {
            Some(address) => Ok(Ok(address)),
            None => self.allocate_slowly(request, true),
        }
    }

    /// The report on a shortage, which may yet be rescued. It visits every block.
    #[doc(hidden)]
    #[cold]
    pub fn explain(&self, requested_bytes: u64, shortage: Shortage) -> Error {
        self.observer.explain(&self.arenas, &self.supply, requested_bytes, shortage)
    }

    /// The error for a shortage that reaches the caller. The thread that made the attempt calls it, once.
    #[doc(hidden)]
    #[cold]
    pub fn fail(&self, request: Request, shortage: Shortage) -> Error {
        let mut error = self.explain(request.record().size, shortage);
        if let Error::OutOfMemory(report) = &mut error {
            let OutOfMemory { verdict, live_bytes, idle_bytes, device_free_bytes, .. } = **report;
            let message = &report.to_string();
            let failure =
                Failure { verdict, live_bytes, idle_bytes, device_free_bytes, budget: None, message };
            report.dump = self.fail_as_explained(request, &failure);
        }
        error
    }

    /// Counts, logs and records a failure that reaches the caller. Returns the flight recorder's file.
    #[doc(hidden)]
    #[cold]
    pub fn fail_as_explained(&self, request: Request, failure: &Failure<'_>) -> Option<PathBuf> {
        let request = (request.record().size, self.arenas.handle_of(request.stream()), request.record().tag);
        self.observer.note_failure(&self.arenas, &self.supply, request, failure)
    }

    /// Allocates only from idle memory that belongs to the request's stream or to no stream. Returns `None`
    /// if none of that fits. It never grows the pool.
    pub fn try_reuse(&self, request: Request) -> Result<Option<u64>> {
        match self.allocate_quickly(&request) {
            Some(address) => Ok(Some(address)),
            None => Ok(self.allocate_slowly(request, false)?.ok().filter(|&address| address != 0)),
        }
    }

    /// Makes the next `count` allocations fail as out of memory, to test an engine's recovery.
    pub fn inject_out_of_memory(&self, count: u32) {
        self.injected_failures.store(count, Relaxed);
    }

    /// Counts an attempt, if it is one that has to fail.
    pub(super) fn injects_failure(&self) -> bool {
        self.injected_failures.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
    }

    #[inline]
    fn is_servable(&self, size: u64) -> bool {
        size.wrapping_sub(1) < self.settings.ceiling
    }

    /// The warm path alone. `None` leaves everything as it was, for `try_allocate`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn allocate_quickly(&self, request: &Request) -> Option<u64> {
        if !self.is_servable(request.record().size) || self.injected_failures.load(Relaxed) != 0 {
            return None;
        }
        let note = |block| self.observer.record(Action::Allocate, block);
        self.arenas.try_place(request.stream(), request.record(), note)
    }

    #[cold]
    #[inline(never)]
    fn allocate_slowly(
        &self,
        request: Request,
        may_grow: bool,
    ) -> Result<std::result::Result<u64, Shortage>> {
        let (arenas, record) = (&self.arenas, request.record());
        let (mut arena, stream_ref) = arenas.for_stream(request.stream())?;
        // Pages outlast a reset of the GPU, and plain allocations do not.
        if !self.settings.has_pages && arenas.order().device().was_reset() {
            return Err(DriverError::reset().into());
        }
        let (index, began) = (arena.arena().index(), self.observer.moment());
        let noted =
            Noted { arena: index, address: 0, size: record.size, tag: record.tag, stream: stream_ref.handle };
        let placed = &|address| self.observer.record(Action::Allocate, Noted { address, ..noted });
        let injected = may_grow && self.is_servable(record.size) && self.injects_failure();
        let attempt = if record.size == 0 {
            return Ok(Ok(0));
        } else if injected || !self.is_servable(record.size) {
            drop(arena);
            Err(if injected { record.size } else { 0 })
        } else if let Some(address) = self.supply.reuse(arenas, &mut arena, stream_ref, record)? {
            placed(address);
            drop(arena);
            Ok(address)
        } else {
            let pin = arena.pin(stream_ref);
            drop(arena);
            self.supply.obtain(&SlowRequest {
                arenas,
                pin: &pin,
                record,
                may_grow,
                note: &|it| self.observer.note(it),
                placed,
            })?
        };
        match attempt {
            Ok(address) => self.poison(address, &request).map(|()| Ok(address)),
            Err(needed_bytes) => {
                may_grow.then(|| self.observer.note_shortage(noted, began));
                Ok(Err(Shortage { needed_bytes, injected }))
            }
        }
    }

    /// Applies the `poison` setting to a new block, which is freed again if that fails.
    fn poison(&self, address: u64, request: &Request) -> Result<()> {
        if !self.settings.poison {
            return Ok(());
        }
        let record = request.record();
        let (block, host_visible) = ((address, record.class()), self.settings.host_visible());
        let outcome = self.transfers().poison(block, 0..record.size, request.stream(), host_visible);
        // The failure of the fill is the one to report.
        outcome.inspect_err(|_| drop(self.free_block(address, None, record.flags)))
    }
}
