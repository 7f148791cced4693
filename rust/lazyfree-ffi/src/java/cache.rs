//! The native side of `LazyFreeCache`.

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray};
use jni::sys::{jboolean, jlong};
use lazyfree::{Block, Error, LazyFreeCache, Result};

use super::boundary::{quickly, with_env};
use super::tables::{row, rows};

/// A call holds the lock for a few nanoseconds and never blocks in it. This lock takes one atomic
/// instruction where one that can sleep takes two, and those are much of the cost of a call.
type Mutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;

struct Shared {
    /// Gone once the cache is closed and has given up its last block, so that its tables wait for no collector.
    cache: Option<LazyFreeCache>,
    closed: bool,
}

#[inline]
fn shared<'a>(handle: jlong) -> &'a Mutex<Shared> {
    // SAFETY: the handle came from `cacheCreate`, and Java disposes of it only when no call can follow.
    unsafe { &*(handle as *const Mutex<Shared>) }
}

#[inline]
fn open<T>(handle: jlong, work: impl FnOnce(&mut LazyFreeCache) -> T) -> Result<T> {
    match &mut *shared(handle).lock() {
        Shared { cache: Some(cache), closed: false } => Ok(work(cache)),
        _ => Err(closed()),
    }
}

#[cold]
fn closed() -> Error {
    Error::InvalidState("the cache is closed".to_owned())
}

/// Returns a block's address, or 0, and stores its size in `size[0]`.
#[inline]
fn deliver(env: EnvUnowned, size: &JLongArray, find: impl FnOnce() -> Result<Option<Block>>) -> jlong {
    let raw = env.as_raw();
    let Some(block) = quickly(env, find) else { return 0 };
    // SAFETY: `raw` is this thread's environment, with no exception pending since a block was found,
    // and the JVM checks the array's bounds. jni's own wrapper would cost more than the lookup.
    unsafe { ((**raw).v1_1.SetLongArrayRegion)(raw, size.as_raw(), 0, 1, &(block.size as jlong)) };
    block.address as jlong
}

pub extern "system" fn create(env: EnvUnowned, _: JClass, max_bytes: jlong) -> jlong {
    let create = || Mutex::new(Shared { cache: Some(LazyFreeCache::new(max_bytes as u64)), closed: false });
    quickly(env, || Ok(Box::into_raw(Box::new(create())) as jlong))
}

/// # Safety
/// The handle came from `create`, and is not used again.
pub unsafe fn dispose(handle: jlong) {
    // SAFETY: the caller's condition.
    drop(unsafe { Box::from_raw(handle as *mut Mutex<Shared>) });
}

/// Returns whether the cache is now over its budget.
pub extern "system" fn add(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    size: jlong,
) -> jboolean {
    quickly(env, || {
        open(handle, |cache| cache.add(address as u64, size as u64).map(|()| cache.is_over_budget()))?
    })
}

pub extern "system" fn take_exact(env: EnvUnowned, _: JClass, handle: jlong, size: jlong) -> jlong {
    quickly(env, || open(handle, |cache| cache.take_exact(size as u64).unwrap_or(0) as jlong))
}

pub extern "system" fn take_at_least(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    least: jlong,
    size: JLongArray,
) -> jlong {
    deliver(env, &size, || open(handle, |cache| cache.take_at_least(least as u64)))
}

/// A negative size matches any.
pub extern "system" fn remove(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    size: jlong,
) -> jboolean {
    let matches = |cache: &LazyFreeCache| size < 0 || cache.size_of(address as u64) == Some(size as u64);
    quickly(env, || open(handle, |cache| matches(cache) && cache.remove(address as u64).is_some()))
}

/// Works on a closed cache too, which is how closing empties it.
pub extern "system" fn evict(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    only_excess: jboolean,
    size: JLongArray,
) -> jlong {
    let evict = if only_excess { LazyFreeCache::evict_excess } else { LazyFreeCache::evict_oldest };
    deliver(env, &size, || {
        let mut shared = shared(handle).lock();
        let block = shared.cache.as_mut().and_then(evict);
        if block.is_none() && shared.closed && !only_excess {
            shared.cache = None;
        }
        Ok(block)
    })
}

pub extern "system" fn close(_: EnvUnowned, _: JClass, handle: jlong) {
    shared(handle).lock().closed = true;
}

pub extern "system" fn blocks<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JLongArray<'a> {
    with_env(env, |env| {
        let blocks: Vec<_> = open(handle, |cache| cache.blocks().collect())?;
        Ok(rows(env, &blocks)?)
    })
}

pub extern "system" fn stats<'a>(env: EnvUnowned<'a>, _: JClass, handle: jlong) -> JLongArray<'a> {
    with_env(env, |env| Ok(row(env, &open(handle, |cache| cache.stats())?)?))
}
