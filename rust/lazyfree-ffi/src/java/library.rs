//! The native methods for what all pools share: the log, the names of columns, tags and GPUs.

use jni::objects::{JClass, JObject, JString, JValue};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned, jni_sig};
use lazyfree::{DeviceInfo, Error, Tag, repeats};
use log::Level;

use super::boundary::{Outcome, class, methods, quickly, with_env};
use super::cleaner;
use super::pool::pool;
use super::tables::{names, row};
use crate::logging;

pub extern "system" fn start(env: EnvUnowned, _: JClass, cleaner: JClass) {
    let methods = methods![c"defineApart" c"([BZ)Ljava/lang/Class;" cleaner::define_apart,];
    // SAFETY: both are arguments of this native method, and the function has the signature beside it.
    unsafe { lazyfree_resident::register(env.as_raw(), cleaner.as_raw(), &methods) };
    quickly(env, || {
        logging::start_for_java();
        Ok(())
    });
}

/// The next record as the name of its level in Java, a space and its text, or null.
pub extern "system" fn take_log<'a>(env: EnvUnowned<'a>, _: JClass) -> JString<'a> {
    with_env(env, |env| match logging::take_record() {
        Some((Level::Warn, text)) => Ok(env.new_string(format!("WARNING {text}"))?),
        Some((level, text)) => Ok(env.new_string(format!("{level} {text}"))?),
        None => Ok(JString::null()),
    })
}

/// Returns whether Java is to log one of its own warnings. A `burst` of 0 stands for the usual one.
pub extern "system" fn admit_warning(
    env: EnvUnowned,
    _: JClass,
    pool: JString,
    kind: JString,
    burst: jint,
    text: JString,
) -> jboolean {
    with_env(env, |env| {
        let (pool, kind, text) =
            (pool.try_to_string(env)?, kind.try_to_string(env)?, text.try_to_string(env)?);
        Ok(repeats::admit(&pool, &kind, (burst > 0).then_some(burst as u32), &text, logging::warn_java))
    })
}

pub extern "system" fn is_suppressing(env: EnvUnowned, _: JClass) -> jboolean {
    quickly(env, || Ok(repeats::is_suppressing()))
}

pub extern "system" fn flush_summaries(env: EnvUnowned, _: JClass) {
    quickly(env, || {
        repeats::flush(None);
        Ok(())
    });
}

pub extern "system" fn columns<'a>(env: EnvUnowned<'a>, _: JClass, table: JString) -> JString<'a> {
    with_env(env, |env| {
        let table = table.try_to_string(env)?;
        let missing =
            || Error::InvalidState(format!("the native library has no {table}: it is from another build"));
        Ok(env.new_string(names(&table).ok_or_else(missing)?.join(","))?)
    })
}

pub extern "system" fn tag_named(env: EnvUnowned, _: JClass, name: JString) -> jint {
    with_env(env, |env| Ok(Tag::named(&name.try_to_string(env)?)?.to_bits().into()))
}

pub extern "system" fn tag_name<'a>(env: EnvUnowned<'a>, _: JClass, tag: jint) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(Tag::from_bits(tag as u16).name())?))
}

/// The GPU with this ordinal, or null past the last one.
pub extern "system" fn describe_gpu<'a>(env: EnvUnowned<'a>, _: JClass, ordinal: jint) -> JObject<'a> {
    with_env(env, |env| match lazyfree::devices()?.get(ordinal as usize) {
        Some(info) => describe(env, info),
        None => Ok(JObject::null()),
    })
}

pub extern "system" fn describe_device<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JObject<'a> {
    with_env(env, |env| describe(env, pool(handle).device()))
}

fn describe<'a>(env: &mut Env<'a>, info: &DeviceInfo) -> Outcome<JObject<'a>> {
    let (name, facts) = (env.new_string(&info.name)?, row(env, info)?);
    let arguments = [JValue::Object(&name), JValue::Object(&facts)];
    let class = class(env, "GpuInfo")?;
    Ok(env.new_object(class, jni_sig!("(Ljava/lang/String;[J)V"), &arguments)?)
}
