//! What a locked arena does about captures, and about a stream that cannot be asked or take an event.

use super::Locked;
use super::stream_order::StreamOrder;
use crate::arena::Users;
use crate::device::DriverResult;
use crate::order::{Fences, Hold, Next, StreamRef};

impl Locked<'_> {
    /// The hold of the scope that is open on the stream, or of the graph that it was last seen in.
    pub fn hold(&self) -> Option<Hold> {
        let scope = self.binding().scope().map(|scope| scope.hold());
        scope.or(self.state.cold.holds.graph()).cloned()
    }

    /// Whether what the stream gets now is for a graph.
    pub fn is_captured(&self) -> bool {
        self.binding().scope().is_some() || self.state.cold.holds.graph().is_some()
    }

    pub fn awaiting_event(&self) -> usize {
        self.state.cold.holds.awaiting_event()
    }
}

impl StreamOrder<'_, '_> {
    /// Asks whether a registered stream is being captured. A scope has said so already.
    pub fn ask(&mut self) -> DriverResult<()> {
        if let Some(stream_ref) = self.binding().registered().filter(|_| self.binding().scope().is_none()) {
            let graph = self.order().graph_on(stream_ref)?;
            self.note_answer(stream_ref, graph);
        }
        Ok(())
    }

    /// Like `ask`, if any block or gate waits for the answer.
    pub fn catch_up(&mut self) {
        if !self.state.cold.holds.is_empty()
            && let Err(error) = self.ask()
        {
            log::debug!("{}: freed blocks will be taken back later: {error}", self.order().pool());
        }
    }

    /// Takes the graph that the stream is being captured into, if any. The handle is valid.
    pub fn note_answer(&mut self, stream_ref: StreamRef, graph: Option<Hold>) {
        let (order, is_raw) = (self.order(), self.binding().registered().is_none());
        let was = self.state.cold.holds.graph().cloned();
        self.state.cold.holds.note_answer(order, graph.clone());
        match graph {
            None => self.record_awaited_event(stream_ref),
            Some(graph) if was.as_ref() != Some(&graph) => {
                if is_raw && !self.state.cold.deferred.blocks().is_empty() {
                    // These were freed without asking, perhaps in this capture.
                    let holds = [graph, self.state.cold.holds.until_event()];
                    self.hold_deferred(&holds);
                }
                // The graph may be launched on any stream.
                self.state.cold.binding.owe_own_work();
            }
            Some(_) => {}
        }
    }

    /// Records the event that freed blocks have been waiting for. After a failure they go on waiting.
    fn record_awaited_event(&mut self, stream_ref: StreamRef) {
        let (order, cold) = (self.order(), &mut *self.state.cold);
        let is_raw = cold.binding.registered().is_none();
        if cold.holds.awaits_event()
            && let Some(fence) = cold.binding.fence_for_block(order, is_raw.then_some(stream_ref))
        {
            cold.holds.pass_on(order, || Next::Fence(fence));
        }
        if is_raw
            && !cold.deferred.blocks().is_empty()
            && let Ok(fence) = cold.binding.record(order, stream_ref)
        {
            self.release_deferred(fence);
        }
    }

    /// Makes a freed block wait for the stream's work so far, with a fence or with holds. `named` is the stream
    /// that the free is on, which has been asked, and `origin` is as in [`Users`].
    pub fn cover(&mut self, named: Option<StreamRef>, users: &mut Users, fences: &mut Fences) {
        let is_asked = named.is_some() || (self.binding().registered().is_some() && self.ask().is_ok());
        let hold = self.hold();
        users.add_hold(hold.as_ref());
        // A scope waits for the device before it lets go. And outside its graph, no stream has had a block that
        // was allocated and freed in one capture.
        if self.binding().scope().is_some_and(|scope| scope.is_open())
            || (is_asked && hold.is_some() && hold == users.origin)
        {
            return;
        }
        match (is_asked && hold.is_none()).then(|| self.fence_for_block(named)).flatten() {
            Some(fence) => fences.add(&fence),
            None => users.holds.push(self.state.cold.holds.until_event()),
        }
        if !is_asked {
            users.holds.push(self.state.cold.holds.until_asked());
        }
    }

    /// Lets the blocks that need an event on the stream wait for the whole device instead.
    pub fn stop_asking(&mut self) {
        let order = self.order();
        if !self.state.cold.deferred.blocks().is_empty() {
            self.hold_deferred(&[order.held().device_hold()]);
        }
        self.state.cold.holds.pass_on(order, || Next::Hold(order.held().device_hold()));
    }

    /// Precedes a wait for the whole device. Returns whether the free memory needs that wait too.
    pub fn begin_device_wait(&mut self) -> bool {
        self.fence_deferred();
        self.stop_asking();
        !matches!(self.fences_for_others(), Ok(Some(_))) && self.state.cold.binding.begin_device_wait()
    }

    pub fn end_device_wait(&mut self) {
        self.state.cold.binding.end_device_wait();
    }
}
