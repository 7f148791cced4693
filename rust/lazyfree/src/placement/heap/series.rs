//! Blocks whose size keeps rising, such as a cache that is copied into a longer one at every step.
//!
//! Each such block is a little too large for the hole that its forerunner leaves, so it fits only where two
//! holes have met. They are also freed oldest first, which makes the older neighbour the worst one to lie
//! beside. Laid end to end instead, they are freed end to end, and one hole that travels through them
//! serves them all.

use super::{Heap, NIL, NodeId, SCAN_LIMIT, State};
use crate::units::MIB;

/// Smaller blocks strand too little to be worth following.
const LEAST: u64 = 4 * MIB;

/// A size continues a series if it is larger by at most this part.
const RISE: u64 = 8;

/// A rise of at most this part is seldom chance. Waiting for a second one would let a whole generation
/// of blocks scatter.
const TELLING: u64 = 48;

/// How many series are followed at once. The one that has been quiet longest makes way.
const FOLLOWED: usize = 16;

/// A series has ended when this many blocks have gone by without it.
const QUIET: u64 = 64;

/// Ragged sizes rise by chance too, but seldom this often in a row by even steps, or by tiny ones.
const STEADY: u32 = 4;
const EVEN: u64 = 8;
const TINY: u64 = 256;

/// A watch lasts for this many blocks, and longer for as long as half of them belong to a rising series.
const TRIAL: u64 = 64;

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
    /// The size of its newest block, and that block's node, which may have been put to other use since.
    size: u64,
    node: NodeId,
    /// How often it has risen in step, and by how much the last time.
    rises: u32,
    rise: u64,
    /// The count of watched blocks when it was last continued.
    seen: u64,
}

impl Series {
    /// Its `rises` and `rise` after a block of this size.
    fn after(self, size: u64) -> (u32, u64) {
        match size - self.size {
            0 => (self.rises, self.rise),
            rise if rise.abs_diff(self.rise) <= rise / EVEN || rise <= size / TINY => {
                (STEADY.min(self.rises + 1), rise)
            }
            rise => (1, rise),
        }
    }
}

/// What a heap has seen of rising sizes. It follows from the requests alone, like all placement.
pub struct Trends {
    /// The smallest size that is watched. It is out of reach unless sizes have lately risen.
    watched: u64,
    /// The size of the last block in the tail, and of the last there that was a rise.
    last_in_tail: u64,
    last_rise: u64,
    /// How many blocks have been watched, the count at which the watch ends, and the furthest that can be.
    count: u64,
    until: u64,
    deadline: u64,
    /// From the one that has been quiet longest.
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
            last_rise: 0,
            count: 0,
            until: 0,
            deadline: 0,
            series: Vec::new(),
            record: 0,
            news_until: 0,
        }
    }
}

#[inline(always)]
fn continues(earlier: u64, size: u64) -> bool {
    size.wrapping_sub(earlier) <= earlier / RISE
}

impl Trends {
    #[inline(always)]
    pub fn watches(&self, size: u64) -> bool {
        size >= self.watched
    }

    /// Notes a block that no hole could take. A telling rise, or two in a row, start the watch.
    #[inline(always)]
    pub fn note_tail(&mut self, size: u64) {
        let last = self.last_in_tail;
        self.last_in_tail = if size >= LEAST { size } else { last };
        if size.wrapping_sub(last + 1) < last / RISE {
            self.note_rise(last, size);
        }
    }

    #[cold]
    #[inline(never)]
    fn note_rise(&mut self, from: u64, size: u64) {
        if std::mem::replace(&mut self.last_rise, size) != from && size - from > size / TELLING {
            return;
        }
        (self.watched, self.news_until) = (LEAST, 0);
        (self.until, self.deadline) = (self.count + TRIAL, self.count + PATIENCE);
        self.series.clear();
        self.series.push(Series { size, node: NIL, rises: 1, rise: size - from, seen: self.count });
    }

    /// The position of the series that a block would continue.
    fn find(&self, size: u64) -> Option<usize> {
        let candidates = self.series.iter().enumerate().filter(|(_, it)| continues(it.size, size));
        candidates.max_by_key(|(_, it)| it.size).map(|(position, _)| position)
    }

    /// Notes a watched block, with the position that `find` gave.
    fn note(&mut self, position: Option<usize>, size: u64, node: NodeId) {
        self.count += 1;
        let earlier = position.map(|position| self.series.remove(position));
        let rose = earlier.is_some_and(|it| it.size < size);
        let (rises, rise) = earlier.map_or((0, 0), |it| it.after(size));
        if self.series.len() == FOLLOWED || self.series.first().is_some_and(|it| it.seen + QUIET < self.count)
        {
            self.series.remove(0);
        }
        self.series.push(Series { size, node, rises, rise, seen: self.count });
        if rose && rises == STEADY {
            (self.until, self.deadline) = (self.count + PATIENCE, self.count + PATIENCE);
            if size > self.record {
                (self.record, self.news_until) = (size, self.until);
            }
        }
        self.until = self.deadline.min(self.until + if rises > 0 { 2 } else { 0 });
        if self.count == self.until {
            self.watched = u64::MAX;
        }
    }
}

impl Heap {
    pub fn trend(&self) -> Trend {
        let trends = &self.trends;
        if !trends.watches(LEAST) {
            return Trend::default();
        }
        let steady = || trends.series.iter().filter(|it| it.rises == STEADY).map(|it| it.size);
        let largest = steady().max().unwrap_or(0);
        let is_lone = steady().filter(|&size| size >= largest / SLIGHT).count() == 1;
        Trend { is_climbing: trends.count < trends.news_until, is_lone }
    }

    /// Lets the next round of work start as this one did.
    #[inline]
    pub fn forget_trends(&mut self) {
        (self.trends.watched, self.trends.last_in_tail, self.trends.last_rise) = (u64::MAX, 0, 0);
    }

    /// Like `place`, while sizes are watched.
    #[inline(never)]
    pub(super) fn place_watched(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let position = self.trends.find(size);
        let placed = match position.map(|position| self.trends.series[position]) {
            Some(series) if series.rises > 0 || series.size < size => self.place_in_line(series, size),
            _ => self.place_in_hole(size),
        };
        let placed = placed.or_else(|| self.place_in_tail(size))?;
        self.trends.note(position, size, placed.0);
        Some(placed)
    }

    /// Places a block just above the newest of its series, or else at the front of a low hole.
    fn place_in_line(&mut self, series: Series, size: u64) -> Option<(NodeId, u64)> {
        let newest = self.node(series.node);
        let next = (newest.state == State::Used && newest.size == series.size).then_some(newest.above);
        let fits = |&id: &NodeId| {
            self.node(id).state == State::Free && self.node(id).size >= size && Some(id) != self.tail()
        };
        let lowest = || {
            self.holes_from(size).take(HOLES_COMPARED).filter(fits).min_by_key(|&id| self.node(id).address)
        };
        let hole = next.filter(fits).or_else(lowest).or_else(|| self.best_fit(size, SCAN_LIMIT))?;
        Some(self.links_with_spare().take_from_hole(hole, size, false))
    }
}
