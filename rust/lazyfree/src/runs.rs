//! A set of address ranges that join where they touch, found by address or by length.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

pub fn bytes_in(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(length).sum()
}

#[derive(Clone)]
pub struct Run {
    pub range: Range<u64>,
    /// The driver allocation that the range is part of. Ranges of different ones never join.
    pub origin: u64,
}

#[derive(Default)]
pub struct Runs {
    by_start: BTreeMap<u64, Run>,
    by_length: BTreeSet<(u64, u64)>,
}

impl Runs {
    /// Adds a range that overlaps none in the set.
    pub fn insert(&mut self, mut range: Range<u64>, origin: u64) {
        for neighbour in [range.start.wrapping_sub(1), range.end] {
            if let Some(other) = self.at(neighbour).filter(|other| other.origin == origin).cloned() {
                self.unlist(&other.range);
                range = range.start.min(other.range.start)..range.end.max(other.range.end);
            }
        }
        self.list(range, origin);
    }

    /// Removes a range that lies within one run.
    pub fn remove(&mut self, range: &Range<u64>) {
        let run = self.at(range.start).filter(|run| range.end <= run.range.end).cloned();
        let Run { range: whole, origin } = run.expect("the range lies within one run");
        self.unlist(&whole);
        self.list(whole.start..range.start, origin);
        self.list(range.end..whole.end, origin);
    }

    /// The run that holds an address.
    pub fn at(&self, address: u64) -> Option<&Run> {
        self.by_start.range(..=address).next_back().map(|(_, run)| run).filter(|run| address < run.range.end)
    }

    /// The runs of this length or more, from the shortest up.
    pub fn at_least(&self, least: u64) -> impl DoubleEndedIterator<Item = Range<u64>> + '_ {
        self.by_length.range((least, 0)..).map(|&(length, start)| start..start + length)
    }

    fn list(&mut self, range: Range<u64>, origin: u64) {
        if !range.is_empty() {
            self.by_length.insert((length(&range), range.start));
            self.by_start.insert(range.start, Run { range, origin });
        }
    }

    fn unlist(&mut self, range: &Range<u64>) {
        self.by_length.remove(&(length(range), range.start));
        self.by_start.remove(&range.start);
    }
}
