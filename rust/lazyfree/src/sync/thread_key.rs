//! Tells threads apart. `thread::current()` panics in a thread's last destructors, from which C may still free.

use std::cell::Cell;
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

/// The thread that a call is made for, which may be one of a language's own that moves among the system's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    carrier: ThreadKey,
    /// The language's id for it, or 0.
    id: u64,
}

thread_local!(static MOUNTED: Cell<u64> = const { Cell::new(0) });

impl Caller {
    pub(crate) fn current() -> Self {
        Self { carrier: ThreadKey::current(), id: MOUNTED.get() }
    }

    pub(crate) fn is_current(self) -> bool {
        let now = Self::current();
        if self.id == 0 || now.id == 0 { self.carrier == now.carrier } else { self.id == now.id }
    }

    /// Makes this thread's next calls those of the language's thread with this id, which is not 0.
    pub fn mount(id: u64) {
        MOUNTED.set(id);
    }
}
