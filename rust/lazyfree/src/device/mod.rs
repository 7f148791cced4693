//! What the pool needs from a GPU, and the two devices that provide it.

mod cgroup;
pub mod cuda;
pub mod device_shared;
pub mod gate;
mod host;
pub mod host_memory;
pub mod simulated;

use std::fmt;
use std::sync::Arc;

use device_shared::DeviceShared;
use host_memory::HostMemory;

pub type DriverResult<T> = Result<T, DriverError>;

/// The handle of the legacy default stream.
pub const LEGACY: u64 = 0;
/// The handle that means another stream on each thread.
pub const PER_THREAD: u64 = 2;

/// Names a CUDA stream to the pool, by its handle or by the token of its registration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(pub(crate) u64);

impl Stream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(LEGACY);
    /// The default stream of the calling thread.
    pub const PER_THREAD: Self = Self(PER_THREAD);

    /// A stream from a `CUstream` handle, or from [`Stream::to_bits`].
    ///
    /// # Safety
    /// A handle must belong to a stream that exists during every call that it is passed to, and
    /// for as long as it is registered.
    pub const unsafe fn from_raw(handle: u64) -> Self {
        const OTHER_NAME_OF_LEGACY: u64 = 1;
        Self(if handle == OTHER_NAME_OF_LEGACY { LEGACY } else { handle })
    }

    /// The stream as a number, for language bindings.
    pub const fn to_bits(self) -> u64 {
        self.0
    }
}

/// Where memory lives, and who can touch it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the GPU, for the GPU.
    #[default]
    Device,
    /// Moved between host and GPU by the driver.
    Managed,
    /// Page-locked on the host, and reachable from the GPU.
    PinnedHost,
}

/// What a device is, and what it can do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name of the card.
    pub name: String,
    /// Its number in this process, which depends on `CUDA_VISIBLE_DEVICES`. 0 if it is simulated.
    pub ordinal: u32,
    /// Its UUID, which is the same in every process. All zero if it is simulated.
    pub uuid: [u8; 16],
    /// Its memory in bytes.
    pub total_bytes: u64,
    /// The newest CUDA version that the driver supports, as 1000 × major + 10 × minor.
    pub driver_version: u32,
    /// Whether pages can be mapped at chosen addresses.
    pub virtual_memory: bool,
    /// Whether the driver has a stream-ordered pool of its own.
    pub stream_ordered: bool,
}

/// A failed driver call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverError {
    /// The `CUresult`, which may be newer than this crate.
    pub code: u32,
    /// The driver's name for the code.
    pub name: String,
    /// The call that failed, or what is missing.
    pub context: String,
}

impl DriverError {
    pub(crate) const OUT_OF_MEMORY: u32 = 2;

    /// `CUDA_ERROR_CONTEXT_IS_DESTROYED`.
    pub(crate) const RESET: u32 = 709;

    pub(crate) fn reset() -> Self {
        let context = "the GPU was reset, as by cudaDeviceReset, so close this pool and build another";
        Self::new(Self::RESET, "CUDA_ERROR_CONTEXT_IS_DESTROYED", context)
    }

    pub(crate) fn new(code: u32, name: impl Into<String>, context: impl Into<String>) -> Self {
        Self { code, name: name.into(), context: context.into() }
    }

    /// Whether the pool cannot be used any more. After a reset of the GPU, close the pool and build another.
    /// After any other fatal error the CUDA context is lost, and the process must restart.
    pub fn is_fatal(&self) -> bool {
        matches!(self.code, 4 | 214 | 226 | 700 | 702 | 709 | 710 | 714..=719 | 721 | 810 | 911)
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.code == Self::OUT_OF_MEMORY
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fatal = if self.is_fatal() && self.code != Self::RESET {
            "; the CUDA context is lost and the process must restart"
        } else {
            ""
        };
        write!(f, "{}: {} ({}){fatal}", self.context, self.name, self.code)
    }
}

impl std::error::Error for DriverError {}

#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub free: u64,
    pub total: u64,
}

/// The graph capture that a stream is in.
#[derive(Clone, Copy)]
pub enum Capture {
    /// No other capture of the process has this id. The graph's handle is valid until the capture ends.
    Active { id: u64, graph: u64 },
    /// It has failed, and has yet to be ended.
    Invalidated,
}

/// One GPU. Every method may be called from any thread, and leaves its current context alone.
pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;
    fn is_simulated(&self) -> bool;
    /// The same for every `Device` that stands for this GPU.
    fn device_shared(&self) -> &DeviceShared;
    /// Whether the GPU has been reset since this was opened. Its streams, events and plain allocations are
    /// gone then, and every call fails but those that give back pages, addresses and the release threshold.
    fn was_reset(&self) -> bool;
    /// Precedes the calls of the idle timeout's thread, which the engine cannot keep apart from a reset. It
    /// fails after one, and uses no handle that one destroys.
    fn prepare_tick(&self) -> DriverResult<()>;
    /// The memory that allocations of this kind draw on.
    fn memory(&self, kind: MemoryKind) -> DriverResult<Memory>;
    /// Whether pages of the host's memory can be mapped at the device's addresses.
    fn has_host_pages(&self) -> bool;
    /// The memory that those draw on.
    fn memory_for_host_pages(&self) -> DriverResult<Memory>;

    fn reserve_addresses(&self, size: u64) -> DriverResult<u64>;
    fn free_addresses(&self, address: u64, size: u64) -> DriverResult<()>;
    fn create_page(&self, size: u64) -> DriverResult<u64>;
    /// It is mapped and released like any other page.
    fn create_host_page(&self, size: u64) -> DriverResult<u64>;
    fn release_page(&self, page: u64) -> DriverResult<()>;
    fn map(&self, address: u64, size: u64, page: u64) -> DriverResult<()>;
    fn grant_access(&self, address: u64, size: u64) -> DriverResult<()>;
    /// Does not wait for work that uses the mapping.
    fn unmap(&self, address: u64, size: u64) -> DriverResult<()>;

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64>;
    /// Pinned memory for the library's own use, which a simulated device's capacity does not count.
    fn allocate_staging(&self, size: u64) -> DriverResult<u64>;
    /// It may wait for the whole device, and breaks no capture.
    fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()>;
    /// The pinned or managed allocation around an address. The host can use it for as long as it has this.
    fn host_memory(&self, address: u64) -> Option<Arc<HostMemory>>;
    /// Whether the host may touch managed memory while a kernel runs.
    fn shares_managed_memory(&self) -> bool;

    fn allocate_async(&self, size: u64, stream: u64) -> DriverResult<u64>;
    fn free_async(&self, address: u64, stream: u64) -> DriverResult<()>;
    /// Sets how much the driver's pool keeps when idle, and returns the previous setting.
    fn swap_release_threshold(&self, bytes: u64) -> DriverResult<u64>;
    fn driver_pool_bytes(&self) -> DriverResult<u64>;
    /// Waits for no work, and leaves the pool at least `keep` bytes if it has them.
    fn trim_driver_pool(&self, keep: u64) -> DriverResult<()>;

    /// A number that no other stream of the process has, had or will have.
    fn stream_id(&self, stream: u64) -> DriverResult<u64>;
    fn owns_stream(&self, stream: u64) -> DriverResult<bool>;
    /// Whether the stream orders itself against the legacy one.
    fn is_blocking(&self, stream: u64) -> DriverResult<bool>;
    /// Whether work queued on the stream now would join, or break, a graph capture.
    fn is_capturing(&self, stream: u64) -> DriverResult<bool>;
    /// Whether the work queued on the stream has finished. Asking would break a capture.
    fn is_finished(&self, stream: u64) -> DriverResult<bool>;
    /// Like `stream_id`, for the caller's own stream, which is known to exist. It may not notice a reset.
    fn stream_id_at_hand(&self, stream: u64) -> DriverResult<u64> {
        self.stream_id(stream)
    }
    /// The warm paths' form of `is_capturing`, for a stream that exists and is not the default one. It is true after
    /// an error too.
    fn may_be_capturing(&self, stream: u64) -> bool;

    /// Both questions in one dynamic call, for the warm free. After a reset the second would crash the driver.
    fn was_reset_or_may_be_capturing(&self, stream: u64) -> bool {
        self.was_reset() || self.may_be_capturing(stream)
    }
    fn capture_of(&self, stream: u64) -> DriverResult<Option<Capture>>;
    /// Has `notify` called, on any thread, once a graph is gone with its clones, executables and launches. It may
    /// make no driver call.
    fn when_graph_is_gone(&self, graph: u64, notify: Box<dyn FnOnce() + Send>) -> DriverResult<()>;

    fn create_event(&self) -> DriverResult<u64>;
    fn destroy_event(&self, event: u64);
    fn record(&self, event: u64, stream: u64) -> DriverResult<()>;
    fn is_done(&self, event: u64) -> DriverResult<bool>;
    fn wait_on_stream(&self, event: u64, stream: u64) -> DriverResult<()>;
    fn wait_on_host(&self, event: u64) -> DriverResult<()>;
    /// Blocks until the work queued on all streams has finished. It breaks no capture, unless the device
    /// has no memory left at all.
    fn synchronize(&self) -> DriverResult<()>;
    fn synchronize_stream(&self, stream: u64) -> DriverResult<()>;

    /// Queues the fill and returns.
    fn fill(&self, address: u64, size: u64, byte: u8, stream: u64) -> DriverResult<()>;
    /// Queues a copy between allocations of any kind, and returns.
    fn copy(&self, to: u64, from: u64, size: u64, stream: u64) -> DriverResult<()>;
    /// Returns once the bytes have arrived.
    fn write(&self, address: u64, bytes: &[u8], stream: u64) -> DriverResult<()>;
    /// Returns once the bytes have arrived.
    fn read(&self, address: u64, bytes: &mut [u8], stream: u64) -> DriverResult<()>;
}
