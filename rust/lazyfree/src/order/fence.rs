//! Points in the GPU's queued work, and sets of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::events::Events;
use crate::device::DriverResult;

/// Stands for the stream of a fence that follows all of them.
pub(super) const ALL_STREAMS: u64 = u64::MAX - 1;

/// Threads take turns on an event. Only a stream's wait for it may overlap a thread's.
pub(super) struct Event {
    events: Arc<Events>,
    serial: u64,
    /// Set once the event has been recorded.
    handle: OnceLock<u64>,
    /// Held during such a call. It counts the threads that block on the event.
    sleepers: Mutex<usize>,
    /// Held by the one of those that is in the driver.
    sleeping: Mutex<()>,
}

impl Event {
    pub fn new(events: &Arc<Events>) -> Arc<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self {
            serial: SERIAL.fetch_add(1, Relaxed),
            events: Arc::clone(events),
            handle: OnceLock::new(),
            sleepers: Mutex::new(0),
            sleeping: Mutex::new(()),
        })
    }

    /// Records the event for the first time.
    pub fn record(&self, record: impl FnOnce(u64) -> DriverResult<()>) -> DriverResult<()> {
        let handle = self.events.take()?;
        record(handle).inspect_err(|_| self.events.device.destroy_event(handle))?;
        self.handle.get_or_init(|| handle);
        Ok(())
    }

    /// Has the turn, unless another thread uses the event. That one may be blocked, and the caller hold a lock.
    fn if_unused(&self) -> Option<MutexGuard<'_, usize>> {
        self.sleepers.try_lock().filter(|sleepers| **sleepers == 0)
    }

    /// Records it again, unless another thread uses it. Returns whether it did.
    pub fn move_up(&self, stream: u64) -> DriverResult<bool> {
        self.if_unused()
            .map_or(Ok(false), |_turn| self.events.device.record(self.handle(), stream).map(|()| true))
    }

    pub fn wait_on_stream(&self, stream: u64) -> DriverResult<()> {
        let _turn = self.sleepers.lock();
        self.events.device.wait_on_stream(self.handle(), stream)
    }

    pub fn wait_on_host(&self) -> DriverResult<()> {
        *self.sleepers.lock() += 1;
        let _first = self.sleeping.lock();
        let outcome = self.events.device.wait_on_host(self.handle());
        *self.sleepers.lock() -= 1;
        outcome
    }

    /// While another thread uses it, it counts as not done.
    fn is_done(&self) -> DriverResult<bool> {
        self.handle
            .get()
            .zip(self.if_unused())
            .map_or(Ok(false), |(&handle, _turn)| self.events.device.is_done(handle))
    }

    fn handle(&self) -> u64 {
        *self.handle.get().expect("a fence is sealed before anything waits for it")
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.handle.get().inspect(|&&handle| self.events.give_back(handle));
    }
}

/// A point in the GPU's queued work. It outlives the stream that it was recorded on.
///
/// One that follows the whole device is only a promise until [`Order::seal`](super::Order::seal).
#[derive(Clone)]
pub struct Fence {
    pub(super) event: Arc<Event>,
    /// The id of a stream whose later work follows this fence without a wait.
    pub(super) stream: u64,
}

impl Fence {
    fn key(&self) -> (u64, u64) {
        (self.event.serial, self.stream)
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.event) > 1
    }

    pub fn is_recorded(&self) -> bool {
        self.event.handle.get().is_some()
    }

    /// Whether a stream can be put behind this fence without a seal.
    pub fn is_usable_by(&self, stream_id: u64) -> bool {
        self.is_recorded() || self.stream == stream_id
    }

    pub fn is_done(&self) -> DriverResult<bool> {
        self.event.is_done()
    }
}

impl PartialEq for Fence {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

/// What the next user of some memory must wait for, each fence once, the oldest event first.
#[derive(Clone, Default, PartialEq)]
pub struct Fences(Vec<Fence>);

impl Fences {
    /// A set that lasts is not searched for fences that are done while it is shorter than this.
    const FEW: usize = 16;

    pub fn add(&mut self, fence: &Fence) {
        if let Err(position) = self.0.binary_search_by_key(&fence.key(), Fence::key) {
            self.0.insert(position, fence.clone());
        }
    }

    pub fn add_all(&mut self, others: &Self) {
        others.iter().for_each(|fence| self.add(fence));
    }

    /// Like `add_all`, for a set that lasts. Whenever it is full, it drops the fences that are done.
    pub fn accumulate(&mut self, others: &Self) {
        if self.0.len() >= Self::FEW && self.0.len() + others.0.len() > self.0.capacity() {
            self.drop_done();
            self.0.reserve(self.0.len());
        }
        self.add_all(others);
    }

    pub fn drop_done(&mut self) {
        self.0.retain(|fence| fence.is_done() != Ok(true));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fence> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn are_recorded(&self) -> bool {
        self.iter().all(Fence::is_recorded)
    }

    pub fn are_done(&self) -> DriverResult<bool> {
        self.iter().try_fold(true, |done, fence| Ok(done && fence.is_done()?))
    }
}

impl From<Fence> for Fences {
    fn from(fence: Fence) -> Self {
        Self(vec![fence])
    }
}
