//! Putting a new user of some memory behind the work of its old ones.
//!
//! Only a call that uses a stream records an event on it. The driver can crash if a record meets the end of a capture
//! that another thread makes, and no question beforehand rules that out. The default stream cannot be captured, so any
//! call may record there.

mod captured_stream;
mod event;
mod events;
mod fence;
mod graphs;
mod hold;
mod holds;
mod scope;

use std::cell::Cell;
use std::sync::Arc;

pub use captured_stream::CapturedStream;
use event::Event;
use events::Events;
pub use fence::{Fence, Fences};
use graphs::Graphs;
pub use hold::{Hold, Next, Parked};
use holds::HeldBlocks;
pub use holds::ReleasedScratch;
pub use scope::Scope;

use crate::device::{Device, DriverResult, LEGACY};
use crate::text::Name;

/// The id of the legacy default stream.
pub const LEGACY_ID: u64 = u64::MAX;

thread_local!(static IS_CAPTURING: Cell<bool> = const { Cell::new(false) });

/// Whether the last stream that this thread asked for its graph was being captured.
pub fn is_capturing_thread() -> bool {
    IS_CAPTURING.get()
}

/// A stream whose handle is valid for now.
#[derive(Clone, Copy)]
pub struct StreamRef {
    pub id: u64,
    pub handle: u64,
}

impl StreamRef {
    pub const LEGACY: Self = Self { id: LEGACY_ID, handle: LEGACY };
}

/// While one lasts, no registered stream begins to skip the events of its frees.
pub struct KeepRecording {
    _counted: Arc<()>,
}

/// One pool's way to the events of its device.
pub struct Order {
    pool: Name,
    device: Arc<dyn Device>,
    events: Arc<Events>,
    host_visible: bool,
    graphs: Graphs,
    held: HeldBlocks,
    /// Each `KeepRecording` has a reference.
    keep_recording: Arc<()>,
}

impl Order {
    pub fn new(pool: Name, device: Arc<dyn Device>, host_visible: bool) -> Self {
        let events = Arc::new(Events::new(Arc::clone(&device)));
        let (graphs, held, keep_recording) = Default::default();
        Self { pool, device, events, host_visible, graphs, held, keep_recording }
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

    /// For a call that waits for the whole device, and must find the memory that it has waited for still fit to take.
    pub fn keep_recording(&self) -> KeepRecording {
        KeepRecording { _counted: Arc::clone(&self.keep_recording) }
    }

    pub fn must_keep_recording(&self) -> bool {
        Arc::strong_count(&self.keep_recording) > 1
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
        if stream_ref.handle == LEGACY {
            return Ok(None);
        }
        IS_CAPTURING.set(self.may_be_capturing(stream_ref.handle));
        if !IS_CAPTURING.get() {
            return Ok(None);
        }
        let Some(capture) = self.device.capture_of(stream_ref.handle)? else { return Ok(None) };
        let (hold, watched) = self.graphs.hold(&*self.device, capture, stream_ref.id);
        if let Err(error) = watched {
            log::debug!("{}: a graph may keep its memory until the pool is closed: {error}", self.pool);
        }
        Ok(Some(hold))
    }

    /// The hold of the graphs that the pool could not ask for. It lasts as long as the pool.
    pub fn unknown_graph(&self) -> Hold {
        self.graphs.unknown()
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
        if let Some(fence) = earlier.filter(|fence| fence.stream == stream_ref.id)
            && fence.event.record(stream_ref.handle)?
        {
            return Ok(fence);
        }
        let event = Event::new(&self.events)?;
        event.record(stream_ref.handle)?;
        Ok(Fence { event, stream: stream_ref.id })
    }

    /// Like `after`, for a stream that may be capturing. `None` if it is.
    pub fn try_after(&self, stream_ref: StreamRef, earlier: Option<Fence>) -> DriverResult<Option<Fence>> {
        self.if_uncaptured(stream_ref, || self.after(stream_ref, earlier))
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
