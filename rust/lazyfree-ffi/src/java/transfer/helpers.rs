//! The process's threads that help with large copies.
//!
//! They stay between copies. A thread that joins the JVM takes an allocation buffer of several MiB from the
//! Java heap, so one for each copy would make the garbage collector run as if the array had been copied there.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use jni::sys::{JNI_OK, JNI_VERSION_1_2, JNIEnv, JavaVM, JavaVMAttachArgs};
use parking_lot::{Condvar, Mutex};

pub const MOST_HELPERS: usize = 7;

/// A helper that has had no errand for this long ends.
const PATIENCE: Duration = Duration::from_secs(10);

/// So that copies at the same time do not crowd the processors.
static POSTS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(0, |all| all.get() - 1).min(MOST_HELPERS));

static BOARD: Mutex<Board> =
    Mutex::new(Board { errands: VecDeque::new(), hired: 0, threads: 0, dismissals: 0 });
static POSTED: Condvar = Condvar::new();

/// Takes the helper's environment. It must not panic.
pub type Errand = Arc<dyn Fn(*mut JNIEnv) + Send + Sync>;

struct Board {
    /// One for each helper that is hired and has yet to come.
    errands: VecDeque<Errand>,
    hired: usize,
    threads: usize,
    dismissals: u64,
}

#[derive(Clone, Copy)]
pub struct Jvm(*mut JavaVM);

// SAFETY: any thread may use the JVM's pointer.
unsafe impl Send for Jvm {}

impl Jvm {
    /// # Safety
    /// `env` is this thread's environment.
    pub unsafe fn of(env: *mut JNIEnv) -> Option<Self> {
        let mut vm = null_mut();
        // SAFETY: the caller's condition.
        (unsafe { ((**env).v1_1.GetJavaVM)(env, &mut vm) } == JNI_OK).then_some(Self(vm))
    }

    /// The life of a helper. It is a daemon, so the JVM does not wait for it to exit.
    fn help(self) {
        let mut env = null_mut();
        let mut arguments = JavaVMAttachArgs {
            version: JNI_VERSION_1_2,
            name: c"lazyfree-copy".as_ptr().cast_mut(),
            group: null_mut(),
        };
        // SAFETY: the thread is new, and uses the environment that it is given only until it leaves the JVM.
        unsafe {
            let functions = &(**self.0).v1_4;
            if (functions.AttachCurrentThreadAsDaemon)(self.0, &mut env, (&raw mut arguments).cast())
                != JNI_OK
            {
                BOARD.lock().threads -= 1;
                return;
            }
            while let Some(errand) = next_errand() {
                errand(env.cast());
            }
            (functions.DetachCurrentThread)(self.0);
        }
    }
}

/// Ends the helpers that are waiting for an errand.
pub fn dismiss() {
    BOARD.lock().dismissals += 1;
    POSTED.notify_all();
}

/// Counts the thread out if none comes.
fn next_errand() -> Option<Errand> {
    let mut board = BOARD.lock();
    let before = board.dismissals;
    POSTED.wait_while_for(&mut board, |it| it.errands.is_empty() && it.dismissals == before, PATIENCE);
    let errand = board.errands.pop_front();
    board.threads -= usize::from(errand.is_none());
    errand
}

/// Helpers that each run an errand once. One may come late or never, and may still be on it when this is dropped.
pub struct Hired {
    count: usize,
    errand: Errand,
}

impl Hired {
    /// Gets as many as are free, which may be none.
    pub fn new(jvm: Jvm, wanted: usize, errand: Errand) -> Self {
        let (posts, mut board) = (*POSTS, BOARD.lock());
        let count = wanted.min(posts - board.hired);
        board.hired += count;
        board.errands.extend(std::iter::repeat_n(&errand, count).cloned());
        let missing = board.hired.saturating_sub(board.threads);
        board.threads += missing;
        drop(board);
        for _ in 0..count {
            POSTED.notify_one();
        }
        for _ in 0..missing {
            if thread::Builder::new().name("lazyfree-copy".to_owned()).spawn(move || jvm.help()).is_err() {
                BOARD.lock().threads -= 1;
            }
        }
        Self { count, errand }
    }

    pub fn count(&self) -> usize {
        self.count
    }
}

impl Drop for Hired {
    fn drop(&mut self) {
        let mut board = BOARD.lock();
        board.errands.retain(|errand| !Arc::ptr_eq(errand, &self.errand));
        board.hired -= self.count;
    }
}
