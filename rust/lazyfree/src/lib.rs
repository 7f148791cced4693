//! GPU memory that is kept and handed out again instead of going back to the driver.
//!
//! [`Pool`] allocates device memory. [`LazyFreeCache`] only remembers freed addresses by size, for an
//! engine that allocates for itself.
//!
//! ```
//! let pool = lazyfree::Pool::builder().simulated(1 << 30).build()?;
//! let address = pool.allocate(1 << 20)?;
//! pool.free(address)?;
//! assert_eq!(pool.allocate(1 << 20)?, address);
//! # Ok::<(), lazyfree::Error>(())
//! ```

#![deny(unsafe_code)]

mod arena;
mod arenas;
mod cache;
#[allow(unsafe_code)]
mod device;
mod error;
mod order;
#[allow(unsafe_code)]
mod os;
mod placement;
mod pool;
#[doc(hidden)]
pub mod repeats;
mod report;
mod runs;
mod settings;
mod stats;
mod supply;
#[doc(hidden)]
#[allow(unsafe_code)]
pub mod sync;
mod tag;
#[cfg(test)]
mod tests;
mod text;
#[doc(hidden)]
pub mod transfer;
mod units;

pub use cache::{Block, LazyFreeCache};
pub use device::{DeviceInfo, DriverError, MemoryKind, Stream};
pub use error::{Error, Failure, OutOfMemory, Result, Shortage, Verdict};
pub use pool::{CaptureScope, KernelHeap, KernelHeapStats, Pool, PoolBuilder, Request, Scene, devices};
pub use settings::Strategy;
pub use stats::{CacheStats, Holder, PoolEvent, PoolStats};
pub use tag::Tag;
