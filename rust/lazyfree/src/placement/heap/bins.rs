//! Size classes for free blocks: 64 to each power of two, with bitmaps of those that are occupied.

use super::{NIL, NodeId};
use crate::units::ALIGNMENT;

const STEP_BITS: u32 = 6;
const STEPS: usize = 1 << STEP_BITS;
const LEVELS: usize = 64;

pub type Bin = u16;

/// The class of a size: the exponent and the first bits of it as a floating-point number. A larger class
/// holds only larger sizes, and no block has class 0.
#[inline(always)]
pub fn bin_of(size: u64) -> Bin {
    let class = |size: u64| (size as i64 as f64).to_bits() >> (f64::MANTISSA_DIGITS - 1 - STEP_BITS);
    (class(size) - class(ALIGNMENT / 2)) as Bin
}

#[repr(C)]
pub struct Bins {
    /// It has room only for the sizes that the heap can have.
    heads: Vec<NodeId>,
    occupied_levels: u64,
    occupied: [u64; LEVELS],
}

impl Default for Bins {
    fn default() -> Self {
        Self { heads: Vec::new(), occupied_levels: 0, occupied: [0; LEVELS] }
    }
}

#[inline(always)]
fn split(bin: Bin) -> (usize, usize) {
    (usize::from(bin) / STEPS % LEVELS, usize::from(bin) % STEPS)
}

impl Bins {
    pub fn make_room_for(&mut self, size: u64) {
        self.heads.resize(self.heads.len().max(usize::from(bin_of(size)) + 1), NIL);
    }

    #[inline(always)]
    pub fn head(&self, bin: Bin) -> NodeId {
        self.heads.get(usize::from(bin)).copied().unwrap_or(NIL)
    }

    /// Makes a node the head of its bin, and returns the old head.
    #[inline(always)]
    pub fn push(&mut self, bin: Bin, node: NodeId) -> NodeId {
        let (level, step) = split(bin);
        self.occupied[level] |= 1 << step;
        self.occupied_levels |= 1 << level;
        std::mem::replace(&mut self.heads[usize::from(bin)], node)
    }

    /// Replaces the head of a bin by its successor, which may be `NIL`.
    #[inline(always)]
    pub fn pop(&mut self, bin: Bin, successor: NodeId) {
        self.heads[usize::from(bin)] = successor;
        if successor == NIL {
            let (level, step) = split(bin);
            self.occupied[level] &= !(1 << step);
            self.occupied_levels ^= u64::from(self.occupied[level] == 0) << level;
        }
    }

    /// The first occupied bin above this one.
    #[inline(always)]
    pub fn occupied_above(&self, bin: Bin) -> Option<Bin> {
        let (mut level, step) = split(bin);
        let mut steps = self.occupied[level] & (!1 << step);
        if steps == 0 {
            level = std::num::NonZero::new(self.occupied_levels & (!1 << level))?.trailing_zeros() as usize;
            steps = self.occupied[level];
        }
        Some((level * STEPS) as Bin + steps.trailing_zeros() as Bin)
    }
}
