//! The entry points of the CUDA driver that the adapters call. Handles travel as `usize`.

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use crate::failure::{Code, Failure, Outcome};
use crate::library::Library;

/// Turns the driver's code into a result.
pub fn check(code: Code) -> Outcome<()> {
    if code == 0 { Ok(()) } else { Err(Failure::Driver(code)) }
}

macro_rules! entry_points {
    ($(fn $name:ident($($argument:ty),*);)*) => {
        /// The functions of `cuda.h`, under their own names.
        #[allow(non_snake_case, missing_docs)]
        pub struct Driver {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> Code,)*
        }

        impl Driver {
            fn bind(library: &Library) -> Outcome<Self> {
                let name = |text: &'static str| std::ffi::CStr::from_bytes_with_nul(text.as_bytes()).unwrap_or_default();
                // SAFETY: each signature is that of cuda.h.
                unsafe { Ok(Self { $($name: library.get(name(concat!(stringify!($name), "\0")))?,)* }) }
            }
        }
    };
}

entry_points! {
    fn cuDeviceGet(*mut c_int, c_int);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    fn cuDeviceGetDefaultMemPool(*mut usize, c_int);
    fn cuDeviceGetMemPool(*mut usize, c_int);
    fn cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    fn cuDevicePrimaryCtxRetain(*mut usize, c_int);
    fn cuDevicePrimaryCtxRelease_v2(c_int);
    fn cuCtxGetCurrent(*mut usize);
    fn cuCtxGetId(usize, *mut u64);
    fn cuCtxGetDevice(*mut c_int);
    fn cuCtxPushCurrent_v2(usize);
    fn cuCtxPopCurrent_v2(*mut usize);
    fn cuCtxSynchronize();
    fn cuThreadExchangeStreamCaptureMode(*mut c_uint);
    fn cuMemAlloc_v2(*mut usize, usize);
    fn cuMemFree_v2(usize);
    fn cuMemHostAlloc(*mut usize, usize, c_uint);
    fn cuMemFreeHost(usize);
    fn cuMemsetD8Async(usize, u8, usize, usize);
    fn cuStreamCreateWithPriority(*mut usize, c_uint, c_int);
    fn cuStreamGetCtx(usize, *mut usize);
    fn cuStreamIsCapturing(usize, *mut c_uint);
    fn cuStreamSynchronize(usize);
}

impl Driver {
    /// Loads the driver, but does not initialise it. Each adapter keeps the addresses of its first call.
    pub fn get() -> Outcome<&'static Self> {
        static DRIVER: OnceLock<Driver> = OnceLock::new();
        if let Some(driver) = DRIVER.get() {
            return Ok(driver);
        }
        let driver = Self::bind(&Self::library()?)?;
        Ok(DRIVER.get_or_init(|| driver))
    }

    /// Loads the driver's library.
    pub fn library() -> Outcome<Library> {
        Library::load(c"libcuda.so.1")
            .ok_or_else(|| Failure::Unsupported("there is no NVIDIA driver".to_owned()))
    }
}
