//! What captures have allocated and freed on an arena's stream. Each may use its own again, and nobody else may.

use std::collections::HashMap;
use std::ops::Range;

use crate::order::{CapturedStream, Hold};
use crate::placement::{Class, Scratch};

/// The freed memory of one captured stream.
#[derive(Default)]
pub struct Freed {
    /// For each class.
    pub scratch: [Scratch; 2],
    /// How much of it the arena has counted as held.
    pub counted_bytes: u64,
    /// What it waits for once its graph is gone: the stream's holds of these names, as of the last free that
    /// needed them.
    pub until_event: Option<Hold>,
    pub until_asked: Option<Hold>,
}

#[derive(Default)]
pub struct GraphMemory(HashMap<CapturedStream, Freed>);

impl GraphMemory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&mut self, owner: CapturedStream) -> Option<&mut Freed> {
        self.0.get_mut(&owner)
    }

    pub fn get_or_add(&mut self, owner: CapturedStream, on_adding: impl FnOnce()) -> &mut Freed {
        self.0.entry(owner).or_insert_with(|| {
            on_adding();
            Freed::default()
        })
    }

    pub fn remove(&mut self, owner: CapturedStream) -> Option<Freed> {
        self.0.remove(&owner)
    }

    pub fn ranges(&self) -> impl Iterator<Item = (Class, Range<u64>)> + '_ {
        let scratch = self.0.values().flat_map(|freed| Class::BOTH.into_iter().zip(&freed.scratch));
        scratch.flat_map(|(class, scratch)| scratch.ranges().map(move |range| (class, range)))
    }

    pub fn shrink(&mut self) {
        self.0.shrink_to_fit();
    }
}
