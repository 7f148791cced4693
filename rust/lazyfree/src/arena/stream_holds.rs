//! The holds that stand in for a stream while the pool cannot record an event on it.
//!
//! That is so during a capture, and between the calls that name it.

use crate::order::{Hold, Next, Order};

#[derive(Default)]
pub struct StreamHolds {
    /// That of the graph which the stream was being captured into when it was last asked.
    graph: Option<Hold>,
    /// For blocks that were freed since then, perhaps in a capture that the pool has yet to notice.
    until_asked: Option<Hold>,
    /// For blocks that need an event behind the stream's work.
    until_event: Option<Hold>,
}

impl StreamHolds {
    pub fn is_empty(&self) -> bool {
        self.graph.is_none() && self.until_asked.is_none() && self.until_event.is_none()
    }

    pub fn graph(&self) -> Option<&Hold> {
        self.graph.as_ref()
    }

    /// Follows when a scope has taken over from the graph.
    pub fn forget_graph(&mut self) {
        self.graph = None;
    }

    pub fn until_asked(&mut self) -> Hold {
        self.until_asked.get_or_insert_default().clone()
    }

    pub fn until_event(&mut self) -> Hold {
        self.until_event.get_or_insert_default().clone()
    }

    pub fn awaits_event(&self) -> bool {
        self.until_event.is_some()
    }

    /// How many freed blocks wait for an event before anything else.
    pub fn awaiting_event(&self) -> usize {
        self.until_event.as_ref().map_or(0, Hold::blocks)
    }

    /// Takes the driver's answer to whether the stream is being captured.
    pub fn note_answer(&mut self, order: &Order, graph: Option<Hold>) {
        if let Some(hold) = self.until_asked.take() {
            order.held().end(&hold, graph.clone().map_or(Next::Nothing, Next::Hold));
        }
        self.graph = graph;
    }

    /// Lets the blocks that need an event wait for this instead.
    pub fn pass_on(&mut self, order: &Order, next: impl FnOnce() -> Next) {
        self.until_asked.take().inspect(|hold| order.held().end(hold, Next::Nothing));
        self.until_event.take().inspect(|hold| order.held().end(hold, next()));
    }
}
