//! Allocations that the host can address, and that stay addressable while anything refers to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::MemoryKind;

/// One pinned or managed allocation.
pub struct HostMemory {
    kind: MemoryKind,
    address: u64,
    size: u64,
    release: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl HostMemory {
    pub(super) fn new(kind: MemoryKind, address: u64, size: u64) -> Self {
        Self { kind, address, size, release: Mutex::new(None) }
    }

    pub(crate) fn kind(&self) -> MemoryKind {
        self.kind
    }

    pub(super) fn address(&self) -> u64 {
        self.address
    }

    /// Panics unless the range lies inside.
    pub(crate) fn bytes(&self, start: u64, size: u64) -> *mut [u8] {
        assert!(start >= self.address && start + size <= self.address + self.size);
        std::ptr::slice_from_raw_parts_mut(start as *mut u8, size as usize)
    }

    /// Leaves the release of the memory to whoever drops the last reference.
    pub(super) fn when_unused(&self, release: impl FnOnce() + Send + 'static) {
        *self.release.lock() = Some(Box::new(release));
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if let Some(release) = self.release.get_mut().take() {
            release();
        }
    }
}

/// A device's allocations of that sort, by address.
#[derive(Default)]
pub(super) struct HostAllocations(Mutex<BTreeMap<u64, Arc<HostMemory>>>);

impl HostAllocations {
    pub fn add(&self, memory: HostMemory) {
        self.0.lock().insert(memory.address, Arc::new(memory));
    }

    pub fn remove(&self, address: u64) -> Option<Arc<HostMemory>> {
        self.0.lock().remove(&address)
    }

    pub fn around(&self, address: u64) -> Option<Arc<HostMemory>> {
        let all = self.0.lock();
        let (_, memory) = all.range(..=address).next_back()?;
        (address < memory.address + memory.size).then(|| Arc::clone(memory))
    }
}
