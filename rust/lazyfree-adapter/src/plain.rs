//! Blocks for callers that name no stream, and so expect what `cuMemAlloc` and `cuMemFree` do.

use std::ffi::{c_int, c_uint};

use crate::context::Context;
use crate::driver::{Driver, check};
use crate::failure::{Code, Failure, Outcome};
use crate::pool::{Handle, Pool};

const NON_BLOCKING: c_uint = 1;
/// The driver takes this as the highest priority that it has.
const URGENT: c_int = -100;

/// A pool, and a stream of its own, on which such blocks come and go.
pub struct PlainMemory {
    /// The pool.
    pub pool: Pool,
    /// That of the pool's GPU.
    pub context: Context,
    /// It has no work but the clearing of blocks, and the waits that the pool gives it.
    pub stream: Handle,
    context_id: u64,
}

impl PlainMemory {
    /// The pool must be on the GPU with this ordinal.
    pub fn new(pool: Pool, ordinal: c_int) -> Outcome<Self> {
        let (context, mut stream) = (Context::primary(ordinal)?, 0);
        context.enter(|driver| {
            // SAFETY: the output is valid.
            check(unsafe { (driver.cuStreamCreateWithPriority)(&mut stream, NON_BLOCKING, URGENT) })
        })?;
        pool.register(stream);
        Ok(Self { pool, context, stream, context_id: context.id()? })
    }

    fn on_stream(&self, call: impl FnOnce(&Driver) -> Code) -> Outcome<()> {
        if self.context.id()? != self.context_id {
            return Err(Failure::Refused("lazyfree: the GPU was reset, so it needs a new pool".to_owned()));
        }
        self.context.enter(|driver| check(call(driver)))
    }

    /// Queues the clearing of a range in a block that was allocated on [`stream`](Self::stream).
    pub fn clear(&self, address: usize, bytes: usize) -> Outcome<()> {
        // SAFETY: only a reset destroys the stream, and the driver checks the range.
        self.on_stream(|driver| unsafe { (driver.cuMemsetD8Async)(address, 0, bytes, self.stream) })
    }

    /// Waits until the blocks that were allocated on [`stream`](Self::stream) are ready on every other.
    pub fn wait_until_ready(&self) -> Outcome<()> {
        // SAFETY: only a reset destroys the stream.
        self.on_stream(|driver| unsafe { (driver.cuStreamSynchronize)(self.stream) })
    }

    /// Frees a block that no work uses any more.
    pub fn free(&self, block: usize) -> Outcome<()> {
        self.pool.free_on(block, self.stream)
    }
}
