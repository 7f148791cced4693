//! The two ways in: from `LazyFreeTorch`, and from the tests that drive libtorch through Python.

use std::ffi::CString;

use jni_sys::{JNIEnv, jclass, jlongArray};

use crate::failure::{Failure, Outcome, without_panic};
use crate::hooks;
use crate::pool::{Handler, Pool};

/// # Safety
/// Each entry is 0, or the address of a handler that lazyfree has filled for the GPU of that ordinal.
unsafe fn install(handlers: &[i64]) -> Outcome<()> {
    without_panic(|| {
        // SAFETY: the caller's condition.
        let pool = |&handler: &i64| unsafe {
            (handler as *const Handler).as_ref().map(|it| Pool::of(it)).transpose()
        };
        hooks::install(handlers.iter().map(pool).collect::<Outcome<_>>()?)
    })
}

lazyfree_resident::entry_points!(&[(c"attach", c"([J)V", attach as *mut _)]);

unsafe extern "system" fn attach(env: *mut JNIEnv, _: jclass, handlers: jlongArray) {
    // SAFETY: the JVM passes its environment, and `Adapter` an array of what `install` needs.
    unsafe {
        let jni = &(**env).v1_1;
        let length = (jni.GetArrayLength)(env, handlers);
        let mut addresses = vec![0; length as usize];
        (jni.GetLongArrayRegion)(env, handlers, 0, length, addresses.as_mut_ptr());
        let Err(failure) = install(&addresses) else { return };
        let class = match failure {
            Failure::Unsupported(_) => c"java/lang/UnsupportedOperationException",
            _ => c"java/lang/IllegalStateException",
        };
        let class = (jni.FindClass)(env, class.as_ptr());
        if !class.is_null() {
            (jni.ThrowNew)(env, class, CString::new(failure.text()).unwrap_or_default().as_ptr());
        }
    }
}

/// Installs the pool of GPU 0, or says on stderr why it cannot. This is no part of the public API.
#[unsafe(no_mangle)]
unsafe extern "C" fn lazyfree_pytorch_install_for_tests(handler: *const Handler) -> bool {
    lazyfree_resident::pin();
    // SAFETY: the tests pass a filled handler.
    unsafe { install(&[handler as i64]) }.inspect_err(|failure| eprintln!("{}", failure.text())).is_ok()
}
