//! Putting a new user of some memory behind the work of its old ones.

mod events;
mod fence;
mod hold;

use std::sync::{Arc, Weak};

use events::Events;
use fence::{ALL_STREAMS, Event};
pub use fence::{Fence, Fences};
pub use hold::{Capture, Held, Hold};
use parking_lot::Mutex;

use crate::device::gate::CaptureGate;
pub use crate::device::gate::Quiet;
use crate::device::{Device, DriverResult, LEGACY};
use crate::text::Name;
use crate::{Error, Result};

/// The id of the legacy default stream.
pub const LEGACY_ID: u64 = u64::MAX;

/// A stream whose handle is valid for now.
#[derive(Clone, Copy)]
pub struct Lane {
    pub id: u64,
    pub handle: u64,
}

impl Lane {
    pub const LEGACY: Self = Self { id: LEGACY_ID, handle: LEGACY };
}

/// One pool's way to the events of its device.
pub struct Order {
    pool: Name,
    device: Arc<dyn Device>,
    events: Arc<Events>,
    host_visible: bool,
    /// The events behind the whole device that are promised, and not yet recorded.
    promised: Mutex<Vec<Weak<Event>>>,
    sealing: Mutex<()>,
}

impl Order {
    pub fn new(pool: Name, device: Arc<dyn Device>, host_visible: bool) -> Self {
        let events = Arc::new(Events::new(Arc::clone(&device)));
        Self { pool, device, events, host_visible, promised: Mutex::default(), sealing: Mutex::default() }
    }

    /// For the log.
    pub fn pool(&self) -> &Name {
        &self.pool
    }

    pub fn device(&self) -> &Arc<dyn Device> {
        &self.device
    }

    pub fn close(&self) {
        self.events.close();
    }

    pub fn outside_captures(&self) -> Option<Quiet<'_>> {
        self.device.commons().captures().outside_captures()
    }

    /// Runs a call that queues something on a stream, unless that would join or break a capture. The
    /// default stream is barred while any scope is open, as a blocking stream may begin at any moment.
    pub fn if_uncaptured<T>(
        &self,
        lane: Lane,
        call: impl FnOnce() -> DriverResult<T>,
    ) -> DriverResult<Option<T>> {
        self.unless_barred(self.device.commons().captures(), lane, call)
    }

    /// Like `if_uncaptured`, but only the scopes that do have a blocking stream bar the default one.
    pub fn if_harmless<T>(
        &self,
        lane: Lane,
        call: impl FnOnce() -> DriverResult<T>,
    ) -> DriverResult<Option<T>> {
        self.unless_barred(self.device.commons().blocking_captures(), lane, call)
    }

    fn unless_barred<T>(
        &self,
        gate: &CaptureGate,
        lane: Lane,
        call: impl FnOnce() -> DriverResult<T>,
    ) -> DriverResult<Option<T>> {
        let quiet = (lane.handle == LEGACY).then(|| gate.outside_captures());
        if matches!(quiet, Some(None)) || self.device.is_capturing(lane.handle)? {
            return Ok(None);
        }
        call().map(Some)
    }

    /// Marks the work queued on a stream. An earlier fence of that stream moves up, for all who have it.
    pub fn after(&self, lane: Lane, earlier: Option<Fence>) -> DriverResult<Fence> {
        if let Some(fence) = earlier.filter(|fence| fence.stream == lane.id)
            && fence.event.move_up(lane.handle)?
        {
            return Ok(fence);
        }
        let fence = Fence { event: Event::new(&self.events), stream: lane.id };
        fence.event.record(|event| self.device.record(event, lane.handle))?;
        Ok(fence)
    }

    /// Promises a fence behind the work queued on all streams. It makes no driver call.
    pub fn after_everything(&self) -> Fence {
        let mut promised = self.promised.lock();
        let event = promised.last().and_then(Weak::upgrade).unwrap_or_else(|| {
            let event = Event::new(&self.events);
            promised.pop();
            promised.push(Arc::downgrade(&event));
            event
        });
        Fence { event, stream: ALL_STREAMS }
    }

    /// Like `after_everything`, for memory that only the default stream has used.
    pub fn after_default_stream(&self) -> Fence {
        Fence { stream: LEGACY_ID, ..self.after_everything() }
    }

    /// Records every fence promised so far. An old driver waits for the device here, so hold no lock.
    pub fn seal(&self, _: &Quiet<'_>) -> DriverResult<()> {
        let _one_at_a_time = self.sealing.lock();
        let mut due = std::mem::take(&mut *self.promised.lock());
        while let Some(event) = due.last().map(Weak::upgrade) {
            let record = |event: Arc<Event>| event.record(|handle| self.device.record_all(handle));
            event.map_or(Ok(()), record).inspect_err(|_| self.promised.lock().append(&mut due))?;
            due.pop();
        }
        Ok(())
    }

    /// Puts a stream behind the work queued on all others.
    pub fn follow_everything(&self, lane: Lane, quiet: &Quiet<'_>) -> DriverResult<()> {
        let fence = self.after_everything();
        self.seal(quiet)?;
        fence.event.wait_on_stream(lane.handle)
    }

    /// Like `seal`, where it can wait for another time.
    pub fn try_seal(&self) {
        if let Some(Err(error)) = self.outside_captures().map(|quiet| self.seal(&quiet)) {
            log::debug!("{}: freed memory will be taken back later: {error}", self.pool);
        }
    }

    fn require_sealed(&self, sealed: impl Fn() -> bool) -> Result<()> {
        if !sealed() && self.outside_captures().map(|quiet| self.seal(&quiet)).transpose()?.is_none() {
            // Whoever made the promise, before the scope opened, may be about to keep it.
            self.device.commons().captures().await_earlier_calls();
        }
        let why =
            "the memory waits for the whole device, which cannot be asked while a capture scope is open";
        if sealed() { Ok(()) } else { Err(Error::InvalidState(why.to_owned())) }
    }

    /// Blocks until the fences are done. Hold no lock.
    pub fn wait_on_host(&self, fences: &Fences) -> Result<()> {
        self.require_sealed(|| fences.are_recorded())?;
        Ok(fences.iter().try_for_each(|fence| fence.event.wait_on_host())?)
    }

    /// Makes a stream wait on the device, unless it is capturing. Returns whether it did. Hold no lock.
    pub fn wait_on_stream(&self, fences: &Fences, lane: Lane) -> Result<bool> {
        let foreign = || fences.iter().filter(|fence| fence.stream != lane.id);
        if foreign().next().is_none() {
            return Ok(true);
        }
        self.require_sealed(|| foreign().all(Fence::is_recorded))?;
        let wait = || foreign().try_for_each(|fence| fence.event.wait_on_stream(lane.handle));
        Ok(self.if_uncaptured(lane, wait)?.is_some())
    }

    /// Makes memory with these fences safe for a stream: on the device if it can, and otherwise by
    /// blocking. Returns whether work may still be pending on the memory. Hold no lock.
    pub fn follow(&self, fences: &Fences, lane: Lane, in_scope: bool) -> Result<bool> {
        // No stream orders the host, and a graph may be launched on any stream.
        if self.host_visible || in_scope {
            return self.wait_on_host(fences).map(|()| false);
        }
        if !self.wait_on_stream(fences, lane)? {
            let mut foreign = fences.iter().filter(|fence| fence.stream != lane.id);
            foreign.try_for_each(|fence| fence.event.wait_on_host())?;
        }
        Ok(!fences.is_empty())
    }
}
