//! The memory handler that cuStateVec, cuTensorNet and cuDSS take.
//!
//! Its callbacks belong to the copy of the library that filled it in, so that the `lazyfree_last_error`
//! beside that call also explains their failures.

use std::collections::BTreeMap;
use std::ffi::c_void;

use lazyfree::repeats;
use parking_lot::Mutex;

use super::pool::CPool;
use super::status::{OK, OUT_OF_MEMORY, Status, guard, last_message};
use super::table::{self, Table, dispatch};

const NAME: &[u8] = b"lazyfree";

/// `lazyfree_handler`.
#[repr(C)]
pub struct Handler {
    ctx: *const Table,
    device_alloc: unsafe extern "C" fn(*const Table, *mut *mut c_void, usize, *mut c_void) -> Status,
    device_free: unsafe extern "C" fn(*const Table, *mut c_void, usize, *mut c_void) -> Status,
    name: [u8; 64],
}

// SAFETY: the one pointer is to a pool, which any thread may use and which is never freed.
unsafe impl Send for Handler {}
// SAFETY: as above.
unsafe impl Sync for Handler {}

impl Handler {
    pub(super) fn of(pool: *const Table) -> Self {
        let mut name = [0; 64];
        name[..NAME.len()].copy_from_slice(NAME);
        Self { ctx: pool, device_alloc, device_free, name }
    }

    /// The pool's handler at an address that stays valid, for Java. It is the same each time.
    pub fn kept_for(pool: &'static CPool) -> &'static Self {
        static BY_POOL: Mutex<BTreeMap<usize, &'static Handler>> = Mutex::new(BTreeMap::new());
        let pool = pool.pointer();
        BY_POOL.lock().entry(pool.addr()).or_insert_with(|| Box::leak(Box::new(Self::of(pool))))
    }
}

unsafe extern "C" fn device_alloc(
    pool: *const Table,
    block: *mut *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the libraries pass back the handler's context, with an output and a stream that are valid.
    unsafe { logged(pool, "allocate", dispatch!(pool, allocate(block, bytes, stream))) }
}

unsafe extern "C" fn device_free(
    pool: *const Table,
    block: *mut c_void,
    _: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the libraries pass back the handler's context, with a stream that is valid.
    unsafe { logged(pool, "free", dispatch!(pool, free(block, stream))) }
}

/// Logs a failure, since the libraries report no more than that their allocator failed.
///
/// # Safety
/// As for [`table::call`].
#[inline(always)]
unsafe fn logged(pool: *const Table, verb: &str, status: Status) -> Status {
    if status != OK {
        // SAFETY: the caller's condition.
        unsafe { log_failure(pool, verb, status) };
    }
    status
}

/// # Safety
/// As for [`table::call`].
#[cold]
#[inline(never)]
unsafe fn log_failure(pool: *const Table, verb: &str, status: Status) {
    guard(|| {
        let why = last_message();
        // SAFETY: the caller's condition. A table of this copy is the first field of a `CPool`.
        let own = unsafe { table::is_of_this_copy(pool).then(|| &*pool.cast::<CPool>()) };
        // This copy's pool has logged a lack of room itself.
        if own.is_none() || status != OUT_OF_MEMORY {
            let name = own.map_or_else(|| format!("the pool at {pool:p}"), |own| own.name().to_string());
            repeats::warn(&name, "memory handler", format_args!("a memory handler could not {verb}: {why}"));
        }
        Ok(())
    });
}
