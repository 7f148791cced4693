//! Finds the arena of an address without a lock.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::units::{ADDRESS_LIMIT, GRANULE};

const LEAF: usize = 1 << 16;
const LEAVES: usize = (ADDRESS_LIMIT / GRANULE) as usize / LEAF;

/// For each granule, one more than the index of the arena that has it or had it last.
///
/// A granule changes hands only while it is wholly free, so the entry of a live block is stable, and
/// whoever was given the block has seen it. Any other entry is confirmed under the arena's lock.
pub struct Directory(Box<[OnceLock<Box<[AtomicU16]>>]>);

impl Default for Directory {
    fn default() -> Self {
        Self((0..LEAVES).map(|_| OnceLock::new()).collect())
    }
}

impl Directory {
    #[inline]
    pub fn owner(&self, address: u64) -> Option<usize> {
        let granule = (address / GRANULE) as usize;
        let leaf = self.0.get(granule / LEAF)?.get()?;
        usize::from(leaf[granule % LEAF].load(Ordering::Relaxed)).checked_sub(1)
    }

    pub fn assign(&self, range: &Range<u64>, owner: Option<usize>) {
        for granule in (range.start / GRANULE) as usize..(range.end / GRANULE) as usize {
            let leaf = self.0[granule / LEAF].get_or_init(|| (0..LEAF).map(|_| AtomicU16::new(0)).collect());
            leaf[granule % LEAF].store(owner.map_or(0, |index| index as u16 + 1), Ordering::Relaxed);
        }
    }
}
