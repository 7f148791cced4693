//! How ranges of addresses enter and leave a heap.

use std::iter::successors;
use std::ops::Range;

use super::{Heap, NIL, Node, NodeId, State, bin_of};
use crate::units::GRANULE;

/// A contiguous range of the heap, with an edge node at each end so that coalescing stops there.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub end: u64,
    pub lower_edge: NodeId,
    pub upper_edge: NodeId,
    /// The driver allocation that the range is part of. A block must not straddle two.
    pub origin: u64,
}

/// How many holes between live blocks are given at a time. Each one splits a span.
const HOLES_AT_ONCE: usize = 16;

/// Which free memory a heap parts with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// What it has of each granule that none of its blocks pins.
    Granules,
    /// Also the free ends of its spans, in granules that stay in use.
    Fine,
}

impl Heap {
    /// Bytes in the heap, used or free.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The range at the frontier that the next block may take: the tail, and any scratch that it may reuse below that.
    pub fn tail_range(&self) -> Range<u64> {
        let scratch = Some(self.below_tail())
            .filter(|&id| self.tail_adjoins_scratch && self.node(id).state == State::Used);
        scratch.or(self.tail()).map_or(self.frontier, |id| self.node(id).address)..self.frontier
    }

    /// Whether an address lies in the free range at the frontier.
    pub fn is_in_tail(&self, address: u64) -> bool {
        self.tail().is_some_and(|tail| (self.node(tail).address..self.frontier).contains(&address))
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.spans.iter().map(|(&start, span)| start..span.end)
    }

    /// The span that an address lies in.
    pub fn span_at(&self, address: u64) -> Option<Range<u64>> {
        let (&start, span) = self.spans.range(..=address).next_back()?;
        (address < span.end).then_some(start..span.end)
    }

    /// Adds a free range, and moves the frontier to its end.
    pub fn extend(&mut self, range: Range<u64>, origin: u64) {
        let end = range.end;
        self.add(range, origin);
        self.reshape(|heap| heap.frontier = heap.span_at(end - 1).map_or(end, |span| span.end));
    }

    /// Adds a free range.
    pub fn add(&mut self, range: Range<u64>, origin: u64) {
        self.bins.make_room_for(self.capacity + range.end - range.start);
        self.reshape(|heap| {
            let (mut start, size) = (range.start, range.end - range.start);
            let lower_edge = heap.new_node(Node::default());
            let upper_edge = heap.new_node(Node { below: lower_edge, ..Node::default() });
            let block = heap.insert_below(upper_edge, start, size, State::Used);
            let mut span = Span { end: range.end, lower_edge, upper_edge, origin };
            if let Some((&lower_start, &lower)) = heap.spans.range(..start).next_back()
                && (lower.end, lower.origin) == (start, origin)
            {
                heap.join(lower.upper_edge, span.lower_edge);
                (start, span.lower_edge) = (lower_start, lower.lower_edge);
            }
            if let Some(&upper) = heap.spans.get(&range.end).filter(|upper| upper.origin == origin) {
                heap.spans.remove(&range.end);
                heap.join(span.upper_edge, upper.lower_edge);
                (span.end, span.upper_edge) = (upper.end, upper.upper_edge);
            }
            heap.spans.insert(start, span);
            if heap.frontier == range.start {
                heap.frontier = span.end;
            }
            heap.capacity += size;
            heap.release(block);
        });
    }

    /// The part of a free block that a cut takes, in multiples of `grain`.
    #[inline]
    pub fn part(&self, id: NodeId, cut: Cut, grain: u64) -> Option<Range<u64>> {
        let &Node { address, size, below, above, .. } = self.node(id);
        let unit = |neighbour| {
            if cut == Cut::Fine || self.node(neighbour).state == State::Edge { grain } else { GRANULE }
        };
        let (lower, upper) = (unit(below) - 1, unit(above) - 1);
        Some((address + lower) & !lower..(address + size) & !upper).filter(|range| !range.is_empty())
    }

    /// What a cut takes of each free block, in order of address.
    pub fn parts(&self, cut: Cut, grain: u64) -> Vec<(NodeId, Range<u64>)> {
        let mut blocks: Vec<_> = self.holes_from(GRANULE).chain(self.tail()).collect();
        if grain < GRANULE {
            let ends = |span: &Span| [self.node(span.lower_edge).above, self.node(span.upper_edge).below];
            blocks
                .extend(self.spans.values().flat_map(ends).filter(|&id| self.node(id).state == State::Free));
        }
        blocks.sort_unstable_by_key(|&id| self.node(id).address);
        blocks.dedup();
        blocks.into_iter().filter_map(|id| Some((id, self.part(id, cut, grain)?))).collect()
    }

    /// A few holes that have `size` bytes in multiples of `grain`, each with all that it has in those.
    pub fn holes_for(&self, size: u64, grain: u64) -> Vec<(NodeId, Range<u64>)> {
        let fitting = |least| {
            let parts = self
                .holes_from(least)
                .take(HOLES_AT_ONCE)
                .filter_map(|id| Some((id, self.part(id, Cut::Fine, grain)?)));
            parts.filter(|(_, part)| part.start + size <= part.end).collect::<Vec<_>>()
        };
        Some(fitting(size + size / 32 + 2 * grain))
            .filter(|sure| !sure.is_empty())
            .unwrap_or_else(|| fitting(size))
    }

    /// Whether any hole is long enough to hold a `grain`, however it lies.
    pub fn has_holes(&self, grain: u64) -> bool {
        self.holes_from(2 * grain).next().is_some()
    }

    /// The holes of this size or more, roughly from the smallest up.
    pub fn holes_of(&self, least: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        let holes = self.holes_from(least).map(|id| self.node(id));
        holes.filter(move |hole| hole.size >= least).map(|hole| hole.address..hole.address + hole.size)
    }

    /// The holes in the bin of this size and above, from the smallest bin up.
    fn holes_from(&self, size: u64) -> impl Iterator<Item = NodeId> + '_ {
        let bins =
            successors(self.bins.occupied_above(bin_of(size) - 1), |&bin| self.bins.occupied_above(bin));
        let following = |&id: &NodeId| Some(self.node(id).next).filter(|&next| next != NIL);
        bins.flat_map(move |bin| successors(Some(self.bins.head(bin)), following))
    }

    /// Takes a range out of a free block. What lies below the range keeps the block's node.
    pub fn remove(&mut self, id: NodeId, range: Range<u64>) {
        self.reshape(|heap| {
            let Node { address, size, above, state, .. } = *heap.node(id);
            assert!(state == State::Free && address <= range.start && range.end <= address + size);
            let (&start, &span) = heap.spans.range(..=address).next_back().expect("a block lies in a span");
            heap.spans.remove(&start);
            heap.unlist(id);

            if range.end < address + size {
                let rest = heap.insert_below(above, range.end, address + size - range.end, State::Free);
                heap.list(rest);
            }
            let lower_edge = heap.insert_below(heap.node(id).above, 0, 0, State::Edge);
            let upper_edge = heap.insert_below(lower_edge, 0, 0, State::Edge);
            heap.node_mut(id).size = range.start - address;
            if range.start > address {
                heap.list(id);
            } else {
                heap.absorb(heap.node(id).below, id);
            }
            heap.keep_unless_empty(start, Span { end: range.start, upper_edge, ..span });
            heap.keep_unless_empty(range.end, Span { lower_edge, ..span });

            heap.capacity -= range.end - range.start;
            if heap.frontier == range.end {
                heap.frontier = range.start;
            }
        });
    }

    fn keep_unless_empty(&mut self, start: u64, span: Span) {
        if start < span.end {
            self.spans.insert(start, span);
        } else {
            self.recycle(span.lower_edge);
            self.recycle(span.upper_edge);
        }
    }

    /// Drops the two edges at which spans touch.
    fn join(&mut self, upper_edge: NodeId, lower_edge: NodeId) {
        let (below, above) = (self.node(upper_edge).below, self.node(lower_edge).above);
        self.node_mut(below).above = above;
        self.node_mut(above).below = below;
        self.recycle(upper_edge);
        self.recycle(lower_edge);
    }

    /// Runs a change to the spans with the tail listed like any hole, then finds the tail again.
    fn reshape(&mut self, change: impl FnOnce(&mut Self)) {
        if let Some(tail) = self.tail() {
            self.list(tail);
        }
        self.top = NIL;
        change(self);
        let last = self.spans.range(..self.frontier).next_back().map(|(_, span)| span);
        self.top = last.filter(|span| span.end == self.frontier).map_or(NIL, |span| span.upper_edge);
        if let Some(tail) = self.tail() {
            self.unlist(tail);
        }
    }
}
