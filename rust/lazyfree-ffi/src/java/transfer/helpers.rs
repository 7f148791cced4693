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

pub const MAX_HELPERS: usize = 7;

/// A helper that has had no task for this long ends.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// So that copies at the same time do not crowd the processors.
static CAPACITY: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(0, |all| all.get() - 1).min(MAX_HELPERS));

static STATE: Mutex<State> =
    Mutex::new(State { queue: VecDeque::new(), reserved: 0, threads: 0, stop_requests: 0 });
static QUEUED: Condvar = Condvar::new();

/// Takes the helper's environment. It must not panic.
pub type Task = Arc<dyn Fn(*mut JNIEnv) + Send + Sync>;

struct State {
    /// One for each helper that is reserved and has not started.
    queue: VecDeque<Task>,
    reserved: usize,
    threads: usize,
    stop_requests: u64,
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

    /// Runs tasks on this thread until none comes. It is a daemon, so the JVM does not wait for it to exit.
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
                STATE.lock().threads -= 1;
                return;
            }
            while let Some(task) = next_task() {
                task(env.cast());
            }
            (functions.DetachCurrentThread)(self.0);
        }
    }
}

/// Ends the helpers that are waiting for a task.
pub fn stop_idle() {
    STATE.lock().stop_requests += 1;
    QUEUED.notify_all();
}

/// Takes this thread off the count if no task comes.
fn next_task() -> Option<Task> {
    let mut state = STATE.lock();
    let before = state.stop_requests;
    QUEUED.wait_while_for(&mut state, |it| it.queue.is_empty() && it.stop_requests == before, KEEP_ALIVE);
    let task = state.queue.pop_front();
    state.threads -= usize::from(task.is_none());
    task
}

/// Helpers that each run a task once. One may come late or never, and may still be on it when this is dropped.
pub struct Reservation {
    count: usize,
    task: Task,
}

impl Reservation {
    /// Gets as many as are free, which may be none.
    pub fn new(jvm: Jvm, wanted: usize, task: Task) -> Self {
        let (capacity, mut state) = (*CAPACITY, STATE.lock());
        let count = wanted.min(capacity - state.reserved);
        state.reserved += count;
        state.queue.extend(std::iter::repeat_n(&task, count).cloned());
        let missing = state.reserved.saturating_sub(state.threads);
        state.threads += missing;
        drop(state);
        for _ in 0..count {
            QUEUED.notify_one();
        }
        for _ in 0..missing {
            if thread::Builder::new().name("lazyfree-copy".to_owned()).spawn(move || jvm.help()).is_err() {
                STATE.lock().threads -= 1;
            }
        }
        Self { count, task }
    }

    pub fn count(&self) -> usize {
        self.count
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.queue.retain(|task| !Arc::ptr_eq(task, &self.task));
        state.reserved -= self.count;
    }
}
