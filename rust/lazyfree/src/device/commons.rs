//! What the pools of one device have in common, because it belongs to the device's context.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use super::{Device, DriverResult, LEGACY};

/// Returns a closed pool's memory to the driver. It can be repeated after a failure.
pub type Cleanup = Box<dyn FnMut() -> DriverResult<()> + Send>;

#[derive(Default)]
struct Thresholds {
    /// What the driver's pool had before anyone wished for one.
    original: u64,
    wishes: Vec<u64>,
}

#[derive(Default)]
pub struct Commons {
    /// Held shared with any pool's ledger, and exclusively to change `open_captures`.
    pub gate: RwLock<()>,
    /// Scopes whose capture has not ended, in all pools.
    pub open_captures: AtomicU32,
    thresholds: Mutex<Thresholds>,
    postponed: Mutex<Vec<Cleanup>>,
}

impl Commons {
    /// While this is so, nothing may wait for the whole device.
    pub fn any_capture(&self) -> bool {
        self.open_captures.load(Relaxed) > 0
    }

    /// Whether work queued on this stream might break a capture that is not its own. That is so for the
    /// default stream while a scope is open, since a blocking stream may begin to capture at any moment.
    pub fn endangers_capture(&self, stream: u64) -> bool {
        stream == LEGACY && self.any_capture()
    }

    /// Asks for a release threshold in the driver's pool. The lowest wish holds.
    pub fn wish_threshold(&self, device: &dyn Device, bytes: u64) -> DriverResult<()> {
        let mut it = self.thresholds.lock();
        let previous = device.swap_release_threshold(it.wishes.iter().copied().fold(bytes, u64::min))?;
        if it.wishes.is_empty() {
            it.original = previous;
        }
        it.wishes.push(bytes);
        Ok(())
    }

    pub fn withdraw_threshold(&self, device: &dyn Device, bytes: u64) -> DriverResult<()> {
        let mut it = self.thresholds.lock();
        let mut wishes = it.wishes.clone();
        wishes.iter().position(|&wish| wish == bytes).map(|position| wishes.swap_remove(position));
        device.swap_release_threshold(wishes.iter().copied().min().unwrap_or(it.original))?;
        it.wishes = wishes;
        Ok(())
    }

    pub fn postpone(&self, cleanup: Cleanup) {
        self.postponed.lock().push(cleanup);
    }

    /// Returns the memory of closed pools, unless that would break a capture. Needs the gate.
    pub fn clean_up(&self) {
        if self.any_capture() {
            return;
        }
        self.postponed.lock().retain_mut(|cleanup| {
            // A call that failed once may succeed.
            let Err(error) = cleanup().or_else(|_| cleanup()) else { return false };
            log::warn!("could not return a closed pool's memory to the driver: {error}");
            !error.is_fatal()
        });
    }
}
