//! What backs the pool's addresses. These driver calls run with no lock held, and only freeing a segment may wait
//! for work.

mod device_pages;
mod segments;

use std::ops::Range;
use std::sync::Arc;

use device_pages::DevicePages;
use segments::Segments;

use super::pages::{Growth, PendingUnmaps, Retired};
use crate::device::{DriverError, DriverResult};
use crate::settings::Settings;
use crate::supply::Source;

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

    /// Reserves at least so many addresses.
    fn reserve(&self, least: u64) -> DriverResult<Range<u64>>;

    fn free_addresses(&self, range: &Range<u64>) -> DriverResult<()>;

    /// Adds the new pages to a growth, and makes all of its pages usable at its addresses.
    fn provide(&self, growth: &mut Growth) -> DriverResult<()>;

    fn unmap(&self, range: &Range<u64>) -> DriverResult<()>;

    fn release(&self, handle: u64) -> DriverResult<()>;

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

    /// Unmaps what no work uses any more, and returns discarded pages.
    fn sweep(&self, PendingUnmaps { retired, discarded, vacated }: &mut PendingUnmaps) -> DriverResult<()> {
        let mut outcome = Ok(());
        let mut succeeds = |step: DriverResult<bool>| step.map_err(|error| outcome = Err(error)) == Ok(true);
        retired.retain_mut(|Retired { ranges, fences }| {
            if succeeds(fences.are_done()) {
                vacated.extend(ranges.extract_if(.., |range| succeeds(self.unmap(range).map(|()| true))));
            }
            !ranges.is_empty()
        });
        discarded.retain(|&handle| !succeeds(self.release(handle).map(|()| true)));
        outcome
    }

    /// Returns everything to the driver, once the device is idle. Can be repeated after a failure.
    fn close(&self, unmaps: &mut PendingUnmaps, reservations: &mut Vec<Range<u64>>) -> DriverResult<()> {
        self.sweep(unmaps)?;
        while let Some(range) = reservations.last() {
            self.free_addresses(range)?;
            reservations.pop();
        }
        Ok(())
    }
}

pub fn for_settings(settings: &Settings, source: &Arc<Source>) -> Arc<dyn Backing> {
    let source = Arc::clone(source);
    if settings.has_pages {
        Arc::new(DevicePages::new(source, settings))
    } else {
        Arc::new(Segments::new(source, settings.kind))
    }
}

fn beyond_reach() -> DriverError {
    DriverError::new(801, "CUDA_ERROR_NOT_SUPPORTED", "the driver gave an address beyond 2^49")
}
