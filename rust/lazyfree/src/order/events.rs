//! The driver's events. A few are kept for reuse, since making one costs more than recording it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::device::{Device, DriverResult};

const SPARES: usize = 64;

pub(super) struct Events {
    pub device: Arc<dyn Device>,
    /// `None` once the pool has closed.
    spare: Mutex<Option<Vec<u64>>>,
}

impl Events {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { device, spare: Mutex::new(Some(Vec::new())) }
    }

    /// An event that has to be recorded before anything else is done with it.
    pub fn take(&self) -> DriverResult<u64> {
        let spare = self.spare.lock().as_mut().and_then(Vec::pop);
        spare.map_or_else(|| self.device.create_event(), Ok)
    }

    /// Streams may still wait for it: a wait keeps to the record that it began with.
    pub fn give_back(&self, event: u64) {
        let kept = self.spare.lock().as_mut().filter(|it| it.len() < SPARES).map(|it| it.push(event));
        if kept.is_none() {
            self.device.destroy_event(event);
        }
    }

    pub fn close(&self) {
        let spare = self.spare.lock().take();
        spare.into_iter().flatten().for_each(|event| self.device.destroy_event(event));
    }
}
