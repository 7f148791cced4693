//! Physical allocations on the device, mapped into large ranges of addresses that the pool reserves.

use std::ops::Range;
use std::sync::Arc;

use super::{Backing, Mobility, beyond_reach};
use crate::device::DriverResult;
use crate::order::Fences;
use crate::placement::length;
use crate::settings::Settings;
use crate::supply::Source;
use crate::supply::heap::pages::{Growth, Page, Retired};
use crate::supply::heap::tuning;
use crate::units::{ADDRESS_LIMIT, GRANULE};

pub struct DevicePages {
    source: Arc<Source>,
    mobility: Mobility,
    usual_reservation: u64,
}

impl DevicePages {
    pub fn new(source: Arc<Source>, settings: &Settings) -> Self {
        // A page that is marked for RDMA must have one mapping at a time.
        let mobility = if settings.peer_access { Mobility::ExchangePages } else { Mobility::Remap };
        Self { source, mobility, usual_reservation: tuning::reservation(settings) }
    }
}

impl Backing for DevicePages {
    fn mobility(&self) -> Mobility {
        self.mobility
    }

    fn reserve(&self, least: u64) -> DriverResult<Range<u64>> {
        let mut size = self.usual_reservation.max(least);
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

    fn free_addresses(&self, range: &Range<u64>) -> DriverResult<()> {
        self.source.driver().free_addresses(range.start, length(range))
    }

    fn provide(&self, growth: &mut Growth) -> DriverResult<()> {
        // As few pages as will do, and as even as can be.
        let mut bytes = growth.fresh.bytes;
        while bytes > 0 {
            let size = (bytes / bytes.div_ceil(growth.fresh.page)).next_multiple_of(GRANULE);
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

    fn unmap(&self, range: &Range<u64>) -> DriverResult<()> {
        self.source.driver().unmap(range.start, length(range))
    }

    fn release(&self, handle: u64) -> DriverResult<()> {
        self.source.driver().release_page(handle)
    }
}
