//! The table of C functions at the start of every `lazyfree_pool`, and how to call one.
//!
//! The functions lead into the copy of the library that made the pool, which may be of another release. So the
//! layout never changes, except that a release may append entries. `tests/c/two_copies.c` checks it.

use std::ffi::{CStr, c_char, c_void};
use std::mem::offset_of;

use lazyfree::Error;

use super::arguments::null;
use super::spill::Function;
use super::status::{self, Failure, OK, Status, guard};

pub const MAGIC: u64 = u64::from_le_bytes(*b"lazyfree");

/// The first entry that each version after 1 appended. Add one here when you append to a table that was released.
const APPENDED: [usize; 3] =
    [offset_of!(Table, stream_register), offset_of!(Table, dump), offset_of!(Table, largest_block)];

pub const VERSION: u64 = 1 + APPENDED.len() as u64;

/// Every entry but `last_error` takes the pool that it was found in.
///
/// The table of an earlier release is shorter. So never make a reference to a table: use [`dispatch`].
#[repr(C)]
pub struct Table {
    pub magic: u64,
    pub version: u64,
    /// The message for this thread's latest failure in one of the other entries.
    pub last_error: unsafe extern "C" fn() -> *const c_char,
    pub require_open: unsafe extern "C" fn(*const Self) -> Status,
    pub close: unsafe extern "C" fn(*const Self) -> Status,
    pub allocate: unsafe extern "C" fn(*const Self, *mut *mut c_void, usize, *mut c_void) -> Status,
    pub free: unsafe extern "C" fn(*const Self, *mut c_void, *mut c_void) -> Status,
    pub trim: unsafe extern "C" fn(*const Self, *mut u64) -> Status,
    pub stats: unsafe extern "C" fn(*const Self, *mut c_void, usize) -> Status,
    pub heap_create: unsafe extern "C" fn(*const Self, *mut u64, usize) -> Status,
    pub heap_stats: unsafe extern "C" fn(*const Self, u64, *mut c_void, usize) -> Status,
    pub heap_close: unsafe extern "C" fn(*const Self, u64) -> Status,
    pub stream_register: unsafe extern "C" fn(*const Self, *mut c_void) -> Status,
    pub stream_unregister: unsafe extern "C" fn(*const Self, *mut c_void) -> Status,
    pub free_as_allocated: unsafe extern "C" fn(*const Self, *mut c_void) -> Status,
    pub use_on: unsafe extern "C" fn(*const Self, *mut c_void, *mut c_void) -> Status,
    pub tag_named: unsafe extern "C" fn(*const Self, *mut u32, *const c_char) -> Status,
    pub allocate_tagged:
        unsafe extern "C" fn(*const Self, *mut *mut c_void, usize, *mut c_void, u32) -> Status,
    pub capture_begin: unsafe extern "C" fn(*const Self, *mut u64, *const *mut c_void, usize) -> Status,
    pub capture_end: unsafe extern "C" fn(*const Self, u64) -> Status,
    pub capture_release: unsafe extern "C" fn(*const Self, u64) -> Status,
    pub handler_add: unsafe extern "C" fn(*const Self, Option<Function>, *mut c_void) -> Status,
    pub handler_remove: unsafe extern "C" fn(*const Self, Option<Function>, *mut c_void) -> Status,
    pub dump: unsafe extern "C" fn(*const Self, *const c_char, *mut c_char, usize) -> Status,
    pub largest_block: unsafe extern "C" fn(*const Self, *mut u64) -> Status,
    pub capture_share: unsafe extern "C" fn(*const Self, *mut u64, *mut c_void) -> Status,
    pub growable_create:
        unsafe extern "C" fn(*const Self, *mut *mut c_void, usize, *mut c_void, u32) -> Status,
    pub growable_resize: unsafe extern "C" fn(*const Self, *mut c_void, usize, *mut c_void) -> Status,
    pub growable_close: unsafe extern "C" fn(*const Self, *mut c_void, *mut c_void) -> Status,
    pub sleep: unsafe extern "C" fn(*const Self) -> Status,
    pub wake: unsafe extern "C" fn(*const Self) -> Status,
}

/// The first version whose table has an entry at this offset.
const fn version_with(offset: usize) -> u64 {
    let mut later = 0;
    while later < APPENDED.len() && APPENDED[later] <= offset {
        later += 1;
    }
    1 + later as u64
}

/// `dispatch!(pool, entry(arguments))` calls an entry of any copy's pool, or fails if its table is too old to
/// have that entry. It is unsafe: the conditions are those of [`call`], and of the entry.
macro_rules! dispatch {
    ($pool:ident, $entry:ident($($argument:expr),*)) => {
        $crate::c::table::call::<{ std::mem::offset_of!($crate::c::table::Table, $entry) }>($pool, || {
            ((*$pool).$entry)($pool, $($argument),*)
        })
    };
}
pub(super) use dispatch;

/// Runs `entry` if the pool's table has an entry at `OFFSET`, and fetches the message from the pool's copy if it
/// fails. Only a failure does anything that could panic, so a warm call passes through with next to no frame.
///
/// # Safety
/// `pool` is null, a pool, or at least eight readable bytes that do not start like one.
#[inline(always)]
pub unsafe fn call<const OFFSET: usize>(pool: *const Table, entry: impl FnOnce() -> Status) -> Status {
    let needed = const { version_with(OFFSET) };
    // SAFETY: the caller's condition. The table of any release has the entries of version 1, never changes, and
    // is never freed.
    unsafe {
        if !is_pool(pool) {
            return not_a_pool(pool);
        }
        if needed > 1 && (*pool).version < needed {
            return too_old();
        }
        match entry() {
            OK => OK,
            status => relay(pool, status),
        }
    }
}

/// Whether this copy of the library made the pool. Each copy has its own `last_error` at its own address.
///
/// # Safety
/// As for [`call`].
pub unsafe fn is_of_this_copy(pool: *const Table) -> bool {
    // SAFETY: the caller's condition, and every table has this entry.
    unsafe {
        is_pool(pool) && std::ptr::fn_addr_eq((*pool).last_error, status::last_error as extern "C" fn() -> _)
    }
}

/// # Safety
/// As for [`call`].
#[inline(always)]
unsafe fn is_pool(pool: *const Table) -> bool {
    // SAFETY: the caller's condition.
    !pool.is_null() && pool.is_aligned() && unsafe { pool.cast::<u64>().read() } == MAGIC
}

#[cold]
#[inline(never)]
extern "C" fn not_a_pool(pool: *const Table) -> Status {
    guard(|| match pool.is_null() {
        true => Err(null("pool").into()),
        false => Err(Error::InvalidArgument(format!("{pool:p} is not a lazyfree_pool")).into()),
    })
}

#[cold]
#[inline(never)]
extern "C" fn too_old() -> Status {
    let why = "the pool was made by an earlier release of lazyfree, which lacks this call";
    guard(|| Err(Error::Unsupported(why.to_owned()).into()))
}

/// # Safety
/// `pool` is a pool.
#[cold]
#[inline(never)]
unsafe extern "C" fn relay(pool: *const Table, status: Status) -> Status {
    // SAFETY: every table has this entry. It gives a terminated string, which lasts until this thread's next call.
    guard(|| Err(Failure::reported(status, unsafe { CStr::from_ptr(((*pool).last_error)()) })))
}
