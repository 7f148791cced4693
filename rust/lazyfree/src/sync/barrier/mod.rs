//! An asymmetric memory barrier: a [`light`] one and a [`heavy`] one together order as two full barriers do.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[path = "linux.rs"]
mod system;

use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

pub use system::this_thread;

/// A processor makes a store visible within microseconds, and at the latest when it takes an interrupt or
/// switches threads. This is ten periods of Linux's slowest timer interrupt.
const STORES_ARE_VISIBLE: Duration = Duration::from_millis(100);

static IS_OFFERED: LazyLock<bool> = LazyLock::new(system::register);
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

/// Asks the kernel for the barrier, which takes it milliseconds once, so that no warm call has to.
pub fn prepare() {
    LazyLock::force(&IS_OFFERED);
}

/// Whether a thread may rely on [`light`]. The answer never changes.
pub fn is_offered() -> bool {
    *IS_OFFERED
}

/// Whether [`heavy`] still takes microseconds.
pub fn is_quick() -> bool {
    !WAS_REFUSED.load(Relaxed)
}

#[inline(always)]
pub fn light() {
    // Miri knows nothing of the kernel's part, so there both sides are full barriers.
    if cfg!(miri) { fence(SeqCst) } else { compiler_fence(SeqCst) }
}

/// Returns once every other thread has passed a full memory barrier.
pub fn heavy() {
    if is_offered() && !system::membarrier() {
        without_membarrier();
    }
}

/// A process can forbid itself the call at any time, with seccomp. The scheduler passes a full barrier when it
/// switches threads, so it is enough that a thread of ours runs on each CPU. If that is forbidden too, or a
/// real-time thread keeps a CPU to itself, only time is left.
#[cold]
fn without_membarrier() {
    WAS_REFUSED.store(true, Relaxed);
    fence(SeqCst);
    let (sender, visited) = channel();
    let done = sender.clone();
    // `sender` stays open, so a visitor that fails or cannot start leaves the whole wait in place.
    drop(thread::Builder::new().spawn(move || system::run_on_each_cpu().then(|| done.send(()))));
    let _ = visited.recv_timeout(STORES_ARE_VISIBLE);
    fence(SeqCst);
}

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
mod system {
    use std::sync::atomic::{Ordering::SeqCst, fence};

    pub fn register() -> bool {
        cfg!(miri)
    }

    pub fn membarrier() -> bool {
        fence(SeqCst);
        true
    }

    pub fn run_on_each_cpu() -> bool {
        false
    }

    pub fn this_thread() -> usize {
        crate::sync::ThreadKey::current().number() as usize
    }
}
