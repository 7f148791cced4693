//! What a pool tells Java about a lack of room: the report, its record, and dumps.

use std::path::Path;

use jni::objects::{JClass, JObject, JString};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned};
use lazyfree::{Failure, Shortage, Verdict};

use super::boundary::{Outcome, exception, with_env};
use super::pool::{pool, request};

/// Returns the exception that reports a shortage, without throwing it.
pub extern "system" fn explain<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    handle: jlong,
    size: jlong,
    needed: jlong,
    injected: jboolean,
) -> JObject<'a> {
    with_env(env, |env| {
        let error = pool(handle).explain(size as u64, Shortage { needed_bytes: needed as u64, injected });
        Ok(exception(env, &error.into())?)
    })
}

/// Takes back what `explain` said, once it is known to reach the caller. Returns the dump's file, or null.
pub extern "system" fn fail<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    handle: jlong,
    size: jlong,
    on: jlong,
    tag: jint,
    verdict: JString,
    live: jlong,
    idle: jlong,
    device_free: jlong,
    budget: JString,
    message: JString,
) -> JString<'a> {
    with_env(env, |env| {
        let request = request(size, on, tag);
        let (budget, message) = (unless_null(env, &budget)?, message.try_to_string(env)?);
        let failure = Failure {
            verdict: match verdict.try_to_string(env)?.as_str() {
                "DEVICE_TAKEN" => Verdict::DeviceTaken,
                "PAGES_PINNED" => Verdict::PagesPinned,
                "INJECTED" => Verdict::Injected,
                _ => Verdict::LimitReached,
            },
            live_bytes: live as u64,
            idle_bytes: idle as u64,
            device_free_bytes: device_free as u64,
            budget: budget.as_deref(),
            message: &message,
        };
        match pool(handle).fail_as_explained(request, &failure) {
            Some(dump) => Ok(env.new_string(dump.to_string_lossy())?),
            None => Ok(JString::null()),
        }
    })
}

pub extern "system" fn dump<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong, file: JString) -> JString<'a> {
    with_env(env, |env| {
        let written = pool(handle).dump(unless_null(env, &file)?.as_deref().map(Path::new))?;
        Ok(env.new_string(written.to_string_lossy())?)
    })
}

pub extern "system" fn name<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(pool(handle).name())?))
}

fn unless_null(env: &Env, text: &JString) -> Outcome<Option<String>> {
    Ok((!text.is_null()).then(|| text.try_to_string(env)).transpose()?)
}
