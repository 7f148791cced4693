//! The functions of `lazyfree.h`. Most only pass their arguments on to an entry of the pool's table.

use std::ffi::{c_char, c_int, c_void};

use super::arguments::Output;
use super::handler::Handler;
use super::status::{self, Status, guard};
use super::table::{Table, dispatch};
use super::{creation, options, spill};
use crate::logging;

/// Pools and handlers point into the code, and their users keep them past a `dlclose`.
fn prepare() {
    lazyfree_resident::pin();
    logging::to_stderr_if_asked();
}

#[unsafe(no_mangle)]
extern "C" fn lazyfree_last_error() -> *const c_char {
    status::last_error()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lazyfree_pool_create(
    pool: *mut *const Table,
    options: *const c_void,
    options_size: usize,
) -> Status {
    guard(|| {
        prepare();
        // SAFETY: the caller passes null or valid pointers, and the size of the options.
        let (pool, builder) = unsafe { (Output::new(pool, "pool")?, options::read(options, options_size)?) };
        pool.set(creation::create(&builder)?.pointer());
        Ok(())
    })
}

macro_rules! through_table {
    ($(fn $export:ident($($name:ident: $type:ty),*) => $entry:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $export(pool: *const Table, $($name: $type),*) -> Status {
            // SAFETY: the entry makes the same demands as the export.
            unsafe { dispatch!(pool, $entry($($name),*)) }
        }
    )*};
}

through_table! {
    fn lazyfree_pool_close() => close;
    fn lazyfree_allocate(block: *mut *mut c_void, bytes: usize, stream: *mut c_void) => allocate;
    fn lazyfree_free(block: *mut c_void, stream: *mut c_void) => free;
    fn lazyfree_pool_trim(released_bytes: *mut u64) => trim;
    fn lazyfree_pool_get_stats(stats: *mut c_void, stats_size: usize) => stats;
    fn lazyfree_heap_create(heap: *mut u64, bytes: usize) => heap_create;
    fn lazyfree_heap_get_stats(heap: u64, stats: *mut c_void, stats_size: usize) => heap_stats;
    fn lazyfree_heap_close(heap: u64) => heap_close;
    fn lazyfree_stream_register(stream: *mut c_void) => stream_register;
    fn lazyfree_stream_unregister(stream: *mut c_void) => stream_unregister;
    fn lazyfree_free_as_allocated(block: *mut c_void) => free_as_allocated;
    fn lazyfree_use_on(block: *mut c_void, stream: *mut c_void) => use_on;
    fn lazyfree_tag_named(tag: *mut u32, name: *const c_char) => tag_named;
    fn lazyfree_allocate_tagged(block: *mut *mut c_void, bytes: usize, stream: *mut c_void, tag: u32)
        => allocate_tagged;
    fn lazyfree_capture_begin(scope: *mut u64, streams: *const *mut c_void, count: usize) => capture_begin;
    fn lazyfree_capture_end(scope: u64) => capture_end;
    fn lazyfree_capture_release(scope: u64) => capture_release;
    fn lazyfree_spill_handler_add(handler: Option<spill::Function>, context: *mut c_void) => handler_add;
    fn lazyfree_spill_handler_remove(handler: Option<spill::Function>, context: *mut c_void) => handler_remove;
    fn lazyfree_pool_dump(path: *const c_char, written: *mut c_char, written_size: usize) => dump;
    fn lazyfree_pool_get_largest_block(bytes: *mut u64) => largest_block;
    fn lazyfree_capture_share(scope: *mut u64, stream: *mut c_void) => capture_share;
    fn lazyfree_growable_create(buffer: *mut *mut c_void, max_bytes: usize, stream: *mut c_void, tag: u32)
        => growable_create;
    fn lazyfree_growable_resize(buffer: *mut c_void, bytes: usize, stream: *mut c_void) => growable_resize;
    fn lazyfree_growable_close(buffer: *mut c_void, stream: *mut c_void) => growable_close;
    fn lazyfree_pool_sleep() => sleep;
    fn lazyfree_pool_wake() => wake;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lazyfree_pool_get_handler(pool: *const Table, handler: *mut Handler) -> Status {
    // SAFETY: the caller passes null or a pool.
    let status = unsafe { dispatch!(pool, require_open()) };
    if status != status::OK {
        return status;
    }
    guard(|| {
        prepare();
        // SAFETY: the caller passes null or a valid pointer.
        unsafe { Output::new(handler, "handler") }?.set(Handler::of(pool));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lazyfree_get_default_handler(device: c_int, handler: *mut Handler) -> Status {
    guard(|| {
        prepare();
        // SAFETY: the caller passes null or a valid pointer.
        let handler = unsafe { Output::new(handler, "handler") }?;
        handler.set(Handler::of(creation::device_default(device)?.pointer()));
        Ok(())
    })
}
