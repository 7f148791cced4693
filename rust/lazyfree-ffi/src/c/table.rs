//! What every `lazyfree_pool` begins with: C functions that lead into the copy of the library that made it.
//!
//! The layout is a contract between releases, which `tests/c/two_copies.c` holds still. Entries are
//! only ever appended, with a higher version; a caller of such an entry must check the version first.

use std::ffi::{CStr, c_char, c_void};

use lazyfree::Error;

use super::arguments::null;
use super::spill::Function;
use super::status::{self, Failure, OK, Status, guard};
use super::{entries, warm};

const MAGIC: u64 = u64::from_le_bytes(*b"lazyfree");
const VERSION: u64 = 5;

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
    pub free_as_allocated: unsafe extern "C" fn(*const Table, *mut c_void) -> Status,
    pub use_on: unsafe extern "C" fn(*const Table, *mut c_void, *mut c_void) -> Status,
    pub tag_named: unsafe extern "C" fn(*const Table, *mut u32, *const c_char) -> Status,
    pub allocate_tagged:
        unsafe extern "C" fn(*const Table, *mut *mut c_void, usize, *mut c_void, u32) -> Status,
    pub capture_begin: unsafe extern "C" fn(*const Table, *mut u64, *const *mut c_void, usize) -> Status,
    pub capture_end: unsafe extern "C" fn(*const Table, u64) -> Status,
    pub capture_release: unsafe extern "C" fn(*const Table, u64) -> Status,
    pub handler_add: unsafe extern "C" fn(*const Table, Option<Function>, *mut c_void) -> Status,
    pub handler_remove: unsafe extern "C" fn(*const Table, Option<Function>, *mut c_void) -> Status,
}

/// A table of version 3 or later.
#[repr(C)]
pub struct ThirdTable {
    second: SecondTable,
    pub dump: unsafe extern "C" fn(*const Table, *const c_char, *mut c_char, usize) -> Status,
}

/// A table of version 4 or later.
#[repr(C)]
pub struct FourthTable {
    third: ThirdTable,
    pub largest_block: unsafe extern "C" fn(*const Table, *mut u64) -> Status,
    pub capture_share: unsafe extern "C" fn(*const Table, *mut u64, *mut c_void) -> Status,
}

/// A table of version 5 or later.
#[repr(C)]
pub struct FifthTable {
    fourth: FourthTable,
    pub growable_create:
        unsafe extern "C" fn(*const Table, *mut *mut c_void, usize, *mut c_void, u32) -> Status,
    pub growable_resize: unsafe extern "C" fn(*const Table, *mut c_void, usize, *mut c_void) -> Status,
    pub growable_close: unsafe extern "C" fn(*const Table, *mut c_void, *mut c_void) -> Status,
    pub sleep: unsafe extern "C" fn(*const Table) -> Status,
    pub wake: unsafe extern "C" fn(*const Table) -> Status,
}

/// The type of a table that has more entries than the first release's.
pub trait LaterTable {
    const SINCE: u64;
}

impl LaterTable for SecondTable {
    const SINCE: u64 = 2;
}

impl LaterTable for ThirdTable {
    const SINCE: u64 = 3;
}

impl LaterTable for FourthTable {
    const SINCE: u64 = 4;
}

impl LaterTable for FifthTable {
    const SINCE: u64 = 5;
}

impl Table {
    /// # Safety
    /// As for [`dispatch`].
    #[inline(always)]
    pub unsafe fn at<'a>(pool: *const Self) -> Option<&'a Self> {
        // SAFETY: the caller's condition. A pool of any release has these entries, never changes them, and is
        // never freed.
        unsafe {
            (!pool.is_null() && pool.is_aligned() && pool.cast::<u64>().read() == MAGIC).then(|| &*pool)
        }
    }

    /// Whether the table begins a `CPool`. Each copy of the library has its own function at its own address.
    pub fn is_of_this_copy(&self) -> bool {
        std::ptr::fn_addr_eq(self.last_error, FIRST.last_error)
    }
}

/// `build.rs` keeps this code loaded, and keeps the dynamic linker from swapping in another copy's.
pub const OF_THIS_COPY: FifthTable = FifthTable {
    fourth: FOURTH,
    growable_create: entries::growable_create,
    growable_resize: entries::growable_resize,
    growable_close: entries::growable_close,
    sleep: entries::sleep,
    wake: entries::wake,
};

const FOURTH: FourthTable = FourthTable {
    third: THIRD,
    largest_block: entries::largest_block,
    capture_share: entries::capture_share,
};

const THIRD: ThirdTable = ThirdTable { second: SECOND, dump: entries::dump };

const SECOND: SecondTable = SecondTable {
    first: FIRST,
    stream_register: entries::stream_register,
    stream_unregister: entries::stream_unregister,
    free_as_allocated: warm::free_as_allocated,
    use_on: entries::use_on,
    tag_named: entries::tag_named,
    allocate_tagged: warm::allocate_tagged,
    capture_begin: entries::capture_begin,
    capture_end: entries::capture_end,
    capture_release: entries::capture_release,
    handler_add: entries::handler_add,
    handler_remove: entries::handler_remove,
};

const FIRST: Table = Table {
    magic: MAGIC,
    version: VERSION,
    last_error: status::last_error,
    require_open: entries::require_open,
    close: entries::close,
    allocate: warm::allocate,
    free: warm::free,
    trim: entries::trim,
    stats: entries::stats,
    heap_create: entries::heap_create,
    heap_stats: entries::heap_stats,
    heap_close: entries::heap_close,
};

/// Calls an entry of any copy's pool, and fetches the message from that copy if it fails. Only a failure does
/// anything that could panic, so a warm call passes through with next to no frame.
///
/// # Safety
/// `pool` is null, a pool, or at least eight readable bytes that do not start like one.
#[inline(always)]
pub unsafe fn dispatch(pool: *const Table, entry: impl FnOnce(&Table) -> Status) -> Status {
    // SAFETY: the caller's condition.
    let Some(table) = (unsafe { Table::at(pool) }) else { return not_a_pool(pool) };
    match entry(table) {
        OK => OK,
        status => relay(table, status),
    }
}

/// Like `dispatch`, for an entry that the first release did not have.
///
/// # Safety
/// As for `dispatch`.
#[inline(always)]
pub unsafe fn dispatch_later<T: LaterTable>(pool: *const Table, entry: impl FnOnce(&T) -> Status) -> Status {
    let mut is_old = false;
    // SAFETY: the caller's condition, and the version says which entries follow.
    let status = unsafe {
        dispatch(pool, |table| {
            is_old = table.version < T::SINCE;
            if is_old { OK } else { entry(&*pool.cast()) }
        })
    };
    if is_old { too_old() } else { status }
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

#[cold]
#[inline(never)]
extern "C" fn relay(table: &Table, status: Status) -> Status {
    // SAFETY: the entry gives a terminated string, which lasts until this thread's next call.
    guard(|| Err(Failure::reported(status, unsafe { CStr::from_ptr((table.last_error)()) })))
}
