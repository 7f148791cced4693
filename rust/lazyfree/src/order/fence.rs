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

    pub fn are_done(&self) -> DriverResult<bool> {
        self.iter().try_fold(true, |done, fence| Ok(done && fence.is_done()?))
    }
}

impl From<Fence> for Fences {
    fn from(fence: Fence) -> Self {
        Self(vec![fence])
    }
}
