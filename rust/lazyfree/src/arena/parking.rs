//! Freed blocks that are not yet fit for reuse.

use std::collections::VecDeque;

use crate::device::DriverResult;
use crate::order::{Fences, Parked};
use crate::units::MIB;

/// With delayed reuse, this many of the newest freed blocks are kept back.
pub const QUARANTINE: usize = 1024;

/// This many blocks share an event and a look at the queue, or fewer if they add up to `BATCH_BYTES` and to
/// this part of their heap.
const BATCH_BLOCKS: usize = 64;
const BATCH_BYTES: u64 = MIB;
const BATCHES_IN_HEAP: u64 = 16;

/// A look takes back more blocks than have arrived since the last, so that a backlog shrinks.
const BLOCKS_PER_LOOK: usize = 4 * BATCH_BLOCKS;
/// It ends at this many batches that are not done. More than one, since streams finish out of turn.
const MISSES_PER_LOOK: usize = 3;

/// A block's part of a batch.
#[derive(Clone, Copy)]
pub struct Weight(u64);

impl Weight {
    /// No later block moves the event of such a one up.
    pub const WHOLE_BATCH: Self = Self(BATCH_BYTES);

    pub fn of(size: u64, heap_capacity: u64) -> Self {
        let scale = (heap_capacity / BATCHES_IN_HEAP / BATCH_BYTES).max(1);
        Self((size / scale).max(BATCH_BYTES / BATCH_BLOCKS as u64))
    }
}

/// Counts blocks up to a batch.
#[derive(Default)]
pub struct Tally(u64);

impl Tally {
    /// Returns whether this block completes the batch.
    pub fn add(&mut self, weight: Weight) -> bool {
        self.0 += weight.0;
        let complete = self.0 >= BATCH_BYTES;
        self.0 *= u64::from(!complete);
        complete
    }
}

/// Blocks that wait for the same work, each as its address and size.
pub struct Batch {
    pub fences: Fences,
    pub blocks: Vec<(u64, u64)>,
}

impl From<Parked> for Batch {
    fn from(block: Parked) -> Self {
        Self { fences: block.fences, blocks: vec![(block.address, block.size)] }
    }
}

#[derive(Default)]
pub struct Parking {
    quarantine: VecDeque<Parked>,
    waiting: VecDeque<Batch>,
    /// Where the next look goes on, if the oldest batch is not done.
    cursor: usize,
    since_look: Tally,
}

impl Parking {
    pub fn is_empty(&self) -> bool {
        self.quarantine.is_empty() && self.waiting.is_empty()
    }

    pub fn len(&self) -> usize {
        self.quarantine.len() + self.waiting.iter().map(|batch| batch.blocks.len()).sum::<usize>()
    }

    pub fn any_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Returns whether it is time to look for finished blocks.
    pub fn add(&mut self, mut block: Parked, weight: Weight, delay_reuse: bool) -> bool {
        if delay_reuse {
            self.quarantine.push_back(block);
            let over = self.quarantine.len() > QUARANTINE;
            let Some(oldest) = over.then(|| self.quarantine.pop_front()).flatten() else { return false };
            block = oldest;
        }
        let due = self.since_look.add(weight);
        match self.waiting.back_mut() {
            Some(batch) if batch.fences == block.fences && batch.blocks.len() < BATCH_BLOCKS => {
                batch.blocks.push((block.address, block.size));
            }
            _ => self.waiting.push_back(block.into()),
        }
        due
    }

    pub fn add_batch(&mut self, batch: Batch) {
        self.waiting.push_back(batch);
    }

    /// Hands over some of the blocks whose work has finished.
    pub fn look(&mut self, mut finished: impl FnMut(&Batch)) -> DriverResult<()> {
        let (mut blocks, mut misses) = (0, 0);
        while blocks < BLOCKS_PER_LOOK && misses < MISSES_PER_LOOK.min(self.waiting.len()) {
            if !(1..self.waiting.len()).contains(&self.cursor) {
                self.cursor = 1;
            }
            let position = if misses == 0 { 0 } else { self.cursor };
            if !self.waiting[position].fences.are_done()? {
                self.cursor += usize::from(misses > 0);
                misses += 1;
            } else if let Some(batch) = self.waiting.swap_remove_front(position) {
                blocks += batch.blocks.len();
                finished(&batch);
            }
        }
        Ok(())
    }

    /// The oldest batch, whether or not its work has finished. One that is in quarantine is given only `as_last_resort`.
    pub fn take_oldest(&mut self, as_last_resort: bool) -> Option<Batch> {
        self.waiting
            .pop_front()
            .or_else(|| as_last_resort.then(|| self.quarantine.pop_front())?.map(Batch::from))
    }

    pub fn shrink(&mut self) {
        self.quarantine.shrink_to_fit();
        self.waiting.shrink_to_fit();
    }

    #[cfg(any(test, debug_assertions))]
    pub fn addresses(&self) -> impl Iterator<Item = u64> + '_ {
        let waiting = self.waiting.iter().flat_map(|batch| &batch.blocks).map(|&(address, _)| address);
        waiting.chain(self.quarantine.iter().map(|block| block.address))
    }
}
