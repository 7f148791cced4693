//! Threads that share the host's side of one large copy, since one core cannot keep up with the bus.

use std::ops::ControlFlow;
use std::sync::Arc;

use jni::sys::JNIEnv;
use lazyfree::transfer::HostSide;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::helpers::{Jvm, MAX_HELPERS, Reservation};

/// For copies from each size on, the helpers that save more time than waking them takes.
const HELPERS_BY_SIZE: [(u64, usize); 2] = [(32 << 20, MAX_HELPERS), (3 << 20, 3)];

/// What a thread takes at a time. It splits no element.
const PART: usize = 128 << 10;

/// Moves the bytes of a part, given its position in the copy. It must not panic.
pub type Move<'a> = &'a (dyn Fn(u64, *mut [u8]) + 'a);

#[derive(Default)]
struct Job {
    /// The position, address and length of what nobody has taken yet.
    position: u64,
    address: usize,
    length: usize,
    parts_in_progress: usize,
    done: bool,
}

#[derive(Default)]
pub struct CopyWorkers {
    job: Mutex<Job>,
    has_work: Condvar,
    finished: Condvar,
}

/// Tells the helpers that the copy is over, even if it panics.
struct DoneGuard<'a>(&'a CopyWorkers);

impl Drop for DoneGuard<'_> {
    fn drop(&mut self) {
        self.0.job.lock().done = true;
        self.0.has_work.notify_all();
    }
}

impl CopyWorkers {
    /// How many helpers a copy has use for, unless the caller had better copy alone.
    pub fn wanted(size: u64) -> Option<usize> {
        HELPERS_BY_SIZE.iter().find(|&&(least, _)| size >= least).map(|&(_, wanted)| wanted)
    }

    /// Runs a copy, which is told the number of threads. The caller takes parts too, so a helper that is late or
    /// never comes costs only speed. `theirs` is like `own` with a helper's environment, and is never running
    /// once this has returned.
    pub fn run<T>(
        jvm: Jvm,
        wanted: usize,
        theirs: impl Fn(*mut JNIEnv, u64, *mut [u8]) + Send + Sync + 'static,
        own: Move<'_>,
        copy: impl FnOnce(usize, HostSide<'_>) -> T,
    ) -> T {
        let workers = Arc::new(Self::default());
        let joined = Arc::clone(&workers);
        let task = move |env| joined.serve(&|position, part| theirs(env, position, part));
        let helpers = Reservation::new(jvm, wanted, Arc::new(task));
        let _guard = DoneGuard(&workers);
        copy(helpers.count() + 1, &mut |position, piece| {
            workers.share(position, piece, own);
            ControlFlow::Continue(())
        })
    }

    /// Takes parts until the copy is over.
    fn serve(&self, work: Move<'_>) {
        let mut job = self.job.lock();
        while !job.done {
            if job.length == 0 {
                self.has_work.wait(&mut job);
            }
            self.take_parts(&mut job, work);
        }
    }

    /// Returns when no thread is using the piece any more.
    fn share(&self, position: u64, piece: *mut [u8], work: Move<'_>) {
        let mut job = self.job.lock();
        (job.position, job.address, job.length) = (position, piece.cast::<u8>() as usize, piece.len());
        self.has_work.notify_all();
        self.take_parts(&mut job, work);
        self.finished.wait_while(&mut job, |job| job.parts_in_progress > 0);
    }

    fn take_parts(&self, job: &mut MutexGuard<'_, Job>, work: Move<'_>) {
        while job.length > 0 {
            let (position, length) = (job.position, job.length.min(PART));
            let part = std::ptr::slice_from_raw_parts_mut(job.address as *mut u8, length);
            job.position += length as u64;
            job.address += length;
            job.length -= length;
            job.parts_in_progress += 1;
            MutexGuard::unlocked(job, || work(position, part));
            job.parts_in_progress -= 1;
        }
        self.finished.notify_one();
    }
}
