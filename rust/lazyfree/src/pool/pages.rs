//! The memory that the pool holds from the driver, and where it is mapped.
//!
//! With virtual memory management a page is a physical allocation, mapped into a large reserved
//! range. Without it, a page is a plain allocation, called a segment, which cannot move.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Settings, Totals};
use crate::device::{Device, DriverError, DriverResult, Fence, MemoryKind};
use crate::units::{ADDRESS_LIMIT, GIB, GRANULE, round_down};

#[derive(Clone, Copy)]
struct Page {
    size: u64,
    /// The physical handle, or the address at which the driver allocated a segment.
    handle: u64,
    /// What the page costs: more than `size` for a segment that had to be aligned.
    cost: u64,
}

/// A mapping that the pool no longer uses, but that queued work still may.
struct Retired {
    range: Range<u64>,
    fences: Vec<Fence>,
}

pub struct Pages {
    device: Arc<dyn Device>,
    totals: Arc<Totals>,
    kind: MemoryKind,
    pub can_remap: bool,
    largest: u64,
    reservation_size: u64,
    reservations: Vec<Range<u64>>,
    mapped: BTreeMap<u64, Page>,
    retired: Vec<Retired>,
    /// Handles on their way back to the driver. They stay here if it refuses, to be tried again.
    discarded: Vec<u64>,
}

impl Pages {
    pub(super) fn new(device: &Arc<dyn Device>, settings: &Settings, totals: &Arc<Totals>) -> Self {
        Self {
            device: Arc::clone(device),
            totals: Arc::clone(totals),
            kind: settings.kind,
            can_remap: device.info().virtual_memory && settings.kind == MemoryKind::Device,
            largest: settings.largest_page,
            reservation_size: (settings.ceiling * 16).next_power_of_two().clamp(16 * GIB, 1024 * GIB),
            reservations: Vec::new(),
            mapped: BTreeMap::new(),
            retired: Vec::new(),
            discarded: Vec::new(),
        }
    }

    /// The device, for one call that counts as a driver call.
    fn driver(&self) -> &dyn Device {
        self.totals.driver_calls.fetch_add(1, Relaxed);
        &*self.device
    }

    /// The driver allocation that an address of the pool lies in.
    pub fn origin(&self, address: u64) -> u64 {
        let reservation =
            self.reservations.iter().find(|range| range.contains(&address)).map(|range| range.start);
        reservation
            .or_else(|| self.mapped.range(..=address).next_back().map(|(&start, _)| start))
            .unwrap_or(0)
    }

    /// The pages that lie wholly inside a range.
    pub fn within(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = Range<u64>> + '_ {
        let end = range.end;
        self.mapped
            .range(range)
            .map(|(&start, page)| start..start + page.size)
            .filter(move |page| page.end <= end)
    }

    /// Whether `size` bytes can be mapped at a heap's frontier, so that they continue its last block.
    pub fn can_continue(&self, frontier: u64, size: u64) -> bool {
        let end = frontier + size + self.slack();
        self.reservations.iter().any(|range| range.start < frontier && end <= range.end)
            && self.mapped.range(..end).next_back().is_none_or(|(start, page)| start + page.size <= frontier)
            && self.retired.iter().all(|old| old.range.end <= frontier || end <= old.range.start)
    }

    /// Growth can overshoot by a page.
    fn slack(&self) -> u64 {
        self.largest
    }

    /// Finds addresses for a heap to start afresh: the middle of the widest gap, so that the heap
    /// below can go on growing too.
    pub fn find_addresses(&mut self, size: u64) -> DriverResult<u64> {
        let size = size + self.slack();
        let mut taken: Vec<_> =
            self.within(0..u64::MAX).chain(self.retired.iter().map(|old| old.range.clone())).collect();
        taken.sort_unstable_by_key(|range| range.start);
        let mut widest = 0..0;
        for reservation in &self.reservations {
            let inside = taken.iter().filter(|range| reservation.contains(&range.start)).cloned();
            let mut start = reservation.start;
            for range in inside.chain(std::iter::once(reservation.end..reservation.end)) {
                if range.start - start > widest.end - widest.start {
                    widest = start..range.start;
                }
                start = range.end;
            }
        }
        if widest.end - widest.start < 2 * size {
            widest = self.reserve(2 * size)?;
        }
        Ok(widest.start + (widest.end - widest.start) / (2 * GRANULE) * GRANULE)
    }

    fn reserve(&mut self, least: u64) -> DriverResult<Range<u64>> {
        loop {
            let size = self.reservation_size.max(least);
            match self.driver().reserve_addresses(size) {
                // The process may be short of address space, as under `ulimit -v`.
                Err(error) if error.is_out_of_memory() && size > least => {
                    self.reservation_size = (size / 4).next_multiple_of(GRANULE);
                }
                Err(error) => return Err(error),
                Ok(start) if start + size > ADDRESS_LIMIT => {
                    self.driver().free_addresses(start, size)?;
                    return Err(beyond_reach());
                }
                Ok(start) => {
                    self.reservations.push(start..start + size);
                    return Ok(start..start + size);
                }
            }
        }
    }

    /// Maps the pages at `moved`, and then `fresh` new bytes, from `start` on. The old mappings go
    /// once `fences` are done. On failure nothing has changed.
    pub fn map(
        &mut self,
        start: u64,
        moved: &[Range<u64>],
        fresh: u64,
        fences: &[Fence],
    ) -> DriverResult<Range<u64>> {
        let mut pages: Vec<_> = moved.iter().map(|range| self.mapped[&range.start]).collect();
        let mut done = Vec::new();
        let outcome = self.create(fresh, &mut pages).and_then(|()| {
            let mut end = start;
            for page in &pages {
                self.driver().map(end, page.size, page.handle)?;
                done.push(end..end + page.size);
                end += page.size;
            }
            self.driver().grant_access(start, end - start).map(|()| start..end)
        });
        if outcome.is_ok() {
            for range in moved {
                self.mapped.remove(&range.start);
                self.retired.push(Retired { range: range.clone(), fences: fences.to_vec() });
            }
            self.mapped.extend(done.iter().map(|range| range.start).zip(pages));
            self.totals.set_reserved(self.totals.reserved() + fresh);
        } else {
            self.retired.extend(done.into_iter().map(|range| Retired { range, fences: Vec::new() }));
            self.discarded.extend(pages[moved.len()..].iter().map(|page| page.handle));
            // What cannot be undone now is tried again by the next sweep.
            let _ = self.sweep();
        }
        outcome
    }

    /// A page costs the driver about the same time whatever its size, so this makes few.
    fn create(&self, mut bytes: u64, pages: &mut Vec<Page>) -> DriverResult<()> {
        while bytes > 0 {
            let size = self.largest.min(1 << bytes.ilog2());
            pages.push(Page { size, handle: self.driver().create_page(size)?, cost: size });
            bytes -= size;
        }
        Ok(())
    }

    /// Allocates a segment of `size` bytes, or down to `least` if aligning it would exceed `room`.
    pub fn add_segment(&mut self, least: u64, mut size: u64, room: u64) -> DriverResult<Range<u64>> {
        let (mut handle, mut cost) = (self.driver().allocate(self.kind, size)?, size);
        if !handle.is_multiple_of(GRANULE) {
            self.discarded.push(handle);
            self.sweep()?;
            cost = (size + GRANULE).min(round_down(room, GRANULE));
            size = cost - GRANULE;
            if size < least {
                let context = "no room to align a segment";
                return Err(DriverError::new(
                    DriverError::OUT_OF_MEMORY,
                    "CUDA_ERROR_OUT_OF_MEMORY",
                    context,
                ));
            }
            handle = self.driver().allocate(self.kind, cost)?;
        }
        if handle + cost > ADDRESS_LIMIT {
            self.discarded.push(handle);
            return Err(beyond_reach());
        }
        let start = handle.next_multiple_of(GRANULE);
        self.mapped.insert(start, Page { size, handle, cost });
        self.totals.set_reserved(self.totals.reserved() + cost);
        Ok(start..start + size)
    }

    /// Gives up a page that no work uses any more. The next sweep returns it to the driver.
    pub fn discard(&mut self, start: u64) {
        if let Some(page) = self.mapped.remove(&start) {
            if self.can_remap {
                self.retired.push(Retired { range: start..start + page.size, fences: Vec::new() });
            }
            self.discarded.push(page.handle);
            self.totals.set_reserved(self.totals.reserved() - page.cost);
        }
    }

    /// The work that retired mappings are waiting for.
    pub fn retired_fences(&self) -> Vec<Fence> {
        self.retired.iter().flat_map(|old| old.fences.clone()).collect()
    }

    /// Unmaps what no work uses any more, and returns discarded pages. Never waits for the GPU.
    pub fn sweep(&mut self) -> DriverResult<()> {
        let mut outcome = Ok(());
        let mut stays = |step: DriverResult<bool>| {
            step.map_or_else(
                |error| {
                    outcome = Err(error);
                    true
                },
                |gone| !gone,
            )
        };
        let (mut retired, mut discarded) =
            (std::mem::take(&mut self.retired), std::mem::take(&mut self.discarded));
        retired.retain(|Retired { range, fences }| {
            let unmap = || self.driver().unmap(range.start, range.end - range.start).map(|()| true);
            stays(Fence::all_done(fences).and_then(|done| if done { unmap() } else { Ok(false) }))
        });
        discarded.retain(|&handle| {
            let driver = self.driver();
            stays(
                if self.can_remap { driver.release_page(handle) } else { driver.free(self.kind, handle) }
                    .map(|()| true),
            )
        });
        (self.retired, self.discarded) = (retired, discarded);
        outcome
    }

    /// Returns everything to the driver, once the device is idle. Can be repeated after a failure.
    pub fn close(&mut self) -> DriverResult<()> {
        self.retired.iter_mut().for_each(|old| old.fences.clear());
        while let Some(&start) = self.mapped.keys().next() {
            self.discard(start);
        }
        self.sweep()?;
        while let Some(range) = self.reservations.last() {
            self.driver().free_addresses(range.start, range.end - range.start)?;
            self.reservations.pop();
        }
        Ok(())
    }
}

fn beyond_reach() -> DriverError {
    DriverError::new(801, "CUDA_ERROR_NOT_SUPPORTED", "the driver gave an address beyond 2^49")
}
