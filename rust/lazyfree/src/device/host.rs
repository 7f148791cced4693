//! What the pool asks of the host.

use std::mem::MaybeUninit;

use super::cgroup;

/// The available and total memory of this process: the host's, within the limits of its container.
pub fn pinnable_memory() -> Option<(u64, u64)> {
    memory().map(cgroup::confine)
}

/// What is free on a GPU that uses the host's memory. Its driver counts the page cache as used.
pub fn free_on_integrated_gpu(reported: u64, total: u64) -> u64 {
    memory().map_or(reported, |(available, _)| available.min(total).max(reported))
}

/// The host's available and total memory, where the system tells.
#[cfg(not(windows))]
fn memory() -> Option<(u64, u64)> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let bytes = |key| {
        let line = report.lines().find_map(|line| line.strip_prefix(key))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    };
    Some((bytes("MemAvailable:")?, bytes("MemTotal:")?))
}

/// The host's available and total memory, where the system tells.
#[cfg(windows)]
fn memory() -> Option<(u64, u64)> {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure is ours, and states its length.
    (unsafe { GlobalMemoryStatusEx(&mut status) } != 0).then_some((status.ullAvailPhys, status.ullTotalPhys))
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

#[cfg(all(test, any(target_os = "linux", windows)))]
mod tests {
    #[test]
    fn the_host_tells_its_memory_in_bytes() {
        for (available, total) in [super::memory().unwrap(), super::pinnable_memory().unwrap()] {
            assert!(0 < available && available <= total && total > 256 << 20, "{available} of {total}");
        }
    }
}
