//! Why a call failed.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub enum Failure {
    OutOfMemory(String),
    /// The process has no libtorch that the adapter can work with.
    Unsupported(String),
    Refused(String),
}

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn text(&self) -> &str {
        let (Self::OutOfMemory(text) | Self::Unsupported(text) | Self::Refused(text)) = self;
        text
    }
}

/// Turns a panic into a failure, since none may reach libtorch or the JVM.
pub fn without_panic<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        Err(Failure::Refused("a bug in lazyfree's adapter for libtorch; see stderr".to_owned()))
    })
}
