//! Where a thread says what it is inside of, and the barrier that lets others rely on that.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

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
static HAS_BARRIER: LazyLock<bool> = LazyLock::new(system::register);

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
        thread_local!(static LEASE: Option<Lease> = HAS_BARRIER.then(Lease::take));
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

/// Asks the kernel for the barrier, which takes it milliseconds once, so that no warm call has to.
pub fn prepare() {
    LazyLock::force(&HAS_BARRIER);
}

/// Returns once every thread that has a seat has passed a full memory barrier.
pub fn barrier() {
    if *HAS_BARRIER {
        system::barrier();
    }
}

pub use system::this_thread;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod system {
    use std::arch::asm;
    use std::ffi::c_int;

    const PRIVATE_EXPEDITED: c_int = 1 << 3;
    const REGISTER_PRIVATE_EXPEDITED: c_int = 1 << 4;

    fn membarrier(command: c_int) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }

    pub fn register() -> bool {
        membarrier(REGISTER_PRIVATE_EXPEDITED)
    }

    pub fn barrier() {
        // The kernel may be short of memory, or a restored process may have lost its registration.
        crate::sync::wait_until(|| {
            membarrier(PRIVATE_EXPEDITED) || (register() && membarrier(PRIVATE_EXPEDITED))
        });
    }

    /// The thread pointer, which no other live thread has. A shared library's thread-local would cost a call.
    #[inline(always)]
    pub fn this_thread() -> usize {
        let pointer;
        // SAFETY: the ABI puts the thread pointer there, and the instruction changes nothing else.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, fs:[0]", out(reg) pointer, options(pure, readonly, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        }
        pointer
    }
}

/// No thread gets a seat here.
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod system {
    pub fn register() -> bool {
        false
    }

    pub fn barrier() {}

    pub fn this_thread() -> usize {
        crate::sync::ThreadKey::current().number() as usize
    }
}
