//! A count of the live blocks by tag.

use std::collections::HashMap;

use crate::placement::{Blocks, State};
use crate::{Holder, Tag};

#[derive(Default)]
pub struct Census {
    by_tag: HashMap<Tag, Holder>,
    padding: u64,
}

impl Census {
    pub fn add(&mut self, blocks: &Blocks) {
        for (_, record) in blocks.records().filter(|(_, record)| record.state == State::Live) {
            let holder =
                self.by_tag.entry(record.tag).or_insert(Holder { tag: record.tag, bytes: 0, blocks: 0 });
            holder.bytes += record.size;
            holder.blocks += 1;
            self.padding += record.extent() - record.size;
        }
    }

    /// What the blocks take up beyond the bytes requested.
    pub fn padding(&self) -> u64 {
        self.padding
    }

    /// The largest first.
    pub fn holders(self) -> Vec<Holder> {
        let mut holders: Vec<_> = self.by_tag.into_values().collect();
        holders.sort_unstable_by_key(|holder| (std::cmp::Reverse(holder.bytes), holder.tag.to_bits()));
        holders
    }
}
