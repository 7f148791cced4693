//! How memory enters and leaves an arena's heaps.

use std::ops::Range;

use super::FreeRanges;
use crate::arena::List;
use crate::device::DriverResult;
use crate::order::StreamRef;
use crate::placement::{Class, NodeId, Record};

view!(Memory, memory);

impl Memory<'_, '_> {
    /// Adds memory that is safe for the stream.
    pub fn adopt(&mut self, class: Class, range: Range<u64>, origin: u64, extend: bool) {
        self.state.blocks.add(class, range, origin, extend);
        self.note_idle(List::of(class));
    }

    /// Gives up ranges of free blocks, each given with its block's node. `None`, with nothing changed,
    /// if the work on them cannot be waited for now. The stream is `named` if the call is on it.
    pub fn donate(
        &mut self,
        class: Class,
        mut cuts: Vec<(NodeId, Range<u64>)>,
        named: Option<StreamRef>,
    ) -> DriverResult<Option<FreeRanges>> {
        if cuts.is_empty() {
            return Ok(Some(FreeRanges::default()));
        }
        let Some(fences) = self.stream().fences_for_others(named)? else { return Ok(None) };
        // From the top down, because a cut leaves the block's node with what lies below it.
        cuts.sort_unstable_by_key(|(_, range)| std::cmp::Reverse(range.start));
        cuts.iter().for_each(|(node, range)| self.state.blocks.remove(class, *node, range.clone()));
        Ok(Some(FreeRanges { ranges: cuts.into_iter().map(|(_, range)| range).collect(), fences }))
    }

    pub fn plant(&mut self, address: u64, record: Record, origin: u64) {
        self.state.blocks.plant(address, record, origin);
    }

    pub fn drain_cache(&mut self) {
        self.state.blocks.drain_cache();
    }

    pub fn clear_loosened(&mut self) {
        self.state.blocks.clear_loosened();
    }

    pub fn limit_remainders(&mut self, largest: u64) {
        self.state.blocks.limit_remainders(largest);
    }

    /// The bytes that the idle timeout wants back. Unless that is 0, no allocation is warm.
    pub fn surplus_mut(&mut self) -> &mut u64 {
        &mut self.state.cold.surplus
    }

    /// Gives back the host memory that a past crowd of blocks left behind.
    pub fn shrink(&mut self) {
        self.state.blocks.shrink();
        self.state.cold.parking.shrink();
        self.state.cold.graph_memory.shrink();
        self.state.cold.users.shrink_to_fit();
    }
}
