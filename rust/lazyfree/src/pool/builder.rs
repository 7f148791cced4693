//! Choosing a device and settings for a pool.

use std::path::PathBuf;
use std::sync::Arc;

use super::Pool;
use crate::device::cuda::CudaDevice;
use crate::device::simulated::SimulatedDevice;
use crate::device::{Device, MemoryKind};
use crate::trace::Recorder;
use crate::units::{ADDRESS_LIMIT, Bytes, GRANULE, MIB, round_down};
use crate::{Error, Result};

/// Who does the allocating.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// lazyfree's own heap.
    #[default]
    Pool,
    /// The device's default stream-ordered pool, as `cudaMallocAsync` uses it.
    DriverPool,
    /// One driver allocation for each block, so that compute-sanitizer sees them all.
    Eager,
}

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

/// A pool's settings, resolved against its device.
pub(super) struct Settings {
    pub strategy: Strategy,
    pub kind: MemoryKind,
    pub limit: Option<u64>,
    /// The most that the pool could ever hold: the limit, or the device less headroom.
    pub ceiling: u64,
    pub initial: u64,
    pub headroom: u64,
    pub max_idle: Option<u64>,
    pub delay_reuse: bool,
    pub poison: bool,
    pub keep_events: bool,
    pub largest_page: u64,
}

impl Settings {
    /// Whether the host can touch blocks. No stream orders the host, so reuse must wait for the GPU.
    pub fn host_visible(&self) -> bool {
        self.kind != MemoryKind::Device
    }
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
    delay_reuse: bool,
    poison: bool,
    keep_events: bool,
    trace: Option<PathBuf>,
}

impl PoolBuilder {
    /// Uses the GPU with this ordinal.
    pub fn device(self, ordinal: u32) -> Self {
        Self { ordinal, simulated: None, ..self }
    }

    /// Uses a simulated device of this capacity. Its addresses mean nothing to a real GPU.
    pub fn simulated(self, capacity: u64) -> Self {
        Self { simulated: Some(capacity), ..self }
    }

    /// Chooses who does the allocating.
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

    /// Takes this much from the driver at once.
    pub fn initial_size(self, bytes: u64) -> Self {
        Self { initial: Some(Amount::Bytes(bytes)), ..self }
    }

    /// Sets the initial size to a share, up to 1, of the memory that is free when the pool is built.
    pub fn initial_share(self, share: f64) -> Self {
        Self { initial: Some(Amount::ShareOfFree(share)), ..self }
    }

    /// Leaves this much free on the device. The default is a 64th of it, at most 256 MiB.
    pub fn headroom(self, bytes: u64) -> Self {
        Self { headroom: Some(bytes), ..self }
    }

    /// Gives memory back to the driver whenever a free leaves more than this idle.
    pub fn max_idle(self, bytes: u64) -> Self {
        Self { max_idle: Some(bytes), ..self }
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

    /// Keeps a note of each growth and remap for [`Pool::take_event`].
    pub fn keep_events(self, keep_events: bool) -> Self {
        Self { keep_events, ..self }
    }

    /// Records every allocation and free in a new file, in RMM's log format.
    pub fn record_trace(self, path: impl Into<PathBuf>) -> Self {
        Self { trace: Some(path.into()), ..self }
    }

    /// Opens the device and creates the pool.
    pub fn build(&self) -> Result<Pool> {
        self.build_on(match self.simulated {
            Some(capacity) if !(1..=ADDRESS_LIMIT / 8).contains(&capacity) => {
                let most = Bytes(ADDRESS_LIMIT / 8);
                return Err(Error::InvalidArgument(format!(
                    "a simulated device has 1 B to {most}, not {}",
                    Bytes(capacity)
                )));
            }
            Some(capacity) => Arc::new(SimulatedDevice::new(capacity)),
            None => Arc::new(CudaDevice::open(self.ordinal)?),
        })
    }

    pub(crate) fn build_on(&self, device: Arc<dyn Device>) -> Result<Pool> {
        let mut pool = Pool::new(self.resolve(&*device)?, device)?;
        // Last, so that a pool that cannot be built leaves no file in the way of the next attempt.
        pool.record_to(self.trace.as_deref().map(Recorder::create).transpose()?);
        Ok(pool)
    }

    fn resolve(&self, device: &dyn Device) -> Result<Settings> {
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
        // A live block can pin a page at each end, so pages stay a small part of what there is.
        let largest_page = 1 << (ceiling.min(memory.free) / 512).clamp(GRANULE, 32 * MIB).ilog2();
        Ok(Settings {
            strategy: self.strategy,
            kind: self.kind,
            limit,
            ceiling,
            initial: initial.next_multiple_of(GRANULE).min(round_down(ceiling, GRANULE)),
            headroom,
            max_idle: self.max_idle,
            delay_reuse: self.delay_reuse,
            poison: self.poison,
            keep_events: self.keep_events,
            largest_page,
        })
    }
}
