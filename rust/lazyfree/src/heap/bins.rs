//! Size classes for free blocks: 64 to each power of two, with bitmaps of those that are occupied.

use super::{NIL, NodeId};
use crate::units::{ADDRESS_LIMIT, ALIGNMENT};

const STEP_BITS: u32 = 6;
const STEPS: usize = 1 << STEP_BITS;
const LEVELS: usize = ((ADDRESS_LIMIT / ALIGNMENT).ilog2() - STEP_BITS + 2) as usize;

pub type Bin = u16;

/// The class of a size. A larger class holds only larger sizes.
#[inline]
pub fn bin_of(size: u64) -> Bin {
    let units = size / ALIGNMENT;
    let shift = (units | STEPS as u64).ilog2() - STEP_BITS;
    ((u64::from(shift) << STEP_BITS) + (units >> shift)) as Bin
}

pub struct Bins {
    occupied_levels: u64,
    occupied: [u64; LEVELS],
    heads: Box<[NodeId; LEVELS * STEPS]>,
}

impl Default for Bins {
    fn default() -> Self {
        Self { occupied_levels: 0, occupied: [0; LEVELS], heads: Box::new([NIL; LEVELS * STEPS]) }
    }
}

impl Bins {
    #[inline]
    pub fn head(&self, bin: Bin) -> NodeId {
        self.heads[usize::from(bin)]
    }

    /// Makes a node the head of its bin, and returns the old head.
    #[inline]
    pub fn push(&mut self, bin: Bin, node: NodeId) -> NodeId {
        let (level, step) = (usize::from(bin) / STEPS, usize::from(bin) % STEPS);
        self.occupied[level] |= 1 << step;
        self.occupied_levels |= 1 << level;
        std::mem::replace(&mut self.heads[usize::from(bin)], node)
    }

    /// Replaces the head of a bin by its successor, which may be `NIL`.
    #[inline]
    pub fn pop(&mut self, bin: Bin, successor: NodeId) {
        let (level, step) = (usize::from(bin) / STEPS, usize::from(bin) % STEPS);
        self.heads[usize::from(bin)] = successor;
        self.occupied[level] &= !(u64::from(successor == NIL) << step);
        self.occupied_levels &= !(u64::from(self.occupied[level] == 0) << level);
    }

    /// The first occupied bin above this one.
    #[inline]
    pub fn occupied_above(&self, bin: Bin) -> Option<Bin> {
        let (mut level, step) = (usize::from(bin) / STEPS, usize::from(bin) % STEPS);
        let mut steps = self.occupied[level] & (!1 << step);
        if steps == 0 {
            let levels = self.occupied_levels & (!1 << level);
            if levels == 0 {
                return None;
            }
            level = levels.trailing_zeros() as usize;
            steps = self.occupied[level];
        }
        Some((level * STEPS) as Bin + steps.trailing_zeros() as Bin)
    }
}
