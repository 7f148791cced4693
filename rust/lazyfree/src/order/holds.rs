//! The freed blocks of one pool that wait for a hold, from their free until their arena has them back.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Held, Hold, Next, Parked};

#[derive(Default)]
pub struct HeldBlocks {
    bytes: AtomicU64,
    /// Holds end under an arena's lock, so their blocks wait here for a caller that has none.
    released: Mutex<Vec<Parked>>,
    /// For the blocks whose work only a wait for the whole device covers.
    device: Mutex<Hold>,
}

impl HeldBlocks {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// Gives the block back if none of its holds is active.
    #[must_use]
    pub fn add(&self, held: Held) -> Option<Parked> {
        self.bytes.fetch_add(held.block.size, Relaxed);
        held.lodge().inspect(|block| _ = self.bytes.fetch_sub(block.size, Relaxed))
    }

    /// Like `add`, for a caller that cannot park the block.
    pub fn add_or_release(&self, held: Held) {
        self.bytes.fetch_add(held.block.size, Relaxed);
        let released = held.lodge();
        self.released.lock().extend(released);
    }

    pub fn end(&self, hold: &Hold, next: Next) {
        let released = hold.end(next);
        if !released.is_empty() {
            self.released.lock().extend(released);
        }
    }

    /// The blocks whose holds have all ended.
    #[must_use]
    pub fn take_released(&self) -> Vec<Parked> {
        let released = std::mem::take(&mut *self.released.lock());
        if !released.is_empty() {
            self.bytes.fetch_sub(released.iter().map(|block| block.size).sum(), Relaxed);
        }
        released
    }

    /// The hold that ends after the next wait for the whole device.
    pub fn device_hold(&self) -> Hold {
        self.device.lock().clone()
    }

    pub fn awaiting_device(&self) -> usize {
        self.device.lock().blocks()
    }

    /// Precedes a wait for the whole device, and gives the hold that it will end, if any block has that.
    pub fn take_device_hold(&self) -> Option<Hold> {
        let mut hold = self.device.lock();
        hold.is_used().then(|| std::mem::take(&mut *hold))
    }
}
