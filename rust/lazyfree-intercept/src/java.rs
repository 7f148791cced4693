//! Calls to the static methods of the agent's class `Interception`.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use jni_sys::{JNI_OK, JNIEnv, JavaVM, jclass, jlong, jvalue};
use lazyfree_adapter::Handler;
use parking_lot::{Condvar, Mutex};

/// The JVM, and a global reference to the class.
static AGENT: OnceLock<(usize, usize)> = OnceLock::new();

/// # Safety
/// `env` is this thread's, and `class` refers to `Interception`.
pub unsafe fn connect(env: *mut JNIEnv, class: jclass) {
    // SAFETY: the caller's conditions.
    AGENT.get_or_init(|| unsafe {
        let (jni, mut vm) = (&(**env).v1_1, null_mut());
        (jni.GetJavaVM)(env, &mut vm);
        (vm as usize, (jni.NewGlobalRef)(env, class) as usize)
    });
}

/// Work that calls Java, on a thread of its own. The thread that asks may have a small stack or a pending exception,
/// and can give up waiting.
pub struct Request<T> {
    answer: OnceLock<T>,
    lock: Mutex<()>,
    answered: Condvar,
}

impl<T: Copy + Send + Sync + 'static> Request<T> {
    /// If no thread can be started, there is never an answer.
    pub fn make(work: impl FnOnce() -> T + Send + 'static) -> Arc<Self> {
        let request =
            Arc::new(Self { answer: OnceLock::new(), lock: Mutex::new(()), answered: Condvar::new() });
        let shared = Arc::clone(&request);
        drop(std::thread::Builder::new().name("lazyfree-agent".to_owned()).spawn(move || {
            shared.answer.get_or_init(work);
            let _waiters = shared.lock.lock();
            shared.answered.notify_all();
        }));
        request
    }

    pub fn answer(&self) -> Option<T> {
        self.answer.get().copied()
    }

    pub fn wait_until(&self, deadline: Instant) -> Option<T> {
        self.answered.wait_while_until(&mut self.lock.lock(), |()| self.answer().is_none(), deadline);
        self.answer()
    }
}

/// An adapter has no other source of memory, so it waits for as long as a pool can take to make.
pub extern "C" fn find_pool(ordinal: c_int) -> *const Handler {
    const TIMEOUT: Duration = Duration::from_secs(120);
    let request = Request::make(move || handler(ordinal) as usize);
    request.wait_until(Instant::now() + TIMEOUT).unwrap_or(0) as *const Handler
}

/// Makes a GPU's pool if need be, and gives null if it gets none. Like the next two, it is work for a [`Request`].
pub fn handler(ordinal: c_int) -> *const Handler {
    call(c"handler", ordinal).unwrap_or(0) as *const Handler
}

/// The limit of a pool that has been made.
pub fn limit(ordinal: c_int) -> Option<usize> {
    call(c"limit", ordinal).filter(|&limit| limit != jlong::MAX).map(|limit| limit as usize)
}

/// Takes a GPU's pool out of service, and closes it unless it is in use.
pub fn retire(ordinal: c_int, is_in_use: bool) {
    call(if is_in_use { c"abandon" } else { c"close" }, ordinal);
}

/// Calls a method that takes an ordinal and returns a `long`, on a thread that is not attached.
fn call(method: &CStr, ordinal: c_int) -> Option<jlong> {
    let &(vm, class) = AGENT.get()?;
    let (vm, class, mut env) = (vm as *mut JavaVM, class as jclass, null_mut::<c_void>());
    // SAFETY: the invocation interface takes any thread. Once the JVM is ending, it refuses or blocks.
    unsafe {
        let invocation = &(**vm).v1_4;
        let status = (invocation.AttachCurrentThreadAsDaemon)(vm, &mut env, null_mut());
        let env = (status == JNI_OK).then_some(env.cast::<JNIEnv>())?;
        let jni = &(**env).v1_2;
        let id = (jni.GetStaticMethodID)(env, class, method.as_ptr(), c"(I)J".as_ptr());
        let result =
            (!id.is_null()).then(|| (jni.CallStaticLongMethodA)(env, class, id, &jvalue { i: ordinal }));
        let result = result.filter(|_| !(jni.ExceptionCheck)(env));
        // It prints an exception, if there is one.
        (jni.ExceptionDescribe)(env);
        (invocation.DetachCurrentThread)(vm);
        result
    }
}
