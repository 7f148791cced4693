//! Splitting, merging and listing a heap's nodes. It borrows them as a slice that cannot grow, so that the
//! compiler keeps their address in a register through a whole warm call.

use super::bins::{Bins, bin_of};
use super::{NIL, Node, NodeId, State};

pub(super) struct Links<'a> {
    pub nodes: &'a mut [Node],
    pub bins: &'a mut Bins,
    /// Whatever adds a node needs one here.
    pub spare: &'a mut NodeId,
    pub clock: &'a mut u32,
    pub top: NodeId,
}

impl Links<'_> {
    /// Places a block in a listed hole, beside its older neighbour.
    #[inline(always)]
    pub fn take_from_hole(&mut self, hole: NodeId, size: u64) -> (NodeId, u64) {
        let node = *self.node(hole);
        self.unlink(&node);
        if node.size == size {
            return (self.occupy(hole), node.address);
        }
        let rest = node.size - size;
        let placed = if self.age(node.above) > self.age(node.below) {
            self.node_mut(hole).size = rest;
            self.place_between(hole, node.above, node.address + rest, size)
        } else {
            self.split_front(hole, &node, size)
        };
        self.link(hole, rest);
        placed
    }

    #[inline(always)]
    pub fn take_from_tail(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let tail = self.node(self.top).below;
        let node = *self.node(tail);
        if node.state != State::Free || node.size < size {
            return None;
        }
        Some(if node.size == size {
            (self.occupy(tail), node.address)
        } else {
            self.split_front(tail, &node, size)
        })
    }

    /// Frees a block and merges it with free neighbours. Returns the free block that results.
    #[inline(always)]
    pub fn release(&mut self, mut id: NodeId) -> NodeId {
        debug_assert_eq!(self.node(id).state, State::Used);
        let Node { below, mut above, mut size, .. } = *self.node(id);
        if self.node(above).state == State::Free {
            let upper = *self.node(above);
            if upper.above != self.top {
                self.unlink(&upper);
            }
            self.recycle(above);
            (size, above) = (size + upper.size, upper.above);
        }
        if self.node(below).state == State::Free {
            let lower = *self.node(below);
            self.unlink(&lower);
            self.recycle(id);
            (size, id) = (size + lower.size, below);
        }
        self.node_mut(above).below = id;
        let node = self.node_mut(id);
        (node.size, node.above, node.state) = (size, above, State::Free);
        if above != self.top {
            self.link(id, size);
        }
        id
    }

    /// Makes a block of the front of a larger, unlisted one, which keeps its node.
    #[inline(always)]
    fn split_front(&mut self, id: NodeId, was: &Node, size: u64) -> (NodeId, u64) {
        let node = self.node_mut(id);
        (node.address, node.size) = (was.address + size, was.size - size);
        self.place_between(was.below, id, was.address, size)
    }

    #[inline(always)]
    fn place_between(&mut self, below: NodeId, above: NodeId, address: u64, size: u64) -> (NodeId, u64) {
        let id = self.insert(below, above, address, size);
        (self.occupy(id), address)
    }

    /// Adds a node, whose state is the caller's to set.
    #[inline(always)]
    pub fn insert(&mut self, below: NodeId, above: NodeId, address: u64, size: u64) -> NodeId {
        let id = *self.spare;
        debug_assert_ne!(id, NIL);
        let node = &mut self.nodes[id as usize];
        (node.address, node.size, node.below, node.above) = (address, size, below, above);
        *self.spare = node.next;
        self.node_mut(below).above = id;
        self.node_mut(above).below = id;
        id
    }

    #[inline(always)]
    pub fn occupy(&mut self, id: NodeId) -> NodeId {
        let now = self.clock.wrapping_add(1);
        *self.clock = now;
        let node = self.node_mut(id);
        (node.state, node.placed_at) = (State::Used, now);
        id
    }

    #[inline(always)]
    pub fn age(&self, id: NodeId) -> u32 {
        let node = self.node(id);
        if node.state == State::Edge { u32::MAX } else { self.clock.wrapping_sub(node.placed_at) }
    }

    /// Puts a node of this size in its bin.
    #[inline(always)]
    pub fn link(&mut self, id: NodeId, size: u64) {
        let bin = bin_of(size);
        let next = self.bins.push(bin, id);
        let node = self.node_mut(id);
        (node.bin, node.previous, node.next) = (bin, NIL, next);
        self.node_mut(next).previous = id;
    }

    /// Takes a node out of its bin.
    #[inline(always)]
    pub fn unlink(&mut self, &Node { bin, previous, next, .. }: &Node) {
        if previous == NIL {
            self.bins.pop(bin, next);
        } else {
            self.node_mut(previous).next = next;
        }
        if next != NIL {
            self.node_mut(next).previous = previous;
        }
    }

    #[inline(always)]
    pub fn recycle(&mut self, id: NodeId) {
        let next = std::mem::replace(self.spare, id);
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
