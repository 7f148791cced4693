//! What a pool was built to do.

use crate::MemoryKind;
use crate::text::Name;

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

    /// Whether a block that is freed on its own stream can serve that stream again at once.
    pub fn reuses_in_stream_order(&self) -> bool {
        self.strategy == Strategy::Pool && !self.host_visible()
    }
}
