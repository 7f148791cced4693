//! The driver calls that get, map and release pages. They run with no lock held, and only freeing a
//! segment may wait for work.

use std::ops::Range;
use std::sync::Arc;

use super::pages::{Growth, Page, PendingUnmaps, Retired};
use crate::device::{DriverError, DriverResult};
use crate::order::Fences;
use crate::placement::length;
use crate::settings::Settings;
use crate::supply::Source;
use crate::units::{ADDRESS_LIMIT, GIB, GRANULE};

/// A reservation is this many times what the pool may hold, within these sizes, since every heap needs
/// room to grow and pages move on.
const RESERVED_PER_BYTE: u64 = 16;
const RESERVATIONS: Range<u64> = 16 * GIB..1024 * GIB;

#[derive(Clone)]
pub struct Mapper {
    source: Arc<Source>,
    settings: Settings,
}

impl Mapper {
    pub fn new(settings: &Settings, source: &Arc<Source>) -> Self {
        Self { source: Arc::clone(source), settings: settings.clone() }
    }

    pub fn reserve(&self, least: u64) -> DriverResult<Range<u64>> {
        let usual = (self.settings.ceiling * RESERVED_PER_BYTE).next_power_of_two();
        let mut size = usual.clamp(RESERVATIONS.start, RESERVATIONS.end).max(least);
        loop {
            match self.source.driver().reserve_addresses(size) {
                // The process may be short of address space, as under `ulimit -v`.
                Err(error) if error.is_out_of_memory() && size > least => {
                    size = (size / 4).next_multiple_of(GRANULE).max(least);
                }
                Err(error) => return Err(error),
                Ok(start) if start + size > ADDRESS_LIMIT => {
                    self.source.driver().free_addresses(start, size)?;
                    return Err(beyond_reach());
                }
                Ok(start) => return Ok(start..start + size),
            }
        }
    }

    /// Carries out a plan. After a failure it has only pending unmaps left, and the addresses that it never used.
    pub fn grow(&self, growth: &mut Growth) -> DriverResult<()> {
        self.sweep(&mut growth.unmaps)?;
        let moved = growth.pages.len();
        let outcome = if self.settings.can_remap { self.map(growth) } else { self.add_segment(growth) };
        if outcome.is_err() {
            growth.unmaps.discarded.extend(growth.pages.drain(moved..).map(|page| page.handle));
            // What cannot be undone now is tried again by the next sweep.
            let _ = self.sweep(&mut growth.unmaps);
        }
        outcome
    }

    fn map(&self, growth: &mut Growth) -> DriverResult<()> {
        // As few pages as will do, and as even as can be.
        let mut bytes = growth.fresh;
        while bytes > 0 {
            let size = (bytes / bytes.div_ceil(growth.page)).next_multiple_of(GRANULE);
            growth.pages.push(Page { size, handle: self.source.driver().create_page(size)?, cost: size });
            bytes -= size;
        }
        let (start, mut ranges) = (growth.addresses.start, Vec::new());
        let mapped = growth.pages.iter().try_fold(start, |end, page| {
            self.source.driver().map(end, page.size, page.handle)?;
            ranges.push(end..end + page.size);
            Ok(end + page.size)
        });
        mapped.and_then(|end| self.source.driver().grant_access(start, end - start)).inspect_err(|_| {
            growth.addresses.start = ranges.last().map_or(start, |last| last.end);
            growth.unmaps.retired.push(Retired { ranges, fences: Fences::default() });
        })
    }

    /// Allocates the fresh bytes, or down to the least if aligning them would exceed the budget.
    fn add_segment(&self, growth: &mut Growth) -> DriverResult<()> {
        let allocate = |size| self.source.driver().allocate(self.settings.kind, size);
        let mut page = Page { size: growth.fresh, handle: allocate(growth.fresh)?, cost: growth.fresh };
        if !page.handle.is_multiple_of(GRANULE) {
            growth.unmaps.discarded.push(page.handle);
            self.sweep(&mut growth.unmaps)?;
            let cost = (growth.fresh + GRANULE).min(growth.budget);
            if cost - GRANULE < growth.least {
                return Err(no_room_to_align());
            }
            page = Page { size: cost - GRANULE, handle: allocate(cost)?, cost };
        }
        growth.pages.push(page);
        if page.handle + page.cost > ADDRESS_LIMIT {
            return Err(beyond_reach());
        }
        let start = page.handle.next_multiple_of(GRANULE);
        growth.addresses = start..start + page.size;
        Ok(())
    }

    /// Unmaps what no work uses any more, and returns discarded pages.
    pub fn sweep(
        &self,
        PendingUnmaps { retired, discarded, vacated }: &mut PendingUnmaps,
    ) -> DriverResult<()> {
        let mut outcome = Ok(());
        let mut succeeds = |step: DriverResult<bool>| step.map_err(|error| outcome = Err(error)) == Ok(true);
        retired.retain_mut(|Retired { ranges, fences }| {
            if succeeds(fences.are_done()) {
                let unmap = |range: &Range<u64>| self.source.driver().unmap(range.start, length(range));
                vacated.extend(ranges.extract_if(.., |range| succeeds(unmap(range).map(|()| true))));
            }
            !ranges.is_empty()
        });
        discarded.retain(|&handle| !succeeds(self.release(handle).map(|()| true)));
        outcome
    }

    fn release(&self, handle: u64) -> DriverResult<()> {
        if self.settings.can_remap {
            return self.source.driver().release_page(handle);
        }
        // A reset has freed the segment, and its address may be another's by now.
        if self.source.device().was_reset() {
            Ok(())
        } else {
            self.source.driver().free(self.settings.kind, handle)
        }
    }

    /// Returns everything to the driver, once the device is idle. Can be repeated after a failure.
    pub fn close(&self, unmaps: &mut PendingUnmaps, reservations: &mut Vec<Range<u64>>) -> DriverResult<()> {
        self.sweep(unmaps)?;
        while let Some(range) = reservations.last() {
            self.source.driver().free_addresses(range.start, length(range))?;
            reservations.pop();
        }
        Ok(())
    }
}

fn no_room_to_align() -> DriverError {
    DriverError::new(DriverError::OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "no room to align a segment")
}

fn beyond_reach() -> DriverError {
    DriverError::new(801, "CUDA_ERROR_NOT_SUPPORTED", "the driver gave an address beyond 2^49")
}
