//! What the streams share: the pages, the idle memory that no arena has, and the steps in flight.

use std::ops::Range;

use super::free_list::SharedFreeList;
use super::growables::Growables;
use super::history::History;
use super::idle_history::IdleHistory;
use super::in_flight::{Claim, InFlight};
use super::overflow_state::OverflowState;
use super::pages::{Fresh, Growth, Page, Pages, PendingUnmaps, Purpose};
use crate::arena::FreeRanges;
use crate::order::{Fences, Parked};
use crate::units::SLIVER;

/// Its lock is taken before the registry of streams and before an arena. No warm call needs it.
#[derive(Default)]
pub struct SharedState {
    pages: Pages,
    free_list: SharedFreeList,
    /// The idle memory of the overflow, which no heap may have.
    host_list: SharedFreeList,
    growables: Growables,
    overflow: OverflowState,
    in_flight: InFlight,
    history: History,
    idle: IdleHistory,
    /// Where the memory for large blocks last grew, whichever stream it was for.
    frontier: u64,
}

impl SharedState {
    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    pub fn free_list(&self) -> &SharedFreeList {
        &self.free_list
    }

    pub fn host_list(&self) -> &SharedFreeList {
        &self.host_list
    }

    /// The one of those two that has the memory at an address, when that is idle.
    pub fn list_for(&self, address: u64) -> &SharedFreeList {
        if self.pages.is_overflow(address) { &self.host_list } else { &self.free_list }
    }

    pub fn growables(&self) -> &Growables {
        &self.growables
    }

    pub fn growables_mut(&mut self) -> &mut Growables {
        &mut self.growables
    }

    pub fn overflow_mut(&mut self) -> &mut OverflowState {
        &mut self.overflow
    }

    pub fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn history_mut(&mut self) -> &mut History {
        &mut self.history
    }

    pub fn idle_mut(&mut self) -> &mut IdleHistory {
        &mut self.idle
    }

    pub fn frontier(&self) -> u64 {
        self.frontier
    }

    pub fn set_frontier(&mut self, frontier: u64) {
        self.frontier = frontier;
    }

    /// No range has both pages of the overflow and others.
    pub fn put(&mut self, FreeRanges { mut ranges, fences }: FreeRanges) {
        let on_host: Vec<_> = ranges.extract_if(.., |range| self.pages.is_overflow(range.start)).collect();
        if !on_host.is_empty() {
            self.host_list.put(FreeRanges { ranges: on_host, fences: fences.clone() }, &self.pages);
        }
        self.free_list.put(FreeRanges { ranges, fences }, &self.pages);
    }

    pub fn take(&mut self, mut ranges: Vec<Range<u64>>) -> FreeRanges {
        let on_host = ranges.extract_if(.., |range| self.pages.is_overflow(range.start)).collect();
        self.idle.note_taken(&ranges);
        let (mut taken, mut of_host) = (self.free_list.take(ranges), self.host_list.take(on_host));
        taken.ranges.append(&mut of_host.ranges);
        taken.fences.add_all(&of_host.fences);
        taken
    }

    /// The work that is pending on idle ranges.
    pub fn fences_over(&self, ranges: &[Range<u64>]) -> Fences {
        let mut fences = self.free_list.fences_over(ranges);
        fences.add_all(&self.host_list.fences_over(ranges));
        fences
    }

    /// Takes back memory that lay in no heap, and that no hold keeps any more. A pool that has closed has no use for it.
    pub fn take_back(&mut self, Parked { address, size, fences, .. }: Parked) {
        match self.pages.purpose(address) {
            Some(Purpose::Growable) => {
                self.growables.note_return(address, &fences);
                self.release_slack(address);
            }
            Some(Purpose::Overflow) => {
                let ranges = std::iter::once(address..address + size.next_multiple_of(SLIVER)).collect();
                self.put(FreeRanges { ranges, fences });
            }
            Some(Purpose::Heaps) | None => {}
        }
    }

    /// Lists the pages beyond a growable buffer's end as idle, if nothing keeps them. A closed one is then forgotten.
    pub fn release_slack(&mut self, address: u64) {
        if let Some((slack, fences, is_gone)) = self.growables.take_slack(address, &self.pages) {
            self.put(FreeRanges { ranges: self.pages.within(slack).collect(), fences });
            if is_gone {
                self.pages.abandon_reservation(address);
            }
        }
    }

    /// Learns which of the free lists' work has finished.
    pub fn poll(&mut self) {
        self.free_list.poll();
        self.host_list.poll();
    }

    /// The overflow's whole idle pages.
    pub fn idle_host_pages(&mut self) -> Vec<Range<u64>> {
        self.host_list.idle_pages(&self.pages, u64::MAX)
    }

    /// The free list's whole pages, until they add up to `wanted`.
    pub fn idle_pages(&mut self, wanted: u64) -> Vec<Range<u64>> {
        self.free_list.idle_pages(&self.pages, wanted)
    }

    pub fn begin(&mut self, claim: Claim) -> Claim {
        self.in_flight.begin(claim)
    }

    pub fn end(&mut self, claim: Claim) {
        self.in_flight.end(claim);
    }

    pub fn set_starving(&mut self, starving: bool) {
        self.in_flight.set_starving(starving);
    }

    pub fn add_reservation(&mut self, purpose: Purpose, range: Range<u64>) {
        self.pages.add_reservation(purpose, range);
    }

    pub fn close_off(&mut self, end: u64) {
        self.pages.close_off(end);
    }

    /// Claims the addresses of a growth, which ends in `commit` or `abandon`. The pages to move are still listed.
    pub fn prepare(&mut self, start: Option<u64>, moved: &[Range<u64>], fresh: Fresh) -> Growth {
        self.pages.prepare(start, moved, fresh, |ranges| self.free_list.fences_over(ranges))
    }

    pub fn commit(&mut self, growth: Growth) {
        self.pages.commit(growth);
    }

    /// Notes that another page has taken the place of the one at an address.
    pub fn replace(&mut self, start: u64, page: Page) {
        self.pages.replace(start, page);
    }

    pub fn abandon(&mut self, growth: Growth) {
        self.pages.abandon(growth);
    }

    /// Gives up idle pages that no work uses any more. Returns all that is to be undone with the driver, which ends in
    /// `put_unmaps`.
    pub fn discard(&mut self, pages: Vec<Range<u64>>) -> PendingUnmaps {
        self.take(pages).ranges.iter().for_each(|page| self.pages.discard(page.start));
        self.pages.take_unmaps()
    }

    pub fn put_unmaps(&mut self, unmaps: PendingUnmaps) {
        self.pages.put_unmaps(unmaps);
    }

    /// All that is left to undo once the device is idle.
    pub fn dismantle(&mut self) -> PendingUnmaps {
        std::mem::take(self).pages.dismantle()
    }
}
