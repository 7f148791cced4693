//! Physical allocations on the device or the host, mapped into large ranges of addresses that the pool reserves.
//!
//! A page moves by being mapped at its new address first, and the old mapping goes when the work queued on it has finished.
//! So the host need not wait for that work. Driver 580 refuses a second mapping of a page that is marked for RDMA, with
//! error 999, so a pool with peer access exchanges its idle pages for new ones instead.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Backing, Mobility, beyond_reach};
use crate::device::DriverResult;
use crate::order::Fences;
use crate::runs::length;
use crate::settings::Settings;
use crate::supply::heap::pages::{Growth, Page, Retired};
use crate::supply::heap::tuning;
use crate::supply::{Location, Source};
use crate::units::{ADDRESS_LIMIT, GRANULE};

/// A page that is to be usable at an address, and whether it is mapped there so far.
type Installation = (Page, bool);

pub struct MappedPages {
    source: Arc<Source>,
    mobility: Mobility,
    /// By address, the pages that the driver would neither replace nor put back. Their bytes are whole.
    displaced: Mutex<BTreeMap<u64, Installation>>,
}

impl MappedPages {
    pub fn new(source: Arc<Source>, settings: &Settings) -> Self {
        // A page that is marked for RDMA must have one mapping at a time.
        let mobility = if settings.peer_access { Mobility::ExchangePages } else { Mobility::Remap };
        Self { source, mobility, displaced: Mutex::default() }
    }

    /// Takes the steps that are left. It can be repeated after a failure.
    fn install(&self, start: u64, (page, is_mapped): &mut Installation) -> DriverResult<()> {
        if !*is_mapped {
            self.source.driver().map(start, page.size, page.handle)?;
            *is_mapped = true;
        }
        self.source.driver().grant_access(start, page.size)
    }
}

impl Backing for MappedPages {
    fn mobility(&self) -> Mobility {
        self.mobility
    }

    fn reserve(&self, least: u64, wanted: u64) -> DriverResult<Range<u64>> {
        let mut size = wanted.max(least);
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

    fn create(&self, size: u64, location: Location) -> DriverResult<Page> {
        let handle = match location {
            Location::Device => self.source.driver().create_page(size),
            Location::Asleep | Location::Overflow => self.source.driver().create_host_page(size),
        }?;
        Ok(Page { size, handle, cost: size, location })
    }

    fn provide(&self, growth: &mut Growth) -> DriverResult<()> {
        // As few pages as will do, and as even as can be.
        let (fresh, mut bytes) = (growth.fresh, growth.fresh.bytes);
        while bytes > 0 {
            let in_growable = fresh.below.map(|below| tuning::growable_page(below + fresh.bytes - bytes));
            let most = fresh.page.min(in_growable.unwrap_or(u64::MAX));
            let size = (bytes / bytes.div_ceil(most)).next_multiple_of(GRANULE);
            growth.pages.push(self.create(size, fresh.location)?);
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

    fn map(&self, start: u64, page: Page, mapped: &mut Vec<Range<u64>>) -> DriverResult<()> {
        let mut installation = (page, false);
        let outcome = self.install(start, &mut installation);
        mapped.extend(installation.1.then_some(start..start + page.size));
        outcome
    }

    fn replace(&self, start: u64, page: &mut Page, other: &mut Page) -> DriverResult<()> {
        self.unmap(&(start..start + page.size))?;
        let mut installation = (*other, false);
        let outcome = self.install(start, &mut installation);
        if outcome.is_err() && (!installation.1 || self.unmap(&(start..start + page.size)).is_ok()) {
            installation = (*page, false);
        } else {
            std::mem::swap(page, other);
        }
        if outcome.is_err() && self.install(start, &mut installation).is_err() {
            self.displaced.lock().insert(start, installation);
        }
        outcome
    }

    fn repair(&self) -> DriverResult<()> {
        let mut displaced = self.displaced.lock();
        while let Some(mut first) = displaced.first_entry() {
            self.install(*first.key(), first.get_mut())?;
            first.remove();
        }
        Ok(())
    }

    fn unmap(&self, range: &Range<u64>) -> DriverResult<()> {
        if self.displaced.lock().remove(&range.start).is_some_and(|(_, is_mapped)| !is_mapped) {
            return Ok(());
        }
        self.source.driver().unmap(range.start, length(range))
    }

    fn release(&self, handle: u64) -> DriverResult<()> {
        self.source.driver().release_page(handle)
    }
}
