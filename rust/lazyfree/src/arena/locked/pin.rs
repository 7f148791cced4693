//! Keeps an arena with its stream, and a registration open, while the arena is not locked.

use super::Locked;
use crate::arena::Arena;
use crate::order::StreamRef;

pub struct Pin<'a> {
    arena: &'a Arena,
    pub stream_ref: StreamRef,
}

impl<'a> Pin<'a> {
    /// Needs the arena's lock.
    pub(super) fn new(arena: &'a Arena, stream_ref: StreamRef) -> Self {
        arena.pins.add();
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
        self.arena.pins.remove();
    }
}
