//! The memory handler that cuStateVec, cuTensorNet and cuDSS take.
//!
//! Its callbacks belong to the copy of the library that filled it in, so that the `lazyfree_last_error`
//! beside that call also explains their failures.

use std::ffi::c_void;

use lazyfree::repeats;

use super::pool::CPool;
use super::status::{OK, OUT_OF_MEMORY, Status, guard, last_message};
use super::table::{Table, dispatch};

const NAME: &[u8] = b"lazyfree";

/// `lazyfree_handler`.
#[derive(Clone, Copy)]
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
}

unsafe extern "C" fn device_alloc(
    pool: *const Table,
    block: *mut *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the libraries pass back the handler's context, with an output and a stream that are valid.
    unsafe { call_back(pool, "allocate", |table| (table.allocate)(pool, block, bytes, stream)) }
}

unsafe extern "C" fn device_free(
    pool: *const Table,
    block: *mut c_void,
    _: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the libraries pass back the handler's context, with a stream that is valid.
    unsafe { call_back(pool, "free", |table| (table.free)(pool, block, stream)) }
}

/// Logs a failure, since the libraries report no more than that their allocator failed.
///
/// # Safety
/// As for [`dispatch`].
#[inline(always)]
unsafe fn call_back(pool: *const Table, verb: &str, entry: impl FnOnce(&Table) -> Status) -> Status {
    // SAFETY: the caller's condition.
    unsafe {
        let status = dispatch(pool, entry);
        if status != OK {
            log_failure(pool, verb, status);
        }
        status
    }
}

/// # Safety
/// As for [`dispatch`].
#[cold]
#[inline(never)]
unsafe fn log_failure(pool: *const Table, verb: &str, status: Status) {
    guard(|| {
        let why = last_message();
        // SAFETY: the caller's condition. A table of this copy is the first field of a `CPool`.
        let own =
            unsafe { Table::at(pool).filter(|it| it.is_of_this_copy()).map(|_| &*pool.cast::<CPool>()) };
        // This copy's pool has logged a lack of room itself.
        if own.is_none() || status != OUT_OF_MEMORY {
            let name = own.map_or_else(|| format!("the pool at {pool:p}"), |own| own.name().to_string());
            repeats::warn(&name, "memory handler", format_args!("a memory handler could not {verb}: {why}"));
        }
        Ok(())
    });
}
