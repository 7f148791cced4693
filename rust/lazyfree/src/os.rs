//! Hints to the operating system, and hooks into the life of the process.

use std::mem::MaybeUninit;

/// Asks for huge pages under memory that is not yet touched. In a table of many megabytes, a random
/// access otherwise misses the TLB as well as the cache.
pub fn prefer_huge_pages<T>(memory: &mut [MaybeUninit<T>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies inside `memory`, and the advice changes no contents. It may be refused.
        unsafe {
            libc::madvise(memory.as_mut_ptr().byte_add(skipped).cast(), length, libc::MADV_HUGEPAGE);
        }
    }
}

/// Runs a hook when the process exits, on systems whose other threads are still alive by then.
pub fn at_exit(hook: extern "C" fn()) {
    #[cfg(target_os = "linux")]
    // SAFETY: the hook is a plain function of this library. If there is no room for it, it does not run.
    unsafe {
        libc::atexit(hook);
    }
    // A DLL's own `atexit` runs once the other threads are killed. That of the C runtime which the JVM exits
    // through runs before.
    #[cfg(windows)]
    if let Ok(runtime) = libloading::os::windows::Library::open_already_loaded("ucrtbase.dll") {
        // SAFETY: as on Linux, and the signature is that of corecrt_startup.h.
        unsafe {
            if let Ok(register) = runtime.get::<unsafe extern "C" fn(extern "C" fn()) -> i32>("_crt_atexit") {
                register(hook);
            }
        }
    }
    let _ = hook;
}

/// Runs one hook before each `fork`, and one after it in each process.
pub fn at_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    #[cfg(target_os = "linux")]
    // SAFETY: as for `at_exit`.
    unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    }
    let _ = (before, in_parent, in_child);
}
