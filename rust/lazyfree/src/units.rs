//! Sizes that the whole crate agrees on, and how sizes are shown to people.

use std::fmt;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Every block starts and ends at a multiple of this.
pub const ALIGNMENT: u64 = 256;

/// The unit in which memory comes from the driver, and in which that of large blocks moves between streams.
pub const GRANULE: u64 = 2 * MIB;

/// The unit in which streams share a granule for their small blocks.
pub const SLIVER: u64 = 4096;

/// All memory of a pool lies below this address, so no size reaches it either.
pub const ADDRESS_LIMIT: u64 = 1 << 49;

pub const fn round_down(value: u64, unit: u64) -> u64 {
    value - value % unit
}

/// Shows a byte count in the largest binary unit that it fills.
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.max(1).ilog2() / 10;
        let (unit, name) = (1u64 << (10 * power), UNITS[power as usize]);
        if self.0.is_multiple_of(unit) {
            write!(f, "{} {name}", self.0 / unit)
        } else {
            write!(f, "{:.2} {name}", self.0 as f64 / unit as f64)
        }
    }
}
