//! The public face of a pool. It checks arguments, tries the two warm paths, and delegates the rest.

mod background;
mod builder;
mod capture;
mod graph_watches;
mod growable;
mod kernel_heap;
mod request;
mod room;
mod scene;
mod sleep;
mod timer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use background::Background;
pub use builder::{PoolBuilder, devices};
pub use capture::CaptureScope;
use graph_watches::GraphWatches;
pub use kernel_heap::{KernelHeap, KernelHeapStats};
use parking_lot::Mutex;
pub use request::Request;
pub use scene::Scene;

use crate::arena::{Locked, Noted};
use crate::arenas::{Ahead, Arenas, Freeing};
use crate::device::{Device, DeviceInfo};
use crate::placement::{Found, flag};
use crate::report::{Action, Census, Destinations, Observer};
use crate::settings::Settings;
use crate::stats::list_holders;
use crate::supply::{SlowRequest, Supply};
use crate::transfer::Transfers;
use crate::{
    DriverError, Error, Failure, Holder, OutOfMemory, PoolEvent, PoolStats, Result, Shortage, Stream,
};

/// A thread-safe, stream-ordered pool of GPU memory on one device.
///
/// Live blocks never overlap, never move, and are aligned to 256 bytes. You may free a block while the GPU
/// still uses it. The pool orders its reuse after the work that was queued before the free, on the freeing
/// stream and on those declared with [`Pool::use_on`].
///
/// Dropping the pool closes it.
pub struct Pool {
    settings: Settings,
    injected_failures: AtomicU32,
    arenas: Arc<Arenas>,
    supply: Arc<Supply>,
    observer: Observer,
    graph_watches: GraphWatches,
    serial: u64,
    timer: Mutex<Option<Background>>,
    /// The thread that releases the host pages of the last sleep. Sleeping and waking take turns on this.
    releasing: Mutex<Option<Background>>,
}

impl Pool {
    /// Returns a builder with the default settings.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::default()
    }

    fn new(settings: Settings, device: Arc<dyn Device>, destinations: &Destinations) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        device.device_shared().clean_up();
        let observer = Observer::new(&settings, &*device)?;
        let arenas = Arenas::new(settings.clone(), device);
        let mut pool = Self {
            injected_failures: AtomicU32::new(0),
            supply: Arc::new(Supply::new(&arenas, &settings)),
            arenas: Arc::new(arenas),
            observer,
            graph_watches: GraphWatches::default(),
            settings,
            serial: SERIAL.fetch_add(1, Relaxed),
            timer: Mutex::default(),
            releasing: Mutex::default(),
        };
        pool.supply.start(&pool.arenas, &|event| pool.observer.note(event))?;
        // Last, so that a pool that cannot be built leaves no file.
        pool.observer.record_to(destinations)?;
        Ok(pool)
    }

    /// The name that begins the pool's log lines.
    pub fn name(&self) -> &str {
        self.settings.name.as_str()
    }

    /// The device that the pool is on.
    pub fn device(&self) -> &DeviceInfo {
        self.arenas.order().device().info()
    }

    /// The pool's limit in bytes, if it has one.
    pub fn limit(&self) -> Option<u64> {
        self.settings.limit
    }

    /// The bytes that are free on the device now, or on the host for pinned memory.
    pub fn device_free_bytes(&self) -> Result<u64> {
        Ok(self.arenas.order().device().memory(self.settings.kind)?.free)
    }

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
    fn injects_failure(&self) -> bool {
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

    /// Frees a block on the stream that it was allocated on. Address 0 is ignored.
    #[inline]
    pub fn free(&self, address: u64) -> Result<()> {
        self.free_block(address, None, 0)
    }

    /// Frees a block whose last use was queued on this stream.
    #[inline]
    pub fn free_on(&self, address: u64, stream: Stream) -> Result<()> {
        self.free_block(address, Some(stream), 0)
    }

    /// Frees a block from a [guarded](crate::Request::guarded) request, on the stream of its allocation.
    #[inline]
    pub fn free_guarded(&self, address: u64) -> Result<()> {
        self.free_block(address, None, flag::GUARDED)
    }

    /// The warm path alone. `None` leaves everything as it was, for `free` or `free_on`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn free_quickly(&self, address: u64, stream: Option<Stream>) -> Option<()> {
        let note = |block| self.observer.record(Action::Free, block);
        self.arenas.try_release(address, stream, 0, note)
    }

    #[inline(always)]
    fn free_block(&self, address: u64, stream: Option<Stream>, guard: u8) -> Result<()> {
        let note = |block| self.observer.record(Action::Free, block);
        match self.arenas.try_release(address, stream, guard, note) {
            Some(()) => Ok(()),
            None => self.free_slowly(address, stream, guard),
        }
    }

    #[cold]
    #[inline(never)]
    fn free_slowly(&self, address: u64, stream: Option<Stream>, guard: u8) -> Result<()> {
        let (freeing, ahead) = self.arenas.freeing(address, stream)?;
        if address == 0 {
            return self.arenas.require_open();
        }
        let found = self.supply.find(&self.arenas, address).and_then(|(arena, block)| {
            let reason = match (block.record.flags & flag::GUARDED, guard) {
                (0, flag::GUARDED) => "the block does not belong to a buffer",
                (flag::GUARDED, 0) => {
                    "the block is a buffer or a kernel heap, and only closing that frees it"
                }
                _ => return Ok((arena, block)),
            };
            Err(Error::InvalidPointer { address, reason: reason.to_owned() })
        });
        let (arena, block) = found.inspect_err(|error| self.observer.note_refused_free(error))?;
        if block.record.is_growable() {
            drop(arena);
            return self.free_growable(address, stream);
        }
        self.take_back(arena, &block, freeing, ahead);
        Ok(())
    }

    /// Records and frees a live block.
    fn take_back(&self, arena: Locked<'_>, block: &Found, freeing: Freeing, ahead: Option<Ahead>) {
        let stream = freeing.stream_ref().unwrap_or(arena.binding().stream_ref()).handle;
        let (address, size, tag) = (block.address, block.record.size, block.record.tag);
        // A trace knows nothing of an empty growable buffer.
        if size > 0 {
            self.observer
                .record(Action::Free, Noted { arena: arena.arena().index(), address, size, tag, stream });
        }
        self.supply.take_back(&self.arenas, arena, block, freeing, ahead);
    }

    /// Declares that a live block is also used on another stream. When the block is freed, its reuse
    /// waits for the work queued there by then.
    pub fn use_on(&self, address: u64, stream: Stream) -> Result<()> {
        self.arenas.release_graphs();
        let (hold, id) =
            self.arenas.for_stream(stream).map(|(arena, stream_ref)| (arena.hold(), stream_ref.id))?;
        if address != 0 {
            let (mut arena, block) = self.supply.find_live(&self.arenas, address)?;
            arena.users().add_user(&block, Some(id), hold.as_ref());
        }
        self.supply.retire(&self.arenas);
        Ok(())
    }

    /// Registers a stream, and returns a token to pass in its place. A free on the token need not record an
    /// event while no other stream needs the memory, which makes it faster.
    ///
    /// Call [`unregister`](Self::unregister) before the stream is destroyed.
    pub fn register(&self, stream: Stream) -> Result<Stream> {
        self.arenas.register(stream, false)
    }

    /// Like `register`, for callers that can only pass the handle. It is then its own token.
    #[doc(hidden)]
    pub fn register_handle(&self, stream: Stream) -> Result<()> {
        self.arenas.register(stream, true).map(drop)
    }

    /// Ends a registration, and records any event that the stream's frees have skipped. The pool does not
    /// touch the stream's handle again.
    pub fn unregister(&self, stream: Stream) -> Result<()> {
        if stream != Stream::DEFAULT {
            self.arenas.require_open()?;
            self.arenas.unregister(stream)?;
            self.supply.retire(&self.arenas);
        }
        Ok(())
    }

    /// The size that a live block was requested with.
    pub fn size_of(&self, address: u64) -> Result<u64> {
        if address == 0 {
            return self.arenas.require_open().map(|()| 0);
        }
        self.supply.find_live(&self.arenas, address).map(|(_, block)| block.record.size)
    }

    /// Fills and copies, for the Java binding.
    #[doc(hidden)]
    pub fn transfers(&self) -> Transfers<'_> {
        Transfers::new(&self.arenas, &self.supply)
    }

    /// Sets `size` bytes of a live block to `byte`, from `offset` on. The fill is queued on the stream that
    /// the block was allocated on.
    pub fn fill(&self, address: u64, offset: u64, size: u64, byte: u8) -> Result<()> {
        self.transfers().fill(address, offset, size, byte)
    }

    /// Copies `bytes` into a live block at `offset`, and waits for the copy. The copy follows the work queued
    /// on the stream that the block was allocated on.
    pub fn write(&self, address: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        self.transfers().write(address, offset, bytes)
    }

    /// Copies from `offset` in a live block into `bytes`, and waits for the copy. The copy follows the work
    /// queued on the stream that the block was allocated on.
    pub fn read(&self, address: u64, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.transfers().read(address, offset, bytes)
    }

    /// Returns every wholly idle page to the driver, after waiting for the work queued on it. The result is
    /// the number of bytes released.
    pub fn trim(&self) -> Result<u64> {
        self.observer.record(Action::Trim, Noted::default());
        self.supply.trim(&self.arenas)
    }

    /// Reads the counters. This takes no lock, and still works after the pool is closed.
    pub fn stats(&self) -> PoolStats {
        self.observer.stats(&self.arenas, &self.supply)
    }

    /// The live blocks by tag, largest first. It visits every block.
    pub fn live_by_tag(&self) -> Vec<Holder> {
        Observer::census(&self.arenas).holders()
    }

    /// Whether [`take_event`](Self::take_event) would return an event. The check costs one atomic load.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.observer.has_events()
    }

    /// Takes the oldest event that has not been taken. A pool has events only if it was built with
    /// [`keep_events`](PoolBuilder::keep_events).
    pub fn take_event(&self) -> Option<PoolEvent> {
        self.observer.take_event()
    }

    /// Writes out what a trace recording has buffered. Closing the pool does so too.
    pub fn flush_trace(&self) {
        self.observer.flush_trace();
    }

    /// Writes a trace that the `replay` tool can open, and returns its file. The trace has the live blocks,
    /// and also the latest operations if the pool has a flight recorder.
    ///
    /// If `path` is `None`, the trace goes to the flight recorder's path. If the file exists, a new one is
    /// made beside it.
    pub fn dump(&self, path: Option<&Path>) -> Result<PathBuf> {
        self.observer.dump(&self.arenas, path)
    }

    /// Waits for the device, and returns all memory to the driver. The blocks that were still live are
    /// logged, and returned by tag. Later calls fail with [`Error::Closed`], and calling `close` again does
    /// nothing.
    ///
    /// If the driver fails to take the memory back, the next trim, close or new pool on the device tries
    /// again.
    pub fn close(&self) -> Vec<Holder> {
        let leaks = self.shut();
        if !leaks.is_empty() {
            log::warn!(
                "{}: the pool was closed with live blocks: {}",
                self.settings.name,
                list_holders(&leaks, 20)
            );
        }
        leaks
    }

    fn shut(&self) -> Vec<Holder> {
        *self.timer.lock() = None;
        // Held to the end, so that no waking starts another thread.
        let mut releasing = self.releasing.lock();
        *releasing = None;
        let (device_shared, mut census) = (self.arenas.order().device().device_shared(), Census::default());
        let (_alone, first) = self.arenas.close(|blocks| census.add(blocks));
        self.observer.close();
        device_shared.clean_up();
        if first {
            device_shared.dispose(self.settings.name.clone(), self.supply.close());
        }
        census.holders()
    }

    /// Panics unless the pool is consistent, while no other thread is in it. Returns the mapped pages.
    #[cfg(test)]
    pub(crate) fn check(&self) -> Vec<std::ops::Range<u64>> {
        self.supply.check(&self.arenas)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}
