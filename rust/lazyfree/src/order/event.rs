//! One event of the driver, which threads take turns on. Only a stream's wait for it may overlap a thread's.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::events::Events;
use crate::device::DriverResult;

thread_local!(static MAY_RECORD: Cell<bool> = const { Cell::new(true) });

/// Runs work that waits for no event. The lazy events that it asks about stay lazy, and count as not done.
pub fn without_recording<T>(work: impl FnOnce() -> T) -> T {
    MAY_RECORD.set(false);
    let outcome = work();
    MAY_RECORD.set(true);
    outcome
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Status {
    #[default]
    Recorded,
    /// Its stream could not take it, or it may have been recorded in a capture, which any use of it would break.
    /// The whole device stands in for it.
    Lost,
    /// The device has been waited for since, or a lazy one's stream was found to have no work.
    Finished,
}

#[derive(Default)]
struct State {
    status: Status,
    /// How many threads block on the event.
    sleepers: usize,
}

pub(super) struct Event {
    events: Arc<Events>,
    serial: u64,
    handle: u64,
    /// While the event is lazy, the stream on which the first thread to need it records it. It is held during that
    /// record, and taken before `state`.
    lazy: Mutex<Option<u64>>,
    /// Held during a call on the event.
    state: Mutex<State>,
    /// Held by the one sleeper that is in the driver.
    sleeping: Mutex<()>,
}

impl Event {
    /// An event that has to be recorded before anything else is done with it, unless it is `lazy`. That handle
    /// must stay valid until [`abandon`](Self::abandon).
    pub fn new(events: &Arc<Events>, lazy: Option<u64>) -> DriverResult<Arc<Self>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Ok(Arc::new(Self {
            handle: events.take()?,
            serial: SERIAL.fetch_add(1, Relaxed),
            events: Arc::clone(events),
            lazy: Mutex::new(lazy),
            state: Mutex::default(),
            sleeping: Mutex::new(()),
        }))
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Has the turn, unless another thread uses the event. That one may be blocked, and the caller hold a lock.
    fn if_unused(&self) -> Option<MutexGuard<'_, State>> {
        self.state.try_lock().filter(|state| state.sleepers == 0)
    }

    /// Records the event, unless another thread uses it. Returns whether it now marks the stream's work.
    ///
    /// A stream that `may_begin_capture` is asked again afterwards. The record itself does a capture no harm.
    pub fn record(&self, stream: u64, may_begin_capture: bool) -> DriverResult<bool> {
        let Some(mut state) = self.if_unused().filter(|state| state.status == Status::Recorded) else {
            return Ok(false);
        };
        self.events.device.record(self.handle, stream)?;
        if may_begin_capture {
            self.check_record(&mut state, stream);
        }
        Ok(state.status == Status::Recorded)
    }

    /// Follows a record that may have joined a capture. Returns whether it did not, and the event is done.
    fn check_record(&self, state: &mut State, stream: u64) -> bool {
        let device = &self.events.device;
        // The driver refuses to query an event of a capture that has begun and ended meanwhile.
        let done =
            (device.is_capturing(stream) == Ok(false)).then(|| device.is_done(self.handle).ok()).flatten();
        if done.is_none() {
            state.status = Status::Lost;
        }
        done == Some(true)
    }

    /// Records a lazy event, unless its stream is being captured, and says whether it is done. `None` for any other.
    fn record_if_lazy(&self) -> DriverResult<Option<bool>> {
        let mut lazy = self.lazy.lock();
        let Some(stream) = *lazy else { return Ok(None) };
        if !MAY_RECORD.get() || self.events.device.is_capturing(stream)? {
            return Ok(Some(false));
        }
        self.events.device.record(self.handle, stream)?;
        *lazy = None;
        Ok(Some(self.check_record(&mut self.state.lock(), stream)))
    }

    /// Whether it has yet to be recorded, and so will mark all the work that its stream has been given so far.
    pub fn is_lazy(&self) -> bool {
        self.lazy.lock().is_some()
    }

    /// Records a lazy event if it can. Returns false if a wait for the event would be one for the whole device.
    pub fn ensure_recorded(&self) -> bool {
        let is_recorded = self.record_if_lazy().is_ok_and(|done| done.is_none() || !self.is_lazy());
        is_recorded && self.state.try_lock().is_none_or(|state| state.status != Status::Lost)
    }

    /// Lets the whole device stand in for an event that is still lazy. No thread uses its stream afterwards.
    pub fn abandon(&self) {
        let mut lazy = self.lazy.lock();
        if lazy.take().is_some() {
            self.state.lock().status = Status::Lost;
        }
    }

    /// Ends an event that is still lazy, and whose stream has no work left.
    pub fn finish_if_lazy(&self) {
        let mut lazy = self.lazy.lock();
        if lazy.take().is_some() {
            self.state.lock().status = Status::Finished;
        }
    }

    fn record_or_abandon(&self) -> DriverResult<()> {
        self.record_if_lazy().map(|_| self.abandon())
    }

    pub fn wait_on_stream(&self, stream: u64) -> DriverResult<()> {
        self.record_or_abandon()?;
        let state = self.state.lock();
        if state.status == Status::Recorded {
            return self.events.device.wait_on_stream(self.handle, stream);
        }
        drop(state);
        self.wait_on_host()
    }

    pub fn wait_on_host(&self) -> DriverResult<()> {
        self.record_or_abandon()?;
        self.state.lock().sleepers += 1;
        let _first = self.sleeping.lock();
        let status = self.state.lock().status;
        let outcome = match status {
            Status::Recorded => self.events.device.wait_on_host(self.handle),
            Status::Lost => self.events.device.synchronize(),
            Status::Finished => Ok(()),
        };
        let mut state = self.state.lock();
        state.sleepers -= 1;
        if status == Status::Lost && outcome.is_ok() {
            state.status = Status::Finished;
        }
        outcome
    }

    /// While another thread uses it, it counts as not done.
    pub fn is_done(&self) -> DriverResult<bool> {
        if let Some(done) = self.record_if_lazy()? {
            return Ok(done);
        }
        match self.if_unused() {
            Some(state) if state.status == Status::Recorded => self.events.device.is_done(self.handle),
            other => Ok(other.is_some_and(|state| state.status == Status::Finished)),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        match self.state.get_mut().status {
            Status::Recorded => self.events.give_back(self.handle),
            Status::Lost | Status::Finished => self.events.discard(self.handle),
        }
    }
}
