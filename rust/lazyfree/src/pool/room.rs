//! How large a block a pool could serve now.

use super::Pool;
use crate::placement::{State, length, padded};
use crate::units::{GRANULE, round_down};
use crate::{MemoryKind, Result};

impl Pool {
    /// A size that can be allocated now, within the limit and the headroom, as for a workspace. A larger block
    /// may fit too, and other threads may take the room first. It visits every block.
    pub fn largest_block(&self) -> Result<u64> {
        self.arenas.require_open()?;
        let reserved = self.stats().reserved_bytes;
        let obtainable = match self.settings.kind {
            // It takes room on the device only when it is touched there.
            MemoryKind::Managed => u64::MAX,
            _ => (reserved + self.device_free_bytes()?).saturating_sub(self.settings.headroom),
        };
        let (idle, hole) = self.idle_pages_and_largest_hole();
        let pinned = reserved.saturating_sub(idle);
        Ok(round_down(obtainable.min(self.settings.ceiling).saturating_sub(pinned), GRANULE).max(hole))
    }

    /// The bytes of the pages that no block touches, and the most whole granules in a row within one page.
    fn idle_pages_and_largest_hole(&self) -> (u64, u64) {
        let mut taken = Vec::new();
        for arena in self.arenas.each() {
            let blocks = arena.blocks().records().filter(|(_, record)| record.state != State::Cached);
            taken.extend(blocks.map(|(address, record)| (address, address + padded(record.size))));
            taken.extend(arena.scratch().map(|(_, range)| (range.start, range.end)));
        }
        taken.sort_unstable();
        let (mut idle, mut hole) = (0, 0);
        for page in self.supply.pages() {
            let from_first = &taken[taken.partition_point(|&(_, end)| end <= page.start)..];
            let within = &from_first[..from_first.partition_point(|&(start, _)| start < page.end)];
            idle += if within.is_empty() { length(&page) } else { 0 };
            let mut free_from = page.start;
            for &(start, end) in within.iter().chain([&(page.end, page.end)]) {
                hole = hole.max(round_down(start, GRANULE).saturating_sub(free_from));
                free_from = end.next_multiple_of(GRANULE);
            }
        }
        (idle, hole)
    }
}
