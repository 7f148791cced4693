//! A pool, through the C API of the copy of lazyfree that made it.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use crate::failure::{Failure, Outcome};
use crate::library::Library;

/// A `cudaStream_t`.
pub type Handle = usize;

/// A capture scope.
pub type Scope = u64;

const TAG: &CStr = c"PyTorch";
const OUT_OF_MEMORY: c_int = 1;

/// The start of a `lazyfree_handler`.
#[repr(C)]
pub struct Handler {
    pool: usize,
    device_alloc: *const c_void,
}

/// The methods that return nothing run where libtorch can take no error. The pool counts and logs misuse.
pub struct Pool {
    pointer: usize,
    tag: u32,
    last_error: unsafe extern "C" fn() -> *const c_char,
    allocate: unsafe extern "C" fn(usize, *mut usize, usize, Handle, u32) -> c_int,
    free: unsafe extern "C" fn(usize, usize) -> c_int,
    use_on: unsafe extern "C" fn(usize, usize, Handle) -> c_int,
    register: unsafe extern "C" fn(usize, Handle) -> c_int,
    unregister: unsafe extern "C" fn(usize, Handle) -> c_int,
    share_capture: unsafe extern "C" fn(usize, *mut Scope, Handle) -> c_int,
    end_capture: unsafe extern "C" fn(usize, Scope) -> c_int,
    release_capture: unsafe extern "C" fn(usize, Scope) -> c_int,
    trim: unsafe extern "C" fn(usize, *mut u64) -> c_int,
    largest_block: unsafe extern "C" fn(usize, *mut usize) -> c_int,
}

impl Pool {
    /// # Safety
    /// lazyfree has filled the handler.
    pub unsafe fn of(handler: &Handler) -> Outcome<Self> {
        let lost =
            || Failure::Unsupported("cannot find the copy of liblazyfree.so that made the pool".to_owned());
        let library = Library::containing(handler.device_alloc).ok_or_else(lost)?;
        // SAFETY: the signatures are those of lazyfree.h, and a pool's pointer is valid for good.
        unsafe {
            let mut pool = Self {
                pointer: handler.pool,
                tag: 0,
                last_error: library.get(c"lazyfree_last_error")?,
                allocate: library.get(c"lazyfree_allocate_tagged")?,
                free: library.get(c"lazyfree_free_as_allocated")?,
                use_on: library.get(c"lazyfree_use_on")?,
                register: library.get(c"lazyfree_stream_register")?,
                unregister: library.get(c"lazyfree_stream_unregister")?,
                share_capture: library.get(c"lazyfree_capture_share")?,
                end_capture: library.get(c"lazyfree_capture_end")?,
                release_capture: library.get(c"lazyfree_capture_release")?,
                trim: library.get(c"lazyfree_pool_trim")?,
                largest_block: library.get(c"lazyfree_pool_get_largest_block")?,
            };
            let tag_named: unsafe extern "C" fn(usize, *mut u32, *const c_char) -> c_int =
                library.get(c"lazyfree_tag_named")?;
            let status = tag_named(pool.pointer, &mut pool.tag, TAG.as_ptr());
            pool.check(status).map(|()| pool)
        }
    }

    fn check(&self, status: c_int) -> Outcome<()> {
        // SAFETY: the text is terminated, and lasts until this thread's next failure.
        let why = || unsafe { CStr::from_ptr((self.last_error)()) }.to_string_lossy();
        match status {
            0 => Ok(()),
            // Programs look for libtorch's own first words.
            OUT_OF_MEMORY => Err(Failure::OutOfMemory(format!("CUDA out of memory. lazyfree: {}", why()))),
            _ => Err(Failure::Refused(format!("lazyfree: {}", why()))),
        }
    }

    /// It may run spill handlers, which may free tensors. Hold no lock.
    pub fn allocate(&self, bytes: usize, stream: Handle) -> Outcome<usize> {
        let mut block = 0;
        // SAFETY: the output is valid, and libtorch is using the stream.
        self.check(unsafe { (self.allocate)(self.pointer, &mut block, bytes, stream, self.tag) })?;
        Ok(block)
    }

    /// Frees on the stream of the allocation, which may have been destroyed since.
    pub fn free(&self, block: usize) {
        // SAFETY: the pool checks the address.
        unsafe { (self.free)(self.pointer, block) };
    }

    pub fn use_on(&self, block: usize, stream: Handle) -> Outcome<()> {
        // SAFETY: the pool checks the address, and libtorch is using the stream.
        self.check(unsafe { (self.use_on)(self.pointer, block, stream) })
    }

    /// Returns false if somebody else has registered the stream, or it cannot be registered now.
    pub fn register(&self, stream: Handle) -> bool {
        // SAFETY: `Streams` registers only what libtorch keeps for good, or is capturing.
        unsafe { (self.register)(self.pointer, stream) == 0 }
    }

    pub fn unregister(&self, stream: Handle) {
        // SAFETY: as for `register`.
        unsafe { (self.unregister)(self.pointer, stream) };
    }

    /// Opens a shared scope on a stream, or adds the stream to it. `None` makes a new one.
    pub fn share_capture(&self, scope: Option<Scope>, stream: Handle) -> Outcome<Scope> {
        let mut scope = scope.unwrap_or(0);
        // SAFETY: the scope is valid to read and write, and libtorch is using the stream.
        self.check(unsafe { (self.share_capture)(self.pointer, &mut scope, stream) })?;
        Ok(scope)
    }

    pub fn end_capture(&self, scope: Scope) {
        // SAFETY: the pool checks the scope.
        unsafe { (self.end_capture)(self.pointer, scope) };
    }

    pub fn release_capture(&self, scope: Scope) {
        // SAFETY: the pool checks the scope.
        unsafe { (self.release_capture)(self.pointer, scope) };
    }

    pub fn trim(&self) {
        // SAFETY: the output is optional.
        unsafe { (self.trim)(self.pointer, null_mut()) };
    }

    pub fn largest_block(&self) -> Outcome<usize> {
        let mut bytes = 0;
        // SAFETY: the output is valid.
        self.check(unsafe { (self.largest_block)(self.pointer, &mut bytes) }).map(|()| bytes)
    }
}
