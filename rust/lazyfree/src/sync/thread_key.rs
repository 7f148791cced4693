//! Tells threads apart. `thread::current()` panics in a thread's last destructors, from which C may still free.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// No two threads ever have the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadKey(u64);

impl ThreadKey {
    #[inline]
    pub fn current() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // It needs no destructor, and so lasts as long as the thread.
        thread_local!(static OWN: ThreadKey = ThreadKey(NEXT.fetch_add(1, Relaxed)));
        OWN.with(|key| *key)
    }

    /// From 1 up.
    pub(crate) fn number(self) -> u64 {
        self.0
    }
}
