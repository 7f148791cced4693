//! Every threshold of the slow path. A figure such as 1.08 is peak reserved over peak live bytes on the simulated
//! device, for a trace of the footprint benchmark, with that one value changed.

use std::ops::Range;

use crate::placement::Class;
use crate::settings::Settings;
use crate::units::{GIB, GRANULE, MIB, SLIVER, round_down};

// How much the pool holds. `peak` is the peak of live bytes.

/// Up to here the pool grows freely. With a twelfth, stepwise takes 1.08 for 1.04 and decoding 1.09 for 1.06.
pub fn tight_level(peak: u64) -> u64 {
    peak + peak / 32 + 16 * MIB
}

/// What debt adds to that level, at most. Without it, a job that the tight level does not suit spends all its credit
/// and then buys whole blocks: 6 of 40 scaled attention traces pass 1.15 and 32 MiB, and the worst takes 1.36.
pub fn relief(peak: u64) -> u64 {
    peak / 9 + 16 * MIB
}

/// The level where memory cannot be remapped. Segments never merge, so a tight level would make them too small to reuse.
pub fn level_without_remapping(peak: u64) -> u64 {
    peak + peak / 8 * 5 + 32 * MIB
}

/// Beyond this, idle pages move whatever that costs. minimalloc_A, a packing puzzle, settles below it, at 1.66.
pub fn loose_level(peak: u64) -> u64 {
    2 * peak + 32 * MIB
}

/// Beyond this, a stream waits for the work of others. The gibibyte lets small jobs overlap on many streams.
pub fn bound(peak: u64) -> u64 {
    2 * peak + GIB
}

// What moving pages may cost, in driver calls of about 40 microseconds each.

/// What a thousand allocations earn. Decoding needs up to 27.
pub const CALLS_EARNED_PER_THOUSAND: u64 = 35;

/// The most that can be saved up, or owed for moves that pressure has forced. Decoding moves pages in bursts, and with 200 takes 1.12.
pub const MOST_CREDIT: u64 = 4000;

/// The most that a pool in debt goes on to owe, and the debt at which all the relief is given.
pub const MOST_DEBT: u64 = 250;
pub const DEBT_FOR_FULL_RELIEF: u64 = 60;

/// Debt is forgiven each time the peak has risen this far. With a 32nd, buffers of unlike sizes that keep rising take up to 1.47 for 1.16.
pub fn risen(peak: u64) -> u64 {
    peak + peak / 256
}

// Where memory goes.

/// A free range of this size is worth extending for a block. With no near misses decoding takes 1.49, and at some scales it and
/// stepwise take 2.0.
pub fn near_miss(size: u64) -> u64 {
    size - size / 8
}

/// For so many slow requests after one stream has taken memory from another, the streams count as sharing it.
pub const SHARING_REQUESTS: u32 = 64;

/// What a warm call may leave of a hole while streams share. With no limit, serving takes 1.39 and Llama 1.22.
pub fn largest_remainder(peak: u64) -> u64 {
    (peak / 256).max(16 * MIB)
}

/// Threads contend once this many more requests have met another in the slow path than not. A run of that length is
/// no chance unless most requests do.
pub const COLLISIONS: u32 = 32;

/// Short of the loose level, a heap for small blocks keeps this much idle. It would only take it back.
pub const SMALL_IDLE: u64 = 8 * MIB;

// The units of memory. The driver takes about as long over a page of any size, so large pages make a pool start fast.
// But a live block can pin a page at each end, and only a page that is wholly idle can move or be given back.

pub const LARGEST_PAGE: u64 = 128 * MIB;
const USUAL_PAGE: u64 = 32 * MIB;

/// A page is within this part of the room that the pool has, and may pass the usual size in the first quarter of it.
const PAGES_IN_ROOM: u64 = 512;

fn largest_page(settings: &Settings) -> u64 {
    1 << (settings.room / PAGES_IN_ROOM).clamp(GRANULE, LARGEST_PAGE).ilog2()
}

pub fn usual_page(settings: &Settings) -> u64 {
    largest_page(settings).min(USUAL_PAGE)
}

/// For a block of this size. With an eighth of the block decoding takes 1.11, and with a 64th of the peak serving takes
/// 1.24. Pages of 2 MiB cost too many driver calls to move, so decoding takes 2.0 and serving 1.32.
pub fn page(settings: &Settings, size: u64, peak: u64) -> u64 {
    // Whoever sets a limit or a cap expects to meet it, and then needs pages that come free.
    let is_ample = settings.limit.is_none() && settings.max_idle.is_none() && peak <= settings.room / 4;
    let most = if is_ample { largest_page(settings) } else { usual_page(settings) };
    round_down((size / 16).max(peak / 256), GRANULE).max(8 * MIB).min(most)
}

/// For a page of a growable buffer that has so many bytes below it. A buffer keeps the whole page that its end lies in,
/// so whatever size it shrinks to, it keeps at most a 32nd more, or a granule.
pub fn growable_page(below: u64) -> u64 {
    overshoot(below).max(GRANULE)
}

/// How far beyond a growable buffer's new end an idle page may reach that it takes.
pub fn overshoot(size: u64) -> u64 {
    round_down(size / 32, GRANULE)
}

/// Once the overflow has had to create this much again that it had given back, its idle pages stay until it pauses.
/// A host page takes the driver a hundred times as long as one on the device: 0.2 s for a gibibyte.
pub const RECREATED_HOST_BYTES: u64 = GIB;

/// What a heap of this capacity grows by, in a pool that holds `held` bytes. It is a power of two, so that blocks of such
/// sizes share no page. Segments never merge, and pinned blocks come back in batches, so both need larger steps.
pub fn step(settings: &Settings, capacity: u64, held: u64) -> u64 {
    let bytes = if settings.has_pages { capacity / 64 } else { (capacity / 4).max(held / 12) };
    1 << bytes.clamp(GRANULE, usual_page(settings)).ilog2()
}

/// How much of the pool's memory a heap takes when it lacks `missing` bytes.
///
/// A heap for small blocks doubles from a sliver to a granule, so that many streams fit in one page. One for
/// large blocks doubles too, up to an eighth of what is `spare`.
pub fn portion(settings: &Settings, class: Class, missing: u64, capacity: u64, spare: u64) -> u64 {
    match class {
        Class::Small if capacity < GRANULE => missing.max(capacity).next_multiple_of(SLIVER),
        Class::Small => missing.next_multiple_of(step(settings, capacity, 0)),
        Class::Large => missing.max(capacity.min(spare / 8)).next_multiple_of(GRANULE),
    }
}

/// How many addresses to reserve at a time, for up to so many bytes. Every span needs room to grow, and pages move on.
pub fn reservation(bytes: u64) -> u64 {
    const SIZES: Range<u64> = 16 * GIB..1024 * GIB;
    (bytes * 16).next_power_of_two().clamp(SIZES.start, SIZES.end)
}

// When memory can change streams.

/// A registered stream records an event at each free until so many in a row have passed with nobody needing one. They
/// cost a hot stream less than a millisecond in all. Serving has turns of up to 858 frees, and with 512 its streams
/// strand memory between turns: it makes up to twice the driver calls, and at one scale takes 1.17 for 1.16.
pub const RECORDED_FREES: u32 = 1024;

// What the idle timeout leaves.

/// Whatever it needed before, a busy arena keeps no more than twice its recent peak and this.
pub const ALLOWANCE: u64 = 32 * MIB;

/// A busy arena keeps a surplus of up to this part of its memory. Ragged sizes make the peak vary that much, and
/// each range that leaves splits the heap.
pub const TOLERATED_PART: u64 = 8;

// Limits on the work of one request, so that it does not grow with the number of streams or blocks.

/// How many free ranges a search tries that are long enough, but may be misaligned or in use.
pub const RANGES_TRIED: usize = 16;

/// In each of those, it looks at no more than this many pieces with pending work.
pub const PIECES_TRIED: usize = 64;

/// Without pressure, a request takes the idle memory of no more than this many other streams.
pub const STREAMS_VISITED: usize = 16;

/// Polling the shared free list ends after this many streams whose work is pending.
pub const BUSY_STREAMS_POLLED: usize = 16;

/// Short of the last resort, a request gives up on a list after this many arenas that have to stay on it.
pub const ARENAS_SKIPPED: usize = 8;

/// How often a request gives segments back. Another thread may use one before it has gone.
pub const EXCHANGES: u32 = 16;
