//! Why a call failed.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A `CUresult`.
pub type Code = u32;

/// Why a call failed, in the words that its caller will read.
pub enum Failure {
    /// With the pool's report.
    OutOfMemory(String),
    /// The process has no library that the adapter can work with.
    Unsupported(String),
    /// Any other cause but the driver.
    Refused(String),
    /// A call that the adapter made to the driver.
    Driver(Code),
}

/// The result of a call in an adapter.
pub type Outcome<T> = Result<T, Failure>;

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(text) | Self::Unsupported(text) | Self::Refused(text) => out.write_str(text),
            Self::Driver(code) => write!(out, "lazyfree: CUDA error {code}"),
        }
    }
}

/// Turns a panic into a failure, since none may reach another library or the JVM.
pub fn without_panic<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Failure::Refused("a bug in lazyfree's adapter; see stderr".to_owned())))
}
