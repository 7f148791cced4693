//! The latest operations, in bounded memory.
//!
//! Reading the clock would be half of a warm call. It is needed to order the rows of different shards, and to
//! tell the time. So a shard that is *alone* in use, and busy, reads it once for each run of rows.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use quanta::Clock;

use super::row::{Kind, Row, thread_number};
use crate::sync::{BiasedLock, Mark, this_thread};

/// How many operations are kept.
pub const OPERATIONS: usize = if cfg!(test) { 256 } else { 32_768 };

/// Arenas write to shards of their own, as far as these go, so that threads do not meet. Any one may see all
/// of the latest operations, and grows to that size once it has had so many.
const SHARDS: usize = 16;

const NO_SHARD: usize = SHARDS;

/// The rows in a run, and the longest that a busy shard takes for them.
const RUN: u32 = 64;
const BUSY_NANOS: u64 = 20_000;

/// A shard claims to be alone once in so many runs. Each false claim costs all threads two cache misses.
const RUNS_PER_CLAIM: u32 = if cfg!(test) { 2 } else { 64 };

#[derive(Default)]
struct Shard {
    rows: VecDeque<Row>,
    /// How many rows it has had. It only paces the runs, so it may wrap.
    count: u32,
    /// The last reading of the clock, and the one that began this run.
    ticks: u64,
    run_began: u64,
    /// The thread whose number is `thread`, as long as the shard is busy, and otherwise 0.
    busy_with: usize,
    thread: u32,
    is_busy: bool,
    forgotten: u64,
    /// For each reading under way, the oldest first, how many rows came before those that it wants.
    floors: Vec<u64>,
}

impl Shard {
    #[inline(always)]
    fn add(&mut self, Kind { action, tag, .. }: Kind, address: u64, size: u64, stream: u64) {
        self.rows.push_back(Row {
            ticks: self.ticks,
            address,
            size,
            stream,
            thread: self.thread,
            tag,
            action,
        });
    }

    fn surplus(&self) -> usize {
        self.rows.len().saturating_sub(OPERATIONS)
    }

    /// How many of the rows lie below a floor.
    fn below(&self, floor: u64) -> usize {
        floor.saturating_sub(self.forgotten).min(self.rows.len() as u64) as usize
    }

    fn forget_surplus(&mut self) {
        let surplus = self.floors.first().map_or(self.surplus(), |&floor| self.below(floor));
        if surplus > 0 {
            self.rows.drain(..surplus);
            self.rows.shrink_to(OPERATIONS + RUN as usize);
            self.forgotten += surplus as u64;
        }
    }
}

#[repr(align(128))]
struct Padded<T>(T);

pub struct Ring {
    shards: [Padded<BiasedLock<Shard, { Mark::Trace as usize }>>; SHARDS],
    /// The shard that has had every row since it last read the clock. Any other withdraws that before its next.
    alone: Padded<AtomicUsize>,
    clock: Clock,
}

/// Every operation from some moment on, the oldest first.
#[derive(Default)]
pub struct Recent {
    pub rows: Vec<Row>,
    /// How many came before.
    pub forgotten: u64,
}

impl Ring {
    pub fn new(clock: Clock) -> Self {
        let shards = std::array::from_fn(|_| Padded(BiasedLock::new(Shard::default())));
        Self { shards, alone: Padded(AtomicUsize::new(NO_SHARD)), clock }
    }

    /// Adds an allocation or a free if that needs neither the clock nor a call.
    #[inline(always)]
    pub fn push_quickly(&self, kind: Kind, address: u64, size: u64, stream: u64) -> Option<()> {
        let index = usize::from(kind.arena) % SHARDS;
        let shard = &mut *self.shards[index].0.lock_if_favoured()?;
        let count = shard.count.wrapping_add(1);
        if count.is_multiple_of(RUN)
            || shard.busy_with != this_thread()
            || self.alone.0.load(Relaxed) != index
            || shard.rows.len() == shard.rows.capacity()
        {
            return None;
        }
        shard.count = count;
        shard.add(kind, address, size, stream);
        Some(())
    }

    #[inline(always)]
    pub fn push(&self, kind: Kind, address: u64, size: u64, stream: u64) {
        let index = usize::from(kind.arena) % SHARDS;
        let shard = &mut *self.shards[index].0.lock();
        shard.count = shard.count.wrapping_add(1);
        self.read_clock(shard, index);
        shard.add(kind, address, size, stream);
    }

    #[inline(always)]
    fn read_clock(&self, shard: &mut Shard, index: usize) {
        if shard.count.is_multiple_of(RUN * RUNS_PER_CLAIM) && self.alone.0.load(Relaxed) != index {
            self.alone.0.store(index, SeqCst);
        }
        shard.ticks = self.clock.raw().max(shard.ticks);
        // After the clock, so that a claim which this misses has a later reading, however long the thread pauses.
        let alone = self.alone.0.load(Relaxed);
        if alone != index && alone != NO_SHARD {
            self.alone.0.store(NO_SHARD, SeqCst);
        }
        if shard.count.is_multiple_of(RUN) {
            let began = std::mem::replace(&mut shard.run_began, shard.ticks);
            (shard.is_busy, shard.busy_with) =
                (self.clock.delta_as_nanos(began, shard.ticks) < BUSY_NANOS, 0);
            shard.forget_surplus();
        }
        if shard.busy_with != this_thread() {
            (shard.thread, shard.busy_with) =
                (thread_number(), if shard.is_busy { this_thread() } else { 0 });
        }
    }

    /// Keeps the latest operations, and all that follow, for as long as the reading lasts.
    pub fn read(&self) -> Reading<'_> {
        let floors = self.shards.each_ref().map(|shard| {
            let mut shard = shard.0.lock();
            let floor = shard.forgotten + shard.surplus() as u64;
            shard.floors.push(floor);
            floor
        });
        Reading { ring: self, floors }
    }

    pub fn clear(&self) {
        self.shards.iter().for_each(|shard| *shard.0.lock() = Shard::default());
    }
}

/// Each has floors of its own, or the overlapping dumps of many failing threads would never let a row go.
pub struct Reading<'a> {
    ring: &'a Ring,
    floors: [u64; SHARDS],
}

impl Reading<'_> {
    /// The operations from before the reading began until now.
    pub fn finish(self) -> Recent {
        let now = self.ring.clock.raw();
        self.until(now)
    }

    /// Shards are copied in turn. Of later rows, an allocation might be seen without the free that made way for it.
    fn until(self, ticks: u64) -> Recent {
        let (mut recent, mut whole_from) = (Recent::default(), 0);
        for (shard, &floor) in self.ring.shards.iter().zip(&self.floors) {
            let shard = shard.0.lock();
            let (first, end) = (shard.below(floor), shard.rows.partition_point(|row| row.ticks <= ticks));
            recent.rows.extend(shard.rows.range(first..end.max(first)));
            if let Some(oldest) = shard.rows.get(first).filter(|_| floor > 0) {
                whole_from = oldest.ticks.max(whole_from);
            }
            recent.forgotten += floor;
        }
        drop(self);
        recent.rows.sort_by_key(|row| row.ticks);
        recent.forget(recent.rows.partition_point(|row| row.ticks < whole_from));
        recent
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        for (shard, floor) in self.ring.shards.iter().zip(&self.floors) {
            let mut shard = shard.0.lock();
            if let Some(own) = shard.floors.iter().position(|other| other == floor) {
                shard.floors.remove(own);
                shard.forget_surplus();
            }
        }
    }
}

impl Recent {
    pub fn forget(&mut self, oldest: usize) {
        self.rows.drain(..oldest);
        self.forgotten += oldest as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tag;
    use crate::report::Action;

    fn push(ring: &Ring, arena: u16, action: Action, address: u64) {
        ring.push(Kind { action, tag: Tag::NONE, arena }, address, 1, 0);
    }

    #[test]
    fn readings_that_always_overlap_get_their_rows_and_do_not_make_the_ring_grow() {
        let (ring, batch) = (Ring::new(Clock::new()), OPERATIONS as u64);
        let mut earlier = ring.read();
        for round in 0..50 {
            (0..batch).for_each(|row| push(&ring, 0, Action::Allocate, round * batch + row));
            let recent = std::mem::replace(&mut earlier, ring.read()).finish();
            let first = round.saturating_sub(1) * batch;
            assert!(recent.rows.iter().map(|row| row.address).eq(first..(round + 1) * batch), "{round}");
            assert_eq!((recent.forgotten, ring.shards[0].0.lock().rows.len()), (first, OPERATIONS));
        }
    }

    #[test]
    fn a_reading_ends_at_one_moment_in_all_shards() {
        let ring = Ring::new(Clock::new());
        push(&ring, 0, Action::Allocate, 256);
        let (reading, now) = (ring.read(), ring.clock.raw());
        while ring.clock.raw() <= now {}
        // As if the shards were being copied meanwhile.
        push(&ring, 0, Action::Free, 256);
        push(&ring, 1, Action::Allocate, 256);
        assert_eq!(reading.until(now).rows.len(), 1);
    }

    #[test]
    fn a_reading_survives_the_end_of_its_pool() {
        let ring = Ring::new(Clock::new());
        (0..3 * OPERATIONS).for_each(|_| push(&ring, 0, Action::Allocate, 256));
        let reading = ring.read();
        ring.clear();
        assert!(reading.finish().rows.is_empty());
    }
}
