//! The native side of growable buffers, sleep and overflow.

use jni::EnvUnowned;
use jni::objects::JClass;
use jni::sys::{jboolean, jint, jlong};

use super::boundary::quickly;
use super::pool::{pool, request, shortage_bits, stream, with_news};

/// Returns an address, or 0 if the overflow has no room either. Both may have the bit `HAS_NEWS`.
pub extern "system" fn allocate_on_host(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    size: jlong,
    on: jlong,
    tag: jint,
) -> jlong {
    quickly(env, || {
        Ok(with_news(handle, pool(handle).allocate_on_host(request(size, on, tag))?.unwrap_or(0)))
    })
}

pub extern "system" fn create_growable(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    max: jlong,
    on: jlong,
    tag: jint,
) -> jlong {
    quickly(env, || Ok(pool(handle).create_growable(request(max, on, tag))? as jlong))
}

/// Returns the buffer's address or a shortage, as an allocation does.
pub extern "system" fn resize(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    size: jlong,
    on: jlong,
    overflows: jboolean,
) -> jlong {
    quickly(env, || {
        let outcome = pool(handle).try_resize(address as u64, size as u64, stream(on), overflows)?;
        Ok(outcome.map_or_else(shortage_bits, |()| with_news(handle, address as u64)))
    })
}

pub extern "system" fn require_sleep(env: EnvUnowned, _: JClass, handle: jlong) {
    quickly(env, || pool(handle).require_sleep());
}

pub extern "system" fn set_asleep(env: EnvUnowned, _: JClass, handle: jlong, asleep: jboolean) {
    quickly(env, || if asleep { pool(handle).sleep() } else { pool(handle).wake() });
}

pub extern "system" fn is_asleep(env: EnvUnowned, _: JClass, handle: jlong) -> jboolean {
    quickly(env, || Ok(pool(handle).is_asleep()))
}
