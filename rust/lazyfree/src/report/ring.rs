//! The latest operations, in bounded memory.
//!
//! Reading the clock would be half of a warm call. It is needed to order the rows of different shards, and to
//! tell the time. So a shard that is *alone* in use, and busy, reads it once for each run of rows.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use quanta::Clock;

use super::row::{Kind, Row, thread_number};
use crate::sync::{Latch, Mark, this_thread};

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
    /// While anyone is reading, nothing is forgotten.
    readers: u32,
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

    fn forget_surplus(&mut self) {
        let surplus = self.rows.len().saturating_sub(OPERATIONS);
        if self.readers == 0 && surplus > 0 {
            self.rows.drain(..surplus);
            self.rows.shrink_to(OPERATIONS + RUN as usize);
            self.forgotten += surplus as u64;
        }
    }
}

#[repr(align(128))]
struct Padded<T>(T);

pub struct Ring {
    shards: [Padded<Latch<Shard, { Mark::Trace as usize }>>; SHARDS],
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
        let shards = std::array::from_fn(|_| Padded(Latch::new(Shard::default())));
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
        let alone = self.alone.0.load(Relaxed);
        if alone != index && shard.count.is_multiple_of(RUN * RUNS_PER_CLAIM) {
            self.alone.0.store(index, SeqCst);
        } else if alone != index && alone != NO_SHARD {
            self.alone.0.store(NO_SHARD, SeqCst);
        }
        shard.ticks = self.clock.raw().max(shard.ticks);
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

    /// Runs `look`, and gives the operations from before it began until after it ended.
    pub fn around(&self, look: &mut dyn FnMut()) -> Recent {
        self.shards.iter().for_each(|shard| shard.0.lock().readers += 1);
        look();
        let (mut recent, mut whole_from) = (Recent::default(), 0);
        for shard in &self.shards {
            let mut shard = shard.0.lock();
            recent.rows.extend(&shard.rows);
            if shard.forgotten > 0 {
                whole_from = shard.rows[0].ticks.max(whole_from);
            }
            recent.forgotten += shard.forgotten;
            shard.readers -= 1;
            shard.forget_surplus();
        }
        recent.rows.sort_by_key(|row| row.ticks);
        recent.forget(recent.rows.partition_point(|row| row.ticks < whole_from));
        recent
    }

    pub fn clear(&self) {
        self.shards.iter().for_each(|shard| {
            let mut shard = shard.0.lock();
            *shard = Shard { readers: shard.readers, ..Shard::default() };
        });
    }
}

impl Recent {
    pub fn forget(&mut self, oldest: usize) {
        self.rows.drain(..oldest);
        self.forgotten += oldest as u64;
    }
}
