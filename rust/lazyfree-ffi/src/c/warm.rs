//! The table's entries that allocate and free. Each tries the pool's warm path, where no error is ever built, and
//! leaves whatever that does not serve to its namesake in [`entries`].

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use lazyfree::Request;

use super::arguments::valid_stream;
use super::entries;
use super::pool::CPool;
use super::status::{OK, Status, publish_panic};
use super::table::Table;

/// # Safety
/// `pool` is the pool in whose table the calling entry was found.
#[inline(always)]
unsafe fn warmly(
    pool: *const Table,
    warm: impl FnOnce(&CPool) -> Option<()>,
    otherwise: impl FnOnce() -> Status,
) -> Status {
    // SAFETY: only a `CPool` has this copy's entries, and the table is its first field.
    match catch_unwind(AssertUnwindSafe(|| warm(unsafe { &*pool.cast::<CPool>() }))) {
        Ok(Some(())) => OK,
        Ok(None) => otherwise(),
        Err(payload) => publish_panic(payload),
    }
}

pub unsafe extern "C" fn allocate(
    pool: *const Table,
    block: *mut *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the same demands.
    unsafe { allocate_tagged(pool, block, bytes, stream, 0) }
}

pub unsafe extern "C" fn allocate_tagged(
    pool: *const Table,
    block: *mut *mut c_void,
    bytes: usize,
    stream: *mut c_void,
    tag: u32,
) -> Status {
    // SAFETY: the table's contract, and the header's for the output and the stream.
    unsafe {
        let warm = |it: &CPool| {
            let block = std::ptr::NonNull::new(block)?;
            let request = Request::new(bytes as u64).on(valid_stream(stream)?).tagged(it.tag(tag)?);
            it.warm()?.allocate_quickly(&request).map(|address| block.write_unaligned(address as *mut c_void))
        };
        warmly(pool, warm, || entries::allocate(pool, block, bytes, stream, tag))
    }
}

pub unsafe extern "C" fn free(pool: *const Table, block: *mut c_void, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe {
        let warm = |it: &CPool| it.warm()?.free_quickly(block as u64, Some(valid_stream(stream)?));
        warmly(pool, warm, || entries::free(pool, block, stream))
    }
}

pub unsafe extern "C" fn free_as_allocated(pool: *const Table, block: *mut c_void) -> Status {
    let warm = |it: &CPool| it.warm()?.free_quickly(block as u64, None);
    // SAFETY: the table's contract.
    unsafe { warmly(pool, warm, || entries::free_as_allocated(pool, block)) }
}
