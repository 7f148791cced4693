//! Simulated pinned and managed memory. Its addresses are real, and the host provides only the pages touched.

use std::sync::Arc;

use memmap2::MmapOptions;

use crate::device::MemoryKind;
use crate::device::host_memory::HostMemory;
use crate::units::GRANULE;

pub struct RealMemory(Arc<HostMemory>);

impl RealMemory {
    /// Starts `skew` bytes after a granule's boundary.
    pub fn new(kind: MemoryKind, size: u64, skew: u64) -> Option<Self> {
        let mut mapping =
            MmapOptions::new().len((size + GRANULE + skew) as usize).no_reserve_swap().map_anon().ok()?;
        let address = (mapping.as_mut_ptr() as u64).next_multiple_of(GRANULE) + skew;
        let memory = HostMemory::new(kind, address, size);
        memory.when_unused(move || drop(mapping));
        Some(Self(Arc::new(memory)))
    }

    pub fn shared(&self) -> &Arc<HostMemory> {
        &self.0
    }

    fn at(&self, offset: u64, size: usize) -> *mut u8 {
        self.0.bytes(self.0.address() + offset, size as u64).cast()
    }

    pub fn fill(&self, offset: u64, size: usize, byte: u8) {
        // SAFETY: `at` has checked the range, and the mapping lasts as long as `self`.
        unsafe { self.at(offset, size).write_bytes(byte, size) }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: as in `fill`.
        unsafe { self.at(offset, bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: as in `fill`.
        unsafe { self.at(offset, bytes.len()).copy_to(bytes.as_mut_ptr(), bytes.len()) }
    }
}
