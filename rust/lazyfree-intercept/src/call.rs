//! A call that a library has made to the driver.
//!
//! Every argument of the entry points that are replaced fits a register, so one signature of six words serves all.

use std::ffi::CStr;

use lazyfree_adapter::{Code, Handle};

pub const SUCCESS: Code = 0;
pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const UNKNOWN: Code = 999;

const PER_THREAD: Handle = 2;

pub type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> Code;

/// The upper half of a word that holds an `int` is undefined.
pub struct Call {
    pub words: [usize; 6],
    name: &'static CStr,
    original: Function,
}

impl Call {
    /// # Safety
    /// `original` is the driver's own address of the entry point, and the words are valid arguments for it.
    pub unsafe fn new(name: &'static CStr, original: usize, words: [usize; 6]) -> Self {
        // SAFETY: the caller's condition.
        Self { words, name, original: unsafe { std::mem::transmute::<usize, Function>(original) } }
    }

    /// Makes the call on the driver.
    pub fn forward(&self) -> Code {
        let [a, b, c, d, e, f] = self.words;
        // SAFETY: the arguments are those of the library.
        unsafe { (self.original)(a, b, c, d, e, f) }
    }

    /// Where the call will return to. A hook with six arguments does not know.
    pub fn return_address(&self) -> usize {
        self.words[5]
    }

    /// A stream argument. In the entry points whose names end in `_ptsz`, 0 stands for the per-thread stream.
    pub fn stream(&self, index: usize) -> Handle {
        match self.words[index] {
            0 if self.name.to_bytes().ends_with(b"_ptsz") => PER_THREAD,
            handle => handle,
        }
    }

    /// Writes through a pointer argument, unless that is null.
    ///
    /// # Safety
    /// The entry point has a pointer to a `T` there.
    pub unsafe fn set<T>(&self, index: usize, value: T) {
        if self.words[index] != 0 {
            // SAFETY: the caller's condition.
            unsafe { (self.words[index] as *mut T).write_unaligned(value) };
        }
    }
}
