//! The native side of `KernelHeap`. Java allocates and frees the block itself, so that spill handlers
//! and debug mode see it.

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray, JString};
use jni::sys::jlong;
use lazyfree::KernelHeap;

use super::boundary::{quickly, unless_closed, with_env};
use super::pool::pool;
use super::tables::row;

pub extern "system" fn header<'a>(env: EnvUnowned<'a>, _: JClass) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(lazyfree_cuh::text())?))
}

/// Checks the size, and gives the name of the tag to allocate with.
pub extern "system" fn tag<'a>(env: EnvUnowned<'a>, _: JClass, bytes: jlong) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(KernelHeap::tag_for(bytes as u64)?.name())?))
}

pub extern "system" fn prepare(env: EnvUnowned, _: JClass, handle: jlong, heap: jlong) {
    quickly(env, || KernelHeap::at(pool(handle), heap as u64)?.prepare());
}

pub extern "system" fn counters<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    handle: jlong,
    heap: jlong,
) -> JLongArray<'a> {
    with_env(env, |env| Ok(row(env, &KernelHeap::at(pool(handle), heap as u64)?.stats()?)?))
}

/// Does nothing once the pool is closed, which has freed the heap.
pub extern "system" fn follow_kernels(env: EnvUnowned, _: JClass, handle: jlong, heap: jlong) {
    unless_closed(env, || KernelHeap::at(pool(handle), heap as u64).and_then(|heap| heap.follow_kernels()));
}
