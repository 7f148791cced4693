//! Threads that share the host's side of one large copy, since one core cannot keep up with the bus.

use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::thread;

use lazyfree::transfer::HostSide;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// A shorter copy would be over before the threads had started.
const LEAST_SHARED: u64 = 16 << 20;

/// What a thread takes at a time. It splits no element.
const PART: usize = 512 << 10;

/// With the caller, at most half the processors, but two threads wherever there are two.
static HELPERS: LazyLock<usize> =
    LazyLock::new(|| match thread::available_parallelism().map_or(1, usize::from) {
        1 => 0,
        processors => (processors / 2 - 1).clamp(1, 3),
    });

/// Moves the bytes of a part, given its position in the copy. It must not panic.
pub type Move<'a> = &'a (dyn Fn(u64, *mut [u8]) + 'a);

#[derive(Default)]
struct Job {
    /// The position, address and length of what nobody has taken yet.
    position: u64,
    address: usize,
    length: usize,
    parts_in_hand: usize,
    dismissed: bool,
}

#[derive(Default)]
pub struct Crew {
    job: Mutex<Job>,
    posted: Condvar,
    finished: Condvar,
}

/// Sends the helpers home even if the copy panics.
struct Dismissal<'a>(&'a Crew);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        self.0.job.lock().dismissed = true;
        self.0.posted.notify_all();
    }
}

impl Crew {
    pub fn is_wanted(size: u64) -> bool {
        size >= LEAST_SHARED
    }

    /// Runs a copy of `size` bytes. Each helper runs `help`, which may [serve](Self::serve), and the caller
    /// takes parts too, so a helper that is late or never starts costs only speed.
    pub fn gather<T>(
        size: u64,
        help: &(dyn Fn(&Self) + Sync),
        own: Move<'_>,
        copy: impl FnOnce(HostSide<'_>) -> T,
    ) -> T {
        if !Self::is_wanted(size) {
            return copy(&mut |position, piece| {
                own(position, piece);
                ControlFlow::Continue(())
            });
        }
        let crew = Self::default();
        thread::scope(|scope| {
            let _dismissal = Dismissal(&crew);
            for _ in 0..*HELPERS {
                let _ = thread::Builder::new()
                    .name("lazyfree-copy".to_owned())
                    .spawn_scoped(scope, || help(&crew));
            }
            copy(&mut |position, piece| {
                crew.share(position, piece, own);
                ControlFlow::Continue(())
            })
        })
    }

    /// Takes parts until the copy is over.
    pub fn serve(&self, work: Move<'_>) {
        let mut job = self.job.lock();
        while !job.dismissed {
            if job.length == 0 {
                self.posted.wait(&mut job);
            }
            self.take_parts(&mut job, work);
        }
    }

    /// Returns when no thread is using the piece any more.
    fn share(&self, position: u64, piece: *mut [u8], work: Move<'_>) {
        let mut job = self.job.lock();
        (job.position, job.address, job.length) = (position, piece.cast::<u8>() as usize, piece.len());
        self.posted.notify_all();
        self.take_parts(&mut job, work);
        self.finished.wait_while(&mut job, |job| job.parts_in_hand > 0);
    }

    fn take_parts(&self, job: &mut MutexGuard<'_, Job>, work: Move<'_>) {
        while job.length > 0 {
            let (position, length) = (job.position, job.length.min(PART));
            let part = std::ptr::slice_from_raw_parts_mut(job.address as *mut u8, length);
            job.position += length as u64;
            job.address += length;
            job.length -= length;
            job.parts_in_hand += 1;
            MutexGuard::unlocked(job, || work(position, part));
            job.parts_in_hand -= 1;
        }
        self.finished.notify_one();
    }
}
