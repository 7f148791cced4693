//! The two ways in: from Java, and from the tests that drive libtorch through Python.

use jni_sys::{JNIEnv, jclass, jlong, jlongArray};
use lazyfree_adapter::{Handler, Pool, Pools, or_throw_in_java, pools_from_java, without_panic};

use crate::hooks;

lazyfree_resident::entry_points!(&[(c"attach", c"([JJ)V", attach as *mut _)]);

unsafe extern "system" fn attach(env: *mut JNIEnv, _: jclass, handlers: jlongArray, find_pool: jlong) {
    // SAFETY: the JVM passes its environment, and `TorchAdapter` what `pools_from_java` needs.
    unsafe { or_throw_in_java(env, || hooks::install(pools_from_java(env, handlers, find_pool)?)) }
}

/// Installs the pool of GPU 0, or says on stderr why it cannot. This is no part of the public API.
#[unsafe(no_mangle)]
unsafe extern "C" fn lazyfree_pytorch_install_for_tests(handler: *const Handler) -> bool {
    lazyfree_resident::pin();
    // SAFETY: the tests pass a filled handler.
    let install = || hooks::install(Pools::Given(vec![unsafe { Pool::of(handler) }?]));
    without_panic(install).inspect_err(|failure| eprintln!("{failure}")).is_ok()
}
