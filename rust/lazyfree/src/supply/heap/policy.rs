//! How much a pool may hold before it looks to its idle memory. Arithmetic on counts, and never the clock.

use crate::arenas::Level;
use crate::units::{GIB, GRANULE, MIB, round_down};

/// What any pool may hold beyond its share, so that a small one need not count its pages.
const FLOOR: u64 = 32 * MIB;
const TIGHT_FLOOR: u64 = 8 * MIB;

/// What the bound allows beyond twice the peak: for threads that would keep taking each other's memory,
/// for blocks in quarantine, and for those that the host would have to wait for.
const LEEWAY: u64 = GIB;

/// Threads get that leeway only for blocks up to this size. Handing a larger one over is worth its cost.
const LARGEST_BUSY_BLOCK: u64 = 64 * MIB;

/// A pool within this part of the peak of its comfortable level has reached it. Otherwise small requests
/// would fill the rest long after large ones had settled.
const BRIM: u64 = 16;

/// A peak that has outgrown the holes this often is taken to go on doing so.
const SPRAWLS: u32 = 6;

/// A block gets a span of its own only if it is at least this part of the peak, and the pool would
/// waste more than that part. Many spans would be of no use to a later phase with larger blocks.
const SPANS: u64 = 16;
const WASTE_WORTH_A_SPAN: u64 = 25;

/// Why the pool would rather not grow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    /// Idle memory comes first, as far as that costs no safety and blocks no thread.
    Waste,
    /// Idle memory comes first at any cost: the bound, the limit or the device is reached.
    Full,
}

/// How much waste a request puts up with to save driver calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrowthMode {
    /// The workload may repeat itself, and then needs no driver if its pages stay where they are.
    Usual,
    /// Its sizes are beyond all that it has had, so it is not repeating itself, and will outgrow its holes.
    Rising,
    /// The user has asked for it.
    Frugal,
}

impl GrowthMode {
    /// Up to here the pool grows freely.
    fn comfortable(self, peak: u64) -> u64 {
        peak + match self {
            Self::Usual => peak / 8 * 5 + FLOOR,
            Self::Rising => peak / 8 + TIGHT_FLOOR,
            Self::Frugal => peak / 14 + TIGHT_FLOOR,
        }
    }
}

/// What the pool remembers of its growth.
#[derive(Default)]
pub struct History {
    peak_at_last_growth: u64,
    /// How many growths have made a new peak and left much idle, since the pool was last half empty.
    sprawls: u32,
}

impl History {
    /// Whether a request is one more of a run that has raised the peak, and found the holes too small.
    pub fn is_sprawling(&self, level: Level, demand: u64) -> bool {
        demand > level.peak && self.sprawls >= SPRAWLS
    }

    /// Follows a growth after which the pool holds `held` bytes.
    pub fn note_growth(&mut self, policy: &Policy, held: u64) {
        if policy.demand < policy.peak / 2 {
            self.sprawls = 0;
        } else if policy.raises_peak && held > GrowthMode::Rising.comfortable(policy.peak) {
            self.sprawls = SPRAWLS.min(self.sprawls + 1);
        }
        self.peak_at_last_growth = policy.peak;
    }
}

/// The rules for one request.
#[derive(Clone, Copy)]
pub struct Policy {
    mode: GrowthMode,
    /// The live bytes with the requests that are being served, and the most of that so far.
    demand: u64,
    peak: u64,
    raises_peak: bool,
    comfortable: u64,
}

impl Policy {
    pub fn new(mode: GrowthMode, level: Level, demand: u64, size: u64) -> Self {
        let peak = level.peak.max(demand);
        let busy = level.crowded && size <= LARGEST_BUSY_BLOCK && mode == GrowthMode::Usual;
        let leeway = if busy { (3 * peak).min(LEEWAY - FLOOR) } else { 0 };
        let comfortable = mode.comfortable(peak) + leeway;
        Self { mode, demand, peak, raises_peak: demand > level.peak, comfortable }
    }

    pub fn mode(&self) -> GrowthMode {
        self.mode
    }

    /// For a pool that holds `held` bytes, and would grow by `missing`.
    pub fn pressure(&self, held: u64, missing: u64) -> Pressure {
        let at_brim = self.mode == GrowthMode::Usual && held + self.peak / BRIM > self.comfortable;
        if held + missing > 2 * self.peak + LEEWAY {
            Pressure::Full
        } else if held + missing > self.comfortable || at_brim {
            Pressure::Waste
        } else {
            Pressure::None
        }
    }

    /// Whether a stream's own idle pages are worth moving. Once demand has stopped rising the workload is
    /// repeating itself, and a move would only undo the last one.
    pub fn moves_own_pages(&self, wanted: u64, history: &History) -> bool {
        let pays = self.mode != GrowthMode::Usual || self.peak > history.peak_at_last_growth;
        (pays && wanted > self.comfortable) || wanted > 2 * self.peak + FLOOR
    }

    /// Whether a block of a rising size should take a hole's pages to where they can be added to.
    pub fn is_worth_a_span(&self, size: u64, wanted: u64) -> bool {
        self.mode != GrowthMode::Usual
            && size >= self.peak / SPANS
            && wanted > self.peak + self.peak / WASTE_WORTH_A_SPAN
    }

    /// How much to take from the driver: a whole step, if that stays comfortable.
    pub fn fresh_bytes(&self, needed: u64, step: u64, held: u64) -> u64 {
        needed
            .next_multiple_of(step)
            .min(round_down(self.comfortable.saturating_sub(held), GRANULE))
            .max(needed)
    }
}
