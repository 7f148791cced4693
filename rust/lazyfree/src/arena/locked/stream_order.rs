//! The events that mark the work of an arena's stream.

use crate::arena::parking::Weight;
use crate::device::DriverResult;
use crate::order::{Fence, Fences, Next, StreamRef};

view!(StreamOrder, stream);

impl StreamOrder<'_, '_> {
    pub fn fences_for_others(&mut self) -> DriverResult<Option<Fences>> {
        let order = self.order();
        self.state.cold.binding.fences_for_others(order)
    }

    /// Asks a registered stream whether its work has finished. If so, the memory freed on it needs no event.
    pub fn query_stream(&mut self) -> DriverResult<()> {
        let (order, cold) = (self.order(), &mut *self.state.cold);
        if let Some(stream_ref) = cold.binding.registered().filter(|_| cold.binding.scope().is_none())
            && (cold.binding.is_stale() || cold.binding.has_lazy_waiters() || cold.holds.awaits_event())
            && order.if_uncaptured(stream_ref, || order.device().is_finished(stream_ref.handle))?
                == Some(true)
        {
            cold.binding.note_finished();
            cold.holds.pass_on(order, || Next::Nothing);
        }
        Ok(())
    }

    pub fn fence_for_block(&mut self, named: Option<StreamRef>) -> Option<Fence> {
        let order = self.order();
        self.state.cold.binding.fence_for_block(order, named)
    }

    pub fn count_sharer(&mut self, weight: Weight) {
        self.state.cold.binding.count_sharer(weight);
    }

    /// Brings the fence up to date, with the handle that the call brought.
    pub fn refresh_fence(&mut self, stream_ref: StreamRef) -> DriverResult<()> {
        self.fence_deferred();
        let order = self.order();
        self.state.cold.binding.refresh_fence(order, stream_ref)
    }

    /// Notes that free memory may have seen the stream's newest work, or is safe only because the stream waits.
    pub fn touch(&mut self, at_hand: Option<StreamRef>) {
        let order = self.order();
        self.state.cold.binding.touch(order, at_hand);
    }
}
