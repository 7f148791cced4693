//! What a pool holds from the driver, and what getting it has taken.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::PoolStats;
use crate::device::{Device, DriverResult, Memory, MemoryKind};
use crate::settings::Settings;
use crate::text::Name;
use crate::units::{GIB, GRANULE};

/// Host pages leave this part of the host's memory to the rest of the process, up to `HOST_HEADROOM`. They cannot be
/// swapped out, so at a container's limit the next small allocation would end the process.
const HOST_HEADROOM_SHARE: u64 = 16;
const HOST_HEADROOM: u64 = GIB;

/// Where a page's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Device,
    /// On the host until the pool wakes. It counts in the limit, so that waking cannot pass that.
    Asleep,
    /// On the host for good, and outside the limit.
    Overflow,
}

/// The device, as the source of a pool's memory. Only slow paths change its counters.
#[repr(align(128))]
pub struct Source {
    device: Arc<dyn Device>,
    pool: Name,
    kind: MemoryKind,
    headroom: u64,
    is_asleep: AtomicBool,
    /// By location.
    bytes: [AtomicU64; 3],
    peak_reserved_bytes: AtomicU64,
    peak_host_bytes: AtomicU64,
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
            is_asleep: AtomicBool::new(false),
            bytes: Default::default(),
            peak_reserved_bytes: AtomicU64::new(0),
            peak_host_bytes: AtomicU64::new(0),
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

    /// Where the heaps' new pages come from.
    pub(super) fn location(&self) -> Location {
        if self.is_asleep.load(Relaxed) { Location::Asleep } else { Location::Device }
    }

    /// No other call may be in flight.
    pub(super) fn set_location(&self, location: Location) {
        self.is_asleep.store(location == Location::Asleep, Relaxed);
    }

    /// How many more bytes the device allows, or the host while the pool sleeps.
    pub(super) fn room(&self) -> DriverResult<u64> {
        self.room_at(self.location())
    }

    pub(super) fn room_at(&self, location: Location) -> DriverResult<u64> {
        if location != Location::Device {
            let Memory { free, total } = self.device.memory_for_host_pages()?;
            // Not every driver has its pages charged to the container.
            let free = free.min(total.saturating_sub(self.host_bytes()));
            return Ok(free.saturating_sub((total / HOST_HEADROOM_SHARE).min(HOST_HEADROOM)));
        }
        // Managed memory takes room on the device only when it is touched there.
        if self.kind == MemoryKind::Managed {
            return Ok(u64::MAX / 2);
        }
        Ok(self.device.memory(self.kind)?.free.saturating_sub(self.headroom))
    }

    /// Whether the device has room for these bytes although `room` says no. The driver's figure is an estimate,
    /// and low where it can reclaim memory, so this takes the bytes and the headroom together and gives them back.
    pub(super) fn grants(&self, bytes: u64, location: Location) -> DriverResult<bool> {
        // The host would go on granting until it killed a process.
        if self.kind != MemoryKind::Device || location != Location::Device {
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

    pub(super) fn bytes_at(&self, location: Location) -> u64 {
        self.bytes[location as usize].load(Relaxed)
    }

    /// What counts in the limit.
    pub(super) fn reserved(&self) -> u64 {
        self.bytes_at(Location::Device) + self.bytes_at(Location::Asleep)
    }

    /// All the memory that blocks can lie in.
    pub(super) fn held(&self) -> u64 {
        self.reserved() + self.bytes_at(Location::Overflow)
    }

    fn host_bytes(&self) -> u64 {
        self.bytes_at(Location::Asleep) + self.bytes_at(Location::Overflow)
    }

    /// For a pool that has no host pages.
    pub(super) fn set_reserved(&self, bytes: u64) {
        self.set_bytes([bytes, 0, 0]);
    }

    /// Takes the bytes by location. Needs the shared state's lock.
    pub(super) fn set_bytes(&self, bytes @ [on_device, asleep, overflow]: [u64; 3]) {
        self.peak_reserved_bytes.fetch_max(on_device, Relaxed);
        self.peak_host_bytes.fetch_max(asleep + overflow, Relaxed);
        self.bytes.iter().zip(bytes).for_each(|(counter, bytes)| counter.store(bytes, Relaxed));
    }

    pub(super) fn count_growth(&self, fresh: bool, remapped: bool) {
        self.fresh_allocations.fetch_add(fresh.into(), Relaxed);
        self.remaps.fetch_add(remapped.into(), Relaxed);
    }

    /// Its counters, for a pool that has made so many allocations.
    pub(super) fn stats(&self, allocations: u64) -> PoolStats {
        PoolStats {
            reserved_bytes: self.bytes_at(Location::Device),
            host_bytes: self.host_bytes(),
            peak_host_bytes: self.peak_host_bytes.load(Relaxed),
            peak_reserved_bytes: self.peak_reserved_bytes.load(Relaxed),
            reuses: allocations.saturating_sub(self.fresh_allocations.load(Relaxed)),
            driver_calls: self.driver_calls.load(Relaxed),
            remaps: self.remaps.load(Relaxed),
            ..PoolStats::default()
        }
    }
}
