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
pub struct Seat {
    thread: AtomicUsize,
    /// For each kind an address, or 0.
    marks: [AtomicUsize; KINDS],
}

/// No thread's seat.
pub static NOBODY: Seat = Seat::vacant();

struct Seats {
    all: Vec<&'static Seat>,
    vacant: Vec<&'static Seat>,
}

static SEATS: Mutex<Seats> = Mutex::new(Seats { all: Vec::new(), vacant: Vec::new() });

struct Lease(&'static Seat);

impl Lease {
    fn take() -> Self {
        let mut seats = SEATS.lock();
        let seat = seats.vacant.pop().unwrap_or_else(|| {
            let seat = Box::leak(Box::new(Seat::vacant()));
            seats.all.push(seat);
            seat
        });
        seat.thread.store(this_thread(), Relaxed);
        Self(seat)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.thread.store(0, Relaxed);
        // A guard that was forgotten, or that lives in another thread-local, still has its mark here.
        if self.0.marks.iter().all(|mark| mark.load(Relaxed) == 0) {
            SEATS.lock().vacant.push(self.0);
        }
    }
}

impl Seat {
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
        SEATS.lock().all.clone()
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
