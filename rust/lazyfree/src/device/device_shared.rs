//! What the pools of one device have in common, because it belongs to the device's context.

use parking_lot::Mutex;

use super::gate::CaptureGate;
use super::{Device, DriverResult};
use crate::text::Name;

/// Returns a closed pool's memory to the driver. It can be repeated after a failure.
pub type Cleanup = Box<dyn FnMut() -> DriverResult<()> + Send>;

#[derive(Default)]
struct Thresholds {
    /// What the driver's pool had before anyone wished for one.
    original: u64,
    wishes: Vec<u64>,
}

#[derive(Default)]
pub struct DeviceShared {
    /// The open capture scopes of all pools that have a blocking stream, whose capture any work on the default stream would break.
    blocking_captures: CaptureGate,
    thresholds: Mutex<Thresholds>,
    postponed: Mutex<Vec<(Name, Cleanup)>>,
}

impl DeviceShared {
    pub fn blocking_captures(&self) -> &CaptureGate {
        &self.blocking_captures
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

    /// Returns the memory that the driver has refused to take back so far.
    pub fn clean_up(&self) {
        let postponed = std::mem::take(&mut *self.postponed.lock());
        postponed.into_iter().for_each(|(owner, cleanup)| self.dispose(owner, cleanup));
    }

    /// Returns memory now, or else as soon as the driver allows. A warning names the owner.
    pub fn dispose(&self, owner: Name, mut cleanup: Cleanup) {
        // A call that failed once may succeed.
        let Err(error) = cleanup().or_else(|_| cleanup()) else { return };
        crate::repeats::warn(
            owner.as_str(),
            "cleanup",
            format_args!("could not return memory to the driver: {error}"),
        );
        if !error.is_fatal() {
            self.postponed.lock().push((owner, cleanup));
        }
    }
}
