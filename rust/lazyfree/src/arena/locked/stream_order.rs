//! The events that mark the work of an arena's stream.

use crate::arena::parking::Weight;
use crate::device::DriverResult;
use crate::order::{Fence, Fences, Next, StreamRef};

view!(StreamOrder, stream);

impl StreamOrder<'_, '_> {
    /// What another user of the free memory must wait for. `None` if no event marks that, and none can be recorded
    /// now. The stream is `named` if the call is on it. Any other call makes it record from its next call on.
    pub fn fences_for_others(&mut self, named: Option<StreamRef>) -> DriverResult<Option<Fences>> {
        if named.is_none() {
            self.want_events();
        }
        if let Some(stream_ref) = self.binding().recordable(named) {
            let order = self.order();
            self.state.cold.binding.refresh_fence(order, stream_ref)?;
        }
        Ok(self.binding().fences_for_others())
    }

    /// Keeps a registered stream from skipping events for a while.
    pub fn want_events(&mut self) {
        let frees = self.context().settings.recorded_frees;
        self.state.cold.binding.want_events(frees);
    }

    pub fn count_free(&mut self) {
        let order = self.order();
        self.state.cold.binding.count_free(order);
    }

    /// Whether freed blocks wait for an event that a registered stream has yet to take.
    pub fn has_unfenced_blocks(&self) -> bool {
        self.binding().registered().is_some()
            && (self.awaiting_event() > 0 || !self.state.cold.deferred.blocks().is_empty())
    }

    /// Asks a registered stream whether its work has finished, if no event tells. If so, what it has freed needs none.
    pub fn query_stream(&mut self) -> DriverResult<()> {
        let (order, binding) = (self.order(), self.binding());
        if let Some(stream_ref) = binding.registered().filter(|_| binding.scope().is_none())
            && (binding.is_stale() || self.has_unfenced_blocks())
            && order.if_uncaptured(stream_ref, || order.device().is_finished(stream_ref.handle))?
                == Some(true)
        {
            let cold = &mut *self.state.cold;
            cold.binding.note_finished();
            cold.holds.pass_on(order, || Next::Nothing);
            let deferred = cold.deferred.take();
            self.unpark(&deferred);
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

    /// Records the events that the stream has skipped, with the handle that the call brought.
    pub fn refresh_fence(&mut self, stream_ref: StreamRef) -> DriverResult<()> {
        self.fence_deferred(Some(stream_ref));
        self.fences_for_others(Some(stream_ref)).map(drop)
    }

    /// Notes that free memory may have seen the stream's newest work, or is safe only because the stream waits.
    pub fn touch(&mut self, at_hand: Option<StreamRef>) {
        let order = self.order();
        self.state.cold.binding.touch(order, at_hand);
    }
}
