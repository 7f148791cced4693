//! One event of the driver, which threads take turns on. Only a stream's wait for it may overlap a thread's.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::events::{Doubt, Events};
use crate::device::DriverResult;

/// How often a record is tried before the pool settles for a slow one, and the pause that then precedes its query.
const ATTEMPTS: u32 = 4;
const LONGEST_END_OF_CAPTURE: Duration = Duration::from_micros(200);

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
    handle: u64,
    status: Status,
    /// How many threads block on the event.
    sleepers: usize,
}

pub(super) struct Event {
    events: Arc<Events>,
    serial: u64,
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
            serial: SERIAL.fetch_add(1, Relaxed),
            events: Arc::clone(events),
            lazy: Mutex::new(lazy),
            state: Mutex::new(State { handle: events.take()?, ..State::default() }),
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
    pub fn record(&self, stream: u64, may_begin_capture: bool) -> DriverResult<bool> {
        let Some(mut state) = self.if_unused().filter(|state| state.status == Status::Recorded) else {
            return Ok(false);
        };
        if !may_begin_capture {
            return self.events.device.record(state.handle, stream).map(|()| true);
        }
        Ok(self.record_beside_captures(&mut state, stream)?.is_some() && state.status == Status::Recorded)
    }

    /// Records on a stream that another thread may begin to capture at any moment, and says whether the event is done.
    /// `None`, with nothing changed, if the stream is being captured already.
    ///
    /// A record that joins a capture does it no harm, but the event is then lost. If that capture is over by the time
    /// the stream is asked again, only a query tells, and that can crash the driver while the capture is still ending.
    /// So an attempt that took long enough to hold a whole capture is made again, with another event. A record that
    /// itself meets the end of a capture can crash the driver too, and nothing here rules that out.
    fn record_beside_captures(&self, state: &mut State, stream: u64) -> DriverResult<Option<bool>> {
        let device = &self.events.device;
        for attempt in 1.. {
            let began = Instant::now();
            if device.is_capturing(stream)? {
                return Ok((attempt > 1).then_some(false));
            }
            device.record(state.handle, stream)?;
            state.status = Status::Lost;
            if device.is_capturing(stream) != Ok(false) {
                break;
            }
            if self.events.is_suspect(began.elapsed()) {
                if attempt < ATTEMPTS {
                    let another = self.events.take()?;
                    self.events.discard(std::mem::replace(&mut state.handle, another), Doubt::SlowRecord);
                    continue;
                }
                std::thread::sleep(LONGEST_END_OF_CAPTURE);
            }
            let Ok(is_done) = device.is_done(state.handle) else { break };
            state.status = Status::Recorded;
            return Ok(Some(is_done));
        }
        Ok(Some(false))
    }

    /// Records a lazy event, unless its stream is being captured, and says whether it is done. `None` for any other.
    fn record_if_lazy(&self) -> DriverResult<Option<bool>> {
        let mut lazy = self.lazy.lock();
        let Some(stream) = *lazy else { return Ok(None) };
        if !MAY_RECORD.get() {
            return Ok(Some(false));
        }
        let mut state = self.state.lock();
        let outcome = self.record_beside_captures(&mut state, stream);
        if matches!(outcome, Ok(Some(_))) || state.status == Status::Lost {
            *lazy = None;
        }
        outcome.map(|is_done| Some(is_done == Some(true)))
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
        self.end_if_lazy(Status::Lost);
    }

    /// Ends an event that is still lazy, and whose stream has no work left.
    pub fn finish_if_lazy(&self) {
        self.end_if_lazy(Status::Finished);
    }

    fn end_if_lazy(&self, status: Status) {
        let mut lazy = self.lazy.lock();
        if lazy.take().is_some() {
            self.state.lock().status = status;
        }
    }

    fn record_or_abandon(&self) -> DriverResult<()> {
        self.record_if_lazy().map(|_| self.abandon())
    }

    pub fn wait_on_stream(&self, stream: u64) -> DriverResult<()> {
        self.record_or_abandon()?;
        let state = self.state.lock();
        if state.status == Status::Recorded {
            return self.events.device.wait_on_stream(state.handle, stream);
        }
        drop(state);
        self.wait_on_host()
    }

    pub fn wait_on_host(&self) -> DriverResult<()> {
        self.record_or_abandon()?;
        self.state.lock().sleepers += 1;
        let _first = self.sleeping.lock();
        let State { handle, status, .. } = *self.state.lock();
        let outcome = match status {
            Status::Recorded => self.events.device.wait_on_host(handle),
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
            Some(state) if state.status == Status::Recorded => self.events.device.is_done(state.handle),
            other => Ok(other.is_some_and(|state| state.status == Status::Finished)),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let state = self.state.get_mut();
        match state.status {
            Status::Recorded => self.events.give_back(state.handle),
            Status::Lost | Status::Finished => self.events.discard(state.handle, Doubt::Lost),
        }
    }
}
