//! A hash table for non-zero 64-bit keys.
//!
//! Keys and values share a slot, so a lookup in a large table costs one cache miss. Removal leaves no
//! tombstone, so a table whose population is steady never rehashes or allocates. A large table grows
//! a little at each insertion, so that no single call pays for it all.

const FIRST_CAPACITY: usize = 8;

/// A table smaller than this stays all but empty, so that a probe seldom meets another key. Larger ones
/// fill to half.
const ROOMY_CAPACITY: usize = 2048;
const ROOMY_ENTRIES_PER_KEY: usize = 32;

/// While the table grows, an insertion clears this many new entries, or moves this many old ones.
const CLEARED_AT_ONCE: usize = 4096;
const MOVED_AT_ONCE: usize = 256;

#[derive(Clone, Copy, Default)]
struct Entry<V> {
    key: u64,
    value: V,
}

/// Where a key was found. Valid until the next search, insertion or removal.
#[derive(Clone, Copy)]
pub struct Slot(usize);

/// Open addressing over a power of two of entries, or over none.
#[derive(Default)]
struct Slots<V> {
    entries: Vec<Entry<V>>,
    /// The low bits of a key that the hash ignores.
    ignored: u64,
}

impl<V: Copy + Default> Slots<V> {
    /// Both halves of the product, because one alone clusters keys that are a power of two apart.
    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        let product = u128::from(key | self.ignored) * 0x9E37_79B9_7F4A_7C15;
        (product as u64 ^ (product >> 64) as u64) as usize & (self.entries.len() - 1)
    }

    #[inline(always)]
    fn after(&self, index: usize) -> usize {
        (index + 1) & (self.entries.len() - 1)
    }

    #[inline(always)]
    fn probe(&self, key: u64, matches: impl Fn(u64) -> bool) -> Option<usize> {
        if self.entries.is_empty() {
            return None;
        }
        let mut index = self.home(key);
        loop {
            match self.entries[index].key {
                0 => return None,
                found if matches(found) => return Some(index),
                _ => index = self.after(index),
            }
        }
    }

    #[inline(always)]
    fn put(&mut self, entry: Entry<V>) -> usize {
        let mut index = self.home(entry.key);
        while self.entries[index].key != 0 {
            index = self.after(index);
        }
        self.entries[index] = entry;
        index
    }

    #[inline(always)]
    fn clear(&mut self, hole: usize) {
        if self.entries[self.after(hole)].key == 0 {
            self.entries[hole].key = 0;
        } else {
            self.close_up(hole);
        }
    }

    #[inline(never)]
    fn close_up(&mut self, mut hole: usize) {
        let mask = self.entries.len() - 1;
        let mut index = self.after(hole);
        while self.entries[index].key != 0 {
            // An entry moves back only if the hole lies on its own probe path.
            let displacement = index.wrapping_sub(self.home(self.entries[index].key)) & mask;
            if displacement >= index.wrapping_sub(hole) & mask {
                self.entries[hole] = self.entries[index];
                hole = index;
            }
            index = self.after(index);
        }
        self.entries[hole].key = 0;
    }

    fn take(&mut self, index: usize) -> Entry<V> {
        let entry = self.entries[index];
        self.clear(index);
        entry
    }
}

/// A change of capacity that is under way.
enum Move<V> {
    Clearing { entries: Vec<Entry<V>>, capacity: usize },
    Emptying { old: Slots<V>, next: usize },
}

#[derive(Default)]
pub struct Table<V> {
    slots: Slots<V>,
    len: usize,
    /// From this length on, an insertion works on the table's growth first.
    crowded_at: usize,
    moving: Option<Box<Move<V>>>,
}

impl<V: Copy + Default> Table<V> {
    /// A table for keys that differ above their lowest `bits`, in which [`near`](Self::near) ignores those.
    pub fn coarse(bits: u32) -> Self {
        Self { slots: Slots { ignored: (1 << bits) - 1, ..Slots::default() }, ..Self::default() }
    }

    fn emptied(&self) -> Self {
        Self::coarse(self.slots.ignored.count_ones())
    }

    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn find(&mut self, key: u64) -> Option<Slot> {
        match self.slots.probe(key, |found| found == key) {
            None if self.moving.is_some() => self.bring_over(key),
            index => index.map(Slot),
        }
    }

    /// Like `find`, but it may miss a key while the table grows.
    #[inline(always)]
    pub fn find_quickly(&self, key: u64) -> Option<(Slot, V)> {
        self.slots
            .probe(key, |found| found == key)
            .map(|index| (Slot(index), self.slots.entries[index].value))
    }

    #[cold]
    fn bring_over(&mut self, key: u64) -> Option<Slot> {
        let Move::Emptying { old, .. } = self.moving.as_deref_mut()? else { return None };
        let index = old.probe(key, |found| found == key)?;
        Some(Slot(self.slots.put(old.take(index))))
    }

    #[inline(always)]
    pub fn at(&mut self, slot: Slot) -> &mut V {
        &mut self.slots.entries[slot.0].value
    }

    /// The entry whose key equals this one but for the bits that the table ignores.
    pub fn near(&self, key: u64) -> Option<(u64, V)> {
        self.both().find_map(|slots| {
            let entry = slots.entries[slots.probe(key, |found| found ^ key <= slots.ignored)?];
            Some((entry.key, entry.value))
        })
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<V> {
        let look = |slots: &Slots<V>| Some(slots.entries[slots.probe(key, |found| found == key)?].value);
        look(&self.slots).or_else(|| look(self.old()?))
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.find(key).map(|slot| self.at(slot))
    }

    /// Adds a key that is not in the table.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: V) {
        debug_assert!(key != 0 && self.get(key).is_none());
        if self.len >= self.crowded_at {
            self.advance();
        }
        self.slots.put(Entry { key, value });
        self.len += 1;
    }

    /// Takes one step towards a larger capacity.
    #[cold]
    #[inline(never)]
    fn advance(&mut self) {
        let roomy = ((self.len + 1) * ROOMY_ENTRIES_PER_KEY).next_power_of_two().min(ROOMY_CAPACITY);
        let capacity = if self.len == 0 { FIRST_CAPACITY } else { roomy.max(self.slots.entries.len() * 2) };
        self.crowded_at = 0;
        let moving = self.moving.get_or_insert_with(|| {
            let mut entries = Vec::with_capacity(capacity);
            crate::os::prefer_huge_pages(entries.spare_capacity_mut());
            Box::new(Move::Clearing { entries, capacity })
        });
        if let Move::Clearing { entries, capacity } = &mut **moving {
            entries.resize((entries.len() + CLEARED_AT_ONCE).min(*capacity), Entry::default());
            if entries.len() == *capacity {
                let new = Slots { entries: std::mem::take(entries), ignored: self.slots.ignored };
                **moving = Move::Emptying { old: std::mem::replace(&mut self.slots, new), next: 0 };
            }
        }
        if let Move::Emptying { old, next } = &mut **moving {
            for _ in 0..MOVED_AT_ONCE {
                match old.entries.get(*next).map(|entry| entry.key) {
                    Some(0) => *next += 1,
                    Some(_) => drop(self.slots.put(old.take(*next))),
                    None => {
                        let capacity = self.slots.entries.len();
                        let per_key = if capacity < ROOMY_CAPACITY { ROOMY_ENTRIES_PER_KEY } else { 2 };
                        self.crowded_at = capacity.div_ceil(per_key);
                        self.moving = None;
                        return;
                    }
                }
            }
        }
    }

    /// Gives back the room that a past crowd left behind.
    pub fn shrink(&mut self) {
        if self.len == 0 {
            *self = self.emptied();
        } else if self.slots.entries.len() > ROOMY_CAPACITY.max(self.len * 32) {
            let mut smaller = self.emptied();
            self.iter().for_each(|(key, value)| smaller.insert(key, value));
            *self = smaller;
        }
    }

    #[inline(always)]
    pub fn remove_at(&mut self, slot: Slot) {
        self.slots.clear(slot.0);
        self.len -= 1;
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<V> {
        let slot = self.find(key)?;
        let value = *self.at(slot);
        self.remove_at(slot);
        Some(value)
    }

    #[inline(always)]
    fn old(&self) -> Option<&Slots<V>> {
        match self.moving.as_deref()? {
            Move::Emptying { old, .. } => Some(old),
            Move::Clearing { .. } => None,
        }
    }

    fn both(&self) -> impl Iterator<Item = &Slots<V>> {
        std::iter::once(&self.slots).chain(self.old())
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, V)> + '_ {
        let entries = self.both().flat_map(|slots| &slots.entries);
        entries.filter(|entry| entry.key != 0).map(|entry| (entry.key, entry.value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        let old = match self.moving.as_deref_mut() {
            Some(Move::Emptying { old, .. }) => &mut old.entries[..],
            _ => &mut [],
        };
        let entries = self.slots.entries.iter_mut().chain(old);
        entries.filter(|entry| entry.key != 0).map(|entry| &mut entry.value)
    }
}
