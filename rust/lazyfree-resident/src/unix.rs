//! The libraries of a process on Unix. The linker knows each by its path, even once the file is deleted.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;

use libc::{RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD};

/// Keeps the library that has this address loaded for good.
pub fn pin(address: *const c_void) {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` takes any address, and on success has filled in a terminated name. Nothing is loaded.
    unsafe {
        if libc::dladdr(address, found.as_mut_ptr()) != 0 {
            libc::dlopen(found.assume_init().dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
        }
    }
}

/// Tests each loaded library's symbol of this name until one passes. The library stays loaded meanwhile.
pub fn any_export(name: &CStr, mut test: impl FnMut(*mut c_void) -> bool) -> bool {
    // SAFETY: the texts are terminated, nothing is loaded, and only the reference taken here is given up.
    paths().iter().any(|path| unsafe {
        let library = libc::dlopen(path.as_ptr(), RTLD_LAZY | RTLD_NOLOAD);
        if library.is_null() {
            return false;
        }
        let symbol = libc::dlsym(library, name.as_ptr());
        let passed = !symbol.is_null() && test(symbol);
        libc::dlclose(library);
        passed
    })
}

#[cfg(target_os = "linux")]
fn paths() -> Vec<CString> {
    unsafe extern "C" fn note(library: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> i32 {
        // SAFETY: the linker describes a library, and passes on the list below.
        unsafe {
            let path = (*library).dlpi_name;
            if !path.is_null() {
                (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr(path).to_owned());
            }
        }
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `note` is given the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

/// Here every copy becomes a resident.
#[cfg(not(target_os = "linux"))]
fn paths() -> Vec<CString> {
    Vec::new()
}
