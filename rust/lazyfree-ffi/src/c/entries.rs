//! This copy's entries in a pool's [table](super::table). Each converts its arguments, and calls the pool.

use std::ffi::{c_char, c_void};
use std::path::Path;

use lazyfree::{Error, KernelHeap, Pool, Request, Stream, Tag};

use super::arguments::{self, Output, null, optional_text, write_stats, write_text};
use super::pool::CPool;
use super::spill::{Callback, Function, Goal, Wanted};
use super::status::{Failure, Outcome, Status, guard};
use super::table::Table;

/// # Safety
/// `pool` is the pool in whose table the calling entry was found.
unsafe fn enter<E: Into<Failure>>(pool: *const Table, work: impl FnOnce(&CPool) -> Result<(), E>) -> Status {
    // SAFETY: only a `CPool` has this copy's entries, and the table is its first field.
    guard(|| work(unsafe { &*pool.cast::<CPool>() }).map_err(Into::into))
}

fn known_tag(pool: &CPool, number: u32) -> lazyfree::Result<Tag> {
    pool.tag(number).ok_or_else(|| {
        Error::InvalidArgument(format!("{number} is not a tag that lazyfree_tag_named gave for this pool"))
    })
}

pub unsafe extern "C" fn require_open(pool: *const Table) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, CPool::require_open) }
}

pub unsafe extern "C" fn close(pool: *const Table) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, CPool::close) }
}

/// The whole of an allocation, for those that are not [warm](super::warm).
#[inline(never)]
pub unsafe extern "C" fn allocate(
    pool: *const Table,
    block: *mut *mut c_void,
    bytes: usize,
    stream: *mut c_void,
    tag: u32,
) -> Status {
    // SAFETY: the table's contract, and the header's for the output and the stream.
    unsafe {
        enter(pool, |it| -> Outcome {
            let (block, stream) = (Output::new(block, "block")?, arguments::stream(stream)?);
            let wanted = Wanted { bytes: bytes as u64, stream, tag: known_tag(it, tag)?, goal: Goal::Block };
            block.set(it.allocate(wanted)? as *mut c_void);
            Ok(())
        })
    }
}

#[inline(never)]
pub unsafe extern "C" fn free(pool: *const Table, block: *mut c_void, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe {
        enter(pool, |it| it.free(block as u64, |pool| pool.free_on(block as u64, arguments::stream(stream)?)))
    }
}

#[inline(never)]
pub unsafe extern "C" fn free_as_allocated(pool: *const Table, block: *mut c_void) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.free(block as u64, |pool| pool.free(block as u64))) }
}

pub unsafe extern "C" fn stream_register(pool: *const Table, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.while_open(|pool| pool.register_handle(arguments::stream(stream)?))) }
}

pub unsafe extern "C" fn stream_unregister(pool: *const Table, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.give_back(|pool| pool.unregister(arguments::stream(stream)?))) }
}

pub unsafe extern "C" fn trim(pool: *const Table, released_bytes: *mut u64) -> Status {
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| -> Outcome {
            let released = it.while_open(Pool::trim)?;
            if !released_bytes.is_null() {
                released_bytes.write_unaligned(released);
            }
            Ok(())
        })
    }
}

pub unsafe extern "C" fn stats(pool: *const Table, stats: *mut c_void, size: usize) -> Status {
    const FIRST_FIELDS: usize = 12;
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| {
            it.require_open()?;
            let now = it.while_open(|pool| Ok(pool.stats()))?;
            let bytes = [now.live_bytes, now.reserved_bytes, now.peak_live_bytes, now.peak_reserved_bytes];
            let traffic = [now.allocations, now.frees, now.reuses, now.driver_calls];
            let trouble = [now.remaps, now.out_of_memory_errors, now.double_frees, now.invalid_frees];
            let later = [now.failures, now.host_bytes, now.peak_host_bytes];
            write_stats(stats, size, FIRST_FIELDS, &[&bytes[..], &traffic, &trouble, &later].concat())
        })
    }
}

pub unsafe extern "C" fn largest_block(pool: *const Table, bytes: *mut u64) -> Status {
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| {
            let bytes = Output::new(bytes, "bytes")?;
            it.while_open(Pool::largest_block).map(|largest| bytes.set(largest))
        })
    }
}

pub unsafe extern "C" fn dump(
    pool: *const Table,
    path: *const c_char,
    written: *mut c_char,
    written_size: usize,
) -> Status {
    // SAFETY: the table's contract, and the header's for the path and the output.
    unsafe {
        enter(pool, |it| -> Outcome {
            let path = optional_text(path, "path")?.map(Path::new);
            if written.is_null() && written_size > 0 {
                return Err(null("written").into());
            }
            let file = it.while_open(|pool| pool.dump(path))?;
            write_text(written, written_size, &file.to_string_lossy());
            Ok(())
        })
    }
}

pub unsafe extern "C" fn growable_create(
    pool: *const Table,
    buffer: *mut *mut c_void,
    max_bytes: usize,
    stream: *mut c_void,
    tag: u32,
) -> Status {
    // SAFETY: the table's contract, and the header's for the output and the stream.
    unsafe {
        enter(pool, |it| {
            let (buffer, stream) = (Output::new(buffer, "buffer")?, arguments::stream(stream)?);
            let request = Request::new(max_bytes as u64).on(stream).tagged(known_tag(it, tag)?);
            it.while_open(|pool| pool.create_growable(request))
                .map(|address| buffer.set(address as *mut c_void))
        })
    }
}

pub unsafe extern "C" fn growable_resize(
    pool: *const Table,
    buffer: *mut c_void,
    bytes: usize,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.resize(buffer as u64, bytes as u64, arguments::stream(stream)?)) }
}

pub unsafe extern "C" fn growable_close(
    pool: *const Table,
    buffer: *mut c_void,
    stream: *mut c_void,
) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe {
        enter(pool, |it| match buffer as u64 {
            0 => Ok(()),
            address => it.free(address, |pool| pool.close_growable(address, arguments::stream(stream)?)),
        })
    }
}

pub unsafe extern "C" fn sleep(pool: *const Table) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.while_guarded(Pool::sleep)) }
}

pub unsafe extern "C" fn wake(pool: *const Table) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.while_guarded(Pool::wake)) }
}

pub unsafe extern "C" fn heap_create(pool: *const Table, heap: *mut u64, bytes: usize) -> Status {
    // SAFETY: the table's contract, and the header's for the output.
    unsafe {
        enter(pool, |it| -> Outcome {
            let (heap, tag) = (Output::new(heap, "heap")?, KernelHeap::tag_for(bytes as u64)?);
            let address = it.allocate(Wanted {
                bytes: bytes as u64,
                stream: Stream::DEFAULT,
                tag,
                goal: Goal::GuardedBlock,
            })?;
            let prepared = it.while_open(|pool| KernelHeap::at(pool, address)?.prepare());
            // If the free fails too, the first error is the one that explains it.
            prepared.inspect_err(|_| drop(it.free(address, |pool| pool.free_guarded(address))))?;
            heap.set(address);
            Ok(())
        })
    }
}

pub unsafe extern "C" fn heap_stats(
    pool: *const Table,
    heap: u64,
    stats: *mut c_void,
    size: usize,
) -> Status {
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

pub unsafe extern "C" fn heap_close(pool: *const Table, heap: u64) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.free(heap, |pool| KernelHeap::at(pool, heap)?.close())) }
}

pub unsafe extern "C" fn use_on(pool: *const Table, block: *mut c_void, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the stream.
    unsafe { enter(pool, |it| it.while_in_use(|pool| pool.use_on(block as u64, arguments::stream(stream)?))) }
}

pub unsafe extern "C" fn tag_named(pool: *const Table, tag: *mut u32, name: *const c_char) -> Status {
    // SAFETY: the table's contract, and the header's for the output and the name.
    unsafe {
        enter(pool, |it| {
            let tag = Output::new(tag, "tag")?;
            let name = optional_text(name, "name")?.ok_or_else(|| null("name"))?;
            it.tag_named(name).map(|number| tag.set(number))
        })
    }
}

pub unsafe extern "C" fn capture_begin(
    pool: *const Table,
    scope: *mut u64,
    streams: *const *mut c_void,
    count: usize,
) -> Status {
    // SAFETY: the table's contract, and the header's for the output and the streams.
    unsafe {
        enter(pool, |it| {
            let (scope, streams) = (Output::new(scope, "scope")?, arguments::streams(streams, count)?);
            it.while_open(|pool| it.scopes().begin(pool, &streams)).map(|number| scope.set(number))
        })
    }
}

pub unsafe extern "C" fn capture_share(pool: *const Table, scope: *mut u64, stream: *mut c_void) -> Status {
    // SAFETY: the table's contract, and the header's for the scope and the stream. The output is not null.
    unsafe {
        enter(pool, |it| {
            let (output, stream) = (Output::new(scope, "scope")?, arguments::stream(stream)?);
            let known = scope.read_unaligned();
            it.while_open(|pool| it.scopes().share(pool, known, stream)).map(|number| output.set(number))
        })
    }
}

pub unsafe extern "C" fn capture_end(pool: *const Table, scope: u64) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.give_back(|pool| it.scopes().end(pool, scope))) }
}

pub unsafe extern "C" fn capture_release(pool: *const Table, scope: u64) -> Status {
    // SAFETY: the table's contract.
    unsafe { enter(pool, |it| it.give_back(|pool| it.scopes().release(pool, scope))) }
}

pub unsafe extern "C" fn handler_add(
    pool: *const Table,
    handler: Option<Function>,
    context: *mut c_void,
) -> Status {
    // SAFETY: the table's contract, and the header's for the handler.
    unsafe {
        enter(pool, |it| {
            it.add_spill_handler(Callback::new(handler.ok_or_else(|| null("handler"))?, context))
        })
    }
}

pub unsafe extern "C" fn handler_remove(
    pool: *const Table,
    handler: Option<Function>,
    context: *mut c_void,
) -> Status {
    // SAFETY: the table's contract. The callback is only compared.
    unsafe {
        enter(pool, |it| {
            let handler = handler.ok_or_else(|| null("handler"));
            handler.map(|handler| it.remove_spill_handler(Callback::new(handler, context)))
        })
    }
}
