//! ONNX Runtime does not check for a null block, so an allocator must throw a C++ exception.

use std::ffi::{CString, c_char};

use lazyfree_adapter::{Failure, Library, Outcome};

/// More than `sizeof(std::runtime_error)`.
const OBJECT_BYTES: usize = 64;

/// `std::runtime_error`, in the C++ library that ONNX Runtime has loaded.
pub struct RuntimeError {
    allocate: unsafe extern "C" fn(usize) -> usize,
    construct: unsafe extern "C" fn(usize, *const c_char),
    type_info: usize,
    destructor: usize,
    throw: unsafe extern "C-unwind" fn(usize, usize, usize) -> !,
}

/// An exception that has yet to be thrown.
pub struct Exception(usize);

impl RuntimeError {
    pub fn find() -> Outcome<Self> {
        let missing = || Failure::Unsupported("this ONNX Runtime does not use libstdc++.so.6".to_owned());
        let library = Library::loaded(c"libstdc++.so.6").ok_or_else(missing)?;
        // SAFETY: the C++ ABI fixes the signatures.
        unsafe {
            Ok(Self {
                allocate: library.get(c"__cxa_allocate_exception")?,
                construct: library.get(c"_ZNSt13runtime_errorC1EPKc")?,
                type_info: library.address(c"_ZTISt13runtime_error")?,
                destructor: library.address(c"_ZNSt13runtime_errorD1Ev")?,
                throw: library.get(c"__cxa_throw")?,
            })
        }
    }

    pub fn exception(&self, failure: &Failure) -> Exception {
        let text = CString::new(failure.to_string()).unwrap_or_default();
        // SAFETY: the object is large enough, and copies the text.
        unsafe {
            let object = (self.allocate)(OBJECT_BYTES);
            (self.construct)(object, text.as_ptr());
            Exception(object)
        }
    }

    /// # Safety
    /// No Rust frame between here and ONNX Runtime has anything to drop, since the unwinder may not be Rust's.
    pub unsafe fn throw(&self, exception: Exception) -> ! {
        // SAFETY: the caller's condition, and the exception is thrown once.
        unsafe { (self.throw)(exception.0, self.type_info, self.destructor) }
    }
}
