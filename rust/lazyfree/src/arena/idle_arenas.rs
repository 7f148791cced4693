//! Which arenas are worth a visit, so that no request has to look at them all.
//!
//! An arena enlists when it gains what a list is for, and leaves when it is visited. So each visit is
//! paid for by a free.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::placement::Class;
use crate::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum List {
    /// It may have idle memory for small blocks.
    Small,
    /// It may have idle memory for large blocks.
    Large,
    /// It has holes between small blocks, which only small blocks can use.
    Holes,
    Parked,
    /// It has freed since the cap on idle bytes last looked at it.
    Capped,
    /// Its stream is gone, and its last live block.
    Departed,
}

impl List {
    pub fn of(class: Class) -> Self {
        if class == Class::Small { Self::Small } else { Self::Large }
    }

    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }

    /// Whether an arena with these bits is on the list, and on that of the cap if there is one.
    pub(super) fn has(self, settings: &Settings, enlisted: u8) -> bool {
        let lists = self.bit() | settings.max_idle.map_or(0, |_| Self::Capped.bit());
        enlisted & lists == lists
    }
}

const LISTS: usize = List::Departed as usize + 1;

/// Indices of arenas, the one that has waited longest first.
#[derive(Default)]
pub struct IdleArenas {
    lists: Mutex<[VecDeque<usize>; LISTS]>,
    lengths: [AtomicUsize; LISTS],
}

impl IdleArenas {
    pub fn len(&self, list: List) -> usize {
        self.lengths[list as usize].load(Relaxed)
    }

    pub(super) fn push(&self, list: List, index: usize) {
        self.change(list, |queue| queue.push_back(index));
    }

    /// The caller must then [`delist`](super::Locked::delist) the arena.
    pub fn pop(&self, list: List) -> Option<usize> {
        if self.len(list) == 0 { None } else { self.change(list, VecDeque::pop_front) }
    }

    pub fn clear(&self) {
        *self.lists.lock() = Default::default();
    }

    fn change<T>(&self, list: List, change: impl FnOnce(&mut VecDeque<usize>) -> T) -> T {
        let queue = &mut self.lists.lock()[list as usize];
        let outcome = change(queue);
        self.lengths[list as usize].store(queue.len(), Relaxed);
        outcome
    }
}
