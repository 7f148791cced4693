//! Handing the GPU to others, and taking it back.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Pool;
use super::background::Background;
use crate::Result;
use crate::arena::Noted;
use crate::device::device_shared::Cleanup;
use crate::report::Action;
use crate::supply::Location;
use crate::units::Bytes;

impl Pool {
    /// Waits for the device, moves every live block to host memory at the same address, and returns the
    /// pool's device memory to the driver. Until [`wake`](Self::wake), new blocks lie on the host too. Work
    /// on the blocks still gives the right results, but slowly.
    ///
    /// Start no kernel or copy on the pool's memory during the call, since it may fault. The pool's own
    /// copies wait by themselves.
    ///
    /// If the host lacks room, the call fails with [`Error::OutOfMemory`](crate::Error::OutOfMemory) and no
    /// block has moved.
    pub fn sleep(&self) -> Result<()> {
        self.swap(Location::Asleep, Action::Sleep)
    }

    /// Moves the blocks back to the device. As with [`sleep`](Self::sleep), start no kernel or copy on them
    /// during the call. If the device lacks room, the call fails and the pool stays asleep.
    pub fn wake(&self) -> Result<()> {
        self.swap(Location::Device, Action::Wake)
    }

    /// Whether the pool has gone to sleep, and has not woken since.
    pub fn is_asleep(&self) -> bool {
        self.supply.location() == Location::Asleep
    }

    /// Fails if the pool could never sleep.
    #[doc(hidden)]
    pub fn require_sleep(&self) -> Result<()> {
        self.arenas.require_open()?;
        self.settings.require_host_pages("sleeping", &**self.arenas.order().device())
    }

    fn swap(&self, to: Location, action: Action) -> Result<()> {
        self.require_sleep()?;
        let mut releasing = self.releasing.lock();
        self.supply.repair(&self.arenas)?;
        let from = if to == Location::Device { Location::Asleep } else { Location::Device };
        // A call that failed half way has left pages in both places.
        if self.supply.location() == to && self.supply.bytes_at(from) == 0 {
            return Ok(());
        }
        *releasing = None;
        self.trim()?;
        let replaced = self.supply.swap(&self.arenas, to)?;
        let replaced =
            replaced.map_err(|lack| self.observer.explain_swap(&self.arenas, &self.supply, to, &lack))?;
        self.observer.record(action, Noted::default());
        let place = if to == Location::Device { "device" } else { "host" };
        log::debug!("{}: moved {} to the {place}", self.name(), Bytes(self.supply.bytes_at(to)));
        *releasing = self.release(replaced, from);
        Ok(())
    }

    /// Releasing host pages takes the driver long, so a thread does that after the call.
    fn release(&self, pages: Vec<Cleanup>, location: Location) -> Option<Background> {
        let (device, name) = (Arc::clone(self.arenas.order().device()), self.settings.name.clone());
        let (is_slow, pages) =
            (location != Location::Device && !device.is_simulated(), Arc::new(Mutex::new(pages)));
        let release_next = move || {
            pages.lock().pop().map(|page| device.device_shared().dispose(name.clone(), page)).is_some()
        };
        let background =
            is_slow.then(|| Background::repeat("lazyfree-wake", release_next.clone()).ok()).flatten();
        while background.is_none() && release_next() {}
        background
    }
}
