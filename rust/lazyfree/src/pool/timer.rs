//! The thread that calls a pool's tick. Nothing else in the idle timeout knows how long that is.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, process};

use super::Pool;
use crate::device::host;
use crate::supply::TICKS_PER_TIMEOUT;
use crate::{Error, Result};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// An exit or a fork waits no longer than this for a tick, which may need a lock that the waiting thread has.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The ticks under way in the process, and the exits and forks during which none may begin.
static TICKING: AtomicUsize = AtomicUsize::new(0);
static PAUSES: AtomicUsize = AtomicUsize::new(0);

extern "C" fn pause() {
    PAUSES.fetch_add(1, SeqCst);
    let began = Instant::now();
    while TICKING.load(SeqCst) > 0 && began.elapsed() < LONGEST_WAIT {
        thread::sleep(SHORTEST_INTERVAL);
    }
}

extern "C" fn resume() {
    PAUSES.fetch_sub(1, SeqCst);
}

/// The threads that were counted are not in the child.
extern "C" fn resume_in_child() {
    TICKING.store(0, SeqCst);
    PAUSES.store(0, SeqCst);
}

/// Dropping it ends the thread, and waits for that.
pub struct Timer {
    /// Nothing is ever sent: the sender's end is the signal.
    running: Option<(Sender<()>, JoinHandle<()>)>,
    /// A forked child has no such thread.
    process: u32,
}

impl Timer {
    /// The thread also ends when `tick` returns false, or panics.
    fn start(
        interval: Duration,
        uses_driver: bool,
        tick: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        // The hooks that were added last run first, so these are added again once the driver has added its own.
        static HOOKS: [Once; 2] = [Once::new(), Once::new()];
        HOOKS[usize::from(uses_driver)].call_once(|| {
            host::at_exit(pause);
            host::at_fork(pause, resume, resume_in_child);
        });
        let (stop, stopped) = channel();
        let thread = thread::Builder::new().name("lazyfree-idle".to_owned()).spawn(move || {
            let mut goes_on = true;
            while goes_on
                && stopped.recv_timeout(interval.max(SHORTEST_INTERVAL)) == Err(RecvTimeoutError::Timeout)
            {
                TICKING.fetch_add(1, SeqCst);
                goes_on = PAUSES.load(SeqCst) > 0 || catch_unwind(AssertUnwindSafe(&tick)).unwrap_or(false);
                TICKING.fetch_sub(1, SeqCst);
            }
        })?;
        Ok(Self { running: Some((stop, thread)), process: process::id() })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        match self.running.take() {
            Some((stop, thread)) if self.process == process::id() => {
                drop(stop);
                let _ = thread.join();
            }
            of_the_parent => std::mem::forget(of_the_parent),
        }
    }
}

impl Pool {
    pub(crate) fn start_timer(&self, timeout: Duration) {
        if timeout.is_zero() || !self.settings.releases_without_waiting() {
            return;
        }
        let (arenas, supply) = (Arc::clone(&self.arenas), Arc::clone(&self.supply));
        let (record, uses_driver) = (self.observer.tick_recorder(), !arenas.order().device().is_simulated());
        let tick = move || {
            let Err(error) = supply.tick(&arenas, &record) else { return true };
            log::debug!("{}: idle memory stays: {error}", arenas.order().pool());
            !matches!(error, Error::Driver(error) if error.is_fatal())
        };
        match Timer::start(timeout / TICKS_PER_TIMEOUT as u32, uses_driver, tick) {
            Ok(timer) => *self.timer.lock() = Some(timer),
            Err(error) => {
                log::warn!("{}: the idle timeout is off, for want of a thread: {error}", self.name())
            }
        }
    }

    #[cfg(test)]
    pub(crate) fn has_running_timer(&self) -> bool {
        self.timer.lock().iter().flat_map(|timer| &timer.running).any(|(_, thread)| !thread.is_finished())
    }

    /// Does what the timer of the idle timeout does at each tick, for `replay`.
    #[doc(hidden)]
    pub fn tick(&self) -> Result<()> {
        if !self.settings.releases_without_waiting() {
            return Ok(());
        }
        self.supply.tick(&self.arenas, &self.observer.tick_recorder())
    }
}
