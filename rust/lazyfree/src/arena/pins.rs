//! The calls in flight that use a stream's handle, or need its arena to stay the stream's.

use parking_lot::{Condvar, Mutex};

use super::{Arena, Locked};
use crate::order::StreamRef;

#[derive(Default)]
pub struct Pins {
    count: Mutex<u32>,
    none_left: Condvar,
}

impl Pins {
    pub fn any(&self) -> bool {
        *self.count.lock() > 0
    }

    pub fn await_none(&self) {
        self.none_left.wait_while(&mut self.count.lock(), |count| *count > 0);
    }
}

/// Keeps an arena with its stream, and a registration open, while the arena is not locked.
pub struct Pin<'a> {
    arena: &'a Arena,
    pub stream_ref: StreamRef,
}

impl<'a> Pin<'a> {
    /// Needs the arena's lock.
    pub(super) fn new(arena: &'a Arena, stream_ref: StreamRef) -> Self {
        *arena.pins.count.lock() += 1;
        Self { arena, stream_ref }
    }

    pub fn allocations(&self) -> u64 {
        self.arena.counters().allocations()
    }

    pub fn index(&self) -> usize {
        self.arena.index
    }

    pub fn lock(&self) -> Locked<'a> {
        self.arena.lock()
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        *self.arena.pins.count.lock() -= 1;
        self.arena.pins.none_left.notify_all();
    }
}
