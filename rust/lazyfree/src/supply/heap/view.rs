//! The heap of a request as it was a moment ago, and where it could grow.

use std::ops::Range;

use super::pages::Pages;
use crate::arena::Locked;
use crate::placement::{Class, Trend, length};
use crate::units::GRANULE;

/// A hole is a near miss if it lacks at most this part of the block.
const NEARLY: u64 = 8;

/// How many near misses are compared.
const NEAR_MISSES: usize = 16;

/// What a heap lacks for a request.
pub struct Gap {
    /// The free range that new memory will continue, if it can.
    pub tail: Option<Range<u64>>,
    pub missing: u64,
}

impl Gap {
    /// For a block that begins a span.
    pub fn whole(size: u64) -> Self {
        Self { tail: None, missing: size.next_multiple_of(GRANULE) }
    }
}

#[derive(Default)]
pub struct View {
    size: u64,
    /// The free range at its frontier.
    pub tail: Range<u64>,
    pub capacity: u64,
    pub robbed: bool,
    pub for_graph: bool,
    pub trend: Trend,
    /// Noted only where the heap may grow elsewhere than at its frontier. That changes where the next
    /// round's blocks land, so it is for frugal pools, and for blocks that outgrow their holes anyway.
    near_misses: Vec<Range<u64>>,
}

impl View {
    pub fn of(arena: &Locked<'_>, size: u64, frugal: bool) -> Self {
        let class = Class::of(size);
        let (heap, mut near_misses) = (arena.blocks().heap(class), Vec::new());
        let trend = heap.trend();
        if class == Class::Large && (frugal || trend.is_lone) {
            near_misses.extend(heap.holes_of(size - size / NEARLY).take(NEAR_MISSES));
        }
        Self {
            size,
            tail: heap.tail_range(),
            capacity: heap.capacity(),
            robbed: arena.was_robbed(),
            for_graph: arena.is_captured(),
            trend,
            near_misses,
        }
    }

    /// The least that the heap must add, at its frontier or to a near miss at the end of another span.
    pub fn gap(&self, pages: &Pages) -> Gap {
        let gaps =
            [&self.tail].into_iter().chain(&self.near_misses).filter_map(|free| self.gap_at(free, pages));
        gaps.min_by_key(|gap| gap.missing).unwrap_or(Gap::whole(self.size))
    }

    /// The largest near miss that cannot be added to where it is.
    pub fn stranded(&self, pages: &Pages) -> Option<Range<u64>> {
        let stuck = self.near_misses.iter().filter(|hole| self.gap_at(hole, pages).is_none());
        stuck.max_by_key(|hole| length(hole)).cloned()
    }

    fn gap_at(&self, free: &Range<u64>, pages: &Pages) -> Option<Gap> {
        let missing = self.size.saturating_sub(length(free)).max(1).next_multiple_of(GRANULE);
        pages.can_continue(free.end, missing).then(|| Gap { tail: Some(free.clone()), missing })
    }
}
