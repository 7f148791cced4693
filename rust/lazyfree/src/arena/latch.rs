//! An arena's lock. Letting go is a plain store, which saves one of the two atomic steps that are most
//! of a warm call. The price is that nobody wakes a waiter, so it must never be held across a wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

/// A waiter pauses this many times, twice as long each time, and then yields as often, before it naps.
const TRIES: u32 = 8;
const NAP: Duration = Duration::from_micros(50);

pub type Latch<T> = lock_api::Mutex<RawLatch, T>;
pub type LatchGuard<'a, T> = lock_api::MutexGuard<'a, RawLatch, T>;

pub struct RawLatch(AtomicBool);

impl RawLatch {
    #[cold]
    #[inline(never)]
    fn contend(&self) {
        let mut round = 0;
        while self.0.load(Ordering::Relaxed) || !self.try_lock() {
            match round / TRIES {
                0 => (0..2 << round).for_each(|_| std::hint::spin_loop()),
                1 => thread::yield_now(),
                _ => thread::sleep(NAP),
            }
            // After a nap it spins again, or a busy holder would keep it out for long.
            round = (round + 1) % (2 * TRIES + 1);
        }
    }
}

// SAFETY: only the thread that turns the flag from false to true has the lock. It acquires what the
// last holder released.
unsafe impl RawMutex for RawLatch {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.contend();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Ordering::Release);
    }
}
