//! The pinned memory that large copies pass through.

use std::sync::Arc;

use parking_lot::Mutex;

use super::HostMemory;
use crate::MemoryKind;
use crate::device::Device;
use crate::device::device_shared::Cleanup;
use crate::order::Order;
use crate::text::Name;
use crate::units::MIB;

/// Large enough that a piece's driver calls take a few per cent of its time on the bus.
pub const SLOT: u64 = 8 * MIB;

/// So many copies at once fill the bus. Further ones go without staging, rather than wait behind a kernel.
const MOST_STAGES: usize = 4;

/// Two slots: the host works on one while the GPU works on the other.
pub struct Stage {
    device: Arc<dyn Device>,
    pool: Name,
    address: u64,
    memory: Option<Arc<HostMemory>>,
}

impl Stage {
    fn new(order: &Order) -> Option<Self> {
        let device = order.device();
        let address = device
            .allocate_staging(2 * SLOT)
            .inspect_err(|error| log::debug!("{}: a copy goes without pinned staging: {error}", order.pool()))
            .ok()?;
        Some(Self {
            device: Arc::clone(device),
            pool: order.pool().clone(),
            address,
            memory: device.host_memory(address),
        })
    }

    /// The slot that the piece with this number takes.
    pub fn slot(&self, number: u64, size: u64) -> *mut [u8] {
        let memory = self.memory.as_ref().expect("the host can address pinned memory");
        memory.bytes(self.address + number % 2 * SLOT, size)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.memory = None;
        let (device, address) = (Arc::clone(&self.device), self.address);
        if !device.was_reset() {
            let cleanup: Cleanup = Box::new(move || {
                // A copy that failed half way may have left work queued.
                device.synchronize()?;
                device.free(MemoryKind::PinnedHost, address)
            });
            self.device.device_shared().dispose(self.pool.clone(), cleanup);
        }
    }
}

#[derive(Default)]
struct Shelf {
    idle: Vec<Stage>,
    lent: usize,
}

/// One pool's stages, made when they are first needed.
#[derive(Default)]
pub struct Staging(Mutex<Shelf>);

impl Staging {
    /// Lends a stage, if there is one to be had. It is kept for the next copy only if this one succeeds.
    pub(super) fn lend<T, E>(
        &self,
        order: &Order,
        copy: impl FnOnce(Option<&Stage>) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut shelf = self.0.lock();
        if shelf.lent == MOST_STAGES {
            drop(shelf);
            return copy(None);
        }
        shelf.lent += 1;
        let idle = shelf.idle.pop();
        drop(shelf);
        let stage = idle.or_else(|| Stage::new(order));
        let outcome = copy(stage.as_ref());
        let stage = stage.filter(|_| outcome.is_ok());
        let mut shelf = self.0.lock();
        shelf.lent -= 1;
        shelf.idle.extend(stage);
        outcome
    }

    /// Returns the memory to the driver, once the pool has closed.
    pub fn clear(&self) {
        let idle = std::mem::take(&mut self.0.lock().idle);
        drop(idle);
    }
}
