//! Plain data that the cache and the pool report.

use std::fmt;
use std::time::Duration;

use crate::Tag;
use crate::text::OneLine;
use crate::units::Bytes;

/// The counters of a [`LazyFreeCache`](crate::LazyFreeCache).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Calls of `take_exact` that found a block.
    pub exact_hits: u64,
    /// Calls of `take_at_least` that found a block.
    pub min_size_hits: u64,
    /// Lookups of either kind that found none.
    pub misses: u64,
    /// Blocks given up for release.
    pub evictions: u64,
    /// Bytes in the cache now.
    pub bytes_held: u64,
    /// Blocks in the cache now.
    pub pointers_held: u64,
    /// Additions refused because the address was already there.
    pub double_frees: u64,
}

/// The counters of a [`Pool`](crate::Pool).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Bytes requested by the blocks that are live.
    pub live_bytes: u64,
    /// Bytes that the pool holds from the driver, without those in `host_bytes`.
    pub reserved_bytes: u64,
    /// The highest `live_bytes`. It is exact, except that it is sampled while several threads use the pool at once.
    pub peak_live_bytes: u64,
    /// The highest `reserved_bytes`.
    pub peak_reserved_bytes: u64,
    /// Blocks handed out.
    pub allocations: u64,
    /// Blocks taken back.
    pub frees: u64,
    /// Allocations served without new device memory.
    pub reuses: u64,
    /// Driver calls that get, map or release memory.
    pub driver_calls: u64,
    /// Times that idle pages were moved to a new address.
    pub remaps: u64,
    /// Attempts to allocate that found no room, even if the request succeeded in the end.
    pub out_of_memory_errors: u64,
    /// Requests that failed for lack of room, and that nothing rescued.
    pub failures: u64,
    /// Frees refused as double frees.
    pub double_frees: u64,
    /// Frees refused as invalid.
    pub invalid_frees: u64,
    /// Bytes in host pages: those of the overflow, and those of a pool that sleeps.
    pub host_bytes: u64,
    /// The highest `host_bytes`.
    pub peak_host_bytes: u64,
}

/// The live blocks that share a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The tag.
    pub tag: Tag,
    /// Bytes requested.
    pub bytes: u64,
    /// Number of blocks.
    pub blocks: u64,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.blocks == 1 { "" } else { "s" };
        write!(f, "{} {} in {} block{plural}", OneLine(self.tag.name()), Bytes(self.bytes), self.blocks)
    }
}

/// Lists the first few holders on one line.
pub(crate) fn list_holders(holders: &[Holder], most: usize) -> String {
    let mut parts: Vec<_> = holders.iter().take(most).map(Holder::to_string).collect();
    if holders.len() > most {
        parts.push(format!("and {} more tags", holders.len() - most));
    }
    parts.join(", ")
}

/// One request that made the pool go to the driver for memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolEvent {
    /// New bytes taken from the driver.
    pub grown_bytes: u64,
    /// Idle bytes moved to a new address.
    pub remapped_bytes: u64,
    /// Bytes that the pool held afterwards.
    pub reserved_bytes: u64,
    /// How long the driver took.
    pub duration: Duration,
}
