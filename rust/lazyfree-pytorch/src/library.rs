//! Symbols of libraries that the process has loaded already.

use std::ffi::{CStr, c_void};
use std::mem::{MaybeUninit, transmute_copy};
use std::ptr::{NonNull, null_mut};

use crate::failure::{Failure, Outcome};

/// It is never closed, so its symbols stay valid.
pub struct Library {
    handle: NonNull<c_void>,
    name: String,
}

impl Library {
    /// Finds a library by its soname or path, wherever it came from. It loads nothing.
    pub fn loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name is terminated, and no initialiser runs.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        Some(Self { handle: NonNull::new(handle)?, name: name.to_string_lossy().into_owned() })
    }

    pub fn containing(address: *const c_void) -> Option<Self> {
        let mut found = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` takes any address, and on success has filled in a terminated name.
        unsafe {
            (libc::dladdr(address, found.as_mut_ptr()) != 0)
                .then(|| Self::loaded(CStr::from_ptr(found.assume_init().dli_fname)))?
        }
    }

    /// A symbol of this library, or of one that it depends on.
    pub fn address(&self, symbol: &CStr) -> Outcome<usize> {
        // SAFETY: the handle is open and the name terminated.
        match unsafe { libc::dlsym(self.handle.as_ptr(), symbol.as_ptr()) } as usize {
            0 => Err(self.lacks(symbol)),
            address => Ok(address),
        }
    }

    /// # Safety
    /// `T` is a pointer or a reference to what the symbol names.
    pub unsafe fn get<T: Copy>(&self, symbol: &CStr) -> Outcome<T> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        // SAFETY: the caller's condition.
        self.address(symbol).map(|address| unsafe { transmute_copy(&address) })
    }

    /// The words of a constant, as many as the symbol table says that it has.
    pub fn words(&self, symbol: &CStr) -> Outcome<&'static [usize]> {
        const RTLD_DL_SYMENT: i32 = 1;
        let address = self.address(symbol)?;
        let (mut found, mut entry) = (MaybeUninit::uninit(), null_mut());
        // SAFETY: with this flag `dladdr1` gives the symbol's entry, whose size covers mapped memory.
        unsafe {
            libc::dladdr1(address as *const c_void, found.as_mut_ptr(), &mut entry, RTLD_DL_SYMENT);
            let entry = entry.cast::<libc::Elf64_Sym>().as_ref().ok_or_else(|| self.lacks(symbol))?;
            Ok(std::slice::from_raw_parts(address as *const _, entry.st_size as usize / size_of::<usize>()))
        }
    }

    pub fn lacks(&self, symbol: &CStr) -> Failure {
        let (name, symbol) = (&self.name, symbol.to_string_lossy());
        Failure::Unsupported(format!(
            "{name} is of a version that lazyfree-pytorch does not know: it lacks {symbol}"
        ))
    }
}
