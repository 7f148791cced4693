//! The native side of `NativePool`.

use std::sync::Arc;

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray, JString};
use jni::sys::{jboolean, jint, jlong};
use lazyfree::{CaptureScope, Pool, Request, Shortage, Stream, Tag};

use super::boundary::{quickly, unless_closed, with_env};
use super::settings;
use super::tables::{array, row, rows};
use crate::logging;

/// Set in the tag argument of an allocation for a `DeviceBuffer`.
pub const GUARDED: jint = 1 << 16;

/// Set in the result of an allocation that has left events or log records for Java to collect.
const HAS_NEWS: jlong = 1;

#[inline]
pub fn pool<'a>(handle: jlong) -> &'a Pool {
    // SAFETY: the handle came from `poolCreate`, and Java disposes of it only when no call can follow.
    unsafe { &*(handle as *const Pool) }
}

/// A reference to the pool that may outlast the call.
pub fn shared_pool(handle: jlong) -> Arc<Pool> {
    // SAFETY: the handle is the `Arc` from `poolCreate`, and Java holds its count during the call.
    unsafe {
        Arc::increment_strong_count(handle as *const Pool);
        Arc::from_raw(handle as *const Pool)
    }
}

#[inline]
pub fn stream(bits: jlong) -> Stream {
    // SAFETY: `GpuStream` makes the same demands on its callers.
    unsafe { Stream::from_raw(bits as u64) }
}

pub extern "system" fn create(env: EnvUnowned, _: JClass, text: JString) -> jlong {
    with_env(env, |env| {
        Ok(Arc::into_raw(Arc::new(settings::read(&text.try_to_string(env)?)?.build()?)) as jlong)
    })
}

pub extern "system" fn close(env: EnvUnowned, _: JClass, handle: jlong) {
    quickly(env, || {
        pool(handle).close();
        Ok(())
    });
}

/// Returns an address or a shortage. Either may have the bit `HAS_NEWS`.
pub extern "system" fn allocate(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    size: jlong,
    on: jlong,
    tag: jint,
) -> jlong {
    quickly(env, || {
        Ok(match pool(handle).try_allocate(request(size, on, tag))? {
            Ok(address) => with_news(handle, address),
            Err(shortage) => shortage_bits(shortage),
        })
    })
}

#[inline(always)]
pub fn request(size: jlong, on: jlong, tag: jint) -> Request {
    let request = Request::new(size as u64).on(stream(on)).tagged(Tag::from_bits(tag as u16));
    if tag & GUARDED == 0 { request } else { request.guarded() }
}

#[inline(always)]
pub fn with_news(handle: jlong, address: u64) -> jlong {
    address as jlong | jlong::from(pool(handle).has_events() | logging::has_records())
}

/// As `NoRoom.java` reads them.
#[cold]
pub fn shortage_bits(shortage: Shortage) -> jlong {
    jlong::MIN | (shortage.needed_bytes as jlong) << 2 | jlong::from(shortage.injected) << 1 | HAS_NEWS
}

pub fn shortage_from_bits(bits: jlong) -> Shortage {
    Shortage { needed_bytes: ((bits & jlong::MAX) >> 2) as u64, injected: bits >> 1 & 1 != 0 }
}

pub extern "system" fn try_reuse(env: EnvUnowned, _: JClass, handle: jlong, size: jlong) -> jlong {
    quickly(env, || Ok(pool(handle).try_reuse(Request::new(size as u64))?.unwrap_or(0) as jlong))
}

/// Like the other frees, returns whether there are log records for Java to collect.
pub extern "system" fn free(env: EnvUnowned, _: JClass, handle: jlong, address: jlong) -> jboolean {
    quickly(env, || pool(handle).free(address as u64).map(|()| logging::has_records()))
}

pub extern "system" fn free_on(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    on: jlong,
) -> jboolean {
    quickly(env, || pool(handle).free_on(address as u64, stream(on)).map(|()| logging::has_records()))
}

pub extern "system" fn free_guarded(env: EnvUnowned, _: JClass, handle: jlong, address: jlong) -> jboolean {
    quickly(env, || pool(handle).free_guarded(address as u64).map(|()| logging::has_records()))
}

/// Returns the number of a graph's watch, or 0, shifted above the bit `HAS_NEWS`.
pub extern "system" fn free_and_watch(env: EnvUnowned, _: JClass, handle: jlong, address: jlong) -> jlong {
    quickly(env, || {
        let watch = pool(handle).free_guarded_and_watch(address as u64)?.unwrap_or(0);
        Ok((watch as jlong) << 1 | jlong::from(logging::has_records()))
    })
}

pub extern "system" fn open_watches<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JLongArray<'a> {
    with_env(env, |env| Ok(array(env, pool(handle).open_watches())?))
}

pub extern "system" fn fits_in_scratch(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    size: jlong,
    on: jlong,
) -> jboolean {
    quickly(env, || pool(handle).fits_in_scratch(size as u64, stream(on)))
}

/// The start and the end of each page, or else of each range that is occupied.
pub extern "system" fn layout<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    handle: jlong,
    pages: jboolean,
) -> JLongArray<'a> {
    with_env(env, |env| {
        let ranges = if pages { pool(handle).pages() } else { pool(handle).occupied() };
        Ok(array(env, ranges.into_iter().flat_map(|range| [range.start, range.end]))?)
    })
}

pub extern "system" fn capacity(_: EnvUnowned, _: JClass, handle: jlong) -> jlong {
    pool(handle).capacity().min(jlong::MAX as u64) as jlong
}

pub extern "system" fn size_of(env: EnvUnowned, _: JClass, handle: jlong, address: jlong) -> jlong {
    quickly(env, || Ok(pool(handle).size_of(address as u64)? as jlong))
}

pub extern "system" fn use_on(env: EnvUnowned, _: JClass, handle: jlong, address: jlong, on: jlong) {
    quickly(env, || pool(handle).use_on(address as u64, stream(on)));
}

pub extern "system" fn is_held(env: EnvUnowned, _: JClass, handle: jlong, address: jlong) -> jboolean {
    quickly(env, || pool(handle).is_held(address as u64))
}

pub extern "system" fn register(env: EnvUnowned, _: JClass, handle: jlong, raw: jlong) -> jlong {
    quickly(env, || Ok(pool(handle).register(stream(raw))?.to_bits() as jlong))
}

pub extern "system" fn unregister(env: EnvUnowned, _: JClass, handle: jlong, token: jlong) {
    unless_closed(env, || pool(handle).unregister(stream(token)));
}

pub extern "system" fn mount(_: EnvUnowned, _: JClass, thread: jlong) {
    lazyfree::sync::Caller::mount(thread as u64);
}

pub extern "system" fn begin_capture(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    streams: JLongArray,
) -> jlong {
    with_env(env, |env| {
        let mut tokens = vec![0; streams.len(env)?];
        streams.get_region(env, 0, &mut tokens)?;
        let scope = pool(handle).begin_capture(&tokens.into_iter().map(stream).collect::<Vec<_>>())?;
        Ok(Box::into_raw(Box::new(scope)) as jlong)
    })
}

pub extern "system" fn end_capture(env: EnvUnowned, _: JClass, handle: jlong, scope: jlong) {
    // SAFETY: the scope came from `beginCapture`, and Java's lock keeps `releaseCapture` away.
    let scope = unsafe { &*(scope as *const CaptureScope) };
    quickly(env, || {
        pool(handle).end_capture(scope);
        Ok(())
    });
}

pub extern "system" fn release_capture(env: EnvUnowned, _: JClass, handle: jlong, scope: jlong) {
    // SAFETY: the scope came from `beginCapture`, and Java forgets it with this call.
    let scope = unsafe { Box::from_raw(scope as *mut CaptureScope) };
    quickly(env, || {
        pool(handle).release_capture(&scope);
        Ok(())
    });
}

pub extern "system" fn trim(env: EnvUnowned, _: JClass, handle: jlong) -> jlong {
    quickly(env, || Ok(pool(handle).trim()? as jlong))
}

pub extern "system" fn tick(env: EnvUnowned, _: JClass, handle: jlong) {
    quickly(env, || pool(handle).tick());
}

pub extern "system" fn inject_out_of_memory(_: EnvUnowned, _: JClass, handle: jlong, count: jint) {
    pool(handle).inject_out_of_memory(count as u32);
}

pub extern "system" fn limit(_: EnvUnowned, _: JClass, handle: jlong) -> jlong {
    pool(handle).limit().map_or(jlong::MAX, |limit| limit as jlong)
}

pub extern "system" fn device_free_bytes(env: EnvUnowned, _: JClass, handle: jlong) -> jlong {
    quickly(env, || Ok(pool(handle).device_free_bytes()? as jlong))
}

pub extern "system" fn stats<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JLongArray<'a> {
    with_env(env, |env| Ok(row(env, &pool(handle).stats())?))
}

pub extern "system" fn live_by_tag<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JLongArray<'a> {
    with_env(env, |env| Ok(rows(env, &pool(handle).live_by_tag())?))
}

/// The next growth or remap, or null.
pub extern "system" fn take_event<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JLongArray<'a> {
    with_env(env, |env| match pool(handle).take_event() {
        Some(event) => Ok(row(env, &event)?),
        None => Ok(JLongArray::null()),
    })
}
