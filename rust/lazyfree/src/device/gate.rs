//! Keeps calls on the default stream apart from the capture scopes that they would break.
//!
//! The opening of a scope waits here for such calls. A call that finds a scope open, or opening, is told so.

use parking_lot::{Condvar, Mutex};

use crate::sync::Caller;

#[derive(Default)]
struct State {
    /// For each open scope, the thread that opened it.
    scopes: Vec<Caller>,
    guards: usize,
}

#[derive(Default)]
pub struct CaptureGate {
    state: Mutex<State>,
    drained: Condvar,
}

/// Proof that no scope is open. None opens until it is dropped.
#[must_use]
pub struct NoCaptureGuard<'a>(&'a CaptureGate);

impl CaptureGate {
    pub fn outside_captures(&self) -> Option<NoCaptureGuard<'_>> {
        self.pass(<[_]>::is_empty)
    }

    /// Overlooks the caller's own scopes, whose captures do not begin while it is in this call.
    pub fn outside_captures_of_others(&self) -> Option<NoCaptureGuard<'_>> {
        self.pass(|scopes| scopes.iter().all(|opener| opener.is_current()))
    }

    fn pass(&self, allows: impl FnOnce(&[Caller]) -> bool) -> Option<NoCaptureGuard<'_>> {
        let mut state = self.state.lock();
        allows(&state.scopes).then(|| {
            state.guards += 1;
            NoCaptureGuard(self)
        })
    }

    /// Counts a scope, and waits for the calls that rely on there being none.
    pub fn open(&self, opener: Caller) {
        let mut state = self.state.lock();
        state.scopes.push(opener);
        self.drained.wait_while(&mut state, |state| state.guards > 0);
    }

    pub fn end(&self, opener: Caller) {
        let scopes = &mut self.state.lock().scopes;
        scopes.iter().position(|&it| it == opener).map(|position| scopes.swap_remove(position));
        self.drained.notify_all();
    }
}

impl Drop for NoCaptureGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.guards -= 1;
        if state.guards == 0 {
            self.0.drained.notify_all();
        }
    }
}
