//! The entry points that are replaced.
//!
//! The first versions of `cuMemAlloc` and its like are left alone: their addresses have 32 bits, so no pool could serve them.
//!
//! The driver's symbol table is rewritten in memory, and its file is untouched. Unlike a library that takes the driver's
//! name, this also catches a caller that opens the driver by another name or by its path.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lazyfree_adapter::{Code, Driver, Outcome, without_panic};

use crate::call::{Call, Function, SUCCESS, UNKNOWN};
use crate::{allocation, captures, driver_pools, gpus, launches, queries};

struct Hook {
    name: &'static CStr,
    /// It may assume that its arguments are those of this entry point.
    handler: unsafe fn(&Call) -> Code,
    replacement: Function,
    /// It stays 0 if the driver lacks the entry point.
    original: AtomicUsize,
}

macro_rules! hook {
    ($name:literal, $handler:path) => {
        hook!($name, $handler, with_return_address)
    };
    ($name:literal, $handler:path, $replacement:ident) => {{
        extern "C" fn enter(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> Code {
            // SAFETY: a library has called the entry point that the handler is for, whose address `install` has set.
            let handle = || unsafe {
                Ok((HOOK.handler)(&Call::new(HOOK.name, HOOK.original.load(SeqCst), [a, b, c, d, e, f])))
            };
            without_panic(handle).unwrap_or(UNKNOWN)
        }
        hook!(@define $replacement, enter);
        static HOOK: Hook =
            Hook { name: $name, handler: $handler, replacement: $replacement, original: AtomicUsize::new(0) };
        &HOOK
    }};
    (@define with_six_arguments, $enter:ident) => {
        use $enter as with_six_arguments;
    };
    (@define $name:ident, $enter:ident) => {
        // SAFETY: it only sets the register of the sixth argument, and jumps to a function of its own signature.
        #[unsafe(naked)]
        extern "C" fn $name(_: usize, _: usize, _: usize, _: usize, _: usize, _: usize) -> Code {
            #[cfg(target_arch = "x86_64")]
            naked_asm!("mov r9, [rsp]", "jmp {}", sym $enter);
            #[cfg(target_arch = "aarch64")]
            naked_asm!("mov x5, x30", "b {}", sym $enter);
        }
    };
}

/// What must know of a block comes before what hands one out, since installing can stop half way.
static HOOKS: &[&Hook] = &[
    hook!(c"cuGetProcAddress", get_proc_address),
    hook!(c"cuGetProcAddress_v2", get_proc_address),
    hook!(c"cuStreamBeginCapture", captures::begin),
    hook!(c"cuStreamBeginCapture_ptsz", captures::begin),
    hook!(c"cuStreamBeginCapture_v2", captures::begin),
    hook!(c"cuStreamBeginCapture_v2_ptsz", captures::begin),
    hook!(c"cuStreamBeginCaptureToGraph", captures::begin, with_six_arguments),
    hook!(c"cuStreamBeginCaptureToGraph_ptsz", captures::begin, with_six_arguments),
    hook!(c"cuStreamEndCapture", captures::end),
    hook!(c"cuStreamEndCapture_ptsz", captures::end),
    hook!(c"cuDevicePrimaryCtxReset", gpus::reset),
    hook!(c"cuDevicePrimaryCtxReset_v2", gpus::reset),
    hook!(c"cuCtxEnablePeerAccess", gpus::enable_peer_access),
    hook!(c"cuMemPoolCreate", driver_pools::create),
    hook!(c"cuMemPoolDestroy", driver_pools::destroy),
    hook!(c"cuMemGetAddressRange_v2", queries::address_range),
    hook!(c"cuPointerGetAttribute", queries::attribute),
    hook!(c"cuPointerGetAttributes", queries::attributes),
    hook!(c"cuIpcGetMemHandle", queries::export),
    hook!(c"cuMemGetHandleForAddressRange", queries::export),
    hook!(c"cuMemRetainAllocationHandle", queries::allocation_handle),
    hook!(c"cuMemFree_v2", allocation::free),
    hook!(c"cuMemFreeAsync", allocation::free_async),
    hook!(c"cuMemFreeAsync_ptsz", allocation::free_async),
    hook!(c"cuMemCreate", allocation::leave_to_driver),
    hook!(c"cuArrayCreate_v2", allocation::leave_to_driver),
    hook!(c"cuArray3DCreate_v2", allocation::leave_to_driver),
    hook!(c"cuMipmappedArrayCreate", allocation::leave_to_driver),
    hook!(c"cuCtxCreate_v2", allocation::leave_to_driver),
    hook!(c"cuCtxCreate_v3", allocation::leave_to_driver),
    hook!(c"cuCtxCreate_v4", allocation::leave_to_driver),
    hook!(c"cuModuleLoadData", allocation::leave_to_driver),
    hook!(c"cuModuleLoadDataEx", allocation::leave_to_driver),
    hook!(c"cuMemAllocManaged", allocation::by_driver),
    hook!(c"cuMemAlloc_v2", allocation::plain),
    hook!(c"cuMemAllocPitch_v2", allocation::pitched),
    hook!(c"cuMemAllocAsync", allocation::from_current_pool),
    hook!(c"cuMemAllocAsync_ptsz", allocation::from_current_pool),
    hook!(c"cuMemAllocFromPoolAsync", allocation::from_pool),
    hook!(c"cuMemAllocFromPoolAsync_ptsz", allocation::from_pool),
    hook!(c"cuMemGetInfo_v2", queries::memory_info),
];

/// Loads the driver and replaces its entry points. Call it once.
pub fn install() -> Outcome<()> {
    // This keeps the true addresses for the calls that the hooks make.
    Driver::get()?;
    let library = Driver::library()?;
    launches::install(&library)?;
    for hook in HOOKS {
        if let Ok(original) = library.address(hook.name) {
            hook.original.store(original, SeqCst);
            // SAFETY: this library is never unloaded, and the hook can now pass its calls on.
            unsafe { library.redirect(hook.name, hook.replacement as usize) }?;
        }
    }
    Ok(())
}

/// The driver resolves the name, the version and the flags. Only an address that is known here is swapped.
unsafe fn get_proc_address(call: &Call) -> Code {
    let code = call.forward();
    if code == SUCCESS {
        // SAFETY: the second argument is the output, which the driver has just written.
        unsafe {
            let found = (call.words[1] as *const usize).read_unaligned();
            let hook = HOOKS.iter().find(|hook| hook.original.load(SeqCst) == found);
            let replacement =
                hook.map(|hook| hook.replacement as usize).or_else(|| launches::wrapper_of(found));
            call.set(1, replacement.filter(|_| found != 0).unwrap_or(found));
        }
    }
    code
}
