//! How large a block a pool could serve, and what lies in the way.

use std::ops::Range;

use super::Pool;
use crate::placement::{State, padded};
use crate::runs::length;
use crate::units::{GRANULE, round_down};
use crate::{MemoryKind, Result};

impl Pool {
    /// Returns a size that can be allocated now, within the limit and the headroom. Use it to size a
    /// workspace. A larger block may fit too, and other threads may take the room first. The call visits
    /// every block.
    pub fn largest_block(&self) -> Result<u64> {
        self.arenas.require_open()?;
        let reserved = self.supply.reserved();
        let obtainable = match self.settings.kind {
            // It takes room on the device only when it is touched there.
            MemoryKind::Managed => u64::MAX,
            _ if self.is_asleep() => reserved + self.supply.room()?,
            _ => (reserved + self.device_free_bytes()?).saturating_sub(self.settings.headroom),
        };
        let (idle, hole) = self.idle_pages_and_largest_hole();
        let pinned = reserved.saturating_sub(idle);
        Ok(round_down(obtainable.min(self.settings.ceiling).saturating_sub(pinned), GRANULE).max(hole))
    }

    /// The most that the pool could ever hold: its limit, or the device less the headroom.
    #[doc(hidden)]
    pub fn capacity(&self) -> u64 {
        self.settings.ceiling
    }

    /// Whether a request that finds no room may take host pages.
    #[doc(hidden)]
    pub fn has_overflow(&self) -> bool {
        self.settings.overflow > 0
    }

    /// The pages or segments, in order of address. Only [`Strategy::Pool`](crate::Strategy::Pool) has any.
    #[doc(hidden)]
    pub fn pages(&self) -> Vec<Range<u64>> {
        self.supply.pages()
    }

    /// What live blocks take up, and freed ones that cannot be reused yet, in order of address. It visits every block.
    #[doc(hidden)]
    pub fn occupied(&self) -> Vec<Range<u64>> {
        let mut taken = self.supply.growables();
        for arena in self.arenas.each() {
            let blocks =
                arena.blocks().records().filter(|(_, it)| it.state != State::Cached && !it.is_growable());
            taken.extend(blocks.map(|(address, record)| address..address + padded(record.size)));
            taken.extend(arena.scratch().map(|(_, range)| range));
        }
        taken.sort_unstable_by_key(|range| range.start);
        taken
    }

    /// The bytes of the pages that no block touches, and the most whole granules in a row within one page.
    fn idle_pages_and_largest_hole(&self) -> (u64, u64) {
        let taken = self.occupied();
        let (mut idle, mut hole) = (0, 0);
        for page in self.supply.pages() {
            let from_first = &taken[taken.partition_point(|range| range.end <= page.start)..];
            let within = &from_first[..from_first.partition_point(|range| range.start < page.end)];
            idle += if within.is_empty() { length(&page) } else { 0 };
            let mut free_from = page.start;
            for &Range { start, end } in within.iter().chain([&(page.end..page.end)]) {
                hole = hole.max(round_down(start, GRANULE).saturating_sub(free_from));
                free_from = end.next_multiple_of(GRANULE);
            }
        }
        (idle, hole)
    }
}
