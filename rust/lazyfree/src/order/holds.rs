//! The freed blocks of one pool that wait for a hold, from their free until their arena has them back.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::hold::Held;
use super::{CapturedStream, Fences, Hold, Next, Parked};

/// Tells an arena that the holds on what a capture has freed there have ended.
pub struct ReleasedScratch {
    pub home: usize,
    pub owner: CapturedStream,
    pub fences: Fences,
}

#[derive(Default)]
pub struct HeldBlocks {
    bytes: AtomicU64,
    graph_bytes: AtomicU64,
    /// Holds end under an arena's lock, so their blocks wait here for a caller that has none.
    released: Mutex<Vec<Held>>,
    released_scratch: Mutex<Vec<ReleasedScratch>>,
    /// For the blocks whose work only a wait for the whole device covers.
    device: Mutex<Hold>,
}

impl HeldBlocks {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// The part of `bytes` that graphs hold, and that is therefore not idle.
    pub fn graph_bytes(&self) -> u64 {
        self.graph_bytes.load(Relaxed)
    }

    pub fn add(&self, block: Parked, holds: Vec<Hold>) {
        self.lodge(block, holds, None);
    }

    /// Has the end of these holds reported for what a capture has freed in an arena, and counts `size` bytes until
    /// then. While those still change, the arena counts them itself.
    pub fn add_scratch(&self, home: usize, owner: CapturedStream, size: u64, holds: Vec<Hold>) {
        self.lodge(Parked { home, address: 0, size, fences: Fences::default() }, holds, Some(owner));
    }

    fn lodge(&self, block: Parked, mut holds: Vec<Hold>, scratch_of: Option<CapturedStream>) {
        // It waits for its graphs first, so that it stops counting as theirs when the last one is gone.
        holds.sort_by_key(Hold::is_for_graph);
        self.bytes.fetch_add(block.size, Relaxed);
        self.release(Held { block, holds, for_graph: false, scratch_of }.lodge(&self.graph_bytes));
    }

    pub fn count_scratch(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
        self.graph_bytes.fetch_add(bytes, Relaxed);
    }

    pub fn uncount_scratch(&self, bytes: u64) {
        self.bytes.fetch_sub(bytes, Relaxed);
        self.graph_bytes.fetch_sub(bytes, Relaxed);
    }

    fn release(&self, released: impl IntoIterator<Item = Held>) {
        for held in released {
            match held.scratch_of {
                None => self.released.lock().push(held),
                Some(owner) => {
                    let Parked { home, size, fences, .. } = held.block;
                    self.bytes.fetch_sub(size, Relaxed);
                    self.released_scratch.lock().push(ReleasedScratch { home, owner, fences });
                }
            }
        }
    }

    pub fn end(&self, hold: &Hold, next: Next) {
        self.release(hold.end(next, &self.graph_bytes));
    }

    /// The blocks whose holds have all ended.
    #[must_use]
    pub fn take_released(&self) -> Vec<Parked> {
        let released = std::mem::take(&mut *self.released.lock());
        let uncount = |Held { block, .. }| {
            self.bytes.fetch_sub(block.size, Relaxed);
            block
        };
        released.into_iter().map(uncount).collect()
    }

    /// Likewise for what captures have freed.
    #[must_use]
    pub fn take_released_scratch(&self) -> Vec<ReleasedScratch> {
        std::mem::take(&mut *self.released_scratch.lock())
    }

    pub fn has_released(&self) -> bool {
        !self.released.lock().is_empty() || !self.released_scratch.lock().is_empty()
    }

    /// The hold that ends after the next wait for the whole device.
    pub fn device_hold(&self) -> Hold {
        self.device.lock().clone()
    }

    pub fn awaiting_device(&self) -> usize {
        self.device.lock().blocks()
    }

    /// Precedes a wait for the whole device, and gives the hold that it will end, if any block has that.
    pub fn take_device_hold(&self) -> Option<Hold> {
        let mut hold = self.device.lock();
        hold.is_used().then(|| std::mem::take(&mut *hold))
    }
}
