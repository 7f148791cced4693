//! The native side of `NativeCleaner` and `CleanerThread`, which free what Java no longer refers to.

use std::sync::Arc;

use jni::objects::{JByteArray, JClass, JClassLoader, JString};
use jni::strings::JNIStr;
use jni::sys::{jboolean, jlong};
use jni::{EnvUnowned, jni_sig, jni_str};
use lazyfree::{CaptureScope, Error, Pool, repeats};

use super::boundary::{methods, quickly, with_env};
use super::pool::pool;
use super::{cache, file, interop, transfer};

/// Defines a class in a class loader of its own, which is of the JDK and sees only the JDK. Java cannot make
/// such a loader: those that it may construct remember the classes on the stack.
pub extern "system" fn define_apart<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    code: JByteArray,
    is_cleaner_thread: jboolean,
) -> JClass<'a> {
    with_env(env, |env| {
        let loaders = env.find_class(jni_str!("java/security/SecureClassLoader"))?;
        let (getter, signature) = (jni_str!("getPlatformClassLoader"), jni_sig!("()Ljava/lang/ClassLoader;"));
        let jdk = env.call_static_method(&loaders, getter, signature, &[])?;
        let loader = env.new_object(&loaders, jni_sig!("(Ljava/lang/ClassLoader;)V"), &[jdk.borrow()])?;
        let loader = env.cast_local::<JClassLoader>(loader)?;
        let code = env.convert_byte_array(&code)?;
        let class = env.define_class(None::<&JNIStr>, &loader, &code)?;
        if is_cleaner_thread {
            let methods = methods![
                c"dispose" c"(Ljava/lang/String;JZ)Z" dispose,
                c"stopIdleHelpers" c"()V" transfer::stop_idle_helpers,
            ];
            // SAFETY: the environment is this thread's, and each function has the signature beside it.
            unsafe { lazyfree_resident::register(env.get_raw(), class.as_raw(), &methods) };
        }
        Ok(class)
    })
}

/// Gives up a handle, unless it returns false. Java calls this after its last other use of the handle.
extern "system" fn dispose(
    env: EnvUnowned,
    _: JClass,
    kind: JString,
    handle: jlong,
    loader_is_gone: jboolean,
) -> jboolean {
    with_env(env, |env| {
        // SAFETY: Java names the kind that the handle was made as, and gives it up once.
        unsafe {
            match kind.try_to_string(env)?.as_str() {
                "POOL" if !loader_is_gone && keeps_its_blocks(pool(handle)) => return Ok(false),
                "POOL" => drop(Arc::from_raw(handle as *const Pool)),
                "SCOPE" => drop(Box::from_raw(handle as *mut CaptureScope)),
                "LOAN" => interop::retire(handle),
                "TRANSFERS" => transfer::dispose(handle),
                "VIEW" => transfer::dispose_view(handle),
                "CACHE" => cache::dispose(handle),
                "FILE" => file::dispose(handle),
                other => return Err(Error::InvalidArgument(format!("no handle is a {other}")).into()),
            }
        }
        Ok(true)
    })
}

pub extern "system" fn dispose_view(env: EnvUnowned, _: JClass, lease: jlong) {
    quickly(env, || {
        // SAFETY: Java has revoked the lease's cleanup, which succeeds once.
        unsafe { transfer::dispose_view(lease) };
        Ok(())
    });
}

/// A pool that was never closed keeps its live blocks, and its graphs', while code remains that may use them.
fn keeps_its_blocks(pool: &Pool) -> bool {
    let blocks: u64 = pool.live_by_tag().iter().map(|holder| holder.blocks).sum();
    if blocks > 0 {
        repeats::warn(
            pool.name(),
            "dropped pool",
            format_args!(
                "the pool became unreachable without close(); its {blocks} live blocks stay allocated"
            ),
        );
    }
    blocks > 0 || pool.has_graphs()
}
