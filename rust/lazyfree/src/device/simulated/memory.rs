//! The simulated device's physical memory and address space.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::contents::Contents;
use super::real::RealMemory;
use super::{require, violation};
use crate::device::host_memory::HostMemory;
use crate::device::{DriverError, DriverResult, MemoryKind};
use crate::runs::Runs;
use crate::units::{ADDRESS_LIMIT, ALIGNMENT, GRANULE};

/// A range of one physical allocation.
#[derive(Clone)]
pub struct Extent {
    pub backing: u64,
    pub range: Range<u64>,
}

struct Backing {
    /// What it takes of the device's capacity, or of the host's.
    size: u64,
    is_host_page: bool,
    /// Its handle, until released, and each mapping.
    references: u32,
    released: bool,
    contents: Contents,
}

struct Mapping {
    size: u64,
    backing: u64,
    accessible: bool,
}

#[derive(Default)]
pub struct Space {
    pub capacity: u64,
    pub used: u64,
    /// For host pages, which take no real memory until they are written.
    pub host_capacity: u64,
    pub host_used: u64,
    /// Whether plain allocations start off a granule boundary, as the driver's may.
    pub misaligned: bool,
    pub reservations: BTreeMap<u64, u64>,
    /// Addresses that were reserved and freed, and are issued again.
    unreserved: Runs,
    backings: BTreeMap<u64, Backing>,
    mappings: BTreeMap<u64, Mapping>,
    /// Addresses of freed plain allocations by size. Like the driver, the device issues them again.
    vacated: HashMap<u64, Vec<u64>>,
    next_address: u64,
    next_backing: u64,
}

fn out_of_memory() -> DriverError {
    DriverError::new(DriverError::OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "the simulated device is full")
}

impl Space {
    pub fn new(capacity: u64) -> Self {
        // Devices made one after another get different addresses, so that one pool's are foreign to the next.
        static DEVICES: AtomicU64 = AtomicU64::new(0);
        let next_address = (1 + DEVICES.fetch_add(1, Ordering::Relaxed) % 64) << 42;
        Self { capacity, host_capacity: ADDRESS_LIMIT, next_address, ..Self::default() }
    }

    fn take_addresses(&mut self, size: u64, alignment: u64) -> DriverResult<u64> {
        let address = self.next_address.next_multiple_of(alignment);
        self.next_address =
            address.checked_add(size).filter(|&end| end < ADDRESS_LIMIT).ok_or_else(out_of_memory)?;
        Ok(address)
    }

    pub fn reserve(&mut self, size: u64) -> DriverResult<u64> {
        let reused = self.unreserved.at_least(size).next().map(|run| run.start);
        let address = reused.map_or_else(|| self.take_addresses(size, GRANULE), Ok)?;
        reused.inspect(|_| self.unreserved.remove(&(address..address + size)));
        self.reservations.insert(address, size);
        Ok(address)
    }

    pub fn unreserve(&mut self, address: u64, size: u64) -> DriverResult<()> {
        require(self.reservations.get(&address) == Some(&size), "freeing addresses that were not reserved")?;
        require(self.mappings.range(address..address + size).next().is_none(), "freeing mapped addresses")?;
        self.reservations.remove(&address);
        self.unreserved.insert(address..address + size, 0);
        Ok(())
    }

    pub fn create(&mut self, size: u64) -> DriverResult<u64> {
        if size > self.capacity.saturating_sub(self.used) {
            return Err(out_of_memory());
        }
        self.used += size;
        Ok(self.add_backing(size, false))
    }

    pub fn create_on_host(&mut self, size: u64) -> DriverResult<u64> {
        if size > self.host_capacity.saturating_sub(self.host_used) {
            return Err(out_of_memory());
        }
        self.host_used += size;
        Ok(self.add_backing(size, true))
    }

    fn add_backing(&mut self, size: u64, is_host_page: bool) -> u64 {
        self.next_backing += 1;
        self.backings.insert(
            self.next_backing,
            Backing { size, is_host_page, references: 1, released: false, contents: Contents::default() },
        );
        self.next_backing
    }

    pub fn release(&mut self, id: u64) -> DriverResult<()> {
        let backing = self.backings.get_mut(&id).filter(|backing| !backing.released);
        backing.ok_or_else(|| violation("releasing a page twice"))?.released = true;
        self.drop_reference(id)
    }

    fn drop_reference(&mut self, id: u64) -> DriverResult<()> {
        let backing = self.backings.get_mut(&id).ok_or_else(|| violation("releasing an unknown page"))?;
        backing.references -= 1;
        if backing.references == 0 {
            *(if backing.is_host_page { &mut self.host_used } else { &mut self.used }) -= backing.size;
            self.backings.remove(&id);
        }
        Ok(())
    }

    pub fn map(&mut self, address: u64, size: u64, id: u64) -> DriverResult<()> {
        let reserved = self.reservations.range(..=address).next_back();
        require(
            reserved.is_some_and(|(start, length)| address + size <= start + length),
            "mapping unreserved addresses",
        )?;
        require((address | size).is_multiple_of(GRANULE), "mapping off a page boundary")?;
        let previous = self.mappings.range(..address + size).next_back();
        require(
            previous.is_none_or(|(start, other)| start + other.size <= address),
            "mapping over a mapping",
        )?;
        let backing = self.backings.get_mut(&id).filter(|backing| backing.size == size && !backing.released);
        backing.ok_or_else(|| violation("mapping an unknown page, or part of one"))?.references += 1;
        self.mappings.insert(address, Mapping { size, backing: id, accessible: false });
        Ok(())
    }

    pub fn grant_access(&mut self, address: u64, size: u64) -> DriverResult<()> {
        let mapped: u64 = self.mappings.range(address..address + size).map(|(_, mapping)| mapping.size).sum();
        require(mapped == size, "granting access to unmapped addresses")?;
        self.mappings.range_mut(address..address + size).for_each(|(_, mapping)| mapping.accessible = true);
        Ok(())
    }

    pub fn size_at(&self, address: u64) -> DriverResult<u64> {
        self.mappings
            .get(&address)
            .map(|mapping| mapping.size)
            .ok_or_else(|| violation("nothing is mapped there"))
    }

    pub fn unmap(&mut self, address: u64, size: u64) -> DriverResult<()> {
        require(self.size_at(address)? == size, "unmapping other than one whole mapping")?;
        self.mappings.remove(&address).map_or(Ok(()), |mapping| self.drop_reference(mapping.backing))
    }

    pub fn allocate(&mut self, size: u64) -> DriverResult<u64> {
        let backing = self.create(size)?;
        let address = match self.vacated.get_mut(&size).and_then(Vec::pop) {
            Some(address) => address,
            None if size < GRANULE => self.take_addresses(size, ALIGNMENT)?,
            None if self.misaligned => self.take_addresses(size + 4096, GRANULE)? + 4096,
            None => self.take_addresses(size, GRANULE)?,
        };
        self.mappings.insert(address, Mapping { size, backing, accessible: true });
        Ok(address)
    }

    /// Makes an allocation whose address is real, and that takes `charge` bytes of the capacity.
    pub fn allocate_on_host(&mut self, kind: MemoryKind, size: u64, charge: u64) -> DriverResult<u64> {
        let skew = if self.misaligned { 4096 } else { 0 };
        let backing = self.create(charge)?;
        let Some(memory) = RealMemory::new(kind, size, skew) else {
            self.drop_reference(backing)?;
            return Err(out_of_memory());
        };
        let address = memory.shared().address();
        self.backings.entry(backing).and_modify(|it| it.contents = Contents::Real(memory));
        self.mappings.insert(address, Mapping { size, backing, accessible: true });
        Ok(address)
    }

    pub fn host_memory(&self, address: u64) -> Option<Arc<HostMemory>> {
        let backing = self.resolve(address, 1).ok()?.first()?.backing;
        match &self.backings.get(&backing)?.contents {
            Contents::Real(memory) => Some(Arc::clone(memory.shared())),
            Contents::Sparse(_) => None,
        }
    }

    pub fn free(&mut self, address: u64) -> DriverResult<()> {
        let size = self.size_at(address)?;
        if self.host_memory(address).is_none() {
            self.vacated.entry(size).or_default().push(address);
        }
        self.unmap(address, size)
    }

    #[cfg(test)]
    pub fn free_plain_allocations(&mut self) {
        let plain: Vec<_> =
            self.mappings.keys().copied().filter(|&address| !self.is_paged(address)).collect();
        plain.into_iter().for_each(|address| self.free(address).unwrap());
    }

    fn is_paged(&self, address: u64) -> bool {
        self.reservations.range(..=address).next_back().is_some_and(|(start, size)| address < start + size)
    }

    /// The physical memory behind a range of addresses, in order.
    pub fn resolve(&self, mut address: u64, size: u64) -> DriverResult<Vec<Extent>> {
        let (end, mut extents) = (address + size, Vec::new());
        while address < end {
            let found = self.mappings.range(..=address).next_back();
            let (start, mapping) = found
                .filter(|(start, mapping)| mapping.accessible && address < *start + mapping.size)
                .ok_or_else(|| violation("touching memory that is not mapped"))?;
            require(self.is_paged(address) || extents.is_empty(), "touching two allocations as one")?;
            let stop = end.min(start + mapping.size);
            extents.push(Extent { backing: mapping.backing, range: address - start..stop - start });
            address = stop;
        }
        Ok(extents)
    }

    /// The page that can be used at just these addresses, if there is one.
    fn whole_page(&self, address: u64, size: u64) -> Option<u64> {
        let mapping = self.mappings.get(&address).filter(|it| it.size == size && it.accessible)?;
        self.is_paged(address).then_some(mapping.backing)
    }

    pub fn copy(&mut self, to: u64, from: u64, size: u64) -> DriverResult<()> {
        require(to.abs_diff(from) >= size, "copying between ranges that overlap")?;
        // A whole page is copied without visiting the bytes that were never written.
        if let (Some(target), Some(source)) = (self.whole_page(to, size), self.whole_page(from, size))
            && let Contents::Sparse(chunks) = &self.backings[&source].contents
        {
            let contents = Contents::Sparse(chunks.clone());
            self.backings.entry(target).and_modify(|it| it.contents = contents);
            return Ok(());
        }
        let mut scratch = vec![0; size.min(GRANULE) as usize];
        for done in (0..size).step_by(GRANULE as usize) {
            let length = GRANULE.min(size - done);
            self.access(from + done, length, |contents, at, part| contents.read(at, &mut scratch[part]))?;
            self.access(to + done, length, |contents, at, part| contents.write(at, &scratch[part]))?;
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn is_on_host(&self, address: u64) -> bool {
        self.backings[&self.resolve(address, 1).unwrap()[0].backing].is_host_page
    }

    #[cfg(test)]
    pub fn allocations(&self) -> usize {
        self.backings.len()
    }

    /// Visits each physical part of a range with its contents, its offset there, and its place in the range.
    pub fn access(
        &mut self,
        address: u64,
        size: u64,
        mut visit: impl FnMut(&mut Contents, u64, Range<usize>),
    ) -> DriverResult<()> {
        let mut done = 0;
        for Extent { backing, range } in self.resolve(address, size)? {
            let length = (range.end - range.start) as usize;
            let backing =
                self.backings.get_mut(&backing).ok_or_else(|| violation("touching a released page"))?;
            visit(&mut backing.contents, range.start, done..done + length);
            done += length;
        }
        Ok(())
    }
}
