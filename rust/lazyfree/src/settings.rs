//! What a pool was built to do.

use crate::device::Device;
use crate::text::Name;
use crate::{Error, MemoryKind, Result};

/// Whether lazyfree or the driver places a pool's blocks.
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

/// A pool's settings, resolved against its device.
#[derive(Clone)]
pub struct Settings {
    pub name: Name,
    pub strategy: Strategy,
    pub kind: MemoryKind,
    pub limit: Option<u64>,
    /// The most that the pool could ever hold: the limit, or the device less headroom.
    pub ceiling: u64,
    pub initial: u64,
    pub headroom: u64,
    pub max_idle: Option<u64>,
    /// The most that the pool takes of the host for requests that would otherwise fail.
    pub overflow: u64,
    /// Whether memory counts for more than driver calls.
    pub frugal: bool,
    pub delay_reuse: bool,
    pub poison: bool,
    /// Whether the pool has pages, which outlast a reset. Otherwise it has plain allocations.
    pub has_pages: bool,
    /// Whether other GPUs and network cards may reach the pages.
    pub peer_access: bool,
    pub keep_events: bool,
    /// The ceiling, or what the device had free when the pool was built, if that was less.
    pub room: u64,
    /// A registered stream skips the events of its frees once so many in a row have not been needed.
    pub recorded_frees: u32,
}

impl Settings {
    /// Whether the host can touch blocks. No stream orders the host, so reuse must wait for the GPU.
    pub fn host_visible(&self) -> bool {
        self.kind != MemoryKind::Device
    }

    /// Whether idle memory can go back to the driver without `cudaFree`, which waits for the whole device.
    pub fn releases_without_waiting(&self) -> bool {
        self.has_pages || self.strategy == Strategy::DriverPool
    }

    /// Refuses a feature that changes what lies under an address, unless the pool has pages.
    pub fn require_pages(&self, feature: &str, device: &dyn Device) -> Result<()> {
        let why = match () {
            () if self.has_pages => return Ok(()),
            () if self.strategy != Strategy::Pool => {
                "its strategy leaves the memory to the driver".to_owned()
            }
            () if self.host_visible() => "managed and pinned memory come in segments".to_owned(),
            () if device.info().virtual_memory => "it was built with plain segments".to_owned(),
            () => format!("it has segments, since {} lacks virtual memory management", device.info().name),
        };
        Err(Error::Unsupported(format!("{feature} needs a pool of pages, which this is not: {why}")))
    }

    /// Likewise, unless those can lie on the host.
    pub fn require_host_pages(&self, feature: &str, device: &dyn Device) -> Result<()> {
        self.require_pages(feature, device)?;
        let name = &device.info().name;
        let why = || format!("{feature} needs host pages, which {name} or its driver cannot map");
        device.has_host_pages().then_some(()).ok_or_else(|| Error::Unsupported(why()))
    }

    /// Whether a block that is freed on its own stream can serve that stream again at once.
    pub fn reuses_in_stream_order(&self) -> bool {
        self.strategy == Strategy::Pool && !self.host_visible()
    }
}
