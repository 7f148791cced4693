//! A hash table for non-zero 64-bit keys.
//!
//! Keys and values share a slot, so a lookup in a large table costs one cache miss. Removal leaves no
//! tombstone, so a table whose population is steady never rehashes or allocates.

const FIRST_CAPACITY: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Entry<V> {
    key: u64,
    value: V,
}

/// Where a key was found. Valid until the next insertion or removal.
#[derive(Clone, Copy)]
pub struct Slot(usize);

pub struct Table<V> {
    entries: Vec<Entry<V>>,
    len: usize,
    shift: u32,
}

impl<V: Copy + Default> Default for Table<V> {
    fn default() -> Self {
        Self::with_capacity(FIRST_CAPACITY)
    }
}

impl<V: Copy + Default> Table<V> {
    fn with_capacity(capacity: usize) -> Self {
        let mut entries = Vec::with_capacity(capacity);
        crate::device::host::prefer_huge_pages(entries.spare_capacity_mut());
        entries.resize(capacity, Entry::default());
        Self { entries, len: 0, shift: 64 - capacity.ilog2() }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Two rounds, because one multiplication clusters keys that are a power of two apart.
    #[inline]
    fn home(&self, key: u64) -> usize {
        const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
        let mixed = key.wrapping_mul(ODD);
        ((mixed ^ (mixed >> 32)).wrapping_mul(ODD) >> self.shift) as usize
    }

    #[inline]
    fn after(&self, index: usize) -> usize {
        (index + 1) & (self.entries.len() - 1)
    }

    #[inline]
    pub fn find(&self, key: u64) -> Option<Slot> {
        let mut index = self.home(key);
        loop {
            match self.entries[index].key {
                0 => return None,
                found if found == key => return Some(Slot(index)),
                _ => index = self.after(index),
            }
        }
    }

    #[inline]
    pub fn at(&mut self, slot: Slot) -> &mut V {
        &mut self.entries[slot.0].value
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<V> {
        self.find(key).map(|slot| self.entries[slot.0].value)
    }

    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.find(key).map(|slot| self.at(slot))
    }

    /// Adds a key that is not in the table.
    #[inline]
    pub fn insert(&mut self, key: u64, value: V) {
        debug_assert!(key != 0 && self.find(key).is_none());
        if self.len * 2 >= self.entries.len() {
            self.grow();
        }
        let mut index = self.home(key);
        while self.entries[index].key != 0 {
            index = self.after(index);
        }
        self.entries[index] = Entry { key, value };
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let mut larger = Self::with_capacity(self.entries.len() * 2);
        self.iter().for_each(|(key, value)| larger.insert(key, value));
        *self = larger;
    }

    #[inline]
    pub fn remove_at(&mut self, slot: Slot) {
        let mask = self.entries.len() - 1;
        let mut hole = slot.0;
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
        self.len -= 1;
    }

    #[inline]
    pub fn remove(&mut self, key: u64) -> Option<V> {
        let slot = self.find(key)?;
        let value = *self.at(slot);
        self.remove_at(slot);
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, V)> + '_ {
        self.entries.iter().filter(|entry| entry.key != 0).map(|entry| (entry.key, entry.value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().filter(|entry| entry.key != 0).map(|entry| &mut entry.value)
    }
}
