//! Freed memory that only one user may have again. The heap counts it as used, so it gives it to nobody else.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Heap, NIL, Node, NodeId, State};

/// How many of the largest ranges are tried with the free memory beside them, as is the one below the tail.
const WIDENED: usize = 8;

/// Used nodes of one heap that no block has, by size and address. No two are neighbours.
#[derive(Default)]
pub struct Scratch(BTreeSet<(u64, u64, NodeId)>);

impl Scratch {
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.0.iter().map(|&(size, address, _)| address..address + size)
    }

    /// Adds the node of a freed block, and merges it with the ranges beside it.
    pub fn add(&mut self, heap: &mut Heap, mut id: NodeId) {
        let Node { below, above, .. } = *heap.node(id);
        if self.0.remove(&heap.entry(above)) {
            heap.absorb(id, above);
        }
        if self.0.remove(&heap.entry(below)) {
            heap.absorb(below, id);
            id = below;
        }
        self.0.insert(heap.entry(id));
    }

    /// Places a block in the range that fits best, or else in a range and as little as possible of the free
    /// memory beside it. Returns the block's node and address, and how many of its bytes were scratch.
    pub fn place(&mut self, heap: &mut Heap, size: u64) -> Option<(NodeId, u64, u64)> {
        let with_neighbours = |id| {
            let node = heap.node(id);
            heap.free_bytes(node.below) + node.size + heap.free_bytes(node.above)
        };
        // The range below the tail can grow, so like the tail it is used last.
        let last = heap.entry(heap.below_tail());
        let best = self.0.range((size, 0, NIL)..).take(2).min_by_key(|&&entry| entry == last);
        let mut widened = self.0.iter().rev().take(WIDENED).chain(self.0.get(&last));
        let entry @ (length, _, mut id) =
            *best.or_else(|| widened.find(|it| with_neighbours(it.2) >= size))?;
        self.0.remove(&entry);
        if length > size {
            let Node { below, above, .. } = *heap.node(id);
            // As in a hole, the block goes beside the older neighbour. The free memory is for growing into.
            let rest = if heap.lasts(above) > heap.lasts(below) {
                let upper = heap.split(id, length - size);
                std::mem::replace(&mut id, upper)
            } else {
                heap.split(id, size)
            };
            self.0.insert(heap.entry(rest));
        } else if length < size {
            id = heap.widen(id, size - length);
        }
        heap.links().occupy(id);
        Some((id, heap.node(id).address, length.min(size)))
    }

    /// Whether a range ends where the heap's tail begins.
    pub fn adjoins_tail(&self, heap: &Heap) -> bool {
        self.0.contains(&heap.entry(heap.below_tail()))
    }

    /// Makes all of it free memory of the heap.
    pub fn release(self, heap: &mut Heap) {
        self.0.into_iter().for_each(|(.., id)| _ = heap.release(id));
    }
}

impl Heap {
    /// Says whether the next block may also take the scratch below the tail, so that growth adds only the rest.
    pub fn set_tail_adjoins_scratch(&mut self, adjoins: bool) {
        self.tail_adjoins_scratch = adjoins;
    }

    /// The last node before the tail, or before the frontier if there is no tail.
    pub(super) fn below_tail(&self) -> NodeId {
        if self.top == NIL { NIL } else { self.node(self.tail().unwrap_or(self.top)).below }
    }

    fn entry(&self, id: NodeId) -> (u64, u64, NodeId) {
        (self.node(id).size, self.node(id).address, id)
    }

    fn free_bytes(&self, id: NodeId) -> u64 {
        if self.node(id).state == State::Free { self.node(id).size } else { 0 }
    }

    /// How likely a neighbour is to stay as it is.
    fn lasts(&mut self, id: NodeId) -> u32 {
        if id == self.top || self.node(id).state == State::Free { 0 } else { self.links().age(id) }
    }

    /// Cuts a used node after `size` bytes, and returns the upper part.
    fn split(&mut self, id: NodeId, size: u64) -> NodeId {
        let node = *self.node(id);
        self.node_mut(id).size = size;
        self.insert_below(node.above, node.address + size, node.size - size, State::Used)
    }

    /// Adds `missing` bytes of its free neighbours to a used node, and returns the node that results.
    fn widen(&mut self, id: NodeId, missing: u64) -> NodeId {
        let Node { below, above, .. } = *self.node(id);
        let from_below = missing.min(self.free_bytes(below));
        if from_below < missing {
            let spare = self.claim(above) - (missing - from_below);
            self.absorb(id, above);
            if spare > 0 {
                let rest = self.split(id, self.node(id).size - spare);
                self.release(rest);
            }
        }
        if from_below == 0 {
            return id;
        }
        let spare = self.claim(below) - from_below;
        self.absorb(below, id);
        if spare == 0 {
            return below;
        }
        let widened = self.split(below, spare);
        self.release(below);
        widened
    }

    /// Makes a whole free node a used one, and returns its size.
    fn claim(&mut self, id: NodeId) -> u64 {
        if self.tail() != Some(id) {
            self.unlist(id);
        }
        self.node_mut(id).state = State::Used;
        self.node(id).size
    }
}
