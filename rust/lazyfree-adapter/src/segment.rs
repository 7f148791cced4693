//! The segments of the loaded libraries.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use libc::{PF_W, PF_X, PROT_EXEC, PROT_READ, PROT_WRITE, PT_GNU_RELRO, PT_LOAD};

use crate::failure::{Failure, Outcome};

/// A part of a library's file, as it is mapped.
pub struct Segment {
    /// Where it lies.
    pub addresses: Range<usize>,
    /// The library's path, which is empty for the program itself.
    pub path: CString,
    /// What the linker adds to the addresses in the library's file.
    pub base: usize,
    protection: c_int,
}

struct Search {
    address: usize,
    found: Option<Segment>,
}

impl Segment {
    /// `None` for an address in no library, such as one of the code that the JVM generates.
    pub fn around(address: usize) -> Option<Self> {
        let mut search = Search { address, found: None };
        // SAFETY: `visit` is given the search that it expects.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.found
    }
}

unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the linker describes a library, and passes on the search of `around`.
    let (library, search) = unsafe { (&*library, &mut *search.cast::<Search>()) };
    // SAFETY: the description has that many headers, and a terminated name.
    let (headers, path) = unsafe {
        (
            std::slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()),
            CStr::from_ptr(library.dlpi_name),
        )
    };
    let base = library.dlpi_addr as usize;
    let addresses =
        |it: &libc::Elf64_Phdr| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize;
    let of_type =
        |kind| headers.iter().find(|it| it.p_type == kind && addresses(it).contains(&search.address));
    let Some(header) = of_type(PT_LOAD) else { return 0 };
    let writable = header.p_flags & PF_W != 0 && of_type(PT_GNU_RELRO).is_none();
    let protection = PROT_READ
        | if writable { PROT_WRITE } else { 0 }
        | if header.p_flags & PF_X != 0 { PROT_EXEC } else { 0 };
    search.found = Some(Segment { addresses: addresses(header), path: path.to_owned(), base, protection });
    1
}

/// Replaces a word of a library in one step, even if it is read-only. The file stays as it is.
///
/// # Safety
/// The word is aligned, whatever reads it can take the new value, and no other thread overwrites its page.
pub unsafe fn overwrite(word: *const usize, value: usize) -> Outcome<()> {
    let refused = |why: String| Failure::Unsupported(format!("cannot write to {word:p}: {why}"));
    let segment = Segment::around(word as usize).ok_or_else(|| refused("it is in no library".to_owned()))?;
    // SAFETY: the caller's conditions. The page is mapped, and loses no right that it had.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let page = (word as usize / page_bytes * page_bytes) as *mut c_void;
        if libc::mprotect(page, page_bytes, segment.protection | PROT_WRITE) != 0 {
            return Err(refused(std::io::Error::last_os_error().to_string()));
        }
        AtomicUsize::from_ptr(word.cast_mut()).store(value, SeqCst);
        libc::mprotect(page, page_bytes, segment.protection);
    }
    Ok(())
}
