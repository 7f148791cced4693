//! Keeping the memory that a CUDA graph saw.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::order::Scope;

/// The memory of one graph. See [`Pool::begin_capture`](crate::Pool::begin_capture).
///
/// Dropping the scope ends its capture. Its memory then stays held until the pool is closed, since the
/// graph may still be launched.
#[must_use = "the memory stays held until the scope is released"]
pub struct CaptureScope {
    scope: Arc<Scope>,
    /// The serial number of its pool.
    pool: u64,
}

impl CaptureScope {
    pub(super) fn new(scope: Arc<Scope>, pool: u64) -> Self {
        Self { scope, pool }
    }

    /// `None` for another pool's scope.
    pub(super) fn scope_in(&self, pool: u64) -> Option<&Scope> {
        (pool == self.pool).then_some(&self.scope)
    }
}

impl Drop for CaptureScope {
    fn drop(&mut self) {
        self.scope.end();
    }
}

impl fmt::Debug for CaptureScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureScope").field("open", &self.scope.is_open()).finish_non_exhaustive()
    }
}

// Each change to a scope is one step, so a panic cannot leave it half made.
impl UnwindSafe for CaptureScope {}
impl RefUnwindSafe for CaptureScope {}
