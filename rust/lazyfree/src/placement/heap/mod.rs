//! Placement: best fit, splitting and coalescing over ranges of addresses. It never touches a device.
//!
//! The free block at the frontier, where the heap grows, is the *tail*. It is in no bin and is used
//! last. Placement therefore does not depend on how far the heap has grown, so a workload that
//! repeats lands on the same addresses and needs no more memory.

mod bins;
#[cfg(any(test, debug_assertions))]
mod check;
mod links;
mod scratch;
mod spans;

use std::collections::BTreeMap;

use bins::{Bin, Bins, bin_of};
use links::Links;
pub use scratch::Scratch;
pub use spans::Cut;
use spans::Span;

pub type NodeId = u32;

/// Node 0 stands for "none". It exists, so that links to it can be written without a test.
const NIL: NodeId = 0;

/// How many blocks of the request's own class an ordinary search compares.
const SCAN_LIMIT: usize = 8;
/// How many a search compares before the request needs more memory.
const THOROUGH_SCAN_LIMIT: usize = 1024;

/// A heap with this many nodes reserves room for `MANY_NODES` at once. The host's allocator grows a
/// list of that size by moving its pages, where it would copy a shorter one.
const FEW_NODES: usize = 1 << 15;
const MANY_NODES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The empty marker at either end of a span, or a node that is not in use.
    #[default]
    Edge,
    Used,
    Free,
}

#[derive(Clone, Copy, Default)]
struct Node {
    address: u64,
    size: u64,
    /// Neighbours by address.
    below: NodeId,
    above: NodeId,
    /// Neighbours in the bin. `next` also chains spare nodes.
    previous: NodeId,
    next: NodeId,
    /// The heap's clock when a used block was placed.
    placed_at: u32,
    bin: Bin,
    state: State,
}

pub struct Heap {
    nodes: Vec<Node>,
    spare: NodeId,
    bins: Bins,
    spans: BTreeMap<u64, Span>,
    /// The address at which the heap would like to grow, or 0.
    frontier: u64,
    /// The upper edge of the span that ends at the frontier, or `NIL`.
    top: NodeId,
    capacity: u64,
    /// Counts placements. It only guides a choice, so it may wrap.
    clock: u32,
    /// It only guides growth, so it may be out of date.
    tail_adjoins_scratch: bool,
    /// The most that `place` leaves over of the free block that it splits.
    largest_remainder: u64,
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            spare: NIL,
            bins: Bins::default(),
            spans: BTreeMap::new(),
            frontier: 0,
            top: NIL,
            capacity: 0,
            clock: 0,
            tail_adjoins_scratch: false,
            largest_remainder: u64::MAX,
        }
    }
}

impl Heap {
    /// Places a block in a hole, or else in the tail.
    #[inline(always)]
    pub fn place(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let hole = self.best_fit(size, SCAN_LIMIT);
        let free = self.node(hole.unwrap_or(self.node(self.top).below));
        if free.size.wrapping_sub(size) > self.largest_remainder {
            return None;
        }
        match hole {
            Some(hole) => Some(self.links_with_spare().take_from_hole(hole, size)),
            None => self.place_in_tail(size),
        }
    }

    /// Like `place`, but it searches further, and splits any free block.
    pub fn place_anywhere(&mut self, size: u64) -> Option<(NodeId, u64)> {
        match self.best_fit(size, THOROUGH_SCAN_LIMIT) {
            Some(hole) => Some(self.links_with_spare().take_from_hole(hole, size)),
            None => self.place_in_tail(size),
        }
    }

    pub fn limit_remainders(&mut self, largest: u64) {
        self.largest_remainder = largest;
    }

    /// Places a block in a hole between others. `size` is a positive multiple of the alignment.
    ///
    /// The block goes beside the older of the hole's neighbours. The younger tends to be freed
    /// sooner, and then merges with what is left of the hole.
    #[inline(always)]
    pub fn place_in_hole(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let hole = self.best_fit(size, SCAN_LIMIT)?;
        Some(self.links_with_spare().take_from_hole(hole, size))
    }

    #[inline(always)]
    pub fn place_in_tail(&mut self, size: u64) -> Option<(NodeId, u64)> {
        self.links_with_spare().take_from_tail(size)
    }

    /// Whether any free block is large enough.
    pub fn can_place(&self, size: u64) -> bool {
        self.best_fit(size, THOROUGH_SCAN_LIMIT).is_some()
            || self.tail().is_some_and(|tail| self.node(tail).size >= size)
    }

    /// Frees a block and merges it with free neighbours. Returns the free block that results.
    #[inline(always)]
    pub fn release(&mut self, id: NodeId) -> NodeId {
        self.links().release(id)
    }

    #[inline(always)]
    fn best_fit(&self, size: u64, scan_limit: usize) -> Option<NodeId> {
        let bin = bin_of(size);
        let (mut best, mut best_size) = (NIL, u64::MAX);
        let (mut id, mut scanned) = (self.bins.head(bin), 0);
        while id != NIL && scanned < scan_limit && best_size != size {
            let node = self.node(id);
            if (size..best_size).contains(&node.size) {
                (best, best_size) = (id, node.size);
            }
            (id, scanned) = (node.next, scanned + 1);
        }
        if best != NIL { Some(best) } else { self.bins.occupied_above(bin).map(|bin| self.bins.head(bin)) }
    }

    #[inline(always)]
    fn tail(&self) -> Option<NodeId> {
        let last = self.node(self.top).below;
        (self.node(last).state == State::Free).then_some(last)
    }

    #[inline(always)]
    fn links(&mut self) -> Links<'_> {
        let Self { nodes, bins, spare, clock, top, .. } = self;
        Links { nodes, bins, spare, clock, top: *top }
    }

    #[inline(always)]
    fn links_with_spare(&mut self) -> Links<'_> {
        if self.spare == NIL {
            self.add_spare();
        }
        self.links()
    }

    fn insert_below(&mut self, above: NodeId, address: u64, size: u64, state: State) -> NodeId {
        let below = self.node(above).below;
        let id = self.links_with_spare().insert(below, above, address, size);
        self.node_mut(id).state = state;
        id
    }

    /// Extends `lower` over its upper neighbour, whose node becomes spare.
    fn absorb(&mut self, lower: NodeId, upper: NodeId) {
        let Node { size, above, .. } = *self.node(upper);
        let node = self.node_mut(lower);
        node.size += size;
        node.above = above;
        self.node_mut(above).below = lower;
        self.recycle(upper);
    }

    fn list(&mut self, id: NodeId) {
        let size = self.node(id).size;
        self.links().link(id, size);
    }

    fn unlist(&mut self, id: NodeId) {
        let node = *self.node(id);
        self.links().unlink(&node);
    }

    fn new_node(&mut self, node: Node) -> NodeId {
        let id = *self.links_with_spare().spare;
        self.spare = std::mem::replace(self.node_mut(id), node).next;
        id
    }

    #[cold]
    #[inline(never)]
    fn add_spare(&mut self) {
        self.spare = NodeId::try_from(self.nodes.len()).expect("a heap has fewer than 2^32 blocks");
        if self.nodes.len() == FEW_NODES {
            self.nodes.reserve_exact(MANY_NODES);
        }
        self.nodes.push(Node::default());
    }

    fn recycle(&mut self, id: NodeId) {
        self.links().recycle(id);
    }

    #[inline(always)]
    fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline(always)]
    fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}
