//! One operation, as the trace and the flight recorder keep it.

use crate::Tag;
use crate::sync::ThreadKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Allocate,
    Free,
    Failure,
    Trim,
    /// A tick of the idle timeout.
    Tick,
    /// A growable buffer loses its old size, and then gets its new one. Neither is 0.
    ResizeFrom,
    ResizeTo,
    Sleep,
    Wake,
}

/// Small enough for one register, since the warm paths pass it on.
#[derive(Clone, Copy)]
pub struct Kind {
    pub action: Action,
    pub tag: Tag,
    /// The index of the arena that has the block.
    pub arena: u16,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// A raw reading of the clock.
    pub ticks: u64,
    /// In a failure, the clock's reading when the attempt began.
    pub address: u64,
    pub size: u64,
    pub stream: u64,
    pub thread: u32,
    pub tag: Tag,
    pub action: Action,
}

#[inline]
pub fn thread_number() -> u32 {
    ThreadKey::current().number() as u32
}
