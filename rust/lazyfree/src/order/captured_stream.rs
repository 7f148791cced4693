//! The work whose order a graph keeps: that of one stream in one capture.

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

    pub(super) fn new(hold: u64, capture: u64, stream: u64) -> Self {
        Self { hold, capture, stream }
    }

    pub(super) fn hold(&self) -> u64 {
        self.hold
    }

    pub fn is_on(&self, stream_id: u64) -> bool {
        self.stream == stream_id
    }

    pub fn is_shared(&self) -> bool {
        self.capture == Self::ANY_CAPTURE
    }
}
