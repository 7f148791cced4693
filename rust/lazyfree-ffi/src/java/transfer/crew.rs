//! Threads that share the host's side of one large copy, since one core cannot keep up with the bus.

use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::thread;

use lazyfree::transfer::HostSide;
use parking_lot::{Condvar, Mutex, MutexGuard};

/// For copies from each size on, the helpers that save more time than their start takes.
const HELPERS_BY_SIZE: [(u64, usize); 2] = [(32 << 20, 7), (3 << 20, 3)];

/// What a thread takes at a time. It splits no element.
const PART: usize = 128 << 10;

/// How many more helpers the process may have, so that copies at the same time do not crowd the processors.
static VACANCIES: LazyLock<Mutex<usize>> = LazyLock::new(|| {
    Mutex::new(thread::available_parallelism().map_or(0, |all| all.get() - 1).min(HELPERS_BY_SIZE[0].1))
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

pub struct Crew {
    helpers: usize,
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

impl Drop for Crew {
    fn drop(&mut self) {
        *VACANCIES.lock() += self.helpers;
    }
}

impl Crew {
    /// `None` if the caller had better copy alone.
    pub fn hire(size: u64) -> Option<Self> {
        let &(_, wanted) = HELPERS_BY_SIZE.iter().find(|&&(least, _)| size >= least)?;
        let mut vacancies = VACANCIES.lock();
        let helpers = wanted.min(*vacancies);
        *vacancies -= helpers;
        drop(vacancies);
        (helpers > 0).then(|| Self {
            helpers,
            job: Mutex::default(),
            posted: Condvar::new(),
            finished: Condvar::new(),
        })
    }

    /// Runs a copy, which is told the number of threads. Each helper runs `help`, which may [serve](Self::serve),
    /// and the caller takes parts too, so a helper that is late or never starts costs only speed.
    pub fn run<T>(
        &self,
        help: &(dyn Fn() + Sync),
        own: Move<'_>,
        copy: impl FnOnce(usize, HostSide<'_>) -> T,
    ) -> T {
        thread::scope(|scope| {
            let _dismissal = Dismissal(self);
            for _ in 0..self.helpers {
                let _ = thread::Builder::new().name("lazyfree-copy".to_owned()).spawn_scoped(scope, help);
            }
            copy(self.helpers + 1, &mut |position, piece| {
                self.share(position, piece, own);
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
