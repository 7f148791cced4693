//! The calls that use a pool's memory with no lock held, and the ways to wait until there are none.

use std::cell::Cell;
use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// A new call yields for this long to one that wants the pool alone. It may hold what a call in flight waits for.
const LONGEST_YIELD: Duration = Duration::from_secs(1);

thread_local! {
    /// How many `Open`s the thread has, of any pool.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Keeps the pool from closing, sleeping and waking. A thread may have several.
pub struct Open<'a> {
    _counted: RwLockReadGuard<'a, ()>,
}

impl<'a> Open<'a> {
    fn new(guard: RwLockReadGuard<'a, ()>) -> Self {
        DEPTH.set(DEPTH.get() + 1);
        Self { _counted: guard }
    }

    /// Lets the other calls in again.
    pub fn after(alone: Alone<'a>) -> Self {
        Self::new(RwLockWriteGuard::downgrade(alone))
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        DEPTH.set(DEPTH.get() - 1);
    }
}

/// While it lasts, no call is in flight.
pub type Alone<'a> = RwLockWriteGuard<'a, ()>;

#[derive(Default)]
pub struct Calls {
    in_flight: RwLock<()>,
    /// Held by a thread that waits to be alone. Calls that overlap would otherwise keep it waiting for good.
    turnstile: RwLock<()>,
}

impl Calls {
    pub fn enter(&self) -> Open<'_> {
        if DEPTH.get() == 0 && self.turnstile.is_locked_exclusive() {
            drop(self.turnstile.try_read_for(LONGEST_YIELD));
        }
        Open::new(self.in_flight.read_recursive())
    }

    /// Waits for the calls in flight.
    pub fn exclude(&self) -> Alone<'_> {
        let _turnstile = self.turnstile.write();
        self.in_flight.write()
    }

    /// Waits for a pause between the calls, and holds none of them up.
    pub fn exclude_within(&self, timeout: Duration) -> Option<Alone<'_>> {
        self.in_flight.try_write_for(timeout)
    }
}
