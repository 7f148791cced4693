//! Blocks whose size keeps rising, such as a cache that is copied into a longer one at every step.
//!
//! Each such block is a little too large for the hole that its forerunner leaves, so it fits only where two
//! holes have met. They are also freed oldest first, which makes the older neighbour the worst one to lie
//! beside. Laid end to end instead, they are freed end to end, and one hole that travels through them
//! serves them all.

use std::ops::Range;

use super::{Heap, NIL, Node, NodeId, SCAN_LIMIT, State};
use crate::placement::length;
use crate::units::MIB;

/// Smaller blocks strand too little to be worth following.
const LEAST: u64 = 4 * MIB;

/// A size continues a series if it is larger by at most this part.
const RISE: u64 = 8;

/// A rise of at most this part is seldom chance. Waiting for a second one would let a whole generation
/// of blocks scatter.
const TELLING: u64 = 48;

/// It is taken on trust until this many watches in a row have found no steady rise. The blocks that reach
/// the tail may be scratch space, which only hints at a series in the holes.
const TRUSTED: u32 = 2;

/// How many series are followed at once. The one that has been quiet longest makes way.
const FOLLOWED: usize = 16;

/// A series has ended when this many blocks have gone by without it.
const QUIET: u64 = 64;

/// Ragged sizes rise by chance too, but seldom this often in a row by even steps, or by tiny ones.
const STEADY: u32 = 4;
const EVEN: u64 = 8;
const TINY: u64 = 256;

/// A watch lasts for this many blocks, and longer for as long as half of them belong to series that have
/// risen this often.
const TRIAL: u64 = 64;
const PROMISING: u32 = 2;

/// But it ends this many blocks after the last sign of a steady rise.
const PATIENCE: u64 = 512;

/// A line that has to begin anew does so in the lowest of this many holes, from where it can run furthest.
const HOLES_COMPARED: usize = 16;

/// Series below this part of the largest size do not count as company.
const SLIGHT: u64 = 8;

/// How a heap's sizes are developing.
#[derive(Clone, Copy, Default)]
pub struct Trend {
    /// Whether they are rising beyond any that it has had, and so are no repeat of an earlier round.
    pub is_climbing: bool,
    /// Whether just one size of any weight is rising.
    pub is_lone: bool,
}

#[derive(Clone, Copy)]
struct Series {
    /// The size of its newest block, and the nodes of the first and the newest of that size. They may have
    /// been put to other use since.
    size: u64,
    first: NodeId,
    newest: NodeId,
    /// How often it has risen in step, and by how much the last time.
    rises: u32,
    rise: u64,
    /// The count of watched blocks when it was last continued.
    seen: u64,
}

impl Series {
    /// Follows a block. `overlaps` says whether one of the last size is still in use: sizes that rise with
    /// none left behind, as from one batch to the next, find their holes merged, and are no reason to watch.
    #[inline]
    fn add(&mut self, size: u64, node: NodeId, overlaps: bool) {
        let rise = size - self.size;
        if rise > 0 {
            self.rises = match () {
                () if !overlaps => 1,
                () if are_even(self.rise, rise) || rise <= size / TINY => {
                    (self.rises + 1).clamp(PROMISING, STEADY)
                }
                () if rise <= size / TELLING => PROMISING,
                () => 1,
            };
            (self.size, self.first, self.rise) = (size, node, rise);
        }
        self.newest = node;
    }
}

/// What a heap has seen of rising sizes. It follows from the requests alone, like all placement.
pub struct Trends {
    /// The smallest size that is watched. It is out of reach unless sizes have lately risen.
    watched: u64,
    /// The size of the last block in the tail, and the last rise there.
    last_in_tail: u64,
    last_rise: Range<u64>,
    /// How many watches have begun since the last steady rise.
    fruitless: u32,
    /// How many blocks have been watched, the count at which the watch ends, and the furthest that can be.
    count: u64,
    until: u64,
    deadline: u64,
    series: Vec<Series>,
    /// The largest size that a steady rise has ever reached, and the count until which that is news.
    record: u64,
    news_until: u64,
}

impl Default for Trends {
    fn default() -> Self {
        Self {
            watched: u64::MAX,
            last_in_tail: 0,
            last_rise: 0..0,
            fruitless: 0,
            count: 0,
            until: 0,
            deadline: 0,
            series: Vec::new(),
            record: 0,
            news_until: 0,
        }
    }
}

fn are_even(earlier: u64, rise: u64) -> bool {
    rise.abs_diff(earlier) <= rise / EVEN
}

impl Trends {
    #[inline(always)]
    pub fn watches(&self, size: u64) -> bool {
        size >= self.watched
    }

    fn begin_watch(&mut self, node: NodeId, rise: Range<u64>) {
        (self.watched, self.news_until, self.fruitless) = (LEAST, 0, TRUSTED.min(self.fruitless + 1));
        (self.until, self.deadline) = (self.count + TRIAL, self.count + PATIENCE);
        let (size, rise) = (rise.end, length(&rise));
        self.series.clear();
        self.series.push(Series {
            size,
            first: node,
            newest: node,
            rises: PROMISING,
            rise,
            seen: self.count,
        });
    }

    fn has_ended(&self, series: &Series) -> bool {
        series.seen + QUIET < self.count
    }

    /// The position of the series that a block would continue.
    #[inline]
    fn find(&self, size: u64) -> Option<usize> {
        let (mut found, mut least) = (None, size / (RISE + 1));
        for (position, series) in self.series.iter().enumerate() {
            let rise = size.wrapping_sub(series.size);
            if rise <= least && !self.has_ended(series) {
                (found, least) = (Some(position), rise);
            }
        }
        found
    }

    /// Notes a watched block, with the position that `find` gave.
    #[inline]
    fn note(&mut self, position: Option<usize>, size: u64, node: NodeId, overlaps: bool) {
        self.count += 1;
        if let Some(position) = position {
            let series = &mut self.series[position];
            let rose = series.size < size;
            series.add(size, node, overlaps);
            series.seen = self.count;
            if rose && series.rises == STEADY {
                self.note_steady(size);
            } else if series.rises >= PROMISING {
                self.until = self.deadline.min(self.until + 2);
            }
        } else {
            self.follow(Series { size, first: node, newest: node, rises: 0, rise: 0, seen: self.count });
        }
        if self.count == self.until {
            self.watched = u64::MAX;
        }
    }

    fn note_steady(&mut self, size: u64) {
        self.fruitless = 0;
        (self.until, self.deadline) = (self.count + PATIENCE, self.count + PATIENCE);
        if size > self.record {
            (self.record, self.news_until) = (size, self.until);
        }
    }

    fn follow(&mut self, series: Series) {
        let quietest = (0..self.series.len()).min_by_key(|&position| self.series[position].seen);
        match quietest.filter(|&it| self.series.len() == FOLLOWED || self.has_ended(&self.series[it])) {
            Some(position) => self.series[position] = series,
            None => self.series.push(series),
        }
    }
}

impl Heap {
    pub fn trend(&self) -> Trend {
        let trends = &self.trends;
        if !trends.watches(LEAST) {
            return Trend::default();
        }
        let steady = || trends.series.iter().filter(|it| it.rises == STEADY && !trends.has_ended(it));
        let largest = steady().map(|it| it.size).max().unwrap_or(0);
        let is_lone = steady().filter(|it| it.size >= largest / SLIGHT).count() == 1;
        Trend { is_climbing: trends.count < trends.news_until, is_lone }
    }

    /// Lets the next round of work start as this one did.
    #[inline]
    pub fn forget_trends(&mut self) {
        let Trends { watched, last_in_tail, last_rise, fruitless, .. } = &mut self.trends;
        (*watched, *last_in_tail, *last_rise, *fruitless) = (u64::MAX, 0, 0..0, 0);
    }

    /// Notes a block that no hole could take.
    #[inline(always)]
    pub(super) fn note_tail(&mut self, node: NodeId, size: u64) {
        let last = self.trends.last_in_tail;
        self.trends.last_in_tail = if size >= LEAST { size } else { last };
        if size.wrapping_sub(last + 1) < last / RISE {
            self.note_rise(node, last..size);
        }
    }

    /// A telling rise starts a watch, and so does the second of two even ones. Mostly a forerunner has to be
    /// in sight too: as the block below, or as a hole that was nearly enough.
    #[cold]
    #[inline(never)]
    fn note_rise(&mut self, node: NodeId, rise: Range<u64>) {
        let before = std::mem::replace(&mut self.trends.last_rise, rise.clone());
        let in_step = before.end == rise.start && are_even(length(&before), length(&rise));
        let (nearly, below) = (rise.end - rise.end / RISE, self.node(self.node(node).below));
        let follows = || {
            (below.state == State::Used && (nearly..rise.end).contains(&below.size))
                || self.best_fit(nearly, SCAN_LIMIT).is_some()
        };
        let telling = length(&rise) <= rise.end / TELLING;
        if (telling && self.trends.fruitless < TRUSTED) || ((telling || in_step) && follows()) {
            self.trends.begin_watch(node, rise);
        }
    }

    /// Like `place`, while sizes are watched.
    #[inline(never)]
    pub(super) fn place_watched(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let position = self.trends.find(size);
        let series = position.map(|position| &self.trends.series[position]);
        let overlaps = series.is_some_and(|it| {
            it.size < size && (self.holds(it.first, it.size) || self.holds(it.newest, it.size))
        });
        let series = series.filter(|it| it.rises > 0 || it.size < size);
        let hole = match series {
            Some(series) => self.hole_after(series, size).or_else(|| self.low_hole(size)),
            None => self.best_fit(size, SCAN_LIMIT),
        };
        let beside_older = series.is_none();
        let placed = match hole {
            Some(hole) => self.links_with_spare().take_from_hole(hole, size, beside_older),
            None => self.place_in_tail(size)?,
        };
        self.trends.note(position, size, placed.0, overlaps);
        Some(placed)
    }

    /// The hole just above the newest block of a series, if it fits.
    #[inline]
    fn hole_after(&self, series: &Series, size: u64) -> Option<NodeId> {
        let above = self.node(series.newest).above;
        let next = self.node(above);
        let fits = next.state == State::Free && next.size >= size && next.above != self.top;
        (self.holds(series.newest, series.size) && fits).then_some(above)
    }

    #[inline]
    fn holds(&self, id: NodeId, size: u64) -> bool {
        self.node(id).state == State::Used && self.node(id).size == size
    }

    /// The lowest of the best fit and the holes that come after it in the bins.
    #[inline]
    fn low_hole(&self, size: u64) -> Option<NodeId> {
        let mut hole = self.best_fit(size, SCAN_LIMIT)?;
        let mut lowest = hole;
        for _ in 1..HOLES_COMPARED {
            hole = match *self.node(hole) {
                Node { next: NIL, bin, .. } => match self.bins.occupied_above(bin) {
                    Some(bin) => self.bins.head(bin),
                    None => break,
                },
                Node { next, .. } => next,
            };
            if self.node(hole).size >= size && self.node(hole).address < self.node(lowest).address {
                lowest = hole;
            }
        }
        Some(lowest)
    }
}
