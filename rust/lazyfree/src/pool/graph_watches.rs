//! Tells a caller which of the blocks that it frees a graph still holds, and when that ends.

use parking_lot::Mutex;

use super::Pool;
use crate::order::Hold;
use crate::placement::{Class, flag, padded};
use crate::report::Action;
use crate::runs::length;
use crate::{Result, Stream};

/// Numbers for the sets of holds that a caller wants to see end. Blocks with the same holds share a number.
#[derive(Default)]
pub(super) struct GraphWatches(Mutex<State>);

#[derive(Default)]
struct State {
    open: Vec<(u64, Vec<Hold>)>,
    last_number: u64,
}

impl GraphWatches {
    fn number_of(&self, holds: Vec<Hold>) -> u64 {
        let state = &mut *self.0.lock();
        // A capture frees many blocks in a row, so the latest is nearly always the one.
        if let Some(&(number, _)) = state.open.iter().rfind(|(_, other)| *other == holds) {
            return number;
        }
        state.last_number += 1;
        state.open.push((state.last_number, holds));
        state.last_number
    }
}

impl Pool {
    /// Like `free_guarded`. If a graph keeps the block's memory, it gives a number that
    /// [`open_watches`](Self::open_watches) lists for as long as any graph does.
    #[doc(hidden)]
    #[inline]
    pub fn free_guarded_and_watch(&self, address: u64) -> Result<Option<u64>> {
        let note = |block| self.observer.record(Action::Free, block);
        if self.arenas.try_release(address, None, flag::GUARDED, note).is_some() {
            return Ok(None);
        }
        // The free meets the same error, or goes on in spite of it.
        let holds = self.holds_on(address).unwrap_or_default();
        self.free_slowly(address, None, flag::GUARDED)?;
        Ok((!holds.is_empty()).then(|| self.graph_watches.number_of(holds)))
    }

    /// The numbers that still have a graph. The others are forgotten.
    #[doc(hidden)]
    pub fn open_watches(&self) -> Vec<u64> {
        self.arenas.release_graphs();
        let open = &mut self.graph_watches.0.lock().open;
        open.retain(|(_, holds)| holds.iter().any(Hold::is_active));
        open.iter().map(|&(number, _)| number).collect()
    }

    /// Whether a stream is being captured, and a block would fit in the memory that only its captures may reuse.
    #[doc(hidden)]
    pub fn fits_in_scratch(&self, size: u64, stream: Stream) -> Result<bool> {
        let (arena, _) = self.arenas.for_stream(stream)?;
        let fits = |(class, range)| class == Class::of(size) && length(&range) >= padded(size);
        Ok(arena.is_captured() && arena.scratch().any(fits))
    }
}
