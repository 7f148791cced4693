//! Keeping the memory that a CUDA graph saw.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::order::Capture;

/// The memory of one graph. See [`Pool::begin_capture`](crate::Pool::begin_capture).
///
/// Dropping the scope ends its capture. Its memory then stays held until the pool is closed, since the
/// graph may still be launched.
#[must_use = "the memory stays held until the scope is released"]
pub struct CaptureScope {
    capture: Arc<Capture>,
    /// The serial number of its pool.
    pool: u64,
}

impl CaptureScope {
    pub(super) fn new(capture: Arc<Capture>, pool: u64) -> Self {
        Self { capture, pool }
    }

    /// `None` for another pool's scope.
    pub(super) fn capture_in(&self, pool: u64) -> Option<&Capture> {
        (pool == self.pool).then_some(&self.capture)
    }
}

impl Drop for CaptureScope {
    fn drop(&mut self) {
        self.capture.end();
    }
}

impl fmt::Debug for CaptureScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureScope").field("open", &self.capture.is_open()).finish_non_exhaustive()
    }
}

// Each change to a scope is one step, so a panic cannot leave it half made.
impl UnwindSafe for CaptureScope {}
impl RefUnwindSafe for CaptureScope {}
