//! The work whose order a graph keeps: that of one stream in one capture.

use super::Hold;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CapturedStream {
    /// The number of the hold that keeps its memory.
    hold: u64,
    /// The driver's id, or one of the two constants.
    capture: u64,
    stream: u64,
}

impl CapturedStream {
    /// For a graph's own hold, which has only one capture.
    pub const THE_GRAPHS_CAPTURE: u64 = u64::MAX - 1;
    /// For a shared scope, whose graphs never run at the same time.
    pub const ANY_CAPTURE: u64 = u64::MAX;

    pub fn new(hold: &Hold, capture: u64, stream_id: u64) -> Self {
        Self { hold: hold.graph_number(), capture, stream: stream_id }
    }

    pub fn is_held_by(&self, hold: &Hold) -> bool {
        self.hold == hold.graph_number()
    }

    pub fn is_on(&self, stream_id: u64) -> bool {
        self.stream == stream_id
    }

    pub fn is_shared(&self) -> bool {
        self.capture == Self::ANY_CAPTURE
    }
}
