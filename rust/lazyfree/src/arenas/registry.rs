//! Which streams have an arena, and which of the unregistered ones are taken to be gone.

use std::collections::{BTreeSet, HashMap};

use crate::device::PER_THREAD;
use crate::order::StreamRef;
use crate::sync::ThreadKey;

/// Nothing tells the pool when an unregistered stream is destroyed. Beyond this many, each new one
/// sends away others that have not called for a while.
const UNREGISTERED_KEPT: usize = 64;

/// From here up, ids stand in for those of streams that were first met in a capture. The driver's stay far below.
pub const FIRST_PROVISIONAL_ID: u64 = 1 << 63;

/// A handle, the thread if it means another stream on each, and whether the id is a provisional one.
type Name = (u64, u64, bool);

fn name_of(handle: u64, is_provisional: bool) -> Name {
    (handle, if handle == PER_THREAD { ThreadKey::current().number() } else { 0 }, is_provisional)
}

#[derive(Default)]
pub struct Registry {
    /// The id of the last stream that came with each name, and the name of each id.
    ids: HashMap<Name, u64>,
    names: HashMap<u64, Name>,
    unregistered: BTreeSet<usize>,
    /// The arena that was looked at last.
    hand: usize,
    newest_id: u64,
    /// How many streams came that were older than the newest, and so had probably been sent away.
    returns: usize,
}

impl Registry {
    /// Notes a stream that is given an arena, with its id if the driver has told it. Returns whether there are too many.
    pub fn arrive(&mut self, id: Option<u64>) -> bool {
        if let Some(id) = id {
            self.returns += usize::from(
                id < self.newest_id && self.unregistered.len() >= UNREGISTERED_KEPT + self.returns,
            );
            self.newest_id = self.newest_id.max(id);
        }
        self.unregistered.len() >= UNREGISTERED_KEPT + self.returns
    }

    /// Notes that a stream of the calling thread has an arena.
    pub fn add(&mut self, stream_ref: StreamRef) {
        let name = name_of(stream_ref.handle, stream_ref.id >= FIRST_PROVISIONAL_ID);
        self.ids.insert(name, stream_ref.id);
        self.names.insert(stream_ref.id, name);
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(name) = self.names.remove(&id).filter(|name| self.ids.get(name) == Some(&id)) {
            self.ids.remove(&name);
        }
    }

    /// The last true id that came with this handle and the last provisional one, if they still have arenas.
    pub fn last_with(&self, handle: u64) -> [Option<u64>; 2] {
        [false, true].map(|is_provisional| self.ids.get(&name_of(handle, is_provisional)).copied())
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
