//! The hooks that allocate and free. Each one that is `unsafe` needs the arguments of its entry point.

use std::collections::BTreeSet;

use lazyfree_adapter::{Code, Driver, Failure, Handle, Outcome, check};
use parking_lot::Mutex;

use crate::call::{Call, INVALID_VALUE, OUT_OF_MEMORY, SUCCESS};
use crate::callers::{self, Caller, Kind};
use crate::gpu::{ALIGNMENT, Block, Gpu};
use crate::{blocks, captures, driver_pools, gpus};

/// The driver's allocations that lazyfree holds.
static SEGMENTS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Gives a block of the pool as the first argument, or else passes the call on. The driver also gets the calls
/// that are not valid, and says why.
///
/// # Safety
/// The first argument points to an address.
unsafe fn serve(
    call: &Call,
    bytes: usize,
    allocate: impl FnOnce(&'static Gpu, &'static Caller) -> Option<Outcome<Block>>,
) -> Code {
    let caller = callers::identify(call.return_address());
    if caller.kind != Kind::Served {
        caller.announce();
        // SAFETY: the caller's condition.
        return unsafe { by_driver(call) };
    }
    let Some(gpu) = gpus::current().filter(|_| bytes != 0 && call.words[0] != 0) else {
        // SAFETY: as above.
        return unsafe { by_driver(call) };
    };
    match allocate(gpu, caller) {
        Some(Ok(block)) => {
            caller.announce();
            blocks::add(block);
            // SAFETY: the caller's condition.
            unsafe { call.set(0, block.address) };
            SUCCESS
        }
        Some(Err(Failure::OutOfMemory(_))) if gpu.limit.is_some() => OUT_OF_MEMORY,
        // Without a limit, the driver may yet have the room: the pool leaves it some headroom.
        // SAFETY: as above.
        Some(Err(_)) | None => unsafe { by_driver(call) },
    }
}

/// Has the driver allocate, and notes whether that is for a pool. The first argument points to an address.
pub unsafe fn by_driver(call: &Call) -> Code {
    let code = leave_to_driver(call);
    if code == SUCCESS && call.words[0] != 0 {
        // SAFETY: the driver has written the address.
        let address = unsafe { *(call.words[0] as *const usize) };
        match callers::identify(call.return_address()).kind {
            Kind::Lazyfree => SEGMENTS.lock().insert(address),
            // A reset may have freed a segment that was there.
            _ => SEGMENTS.lock().remove(&address),
        };
    }
    code
}

/// The pools' idle memory counts as free, so it must not make the driver refuse.
pub fn leave_to_driver(call: &Call) -> Code {
    let code = call.forward();
    if code != OUT_OF_MEMORY || callers::identify(call.return_address()).kind == Kind::Lazyfree {
        return code;
    }
    gpus::opened().iter().for_each(|gpu| gpu.pool().trim());
    call.forward()
}

/// `cuMemAlloc`.
pub unsafe fn plain(call: &Call) -> Code {
    let bytes = call.words[1];
    // SAFETY: the first argument is the output.
    unsafe { serve(call, bytes, |gpu, caller| Some(gpu.allocate_plain(caller, bytes))) }
}

/// `cuMemAllocPitch`.
pub unsafe fn pitched(call: &Call) -> Code {
    let [_, pitch_output, width, height, element_bytes, _] = call.words;
    let is_valid = pitch_output != 0 && matches!(element_bytes as u32, 4 | 8 | 16);
    let pitch = width.checked_next_multiple_of(ALIGNMENT).filter(|_| is_valid).unwrap_or(0);
    let bytes = pitch.checked_mul(height).unwrap_or(0);
    // SAFETY: the first two arguments are the outputs.
    unsafe {
        serve(call, bytes, |gpu, caller| {
            Some(gpu.allocate_plain(caller, bytes).inspect(|_| call.set(1, pitch)))
        })
    }
}

/// `cuMemAllocAsync`.
pub unsafe fn from_current_pool(call: &Call) -> Code {
    // SAFETY: the arguments are those of the entry point.
    unsafe { stream_ordered(call, call.stream(2), driver_pools::current) }
}

/// `cuMemAllocFromPoolAsync`.
pub unsafe fn from_pool(call: &Call) -> Code {
    // SAFETY: the arguments are those of the entry point.
    unsafe { stream_ordered(call, call.stream(3), |_| Some(call.words[2])) }
}

/// In a capture the driver makes a node that allocates at each launch, which no block can stand in for.
///
/// # Safety
/// The first arguments are the output and the size.
unsafe fn stream_ordered(call: &Call, stream: Handle, pool_of: impl FnOnce(&Gpu) -> Option<usize>) -> Code {
    let bytes = call.words[1];
    let allocate = |gpu, caller| {
        let pool = pool_of(gpu).filter(|&pool| driver_pools::is_ordinary(pool, gpu))?;
        let can_serve = !captures::is_capturing(stream) && gpus::has_stream(gpu, stream);
        can_serve.then(|| gpu.allocate_on(caller, bytes, pool, stream))
    };
    // SAFETY: the caller's condition.
    unsafe { serve(call, bytes, allocate) }
}

fn free_with(call: &Call, free: impl FnOnce(Block) -> Outcome<()>) -> Code {
    // A block whose free fails stays live, as it would with the driver.
    match blocks::remove(call.words[0]).map(|block| free(block).inspect_err(|_| blocks::add(block))) {
        Some(Ok(())) => SUCCESS,
        Some(Err(Failure::Driver(code))) => code,
        Some(Err(_)) => INVALID_VALUE,
        None => free_foreign(call),
    }
}

/// A block that is freed twice may have been the first of a segment, which the driver would free with all the others.
fn free_foreign(call: &Call) -> Code {
    let address = call.words[0];
    if SEGMENTS.lock().contains(&address) {
        if callers::identify(call.return_address()).kind != Kind::Lazyfree {
            return INVALID_VALUE;
        }
        SEGMENTS.lock().remove(&address);
    }
    call.forward()
}

/// `cuMemFree`.
pub fn free(call: &Call) -> Code {
    free_with(call, |block| block.gpu.free(block, gpus::peers_of(block.gpu)))
}

/// `cuMemFreeAsync`.
pub fn free_async(call: &Call) -> Code {
    let stream = call.stream(1);
    free_with(call, |block| {
        if gpus::has_stream(block.gpu, stream) {
            return block.gpu.pool().free_on(block.start, stream);
        }
        // The pool cannot follow a stream of another GPU or context, so the host waits for it.
        // SAFETY: the stream is one that a library is passing to the driver.
        let waited = Driver::get().and_then(|driver| check(unsafe { (driver.cuStreamSynchronize)(stream) }));
        waited.and_then(|()| block.gpu.free_now(block))
    })
}
