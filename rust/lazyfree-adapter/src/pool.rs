//! A pool, through the C API of the copy of lazyfree that made it.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;

use crate::failure::{Failure, Outcome};
use crate::library::Library;

/// A `cudaStream_t`.
pub type Handle = usize;

/// A capture scope.
pub type Scope = u64;

/// Says who a block is for.
pub type Tag = u32;

const OUT_OF_MEMORY: c_int = 1;

/// The start of a `lazyfree_handler`.
#[repr(C)]
pub struct Handler {
    pool: usize,
    device_alloc: usize,
}

/// The start of a `lazyfree_pool_stats`.
#[repr(C)]
#[derive(Default)]
pub struct Usage {
    /// Requested by the blocks that are live.
    pub live_bytes: usize,
    /// Held from the driver.
    pub reserved_bytes: usize,
    /// The library takes no fewer fields than the first release had.
    others: [u64; 10],
}

/// The methods that return nothing run where a library can take no error. The pool counts and logs misuse.
/// A stream that is passed to a method exists during the call.
#[derive(Clone)]
pub struct Pool {
    pointer: usize,
    last_error: unsafe extern "C" fn() -> *const c_char,
    tag_named: unsafe extern "C" fn(usize, *mut Tag, *const c_char) -> c_int,
    allocate: unsafe extern "C" fn(usize, *mut usize, usize, Handle, Tag) -> c_int,
    free: unsafe extern "C" fn(usize, usize) -> c_int,
    free_on: unsafe extern "C" fn(usize, usize, Handle) -> c_int,
    use_on: unsafe extern "C" fn(usize, usize, Handle) -> c_int,
    register: unsafe extern "C" fn(usize, Handle) -> c_int,
    unregister: unsafe extern "C" fn(usize, Handle) -> c_int,
    share_capture: unsafe extern "C" fn(usize, *mut Scope, Handle) -> c_int,
    end_capture: unsafe extern "C" fn(usize, Scope) -> c_int,
    release_capture: unsafe extern "C" fn(usize, Scope) -> c_int,
    trim: unsafe extern "C" fn(usize, *mut u64) -> c_int,
    stats: unsafe extern "C" fn(usize, *mut Usage, usize) -> c_int,
    largest_block: unsafe extern "C" fn(usize, *mut usize) -> c_int,
}

impl Pool {
    /// Gives `None` for null.
    ///
    /// # Safety
    /// The handler is null, or lazyfree has filled it.
    pub unsafe fn of(handler: *const Handler) -> Outcome<Option<Self>> {
        // SAFETY: the caller's condition.
        let Some(handler) = (unsafe { handler.as_ref() }) else { return Ok(None) };
        let lost =
            || Failure::Unsupported("cannot find the copy of liblazyfree.so that made the pool".to_owned());
        let library = Library::containing(handler.device_alloc).ok_or_else(lost)?;
        // SAFETY: the signatures are those of lazyfree.h, and a pool's pointer is valid for good.
        unsafe {
            Ok(Some(Self {
                pointer: handler.pool,
                last_error: library.get(c"lazyfree_last_error")?,
                tag_named: library.get(c"lazyfree_tag_named")?,
                allocate: library.get(c"lazyfree_allocate_tagged")?,
                free: library.get(c"lazyfree_free_as_allocated")?,
                free_on: library.get(c"lazyfree_free")?,
                use_on: library.get(c"lazyfree_use_on")?,
                register: library.get(c"lazyfree_stream_register")?,
                unregister: library.get(c"lazyfree_stream_unregister")?,
                share_capture: library.get(c"lazyfree_capture_share")?,
                end_capture: library.get(c"lazyfree_capture_end")?,
                release_capture: library.get(c"lazyfree_capture_release")?,
                trim: library.get(c"lazyfree_pool_trim")?,
                stats: library.get(c"lazyfree_pool_get_stats")?,
                largest_block: library.get(c"lazyfree_pool_get_largest_block")?,
            }))
        }
    }

    /// Whether both stand for one pool.
    pub fn is(&self, other: &Self) -> bool {
        self.pointer == other.pointer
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

    /// The same name always gives the same tag.
    pub fn tag(&self, name: &CStr) -> Outcome<Tag> {
        let mut tag = 0;
        // SAFETY: the output is valid, and the name terminated.
        self.check(unsafe { (self.tag_named)(self.pointer, &mut tag, name.as_ptr()) }).map(|()| tag)
    }

    /// It may run spill handlers, which may free tensors. Hold no lock.
    pub fn allocate(&self, bytes: usize, stream: Handle, tag: Tag) -> Outcome<usize> {
        let mut block = 0;
        // SAFETY: the output is valid, and the stream exists.
        self.check(unsafe { (self.allocate)(self.pointer, &mut block, bytes, stream, tag) })?;
        Ok(block)
    }

    /// Frees on the stream of the allocation, which may have been destroyed since.
    pub fn free(&self, block: usize) {
        // SAFETY: the pool checks the address.
        unsafe { (self.free)(self.pointer, block) };
    }

    /// Frees behind the work that a stream has been given so far.
    pub fn free_on(&self, block: usize, stream: Handle) -> Outcome<()> {
        // SAFETY: the pool checks the address, and the stream exists.
        self.check(unsafe { (self.free_on)(self.pointer, block, stream) })
    }

    /// Declares that a block is also used on a stream.
    pub fn use_on(&self, block: usize, stream: Handle) -> Outcome<()> {
        // SAFETY: the pool checks the address, and the stream exists.
        self.check(unsafe { (self.use_on)(self.pointer, block, stream) })
    }

    /// Returns false if somebody else has registered the stream, or it cannot be registered now.
    pub fn register(&self, stream: Handle) -> bool {
        // SAFETY: the adapters register only streams that last, and unregister those that do not.
        unsafe { (self.register)(self.pointer, stream) == 0 }
    }

    /// Ends a registration.
    pub fn unregister(&self, stream: Handle) {
        // SAFETY: as for `register`.
        unsafe { (self.unregister)(self.pointer, stream) };
    }

    /// Opens a shared scope on a stream, or adds the stream to it. `None` makes a new one.
    pub fn share_capture(&self, scope: Option<Scope>, stream: Handle) -> Outcome<Scope> {
        let mut scope = scope.unwrap_or(0);
        // SAFETY: the scope is valid to read and write, and the stream exists.
        self.check(unsafe { (self.share_capture)(self.pointer, &mut scope, stream) })?;
        Ok(scope)
    }

    /// Stops adding blocks to a scope.
    pub fn end_capture(&self, scope: Scope) {
        // SAFETY: the pool checks the scope.
        unsafe { (self.end_capture)(self.pointer, scope) };
    }

    /// Lets the memory of a scope go.
    pub fn release_capture(&self, scope: Scope) {
        // SAFETY: the pool checks the scope.
        unsafe { (self.release_capture)(self.pointer, scope) };
    }

    /// Returns idle memory to the driver.
    pub fn trim(&self) {
        // SAFETY: the output is optional.
        unsafe { (self.trim)(self.pointer, null_mut()) };
    }

    /// Reads the counters of bytes.
    pub fn usage(&self) -> Outcome<Usage> {
        let mut usage = Usage::default();
        // SAFETY: the output is valid, and has that size.
        self.check(unsafe { (self.stats)(self.pointer, &mut usage, size_of::<Usage>()) }).map(|()| usage)
    }

    /// A size that can be allocated without a spill.
    pub fn largest_block(&self) -> Outcome<usize> {
        let mut bytes = 0;
        // SAFETY: the output is valid.
        self.check(unsafe { (self.largest_block)(self.pointer, &mut bytes) }).map(|()| bytes)
    }
}
