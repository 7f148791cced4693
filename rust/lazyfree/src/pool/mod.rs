//! The public face of a pool. This file has its state, its opening and closing, and the calls that only delegate.

mod allocate;
mod background;
mod builder;
mod capture;
mod free;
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

use crate::arena::Noted;
use crate::arenas::Arenas;
use crate::device::{Device, DeviceInfo};
use crate::report::{Action, Census, Destinations, Observer};
use crate::settings::Settings;
use crate::stats::list_holders;
use crate::supply::Supply;
use crate::transfer::Transfers;
use crate::{Holder, PoolEvent, PoolStats, Result, Stream};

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
            crate::repeats::warn(
                self.name(),
                "closed with live blocks",
                format_args!("the pool was closed with live blocks: {}", list_holders(&leaks, 20)),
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
