//! The units in which memory comes from the driver, and goes from the pool to a heap.
//!
//! The driver takes about as long over a page of any size, so large pages make a pool start fast. But a live
//! block can pin a page at each end, and only a page that is wholly idle can move or be given back.

use super::policy::GrowthMode;
use crate::placement::Class;
use crate::settings::Settings;
use crate::units::{GRANULE, MIB, SLIVER, round_down};

/// A heap grows in steps of this part of its size. Segments never merge, so they have to be larger.
const STEPS_WITH_PAGES: u64 = 64;
const STEPS_WITH_SEGMENTS: u64 = 4;

const USUAL_PAGE: u64 = 32 * MIB;

/// While there is ample room, a page may be this part of the pool.
const PAGES_IN_POOL: u64 = 16;

/// It then takes the rest of the first gibibyte, whose usual steps are many and tiny, in these larger ones.
const EARLY_FROM: u64 = 256 * MIB;
const EARLY_STEP: u64 = 16 * MIB;

/// And a small heap in a large pool grows by this part of the pool.
const STEPS_IN_POOL: u64 = 1024;

/// A frugal pool cuts a block into this many pages, within these sizes. Smaller ones would make a move
/// slower than the driver's own pool, and larger ones would leave too much of a hole behind.
const PAGES_IN_BLOCK: u64 = 2;
const FRUGAL_PAGES: (u64, u64) = (8 * MIB, 40 * MIB);

/// A heap that takes idle memory takes up to this part of the pool.
const PORTIONS_IN_POOL: u64 = 8;

/// For one growth.
#[derive(Clone, Copy)]
pub struct Sizing {
    /// The new bytes are a multiple of this, if there is room.
    pub step: u64,
    /// No new page is larger.
    pub page: u64,
}

impl Sizing {
    /// For a block of `size` bytes in a heap of this capacity, in a pool that will hold `wanted` bytes.
    pub fn new(settings: &Settings, mode: GrowthMode, size: u64, capacity: u64, wanted: u64) -> Self {
        let (usual, step) = (usual_page(settings), usual_step(settings, capacity));
        let within = |bytes, least: u64, most| round_down(bytes, GRANULE).max(least).min(most);
        match mode {
            GrowthMode::Frugal if settings.can_remap => {
                let most = FRUGAL_PAGES.1.min(settings.largest_page);
                let page = within(size / PAGES_IN_BLOCK, FRUGAL_PAGES.0, most);
                Self { step: step.min(page), page }
            }
            GrowthMode::Usual if wanted <= settings.ample_below => {
                let page = within(wanted / PAGES_IN_POOL, usual, ample_page(settings));
                Self { step: within(ample_step(capacity, wanted), GRANULE, page), page }
            }
            _ => Self { step, page: usual },
        }
    }
}

fn ample_step(capacity: u64, wanted: u64) -> u64 {
    let early = if capacity < EARLY_FROM { 0 } else { EARLY_STEP };
    (capacity / STEPS_WITH_PAGES).max(early).max(wanted / STEPS_IN_POOL)
}

/// No page or step is larger. Only a large device can spare pages beyond the usual ones.
pub fn ample_page(settings: &Settings) -> u64 {
    if settings.largest_page < USUAL_PAGE { settings.largest_page } else { 2 * settings.largest_page }
}

pub fn usual_page(settings: &Settings) -> u64 {
    settings.largest_page.min(USUAL_PAGE)
}

/// A power of two, so that blocks of such sizes share no page.
fn usual_step(settings: &Settings, capacity: u64) -> u64 {
    let steps = if settings.can_remap { STEPS_WITH_PAGES } else { STEPS_WITH_SEGMENTS };
    1 << (capacity / steps).clamp(GRANULE, usual_page(settings)).ilog2()
}

/// How much of the pool's memory a heap takes when it lacks `missing` bytes. `spare` is what it may help
/// itself from.
///
/// A heap for small blocks doubles from a sliver to a granule, so that many streams fit in one page. One for
/// large blocks doubles too: streams that took only what they lacked would cut each other's memory to shreds.
pub fn portion(settings: &Settings, class: Class, missing: u64, capacity: u64, spare: u64) -> u64 {
    let step = usual_step(settings, capacity);
    match class {
        Class::Small if capacity < GRANULE => missing.max(capacity).next_multiple_of(SLIVER),
        Class::Small => missing.next_multiple_of(step),
        Class::Large => missing.max(capacity.min(spare / PORTIONS_IN_POOL)).next_multiple_of(step),
    }
}
