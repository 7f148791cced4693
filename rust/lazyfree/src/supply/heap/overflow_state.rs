//! What the shared state remembers of the overflow.

use super::tuning;

#[derive(Default)]
pub struct OverflowState {
    frontier: u64,
    is_growing: bool,
    has_grown: bool,
    /// Since it last paused: the bytes that it has given back and not created again, and those that it has.
    returned: u64,
    recreated: u64,
    /// Whether it has served a request since the last tick.
    is_active: bool,
}

impl OverflowState {
    /// Where its memory for blocks last grew.
    pub fn frontier(&self) -> u64 {
        self.frontier
    }

    pub fn set_frontier(&mut self, frontier: u64) {
        self.frontier = frontier;
    }

    pub fn is_growing(&self) -> bool {
        self.is_growing
    }

    pub fn set_growing(&mut self, is_growing: bool) {
        self.is_growing = is_growing;
    }

    pub fn note_reuse(&mut self) {
        self.is_active = true;
    }

    /// Returns whether it is the first.
    pub fn note_growth(&mut self, bytes: u64) -> bool {
        let again = bytes.min(self.returned);
        (self.returned, self.recreated, self.is_active) =
            (self.returned - again, self.recreated + again, true);
        !std::mem::replace(&mut self.has_grown, true)
    }

    /// What goes back in a pause says nothing about the job's steps.
    pub fn note_return(&mut self, bytes: u64) {
        self.returned += if self.is_active { bytes } else { 0 };
    }

    /// Whether the job overflows again and again, and so would spend its time on creating pages.
    pub fn keeps_pages(&self) -> bool {
        self.recreated >= tuning::RECREATED_HOST_BYTES
    }

    /// Counts a tick of the idle timeout.
    pub fn tick(&mut self) {
        if !std::mem::take(&mut self.is_active) {
            (self.returned, self.recreated) = (0, 0);
        }
    }
}
