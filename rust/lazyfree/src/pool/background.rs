//! The pool's own threads that call the driver. An exit and a `fork` wait for the step that each is taking.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, process};

use crate::os;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// An exit or a fork waits no longer than this for a step, which may need a lock that the waiting thread has.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The steps under way in the process, and the exits and forks during which none may begin.
static STEPS: AtomicUsize = AtomicUsize::new(0);
static PAUSES: AtomicUsize = AtomicUsize::new(0);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

extern "C" fn pause() {
    PAUSES.fetch_add(1, SeqCst);
    let began = Instant::now();
    while STEPS.load(SeqCst) > 0 && began.elapsed() < LONGEST_WAIT {
        thread::sleep(SHORTEST_INTERVAL);
    }
}

extern "C" fn pause_for_good() {
    IS_EXITING.store(true, SeqCst);
    pause();
}

extern "C" fn resume() {
    PAUSES.fetch_sub(1, SeqCst);
}

/// The threads that were counted are not in the child.
extern "C" fn resume_in_child() {
    STEPS.store(0, SeqCst);
    PAUSES.store(0, SeqCst);
}

/// Takes a step, unless the process is in an exit or a fork. Returns whether there are more.
fn take(step: &impl Fn() -> bool) -> bool {
    STEPS.fetch_add(1, SeqCst);
    let goes_on = PAUSES.load(SeqCst) > 0 || catch_unwind(AssertUnwindSafe(step)).unwrap_or(false);
    STEPS.fetch_sub(1, SeqCst);
    goes_on
}

/// A thread that takes steps until one returns false or panics. Dropping it waits for the thread's end.
pub struct Background {
    /// Nothing is ever sent: the sender's end is the signal.
    running: Option<(Sender<()>, JoinHandle<()>)>,
    /// A forked child has no such thread.
    process: u32,
}

impl Background {
    /// Takes a step after each interval, and no more once it is dropped.
    pub fn every(
        interval: Duration,
        name: &str,
        uses_driver: bool,
        step: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        Self::start(name, uses_driver, move |stopped| {
            let is_due =
                || stopped.recv_timeout(interval.max(SHORTEST_INTERVAL)) == Err(RecvTimeoutError::Timeout);
            while is_due() && take(&step) {}
        })
    }

    /// Takes all the steps. The driver's locks are not fair, so between two it leaves them to other threads for a
    /// moment, until it is dropped.
    pub fn repeat(name: &str, step: impl Fn() -> bool + Send + 'static) -> io::Result<Self> {
        Self::start(name, true, move |stopped| {
            while take(&step) {
                let is_dropped = stopped.recv_timeout(SHORTEST_INTERVAL) != Err(RecvTimeoutError::Timeout);
                if is_dropped && IS_EXITING.load(SeqCst) {
                    return;
                }
            }
        })
    }

    fn start(
        name: &str,
        uses_driver: bool,
        work: impl FnOnce(Receiver<()>) + Send + 'static,
    ) -> io::Result<Self> {
        // The hooks that were added last run first, so these are added again once the driver has added its own.
        static HOOKS: [Once; 2] = [Once::new(), Once::new()];
        HOOKS[usize::from(uses_driver)].call_once(|| {
            os::at_exit(pause_for_good);
            os::at_fork(pause, resume, resume_in_child);
        });
        let (stop, stopped) = channel();
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || work(stopped))?;
        Ok(Self { running: Some((stop, thread)), process: process::id() })
    }

    #[cfg(test)]
    pub fn is_running(&self) -> bool {
        self.running.iter().any(|(_, thread)| !thread.is_finished())
    }
}

impl Drop for Background {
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
