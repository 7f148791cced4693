//! The memory that the pool holds from the driver, and where it is mapped.
//!
//! With virtual memory management a page is a physical allocation, mapped into a large reserved
//! range. Without it, a page is a plain allocation, called a segment, which cannot move.
//!
//! This is part of the shared state. It prepares the work of the [`Backing`](super::backing::Backing),
//! and takes in the outcome.

use std::collections::BTreeMap;
use std::ops::Range;

use super::tuning::LARGEST_PAGE;
use crate::order::Fences;
use crate::placement::{Runs, bytes_in, length};
use crate::units::GRANULE;

#[derive(Clone, Copy)]
pub struct Page {
    pub size: u64,
    /// The physical handle, or the address at which the driver allocated a segment.
    pub handle: u64,
    /// What the page costs: more than `size` for a segment that had to be aligned.
    pub cost: u64,
}

/// Mappings that the pool no longer uses, but that queued work still may.
pub struct Retired {
    pub ranges: Vec<Range<u64>>,
    pub fences: Fences,
}

/// What is to be undone with the driver. Whatever it refuses stays here, to be tried again.
#[derive(Default)]
#[must_use = "it goes back to the pages"]
pub struct PendingUnmaps {
    pub retired: Vec<Retired>,
    /// Handles on their way back to the driver.
    pub discarded: Vec<u64>,
    /// Addresses that can be mapped again.
    pub vacated: Vec<Range<u64>>,
}

/// The new memory of a growth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fresh {
    /// How many bytes to take, and the fewest that would do.
    pub bytes: u64,
    pub least: u64,
    /// The most that they may cost, which is more for a segment that has to be aligned.
    pub most_cost: u64,
    /// No new page is larger.
    pub page: u64,
}

/// The work of providing one range of memory.
#[must_use = "it ends in a commit"]
pub struct Growth {
    /// Claimed for it, or empty for a segment. Once it is made, where the memory is.
    pub addresses: Range<u64>,
    /// The pages that will lie there in order: first those that move, and then the new ones as they are made.
    pub pages: Vec<Page>,
    pub fresh: Fresh,
    pub unmaps: PendingUnmaps,
}

#[derive(Default)]
pub struct Pages {
    reservations: Vec<Range<u64>>,
    /// The reserved addresses that are neither mapped nor claimed.
    vacant: Runs,
    mapped: BTreeMap<u64, Page>,
    unmaps: PendingUnmaps,
}

impl Pages {
    fn reservation(&self, address: u64) -> Option<u64> {
        self.reservations.iter().find(|range| range.contains(&address)).map(|range| range.start)
    }

    /// Whether an address stays the pool's when its page is gone.
    pub fn is_reserved(&self, address: u64) -> bool {
        self.reservation(address).is_some()
    }

    /// The driver allocation that an address of the pool lies in.
    pub fn origin(&self, address: u64) -> u64 {
        self.reservation(address)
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

    /// Whether `size` bytes can be mapped at the end of a range, so that they continue it. Growth can overshoot by a page.
    pub fn can_continue(&self, frontier: u64, size: u64) -> bool {
        let gap = self.vacant.at(frontier).filter(|_| frontier.is_multiple_of(GRANULE));
        gap.is_some_and(|gap| gap.origin < frontier && frontier + size + LARGEST_PAGE <= gap.range.end)
    }

    /// Finds addresses for a heap to start afresh: the middle of the widest gap, so that the heap below
    /// can go on growing too. Otherwise says how many addresses to reserve at least.
    pub fn find_addresses(&self, size: u64) -> Result<u64, u64> {
        let least = 2 * (size + LARGEST_PAGE);
        let widest = self.vacant.at_least(least).next_back().ok_or(least)?;
        Ok(widest.start + length(&widest) / (2 * GRANULE) * GRANULE)
    }

    /// Keeps any growth from continuing what ends at this address.
    pub fn close_off(&mut self, end: u64) {
        if self.vacant.at(end).is_some() {
            self.vacant.remove(&(end..end + GRANULE));
        }
    }

    pub fn add_reservation(&mut self, range: Range<u64>) {
        self.vacant.insert(range.clone(), range.start);
        self.reservations.push(range);
    }

    /// Prepares to map the pages at `moved`, and then the fresh ones, from `start` on. A segment has no start.
    pub fn prepare(&mut self, start: Option<u64>, moved: &[Range<u64>], fresh: Fresh) -> Growth {
        let addresses = start.map_or(0..0, |start| start..start + bytes_in(moved) + fresh.bytes);
        start.inspect(|_| self.vacant.remove(&addresses));
        let pages = moved.iter().map(|range| self.mapped[&range.start]).collect();
        Growth { addresses, pages, fresh, unmaps: self.take_unmaps() }
    }

    /// Takes in a growth that was made, and returns what its new pages cost. The old mappings of those
    /// that moved go once `fences` are done.
    pub fn commit(&mut self, growth: Growth, moved: &[Range<u64>], fences: &Fences) -> u64 {
        let mut start = growth.addresses.start;
        for page in &growth.pages {
            self.mapped.insert(start, *page);
            start += page.size;
        }
        if !moved.is_empty() {
            for range in moved {
                self.mapped.remove(&range.start);
            }
            self.unmaps.retired.push(Retired { ranges: moved.to_vec(), fences: fences.clone() });
        }
        self.put_unmaps(growth.unmaps);
        growth.pages[moved.len()..].iter().map(|page| page.cost).sum()
    }

    /// Takes in a growth that failed, or was never begun.
    pub fn abandon(&mut self, mut growth: Growth) {
        growth.unmaps.vacated.push(growth.addresses);
        self.put_unmaps(growth.unmaps);
    }

    /// Gives up a page that no work uses any more, and returns its cost. The pending unmaps give it to the driver.
    pub fn discard(&mut self, start: u64) -> u64 {
        let Some(page) = self.mapped.remove(&start) else { return 0 };
        let ranges = std::iter::once(start..start + page.size).collect();
        self.unmaps.retired.push(Retired { ranges, fences: Fences::default() });
        self.unmaps.discarded.push(page.handle);
        page.cost
    }

    /// The work that retired mappings are waiting for.
    pub fn retired_fences(&self) -> impl Iterator<Item = &Fences> {
        self.unmaps.retired.iter().map(|old| &old.fences)
    }

    pub fn take_unmaps(&mut self) -> PendingUnmaps {
        std::mem::take(&mut self.unmaps)
    }

    pub fn put_unmaps(&mut self, mut unmaps: PendingUnmaps) {
        self.unmaps.retired.append(&mut unmaps.retired);
        self.unmaps.discarded.append(&mut unmaps.discarded);
        for range in unmaps.vacated.into_iter().filter(|range| !range.is_empty()) {
            self.reservation(range.start).inspect(|&origin| self.vacant.insert(range, origin));
        }
    }

    /// All that is left to undo once the device is idle, and the reservations.
    pub fn dismantle(mut self) -> (PendingUnmaps, Vec<Range<u64>>) {
        self.unmaps.retired.iter_mut().for_each(|old| old.fences = Fences::default());
        while let Some(&start) = self.mapped.keys().next() {
            self.discard(start);
        }
        (self.unmaps, self.reservations)
    }
}
