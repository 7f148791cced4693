//! What a locked arena does about captures, and about a stream that cannot be asked or take an event.

use super::Locked;
use super::stream_order::StreamOrder;
use crate::arena::Users;
use crate::device::DriverResult;
use crate::order::{Fences, Hold, Next, StreamRef, is_capturing_thread};
use crate::placement::Class;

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
    /// Asks which graph a registered stream is being captured into, if any. A scope has said so already. The call is on
    /// the stream, since the driver crashes if another thread ends the capture meanwhile.
    pub fn ask(&mut self) -> DriverResult<()> {
        if let Some(stream_ref) = self.binding().registered().filter(|_| self.binding().scope().is_none()) {
            let graph = self.order().graph_on(stream_ref)?;
            self.note_answer(graph);
            if self.binding().is_default() {
                self.record_awaited_events(stream_ref);
            }
        }
        Ok(())
    }

    /// Like `ask`, but only whether there is a capture, which any thread may ask. Its graph counts as the one that the
    /// stream was last seen in, or else as one that is never gone.
    fn ask_from_outside(&mut self) -> DriverResult<()> {
        let (order, binding) = (self.order(), self.binding());
        let Some(stream_ref) =
            binding.registered().filter(|_| binding.scope().is_none() && !binding.is_default())
        else {
            return self.ask();
        };
        let known = self.state.cold.holds.graph().filter(|hold| hold.is_active()).cloned();
        let graph =
            order.may_be_capturing(stream_ref.handle).then(|| known.unwrap_or_else(|| order.unknown_graph()));
        self.note_answer(graph);
        Ok(())
    }

    /// For a call that concerns a block of the stream without naming it. Only the stream's own thread asks for the graph.
    pub fn ask_for_own_block(&mut self) -> DriverResult<()> {
        if self.binding().on_own_thread().is_some() { self.ask() } else { self.ask_for_declared_block() }
    }

    /// For a block that the stream only uses. Only a thread that is capturing asks for the graph.
    pub fn ask_for_declared_block(&mut self) -> DriverResult<()> {
        if is_capturing_thread() { self.ask() } else { self.ask_from_outside() }
    }

    /// For any call, if a block or a gate waits for the answer.
    pub fn catch_up(&mut self) {
        if !self.state.cold.holds.is_empty()
            && let Err(error) = self.ask_from_outside()
        {
            log::debug!("{}: freed blocks will be taken back later: {error}", self.order().pool());
        }
    }

    /// Takes the graph that the stream is being captured into, if any.
    pub fn note_answer(&mut self, graph: Option<Hold>) {
        let (order, is_raw) = (self.order(), self.binding().registered().is_none());
        let was = self.state.cold.holds.graph().cloned();
        self.state.cold.holds.note_answer(order, graph.clone());
        let Some(graph) = graph.filter(|graph| was.as_ref() != Some(graph)) else { return };
        if is_raw && !self.state.cold.deferred.blocks().is_empty() {
            // These were freed without asking, perhaps in this capture.
            let holds = [graph, self.state.cold.holds.until_event()];
            self.hold_deferred(&holds);
        }
        // The graph may be launched on any stream.
        self.state.cold.binding.owe_own_work();
    }

    /// Records the events that others have been waiting for, in a call on the stream, which has just been asked. After a
    /// failure they go on waiting.
    pub fn record_awaited_events(&mut self, stream_ref: StreamRef) {
        if self.binding().registered().is_some() && self.is_captured() {
            return;
        }
        let (order, settings, cold) = (self.order(), &self.context().settings, &mut *self.state.cold);
        cold.binding.note_thread();
        if cold.holds.awaits_event()
            && let Some(fence) = cold.binding.fence_for_block(order, Some(stream_ref))
        {
            cold.holds.pass_on(order, || Next::Fence(fence));
        }
        if cold.awaits_record(settings)
            && let Ok(fence) = cold.binding.record(order, stream_ref)
            && !cold.deferred.blocks().is_empty()
        {
            self.release_deferred(fence);
        }
    }

    /// Records all that a registered stream has put off, before it stops taking events. The call is on the stream.
    pub(super) fn record_all(&mut self) {
        if let Some(stream_ref) = self.binding().registered() {
            self.want_events();
            self.catch_up();
            if !self.order().may_be_capturing(stream_ref.handle) {
                self.record_awaited_events(stream_ref);
            }
        }
    }

    /// Makes a freed block wait for the stream's work so far, with a fence or with holds. `named` is the stream
    /// that the free is on, which has been asked, and `origin` is as in [`Users`].
    pub fn cover(&mut self, named: Option<StreamRef>, users: &mut Users, fences: &mut Fences) {
        let is_asked = named.is_some()
            || (self.binding().registered().is_some() && self.ask_for_declared_block().is_ok());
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

    /// Precedes a wait for the whole device. Returns whether the free memory needs that wait too. A registered stream
    /// that is being captured, or kept from events by another's capture, joins only `as_last_resort`.
    pub fn begin_device_wait(&mut self, as_last_resort: bool) -> bool {
        self.catch_up();
        let is_registered = self.binding().registered().is_some();
        if !as_last_resort && is_registered && (self.is_captured() || self.binding().is_default()) {
            return false;
        }
        self.fence_deferred(None);
        self.stop_asking();
        let has_memory = Class::BOTH.iter().any(|&class| self.blocks().heap(class).capacity() > 0);
        !matches!(self.fences_for_others(None), Ok(Some(_)))
            && (has_memory || !is_registered)
            && self.state.cold.binding.begin_device_wait()
    }

    pub fn end_device_wait(&mut self) {
        self.state.cold.binding.end_device_wait();
    }
}
