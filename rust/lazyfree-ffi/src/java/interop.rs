//! The native side of `NativeInterop`. What it hands to Java is never freed.

use std::ptr::from_ref;
use std::sync::Arc;

use jni::EnvUnowned;
use jni::objects::JClass;
use jni::sys::{jint, jlong};
use lazyfree::Pool;

use super::boundary::quickly;
use crate::c::CPool;

fn lent(pointer: jlong) -> &'static CPool {
    // SAFETY: the pointer came from `lend`, and a `CPool` is never freed.
    unsafe { &*(pointer as *const CPool) }
}

pub extern "system" fn lend(env: EnvUnowned, _: JClass, handle: jlong) -> jlong {
    quickly(env, || {
        // SAFETY: the handle is the `Arc` from `poolCreate`, and Java holds its count during the call.
        let pool = unsafe {
            Arc::increment_strong_count(handle as *const Pool);
            Arc::from_raw(handle as *const Pool)
        };
        Ok(from_ref(CPool::lend(pool)?) as jlong)
    })
}

pub extern "system" fn retire(env: EnvUnowned, _: JClass, pointer: jlong) {
    quickly(env, || {
        lent(pointer).retire();
        Ok(())
    });
}

pub extern "system" fn handler(env: EnvUnowned, _: JClass, pointer: jlong) -> jlong {
    quickly(env, || Ok(from_ref(lent(pointer).handler()) as jlong))
}

pub extern "system" fn default_handler(env: EnvUnowned, _: JClass, device: jint) -> jlong {
    quickly(env, || Ok(from_ref(CPool::device_default(device)?.handler()) as jlong))
}
