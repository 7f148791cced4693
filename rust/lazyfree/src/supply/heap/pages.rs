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
use crate::runs::{Runs, bytes_in, length};
use crate::supply::Location;
use crate::units::GRANULE;

#[derive(Clone, Copy)]
pub struct Page {
    pub size: u64,
    /// The physical handle, or the address at which the driver allocated a segment.
    pub handle: u64,
    /// What the page costs: more than `size` for a segment that had to be aligned.
    pub cost: u64,
    pub location: Location,
}

/// What a range of addresses was reserved for. An arena gets only those of the heaps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Heaps,
    Overflow,
    /// One growable buffer.
    Growable,
}

struct Reservation {
    end: u64,
    purpose: Purpose,
    /// Whether it goes back to the driver with its last mapping.
    is_abandoned: bool,
}

/// Mappings that the pool no longer uses, but that queued work still may.
pub struct Retired {
    pub ranges: Vec<Range<u64>>,
    pub fences: Fences,
}

impl Retired {
    pub fn lies_in(&self, addresses: &Range<u64>) -> bool {
        self.ranges.iter().any(|range| addresses.contains(&range.start))
    }
}

/// What is to be undone with the driver. Whatever it refuses stays here, to be tried again.
#[derive(Default)]
#[must_use = "it goes back to the pages"]
pub struct PendingUnmaps {
    pub retired: Vec<Retired>,
    /// Handles on their way back to the driver.
    pub discarded: Vec<u64>,
    /// Reservations on their way back, which have no mappings but retired ones.
    pub unreserved: Vec<Range<u64>>,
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
    pub location: Location,
    /// For a growable buffer, the bytes that it has below them.
    pub below: Option<u64>,
}

impl Fresh {
    /// Just so many bytes of pages.
    pub fn exactly(bytes: u64, page: u64, location: Location) -> Self {
        Self { bytes, least: bytes, most_cost: bytes, page, location, below: None }
    }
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
    /// Where those that move have lain.
    origins: Vec<Retired>,
}

#[derive(Default)]
pub struct Pages {
    /// By their start.
    reservations: BTreeMap<u64, Reservation>,
    /// By purpose, the reserved addresses that are neither mapped nor claimed.
    vacant: [Runs; 3],
    mapped: BTreeMap<u64, Page>,
    /// What those cost, by location.
    costs: [u64; 3],
    unmaps: PendingUnmaps,
}

impl Pages {
    fn reservation(&self, address: u64) -> Option<(u64, &Reservation)> {
        let (&start, reservation) = self.reservations.range(..=address).next_back()?;
        (address < reservation.end).then_some((start, reservation))
    }

    /// `None` for an address that does not stay the pool's when its page is gone.
    pub fn purpose(&self, address: u64) -> Option<Purpose> {
        self.reservation(address).map(|(_, reservation)| reservation.purpose)
    }

    /// The driver allocation that an address of the pool lies in.
    pub fn origin(&self, address: u64) -> u64 {
        let reserved = self.reservation(address).map(|(start, _)| start);
        reserved.or_else(|| self.mapped.range(..=address).next_back().map(|(&start, _)| start)).unwrap_or(0)
    }

    /// The page that an address lies in, with its start.
    pub fn around(&self, address: u64) -> Option<(u64, Page)> {
        let (&start, &page) = self.mapped.range(..=address).next_back()?;
        (address < start + page.size).then_some((start, page))
    }

    pub fn is_overflow(&self, address: u64) -> bool {
        self.costs[Location::Overflow as usize] > 0
            && self.around(address).is_some_and(|(_, page)| page.location == Location::Overflow)
    }

    /// The pages that lie wholly inside a range.
    pub fn within(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = Range<u64>> + '_ {
        let end = range.end;
        self.mapped
            .range(range)
            .map(|(&start, page)| start..start + page.size)
            .filter(move |page| page.end <= end)
    }

    /// The pages at a location, each with its start.
    pub fn at(&self, location: Location) -> Vec<(u64, Page)> {
        let all = self.mapped.iter().map(|(&start, &page)| (start, page));
        all.filter(|(_, page)| page.location == location).collect()
    }

    /// What the pages cost, by location.
    pub fn costs(&self) -> [u64; 3] {
        self.costs
    }

    /// Whether `size` bytes can be mapped at the end of a range, so that they continue it. Growth can overshoot by a page.
    pub fn can_continue(&self, purpose: Purpose, frontier: u64, size: u64) -> bool {
        let gap = self.vacant[purpose as usize].at(frontier).filter(|_| frontier.is_multiple_of(GRANULE));
        gap.is_some_and(|gap| gap.origin < frontier && frontier + size + LARGEST_PAGE <= gap.range.end)
    }

    /// Whether nothing is mapped or claimed in this part of a growable buffer's addresses.
    pub fn is_vacant(&self, range: &Range<u64>) -> bool {
        self.vacant[Purpose::Growable as usize].at(range.start).is_some_and(|gap| range.end <= gap.range.end)
    }

    /// Finds addresses for a heap to start afresh: the middle of the widest gap, so that the heap below
    /// can go on growing too. Otherwise says how many addresses to reserve at least.
    pub fn find_addresses(&self, purpose: Purpose, size: u64) -> Result<u64, u64> {
        let least = 2 * (size + LARGEST_PAGE);
        let widest = self.vacant[purpose as usize].at_least(least).next_back().ok_or(least)?;
        Ok(widest.start + length(&widest) / (2 * GRANULE) * GRANULE)
    }

    /// Keeps any growth from continuing what ends at this address.
    pub fn close_off(&mut self, end: u64) {
        let vacant = &mut self.vacant[Purpose::Heaps as usize];
        if vacant.at(end).is_some() {
            vacant.remove(&(end..end + GRANULE));
        }
    }

    pub fn add_reservation(&mut self, purpose: Purpose, range: Range<u64>) {
        self.vacant[purpose as usize].insert(range.clone(), range.start);
        self.reservations.insert(range.start, Reservation { end: range.end, purpose, is_abandoned: false });
    }

    /// Lets a growable buffer's addresses go, once its pages have.
    pub fn abandon_reservation(&mut self, start: u64) {
        self.reservations.entry(start).and_modify(|reservation| reservation.is_abandoned = true);
        self.unreserve_if_vacant(start);
    }

    fn unreserve_if_vacant(&mut self, start: u64) {
        let abandoned = self.reservations.get(&start).filter(|reservation| reservation.is_abandoned);
        if let Some(range) = abandoned.map(|it| start..it.end).filter(|range| self.is_vacant(range)) {
            self.reservations.remove(&start);
            self.vacant[Purpose::Growable as usize].remove(&range);
            self.unmaps.unreserved.push(range);
        }
    }

    /// Whether the driver has yet to get back some addresses.
    pub fn has_unreserved(&self) -> bool {
        !self.unmaps.unreserved.is_empty()
    }

    /// Whether a range of addresses holds a growable buffer that is closed.
    pub fn is_abandoned(&self, address: u64) -> bool {
        self.reservation(address).is_some_and(|(_, reservation)| reservation.is_abandoned)
    }

    /// Prepares to map the pages at `moved`, and then the fresh ones, from `start` on. A segment has no start.
    /// `work` gives the fences that the old mappings of some pages will wait for.
    pub fn prepare(
        &mut self,
        start: Option<u64>,
        moved: &[Range<u64>],
        fresh: Fresh,
        work: impl Fn(&[Range<u64>]) -> Fences,
    ) -> Growth {
        let addresses = start.map_or(0..0, |start| start..start + bytes_in(moved) + fresh.bytes);
        if let Some(purpose) = start.and_then(|start| self.purpose(start)) {
            self.vacant[purpose as usize].remove(&addresses);
        }
        let pages = moved.iter().map(|range| self.mapped[&range.start]).collect();
        // A growable buffer may need its addresses again, and must then not wait for the work on other pages.
        let (apart, together): (Vec<_>, Vec<_>) =
            moved.iter().cloned().partition(|range| self.purpose(range.start) == Some(Purpose::Growable));
        let groups = apart.into_iter().map(|range| vec![range]).chain([together]).filter(|it| !it.is_empty());
        let origins = groups.map(|ranges| Retired { fences: work(&ranges), ranges }).collect();
        Growth { addresses, pages, fresh, unmaps: self.take_unmaps(), origins }
    }

    /// Takes in a growth that was made. The old mappings of the pages that moved go once their work has finished.
    pub fn commit(&mut self, mut growth: Growth) {
        for range in growth.origins.iter().flat_map(|old| &old.ranges) {
            self.remove(range.start);
        }
        let mut start = growth.addresses.start;
        for &page in &growth.pages {
            self.replace(start, page);
            start += page.size;
        }
        self.unmaps.retired.append(&mut growth.origins);
        self.put_unmaps(growth.unmaps);
    }

    /// Takes in a growth that failed, or was never begun.
    pub fn abandon(&mut self, mut growth: Growth) {
        growth.unmaps.vacated.push(growth.addresses);
        self.put_unmaps(growth.unmaps);
    }

    /// Notes which page is mapped at an address.
    pub fn replace(&mut self, start: u64, page: Page) {
        self.remove(start);
        self.costs[page.location as usize] += page.cost;
        self.mapped.insert(start, page);
    }

    fn remove(&mut self, start: u64) -> Option<Page> {
        self.mapped.remove(&start).inspect(|page| self.costs[page.location as usize] -= page.cost)
    }

    /// Gives up a page that no work uses any more. The pending unmaps give it to the driver.
    pub fn discard(&mut self, start: u64) {
        let Some(page) = self.remove(start) else { return };
        let ranges = std::iter::once(start..start + page.size).collect();
        self.unmaps.retired.push(Retired { ranges, fences: Fences::default() });
        self.unmaps.discarded.push(page.handle);
    }

    /// The work that the retired mappings among some addresses are waiting for.
    pub fn retired_fences(&self, among: Range<u64>) -> impl Iterator<Item = &Fences> {
        self.unmaps.retired.iter().filter(move |old| old.lies_in(&among)).map(|old| &old.fences)
    }

    pub fn take_unmaps(&mut self) -> PendingUnmaps {
        std::mem::take(&mut self.unmaps)
    }

    pub fn put_unmaps(&mut self, mut unmaps: PendingUnmaps) {
        self.unmaps.retired.append(&mut unmaps.retired);
        self.unmaps.discarded.append(&mut unmaps.discarded);
        self.unmaps.unreserved.append(&mut unmaps.unreserved);
        for range in unmaps.vacated.into_iter().filter(|range| !range.is_empty()) {
            if let Some((origin, &Reservation { purpose, .. })) = self.reservation(range.start) {
                self.vacant[purpose as usize].insert(range, origin);
                self.unreserve_if_vacant(origin);
            }
        }
    }

    /// All that is left to undo once the device is idle.
    pub fn dismantle(mut self) -> PendingUnmaps {
        self.unmaps.retired.iter_mut().for_each(|old| old.fences = Fences::default());
        while let Some(&start) = self.mapped.keys().next() {
            self.discard(start);
        }
        self.unmaps.unreserved.extend(self.reservations.into_iter().map(|(start, it)| start..it.end));
        self.unmaps
    }
}
