//! What the pool asks of the host.

use std::mem::MaybeUninit;

/// The host's available and total memory, where the system tells.
pub fn memory() -> Option<(u64, u64)> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |key| {
        let line = report.lines().find_map(|line| line.strip_prefix(key))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    Some((bytes("MemAvailable:")?, bytes("MemTotal:")?))
}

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
    let _ = hook;
}
