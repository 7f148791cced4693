//! The symbols of a loaded library.

use std::ffi::{CStr, c_int, c_void};
use std::mem::{MaybeUninit, transmute_copy};
use std::ptr::{NonNull, null_mut};

use crate::failure::{Failure, Outcome};
use crate::segment::{Segment, overwrite};

/// It is never closed, so its symbols stay valid.
pub struct Library {
    handle: NonNull<c_void>,
    name: String,
}

impl Library {
    /// Finds a library by its soname or path, wherever it came from. It loads nothing.
    pub fn loaded(name: &CStr) -> Option<Self> {
        Self::open(name, libc::RTLD_NOLOAD)
    }

    pub(crate) fn load(name: &CStr) -> Option<Self> {
        Self::open(name, 0)
    }

    fn open(name: &CStr, flags: c_int) -> Option<Self> {
        // SAFETY: the name is terminated. Only the driver is ever loaded, whose initialisers have no preconditions.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        Some(Self { handle: NonNull::new(handle)?, name: name.to_string_lossy().into_owned() })
    }

    /// The library in which an address lies.
    pub fn containing(address: usize) -> Option<Self> {
        Self::loaded(&Segment::around(address)?.path)
    }

    /// A symbol of this library, or of one that it depends on.
    pub fn address(&self, symbol: &CStr) -> Outcome<usize> {
        // SAFETY: the handle is open and the name terminated.
        match unsafe { libc::dlsym(self.handle.as_ptr(), symbol.as_ptr()) } as usize {
            0 => Err(self.lacks(symbol)),
            address => Ok(address),
        }
    }

    /// Like `address`, with a type.
    ///
    /// # Safety
    /// `T` is a pointer or a reference to what the symbol names.
    pub unsafe fn get<T: Copy>(&self, symbol: &CStr) -> Outcome<T> {
        const { assert!(size_of::<T>() == size_of::<usize>()) };
        // SAFETY: the caller's condition.
        self.address(symbol).map(|address| unsafe { transmute_copy(&address) })
    }

    /// The words of a constant, as many as the symbol table says that it has.
    pub fn words(&self, symbol: &CStr) -> Outcome<&'static [usize]> {
        let (address, entry) = self.entry(symbol)?;
        // SAFETY: the entry's size covers mapped memory.
        unsafe {
            Ok(std::slice::from_raw_parts(
                address as *const _,
                (*entry).st_size as usize / size_of::<usize>(),
            ))
        }
    }

    /// Makes every later look-up of a symbol give another address. Those who have the old one keep it.
    ///
    /// # Safety
    /// The new address stays valid for good, and can be used in place of the old one.
    pub unsafe fn redirect(&self, symbol: &CStr, to: usize) -> Outcome<()> {
        let (address, entry) = self.entry(symbol)?;
        let base = Segment::around(address).ok_or_else(|| self.lacks(symbol))?.base;
        // SAFETY: the caller's condition. The linker adds the base to the value, and lets the sum wrap around.
        unsafe { overwrite((&raw const (*entry).st_value).cast(), to.wrapping_sub(base))? };
        // Of several symbols with one address, `entry` may have found another.
        if self.address(symbol)? == to { Ok(()) } else { Err(self.lacks(symbol)) }
    }

    /// A symbol's address, and its entry in the symbol table.
    fn entry(&self, symbol: &CStr) -> Outcome<(usize, *const libc::Elf64_Sym)> {
        const RTLD_DL_SYMENT: c_int = 1;
        let address = self.address(symbol)?;
        let (mut found, mut entry) = (MaybeUninit::uninit(), null_mut());
        // SAFETY: `dladdr1` takes any address, and the outputs are valid.
        unsafe { libc::dladdr1(address as *const c_void, found.as_mut_ptr(), &mut entry, RTLD_DL_SYMENT) };
        if entry.is_null() { Err(self.lacks(symbol)) } else { Ok((address, entry.cast())) }
    }

    /// The failure for a symbol that is missing.
    pub fn lacks(&self, symbol: &CStr) -> Failure {
        let (name, symbol) = (&self.name, symbol.to_string_lossy());
        Failure::Unsupported(format!("{name} is of a version that lazyfree does not know: it lacks {symbol}"))
    }
}
