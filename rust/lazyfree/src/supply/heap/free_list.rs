//! Mapped memory that no arena has, and the work that may still be pending on it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::pages::Pages;
use crate::arena::FreeRanges;
use crate::order::Fences;
use crate::placement::{Class, Run, Runs, length};
use crate::units::{GRANULE, round_down};

/// How many ranges a search tries that are long enough, but may be misaligned or out of reach.
const TRIES: usize = 16;

/// Says whether a request can wait for these fences.
pub type Usable<'a> = &'a dyn Fn(&Fences) -> bool;

#[derive(Clone)]
struct Piece {
    end: u64,
    fences: Arc<Fences>,
    /// How many sets of ranges came before this one's.
    arrival: u64,
}

#[derive(Default)]
pub struct SharedFreeList {
    pieces: BTreeMap<u64, Piece>,
    runs: Runs,
    arrivals: u64,
    /// Whether it is known to have no whole page.
    barren: bool,
}

/// The part of an idle range that a heap takes: `least` bytes, and up to `most` if they are there.
///
/// Small blocks take from the top granule, which leaves large ones the room to grow from below.
pub fn portion_of(run: &Range<u64>, class: Class, least: u64, most: u64) -> Option<Range<u64>> {
    let (start, end) = match class {
        Class::Small => (run.start.max(round_down(run.end.saturating_sub(least), GRANULE)), run.end),
        Class::Large => (run.start.next_multiple_of(GRANULE), round_down(run.end, GRANULE)),
    };
    (start + least <= end).then(|| start..end.min(start + most.max(least)))
}

impl SharedFreeList {
    pub fn put(&mut self, FreeRanges { ranges, fences }: FreeRanges, pages: &Pages) {
        if ranges.is_empty() {
            return;
        }
        let fences = Arc::new(fences);
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            let piece = Piece { end: range.end, fences: Arc::clone(&fences), arrival: self.arrivals };
            self.pieces.insert(range.start, piece);
            self.runs.insert(range.clone(), pages.origin(range.start));
            self.barren = false;
        }
        self.arrivals += 1;
    }

    /// Takes ranges that each lie within one run.
    pub fn take(&mut self, ranges: Vec<Range<u64>>) -> FreeRanges {
        let fences = self.fences_over(&ranges);
        for range in &ranges {
            self.runs.remove(range);
            let overlapping: Vec<_> = self.over(range).map(|(start, piece)| (start, piece.clone())).collect();
            for (start, piece) in overlapping {
                self.pieces.remove(&start);
                if start < range.start {
                    self.pieces.insert(start, Piece { end: range.start, ..piece.clone() });
                }
                if range.end < piece.end {
                    self.pieces.insert(range.end, piece);
                }
            }
        }
        FreeRanges { ranges, fences }
    }

    fn over(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, &Piece)> {
        let start = range.start;
        let below_end = self.pieces.range(..range.end).rev();
        below_end.take_while(move |(_, piece)| piece.end > start).map(|(&start, piece)| (start, piece))
    }

    pub fn fences_over(&self, ranges: &[Range<u64>]) -> Fences {
        let mut sets: Vec<_> = ranges.iter().flat_map(|range| self.over(range)).map(|(_, it)| it).collect();
        sets.sort_unstable_by_key(|piece| piece.arrival);
        sets.dedup_by(|a, b| Arc::ptr_eq(&a.fences, &b.fences));
        let mut fences = Fences::default();
        sets.iter().for_each(|piece| fences.add_all(&piece.fences));
        fences
    }

    /// Whether what the shared free list has of a range is usable.
    pub fn allows(&self, range: &Range<u64>, usable: Usable<'_>) -> bool {
        self.over(range).all(|(_, piece)| usable(&piece.fences))
    }

    pub fn run_at(&self, address: u64) -> Option<&Run> {
        self.runs.at(address)
    }

    /// The runs that could hold a page, from the shortest up.
    pub fn long_runs(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.runs.at_least(GRANULE)
    }

    /// A portion of the shortest run that has one.
    pub fn best_fit(&self, class: Class, least: u64, most: u64, usable: Usable<'_>) -> Option<Range<u64>> {
        let runs =
            self.runs.at_least(least).take(TRIES).chain(self.runs.at_least(least + 2 * GRANULE).take(TRIES));
        runs.filter_map(|run| portion_of(&run, class, least, most)).find(|range| self.allows(range, usable))
    }

    /// Whole pages, until they add up to `wanted`. Short runs go first, as they are the least use.
    pub fn idle_pages(&mut self, pages: &Pages, wanted: u64, usable: Usable<'_>) -> Vec<Range<u64>> {
        let all = || self.long_runs().flat_map(|run| pages.within(run).rev());
        if self.barren || all().next().is_none() {
            self.barren = true;
            return Vec::new();
        }
        up_to(wanted, all().filter(|page| self.allows(page, usable)))
    }

    /// Marks the present, for `has_had`.
    pub fn mark(&self) -> u64 {
        self.arrivals
    }

    /// Whether the shared free list has had all of a range ever since the mark.
    pub fn has_had(&self, range: &Range<u64>, mark: u64) -> bool {
        self.run_at(range.start).is_some_and(|run| range.end <= run.range.end)
            && self.over(range).all(|(_, piece)| piece.arrival < mark)
    }

    /// Lets go of the events that are done.
    pub fn drop_done_fences(&mut self) {
        let none = Arc::default();
        let done = |piece: &&mut Piece| piece.fences.are_done() == Ok(true);
        self.pieces.values_mut().filter(done).for_each(|piece| piece.fences = Arc::clone(&none));
    }

    /// Panics unless pieces and runs agree. Returns the runs.
    #[cfg(test)]
    pub fn check(&self) -> Vec<Range<u64>> {
        let runs: Vec<_> = self.runs.at_least(0).collect();
        let covered = |run| self.over(run).map(|(start, piece)| piece.end - start).sum::<u64>();
        assert!(runs.iter().all(|run| covered(run) == length(run)));
        assert_eq!(runs.iter().map(|run| self.over(run).count()).sum::<usize>(), self.pieces.len());
        runs
    }
}

/// The first ranges that add up to `wanted`.
pub fn up_to(wanted: u64, mut ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let (mut chosen, mut total) = (Vec::new(), 0);
    while total < wanted
        && let Some(range) = ranges.next()
    {
        total += length(&range);
        chosen.push(range);
    }
    chosen
}
