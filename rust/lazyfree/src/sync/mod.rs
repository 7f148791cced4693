//! Exclusion that costs its usual user no atomic step, which would be a third of a warm call.
//!
//! That thread *marks* its own `ThreadSlot` with plain stores, and then checks
//! that it is still welcome. Another thread withdraws the welcome, has the kernel put a barrier into every
//! running thread, and then reads the mark. So either it sees the mark, or the first thread sees that it must
//! keep out.

mod barrier;
mod biased_lock;
mod published;
mod thread_key;
mod thread_slot;

use std::thread;
use std::time::Duration;

pub(crate) use barrier::{prepare, this_thread};
pub(crate) use biased_lock::{BiasedLock, BiasedLockGuard};
pub use published::{Published, Reading};
pub use thread_key::{Caller, ThreadKey};
pub(crate) use thread_slot::Mark;

/// A waiter pauses this many times, twice as long each time, and then yields as often, before it naps.
const TRIES: u32 = 8;
const NAP: Duration = Duration::from_micros(50);

/// Nobody wakes a waiter, since that would take an atomic step.
fn wait_until(done: impl FnMut() -> bool) {
    wait_with_backoff(0, done);
}

/// Like `wait_until`, with at least so many pauses between two tries while it spins.
fn wait_with_backoff(least_pauses: u32, mut done: impl FnMut() -> bool) {
    let mut round = 0;
    while !done() {
        match round / TRIES {
            0 => (0..least_pauses.max(2 << round)).for_each(|_| std::hint::spin_loop()),
            1 => thread::yield_now(),
            _ => thread::sleep(NAP),
        }
        // After a nap it spins again, or a busy holder would keep it out for long.
        round = (round + 1) % (2 * TRIES + 1);
    }
}
