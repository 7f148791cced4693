//! What backs the pool's addresses. These driver calls run with no lock held, and only freeing a segment may wait
//! for work.

mod mapped_pages;
mod segments;

use std::ops::Range;
use std::sync::Arc;

use mapped_pages::MappedPages;
use segments::Segments;

use super::pages::{Growth, Page, PendingUnmaps, Retired};
use crate::device::{DriverError, DriverResult};
use crate::settings::Settings;
use crate::supply::{Location, Source};

/// How idle memory gets to where it is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mobility {
    /// A page is mapped at its new address, while queued work may still use the old one.
    Remap,
    /// A page goes back to the driver once its work has finished, and a new one is mapped.
    ExchangePages,
    /// The same, but the driver chooses the address, so no new memory continues any other.
    ExchangeSegments,
}

pub trait Backing: Send + Sync {
    fn mobility(&self) -> Mobility;

    /// Adds the new pages to a growth, and makes all of its pages usable at its addresses.
    fn provide(&self, growth: &mut Growth) -> DriverResult<()>;

    fn unmap(&self, range: &Range<u64>) -> DriverResult<()>;

    fn release(&self, handle: u64) -> DriverResult<()>;

    /// Reserves the addresses that are wanted, or at least so many. Only pages have this, and what follows.
    fn reserve(&self, _least: u64, _wanted: u64) -> DriverResult<Range<u64>> {
        unreachable!("segments bring their own addresses")
    }

    fn free_addresses(&self, _range: &Range<u64>) -> DriverResult<()> {
        unreachable!("segments bring their own addresses")
    }

    /// A page that is mapped nowhere.
    fn create(&self, _size: u64, _location: Location) -> DriverResult<Page> {
        unreachable!("a segment cannot be without its address")
    }

    /// Makes a page usable at vacant addresses. If they have to be unmapped, even after a failure, it lists them.
    fn map(&self, _start: u64, _page: Page, _mapped: &mut Vec<Range<u64>>) -> DriverResult<()> {
        unreachable!("a segment cannot be without its address")
    }

    /// Maps another page with the same bytes in the place of one that no work uses. Afterwards `page` is the one that
    /// belongs there, and `other` is mapped nowhere. After a failure the old one is put back, if the driver allows.
    fn replace(&self, _start: u64, _page: &mut Page, _other: &mut Page) -> DriverResult<()> {
        unreachable!("a segment cannot be without its address")
    }

    /// Makes the pages usable again that `replace` could not put back.
    fn repair(&self) -> DriverResult<()> {
        Ok(())
    }

    /// Carries out a growth. After a failure it has only pending unmaps left, and the addresses that it never used.
    fn grow(&self, growth: &mut Growth) -> DriverResult<()> {
        self.sweep(&mut growth.unmaps)?;
        let moved = growth.pages.len();
        self.provide(growth).inspect_err(|_| {
            growth.unmaps.discarded.extend(growth.pages.drain(moved..).map(|page| page.handle));
            // What cannot be undone now is tried again by the next sweep.
            let _ = self.sweep(&mut growth.unmaps);
        })
    }

    /// Unmaps what no work uses any more, and returns discarded pages and addresses. It can be repeated after a failure.
    fn sweep(&self, unmaps: &mut PendingUnmaps) -> DriverResult<()> {
        let PendingUnmaps { retired, discarded, unreserved, vacated } = unmaps;
        let mut outcome = Ok(());
        let mut succeeds = |step: DriverResult<bool>| step.map_err(|error| outcome = Err(error)) == Ok(true);
        retired.retain_mut(|Retired { ranges, fences }| {
            if succeeds(fences.are_done()) {
                vacated.extend(ranges.extract_if(.., |range| succeeds(self.unmap(range).map(|()| true))));
            }
            !ranges.is_empty()
        });
        discarded.retain(|&handle| !succeeds(self.release(handle).map(|()| true)));
        unreserved.retain(|range| {
            retired.iter().any(|old| old.lies_in(range))
                || !succeeds(self.free_addresses(range).map(|()| true))
        });
        outcome
    }
}

pub fn for_settings(settings: &Settings, source: &Arc<Source>) -> Arc<dyn Backing> {
    let source = Arc::clone(source);
    if settings.has_pages {
        Arc::new(MappedPages::new(source, settings))
    } else {
        Arc::new(Segments::new(source, settings.kind))
    }
}

fn beyond_reach() -> DriverError {
    DriverError::new(801, "CUDA_ERROR_NOT_SUPPORTED", "the driver gave an address beyond 2^49")
}
