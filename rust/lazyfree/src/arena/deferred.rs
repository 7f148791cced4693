//! Freed blocks that only their own stream has used, and for which it has recorded nothing yet. They share one event.
//!
//! A stream that skips events defers the blocks that the host can touch, until they are a fair part of the heap or
//! somebody wants them. One that records defers those whose free could not, until its next call.

/// They are fenced once they fill this part of the arena's two heaps, or number this many.
const SHARE_OF_HEAP: u64 = 4;
const MOST_BLOCKS: u64 = 64;

#[derive(Default)]
pub struct Deferred {
    /// Each as its address and size.
    blocks: Vec<(u64, u64)>,
    bytes: u64,
}

impl Deferred {
    /// Returns whether they are due.
    #[inline]
    pub fn add(&mut self, address: u64, size: u64, capacity: u64) -> bool {
        self.blocks.push((address, size));
        self.bytes += size;
        self.bytes >= capacity / SHARE_OF_HEAP || self.blocks.len() as u64 >= MOST_BLOCKS
    }

    pub fn blocks(&self) -> &[(u64, u64)] {
        &self.blocks
    }

    pub fn take(&mut self) -> Vec<(u64, u64)> {
        self.bytes = 0;
        let room = Vec::with_capacity(self.blocks.len().min(MOST_BLOCKS as usize));
        std::mem::replace(&mut self.blocks, room)
    }
}
