//! Guesses the arena of a stream's handle without a lock. The arena confirms the guess under its own.

use std::array;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::slots::MAX_ARENAS;

const SETS: usize = 128;
const WAYS: usize = 4;

/// An entry is a handle, then this bit, then an index.
const REGISTERED: u64 = MAX_ARENAS as u64;
const HANDLE_SHIFT: u32 = REGISTERED.ilog2() + 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Hint {
    pub index: usize,
    /// Whether the handle is itself the token of a registration.
    pub registered: bool,
}

#[derive(Default)]
pub struct Hints {
    sets: OnceLock<Box<[[AtomicU64; WAYS]; SETS]>>,
    replaced: AtomicUsize,
}

#[inline]
fn set_of(handle: u64) -> usize {
    (handle.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SETS.ilog2())) as usize
}

impl Hints {
    #[inline(always)]
    pub fn get(&self, handle: u64) -> Option<Hint> {
        let mut entries = self.sets.get()?[set_of(handle)].iter().map(|way| way.load(Relaxed));
        let entry = entries.find(|entry| entry >> HANDLE_SHIFT == handle)?;
        Some(Hint { index: entry as usize % MAX_ARENAS, registered: entry & REGISTERED != 0 })
    }

    pub fn set(&self, handle: u64, hint: Hint) {
        if self.get(handle) != Some(hint) {
            let ways =
                &self.sets.get_or_init(|| Box::new(array::from_fn(|_| Default::default())))[set_of(handle)];
            let own = ways.iter().find(|way| way.load(Relaxed) >> HANDLE_SHIFT == handle);
            let way = own.unwrap_or_else(|| &ways[self.replaced.fetch_add(1, Relaxed) % WAYS]);
            let registered = if hint.registered { REGISTERED } else { 0 };
            way.store(handle << HANDLE_SHIFT | registered | hint.index as u64, Relaxed);
        }
    }
}
