//! The blocks of other arenas that a registered stream has freed while it skips events. They share one event, which
//! the free that completes their batch records.

use super::parking::{Tally, Weight};
use crate::order::Parked;

#[derive(Default)]
pub struct ForeignBlocks {
    blocks: Vec<Parked>,
    tally: Tally,
}

impl ForeignBlocks {
    /// Returns whether this block completes the batch.
    pub fn add(&mut self, block: Parked, weight: Weight) -> bool {
        self.blocks.push(block);
        self.tally.add(weight)
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn take(&mut self) -> Vec<Parked> {
        let blocks = Vec::with_capacity(self.blocks.len());
        std::mem::replace(self, Self { blocks, tally: Tally::default() }).blocks
    }
}
