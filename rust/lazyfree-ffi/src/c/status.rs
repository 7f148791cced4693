//! Turning errors and panics into a status and a message.

use std::any::Any;
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use lazyfree::Error;

use crate::panics::describe_panic;

pub type Status = c_int;

pub const OK: Status = 0;
pub const OUT_OF_MEMORY: Status = 1;
const DOUBLE_FREE: Status = 2;
const INVALID_POINTER: Status = 3;
const INVALID_ARGUMENT: Status = 4;
const INVALID_STATE: Status = 5;
const UNSUPPORTED: Status = 6;
const CLOSED: Status = 7;
const DRIVER_ERROR: Status = 8;
const INTERNAL_ERROR: Status = 9;

const MESSAGE_BYTES: usize = 2048;

thread_local! {
    /// An array needs no destructor, so calls still work while a thread or the process is exiting.
    static MESSAGE: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

pub struct Failure {
    status: Status,
    pub message: String,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    /// A failure that a pool's table reported, perhaps with a status that is newer than this copy.
    pub fn reported(status: Status, message: &CStr) -> Self {
        Self { status, message: message.to_string_lossy().into_owned() }
    }

    #[cold]
    #[inline(never)]
    fn publish(self) -> Status {
        let mut bytes = [0; MESSAGE_BYTES];
        let length = (0..MESSAGE_BYTES).rfind(|&end| self.message.is_char_boundary(end)).unwrap_or(0);
        bytes[..length].copy_from_slice(&self.message.as_bytes()[..length]);
        MESSAGE.set(bytes);
        self.status
    }
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::OutOfMemory(_) => OUT_OF_MEMORY,
            Error::DoubleFree(_) => DOUBLE_FREE,
            Error::InvalidPointer { .. } => INVALID_POINTER,
            Error::InvalidArgument(_) => INVALID_ARGUMENT,
            Error::InvalidState(_) => INVALID_STATE,
            Error::Unsupported(_) => UNSUPPORTED,
            Error::Closed => CLOSED,
            Error::Driver(_) => DRIVER_ERROR,
            _ => INTERNAL_ERROR,
        };
        Self { status, message: error.to_string() }
    }
}

/// Runs the body of a function that C calls.
pub fn guard(work: impl FnOnce() -> Outcome) -> Status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => OK,
        Ok(Err(failure)) => failure.publish(),
        Err(payload) => publish_panic(payload),
    }
}

#[cold]
#[inline(never)]
pub fn publish_panic(payload: Box<dyn Any + Send>) -> Status {
    Failure { status: INTERNAL_ERROR, message: describe_panic(&*payload) }.publish()
}

pub fn last_message() -> String {
    CStr::from_bytes_until_nul(&MESSAGE.get()).unwrap_or_default().to_string_lossy().into_owned()
}

/// Its address tells this copy of the library from others, so it must have only one.
#[inline(never)]
pub extern "C" fn last_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}
