//! The blocks of one stream: the first three rungs of the ladder, which need no driver.
//!
//! Small blocks have a heap of their own, so that they pin few pages, and a cache in front of it.

use crate::Tag;
use crate::heap::{Heap, NodeId};
use crate::table::{Slot, Table};
use crate::units::{ALIGNMENT, MIB};

/// Blocks up to this size are small.
const SMALL_LIMIT: u64 = MIB;
const SMALL_SIZES: usize = (SMALL_LIMIT / ALIGNMENT) as usize;

/// The cache may keep this much across a miss, plus a sixteenth of the small bytes in use.
const CACHE_ALLOWANCE: u64 = MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Small,
    Large,
}

impl Class {
    pub const BOTH: [Self; 2] = [Self::Small, Self::Large];

    #[inline]
    pub fn of(size: u64) -> Self {
        if size <= SMALL_LIMIT { Self::Small } else { Self::Large }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Live,
    /// Freed, but not yet fit for reuse.
    Parked,
    Cached,
}

/// What sets a live block apart from the plain case, which has no flag.
pub mod flag {
    /// It belongs to a handle object, which alone may free it.
    pub const GUARDED: u8 = 1;
    /// Other streams or a graph use it.
    pub const SHARED: u8 = 2;
    /// The arena has since been given to another stream.
    pub const ORPHANED: u8 = 4;
}

#[derive(Clone, Copy, Default)]
pub struct Record {
    /// The bytes requested. In a cached block, the address of the next one of its size, or 0.
    pub size: u64,
    pub node: NodeId,
    pub tag: Tag,
    pub state: State,
    pub flags: u8,
}

pub struct Blocks {
    /// Every block that is not free in a heap, by address.
    pub records: Table<Record>,
    heaps: [Heap; 2],
    /// The newest cached block of each small size.
    cached: Box<[u64; SMALL_SIZES]>,
    /// A bit for each size that has had a cached block since the last drain.
    cached_sizes: [u64; SMALL_SIZES / 64],
    cached_bytes: u64,
    /// Bytes in small blocks that are live or parked.
    small_bytes: u64,
}

impl Default for Blocks {
    fn default() -> Self {
        Self {
            records: Table::default(),
            heaps: Default::default(),
            cached: Box::new([0; SMALL_SIZES]),
            cached_sizes: [0; SMALL_SIZES / 64],
            cached_bytes: 0,
            small_bytes: 0,
        }
    }
}

#[inline]
pub fn padded(size: u64) -> u64 {
    (size + ALIGNMENT - 1) & !(ALIGNMENT - 1)
}

#[inline]
fn size_index(padded: u64) -> usize {
    (padded / ALIGNMENT - 1) as usize % SMALL_SIZES
}

impl Blocks {
    #[inline]
    pub fn heap(&mut self, class: Class) -> &mut Heap {
        &mut self.heaps[class as usize]
    }

    /// Finds room for a block among the memory at hand, and records it.
    #[inline]
    pub fn place(&mut self, mut record: Record) -> Option<u64> {
        let size = padded(record.size);
        let (node, address) = if Class::of(size) == Class::Small {
            if let Some(address) = self.take_cached(size, record) {
                return Some(address);
            }
            self.place_small(size)?
        } else {
            let heap = self.heap(Class::Large);
            heap.place_in_hole(size).or_else(|| heap.place_in_tail(size))?
        };
        record.node = node;
        self.records.insert(address, record);
        Some(address)
    }

    /// Like `place`, but leaves no stone unturned.
    pub fn place_anywhere(&mut self, record: Record) -> Option<u64> {
        let size = padded(record.size);
        self.drain_cache();
        self.heap(Class::of(size)).surface(size);
        self.place(record)
    }

    #[inline]
    fn take_cached(&mut self, size: u64, record: Record) -> Option<u64> {
        let address = self.cached[size_index(size)];
        if address == 0 {
            return None;
        }
        let cached = self.records.get_mut(address)?;
        self.cached[size_index(size)] = cached.size;
        *cached = Record { node: cached.node, ..record };
        self.cached_bytes -= size;
        self.small_bytes += size;
        Some(address)
    }

    /// When the cache is drained depends on the requests alone, never on how much memory is mapped.
    fn place_small(&mut self, size: u64) -> Option<(NodeId, u64)> {
        let mut placed = self.heap(Class::Small).place_in_hole(size);
        if placed.is_none() && self.cached_bytes > CACHE_ALLOWANCE + self.small_bytes / 16 {
            self.drain_cache();
            placed = self.heap(Class::Small).place_in_hole(size);
        }
        let placed = placed.or_else(|| self.heap(Class::Small).place_in_tail(size))?;
        self.small_bytes += size;
        Some(placed)
    }

    /// Makes a block available again.
    #[inline]
    pub fn release(&mut self, slot: Slot, address: u64) {
        let record = self.records.at(slot);
        let size = padded(record.size);
        if Class::of(size) == Class::Large {
            let node = record.node;
            self.records.remove_at(slot);
            self.heap(Class::Large).release(node);
            return;
        }
        let index = size_index(size);
        record.state = State::Cached;
        record.size = std::mem::replace(&mut self.cached[index], address);
        self.cached_sizes[index / 64] |= 1 << (index % 64);
        self.cached_bytes += size;
        self.small_bytes -= size;
    }

    /// Called when the last live block has gone, so that the next round starts as this one did.
    #[inline]
    pub fn start_afresh(&mut self) {
        // One block that is freed and allocated in a loop may as well stay.
        if self.records.len() > 1 {
            self.drain_cache();
        }
    }

    /// Returns every cached block to the heap, where it merges with its neighbours.
    #[inline(never)]
    pub fn drain_cache(&mut self) {
        if std::mem::take(&mut self.cached_bytes) == 0 {
            return;
        }
        for word in 0..self.cached_sizes.len() {
            let mut sizes = std::mem::take(&mut self.cached_sizes[word]);
            while sizes != 0 {
                let mut address =
                    std::mem::take(&mut self.cached[word * 64 + sizes.trailing_zeros() as usize]);
                while let Some(record) = self.records.remove(address) {
                    self.heap(Class::Small).release(record.node);
                    address = record.size;
                }
                sizes &= sizes - 1;
            }
        }
    }

    pub fn live(&self) -> impl Iterator<Item = (u64, Record)> + '_ {
        self.records.iter().filter(|(_, record)| record.state == State::Live)
    }

    /// Panics unless records, cache and heaps agree.
    #[cfg(test)]
    pub fn check(&self) {
        let mut sizes: std::collections::HashMap<_, _> = self
            .records
            .iter()
            .filter(|(_, r)| r.state != State::Cached)
            .map(|(at, r)| (at, padded(r.size)))
            .collect();
        assert_eq!(sizes.values().filter(|&&size| size <= SMALL_LIMIT).sum::<u64>(), self.small_bytes);
        let mut cached_bytes = 0;
        for index in (0..SMALL_SIZES).filter(|index| self.cached_sizes[index / 64] >> (index % 64) & 1 == 1) {
            let (mut address, size) = (self.cached[index], (index as u64 + 1) * ALIGNMENT);
            while let Some(record) = self.records.get(address) {
                assert!(record.state == State::Cached && sizes.insert(address, size).is_none());
                (address, cached_bytes) = (record.size, cached_bytes + size);
            }
        }
        assert_eq!((cached_bytes, sizes.len()), (self.cached_bytes, self.records.len()));
        for used in self.heaps.iter().flat_map(Heap::check) {
            assert_eq!(sizes.remove(&used.start), Some(used.end - used.start));
        }
        assert!(sizes.is_empty(), "every record has a block in a heap");
    }
}
