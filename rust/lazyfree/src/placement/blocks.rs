//! The blocks of one stream: the part of an allocation that needs no driver.
//!
//! Small blocks have a heap of their own, so that they pin few pages, and a cache in front of it.
//!
//! A large block is never cached: kept whole, it would force growth for a request that its neighbourhood could serve.
//! The records are in tables of our own, since a concurrent map would add a second lock to every call.

use std::ops::Range;

use super::heap::{Cut, Heap, NodeId, Scratch};
use super::table::{Slot, Table};
use crate::Tag;
use crate::units::{ALIGNMENT, GRANULE, MIB, SLIVER, round_down};

/// Blocks up to this size are small.
const SMALL_LIMIT: u64 = MIB;

/// The cache may keep this much across a miss, plus a sixteenth of the small bytes in use.
const CACHE_ALLOWANCE: u64 = MIB;
/// It holds no more blocks than one call can drain in a millisecond or two.
const CACHE_CAPACITY: usize = 4096;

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

    /// A range of a heap of this class as blocks of this class, which is how a trace can tell of it. A range of
    /// the large heap may be too short for any.
    pub fn blocks_in(self, range: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
        let step = if self == Self::Small { SMALL_LIMIT } else { range.end - range.start };
        let blocks = range.clone().step_by(step as usize).map(move |at| (at, step.min(range.end - at)));
        blocks.filter(move |&(_, size)| Self::of(size) == self)
    }

    /// The unit in which memory enters and leaves a heap of this class.
    pub fn grain(self) -> u64 {
        if self == Self::Small { SLIVER } else { GRANULE }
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
    /// Other streams, a graph or a copy use it.
    pub const SHARED: u8 = 2;
    /// The arena has since been given to another stream.
    pub const ORPHANED: u8 = 4;
    /// It lies in no heap, and so goes back to the shared state: a growable buffer, or a block of the overflow.
    pub const DETACHED: u8 = 8;
    /// Its size changes, and may be 0.
    pub const GROWABLE: u8 = 16;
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

impl Record {
    /// A growable buffer has a granule to itself at any size.
    pub fn class(&self) -> Class {
        if self.is_growable() { Class::Large } else { Class::of(self.size) }
    }

    pub fn is_detached(&self) -> bool {
        self.flags & flag::DETACHED != 0
    }

    pub fn is_growable(&self) -> bool {
        self.flags & flag::GROWABLE != 0
    }

    /// The bytes that no other block can have because of this one.
    pub fn extent(&self) -> u64 {
        match () {
            () if self.is_growable() => self.size.next_multiple_of(GRANULE),
            () if self.is_detached() => self.size.next_multiple_of(SLIVER),
            () => padded(self.size),
        }
    }
}

/// A block that is not free in a heap. Valid until the next call that finds, places or releases one.
#[derive(Clone, Copy)]
pub struct Found {
    pub address: u64,
    pub record: Record,
    class: Class,
    slot: Slot,
}

#[repr(C)]
pub struct Blocks {
    /// The newest cached block of each small size, up to the largest size that has had one.
    cached: Vec<u64>,
    cached_bytes: u64,
    /// Bytes in small blocks that are live or parked.
    small_bytes: u64,
    /// A bit for each size that has had a cached block since the last drain.
    cached_sizes: Vec<u64>,
    cached_blocks: usize,
    /// Every block that is not free in a heap, by class and address.
    records: [Table<Record>; 2],
    heaps: [Heap; 2],
    /// Whether memory that pins no granule may have come free since `clear_loosened`.
    loosened: bool,
}

impl Default for Blocks {
    fn default() -> Self {
        Self {
            cached: Vec::new(),
            cached_blocks: 0,
            cached_bytes: 0,
            small_bytes: 0,
            cached_sizes: Vec::new(),
            // No two large blocks start in the same mebibyte.
            records: [Table::default(), Table::coarse(SMALL_LIMIT.ilog2())],
            heaps: Default::default(),
            loosened: false,
        }
    }
}

#[inline]
pub fn padded(size: u64) -> u64 {
    (size + ALIGNMENT - 1) & !(ALIGNMENT - 1)
}

#[inline]
fn size_index(padded: u64) -> usize {
    (padded / ALIGNMENT - 1) as usize
}

const SMALL: usize = Class::Small as usize;
const LARGE: usize = Class::Large as usize;

impl Blocks {
    pub fn heap(&self, class: Class) -> &Heap {
        &self.heaps[class as usize]
    }

    /// Finds room for a block among the memory at hand, and records it.
    #[inline(always)]
    pub fn place(&mut self, record: Record) -> Option<u64> {
        let size = padded(record.size);
        if Class::of(record.size) == Class::Small {
            return match self.take_cached(size, record) {
                None => self.place_small(record.size, record.tag, record.flags),
                cached => cached,
            };
        }
        let (node, address) = self.heaps[LARGE].place(size)?;
        self.records[LARGE].insert(address, Record { node, ..record });
        Some(address)
    }

    /// Like `place`, but drains the cache and searches further if it has to.
    pub fn place_anywhere(&mut self, record: Record) -> Option<u64> {
        self.place(record).or_else(|| {
            let (size, class) = (padded(record.size), Class::of(record.size));
            if class == Class::Small {
                self.drain_cache();
            }
            let (node, address) = self.heaps[class as usize].place_anywhere(size)?;
            self.small_bytes += if class == Class::Small { size } else { 0 };
            self.enter(address, Record { node, ..record });
            Some(address)
        })
    }

    /// Makes `place` pass up a large block if it would leave more than this of a free one.
    pub fn limit_remainders(&mut self, largest: u64) {
        self.heaps[LARGE].limit_remainders(largest);
    }

    #[inline(always)]
    fn take_cached(&mut self, size: u64, record: Record) -> Option<u64> {
        let head = self.cached.get_mut(size_index(size)).filter(|head| **head != 0)?;
        let slot = self.records[SMALL].find(*head)?;
        let cached = self.records[SMALL].at(slot);
        let address = std::mem::replace(head, cached.size);
        *cached = Record { node: cached.node, ..record };
        self.cached_blocks -= 1;
        self.cached_bytes -= size;
        self.small_bytes += size;
        Some(address)
    }

    /// When the cache is drained depends on the requests alone, never on how much memory is mapped.
    #[inline(never)]
    fn place_small(&mut self, requested: u64, tag: Tag, flags: u8) -> Option<u64> {
        let size = padded(requested);
        let (node, address) = loop {
            match self.heaps[SMALL].place_in_hole(size) {
                Some(placed) => break placed,
                None if self.cached_bytes > CACHE_ALLOWANCE + self.small_bytes / 16 => self.drain_cache(),
                None => break self.heaps[SMALL].place_in_tail(size)?,
            }
        };
        self.small_bytes += size;
        self.records[SMALL].insert(address, Record { size: requested, node, tag, state: State::Live, flags });
        Some(address)
    }

    #[inline]
    pub fn find(&mut self, address: u64, class: Class) -> Option<Found> {
        let records = &mut self.records[class as usize];
        let slot = records.find(address)?;
        Some(Found { address, record: *records.at(slot), class, slot })
    }

    #[cold]
    pub fn has(&self, address: u64) -> bool {
        self.records.iter().any(|records| records.get(address).is_some())
    }

    pub fn record_mut(&mut self, block: &Found) -> &mut Record {
        self.records[block.class as usize].at(block.slot)
    }

    /// Releases a live block that has just these flags, and no more bytes than `most` gives for its class.
    /// Returns its size and tag. It may miss the block.
    #[inline(always)]
    pub fn try_release(&mut self, address: u64, flags: u8, most: [u64; 2]) -> Option<(u64, Tag)> {
        let plain = |record: &Record, most| {
            record.state == State::Live && record.flags == flags && record.size <= most
        };
        if let Some((slot, record)) = self.records[LARGE].find_quickly(address) {
            plain(&record, most[LARGE]).then_some(())?;
            self.release_large(slot, record.node);
            return Some((record.size, record.tag));
        }
        let (slot, record) =
            self.records[SMALL].find_quickly(address).filter(|(_, it)| plain(it, most[SMALL]))?;
        self.release_small(slot, address, record.size);
        Some((record.size, record.tag))
    }

    /// Makes a block available again.
    pub fn release(&mut self, block: &Found) {
        match block.class {
            Class::Small => self.release_small(block.slot, block.address, block.record.size),
            Class::Large => self.release_large(block.slot, block.record.node),
        }
    }

    #[inline(always)]
    fn release_large(&mut self, slot: Slot, node: NodeId) {
        self.records[LARGE].remove_at(slot);
        self.heaps[LARGE].release(node);
        self.loosened = true;
    }

    #[inline(always)]
    fn release_small(&mut self, slot: Slot, address: u64, size: u64) {
        let (size, record) = (padded(size), self.records[SMALL].at(slot));
        let index = size_index(size);
        let (Some(head), ..CACHE_CAPACITY) = (self.cached.get_mut(index), self.cached_blocks) else {
            return self.release_beyond_cache(slot, address);
        };
        record.state = State::Cached;
        record.size = std::mem::replace(head, address);
        self.cached_sizes[index / 64] |= 1 << (index % 64);
        self.cached_blocks += 1;
        self.cached_bytes += size;
        self.small_bytes -= size;
    }

    /// For a small block whose size is new to the cache, or that finds it full.
    #[cold]
    #[inline(never)]
    fn release_beyond_cache(&mut self, slot: Slot, address: u64) {
        let record = *self.records[SMALL].at(slot);
        if self.cached_blocks == CACHE_CAPACITY {
            self.records[SMALL].remove_at(slot);
            self.small_bytes -= padded(record.size);
            return self.merge_small(record.node);
        }
        self.cached.resize((size_index(padded(record.size)) + 1).next_power_of_two(), 0);
        self.cached_sizes.resize(self.cached.len().div_ceil(64), 0);
        self.release_small(slot, address, record.size);
    }

    #[inline(always)]
    fn merge_small(&mut self, node: NodeId) {
        let heap = &mut self.heaps[SMALL];
        let free = heap.release(node);
        self.loosened = self.loosened || heap.part(free, Cut::Granules, SLIVER).is_some();
    }

    /// Forgets a live block, and leaves its memory to the owner of the scratch, which has one set for each class.
    pub fn keep_as_scratch(&mut self, block: &Found, scratch: &mut [Scratch; 2]) {
        let class = block.class as usize;
        self.records[class].remove_at(block.slot);
        self.small_bytes -= if class == SMALL { padded(block.record.size) } else { 0 };
        scratch[class].add(&mut self.heaps[class], block.record.node);
    }

    /// Finds room for a block in the caller's scratch, if it has any, and records it. Returns its address, and
    /// how much of the scratch it took.
    pub fn place_in_scratch(
        &mut self,
        scratch: Option<&mut [Scratch; 2]>,
        record: Record,
    ) -> Option<(u64, u64)> {
        let (size, class) = (padded(record.size), Class::of(record.size) as usize);
        let heap = &mut self.heaps[class];
        heap.set_tail_adjoins_scratch(false);
        let scratch = &mut scratch?[class];
        let Some((node, address, reused)) = scratch.place(heap, size) else {
            heap.set_tail_adjoins_scratch(scratch.adjoins_tail(heap));
            return None;
        };
        self.small_bytes += if class == SMALL { size } else { 0 };
        self.records[class].insert(address, Record { node, ..record });
        Some((address, reused))
    }

    pub fn release_scratch(&mut self, class: Class, scratch: Scratch) {
        let heap = &mut self.heaps[class as usize];
        heap.set_tail_adjoins_scratch(false);
        scratch.release(heap);
        self.loosened = true;
    }

    /// Whether a drain, a large block or new memory may have left a granule unpinned.
    pub fn is_loosened(&self) -> bool {
        self.loosened
    }

    pub fn clear_loosened(&mut self) {
        self.loosened = false;
    }

    /// The free and cached bytes of the heap for small blocks.
    pub fn idle_small_bytes(&self) -> u64 {
        self.heaps[SMALL].capacity() - self.small_bytes
    }

    /// Called when the last live block has gone, so that the next round starts as this one did.
    #[inline]
    pub fn start_afresh(&mut self) {
        // One block that is freed and allocated in a loop may as well stay.
        if self.records[SMALL].len() + self.records[LARGE].len() > 1 {
            self.drain_cache();
        }
    }

    /// Returns every cached block to the heap, where it merges with its neighbours.
    #[inline(never)]
    pub fn drain_cache(&mut self) {
        if self.cached_blocks == 0 {
            return;
        }
        (self.cached_blocks, self.cached_bytes) = (0, 0);
        let mut word = 0;
        while let Some(skipped) = self.cached_sizes[word..].iter().position(|&sizes| sizes != 0) {
            word += skipped;
            let mut sizes = std::mem::take(&mut self.cached_sizes[word]);
            while sizes != 0 {
                let mut address =
                    std::mem::take(&mut self.cached[word * 64 + sizes.trailing_zeros() as usize]);
                while let Some(record) = self.records[SMALL].remove(address) {
                    self.merge_small(record.node);
                    address = record.size;
                }
                sizes &= sizes - 1;
            }
        }
    }

    /// Adds free memory. With `extend`, the heap grows on from its end.
    pub fn add(&mut self, class: Class, range: Range<u64>, origin: u64, extend: bool) {
        (if extend { Heap::extend } else { Heap::add })(&mut self.heaps[class as usize], range, origin);
        self.loosened = true;
    }

    /// Takes a range out of the free block with this node.
    pub fn remove(&mut self, class: Class, node: NodeId, range: Range<u64>) {
        self.heaps[class as usize].remove(node, range);
    }

    /// Adds just the memory of a block, and places the block there. Its heap must have no free memory.
    pub fn plant(&mut self, address: u64, record: Record, origin: u64) {
        let (size, class) = (padded(record.size), Class::of(record.size));
        self.add(class, address..address + size, origin, false);
        let (node, _) =
            self.heaps[class as usize].place_in_hole(size).expect("the block's memory was just added");
        self.small_bytes += if class == Class::Small { size } else { 0 };
        self.enter(address, Record { node, ..record });
    }

    /// Records a block that the driver has placed, or a detached one.
    pub fn enter(&mut self, address: u64, record: Record) {
        self.records[record.class() as usize].insert(address, record);
    }

    /// The inverse of `enter`.
    pub fn forget(&mut self, block: &Found) {
        self.records[block.class as usize].remove_at(block.slot);
    }

    /// How many blocks are live or parked.
    pub fn in_use(&self) -> usize {
        self.records[SMALL].len() + self.records[LARGE].len() - self.cached_blocks
    }

    /// The live block that an address of a heap lies in. It looks back only as far as the nearest block.
    pub fn around(&self, address: u64, class: Class) -> Option<(u64, Record)> {
        let span = self.heap(class).span_at(address)?;
        if self.heap(class).is_in_tail(address) {
            return None;
        }
        let (step, lowest) = match class {
            Class::Small => (ALIGNMENT, span.start.max(address.saturating_sub(SMALL_LIMIT))),
            Class::Large => (SMALL_LIMIT, span.start),
        };
        let steps = (lowest / step..=round_down(address, step) / step).rev();
        let mut earlier = steps.filter_map(|at| self.records[class as usize].near(at * step));
        let (start, record) = earlier.find(|&(start, _)| start <= address)?;
        (record.state == State::Live && address < start + padded(record.size)).then_some((start, record))
    }

    pub fn records(&self) -> impl Iterator<Item = (u64, Record)> + '_ {
        self.records.iter().flat_map(Table::iter)
    }

    pub fn flag_all(&mut self, flag: u8) {
        self.records.iter_mut().flat_map(Table::values_mut).for_each(|record| record.flags |= flag);
    }

    /// Gives back the host memory that a past crowd of blocks left behind.
    pub fn shrink(&mut self) {
        self.records.iter_mut().for_each(Table::shrink);
        self.heaps.iter_mut().filter(|heap| heap.capacity() == 0).for_each(|heap| *heap = Heap::default());
    }

    /// Panics unless records, cache, scratch and heaps agree.
    #[cfg(any(test, debug_assertions))]
    pub fn check(&self, scratch: impl Iterator<Item = Range<u64>>) {
        let in_use = self.records().filter(|(_, record)| record.state != State::Cached);
        let (detached, in_heaps): (Vec<_>, Vec<_>) = in_use.partition(|(_, record)| record.is_detached());
        let in_heaps = in_heaps.into_iter().map(|(at, record)| (at, padded(record.size)));
        let mut sizes: std::collections::HashMap<_, _> = in_heaps.collect();
        assert_eq!(sizes.values().filter(|&&size| size <= SMALL_LIMIT).sum::<u64>(), self.small_bytes);
        let in_use = self.in_use() - detached.len();
        assert_eq!(sizes.len(), in_use);
        let mut cached_bytes = 0;
        for (word, &bits) in self.cached_sizes.iter().enumerate().filter(|(_, bits)| **bits != 0) {
            for index in (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| word * 64 + bit) {
                let (mut address, size) = (self.cached[index], (index as u64 + 1) * ALIGNMENT);
                while let Some(record) = self.records[SMALL].get(address) {
                    assert!(record.state == State::Cached && sizes.insert(address, size).is_none());
                    (address, cached_bytes) = (record.size, cached_bytes + size);
                }
            }
        }
        assert_eq!((cached_bytes, sizes.len()), (self.cached_bytes, in_use + self.cached_blocks));
        scratch.for_each(|range| assert!(sizes.insert(range.start, range.end - range.start).is_none()));
        for used in self.heaps.iter().flat_map(Heap::check) {
            assert_eq!(sizes.remove(&used.start), Some(used.end - used.start));
        }
        assert!(sizes.is_empty(), "every record has a block in a heap");
    }
}
