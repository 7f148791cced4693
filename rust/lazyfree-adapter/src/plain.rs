//! Blocks for callers that name no stream, and so expect what `cuMemAlloc` and `cuMemFree` do.

use std::ffi::{c_int, c_uint};

use crate::driver::{Driver, check};
use crate::failure::Outcome;
use crate::pool::{Handle, Pool};

const NON_BLOCKING: c_uint = 1;
const CAPTURE_MODE_RELAXED: c_uint = 2;
/// The driver takes this as the highest priority that it has.
const URGENT: c_int = -100;

/// A pool, and a stream of its own in the GPU's primary context, on which such blocks come and go.
pub struct PlainMemory {
    /// The pool.
    pub pool: Pool,
    /// The GPU's primary context, which is retained for good.
    pub context: usize,
    /// It has no work but the clearing of blocks, and the waits that the pool gives it.
    pub stream: Handle,
    driver: &'static Driver,
}

impl PlainMemory {
    /// The pool must be on the GPU with this ordinal.
    pub fn new(pool: Pool, ordinal: c_int) -> Outcome<Self> {
        let mut plain = Self { pool, context: 0, stream: 0, driver: Driver::get()? };
        let (driver, mut device, mut stream) = (plain.driver, 0, 0);
        // SAFETY: the outputs are valid.
        unsafe {
            check((driver.cuDeviceGet)(&mut device, ordinal))?;
            check((driver.cuDevicePrimaryCtxRetain)(&mut plain.context, device))?;
            plain.enter(|| check((driver.cuStreamCreateWithPriority)(&mut stream, NON_BLOCKING, URGENT)))?;
        }
        plain.pool.register(stream);
        Ok(Self { stream, ..plain })
    }

    /// Makes driver calls in the GPU's context, which a capture in global mode would otherwise forbid.
    fn enter(&self, work: impl FnOnce() -> Outcome<()>) -> Outcome<()> {
        let (driver, mut mode, mut popped) = (self.driver, CAPTURE_MODE_RELAXED, 0);
        // SAFETY: the context is retained, and the outputs are valid.
        unsafe {
            check((driver.cuCtxPushCurrent_v2)(self.context))?;
            (driver.cuThreadExchangeStreamCaptureMode)(&mut mode);
            let outcome = work();
            (driver.cuThreadExchangeStreamCaptureMode)(&mut mode);
            (driver.cuCtxPopCurrent_v2)(&mut popped);
            outcome
        }
    }

    /// Queues the clearing of a range in a block that was allocated on [`stream`](Self::stream).
    pub fn clear(&self, address: usize, bytes: usize) -> Outcome<()> {
        // SAFETY: the stream is never destroyed, and the driver checks the range.
        self.enter(|| check(unsafe { (self.driver.cuMemsetD8Async)(address, 0, bytes, self.stream) }))
    }

    /// Waits until the blocks that were allocated on [`stream`](Self::stream) are ready on every other.
    pub fn wait_until_ready(&self) -> Outcome<()> {
        // SAFETY: the stream is never destroyed.
        self.enter(|| check(unsafe { (self.driver.cuStreamSynchronize)(self.stream) }))
    }

    /// Waits for all work on the GPU, and breaks no capture. `cuMemFree` does that, whatever it frees, but it
    /// holds up other threads' launches meanwhile.
    pub fn wait_for_device(&self) -> Outcome<()> {
        let (driver, mut address) = (self.driver, 0);
        // SAFETY: the output is valid, and only that allocation is freed.
        self.enter(|| unsafe {
            match (driver.cuMemAlloc_v2)(&mut address, 1) {
                0 => check((driver.cuMemFree_v2)(address)),
                _ => check((driver.cuCtxSynchronize)()),
            }
        })
    }

    /// Like `wait_for_device`, but it holds up no other thread, and breaks every capture in the context.
    pub fn synchronize_context(&self) -> Outcome<()> {
        // SAFETY: it takes no argument.
        self.enter(|| check(unsafe { (self.driver.cuCtxSynchronize)() }))
    }

    /// Frees a block that no work uses any more.
    pub fn free(&self, block: usize) -> Outcome<()> {
        self.pool.free_on(block, self.stream)
    }
}
