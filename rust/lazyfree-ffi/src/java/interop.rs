//! The native side of `NativeInterop` and `NativeLoan`. What it hands to Java is never freed.

use std::ptr::from_ref;

use jni::EnvUnowned;
use jni::objects::{JClass, JObject};
use jni::sys::{jboolean, jint, jlong};

use super::boundary::quickly;
use super::lender::JavaLender;
use super::pool::shared_pool;
use crate::c::{self, CPool, Handler};

fn lent(pointer: jlong) -> &'static CPool {
    // SAFETY: the pointer came from `lend`, and a `CPool` is never freed.
    unsafe { &*(pointer as *const CPool) }
}

pub extern "system" fn lend(env: EnvUnowned, _: JClass, handle: jlong, loan: JObject) -> jlong {
    let raw = env.as_raw();
    quickly(env, || {
        // SAFETY: both are arguments of this native method.
        let lender = Box::new(unsafe { JavaLender::new(raw, loan.as_raw()) }?);
        Ok(from_ref(c::lend(shared_pool(handle), lender)?) as jlong)
    })
}

pub fn retire(pointer: jlong) {
    lent(pointer).retire();
}

pub extern "system" fn ask_handler(
    env: EnvUnowned,
    _: JClass,
    pointer: jlong,
    number: jlong,
    needed: jlong,
) -> jboolean {
    quickly(env, || Ok(lent(pointer).spiller().handlers.ask(number as u64, needed as u64)))
}

pub extern "system" fn begin_tally(env: EnvUnowned, _: JClass, pointer: jlong) -> jlong {
    quickly(env, || Ok(lent(pointer).spiller().tallies.begin() as jlong))
}

pub extern "system" fn end_tally(env: EnvUnowned, _: JClass, pointer: jlong, tally: jlong) -> jint {
    quickly(env, || Ok(lent(pointer).spiller().tallies.end(tally as u64) as jint))
}

pub extern "system" fn run_guarded(env: EnvUnowned, _: JClass, work: jlong) {
    // SAFETY: it came from `JavaLender::guarded`, which is further up this thread's stack.
    let work = unsafe { &mut *(work as *mut &mut dyn FnMut()) };
    quickly(env, || {
        work();
        Ok(())
    });
}

pub extern "system" fn handler(env: EnvUnowned, _: JClass, pointer: jlong) -> jlong {
    quickly(env, || Ok(from_ref(Handler::kept_for(lent(pointer))) as jlong))
}

pub extern "system" fn default_handler(env: EnvUnowned, _: JClass, device: jint) -> jlong {
    quickly(env, || Ok(from_ref(Handler::kept_for(c::device_default(device)?)) as jlong))
}
