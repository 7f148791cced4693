//! Who uses a live block, besides its own stream.

use crate::order::{CapturedStream, Hold};

/// A block that outlives many streams must not remember them all. Past this many it waits for the device.
const KNOWN_STREAMS: usize = 32;

#[derive(Default)]
pub struct Users {
    /// Their ids.
    pub streams: Vec<u64>,
    /// Whether there were too many streams to know.
    pub any_stream: bool,
    pub holds: Vec<Hold>,
    /// Whether work may be queued on it on a stream that was not declared.
    pub unknown_work: bool,
    /// The hold of the capture that it was allocated in, if no earlier work was pending on its memory.
    pub origin: Option<Hold>,
    /// The capture that it was allocated in, if that may reuse it.
    pub captured_on: Option<CapturedStream>,
}

impl Users {
    pub fn add_stream(&mut self, id: u64) {
        if !self.any_stream && !self.streams.contains(&id) {
            self.streams.push(id);
            if self.streams.len() > KNOWN_STREAMS {
                (self.streams, self.any_stream) = (Vec::new(), true);
            }
        }
    }

    pub fn add_hold(&mut self, hold: Option<&Hold>) {
        let Some(hold) = hold.filter(|&hold| self.holds.last() != Some(hold)) else { return };
        // Ended holds go only when the list is full, so that a block of many graphs costs each one little.
        if self.holds.len() == self.holds.capacity() {
            self.holds.retain(|other| other != hold);
            self.drop_ended_holds();
            self.holds.reserve(self.holds.len());
        }
        self.holds.push(hold.clone());
    }

    /// Those that a part of the block waits for, which goes while the block stays live.
    pub fn of_part(&self) -> Self {
        let holds = self.holds.iter().filter(|hold| !hold.is_over()).cloned().collect();
        Self { streams: self.streams.clone(), holds, origin: None, captured_on: None, ..*self }
    }

    pub fn drop_ended_holds(&mut self) {
        self.holds.retain(|hold| !hold.is_over());
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty() && !self.any_stream && self.holds.is_empty() && !self.unknown_work
    }
}
