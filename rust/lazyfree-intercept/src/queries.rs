//! The hooks that describe memory. The driver would describe the pages under a block, and not the block.
//! Each one that is `unsafe` needs the arguments of its entry point.

use std::ffi::{c_int, c_uint};
use std::sync::Once;

use lazyfree_adapter::Code;

use crate::blocks;
use crate::call::{Call, INVALID_VALUE, SUCCESS};
use crate::callers::{self, Kind};
use crate::gpu::Block;
use crate::{gpus, say};

/// `cuMemGetInfo`. A limit counts as the size of the device, since programs reckon in shares of that.
pub unsafe fn memory_info(call: &Call) -> Code {
    let code = call.forward();
    let is_served = code == SUCCESS
        && call.words[0] != 0
        && callers::identify(call.return_address()).kind == Kind::Served;
    if is_served && let Some(gpu) = gpus::current() {
        // Making the pool may have taken memory.
        call.forward();
        // SAFETY: the arguments are the outputs for the free and the total bytes, which the driver has written.
        unsafe {
            drop(gpu.free_bytes(*(call.words[0] as *const usize)).map(|free| call.set(0, free)));
            if let (Some(total), Some(limit)) = ((call.words[1] as *const usize).as_ref().copied(), gpu.limit)
            {
                call.set(1, total.min(limit));
            }
        }
    }
    code
}

/// `cuMemGetAddressRange`.
pub unsafe fn address_range(call: &Call) -> Code {
    let Some(block) = blocks::around(call.words[2]) else { return call.forward() };
    // SAFETY: the first two arguments are the outputs.
    unsafe {
        call.set(0, block.address);
        call.set(1, block.bytes);
    }
    SUCCESS
}

/// `cuPointerGetAttribute`.
pub unsafe fn attribute(call: &Call) -> Code {
    let code = call.forward();
    if let Some(block) = blocks::around(call.words[2]).filter(|_| code == SUCCESS) {
        // SAFETY: the driver has just written that attribute there.
        unsafe { correct(call.words[1] as c_uint, call.words[0], block) };
    }
    code
}

/// `cuPointerGetAttributes`.
pub unsafe fn attributes(call: &Call) -> Code {
    let ([count, attributes, outputs, address, ..], code) = (call.words, call.forward());
    if let Some(block) = blocks::around(address).filter(|_| code == SUCCESS) {
        for index in 0..count as c_uint as usize {
            // SAFETY: the driver has just read both arrays, and written each output.
            unsafe {
                correct(
                    *(attributes as *const c_uint).add(index),
                    *(outputs as *const usize).add(index),
                    block,
                )
            };
        }
    }
    code
}

/// # Safety
/// `output` has room for the attribute.
unsafe fn correct(attribute: c_uint, output: usize, block: Block) {
    const CONTEXT: c_uint = 1;
    const MEMORY_TYPE: c_uint = 2;
    const BUFFER_ID: c_uint = 7;
    const DEVICE_ORDINAL: c_uint = 9;
    const IS_IPC_CAPABLE: c_uint = 10;
    const RANGE_START: c_uint = 11;
    const RANGE_SIZE: c_uint = 12;
    const MEMORY_POOL: c_uint = 17;
    const DEVICE_MEMORY: c_int = 2;
    // SAFETY: the caller's condition, and it is called for the attributes that are an `int`.
    let set_int = |value: c_int| unsafe { (output as *mut c_int).write_unaligned(value) };
    let word = match attribute {
        // The driver calls the pages of a sleeping pool and of the overflow the host's, though no CPU can read them.
        MEMORY_TYPE => return set_int(DEVICE_MEMORY),
        DEVICE_ORDINAL => return set_int(block.gpu.device),
        CONTEXT => block.driver_pool.map_or(block.gpu.context().handle, |_| 0),
        BUFFER_ID => block.id as usize,
        RANGE_START => block.address,
        RANGE_SIZE => block.bytes,
        MEMORY_POOL => block.driver_pool.unwrap_or(0),
        // SAFETY: the caller's condition. The driver has written 0 or 1, so the first byte is all that can differ.
        IS_IPC_CAPABLE => return unsafe { (output as *mut u8).write(0) },
        _ => return,
    };
    // SAFETY: the caller's condition, and each of these is a word.
    unsafe { (output as *mut usize).write_unaligned(word) };
}

/// `cuIpcGetMemHandle` and `cuMemGetHandleForAddressRange`, whose handle would stand for other memory than the block.
pub fn export(call: &Call) -> Code {
    const NOT_SUPPORTED: Code = 801;
    static WARNING: Once = Once::new();
    if blocks::around(call.words[1]).is_none() {
        return call.forward();
    }
    WARNING.call_once(|| {
        say(format_args!(
            "WARNING: a block of the pool cannot be shared with another process. \
             Name the library that allocated it in the agent's option exclude"
        ));
    });
    NOT_SUPPORTED
}

/// `cuMemRetainAllocationHandle`, which only takes memory that its caller has mapped.
pub fn allocation_handle(call: &Call) -> Code {
    if blocks::around(call.words[1]).is_some() { INVALID_VALUE } else { call.forward() }
}
