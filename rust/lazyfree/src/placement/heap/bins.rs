//! Size classes for free blocks: 64 to each power of two, with bitmaps of those that are occupied.

use super::{NIL, NodeId};
use crate::units::ALIGNMENT;

const STEP_BITS: u32 = 6;
const STEPS: usize = 1 << STEP_BITS;

pub type Bin = u16;

/// The class of a size. A larger class holds only larger sizes.
#[inline(always)]
pub fn bin_of(size: u64) -> Bin {
    let units = size / ALIGNMENT;
    let shift = (units | STEPS as u64).ilog2() - STEP_BITS;
    ((u64::from(shift) << STEP_BITS) + (units >> shift)) as Bin
}

/// It has room only up to the largest bin that it has used, since most streams use few.
#[derive(Default)]
pub struct Bins {
    occupied_levels: u64,
    levels: Vec<Level>,
}

#[derive(Clone)]
struct Level {
    occupied: u64,
    heads: [NodeId; STEPS],
}

#[inline(always)]
fn split(bin: Bin) -> (usize, usize) {
    (usize::from(bin) / STEPS, usize::from(bin) % STEPS)
}

impl Bins {
    #[inline(always)]
    pub fn head(&self, bin: Bin) -> NodeId {
        let (level, step) = split(bin);
        self.levels.get(level).map_or(NIL, |level| level.heads[step])
    }

    /// Makes a node the head of its bin, and returns the old head.
    #[inline(always)]
    pub fn push(&mut self, bin: Bin, node: NodeId) -> NodeId {
        let (index, step) = split(bin);
        let level = match self.levels.get_mut(index) {
            Some(level) => level,
            None => self.add_level(index),
        };
        level.occupied |= 1 << step;
        let head = std::mem::replace(&mut level.heads[step], node);
        self.occupied_levels |= 1 << index;
        head
    }

    #[cold]
    fn add_level(&mut self, index: usize) -> &mut Level {
        self.levels.resize(index + 1, Level { occupied: 0, heads: [NIL; STEPS] });
        &mut self.levels[index]
    }

    /// Replaces the head of a bin by its successor, which may be `NIL`.
    #[inline(always)]
    pub fn pop(&mut self, bin: Bin, successor: NodeId) {
        let (index, step) = split(bin);
        let level = &mut self.levels[index];
        level.heads[step] = successor;
        level.occupied &= !(u64::from(successor == NIL) << step);
        self.occupied_levels &= !(u64::from(level.occupied == 0) << index);
    }

    /// The first occupied bin above this one.
    #[inline(always)]
    pub fn occupied_above(&self, bin: Bin) -> Option<Bin> {
        let (mut index, step) = split(bin);
        let mut steps = self.levels.get(index)?.occupied & (!1 << step);
        if steps == 0 {
            index = (self.occupied_levels & (!1 << index)).trailing_zeros() as usize;
            steps = self.levels.get(index)?.occupied;
        }
        Some((index * STEPS) as Bin + steps.trailing_zeros() as Bin)
    }
}
