//! Where a thread says what it is inside of.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::barrier::{self, this_thread};

/// A thread can be inside one thing of each kind at once.
#[derive(Clone, Copy)]
pub enum Mark {
    Published,
    Arena,
    Trace,
}

const KINDS: usize = Mark::Trace as usize + 1;

/// Only its thread writes to it. It is never freed, and goes to a new thread when its own has ended.
#[repr(C, align(128))]
pub struct ThreadSlot {
    thread: AtomicUsize,
    /// For each kind an address, or 0.
    marks: [AtomicUsize; KINDS],
}

/// No thread's slot.
pub static NOBODY: ThreadSlot = ThreadSlot::vacant();

struct ThreadSlots {
    all: Vec<&'static ThreadSlot>,
    vacant: Vec<&'static ThreadSlot>,
}

static THREAD_SLOTS: Mutex<ThreadSlots> = Mutex::new(ThreadSlots { all: Vec::new(), vacant: Vec::new() });

struct Lease(&'static ThreadSlot);

impl Lease {
    fn take() -> Self {
        let mut thread_slots = THREAD_SLOTS.lock();
        let thread_slot = thread_slots.vacant.pop().unwrap_or_else(|| {
            let thread_slot = Box::leak(Box::new(ThreadSlot::vacant()));
            thread_slots.all.push(thread_slot);
            thread_slot
        });
        thread_slot.thread.store(this_thread(), Relaxed);
        Self(thread_slot)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.thread.store(0, Relaxed);
        // A guard that was forgotten, or that lives in another thread-local, still has its mark here.
        if self.0.marks.iter().all(|mark| mark.load(Relaxed) == 0) {
            THREAD_SLOTS.lock().vacant.push(self.0);
        }
    }
}

impl ThreadSlot {
    const fn vacant() -> Self {
        Self { thread: AtomicUsize::new(0), marks: [const { AtomicUsize::new(0) }; KINDS] }
    }

    /// `None` where the system has no barrier, and while the thread is ending.
    #[inline]
    pub fn mine() -> Option<&'static Self> {
        thread_local!(static LEASE: Option<Lease> = barrier::is_offered().then(Lease::take));
        LEASE.try_with(|lease| lease.as_ref().map(|lease| lease.0)).ok()?
    }

    /// As many as there have been threads with one at the same time.
    pub fn all() -> Vec<&'static Self> {
        THREAD_SLOTS.lock().all.clone()
    }

    #[inline(always)]
    pub fn is_mine(&self) -> bool {
        self.thread.load(Relaxed) == this_thread()
    }

    #[inline(always)]
    pub fn mark(&self, kind: usize) -> &AtomicUsize {
        &self.marks[kind]
    }
}
