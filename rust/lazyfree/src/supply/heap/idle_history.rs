//! What the ticks of the idle timeout remember: how much each stream has needed, and how long each page has been idle.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::tuning::{ALLOWANCE, TOLERATED_PART};
use crate::arena::Locked;
use crate::placement::Class;
use crate::supply::{Inactivity, TICKS_PER_TIMEOUT};
use crate::units::{GRANULE, round_down};

/// The readings of the ticks of one timeout.
#[derive(Default)]
struct Window([u64; TICKS_PER_TIMEOUT]);

impl Window {
    fn add(&mut self, reading: u64) {
        self.0.rotate_right(1);
        self.0[0] = reading;
    }

    fn highest(&self) -> u64 {
        self.0.into_iter().fold(0, u64::max)
    }
}

/// What one stream has needed.
#[derive(Default)]
struct Usage {
    inactivity: Inactivity<u64>,
    /// The peaks of its live bytes.
    recent: Window,
    /// The peak for which it has its memory.
    peak: u64,
}

impl Usage {
    /// Counts a tick, and returns the bytes that a busy arena can spare. A job that repeats itself spares none.
    fn surplus(&mut self, arena: &Locked<'_>, graph_bytes: u64) -> Option<u64> {
        self.recent.add(arena.arena().counters().take_recent_peak());
        let recent = self.recent.highest();
        self.peak = self.peak.max(recent);
        if self.inactivity.count(calls(arena)) >= TICKS_PER_TIMEOUT {
            return None;
        }
        let capacity: u64 = Class::BOTH.iter().map(|&class| arena.blocks().heap(class).capacity()).sum();
        let in_proportion = u128::from(capacity) * u128::from(recent) / u128::from(self.peak.max(1));
        let kept = (in_proportion as u64).min(2 * recent + ALLOWANCE) + graph_bytes;
        let surplus = round_down(capacity.saturating_sub(kept), GRANULE);
        Some(if surplus > capacity / TOLERATED_PART { surplus } else { 0 })
    }
}

fn calls(arena: &Locked<'_>) -> u64 {
    arena.arena().counters().allocations() + arena.arena().counters().frees()
}

/// What the latest ticks have seen.
#[derive(Default)]
pub struct IdleHistory {
    /// By the stream's id.
    usage: HashMap<u64, Usage>,
    graph_bytes: Window,
    /// The pages of the shared free list by their start, each with its end and the ticks for which it has been idle.
    ages: BTreeMap<u64, (u64, usize)>,
    inactivity: Inactivity<[u64; 3]>,
}

impl IdleHistory {
    /// Follows when ranges leave the shared free list.
    pub fn note_taken(&mut self, ranges: &[Range<u64>]) {
        for range in ranges {
            while let Some((&start, &(end, _))) = self.ages.range(..range.end).next_back()
                && end > range.start
            {
                self.ages.remove(&start);
            }
        }
    }

    /// Counts a tick, tells the busy arenas their surplus if the pool `may_shrink`, and leaves the quiet ones in
    /// `arenas`. Calls `record` while it has them all, unless nothing has changed for a timeout. Returns whether it did.
    pub fn count(
        &mut self,
        arenas: &mut Vec<Locked<'_>>,
        graph_bytes: u64,
        may_shrink: bool,
        record: &dyn Fn(),
    ) -> bool {
        let reading = [arenas.iter().map(calls).sum(), graph_bytes, self.ages.len() as u64];
        let is_recorded = (self.inactivity.count(reading) <= TICKS_PER_TIMEOUT).then(record).is_some();
        self.graph_bytes.add(graph_bytes);
        let mut earlier = std::mem::take(&mut self.usage);
        arenas.retain_mut(|arena| {
            let id = arena.binding().stream_ref().id;
            let usage = self.usage.entry(id).or_insert(earlier.remove(&id).unwrap_or_default());
            let surplus = usage.surplus(arena, self.graph_bytes.highest());
            *arena.memory().surplus_mut() = surplus.filter(|_| may_shrink).unwrap_or(0);
            surplus.is_none()
        });
        is_recorded
    }

    /// Counts a tick for the pages that the shared free list has. Returns whether any is new to it.
    pub fn age(&mut self, pages: Vec<Range<u64>>) -> bool {
        let known = self.ages.len();
        for page in pages {
            let older = |(_, ticks): &mut (u64, usize)| *ticks = ticks.saturating_add(1);
            self.ages.entry(page.start).and_modify(older).or_insert((page.end, 0));
        }
        self.ages.len() > known
    }

    /// Notes pages that have been idle for the timeout already.
    pub fn note_due(&mut self, pages: Vec<Range<u64>>) {
        self.ages.extend(pages.into_iter().map(|page| (page.start, (page.end, TICKS_PER_TIMEOUT))));
    }

    /// Follows when a stream has given up its surplus, so that its memory is for its recent peak alone.
    pub fn note_shrunk(&mut self, stream_id: u64) {
        if let Some(usage) = self.usage.get_mut(&stream_id) {
            usage.peak = usage.recent.highest();
        }
    }

    /// The pages that have been idle for the timeout, from the top down.
    pub fn due(&self) -> Vec<Range<u64>> {
        let due = self.ages.iter().rev().filter(|(_, (_, ticks))| *ticks >= TICKS_PER_TIMEOUT);
        due.map(|(&start, &(end, _))| start..end).collect()
    }
}
