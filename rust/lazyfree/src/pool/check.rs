//! The pool's invariants, for tests to check while no other thread is in the pool.

use std::ops::Range;

use super::blocks::{Class, State, flag};
use super::survey::total_size;
use super::{Pool, Strategy};
use crate::units::GRANULE;

/// Sorts ranges, which must not overlap, and joins those that touch.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start), "ranges overlap");
    ranges.dedup_by(|next, run| {
        let touches = run.end == next.start;
        run.end = if touches { next.end } else { run.end };
        touches
    });
    ranges
}

impl Pool {
    pub(crate) fn check(&self) {
        let (ledger, mut spans) = (self.ledger.lock(), Vec::new());
        for mut arena in self.each_arena() {
            let (mut live, mut bytes, mut parked, mut shared) = (0, 0, 0, 0);
            for (_, record) in arena.blocks.records.iter() {
                parked += usize::from(record.state == State::Parked);
                if record.state == State::Live {
                    (live, bytes) = (live + 1, bytes + record.size);
                    shared += usize::from(record.flags & flag::SHARED != 0);
                }
            }
            assert_eq!((live, bytes), (arena.live_blocks(), arena.counters.live_bytes));
            assert_eq!((parked, shared), (arena.parked.len(), arena.sharing.len()));
            let quick = (arena.quick_allocate, arena.quick_free);
            arena.refresh();
            assert_eq!(quick, (arena.quick_allocate, arena.quick_free), "a refresh was missed");
            if self.settings.strategy == Strategy::Pool {
                arena.blocks.check();
            }
            let own: Vec<_> = Class::BOTH
                .iter()
                .flat_map(|&class| arena.blocks.heap(class).span_ranges().collect::<Vec<_>>())
                .collect();
            for address in own.iter().flat_map(|span| span.clone().step_by(GRANULE as usize)) {
                assert_eq!(self.directory.owner(address), Some(arena.index));
            }
            spans.extend(own);
        }
        let pages: Vec<_> = ledger.pages.within(0..u64::MAX).collect();
        assert!(total_size(&pages) <= self.totals.reserved());
        assert!(
            self.settings.strategy == Strategy::DriverPool || self.totals.reserved() <= self.settings.ceiling
        );
        assert_eq!(merged(spans), merged(pages), "the heaps hold exactly the mapped pages");
    }

    /// The pages that the pool has mapped.
    pub(crate) fn pages(&self) -> Vec<Range<u64>> {
        self.ledger.lock().pages.within(0..u64::MAX).collect()
    }
}
