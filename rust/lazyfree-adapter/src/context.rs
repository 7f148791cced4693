//! A CUDA context, and the ways to wait for all its work.

use std::ffi::{c_int, c_uint};

use crate::driver::{Driver, check};
use crate::failure::Outcome;

const CAPTURE_MODE_RELAXED: c_uint = 2;

/// The primary context of a GPU, which is retained for good.
#[derive(Clone, Copy)]
pub struct Context {
    /// A `CUcontext`.
    pub handle: usize,
    driver: &'static Driver,
}

impl Context {
    /// Makes the context if the GPU has none.
    pub fn primary(ordinal: c_int) -> Outcome<Self> {
        let (driver, mut device, mut handle) = (Driver::get()?, 0, 0);
        // SAFETY: the outputs are valid.
        unsafe {
            check((driver.cuDeviceGet)(&mut device, ordinal))?;
            check((driver.cuDevicePrimaryCtxRetain)(&mut handle, device))?;
        }
        Ok(Self { handle, driver })
    }

    /// A reset keeps the handle, and changes this.
    pub(crate) fn id(self) -> Outcome<u64> {
        let mut id = 0;
        // SAFETY: the context is retained, and the output is valid.
        check(unsafe { (self.driver.cuCtxGetId)(self.handle, &mut id) }).map(|()| id)
    }

    /// Makes driver calls in this context, which a capture in global mode would otherwise forbid.
    pub(crate) fn enter(self, work: impl FnOnce(&Driver) -> Outcome<()>) -> Outcome<()> {
        let (driver, mut mode, mut popped) = (self.driver, CAPTURE_MODE_RELAXED, 0);
        // SAFETY: the context is retained, and the outputs are valid.
        unsafe {
            check((driver.cuCtxPushCurrent_v2)(self.handle))?;
            (driver.cuThreadExchangeStreamCaptureMode)(&mut mode);
            let outcome = work(driver);
            (driver.cuThreadExchangeStreamCaptureMode)(&mut mode);
            (driver.cuCtxPopCurrent_v2)(&mut popped);
            outcome
        }
    }

    /// Waits for all work, and breaks no capture. A free does that, whatever it frees, but it holds up other threads'
    /// launches meanwhile. Pinned memory serves when the device is full.
    pub fn wait(self) -> Outcome<()> {
        let mut address = 0;
        // SAFETY: the output is valid, and only that allocation is freed.
        self.enter(|driver| unsafe {
            if (driver.cuMemAlloc_v2)(&mut address, 1) == 0 {
                return check((driver.cuMemFree_v2)(address));
            }
            check((driver.cuMemHostAlloc)(&mut address, 1, 0))?;
            check((driver.cuMemFreeHost)(address))
        })
    }

    /// Like `wait`, but it holds up no other thread, and breaks every capture in the context.
    pub fn synchronize(self) -> Outcome<()> {
        // SAFETY: it takes no argument.
        self.enter(|driver| check(unsafe { (driver.cuCtxSynchronize)() }))
    }
}
