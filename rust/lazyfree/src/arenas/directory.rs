//! Finds the arena of an address without a lock.
//!
//! Its tables are kept for the next pool and never freed, so a free that races with `close` reads no freed memory.

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicU16, Ordering::Acquire, Ordering::Release};

use parking_lot::Mutex;

use super::recycled::{Recyclable, Recycled};
use crate::placement::Class;
use crate::units::{ADDRESS_LIMIT, GRANULE, SLIVER};

const SLIVERS: usize = (GRANULE / SLIVER) as usize;
const GRANULES: usize = 2048;
const LEAVES: usize = 2048;
const BRANCHES: usize = (ADDRESS_LIMIT / GRANULE) as usize / GRANULES / LEAVES;

/// An entry is one of these, or `FIRST_OWNER` plus twice the index of an arena plus a class.
const NOBODY: u16 = 0;
const SPLIT: u16 = 1;
const FIRST_OWNER: u16 = 2;

/// The owners within a granule that streams share.
struct Split([AtomicU16; SLIVERS]);
struct Splits([Recycled<Split>; GRANULES]);
struct Leaf([AtomicU16; GRANULES], Recycled<Splits>);
struct Branch([Recycled<Leaf>; LEAVES]);

macro_rules! recyclable {
    ($table:ty, $blank:expr, $clear:expr) => {
        impl Recyclable for $table {
            fn blank() -> Self {
                $blank
            }

            fn clear(&self) {
                $clear(self);
            }

            fn spares() -> &'static Mutex<Vec<&'static Self>> {
                static SPARES: Mutex<Vec<&$table>> = Mutex::new(Vec::new());
                &SPARES
            }
        }
    };
}

fn blanks<T: Default, const N: usize>() -> [T; N] {
    array::from_fn(|_| T::default())
}

fn fill(entries: &[AtomicU16], entry: u16) {
    entries.iter().for_each(|it| it.store(entry, Release));
}

recyclable!(Split, Self(blanks()), |it: &Self| fill(&it.0, NOBODY));
recyclable!(Splits, Self(blanks()), |it: &Self| it.0.iter().for_each(Recycled::give_back));
recyclable!(Branch, Self(blanks()), |it: &Self| it.0.iter().for_each(Recycled::give_back));
recyclable!(Leaf, Self(blanks(), Recycled::default()), |it: &Self| {
    fill(&it.0, NOBODY);
    it.1.give_back();
});

/// For each granule, or each sliver of a shared one, the arena and the heap that has it or had it last.
///
/// Memory changes hands only while it is free, so the entry of a live block is stable, and whoever was
/// given the block has seen it. Any other entry is confirmed under the arena's lock.
pub struct Directory {
    branches: [Recycled<Branch>; BRANCHES],
    writing: Mutex<()>,
}

impl Default for Directory {
    fn default() -> Self {
        Self { branches: blanks(), writing: Mutex::default() }
    }
}

impl Directory {
    #[inline]
    pub fn owner(&self, address: u64) -> Option<(usize, Class)> {
        let granule = (address / GRANULE) as usize;
        let branch = self.branches.get(granule / GRANULES / LEAVES)?.get()?;
        let leaf = branch.0[granule / GRANULES % LEAVES].get()?;
        let mut entry = leaf.0[granule % GRANULES].load(Acquire);
        if entry < FIRST_OWNER {
            let split = leaf.1.get()?.0[granule % GRANULES].get()?;
            entry = split.0[(address / SLIVER) as usize % SLIVERS].load(Acquire);
        }
        let owner = usize::from(entry.checked_sub(FIRST_OWNER)?);
        Some((owner / 2, if owner % 2 == Class::Small as usize { Class::Small } else { Class::Large }))
    }

    pub fn assign(&self, range: &Range<u64>, owner: Option<(usize, Class)>) {
        let _writing = self.writing.lock();
        let entry = owner.map_or(NOBODY, |(index, class)| FIRST_OWNER + 2 * index as u16 + class as u16);
        let mut start = range.start;
        while start < range.end {
            let granule = (start / GRANULE) as usize;
            let branch = self.branches[granule / GRANULES / LEAVES].get_or_blank();
            let (leaf, first) = (branch.0[granule / GRANULES % LEAVES].get_or_blank(), granule % GRANULES);
            let whole = (((range.end - start) / GRANULE) as usize).min(GRANULES - first);
            if start.is_multiple_of(GRANULE) && whole > 0 {
                fill(&leaf.0[first..first + whole], entry);
                leaf.1.get().inspect(|it| it.0[first..first + whole].iter().for_each(Recycled::give_back));
                start += whole as u64 * GRANULE;
                continue;
            }
            let (split, before) =
                (leaf.1.get_or_blank().0[first].get_or_blank(), leaf.0[first].load(Acquire));
            if before != SPLIT {
                fill(&split.0, before);
                leaf.0[first].store(SPLIT, Release);
            }
            let end = range.end.min((start + 1).next_multiple_of(GRANULE));
            let sliver = (start / SLIVER) as usize % SLIVERS;
            fill(&split.0[sliver..][..((end - start) / SLIVER) as usize], entry);
            start = end;
        }
    }

    pub fn clear(&self) {
        let _writing = self.writing.lock();
        self.branches.iter().for_each(Recycled::give_back);
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::{Class, Directory, GRANULE, SLIVER};

    #[test]
    fn a_reader_finds_its_owner_while_the_granule_is_split_and_nothing_worse_while_it_is_cleared() {
        let (directory, start) = (Directory::default(), 7 * GRANULE);
        directory.assign(&(start..start + GRANULE), Some((1, Class::Small)));
        std::thread::scope(|scope| {
            scope.spawn(|| directory.assign(&(start..start + SLIVER), Some((2, Class::Small))));
            (0..50).for_each(|_| assert_eq!(directory.owner(start + SLIVER), Some((1, Class::Small))));
        });
        assert_eq!(directory.owner(start), Some((2, Class::Small)));
        std::thread::scope(|scope| {
            scope.spawn(|| directory.clear());
            // Another pool may have the tables by now, so any answer will do.
            (0..50).for_each(|_| _ = directory.owner(start));
        });
        assert_eq!(directory.owner(start), None);
    }
}
