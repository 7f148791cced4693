//! Keeps calls that would break a graph capture apart from capture scopes.
//!
//! The opening of a scope waits here for such calls. A call that finds a scope open, or opening, is told so.

use parking_lot::{Condvar, Mutex};

use crate::sync::ThreadKey;

#[derive(Default)]
struct State {
    /// For each open scope, the thread that opened it.
    scopes: Vec<ThreadKey>,
    quiet_calls: usize,
}

#[derive(Default)]
pub struct CaptureGate {
    state: Mutex<State>,
    drained: Condvar,
}

/// Proof that no scope is open. None opens until it is dropped.
#[must_use]
pub struct Quiet<'a>(&'a CaptureGate);

impl CaptureGate {
    pub fn outside_captures(&self) -> Option<Quiet<'_>> {
        self.pass(<[_]>::is_empty)
    }

    /// Overlooks the caller's own scopes, whose captures do not begin while it is in this call.
    pub fn outside_captures_of_others(&self) -> Option<Quiet<'_>> {
        self.pass(|scopes| scopes.iter().all(|&opener| opener == ThreadKey::current()))
    }

    fn pass(&self, allows: impl FnOnce(&[ThreadKey]) -> bool) -> Option<Quiet<'_>> {
        let mut state = self.state.lock();
        allows(&state.scopes).then(|| {
            state.quiet_calls += 1;
            Quiet(self)
        })
    }

    /// Counts a scope, and waits for the calls that rely on there being none.
    pub fn open(&self, opener: ThreadKey) {
        let mut state = self.state.lock();
        state.scopes.push(opener);
        self.drained.wait_while(&mut state, |state| state.quiet_calls > 0);
    }

    /// Waits for the calls that began before a scope did. The caller holds no `Quiet`.
    pub fn await_earlier_calls(&self) {
        self.drained
            .wait_while(&mut self.state.lock(), |state| state.quiet_calls > 0 && !state.scopes.is_empty());
    }

    pub fn end(&self, opener: ThreadKey) {
        let scopes = &mut self.state.lock().scopes;
        scopes.iter().position(|&it| it == opener).map(|position| scopes.swap_remove(position));
        self.drained.notify_all();
    }
}

impl Drop for Quiet<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.quiet_calls -= 1;
        if state.quiet_calls == 0 {
            self.0.drained.notify_all();
        }
    }
}
