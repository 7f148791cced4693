//! The driver's events. A few are kept for reuse, since making one costs more than recording it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::device::{Device, DriverResult};

const SPARES: usize = 64;

/// The driver can crash if an event of a capture is destroyed just as that capture ends. So an event that may be one
/// stays until this many more have been discarded, by when its capture is long over.
const DISCARDS_KEPT: usize = 256;

/// Why an event is discarded. Each kind has a queue, so that many of the first cannot hurry one of the second.
#[derive(Clone, Copy)]
pub enum Doubt {
    SlowRecord,
    Lost,
}

/// After this many slow records in a row, the host is taken to have no others, as under a profiler.
const SLOW_RECORDS: u32 = 64;

#[derive(Default)]
struct Unused {
    spare: Vec<u64>,
    discarded: [VecDeque<u64>; 2],
}

pub(super) struct Events {
    pub device: Arc<dyn Device>,
    /// `None` once the pool has closed.
    unused: Mutex<Option<Unused>>,
    slow_records: AtomicU32,
}

impl Events {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self { device, unused: Mutex::new(Some(Unused::default())), slow_records: AtomicU32::new(0) }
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

    /// Notes how long a record took, and says whether that was unusual, and long enough to hide a capture.
    pub fn is_suspect(&self, took: std::time::Duration) -> bool {
        let is_slow = took >= self.device.shortest_capture();
        let before = self.slow_records.load(Relaxed);
        let now = if is_slow { SLOW_RECORDS.min(before + 1) } else { 0 };
        if now != before {
            self.slow_records.store(now, Relaxed);
        }
        is_slow && now < SLOW_RECORDS
    }

    /// For an event that may have been recorded in a capture.
    pub fn discard(&self, event: u64, doubt: Doubt) {
        let oldest = self.unused.lock().as_mut().map_or(Some(event), |Unused { discarded, .. }| {
            let discarded = &mut discarded[doubt as usize];
            discarded.push_back(event);
            (discarded.len() > DISCARDS_KEPT).then(|| discarded.pop_front())?
        });
        oldest.into_iter().for_each(|event| self.device.destroy_event(event));
    }

    pub fn close(&self) {
        let Unused { spare, discarded } = self.unused.lock().take().unwrap_or_default();
        spare
            .into_iter()
            .chain(discarded.into_iter().flatten())
            .for_each(|event| self.device.destroy_event(event));
    }
}
