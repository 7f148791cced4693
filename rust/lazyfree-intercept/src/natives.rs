//! The native methods of the agent's class `Interception`.

use std::ffi::CString;

use jni_sys::{JNIEnv, jboolean, jbyteArray, jclass, jlong};
use lazyfree_adapter::{Driver, FindPool, Library, or_throw_in_java};

use crate::{callers, captures, hooks, java, launches};

lazyfree_resident::entry_points!(&[
    (c"connect", c"()J", connect as *mut _),
    (c"isLoaded", c"([B)Z", is_loaded as *mut _),
    (c"intercept", c"([BZ)Z", intercept as *mut _),
    (c"holdLaunches", c"()V", hold_launches as *mut _),
    (c"releaseLaunches", c"()V", release_launches as *mut _),
]);

/// Returns the function that the adapters get their pools from.
unsafe extern "system" fn connect(env: *mut JNIEnv, class: jclass) -> jlong {
    // SAFETY: the JVM passes its environment and the class.
    unsafe { java::connect(env, class) };
    java::find_pool as FindPool as usize as jlong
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

extern "system" fn hold_launches(_: *mut JNIEnv, _: jclass) {
    launches::hold();
}

unsafe extern "system" fn release_launches(_: *mut JNIEnv, _: jclass) {
    // SAFETY: `Interception` calls it once after each `hold_launches`.
    unsafe { launches::release() };
}
