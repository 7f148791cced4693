//! Putting a new user of some memory behind the work of its old ones.

mod captured_stream;
mod event;
mod events;
mod fence;
mod graphs;
mod hold;
mod holds;
mod scope;

use std::sync::Arc;

pub use captured_stream::CapturedStream;
use event::Event;
pub use event::without_recording;
use events::Events;
pub use fence::{Fence, Fences, LazyFence};
use graphs::Graphs;
pub use hold::{Hold, Next, Parked};
use holds::HeldBlocks;
pub use holds::ReleasedScratch;
pub use scope::Scope;

use crate::device::{Device, DriverResult, LEGACY};
use crate::text::Name;

/// The id of the legacy default stream.
pub const LEGACY_ID: u64 = u64::MAX;

/// A stream whose handle is valid for now.
#[derive(Clone, Copy)]
pub struct StreamRef {
    pub id: u64,
    pub handle: u64,
}

impl StreamRef {
    pub const LEGACY: Self = Self { id: LEGACY_ID, handle: LEGACY };
}

/// One pool's way to the events of its device.
pub struct Order {
    pool: Name,
    device: Arc<dyn Device>,
    events: Arc<Events>,
    host_visible: bool,
    graphs: Graphs,
    held: HeldBlocks,
}

impl Order {
    pub fn new(pool: Name, device: Arc<dyn Device>, host_visible: bool) -> Self {
        let events = Arc::new(Events::new(Arc::clone(&device)));
        Self { pool, device, events, host_visible, graphs: Graphs::default(), held: HeldBlocks::default() }
    }

    /// For the log.
    pub fn pool(&self) -> &Name {
        &self.pool
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn held(&self) -> &HeldBlocks {
        &self.held
    }

    /// Drops the held blocks, whose fences are events too.
    pub fn close(&self) {
        let graphs = self.graphs.take_all().into_iter().map(|graph| graph.hold);
        graphs.chain([self.held.device_hold()]).for_each(|hold| self.held.end(&hold, Next::Nothing));
        drop((self.held.take_released(), self.held.take_released_scratch()));
        self.events.close();
    }

    /// For a handle that the pool has kept, whose stream a reset may have destroyed. It is true after an error too.
    #[inline]
    pub fn may_be_capturing(&self, handle: u64) -> bool {
        self.device.was_reset_or_may_be_capturing(handle)
    }

    /// The hold of the graph that a stream is being captured into, if it is.
    pub fn graph_on(&self, stream_ref: StreamRef) -> DriverResult<Option<Hold>> {
        if stream_ref.handle == LEGACY || !self.may_be_capturing(stream_ref.handle) {
            return Ok(None);
        }
        let Some(capture) = self.device.capture_of(stream_ref.handle)? else { return Ok(None) };
        let (hold, watched) = self.graphs.hold(&*self.device, capture, stream_ref.id);
        if let Err(error) = watched {
            log::debug!("{}: a graph may keep its memory until the pool is closed: {error}", self.pool);
        }
        Ok(Some(hold))
    }

    pub fn has_graphs(&self) -> bool {
        !self.graphs.is_empty()
    }

    /// Ends the holds of the graphs that are gone, and gives the ids of the streams that they were captured on.
    pub fn release_graphs(&self) -> Vec<u64> {
        let gone = self.graphs.take_gone();
        gone.iter().for_each(|graph| self.held.end(&graph.hold, Next::Nothing));
        gone.into_iter().flat_map(|graph| graph.streams).collect()
    }

    /// Runs a call that queues something on a stream, unless that would join or break a capture. The default
    /// stream is barred while a scope is open on a blocking stream, whose capture may begin at any moment.
    pub fn if_uncaptured<T>(
        &self,
        stream_ref: StreamRef,
        call: impl FnOnce() -> DriverResult<T>,
    ) -> DriverResult<Option<T>> {
        let gate = self.device.device_shared().blocking_captures();
        let guard = (stream_ref.handle == LEGACY).then(|| gate.outside_captures());
        if matches!(guard, Some(None)) || self.device.is_capturing(stream_ref.handle)? {
            return Ok(None);
        }
        call().map(Some)
    }

    /// Marks the work queued on the caller's stream. An earlier fence of that stream moves up, for all who have it.
    pub fn after(&self, stream_ref: StreamRef, earlier: Option<Fence>) -> DriverResult<Fence> {
        Ok(self.record(stream_ref, earlier, false)?.expect("a new event is recorded"))
    }

    /// Like `after`, for a stream that another thread may begin to capture at any moment. `None` if it has.
    pub fn after_other(&self, stream_ref: StreamRef, earlier: Option<Fence>) -> DriverResult<Option<Fence>> {
        Ok(self
            .if_uncaptured(stream_ref, || self.record(stream_ref, earlier, stream_ref.handle != LEGACY))?
            .flatten())
    }

    /// Like `after_other`, but with no call on the stream yet. It must be registered, and not the default one.
    pub fn after_lazily(&self, stream_ref: StreamRef) -> DriverResult<LazyFence> {
        Ok(LazyFence(Fence {
            event: Event::new(&self.events, Some(stream_ref.handle))?,
            stream: stream_ref.id,
        }))
    }

    fn record(
        &self,
        stream_ref: StreamRef,
        earlier: Option<Fence>,
        may_begin_capture: bool,
    ) -> DriverResult<Option<Fence>> {
        if let Some(fence) = earlier.filter(|fence| fence.stream == stream_ref.id)
            && fence.event.record(stream_ref.handle, may_begin_capture)?
        {
            return Ok(Some(fence));
        }
        let fence = Fence { event: Event::new(&self.events, None)?, stream: stream_ref.id };
        Ok(fence.event.record(stream_ref.handle, may_begin_capture)?.then_some(fence))
    }

    /// Blocks until the fences are done. Hold no lock.
    pub fn wait_on_host(&self, fences: &Fences) -> DriverResult<()> {
        fences.iter().try_for_each(|fence| fence.event.wait_on_host())
    }

    /// Makes a stream wait on the device, unless it is capturing. Returns whether it did. Hold no lock.
    pub fn wait_on_stream(&self, fences: &Fences, stream_ref: StreamRef) -> DriverResult<bool> {
        let foreign = || fences.iter().filter(|fence| fence.stream != stream_ref.id);
        let wait = || foreign().try_for_each(|fence| fence.event.wait_on_stream(stream_ref.handle));
        Ok(foreign().next().is_none() || self.if_uncaptured(stream_ref, wait)?.is_some())
    }

    /// Makes memory with these fences safe for a stream: on the device if it can, and otherwise by
    /// blocking. Returns whether work may still be pending on the memory. Hold no lock.
    pub fn follow(&self, fences: &Fences, stream_ref: StreamRef, for_graph: bool) -> DriverResult<bool> {
        // No stream orders the host, and a graph may be launched on any stream.
        if self.host_visible || for_graph {
            return self.wait_on_host(fences).map(|()| false);
        }
        if !self.wait_on_stream(fences, stream_ref)? {
            let mut foreign = fences.iter().filter(|fence| fence.stream != stream_ref.id);
            foreign.try_for_each(|fence| fence.event.wait_on_host())?;
        }
        Ok(!fences.is_empty())
    }
}
