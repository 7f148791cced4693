//! What the adapters' native methods have in common.

use std::ffi::CString;

use jni_sys::{JNIEnv, jlong, jlongArray};

use crate::failure::{Failure, Outcome, without_panic};
use crate::pool::{Handler, Pool};
use crate::pools::{FindPool, Pools};

/// # Safety
/// `env` is this thread's. `handlers` has an entry for each GPU, which is 0 or a handler that lazyfree has filled.
/// `find` is 0, or a [`FindPool`] that takes their place.
pub unsafe fn pools_from_java(env: *mut JNIEnv, handlers: jlongArray, find: jlong) -> Outcome<Pools> {
    // SAFETY: the caller's conditions.
    unsafe {
        let jni = &(**env).v1_1;
        let length = (jni.GetArrayLength)(env, handlers);
        if let Some(find) = std::mem::transmute::<jlong, Option<FindPool>>(find) {
            return Ok(Pools::Agent(length as usize, find));
        }
        let mut addresses = vec![0; length as usize];
        (jni.GetLongArrayRegion)(env, handlers, 0, length, addresses.as_mut_ptr());
        let pools = addresses.into_iter().map(|address| Pool::of(address as *const Handler));
        pools.collect::<Outcome<_>>().map(Pools::Given)
    }
}

/// Runs the body of a native method. If it fails or panics, an exception is pending.
///
/// # Safety
/// `env` is this thread's, with no exception pending.
pub unsafe fn or_throw_in_java<T: Default>(env: *mut JNIEnv, work: impl FnOnce() -> Outcome<T>) -> T {
    without_panic(work).unwrap_or_else(|failure| {
        let class = match failure {
            Failure::Unsupported(_) => c"java/lang/UnsupportedOperationException",
            _ => c"java/lang/IllegalStateException",
        };
        // SAFETY: the caller's condition, and the texts are terminated.
        unsafe {
            let jni = &(**env).v1_1;
            let class = (jni.FindClass)(env, class.as_ptr());
            if !class.is_null() {
                (jni.ThrowNew)(env, class, CString::new(failure.to_string()).unwrap_or_default().as_ptr());
            }
        }
        T::default()
    })
}
