//! ONNX Runtime's C API: a table of functions that only ever grows. Its objects travel as `usize`.

use std::ffi::{CStr, c_char, c_int};

use lazyfree_adapter::{Failure, Handle, Library, Outcome};

/// An `OrtStatus*`, which is 0 for success.
pub type Status = usize;

/// Indices into `OrtApi`.
#[derive(Clone, Copy)]
#[allow(clippy::enum_variant_names, reason = "these are the names of the header")]
pub enum Entry {
    GetErrorMessage = 2,
    Run = 9,
    CreateMemoryInfo = 68,
    ReleaseStatus = 93,
    ReleaseSession = 95,
    RunWithBinding = 133,
    RegisterAllocator = 176,
    UnregisterAllocator = 177,
    GetRunConfigEntry = 373,
    GetSharedAllocator = 376,
    SyncStreamGetHandle = 384,
}

/// The `OrtApi` of release 1.23 or later.
#[derive(Clone, Copy, PartialEq)]
pub struct Api(usize);

/// Calls an entry, with arguments that are each a word.
macro_rules! call {
    ($api:expr, $entry:ident($($argument:expr),*) -> $result:ty) => {
        std::mem::transmute::<usize, unsafe extern "C" fn($(call!(@word $argument)),*) -> $result>(
            $api.slot(Entry::$entry).read(),
        )($($argument as usize),*)
    };
    (@word $argument:expr) => { usize };
}

impl Api {
    /// Keeps the table's library loaded for good, since the adapter's records of it stay too.
    ///
    /// # Safety
    /// The address is that of such a table.
    pub unsafe fn at(address: usize) -> Outcome<Self> {
        let lost = || Failure::Unsupported("cannot find the library of ONNX Runtime".to_owned());
        Library::containing(address).map(|_| Self(address)).ok_or_else(lost)
    }

    pub fn slot(self, entry: Entry) -> *const usize {
        (self.0 as *const usize).wrapping_add(entry as usize)
    }

    /// # Safety
    /// The status is 0, or a new one of this table's.
    unsafe fn check(self, status: Status) -> Outcome<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the caller's condition. The message is copied before its status is released.
        unsafe {
            let why = CStr::from_ptr(call!(self, GetErrorMessage(status) -> *const c_char)).to_string_lossy();
            let failure = Failure::Refused(format!("ONNX Runtime did not take lazyfree's allocator: {why}"));
            call!(self, ReleaseStatus(status) -> ());
            Err(failure)
        }
    }

    /// The `OrtMemoryInfo` of a GPU's own memory. It is never released.
    pub fn memory_info(self, ordinal: c_int) -> Outcome<usize> {
        const DEVICE_ALLOCATOR: c_int = 0;
        const DEFAULT_MEMORY: c_int = 0;
        let (name, mut info) = (c"Cuda".as_ptr(), 0usize);
        // SAFETY: the name is terminated and lasts, and the output is valid.
        unsafe {
            let status = call!(self, CreateMemoryInfo(name, DEVICE_ALLOCATOR, ordinal, DEFAULT_MEMORY, &raw mut info) -> Status);
            self.check(status).map(|()| info)
        }
    }

    /// # Safety
    /// The arguments are an `OrtEnv` and an `OrtMemoryInfo`.
    pub unsafe fn has_allocator(self, environment: usize, info: usize) -> Outcome<bool> {
        let mut allocator = 0usize;
        // SAFETY: the caller's condition, and the output is valid.
        unsafe {
            self.check(call!(self, GetSharedAllocator(environment, info, &raw mut allocator) -> Status))?
        };
        Ok(allocator != 0)
    }

    /// Sessions that exist keep the allocator that they have.
    ///
    /// # Safety
    /// As for `has_allocator`, and the last argument is an `OrtAllocator` for that memory, which lasts for good.
    pub unsafe fn set_allocator(self, environment: usize, info: usize, allocator: usize) -> Outcome<()> {
        // SAFETY: the caller's conditions.
        unsafe {
            if self.has_allocator(environment, info)? {
                self.check(call!(self, UnregisterAllocator(environment, info) -> Status))?;
            }
            self.check(call!(self, RegisterAllocator(environment, allocator) -> Status))
        }
    }

    /// # Safety
    /// The argument is an `OrtSyncStream`.
    pub unsafe fn handle_of(self, stream: usize) -> Handle {
        // SAFETY: the caller's condition.
        unsafe { call!(self, SyncStreamGetHandle(stream) -> Handle) }
    }

    /// Which of a session's CUDA graphs a run asks for.
    ///
    /// # Safety
    /// The argument is 0 or an `OrtRunOptions`.
    pub unsafe fn graph_id(self, options: usize) -> Vec<u8> {
        if options == 0 {
            return Vec::new();
        }
        // SAFETY: the caller's condition. The entry gives null or a terminated text.
        unsafe {
            let id = call!(self, GetRunConfigEntry(options, c"gpu_graph_id".as_ptr()) -> *const c_char);
            if id.is_null() { Vec::new() } else { CStr::from_ptr(id).to_bytes().to_vec() }
        }
    }
}
