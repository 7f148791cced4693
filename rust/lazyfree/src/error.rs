//! Everything that can go wrong, in words that name the cause.

use std::fmt;
use std::path::PathBuf;

use crate::stats::list_holders;
use crate::units::Bytes;
use crate::{DriverError, Holder};

/// The result of any call in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Misuse leaves the pool or cache as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no room for a request.
    #[error("{0}")]
    OutOfMemory(Box<OutOfMemory>),
    /// The address was freed before, and not handed out since.
    #[error("double free of {0:#x}: the block is already free")]
    DoubleFree(u64),
    /// The address is not that of a live block.
    #[error("invalid pointer {address:#x}: {reason}")]
    InvalidPointer {
        /// The address given.
        address: u64,
        /// Why the address was refused.
        reason: String,
    },
    /// The driver is missing, or one of its calls failed.
    #[error(transparent)]
    Driver(#[from] DriverError),
    /// An argument or setting makes no sense.
    #[error("{0}")]
    InvalidArgument(String),
    /// The call is not allowed at this moment.
    #[error("{0}")]
    InvalidState(String),
    /// The device or driver lacks a feature that was asked for.
    #[error("{0}")]
    Unsupported(String),
    /// The pool was closed.
    #[error("the pool is closed")]
    Closed,
}

/// Why a request found no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The request and the live blocks exceed the limit, or the device.
    LimitReached,
    /// The request would fit if others held less of the device.
    DeviceTaken,
    /// Enough memory is idle, but on pages that it shares with live blocks.
    PagesPinned,
    /// A test asked for this failure.
    Injected,
}

/// A request that found no room, before anyone has asked why. For language bindings.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    /// The fewest bytes that must be freed, or 0 if no amount would help.
    pub needed_bytes: u64,
    /// Whether a test asked for this failure.
    pub injected: bool,
}

/// A failure that reaches the caller, as it was explained when the request found no room. For language bindings.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Failure<'a> {
    pub verdict: Verdict,
    pub live_bytes: u64,
    pub idle_bytes: u64,
    pub device_free_bytes: u64,
    /// The budget that refused, if it was not the pool.
    pub budget: Option<&'a str>,
    pub message: &'a str,
}

/// The state of a pool at the moment a request found no room.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// Bytes asked for.
    pub requested_bytes: u64,
    /// The fewest bytes that must be freed, or 0 if no amount would help.
    pub needed_bytes: u64,
    /// Bytes in live blocks, and in freed ones that a graph still holds.
    pub live_bytes: u64,
    /// Bytes that the pool holds beyond `live_bytes`.
    pub idle_bytes: u64,
    /// The pool's limit, if it has one.
    pub limit_bytes: Option<u64>,
    /// Bytes free on the device.
    pub device_free_bytes: u64,
    /// Bytes that the pool leaves free on the device.
    pub headroom_bytes: u64,
    /// The cause.
    pub verdict: Verdict,
    /// Live blocks by tag, largest first.
    pub holders: Vec<Holder>,
    /// The file that the flight recorder wrote for this failure.
    pub dump: Option<PathBuf>,
    /// The bytes that the overflow has on the host, and the most that it may.
    pub(crate) overflow: (u64, u64),
    /// The whole text, if it was a sleep or a waking that found no room.
    pub(crate) text: Option<String>,
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = &self.text {
            return f.write_str(text);
        }
        let wanted = self.live_bytes.saturating_add(self.requested_bytes);
        let room = self.device_free_bytes.saturating_sub(self.headroom_bytes);
        let within_reach = wanted.max(self.live_bytes + self.idle_bytes + room);
        let cause = match self.verdict {
            Verdict::LimitReached if self.limit_bytes.is_some_and(|limit| limit < within_reach) => {
                "limit reached"
            }
            Verdict::LimitReached => "limit reached, which is the size of the device",
            Verdict::DeviceTaken => "device taken by others",
            Verdict::PagesPinned => "pages pinned by small blocks",
            Verdict::Injected => "injected by a test",
        };
        write!(
            f,
            "out of GPU memory, {cause}: requested {}, live {}, idle {}, limit {}, device free {} (headroom {})",
            Bytes(self.requested_bytes),
            Bytes(self.live_bytes),
            Bytes(self.idle_bytes),
            self.limit_bytes.map_or("none".to_owned(), |limit| Bytes(limit).to_string()),
            Bytes(self.device_free_bytes),
            Bytes(self.headroom_bytes),
        )?;
        if let (used, most @ 1..) = self.overflow {
            write!(f, ", overflow {} of {}", Bytes(used), Bytes(most))?;
        }
        if !self.holders.is_empty() {
            write!(f, "; largest holders: {}", list_holders(&self.holders, 5))?;
        }
        self.dump.iter().try_for_each(|file| write!(f, "; dumped to {}", file.display()))
    }
}
