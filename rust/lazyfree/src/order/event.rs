//! One event of the driver, which threads take turns on. Only a stream's wait for it may overlap a thread's.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::events::Events;
use crate::device::DriverResult;

pub(super) struct Event {
    events: Arc<Events>,
    serial: u64,
    handle: u64,
    /// How many threads block on the event. It is held during any other call on the event.
    sleepers: Mutex<usize>,
    /// Held by the one sleeper that is in the driver.
    sleeping: Mutex<()>,
}

impl Event {
    /// An event that has to be recorded before anything else is done with it.
    pub fn new(events: &Arc<Events>) -> DriverResult<Arc<Self>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Ok(Arc::new(Self {
            serial: SERIAL.fetch_add(1, Relaxed),
            events: Arc::clone(events),
            handle: events.take()?,
            sleepers: Mutex::new(0),
            sleeping: Mutex::new(()),
        }))
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Has the turn, unless another thread uses the event. That one may be blocked, and the caller hold a lock.
    fn if_unused(&self) -> Option<MutexGuard<'_, usize>> {
        self.sleepers.try_lock().filter(|sleepers| **sleepers == 0)
    }

    /// Records the event, unless another thread uses it. Returns whether it did.
    pub fn record(&self, stream: u64) -> DriverResult<bool> {
        let Some(_turn) = self.if_unused() else { return Ok(false) };
        self.events.device.record(self.handle, stream).map(|()| true)
    }

    pub fn wait_on_stream(&self, stream: u64) -> DriverResult<()> {
        let _turn = self.sleepers.lock();
        self.events.device.wait_on_stream(self.handle, stream)
    }

    pub fn wait_on_host(&self) -> DriverResult<()> {
        *self.sleepers.lock() += 1;
        let _first = self.sleeping.lock();
        let outcome = self.events.device.wait_on_host(self.handle);
        *self.sleepers.lock() -= 1;
        outcome
    }

    /// While another thread uses it, it counts as not done.
    pub fn is_done(&self) -> DriverResult<bool> {
        let Some(_turn) = self.if_unused() else { return Ok(false) };
        self.events.device.is_done(self.handle)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.events.give_back(self.handle);
    }
}
