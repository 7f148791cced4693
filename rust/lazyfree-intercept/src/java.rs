//! The native methods of the agent's class `Interception`, and the calls back to its static methods.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use jni_sys::{
    JNI_EDETACHED, JNI_OK, JNI_VERSION_1_8, JNIEnv, JavaVM, jboolean, jbyteArray, jclass, jlong, jvalue,
};
use lazyfree_adapter::{Driver, FindPool, Handler, Library, or_throw_in_java};

use crate::{callers, captures, hooks};

lazyfree_resident::entry_points!(&[
    (c"connect", c"()J", connect as *mut _),
    (c"isLoaded", c"([B)Z", is_loaded as *mut _),
    (c"intercept", c"([BZ)Z", intercept as *mut _),
]);

/// The JVM, and a global reference to the class.
static AGENT: OnceLock<(usize, usize)> = OnceLock::new();

/// Returns the function that the adapters get their pools from.
unsafe extern "system" fn connect(env: *mut JNIEnv, class: jclass) -> jlong {
    // SAFETY: the JVM passes its environment and the class.
    AGENT.get_or_init(|| unsafe {
        let (jni, mut vm) = (&(**env).v1_1, null_mut());
        (jni.GetJavaVM)(env, &mut vm);
        (vm as usize, (jni.NewGlobalRef)(env, class) as usize)
    });
    find_pool as FindPool as usize as jlong
}

/// # Safety
/// `env` is this thread's, and `array` refers to an array.
unsafe fn bytes(env: *mut JNIEnv, array: jbyteArray) -> Vec<u8> {
    // SAFETY: the caller's conditions.
    unsafe {
        let jni = &(**env).v1_1;
        let mut bytes = vec![0u8; (jni.GetArrayLength)(env, array) as usize];
        (jni.GetByteArrayRegion)(env, array, 0, bytes.len() as _, bytes.as_mut_ptr().cast());
        bytes
    }
}

unsafe extern "system" fn is_loaded(env: *mut JNIEnv, _: jclass, soname: jbyteArray) -> jboolean {
    // SAFETY: the JVM passes its environment, and `Interception` an array.
    CString::new(unsafe { bytes(env, soname) }).is_ok_and(|soname| Library::loaded(&soname).is_some())
}

/// Returns false if there is no driver. The excluded names are lines of UTF-8.
unsafe extern "system" fn intercept(
    env: *mut JNIEnv,
    _: jclass,
    excluded: jbyteArray,
    is_late: jboolean,
) -> jboolean {
    // SAFETY: the JVM passes its environment, and `Interception` an array.
    unsafe {
        or_throw_in_java(env, || {
            callers::exclude(
                String::from_utf8_lossy(&bytes(env, excluded)).lines().map(str::to_owned).collect(),
            );
            if is_late {
                captures::assume_open();
            }
            match Driver::library() {
                Ok(_) => hooks::install().map(|()| true),
                Err(_) => Ok(false),
            }
        })
    }
}

/// Makes a GPU's pool if need be, and gives null if it gets none.
pub extern "C" fn find_pool(ordinal: c_int) -> *const Handler {
    call(c"handler", ordinal).unwrap_or(0) as *const Handler
}

/// The limit of a pool that has been made.
pub fn limit(ordinal: c_int) -> Option<usize> {
    call(c"limit", ordinal).filter(|&limit| limit != jlong::MAX).map(|limit| limit as usize)
}

pub fn close_pool(ordinal: c_int) {
    call(c"close", ordinal);
}

/// Calls a method that takes an ordinal and returns a `long`. It leaves the thread as it found it.
fn call(method: &CStr, ordinal: c_int) -> Option<jlong> {
    let &(vm, class) = AGENT.get()?;
    let (vm, class, mut env) = (vm as *mut JavaVM, class as jclass, null_mut::<c_void>());
    // SAFETY: the invocation interface takes any thread, and answers with an error once the JVM is gone. No call but
    // those that JNI allows is made while an exception is pending.
    unsafe {
        let invocation = &(**vm).v1_4;
        let mut status = (invocation.GetEnv)(vm, &mut env, JNI_VERSION_1_8);
        let is_stranger = status == JNI_EDETACHED;
        if is_stranger {
            status = (invocation.AttachCurrentThreadAsDaemon)(vm, &mut env, null_mut());
        }
        let env = (status == JNI_OK).then_some(env.cast::<JNIEnv>())?;
        let jni = &(**env).v1_2;
        // The caller may be a native method that has thrown already.
        let pending = (jni.ExceptionOccurred)(env);
        (jni.ExceptionClear)(env);
        let id = (jni.GetStaticMethodID)(env, class, method.as_ptr(), c"(I)J".as_ptr());
        let result =
            (!id.is_null()).then(|| (jni.CallStaticLongMethodA)(env, class, id, &jvalue { i: ordinal }));
        let result = result.filter(|_| !(jni.ExceptionCheck)(env));
        (jni.ExceptionClear)(env);
        if !pending.is_null() {
            (jni.Throw)(env, pending);
            (jni.DeleteLocalRef)(env, pending);
        }
        if is_stranger {
            (invocation.DetachCurrentThread)(vm);
        }
        result
    }
}
