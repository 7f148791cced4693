//! The way in from Java.

use jni_sys::{JNIEnv, jclass, jlong, jlongArray};
use lazyfree_adapter::{or_throw_in_java, pools_from_java};
use parking_lot::Mutex;

use crate::api::Api;
use crate::{allocator, sessions};

lazyfree_resident::entry_points!(&[(c"attach", c"(JJ[JJ)V", attach as *mut _)]);

unsafe extern "system" fn attach(
    env: *mut JNIEnv,
    _: jclass,
    api: jlong,
    environment: jlong,
    handlers: jlongArray,
    find_pool: jlong,
) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    // SAFETY: the JVM passes its environment. `OnnxAdapter` passes what `pools_from_java` needs, the `OrtApi` of
    // release 1.23 or later, and its `OrtEnv`.
    unsafe {
        or_throw_in_java(env, || {
            let (api, pools) = (Api::at(api as usize)?, pools_from_java(env, handlers, find_pool)?);
            sessions::wrap_calls(api)?;
            allocator::register(api, environment as usize, pools)
        })
    }
}
