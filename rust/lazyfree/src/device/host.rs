//! How much memory the host has.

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

#[cfg(all(test, any(target_os = "linux", windows)))]
mod tests {
    #[test]
    fn the_host_tells_its_memory_in_bytes() {
        for (available, total) in [super::memory().unwrap(), super::pinnable_memory().unwrap()] {
            assert!(0 < available && available <= total && total > 256 << 20, "{available} of {total}");
        }
    }
}
