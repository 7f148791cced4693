//! The native side of `KernelHeap`. Java allocates and frees the block itself, so that spill handlers
//! and debug mode see it.

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray, JString};
use jni::sys::jlong;
use lazyfree::KernelHeap;

use super::boundary::{long_array, quickly, with_env};
use super::pool::pool;

#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_KernelHeap_headerText<'a>(env: EnvUnowned<'a>, _: JClass) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(include_str!("../../include/lazyfree.cuh"))?))
}

/// Checks the size, and gives the name of the tag to allocate with.
#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_KernelHeap_tagFor<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    bytes: jlong,
) -> JString<'a> {
    with_env(env, |env| Ok(env.new_string(KernelHeap::tag_for(bytes as u64)?.name())?))
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_KernelHeap_prepare(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    heap: jlong,
) {
    quickly(env, || KernelHeap::at(pool(handle), heap as u64)?.prepare());
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_KernelHeap_counters<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    handle: jlong,
    heap: jlong,
) -> JLongArray<'a> {
    with_env(env, |env| {
        let it = KernelHeap::at(pool(handle), heap as u64)?.stats()?;
        let traffic = [it.live_bytes, it.allocations, it.frees];
        let trouble = [it.failed_allocations, it.double_frees, it.invalid_frees];
        Ok(long_array(env, [traffic, trouble].as_flattened())?)
    })
}

/// Does nothing once the pool is closed, which has freed the heap.
#[unsafe(no_mangle)]
extern "system" fn Java_io_lazyfree_KernelHeap_followKernels(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    heap: jlong,
) {
    quickly(env, || match KernelHeap::at(pool(handle), heap as u64).and_then(|heap| heap.follow_kernels()) {
        Err(lazyfree::Error::Closed) => Ok(()),
        outcome => outcome,
    });
}
