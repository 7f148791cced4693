//! Placement: best fit, splitting and coalescing over ranges of addresses. It never touches a device.
//!
//! The free block at the frontier, where the heap grows, is the *tail*. It is in no bin and is used
//! last. Placement therefore does not depend on how far the heap has grown, so a workload that
//! repeats lands on the same addresses and needs no more memory.

mod bins;
#[cfg(any(test, debug_assertions))]
mod check;
mod spans;

use std::collections::BTreeMap;

use bins::{Bin, Bins, bin_of};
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
        }
    }
}

impl Heap {
    /// Places a block in a hole, or else in the tail.
    #[inline(always)]
    pub fn place(&mut self, size: u64) -> Option<(NodeId, u64)> {
        match self.place_in_hole(size) {
            None => self.place_in_tail(size),
            placed => placed,
        }
    }

    /// Places a block in a hole between others. `size` is a positive multiple of the alignment.
    ///
    /// The block goes beside the older of the hole's neighbours. The younger tends to be freed
    /// sooner, and then merges with what is left of the hole.
    #[inline(always)]
    pub fn place_in_hole(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let hole = self.best_fit(size, SCAN_LIMIT)?;
        self.unlist(hole);
        let Node { address, size: room, below, above, .. } = *self.node(hole);
        if room == size {
            return Some(self.occupy(hole));
        }
        let block = if self.age(above) > self.age(below) {
            self.node_mut(hole).size -= size;
            self.insert_below(above, address + room - size, size, State::Used)
        } else {
            self.split_front(hole, size)
        };
        self.list(hole);
        Some(self.occupy(block))
    }

    #[inline(always)]
    pub fn place_in_tail(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let tail = self.tail().filter(|&tail| self.node(tail).size >= size)?;
        let block = if self.node(tail).size == size { tail } else { self.split_front(tail, size) };
        Some(self.occupy(block))
    }

    /// Whether any free block is large enough.
    pub fn can_place(&self, size: u64) -> bool {
        self.best_fit(size, THOROUGH_SCAN_LIMIT).is_some()
            || self.tail().is_some_and(|tail| self.node(tail).size >= size)
    }

    /// Brings a fitting hole that an ordinary search would not reach to the front of its bin.
    pub fn surface(&mut self, size: u64) {
        if let Some(hole) = self.best_fit(size, THOROUGH_SCAN_LIMIT) {
            self.unlist(hole);
            self.list(hole);
        }
    }

    /// Frees a block and merges it with free neighbours. Returns the free block that results.
    #[inline(never)]
    pub fn release(&mut self, mut id: NodeId) -> NodeId {
        debug_assert_eq!(self.node(id).state, State::Used);
        let Node { below, above, .. } = *self.node(id);
        if self.node(above).state == State::Free {
            if self.node(above).above != self.top {
                self.unlist(above);
            }
            self.absorb(id, above);
        }
        if self.node(below).state == State::Free {
            self.unlist(below);
            self.absorb(below, id);
            id = below;
        }
        self.node_mut(id).state = State::Free;
        if self.node(id).above != self.top {
            self.list(id);
        }
        id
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

    /// Makes a block of the front of a larger, unlisted one, which keeps its node.
    #[inline(always)]
    fn split_front(&mut self, id: NodeId, size: u64) -> NodeId {
        let node = self.node_mut(id);
        let address = node.address;
        node.address += size;
        node.size -= size;
        self.insert_below(id, address, size, State::Used)
    }

    #[inline(always)]
    fn occupy(&mut self, id: NodeId) -> (NodeId, u64) {
        self.clock = self.clock.wrapping_add(1);
        let now = self.clock;
        let node = self.node_mut(id);
        (node.state, node.placed_at) = (State::Used, now);
        (id, node.address)
    }

    #[inline(always)]
    fn age(&self, id: NodeId) -> u32 {
        let node = self.node(id);
        if node.state == State::Edge { u32::MAX } else { self.clock.wrapping_sub(node.placed_at) }
    }

    #[inline(always)]
    fn insert_below(&mut self, above: NodeId, address: u64, size: u64, state: State) -> NodeId {
        let below = self.node(above).below;
        let id = self.new_node(Node { address, size, below, above, state, ..Node::default() });
        self.node_mut(below).above = id;
        self.node_mut(above).below = id;
        id
    }

    /// Extends `lower` over its upper neighbour, whose node becomes spare.
    #[inline(always)]
    fn absorb(&mut self, lower: NodeId, upper: NodeId) {
        let Node { size, above, .. } = *self.node(upper);
        let node = self.node_mut(lower);
        node.size += size;
        node.above = above;
        self.node_mut(above).below = lower;
        self.recycle(upper);
    }

    #[inline(always)]
    fn list(&mut self, id: NodeId) {
        let bin = bin_of(self.node(id).size);
        let next = self.bins.push(bin, id);
        self.node_mut(next).previous = id;
        let node = self.node_mut(id);
        (node.bin, node.previous, node.next) = (bin, NIL, next);
    }

    #[inline(always)]
    fn unlist(&mut self, id: NodeId) {
        let Node { bin, previous, next, .. } = *self.node(id);
        self.node_mut(next).previous = previous;
        if previous == NIL {
            self.bins.pop(bin, next);
        } else {
            self.node_mut(previous).next = next;
        }
    }

    #[inline(always)]
    fn new_node(&mut self, node: Node) -> NodeId {
        if self.spare == NIL {
            self.add_spare();
        }
        let id = self.spare;
        self.spare = std::mem::replace(self.node_mut(id), node).next;
        id
    }

    #[cold]
    fn add_spare(&mut self) {
        self.spare = NodeId::try_from(self.nodes.len()).expect("a heap has fewer than 2^32 blocks");
        if self.nodes.len() == FEW_NODES {
            self.nodes.reserve_exact(MANY_NODES);
        }
        self.nodes.push(Node::default());
    }

    #[inline(always)]
    fn recycle(&mut self, id: NodeId) {
        let next = std::mem::replace(&mut self.spare, id);
        let node = self.node_mut(id);
        (node.state, node.next) = (State::Edge, next);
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
