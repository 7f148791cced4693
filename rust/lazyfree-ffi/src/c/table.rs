//! What every `lazyfree_pool` begins with: C functions that lead into the copy of the library that made it.
//!
//! The layout is a contract between releases, which `tests/c/two_copies.c` holds still. Entries are
//! only ever appended, with a higher version; a caller of such an entry must check the version first.

use std::ffi::{CStr, c_char, c_void};

use lazyfree::{Error, KernelHeap, Request};

use super::arguments::{self, Output, null, write_stats};
use super::pool::CPool;
use super::status::{self, Failure, OK, Outcome, Status, guard};

const MAGIC: u64 = u64::from_le_bytes(*b"lazyfree");
const VERSION: u64 = 2;

/// Apart from `last_error`, an entry takes the pool that it was found in.
#[repr(C)]
pub struct Table {
    magic: u64,
    version: u64,
    /// The message for this thread's latest failure in one of the other entries.
    last_error: unsafe extern "C" fn() -> *const c_char,
    pub require_open: unsafe extern "C" fn(*const Self) -> Status,
    pub close: unsafe extern "C" fn(*const Self) -> Status,
    pub allocate: unsafe extern "C" fn(*const Self, *mut *mut c_void, usize, *mut c_void) -> Status,
    pub free: unsafe extern "C" fn(*const Self, *mut c_void, *mut c_void) -> Status,
    pub trim: unsafe extern "C" fn(*const Self, *mut u64) -> Status,
    pub stats: unsafe extern "C" fn(*const Self, *mut c_void, usize) -> Status,
    pub heap_create: unsafe extern "C" fn(*const Self, *mut u64, usize) -> Status,
    pub heap_stats: unsafe extern "C" fn(*const Self, u64, *mut c_void, usize) -> Status,
    pub heap_close: unsafe extern "C" fn(*const Self, u64) -> Status,
}

/// A table of version 2 or later.
#[repr(C)]
pub struct SecondTable {
    first: Table,
    pub stream_register: unsafe extern "C" fn(*const Table, *mut c_void) -> Status,
    pub stream_unregister: unsafe extern "C" fn(*const Table, *mut c_void) -> Status,
}

/// `build.rs` keeps this code loaded, and keeps the dynamic linker from swapping in another copy's.
pub const OF_THIS_COPY: SecondTable = SecondTable { first: FIRST, stream_register, stream_unregister };

const FIRST: Table = Table {
    magic: MAGIC,
    version: VERSION,
    last_error: status::last_error,
    require_open,
    close,
    allocate,
    free,
    trim,
    stats,
    heap_create,
    heap_stats,
    heap_close,
};

/// Calls an entry of any copy's pool, and fetches the message from that copy if it fails.
///
/// # Safety
/// `pool` is null, a pool, or at least eight readable bytes that do not start like one.
#[inline]
pub unsafe fn dispatch(pool: *const Table, entry: impl FnOnce(&Table) -> Status) -> Outcome {
    if pool.is_null() {
        return Err(null("pool").into());
    }
    // SAFETY: the caller's condition.
    if !pool.is_aligned() || unsafe { pool.cast::<u64>().read() } != MAGIC {
        return Err(Error::InvalidArgument(format!("{pool:p} is not a lazyfree_pool")).into());
    }
    // SAFETY: a pool of any release has these entries, never changes them, and is never freed.
    let table = unsafe { &*pool };
    match entry(table) {
        OK => Ok(()),
        // SAFETY: the entry gives a terminated string, which lasts until this thread's next call.
        status => Err(Failure::reported(status, unsafe { CStr::from_ptr((table.last_error)()) })),
    }
}

/// Like `dispatch`, for an entry that the first release did not have.
///
/// # Safety
/// As for `dispatch`.
pub unsafe fn dispatch_second(pool: *const Table, entry: impl FnOnce(&SecondTable) -> Status) -> Outcome {
    let mut too_old = false;
    // SAFETY: the caller's condition, and the version says which entries follow.
    unsafe {
        dispatch(pool, |table| {
            too_old = table.version < 2;
            if too_old { OK } else { entry(&*pool.cast()) }
        })
    }?;
    let why = "the pool was made by an earlier release of lazyfree, which lacks this call";
    if too_old { Err(Error::Unsupported(why.to_owned()).into()) } else { Ok(()) }
}

/// # Safety
/// `pool` is the pool in whose table the calling entry was found.
#[inline]
unsafe fn enter(pool: *const Table, work: impl FnOnce(&CPool) -> lazyfree::Result<()>) -> Status {
    // SAFETY: only a `CPool` has this copy's entries, and the table is its first field.
    guard(|| Ok(work(unsafe { &*pool.cast::<CPool>() })?))
}

unsafe extern "C" fn require_open(pool: *const Table) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, CPool::require_open) }
}

unsafe extern "C" fn close(pool: *const Table) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, CPool::close) }
}

unsafe extern "C" fn allocate(
    pool: *const Table,
    block: *mut *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the table's contract, and the header's for the output and the stream.
    unsafe {
        enter(pool, |it| {
            let block = Output::new(block, "block")?;
            let request = Request::new(bytes as u64).on(arguments::stream(stream)?).tagged(it.tag());
            block.set(it.while_open(|pool| pool.allocate_with(request))? as *mut c_void);
            Ok(())
        })
    }
}

unsafe extern "C" fn free(pool: *const Table, block: *mut c_void, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.give_back(|pool| pool.free_on(block as u64, arguments::stream(stream)?))) }
}

unsafe extern "C" fn stream_register(pool: *const Table, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.while_open(|pool| pool.register_handle(arguments::stream(stream)?))) }
}

unsafe extern "C" fn stream_unregister(pool: *const Table, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.give_back(|pool| pool.unregister(arguments::stream(stream)?))) }
}

unsafe extern "C" fn trim(pool: *const Table, released_bytes: *mut u64) -> Status {
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| {
            let released = it.while_open(|pool| pool.trim())?;
            if !released_bytes.is_null() {
                released_bytes.write_unaligned(released);
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn stats(pool: *const Table, stats: *mut c_void, size: usize) -> Status {
    const FIRST_FIELDS: usize = 12;
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| {
            it.require_open()?;
            let now = it.while_open(|pool| Ok(pool.stats()))?;
            let bytes = [now.live_bytes, now.reserved_bytes, now.peak_live_bytes, now.peak_reserved_bytes];
            let traffic = [now.allocations, now.frees, now.reuses, now.driver_calls];
            let trouble = [now.remaps, now.out_of_memory_errors, now.double_frees, now.invalid_frees];
            write_stats(stats, size, FIRST_FIELDS, [bytes, traffic, trouble].as_flattened())
        })
    }
}

unsafe extern "C" fn heap_create(pool: *const Table, heap: *mut u64, bytes: usize) -> Status {
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| {
            let heap = Output::new(heap, "heap")?;
            heap.set(it.while_open(|pool| Ok(KernelHeap::create(pool, bytes as u64)?.handle()))?);
            Ok(())
        })
    }
}

unsafe extern "C" fn heap_stats(pool: *const Table, heap: u64, stats: *mut c_void, size: usize) -> Status {
    const FIRST_FIELDS: usize = 6;
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| {
            let now = it.while_open(|pool| KernelHeap::at(pool, heap)?.stats())?;
            let traffic = [now.live_bytes, now.allocations, now.frees];
            let trouble = [now.failed_allocations, now.double_frees, now.invalid_frees];
            write_stats(stats, size, FIRST_FIELDS, [traffic, trouble].as_flattened())
        })
    }
}

unsafe extern "C" fn heap_close(pool: *const Table, heap: u64) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.give_back(|pool| KernelHeap::at(pool, heap)?.close())) }
}
