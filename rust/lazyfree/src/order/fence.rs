//! Points in the GPU's queued work, and sets of them.

use std::sync::Arc;

use super::event::Event;
use crate::device::DriverResult;

/// A point in the GPU's queued work. It outlives the stream that it was recorded on.
#[derive(Clone)]
pub struct Fence {
    pub(super) event: Arc<Event>,
    /// The id of a stream whose later work follows this fence without a wait.
    pub(super) stream: u64,
}

impl Fence {
    fn key(&self) -> (u64, u64) {
        (self.event.serial(), self.stream)
    }

    pub fn stream(&self) -> u64 {
        self.stream
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.event) > 1
    }

    pub fn is_done(&self) -> DriverResult<bool> {
        self.event.is_done()
    }

    /// Blocks until it is done. Hold no lock.
    pub fn wait_on_host(&self) -> DriverResult<()> {
        self.event.wait_on_host()
    }
}

impl PartialEq for Fence {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

/// A fence that a registered stream's frees share until somebody needs it, and only then is recorded.
/// The stream's handle is not used once this has been dropped.
pub struct LazyFence(pub(super) Fence);

impl LazyFence {
    /// The fence, unless it has been recorded and so may miss the stream's newest work.
    pub fn share(&self) -> Option<Fence> {
        self.0.event.is_lazy().then(|| self.0.clone())
    }

    /// Whether anything waits for it to be recorded.
    pub fn is_awaited(&self) -> bool {
        self.0.is_shared() && self.0.event.is_lazy()
    }

    /// Follows when its stream has no work left.
    pub fn finish(&self) {
        self.0.event.finish_if_lazy();
    }

    /// Records it, if anything waits for it and the stream takes an event now.
    pub fn record(&self) {
        if self.0.is_shared() {
            self.0.event.ensure_recorded();
        }
    }
}

impl Drop for LazyFence {
    fn drop(&mut self) {
        self.0.event.abandon();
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

    /// Records the lazy ones. Returns false if a wait for them would be one for the whole device.
    pub fn ensure_recorded(&self) -> bool {
        self.iter().all(|fence| fence.event.ensure_recorded())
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
