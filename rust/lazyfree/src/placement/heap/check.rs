//! The heap's invariants.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Heap, NIL, State, bin_of};

impl Heap {
    /// Panics unless the heap is consistent. Returns the used blocks.
    pub fn check(&self) -> Vec<Range<u64>> {
        let (mut used, mut holes, mut nodes) = (Vec::new(), BTreeSet::new(), 1);
        for (&start, span) in &self.spans {
            let (mut below, mut address) = (span.lower_edge, start);
            while self.node(below).above != span.upper_edge {
                let id = self.node(below).above;
                let node = self.node(id);
                assert_eq!((node.below, node.address), (below, address), "blocks tile their span");
                assert!(node.size > 0 && node.state != State::Edge);
                if node.state == State::Used {
                    used.push(address..address + node.size);
                } else {
                    assert_ne!(self.node(below).state, State::Free, "free neighbours are merged");
                    holes.insert(id);
                }
                (below, address, nodes) = (id, address + node.size, nodes + 1);
            }
            assert_eq!((address, self.node(span.upper_edge).below), (span.end, below));
            assert!(self.spans.get(&span.end).is_none_or(|upper| upper.origin != span.origin));
            nodes += 2;
        }
        assert!(self.tail().is_none_or(|tail| holes.remove(&tail)));

        let mut bin = 0;
        while let Some(next) = self.bins.occupied_above(bin) {
            bin = next;
            let (mut previous, mut id) = (NIL, self.bins.head(bin));
            assert_ne!(id, NIL, "the bitmaps match the bins");
            while id != NIL {
                let node = self.node(id);
                assert!(holes.remove(&id) && node.previous == previous && bin_of(node.size) == bin);
                (previous, id) = (id, node.next);
            }
        }
        assert!(holes.is_empty(), "every hole is in a bin");

        let spare = std::iter::successors(Some(self.spare), |&id| Some(self.node(id).next));
        assert_eq!(nodes + spare.take_while(|&id| id != NIL).count(), self.nodes.len(), "no node is lost");
        assert_eq!(self.spans().map(|range| range.end - range.start).sum::<u64>(), self.capacity);
        used
    }
}
