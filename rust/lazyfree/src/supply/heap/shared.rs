//! What the streams share: the pages, the idle memory that no arena has, and the steps in flight.

use std::ops::Range;

use super::free_list::SharedFreeList;
use super::history::History;
use super::idle::IdleHistory;
use super::in_flight::{Claim, InFlight};
use super::pages::{Fresh, Growth, Pages, PendingUnmaps};
use crate::arena::FreeRanges;

/// Its lock is taken before the registry of streams and before an arena. No warm call needs it.
#[derive(Default)]
pub struct SharedState {
    pages: Pages,
    free_list: SharedFreeList,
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

    pub fn put(&mut self, free_ranges: FreeRanges) {
        self.free_list.put(free_ranges, &self.pages);
    }

    pub fn take(&mut self, ranges: Vec<Range<u64>>) -> FreeRanges {
        self.idle.note_taken(&ranges);
        self.free_list.take(ranges)
    }

    /// Learns which of the free list's work has finished.
    pub fn poll(&mut self) {
        self.free_list.poll();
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

    pub fn add_reservation(&mut self, range: Range<u64>) {
        self.pages.add_reservation(range);
    }

    pub fn close_off(&mut self, end: u64) {
        self.pages.close_off(end);
    }

    /// Claims the addresses of a growth, which ends in `commit` or `abandon`.
    pub fn prepare(&mut self, start: Option<u64>, moved: &[Range<u64>], fresh: Fresh) -> Growth {
        self.pages.prepare(start, moved, fresh)
    }

    /// Returns what the new pages cost.
    pub fn commit(&mut self, growth: Growth, moved: &FreeRanges) -> u64 {
        self.pages.commit(growth, &moved.ranges, &moved.fences)
    }

    pub fn abandon(&mut self, growth: Growth) {
        self.pages.abandon(growth);
    }

    /// Gives up pages of the free list that no work uses any more. Returns their cost, and all that is to be undone
    /// with the driver, which ends in `put_unmaps`.
    pub fn discard(&mut self, pages: Vec<Range<u64>>) -> (u64, PendingUnmaps) {
        let cost = self.take(pages).ranges.iter().map(|page| self.pages.discard(page.start)).sum();
        (cost, self.pages.take_unmaps())
    }

    pub fn put_unmaps(&mut self, unmaps: PendingUnmaps) {
        self.pages.put_unmaps(unmaps);
    }

    /// All that is left to undo once the device is idle, and the reservations.
    pub fn dismantle(&mut self) -> (PendingUnmaps, Vec<Range<u64>>) {
        std::mem::take(self).pages.dismantle()
    }
}
