//! Which streams have an arena, and which of the unregistered ones are taken to be gone.

use std::collections::BTreeSet;

/// Nothing tells the pool when an unregistered stream is destroyed. Beyond this many, each new one
/// sends away others that have not called for a while.
const PATIENCE: usize = 64;

#[derive(Default)]
pub struct Registry {
    unregistered: BTreeSet<usize>,
    /// The arena that was looked at last.
    hand: usize,
    newest_id: u64,
    /// How many streams came that were older than the newest, and so had probably been sent away.
    returns: usize,
}

impl Registry {
    /// Notes a stream that is given an arena. Returns whether there are too many.
    pub fn arrive(&mut self, id: u64) -> bool {
        self.returns +=
            usize::from(id < self.newest_id && self.unregistered.len() >= PATIENCE + self.returns);
        self.newest_id = self.newest_id.max(id);
        self.unregistered.len() >= PATIENCE + self.returns
    }

    pub fn set_unregistered(&mut self, index: usize, unregistered: bool) {
        if unregistered {
            self.unregistered.insert(index);
        } else {
            self.unregistered.remove(&index);
        }
    }

    /// The unregistered arenas, round and round.
    pub fn next(&mut self) -> Option<usize> {
        self.hand = *self.unregistered.range(self.hand + 1..).next().or(self.unregistered.first())?;
        Some(self.hand)
    }

    pub fn forget_returns(&mut self) {
        self.returns = 0;
    }
}
