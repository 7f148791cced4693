//! How ranges of addresses enter and leave a heap.

use std::ops::Range;

use super::{Heap, NIL, Node, NodeId, State, bin_of};
use crate::units::{GRANULE, round_down};

/// A contiguous range of the heap, with an edge node at each end so that coalescing stops there.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub end: u64,
    pub lower_edge: NodeId,
    pub upper_edge: NodeId,
    /// The driver allocation that the range is part of. A block must not straddle two.
    pub origin: u64,
}

impl Heap {
    /// Bytes in the heap, used or free.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The free range that ends at the frontier. It may be empty.
    pub fn tail_range(&self) -> Range<u64> {
        self.tail().map_or(self.frontier, |tail| self.node(tail).address)..self.frontier
    }

    /// Adds a free range, and moves the frontier to its end.
    pub fn extend(&mut self, range: Range<u64>, origin: u64) {
        let end = range.end;
        self.add(range, origin);
        self.reshape(|heap| heap.frontier = end);
    }

    /// Adds a free range.
    pub fn add(&mut self, range: Range<u64>, origin: u64) {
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
            heap.capacity += size;
            heap.release(block);
        });
    }

    /// The whole granules of each free block that has any.
    pub fn free_granules(&self) -> Vec<(NodeId, Range<u64>)> {
        let mut blocks: Vec<_> = self.tail().into_iter().collect();
        let mut bin = bin_of(GRANULE) - 1;
        while let Some(next) = self.bins.occupied_above(bin) {
            bin = next;
            let following = |&id: &NodeId| Some(self.node(id).next).filter(|&next| next != NIL);
            blocks.extend(std::iter::successors(Some(self.bins.head(bin)), following));
        }
        let granules = |id| {
            let &Node { address, size, .. } = self.node(id);
            (id, address.next_multiple_of(GRANULE)..round_down(address + size, GRANULE))
        };
        blocks.into_iter().map(granules).filter(|(_, range)| !range.is_empty()).collect()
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
