//! How much a pool may hold, and in what steps it gets there. Arithmetic on counts, and never the clock.

use crate::placement::Class;
use crate::units::{GIB, GRANULE, MIB, SLIVER, round_down};

/// What any pool may hold beyond its share, so that a small one need not be frugal.
const FLOOR: u64 = 32 * MIB;

/// What the bound allows beyond twice the peak: for threads that would keep taking each other's memory,
/// for blocks in quarantine, and for those that the host would have to wait for.
const LEEWAY: u64 = GIB;

/// Threads get that leeway only for blocks up to this size. Handing a larger one over is worth its cost.
const LARGEST_BUSY_BLOCK: u64 = 64 * MIB;

/// A heap grows in steps of this part of its size. Segments never merge, so they have to be larger.
const STEPS_WITH_PAGES: u64 = 64;
const STEPS_WITH_SEGMENTS: u64 = 4;

/// Why the pool would rather not grow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// Idle memory comes first, as far as that costs no safety and blocks no thread.
    Waste,
    /// Idle memory comes first at any cost: the bound, the limit or the device is reached.
    Full,
}

/// The rules for one request.
pub struct Policy {
    /// The most live bytes so far, with the requests that are being served.
    peak: u64,
    /// Up to here the pool grows freely.
    comfortable: u64,
    frugal: bool,
}

impl Policy {
    /// `crowded` says whether threads are in the pool at once.
    pub fn new(peak: u64, size: u64, crowded: bool, frugal: bool) -> Self {
        if frugal {
            return Self { peak, comfortable: peak + peak / 16 + FLOOR, frugal };
        }
        let leeway = if crowded && size <= LARGEST_BUSY_BLOCK { (3 * peak).min(LEEWAY - FLOOR) } else { 0 };
        Self { peak, comfortable: peak + peak / 8 * 5 + FLOOR + leeway, frugal }
    }

    pub fn peak(&self) -> u64 {
        self.peak
    }

    /// For a pool that would hold `wanted` bytes after growing.
    pub fn pressure(&self, wanted: u64) -> Pressure {
        if wanted > 2 * self.peak + LEEWAY {
            Pressure::Full
        } else if wanted > self.comfortable {
            Pressure::Waste
        } else {
            Pressure::None
        }
    }

    /// Whether a stream's own idle pages are worth moving. Once demand has stopped rising the workload is
    /// repeating itself, and a move would only undo the last one.
    pub fn moves_own_pages(&self, wanted: u64, peak_at_last_growth: u64) -> bool {
        self.frugal || self.peak > peak_at_last_growth || wanted > 2 * self.peak + FLOOR
    }

    /// How much to take from the driver: a whole step, if that stays comfortable.
    pub fn fresh_bytes(&self, needed: u64, step: u64, held: u64) -> u64 {
        needed
            .next_multiple_of(step)
            .min(round_down(self.comfortable.saturating_sub(held), GRANULE))
            .max(needed)
    }
}

/// The unit in which a heap of this capacity grows.
pub fn step(capacity: u64, can_remap: bool, largest_page: u64) -> u64 {
    let steps = if can_remap { STEPS_WITH_PAGES } else { STEPS_WITH_SEGMENTS };
    1 << (capacity / steps).clamp(GRANULE, largest_page).ilog2()
}

/// How much of the pool's memory a heap takes when it lacks `missing` bytes. One for small blocks doubles,
/// from a sliver to a granule, so that many streams fit in one page.
pub fn portion(class: Class, missing: u64, capacity: u64, step: u64) -> u64 {
    match class {
        Class::Small if capacity < GRANULE => missing.max(capacity).next_multiple_of(SLIVER),
        _ => missing.next_multiple_of(step),
    }
}
