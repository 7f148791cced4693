//! The native methods of `io.lazyfree.Native`.
//!
//! A handle is the address of a Rust object. Java frees that object only once the Java object that
//! holds the handle is unreachable, and keeps it reachable during every call. Closing merely marks
//! the object, so a call that races with `close()` finds an error and never freed memory.

mod boundary;
mod cache;
mod interop;
mod kernel_heap;
mod pool;
mod transfer;

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray, JString};
use jni::sys::{jint, jlong};
use lazyfree::{DeviceInfo, Tag};

use crate::logging;
use boundary::{quickly, with_env};

#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_Native_startLog(env: EnvUnowned, _: JClass) {
    quickly(env, || {
        logging::start_for_java();
        Ok(())
    });
}

/// The next record as its level's digit and its text, or null.
#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_Native_takeLog<'a>(env: EnvUnowned<'a>, _: JClass) -> JString<'a> {
    with_env(env, |env| match logging::take_record() {
        Some((level, text)) => Ok(env.new_string(format!("{}{text}", level as usize))?),
        None => Ok(JString::null()),
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_Native_tagNamed(env: EnvUnowned, _: JClass, name: JString) -> jint {
    with_env(env, |env| Ok(Tag::named(&name.try_to_string(env)?)?.to_bits().into()))
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_Native_tagName<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    tag: jint,
) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(Tag::from_bits(tag as u16).name())?))
}

/// The name of the GPU with this ordinal, or null past the last one.
#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_Native_describeGpu<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    ordinal: jint,
    facts: JLongArray,
) -> JString<'a> {
    with_env(env, |env| match lazyfree::devices()?.get(ordinal as usize) {
        Some(info) => describe(env, info, &facts),
        None => Ok(JString::null()),
    })
}

fn describe<'a>(
    env: &mut jni::Env<'a>,
    info: &DeviceInfo,
    facts: &JLongArray,
) -> boundary::Outcome<JString<'a>> {
    let numbers: [jlong; 4] = [
        info.total_bytes as jlong,
        info.driver_version.into(),
        info.virtual_memory.into(),
        info.stream_ordered.into(),
    ];
    facts.set_region(env, 0, &numbers)?;
    Ok(env.new_string(&info.name)?)
}
