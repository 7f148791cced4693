//! Whether a raw host address can be touched, so that a wrong one is an error and not a crash.

use lazyfree::{Error, Result};

pub fn require(start: u64, size: u64, writing: bool) -> Result<()> {
    let allowed = |end| populate(start, end, writing).unwrap_or_else(|| is_listed(start, end, writing));
    if size == 0 || (start != 0 && start.checked_add(size).is_some_and(allowed)) {
        return Ok(());
    }
    let access = if writing { "written" } else { "read" };
    Err(Error::InvalidArgument(format!(
        "the {size} bytes at {start:#x} are not host memory that can be {access}"
    )))
}

/// Has the kernel fault the pages in, which also finds those past the end of a mapped file. It has no
/// answer before Linux 5.14, nor for a driver's mappings, and gives the same code for a forbidden access.
#[cfg(target_os = "linux")]
fn populate(start: u64, end: u64, writing: bool) -> Option<bool> {
    // An emulator may agree to any advice, even about the first page.
    static IS_HEEDED: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| advise(0, 1, false) != Some(true));
    IS_HEEDED.then(|| advise(start, end, writing))?
}

#[cfg(target_os = "linux")]
fn advise(start: u64, end: u64, writing: bool) -> Option<bool> {
    let advice = if writing { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: the advice changes no contents, and is refused for a range that is not mapped.
    let code = unsafe {
        let first = start - start % libc::sysconf(libc::_SC_PAGESIZE) as u64;
        libc::madvise(first as *mut _, (end - first) as usize, advice)
    };
    match (code, std::io::Error::last_os_error().raw_os_error()) {
        (0, _) => Some(true),
        (_, Some(libc::EFAULT)) => Some(false),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
fn populate(_: u64, _: u64, _: bool) -> Option<bool> {
    None
}

/// Where the system does not list its mappings, the caller's word is taken.
#[cfg(not(windows))]
fn is_listed(start: u64, end: u64, writing: bool) -> bool {
    let Ok(maps) = std::fs::read("/proc/self/maps") else { return true };
    let usable = |line: &str| {
        let (range, permissions) = line.split_once(' ')?;
        let (from, to) = range.split_once('-')?;
        let range = u64::from_str_radix(from, 16).ok()?..u64::from_str_radix(to, 16).ok()?;
        permissions.starts_with(if writing { "rw" } else { "r" }).then_some(range)
    };
    let extend =
        |reached, range: std::ops::Range<u64>| if range.contains(&reached) { range.end } else { reached };
    String::from_utf8_lossy(&maps).lines().filter_map(usable).fold(start, extend) >= end
}

/// A file cannot shrink while it is mapped here, so every committed page is there.
#[cfg(windows)]
fn is_listed(mut start: u64, end: u64, writing: bool) -> bool {
    use windows_sys::Win32::System::Memory::*;
    const WRITABLE: u32 = PAGE_READWRITE | PAGE_WRITECOPY | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
    let wanted = if writing { WRITABLE } else { WRITABLE | PAGE_READONLY | PAGE_EXECUTE_READ };
    while start < end {
        let mut region = MEMORY_BASIC_INFORMATION::default();
        // SAFETY: any address may be asked about, and the answer goes to a structure of the size given.
        let known = unsafe { VirtualQuery(start as *const _, &mut region, size_of_val(&region)) } != 0;
        if !known
            || region.State != MEM_COMMIT
            || region.Protect & wanted == 0
            || region.Protect & PAGE_GUARD != 0
        {
            return false;
        }
        start = (region.BaseAddress.addr() + region.RegionSize) as u64;
    }
    true
}
