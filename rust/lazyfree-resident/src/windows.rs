//! The libraries of a process on Windows. A library's handle is the address that it is loaded at.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

type Handle = *mut c_void;

/// Flags of `GetModuleHandleExW`.
const PIN: u32 = 1;
const FROM_ADDRESS: u32 = 4;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn GetCurrentProcess() -> Handle;
    fn K32EnumProcessModules(process: Handle, libraries: *mut Handle, bytes: u32, needed: *mut u32) -> i32;
    fn GetModuleHandleExW(flags: u32, address: *const c_void, library: *mut Handle) -> i32;
    fn GetProcAddress(library: Handle, name: *const c_char) -> *mut c_void;
    fn FreeLibrary(library: Handle) -> i32;
}

/// Keeps the library that has this address loaded for good.
pub fn pin(address: *const c_void) {
    // SAFETY: the call takes any address, and the output is valid.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, address, &mut null_mut()) };
}

/// Tests each loaded library's symbol of this name until one passes. The library stays loaded meanwhile.
pub fn any_export(name: &CStr, mut test: impl FnMut(*mut c_void) -> bool) -> bool {
    // SAFETY: an address whose library has gone is refused, and only the reference taken here is given up.
    addresses().into_iter().any(|address| unsafe {
        let mut library = null_mut();
        if GetModuleHandleExW(FROM_ADDRESS, address, &mut library) == 0 {
            return false;
        }
        let symbol = GetProcAddress(library, name.as_ptr());
        let passed = !symbol.is_null() && test(symbol);
        FreeLibrary(library);
        passed
    })
}

fn addresses() -> Vec<Handle> {
    let mut all = Vec::new();
    loop {
        let (room, mut needed) = (size_of_val(&all[..]) as u32, 0);
        // SAFETY: the list has the room that is stated. A failure leaves it empty.
        unsafe { K32EnumProcessModules(GetCurrentProcess(), all.as_mut_ptr(), room, &mut needed) };
        all.resize(needed as usize / size_of::<Handle>(), null_mut());
        if needed <= room {
            return all;
        }
    }
}
