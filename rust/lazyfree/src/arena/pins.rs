//! The calls in flight that use a stream's handle, or need its arena to stay the stream's.

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Pins {
    count: Mutex<u32>,
    none_left: Condvar,
}

impl Pins {
    pub fn add(&self) {
        *self.count.lock() += 1;
    }

    pub fn remove(&self) {
        *self.count.lock() -= 1;
        self.none_left.notify_all();
    }

    pub fn any(&self) -> bool {
        *self.count.lock() > 0
    }

    pub fn await_none(&self) {
        self.none_left.wait_while(&mut self.count.lock(), |count| *count > 0);
    }
}
