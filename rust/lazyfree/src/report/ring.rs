//! The latest operations, in bounded memory.

use std::collections::VecDeque;

use super::row::Row;
use crate::sync::{Latch, Mark};

/// How many operations are kept.
pub const OPERATIONS: usize = if cfg!(test) { 256 } else { 32_768 };

/// Arenas write to shards of their own, as far as these go, so that threads do not meet. Any one may see all
/// of the latest operations, and grows to that size once it has had so many.
const SHARDS: usize = 16;

#[derive(Default)]
struct Shard {
    rows: VecDeque<Row>,
    forgotten: u64,
    /// While anyone is reading, nothing is forgotten.
    readers: u32,
}

#[repr(align(128))]
struct Padded(Latch<Shard, { Mark::Trace as usize }>);

pub struct Ring {
    shards: [Padded; SHARDS],
}

/// Every operation from some moment on, the oldest first.
#[derive(Default)]
pub struct Recent {
    pub rows: Vec<Row>,
    /// How many came before.
    pub forgotten: u64,
}

impl Ring {
    pub fn new() -> Self {
        Self { shards: std::array::from_fn(|_| Padded(Latch::new(Shard::default()))) }
    }

    #[inline(always)]
    pub fn push(&self, arena: u16, row: Row) {
        let mut shard = self.shards[usize::from(arena) % SHARDS].0.lock();
        if shard.rows.len() >= OPERATIONS && shard.readers == 0 {
            shard.rows.pop_front();
            shard.forgotten += 1;
        }
        shard.rows.push_back(row);
    }

    /// Runs `look`, and gives the operations from before it began until after it ended.
    pub fn around(&self, look: &mut dyn FnMut()) -> Recent {
        self.shards.iter().for_each(|shard| shard.0.lock().readers += 1);
        look();
        let (mut recent, mut whole_from) = (Recent::default(), 0);
        for shard in &self.shards {
            let mut shard = shard.0.lock();
            // The clock was read before the lock was had, and a block's rows must stay in the lock's order.
            let mut ticks = 0;
            recent.rows.extend(shard.rows.iter().map(|row| {
                ticks = row.ticks.max(ticks);
                Row { ticks, ..*row }
            }));
            if shard.forgotten > 0 {
                whole_from = shard.rows[0].ticks.max(whole_from);
            }
            recent.forgotten += shard.forgotten;
            shard.readers -= 1;
            if shard.readers == 0 {
                let surplus = shard.rows.len().saturating_sub(OPERATIONS);
                shard.rows.drain(..surplus);
                shard.rows.shrink_to(OPERATIONS);
                shard.forgotten += surplus as u64;
            }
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
