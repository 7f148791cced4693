//! The lazy-free cache: freed addresses by size, with no device behind it.

use std::collections::BTreeSet;

use crate::placement::Table;
use crate::{CacheStats, Error, Result};

/// Entry 0 anchors the ring of all entries by age, and ends every list of one size.
const ANCHOR: u32 = 0;

/// Addresses and sizes stay indexed when their block is taken, since they tend to come back: up to this
/// many of each, and one more for each block held.
const ABSENT: usize = 4096;

/// A block of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// Where it starts.
    pub address: u64,
    /// Its length in bytes.
    pub size: u64,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    block: Block,
    held: bool,
    older: u32,
    newer: u32,
    older_of_size: u32,
    newer_of_size: u32,
}

/// Remembers freed blocks so that they can be used again.
///
/// The cache never releases memory itself. After [`add`](Self::add), release whatever
/// [`evict_excess`](Self::evict_excess) yields, to stay within the budget.
pub struct LazyFreeCache {
    max_bytes: u64,
    entries: Vec<Entry>,
    spare_entries: Vec<u32>,
    by_address: Table<u32>,
    /// The newest entry of each size, under `size + 1` because a key cannot be 0.
    by_size: Table<u32>,
    sizes: BTreeSet<u64>,
    stats: CacheStats,
}

impl LazyFreeCache {
    /// An empty cache with a budget of `max_bytes`.
    pub fn new(max_bytes: u64) -> Self {
        Self {
            max_bytes,
            entries: vec![Entry::default()],
            spare_entries: Vec::new(),
            by_address: Table::default(),
            by_size: Table::default(),
            sizes: BTreeSet::new(),
            stats: CacheStats::default(),
        }
    }

    /// Remembers a freed block. Address 0 is ignored. Adding an address that the cache already holds fails
    /// with [`Error::DoubleFree`].
    #[inline]
    pub fn add(&mut self, address: u64, size: u64) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        let known = self.by_address.get(address);
        if known.is_some_and(|id| self.entry(id).held) {
            self.stats.double_frees += 1;
            return Err(Error::DoubleFree(address));
        }
        let total = self.stats.bytes_held.checked_add(size).filter(|&total| total <= i64::MAX as u64);
        self.stats.bytes_held = total.ok_or_else(|| {
            Error::InvalidArgument(format!("a block of {size} bytes would take the cache past 2^63 bytes"))
        })?;
        self.stats.pointers_held += 1;

        let id = known.unwrap_or_else(|| self.index_address(address));
        // A block that exceeds the budget alone goes first, instead of flushing all others before it.
        let newer = if size > self.max_bytes { self.entry(ANCHOR).newer } else { ANCHOR };
        let older = std::mem::replace(&mut self.entry(newer).older, id);
        self.entry(older).newer = id;
        let older_of_size = match self.by_size.get_mut(size + 1) {
            Some(newest) => std::mem::replace(newest, id),
            None => self.index_size(size, id),
        };
        self.entry(older_of_size).newer_of_size = id;
        let block = Block { address, size };
        *self.entry(id) = Entry { block, held: true, older, newer, older_of_size, newer_of_size: ANCHOR };
        Ok(())
    }

    /// Takes the most recently added block of exactly this size.
    #[inline]
    pub fn take_exact(&mut self, size: u64) -> Option<u64> {
        let found = self.take_newest(size);
        *(if found.is_some() { &mut self.stats.exact_hits } else { &mut self.stats.misses }) += 1;
        found.map(|block| block.address)
    }

    /// Takes the smallest block of at least this size.
    pub fn take_at_least(&mut self, size: u64) -> Option<Block> {
        while let Some(&candidate) = self.sizes.range(size..).next() {
            if let Some(block) = self.take_newest(candidate) {
                self.stats.min_size_hits += 1;
                return Some(block);
            }
            self.sizes.remove(&candidate);
            self.by_size.remove(candidate + 1);
        }
        self.stats.misses += 1;
        None
    }

    /// The size of the block at this address, if there is one.
    pub fn size_of(&self, address: u64) -> Option<u64> {
        self.held_at(address).map(|id| self.entries[id as usize].block.size)
    }

    /// Forgets the block at this address, if there is one, and returns it.
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.held_at(address).map(|id| self.take(id))
    }

    /// Removes the block that has been idle longest, and returns it for you to release.
    pub fn evict_oldest(&mut self) -> Option<Block> {
        let oldest = self.entry(ANCHOR).newer;
        (oldest != ANCHOR).then(|| {
            self.stats.evictions += 1;
            self.take(oldest)
        })
    }

    /// Like [`evict_oldest`](Self::evict_oldest), but only while the cache is over its budget.
    pub fn evict_excess(&mut self) -> Option<Block> {
        if self.is_over_budget() { self.evict_oldest() } else { None }
    }

    /// Whether the cache holds more bytes than its budget.
    #[inline]
    pub fn is_over_budget(&self) -> bool {
        self.stats.bytes_held > self.max_bytes
    }

    /// The blocks held, in the order in which they would be evicted.
    pub fn blocks(&self) -> impl Iterator<Item = Block> + '_ {
        let next = |&id: &u32| Some(self.entries[id as usize].newer).filter(|&newer| newer != ANCHOR);
        std::iter::successors(next(&ANCHOR), next).map(|id| self.entries[id as usize].block)
    }

    /// The counters now.
    pub fn stats(&self) -> CacheStats {
        self.stats
    }

    #[inline]
    fn entry(&mut self, id: u32) -> &mut Entry {
        &mut self.entries[id as usize]
    }

    fn held_at(&self, address: u64) -> Option<u32> {
        self.by_address.get(address).filter(|&id| self.entries[id as usize].held)
    }

    fn has_too_many_absent(&self, indexed: usize) -> bool {
        indexed > ABSENT + 2 * self.stats.pointers_held as usize
    }

    /// Gives a new address an entry.
    #[inline(never)]
    fn index_address(&mut self, address: u64) -> u32 {
        if self.spare_entries.is_empty() && self.has_too_many_absent(self.entries.len()) {
            for (id, entry) in (0..).zip(&self.entries).skip(1).filter(|(_, entry)| !entry.held) {
                self.by_address.remove(entry.block.address);
                self.spare_entries.push(id);
            }
        }
        let id = self.spare_entries.pop().unwrap_or_else(|| {
            self.entries.push(Entry::default());
            self.entries.len() as u32 - 1
        });
        self.by_address.insert(address, id);
        id
    }

    /// Starts the list of a size with one entry, and returns the end of that list.
    #[cold]
    fn index_size(&mut self, size: u64, id: u32) -> u32 {
        if self.has_too_many_absent(self.sizes.len()) {
            let by_size = &mut self.by_size;
            self.sizes
                .retain(|size| by_size.get(size + 1) != Some(ANCHOR) || by_size.remove(size + 1).is_none());
        }
        self.sizes.insert(size);
        self.by_size.insert(size + 1, id);
        ANCHOR
    }

    #[inline]
    fn take_newest(&mut self, size: u64) -> Option<Block> {
        let newest = self.by_size.get_mut(size.wrapping_add(1)).filter(|newest| **newest != ANCHOR)?;
        let id = std::mem::replace(newest, self.entries[*newest as usize].older_of_size);
        Some(self.unlink(id))
    }

    fn take(&mut self, id: u32) -> Block {
        let Entry { block, older_of_size, newer_of_size, .. } = *self.entry(id);
        if newer_of_size != ANCHOR {
            self.entry(newer_of_size).older_of_size = older_of_size;
        } else if let Some(newest) = self.by_size.get_mut(block.size + 1) {
            *newest = older_of_size;
        }
        self.unlink(id)
    }

    /// Finishes taking an entry that nothing newer of its size leads to any more.
    #[inline]
    fn unlink(&mut self, id: u32) -> Block {
        let Entry { block, older, newer, older_of_size, newer_of_size, .. } = *self.entry(id);
        self.entry(id).held = false;
        self.entry(older).newer = newer;
        self.entry(newer).older = older;
        self.entry(older_of_size).newer_of_size = newer_of_size;
        self.stats.bytes_held -= block.size;
        self.stats.pointers_held -= 1;
        block
    }
}
