//! What a pool holds from the driver, and what getting it has taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::PoolStats;
use crate::device::{Device, DriverResult, MemoryKind};
use crate::settings::Settings;
use crate::text::Name;
use crate::units::GRANULE;

/// The device, as the source of a pool's memory. Only slow paths change its counters.
#[repr(align(128))]
pub struct Source {
    device: Arc<dyn Device>,
    pool: Name,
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
            pool: settings.name.clone(),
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

    /// Whether the device has room for these bytes although `room` says no. The driver's figure is an estimate,
    /// and low where it can reclaim memory, so this takes the bytes and the headroom together and gives them back.
    pub(super) fn grants(&self, bytes: u64) -> DriverResult<bool> {
        // The figure for pinned memory is the host's, which would go on granting until it killed a process.
        if self.kind != MemoryKind::Device {
            return Ok(false);
        }
        let (paged, device_shared) = (self.device.info().virtual_memory, self.device.device_shared());
        let size = (bytes + self.headroom).next_multiple_of(GRANULE);
        let trial =
            if paged { self.driver().create_page(size) } else { self.driver().allocate(self.kind, size) };
        let handle = match trial {
            Err(error) if error.is_out_of_memory() => return Ok(false),
            trial => trial?,
        };
        let give_back = move |device: &dyn Device| match paged {
            true => device.release_page(handle),
            false if device.was_reset() => Ok(()),
            false => device.free(MemoryKind::Device, handle),
        };
        give_back(self.driver()).map(|()| true).inspect_err(|_| {
            let device = Arc::clone(&self.device);
            device_shared.dispose(self.pool.clone(), Box::new(move || give_back(&*device)));
        })
    }

    pub(super) fn reserved(&self) -> u64 {
        self.reserved_bytes.load(Relaxed)
    }

    /// Needs the shared state's lock.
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
