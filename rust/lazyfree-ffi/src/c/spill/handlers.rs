//! The spill handlers that C has added to one pool.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};

use lazyfree::{Error, Result};
use parking_lot::{Condvar, Mutex};

/// `lazyfree_spill_handler`.
pub type Function = unsafe extern "C" fn(*mut c_void, u64) -> c_int;

thread_local! {
    /// Whether the thread is in a handler of any pool. It must then wait for no other, which may wait for it.
    static IN_HANDLER: Cell<bool> = const { Cell::new(false) };
}

/// A function, and the address of its context.
#[derive(Clone, Copy)]
pub struct Callback(Function, usize);

impl Callback {
    /// # Safety
    /// If it is added to a pool, any thread may call the function with the context until it is removed.
    pub unsafe fn new(function: Function, context: *mut c_void) -> Self {
        Self(function, context as usize)
    }

    fn is(self, other: Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0) && self.1 == other.1
    }
}

#[derive(Default)]
struct State {
    /// By a number that rises with each addition.
    added: BTreeMap<u64, Callback>,
    last_number: u64,
    /// One entry for each call in progress.
    running: Vec<Callback>,
}

#[derive(Default)]
pub struct Handlers {
    state: Mutex<State>,
    returned: Condvar,
}

impl Handlers {
    /// Gives the handler's number.
    pub fn add(&self, callback: Callback) -> Result<u64> {
        let state = &mut *self.state.lock();
        if state.added.values().any(|other| other.is(callback)) {
            let why = "this spill handler has been added to the pool with this context already";
            return Err(Error::InvalidState(why.to_owned()));
        }
        state.last_number += 1;
        state.added.insert(state.last_number, callback);
        Ok(state.last_number)
    }

    /// Gives the number that the handler had, once its calls have returned.
    pub fn remove(&self, callback: Callback) -> Option<u64> {
        let mut state = self.state.lock();
        let number = state.added.iter().find(|(_, other)| other.is(callback)).map(|(&number, _)| number);
        number.inspect(|number| _ = state.added.remove(number));
        if !IN_HANDLER.get() {
            self.returned.wait_while(&mut state, |state| state.running.iter().any(|it| it.is(callback)));
        }
        number
    }

    /// In the order of their addition.
    pub fn numbers(&self) -> Vec<u64> {
        self.state.lock().added.keys().copied().collect()
    }

    /// Whether the handler says that it has freed something. One that has been removed has not.
    pub fn ask(&self, number: u64, bytes_needed: u64) -> bool {
        let mut state = self.state.lock();
        let Some(&callback @ Callback(function, context)) = state.added.get(&number) else { return false };
        state.running.push(callback);
        drop(state);
        let outer = IN_HANDLER.replace(true);
        // SAFETY: the condition of `Callback::new`, and `remove` waits for this call.
        let claimed = unsafe { function(context as *mut c_void, bytes_needed) } != 0;
        IN_HANDLER.set(outer);
        let running = &mut self.state.lock().running;
        running.iter().position(|it| it.is(callback)).map(|position| running.swap_remove(position));
        self.returned.notify_all();
        claimed
    }
}
