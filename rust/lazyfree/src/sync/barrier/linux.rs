//! The system calls behind the heavy barrier.

use std::arch::asm;
use std::ffi::c_int;
use std::io;

const PRIVATE_EXPEDITED: c_int = 1 << 3;
const REGISTER_PRIVATE_EXPEDITED: c_int = 1 << 4;

/// Words in a set of CPUs: enough for the 8,192 that Linux allows.
const WORDS: usize = 128;

fn call(command: c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

pub fn register() -> bool {
    call(REGISTER_PRIVATE_EXPEDITED)
}

pub fn membarrier() -> bool {
    // A restored process may have lost its registration.
    call(PRIVATE_EXPEDITED) || (register() && call(PRIVATE_EXPEDITED))
}

/// Moves the calling thread over every CPU that the process may use, and leaves it on the last.
pub fn run_on_each_cpu() -> bool {
    let visit = || -> io::Result<()> {
        // Other threads may run where this one's affinity does not reach. The kernel cuts the set to the cpuset.
        set_affinity(&[u64::MAX; WORDS])?;
        let allowed = affinity()?;
        (0..WORDS * 64).filter(|cpu| allowed[cpu / 64] >> (cpu % 64) & 1 == 1).try_for_each(|cpu| {
            let mut one = [0; WORDS];
            one[cpu / 64] = 1 << (cpu % 64);
            set_affinity(&one)
        })
    };
    visit().is_ok()
}

fn affinity() -> io::Result<[u64; WORDS]> {
    let mut cpus = [0; WORDS];
    // SAFETY: the set has the size given.
    let result = unsafe { libc::sched_getaffinity(0, size_of_val(&cpus), cpus.as_mut_ptr().cast()) };
    if result == 0 { Ok(cpus) } else { Err(io::Error::last_os_error()) }
}

/// Returns once the thread runs on one of these CPUs.
fn set_affinity(cpus: &[u64; WORDS]) -> io::Result<()> {
    // SAFETY: the set has the size given.
    let result = unsafe { libc::sched_setaffinity(0, size_of_val(cpus), cpus.as_ptr().cast()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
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
