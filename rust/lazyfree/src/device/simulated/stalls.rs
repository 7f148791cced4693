//! Calls of the simulated device that block until a test lets them go.

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Stalls {
    /// Each call that is to block, and whether a thread has reached it.
    calls: Mutex<Vec<(&'static str, bool)>>,
    changed: Condvar,
}

/// Lets its call go when it is dropped.
pub struct Stall<'a> {
    stalls: &'a Stalls,
    call: &'static str,
}

impl Stalls {
    pub fn add(&self, call: &'static str) -> Stall<'_> {
        self.calls.lock().push((call, false));
        Stall { stalls: self, call }
    }

    pub fn pass(&self, call: &str) {
        let mut calls = self.calls.lock();
        if let Some((_, reached)) = calls.iter_mut().find(|it| **it == (call, false)) {
            *reached = true;
            self.changed.notify_all();
            self.changed.wait_while(&mut calls, |calls| calls.contains(&(call, true)));
        }
    }
}

impl Stall<'_> {
    /// Returns once a thread is blocked in the call.
    pub fn reached(&self) {
        self.stalls
            .changed
            .wait_while(&mut self.stalls.calls.lock(), |calls| calls.contains(&(self.call, false)));
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        self.stalls.calls.lock().retain(|&(call, _)| call != self.call);
        self.stalls.changed.notify_all();
    }
}
