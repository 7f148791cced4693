//! The frees that have been queued on the driver's pool.
//!
//! The driver trims only what the host has seen finish by synchronising an event, a stream or the context. The last
//! would break captures, so each stream's newest free is marked with an event.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::device::DriverResult;
use crate::order::{Fence, Order, StreamRef};

/// Finished frees are forgotten whenever the number of streams reaches a multiple of this.
const STREAMS_AT_A_TIME: usize = 64;

/// By the id of the stream.
#[derive(Default)]
pub struct AsyncFrees(Mutex<BTreeMap<u64, Fence>>);

impl AsyncFrees {
    /// Follows a free on the caller's stream. After a failure, a trim may leave that block to a later one.
    pub fn note(&self, order: &Order, stream_ref: StreamRef) {
        let mut fences = self.0.lock();
        let earlier = fences.get(&stream_ref.id).cloned();
        let is_new =
            order.after(stream_ref, earlier).is_ok_and(|it| fences.insert(stream_ref.id, it).is_none());
        if is_new && fences.len().is_multiple_of(STREAMS_AT_A_TIME) {
            drop(fences);
            self.observe_finished();
        }
    }

    /// Lets the driver see the frees that have finished. It waits for no work.
    pub fn observe_finished(&self) {
        self.0.lock().retain(|_, fence| fence.is_done() != Ok(true) || fence.wait_on_host().is_err());
    }

    /// Waits for all of them.
    pub fn wait(&self) -> DriverResult<()> {
        let fences: Vec<_> = self.0.lock().values().cloned().collect();
        fences.iter().try_for_each(Fence::wait_on_host)?;
        self.observe_finished();
        Ok(())
    }

    pub fn take(&self) -> Self {
        Self(Mutex::new(std::mem::take(&mut self.0.lock())))
    }
}
