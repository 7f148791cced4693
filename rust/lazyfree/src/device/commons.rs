//! What the pools of one device have in common, because it belongs to the device's context.

use parking_lot::Mutex;

use super::gate::{CaptureGate, Quiet};
use super::{Device, DriverResult};
use crate::text::Name;

/// Returns a closed pool's memory to the driver. It can be repeated after a failure.
pub type Cleanup = Box<dyn FnMut(&Quiet<'_>) -> DriverResult<()> + Send>;

#[derive(Default)]
struct Thresholds {
    /// What the driver's pool had before anyone wished for one.
    original: u64,
    wishes: Vec<u64>,
}

#[derive(Default)]
pub struct Commons {
    /// The open capture scopes of all pools.
    captures: CaptureGate,
    /// Those among them with a blocking stream, whose capture any work on the default stream would break.
    blocking_captures: CaptureGate,
    thresholds: Mutex<Thresholds>,
    postponed: Mutex<Vec<(Name, Cleanup)>>,
}

impl Commons {
    pub fn captures(&self) -> &CaptureGate {
        &self.captures
    }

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

    /// Returns memory now, or else as soon as captures and the driver allow. A warning names the owner.
    pub fn dispose(&self, owner: Name, cleanup: Cleanup) {
        if let Some(quiet) = self.captures.outside_captures() {
            return self.attempt(owner, cleanup, &quiet);
        }
        self.postponed.lock().push((owner, cleanup));
        // The last scope may have ended in between.
        self.clean_up();
    }

    /// Returns the memory that closed pools could not, unless that would break a capture.
    pub fn clean_up(&self) {
        if let Some(quiet) = self.captures.outside_captures() {
            let postponed = std::mem::take(&mut *self.postponed.lock());
            postponed.into_iter().for_each(|(owner, cleanup)| self.attempt(owner, cleanup, &quiet));
        }
    }

    fn attempt(&self, owner: Name, mut cleanup: Cleanup, quiet: &Quiet<'_>) {
        // A call that failed once may succeed.
        let Err(error) = cleanup(quiet).or_else(|_| cleanup(quiet)) else { return };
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
