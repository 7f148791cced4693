//! What a pool holds from the driver, and what getting it has taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::PoolStats;
use crate::device::{Device, DriverResult, MemoryKind};
use crate::settings::Settings;

/// The device, as the source of a pool's memory. Only slow paths change its counters.
#[repr(align(128))]
pub struct Source {
    device: Arc<dyn Device>,
    kind: MemoryKind,
    headroom: u64,
    reserved_bytes: AtomicU64,
    peak_reserved_bytes: AtomicU64,
    driver_calls: AtomicU64,
    /// Allocations that needed new device memory.
    fresh_allocations: AtomicU64,
    remaps: AtomicU64,
}

impl Source {
    pub(super) fn new(device: &Arc<dyn Device>, settings: &Settings) -> Self {
        Self {
            device: Arc::clone(device),
            kind: settings.kind,
            headroom: settings.headroom,
            reserved_bytes: AtomicU64::new(0),
            peak_reserved_bytes: AtomicU64::new(0),
            driver_calls: AtomicU64::new(0),
            fresh_allocations: AtomicU64::new(0),
            remaps: AtomicU64::new(0),
        }
    }

    pub(super) fn device(&self) -> &dyn Device {
        &*self.device
    }

    /// The device, for one call that counts as a driver call.
    pub(super) fn driver(&self) -> &dyn Device {
        self.driver_calls.fetch_add(1, Relaxed);
        &*self.device
    }

    pub(super) fn was_used(&self) -> bool {
        self.driver_calls.load(Relaxed) > 0
    }

    /// How many more bytes the device allows.
    pub(super) fn room(&self) -> DriverResult<u64> {
        // Managed memory takes room on the device only when it is touched there.
        if self.kind == MemoryKind::Managed {
            return Ok(u64::MAX / 2);
        }
        Ok(self.device.memory(self.kind)?.free.saturating_sub(self.headroom))
    }

    pub(super) fn reserved(&self) -> u64 {
        self.reserved_bytes.load(Relaxed)
    }

    /// Needs the ledger.
    pub(super) fn set_reserved(&self, bytes: u64) {
        self.peak_reserved_bytes.fetch_max(bytes, Relaxed);
        self.reserved_bytes.store(bytes, Relaxed);
    }

    pub(super) fn count_growth(&self, fresh: bool, remapped: bool) {
        self.fresh_allocations.fetch_add(fresh.into(), Relaxed);
        self.remaps.fetch_add(remapped.into(), Relaxed);
    }

    /// Its counters, for a pool that has made so many allocations.
    pub(super) fn stats(&self, allocations: u64) -> PoolStats {
        PoolStats {
            reserved_bytes: self.reserved(),
            peak_reserved_bytes: self.peak_reserved_bytes.load(Relaxed),
            reuses: allocations.saturating_sub(self.fresh_allocations.load(Relaxed)),
            driver_calls: self.driver_calls.load(Relaxed),
            remaps: self.remaps.load(Relaxed),
            ..PoolStats::default()
        }
    }
}
