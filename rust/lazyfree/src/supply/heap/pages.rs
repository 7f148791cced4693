//! The memory that the pool holds from the driver, and where it is mapped.
//!
//! With virtual memory management a page is a physical allocation, mapped into a large reserved
//! range. Without it, a page is a plain allocation, called a segment, which cannot move.
//!
//! This is part of the shared state. It plans the work of the [`Mapper`](super::mapper::Mapper),
//! and takes in the outcome.

use std::collections::BTreeMap;
use std::ops::Range;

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

/// A plan to provide one range of memory.
#[must_use = "it ends in a commit"]
pub struct Growth {
    /// Claimed for it, or empty for a segment. Once it is made, where the memory is.
    pub addresses: Range<u64>,
    /// The pages that will lie there in order: first those that move, and then the new ones as they are made.
    pub pages: Vec<Page>,
    /// The new bytes, and the fewest that would do.
    pub fresh: u64,
    pub least: u64,
    /// No new page is larger.
    pub page: u64,
    /// The most that a segment may cost.
    pub budget: u64,
    pub unmaps: PendingUnmaps,
}

#[derive(Default)]
pub struct Pages {
    can_remap: bool,
    /// Growth can overshoot by this much, which is a page.
    slack: u64,
    reservations: Vec<Range<u64>>,
    /// The reserved addresses that are neither mapped nor claimed.
    vacant: Runs,
    mapped: BTreeMap<u64, Page>,
    unmaps: PendingUnmaps,
}

impl Pages {
    pub fn new(can_remap: bool, largest: u64) -> Self {
        Self { can_remap, slack: largest, ..Self::default() }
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
        let gap = self.vacant.at(frontier).filter(|_| frontier.is_multiple_of(GRANULE));
        gap.is_some_and(|gap| gap.origin < frontier && frontier + size + self.slack <= gap.range.end)
    }

    /// Finds addresses for a heap to start afresh: the middle of the widest gap, so that the heap below
    /// can go on growing too. Otherwise says how many addresses to reserve at least.
    pub fn find_addresses(&self, size: u64) -> Result<u64, u64> {
        let least = 2 * (size + self.slack);
        let widest = self.vacant.at_least(least).next_back().ok_or(least)?;
        Ok(widest.start + length(&widest) / (2 * GRANULE) * GRANULE)
    }

    pub fn add_reservation(&mut self, range: Range<u64>) {
        self.vacant.insert(range.clone(), range.start);
        self.reservations.push(range);
    }

    /// Plans to map the pages at `moved`, and then `fresh` new bytes in pages of up to `page`, from `start` on.
    pub fn plan_mapping(&mut self, start: u64, moved: &[Range<u64>], fresh: u64, page: u64) -> Growth {
        let addresses = start..start + bytes_in(moved) + fresh;
        self.vacant.remove(&addresses);
        let pages = moved.iter().map(|range| self.mapped[&range.start]).collect();
        Growth { addresses, pages, fresh, least: fresh, page, budget: fresh, unmaps: self.take_unmaps() }
    }

    pub fn plan_segment(&mut self, least: u64, fresh: u64, budget: u64) -> Growth {
        Growth {
            addresses: 0..0,
            pages: Vec::new(),
            fresh,
            least,
            page: fresh,
            budget,
            unmaps: self.take_unmaps(),
        }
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
        if self.can_remap {
            let ranges = std::iter::once(start..start + page.size).collect();
            self.unmaps.retired.push(Retired { ranges, fences: Fences::default() });
        }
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
            self.vacant.insert(range.clone(), self.origin(range.start));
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
