//! Choosing a device and settings for a pool.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{Pool, Request, Scene};
use crate::device::cuda::{self, CudaDevice};
use crate::device::simulated::SimulatedDevice;
use crate::device::{Device, DeviceInfo, MemoryKind};
use crate::report::Destinations;
use crate::settings::{Settings, Strategy};
use crate::supply::RECORDED_FREES;
use crate::text::Name;
use crate::units::{ADDRESS_LIMIT, ALIGNMENT, Bytes, GRANULE, MIB, round_down};
use crate::{Error, Result};

/// Lists the GPUs in the order of their ordinals. It fails if the driver is missing or cannot be used.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(cuda::devices()?)
}

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Amount {
    Bytes(u64),
    ShareOfFree(f64),
}

impl Amount {
    fn resolve(self, what: &str, free: u64) -> Result<u64> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::ShareOfFree(share) if share > 0.0 && share <= 1.0 => {
                Ok(round_down((free as f64 * share) as u64, GRANULE))
            }
            Self::ShareOfFree(share) => Err(Error::InvalidArgument(format!(
                "the {what} must be a share of free memory above 0 and at most 1, not {share}"
            ))),
        }
    }
}

fn simulate(capacity: u64) -> Result<SimulatedDevice> {
    if !(1..=ADDRESS_LIMIT / 8).contains(&capacity) {
        let (most, capacity) = (Bytes(ADDRESS_LIMIT / 8), Bytes(capacity));
        return Err(Error::InvalidArgument(format!("a simulated device has 1 B to {most}, not {capacity}")));
    }
    Ok(SimulatedDevice::new(capacity))
}

/// Settings for a [`Pool`]. Without any, it serves device memory on GPU 0 and has no limit.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PoolBuilder {
    ordinal: u32,
    simulated: Option<u64>,
    strategy: Strategy,
    kind: MemoryKind,
    limit: Option<Amount>,
    initial: Option<Amount>,
    headroom: Option<u64>,
    max_idle: Option<u64>,
    idle_timeout: Option<Duration>,
    overflow: u64,
    frugal: bool,
    plain_segments: bool,
    peer_access: bool,
    delay_reuse: bool,
    poison: bool,
    keep_events: bool,
    recorded_frees: Option<u32>,
    name: Option<Name>,
    destinations: Destinations,
}

impl PoolBuilder {
    /// Uses the GPU with this ordinal, unless the device is [simulated](Self::simulated).
    pub fn device(self, ordinal: u32) -> Self {
        Self { ordinal, ..self }
    }

    /// Uses a simulated device of this capacity. Its addresses mean nothing to a real GPU.
    pub fn simulated(self, capacity: u64) -> Self {
        Self { simulated: Some(capacity), ..self }
    }

    /// Chooses whether lazyfree or the driver places the blocks.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
    }

    /// Chooses the kind of memory.
    pub fn memory(self, kind: MemoryKind) -> Self {
        Self { kind, ..self }
    }

    /// Caps the bytes that the pool holds from the driver.
    pub fn limit(self, bytes: u64) -> Self {
        Self { limit: Some(Amount::Bytes(bytes)), ..self }
    }

    /// Sets the limit to a share, up to 1, of the memory that is free when the pool is built.
    pub fn limit_share(self, share: f64) -> Self {
        Self { limit: Some(Amount::ShareOfFree(share)), ..self }
    }

    /// Takes this many bytes from the driver when the pool is built.
    pub fn initial_size(self, bytes: u64) -> Self {
        Self { initial: Some(Amount::Bytes(bytes)), ..self }
    }

    /// Sets the initial size to a share, up to 1, of the memory that is free when the pool is built.
    pub fn initial_share(self, share: f64) -> Self {
        Self { initial: Some(Amount::ShareOfFree(share)), ..self }
    }

    /// Leaves this many bytes free on the device. The default is a 64th of the device's memory, and at most
    /// 256 MiB.
    pub fn headroom(self, bytes: u64) -> Self {
        Self { headroom: Some(bytes), ..self }
    }

    /// Gives memory back to the driver whenever a free leaves more than this idle.
    pub fn max_idle(self, bytes: u64) -> Self {
        Self { max_idle: Some(bytes), ..self }
    }

    /// Returns pages to the driver once they have been idle for this long, down to the initial size. The
    /// default is 60 s, and zero turns the timeout off.
    ///
    /// The timeout does not apply to memory that is taken as `cudaMalloc` takes it, such as pinned memory,
    /// managed memory and [plain segments](Self::plain_segments). Freeing that would wait for the whole device.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: Some(timeout), ..self }
    }

    /// Lets a request that would otherwise fail get host memory, up to this many bytes in all. Work on such a
    /// block gives the right results, but slowly. The memory counts in neither the reserved bytes nor the
    /// limit. The default is 0, which turns overflow off.
    pub fn overflow(self, bytes: u64) -> Self {
        Self { overflow: bytes, ..self }
    }

    /// Makes the pool aim to hold no more than its peak of live bytes plus 3% and 16 MiB, for a GPU that
    /// others use too. The pool then moves idle pages however many driver calls that takes, and a stream
    /// waits for another stream's work in order to reuse its memory.
    pub fn frugal(self, frugal: bool) -> Self {
        Self { frugal, ..self }
    }

    /// Takes memory as `cudaMalloc` does, so that CUDA IPC, `cudaDeviceEnablePeerAccess` and NCCL work on
    /// blocks. Idle memory can then no longer move, and goes back only in whole segments.
    pub fn plain_segments(self, plain_segments: bool) -> Self {
        Self { plain_segments, ..self }
    }

    /// Lets every GPU that can reach this one read and write the pool's pages, which
    /// `cudaDeviceEnablePeerAccess` does not do. If the GPU supports GPUDirect RDMA, the pages do too.
    ///
    /// Such pages cannot be remapped. Where the pool would move an idle page, it waits for the work on that
    /// page and exchanges it for a new one.
    pub fn peer_access(self, peer_access: bool) -> Self {
        Self { peer_access, ..self }
    }

    /// Keeps recently freed blocks out of use, so that a stale free is caught as a double free.
    pub fn delay_reuse(self, delay_reuse: bool) -> Self {
        Self { delay_reuse, ..self }
    }

    /// Fills each block with `0xFF` before handing it out, so that a read before a write gives NaN.
    /// Blocks that are allocated on a capturing stream, or on the default one during a capture, are left alone.
    pub fn poison(self, poison: bool) -> Self {
        Self { poison, ..self }
    }

    /// Makes the pool keep an event for each growth and remap, which [`Pool::take_event`] returns.
    pub fn keep_events(self, keep_events: bool) -> Self {
        Self { keep_events, ..self }
    }

    /// Names the pool in its log lines and files. Without a name, pools are numbered from `pool-1`.
    pub fn name(self, name: &str) -> Self {
        Self { name: Some(Name::new(name)), ..self }
    }

    /// Records every allocation and free in this file, in RMM's log format. If an earlier run has written to
    /// the file, a new one is made beside it.
    pub fn record_trace(mut self, path: impl Into<PathBuf>) -> Self {
        self.destinations.trace = Some(path.into());
        self
    }

    /// Keeps the latest operations in memory. When a request fails, the pool writes them to this file or
    /// directory, with the blocks that were live before them. Each such dump is a file of its own, and the
    /// first and the latest four are kept.
    pub fn flight_recorder(mut self, path: impl Into<PathBuf>) -> Self {
        self.destinations.flight_recorder = Some(path.into());
        self
    }

    /// Opens the device and creates the pool.
    pub fn build(&self) -> Result<Pool> {
        let pool = self.build_on(match self.simulated {
            Some(capacity) => Arc::new(simulate(capacity)?),
            None if self.peer_access => Arc::new(CudaDevice::open(self.ordinal)?.shared_with_peers()?),
            None => Arc::new(CudaDevice::open(self.ordinal)?),
        })?;
        pool.start_timer(self.idle_timeout.unwrap_or(IDLE_TIMEOUT));
        Ok(pool)
    }

    /// Makes a request of a pool with these settings that is laid out as the scene says, on a simulated device.
    /// Returns the report if it finds no room.
    #[doc(hidden)]
    pub fn reenact(&self, capacity: u64, scene: &Scene, request: Request) -> Result<Option<Error>> {
        let device = simulate(capacity)?;
        device.let_others_hold(scene.taken);
        let quiet =
            Self { initial: None, poison: false, destinations: Destinations::default(), ..self.clone() };
        scene.play(&quiet.build_on(Arc::new(device))?, request)
    }

    /// Makes registered streams skip events sooner. The number is at least 1.
    #[cfg(test)]
    pub(crate) fn recorded_frees(self, frees: u32) -> Self {
        Self { recorded_frees: Some(frees), ..self }
    }

    /// The pool has no timer.
    pub(crate) fn build_on(&self, device: Arc<dyn Device>) -> Result<Pool> {
        Pool::new(self.resolve(&*device)?, device, &self.destinations)
    }

    /// Refuses a way of sharing that the pool's memory would not allow.
    fn check_sharing(&self, device: &dyn Device) -> Result<()> {
        if self.plain_segments && self.strategy == Strategy::DriverPool {
            let why = "the driver's pool has no plain segments; use lazyfree's own heap for those";
            return Err(Error::InvalidArgument(why.to_owned()));
        }
        let wants_pages =
            self.strategy == Strategy::Pool && self.kind == MemoryKind::Device && !self.plain_segments;
        let remedy = "peers reach plain allocations through cudaDeviceEnablePeerAccess";
        if self.peer_access && !wants_pages {
            return Err(Error::InvalidArgument(format!(
                "peer access is an option for lazyfree's own heap of device memory, without plain segments; {remedy}"
            )));
        }
        if self.peer_access && !device.info().virtual_memory {
            let name = &device.info().name;
            return Err(Error::Unsupported(format!(
                "peer access needs virtual memory, which {name} lacks; {remedy}"
            )));
        }
        Ok(())
    }

    fn resolve(&self, device: &dyn Device) -> Result<Settings> {
        self.check_sharing(device)?;
        if self.strategy == Strategy::DriverPool {
            if self.kind != MemoryKind::Device {
                return Err(Error::InvalidArgument("the driver's pool serves only device memory".to_owned()));
            }
            if !device.info().stream_ordered {
                return Err(Error::Unsupported(format!(
                    "{} has no stream-ordered allocation",
                    device.info().name
                )));
            }
        }
        let memory = device.memory(self.kind)?;
        let headroom = self.headroom.unwrap_or_else(|| round_down(memory.total / 64, GRANULE).min(256 * MIB));
        let limit = self.limit.map(|limit| limit.resolve("limit", memory.free)).transpose()?;
        let unit = if self.strategy == Strategy::Pool { GRANULE } else { ALIGNMENT };
        if let Some(limit) = limit.filter(|&limit| limit < unit) {
            let (limit, unit) = (Bytes(limit), Bytes(unit));
            return Err(Error::InvalidArgument(format!(
                "the limit, {limit}, is too small for any block: the pool takes memory in steps of {unit}"
            )));
        }
        let usable = memory.total.saturating_sub(headroom);
        let ceiling = match limit {
            // Managed memory can exceed the device, but only if a limit says so.
            Some(limit) if self.kind == MemoryKind::Managed => limit.min(ADDRESS_LIMIT / 8),
            Some(limit) => limit.min(usable),
            None => usable,
        };
        let initial = match self.initial {
            Some(share @ Amount::ShareOfFree(_)) => {
                share.resolve("initial size", memory.free)?.min(memory.free.saturating_sub(headroom))
            }
            Some(Amount::Bytes(bytes)) => bytes,
            None => 0,
        };
        if initial > ceiling {
            let (initial, ceiling) = (Bytes(initial), Bytes(ceiling));
            return Err(Error::InvalidArgument(format!(
                "the initial size, {initial}, exceeds the {ceiling} that the limit and the device allow"
            )));
        }
        let has_pages = self.strategy == Strategy::Pool
            && self.kind == MemoryKind::Device
            && !self.plain_segments
            && device.info().virtual_memory;
        static UNNAMED: AtomicU64 = AtomicU64::new(1);
        let numbered = || Name::new(&format!("pool-{}", UNNAMED.fetch_add(1, Relaxed)));
        let settings = Settings {
            name: self.name.clone().unwrap_or_else(numbered),
            strategy: self.strategy,
            kind: self.kind,
            limit,
            ceiling: round_down(ceiling, unit),
            initial: initial.next_multiple_of(GRANULE).min(round_down(ceiling, GRANULE)),
            headroom,
            max_idle: self.max_idle,
            overflow: round_down(self.overflow.min(ADDRESS_LIMIT / 8), GRANULE),
            frugal: self.frugal,
            delay_reuse: self.delay_reuse,
            poison: self.poison,
            has_pages,
            peer_access: self.peer_access,
            keep_events: self.keep_events,
            room: ceiling.min(memory.free),
            recorded_frees: match self.strategy {
                Strategy::Pool => self.recorded_frees.unwrap_or(RECORDED_FREES),
                // Their arenas keep no idle memory.
                Strategy::DriverPool | Strategy::Eager => 0,
            },
        };
        if self.overflow > 0 {
            settings.require_host_pages("overflow", device)?;
        }
        if (1..GRANULE).contains(&self.overflow) {
            let (overflow, unit) = (Bytes(self.overflow), Bytes(GRANULE));
            return Err(Error::InvalidArgument(format!(
                "the overflow, {overflow}, is too small for any block: the pool takes memory in steps of {unit}"
            )));
        }
        Ok(settings)
    }
}
