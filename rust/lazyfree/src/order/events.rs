//! The driver's events. A few are kept for reuse, since making one costs more than recording it.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::device::{Device, DriverResult};

const SPARES: usize = 64;

/// The driver can crash if an event of a capture is destroyed just as that capture ends. So an event that may be one
/// stays until this many more have been discarded, by when its capture is long over.
const DISCARDS_KEPT: usize = 256;

#[derive(Default)]
struct Unused {
    spare: Vec<u64>,
    discarded: VecDeque<u64>,
}

pub(super) struct Events {
    pub device: Arc<dyn Device>,
    /// `None` once the pool has closed.
    unused: Mutex<Option<Unused>>,
}

impl Events {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { device, unused: Mutex::new(Some(Unused::default())) }
    }

    /// An event that has to be recorded before anything else is done with it.
    pub fn take(&self) -> DriverResult<u64> {
        let spare = self.unused.lock().as_mut().and_then(|unused| unused.spare.pop());
        spare.map_or_else(|| self.device.create_event(), Ok)
    }

    /// Streams may still wait for it: a wait keeps to the record that it began with.
    pub fn give_back(&self, event: u64) {
        let has_room = |unused: &&mut Unused| unused.spare.len() < SPARES;
        let kept = self.unused.lock().as_mut().filter(has_room).map(|unused| unused.spare.push(event));
        if kept.is_none() {
            self.device.destroy_event(event);
        }
    }

    /// For an event that may have been recorded in a capture.
    pub fn discard(&self, event: u64) {
        let oldest = self.unused.lock().as_mut().map_or(Some(event), |Unused { discarded, .. }| {
            discarded.push_back(event);
            (discarded.len() > DISCARDS_KEPT).then(|| discarded.pop_front())?
        });
        oldest.into_iter().for_each(|event| self.device.destroy_event(event));
    }

    pub fn close(&self) {
        let Unused { spare, discarded } = self.unused.lock().take().unwrap_or_default();
        spare.into_iter().chain(discarded).for_each(|event| self.device.destroy_event(event));
    }
}
