//! The native methods that belong to no pool or cache: the log, tags and the list of GPUs.

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray, JString};
use jni::sys::{jint, jlong};
use lazyfree::{DeviceInfo, Tag};

use super::boundary::{Outcome, with_env};
use crate::logging;

/// The next record as its level's digit and its text, or null.
pub extern "system" fn take_log<'a>(env: EnvUnowned<'a>, _: JClass) -> JString<'a> {
    with_env(env, |env| match logging::take_record() {
        Some((level, text)) => Ok(env.new_string(format!("{}{text}", level as usize))?),
        None => Ok(JString::null()),
    })
}

pub extern "system" fn tag_named(env: EnvUnowned, _: JClass, name: JString) -> jint {
    with_env(env, |env| Ok(Tag::named(&name.try_to_string(env)?)?.to_bits().into()))
}

pub extern "system" fn tag_name<'a>(env: EnvUnowned<'a>, _: JClass, tag: jint) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(Tag::from_bits(tag as u16).name())?))
}

/// The name of the GPU with this ordinal, or null past the last one.
pub extern "system" fn describe_gpu<'a>(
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

pub fn describe<'a>(env: &mut jni::Env<'a>, info: &DeviceInfo, facts: &JLongArray) -> Outcome<JString<'a>> {
    let numbers: [jlong; 4] = [
        info.total_bytes as jlong,
        info.driver_version.into(),
        info.virtual_memory.into(),
        info.stream_ordered.into(),
    ];
    facts.set_region(env, 0, &numbers)?;
    Ok(env.new_string(&info.name)?)
}
