//! A process that forbids itself `membarrier` once it is under way. That changes it for good, so this is a test
//! program of its own.
#![cfg(target_os = "linux")]

use std::ffi::c_long;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use lazyfree::Pool;
use lazyfree::sync::Published;

/// Refuses a system call to this thread, and to those that it starts.
fn forbid(call: c_long) -> bool {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program is valid, and the kernel copies it.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program) == 0
    }
}

fn churn(pool: &Pool, rounds: u32) -> lazyfree::Result<()> {
    (0..rounds).try_for_each(|_| pool.free(pool.allocate(256)?))
}

#[test]
fn other_threads_get_in_whether_the_favourite_is_idle_or_busy() {
    let favouring_this_thread = |_| {
        let pool = Pool::builder().simulated(1 << 30).build().unwrap();
        churn(&pool, 3000).unwrap();
        pool
    };
    let pools = [(); 2].map(|()| [(); 2].map(favouring_this_thread));
    for (call, [idle, busy]) in [libc::SYS_membarrier, libc::SYS_sched_setaffinity].into_iter().zip(pools) {
        if !forbid(call) {
            return eprintln!("SKIPPED: this system has no seccomp");
        }
        thread::scope(|scope| scope.spawn(|| churn(&idle, 10_000).unwrap()).join().unwrap());
        thread::scope(|scope| {
            let other = scope.spawn(|| churn(&busy, 10_000).unwrap());
            while !other.is_finished() {
                churn(&busy, 1).unwrap();
            }
        });
        for stats in [idle.stats(), busy.stats()] {
            assert_eq!((stats.live_bytes, stats.frees), (0, stats.allocations));
        }

        let value = Arc::new(7);
        let (published, is_withdrawn) = (Published::new(Arc::clone(&value)), AtomicBool::new(false));
        thread::scope(|scope| {
            let reading = published.read();
            scope.spawn(|| {
                published.withdraw();
                is_withdrawn.store(true, SeqCst);
            });
            while thread::scope(|scope| scope.spawn(|| published.read().is_some()).join().unwrap()) {}
            assert!(reading.is_none() || !is_withdrawn.load(SeqCst));
        });
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
