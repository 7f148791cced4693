//! The CUDA driver's entry points, loaded at run time.
//!
//! cudarc supplies the structures. The functions are declared here as
//! returning `u32`, because cudarc's `CUresult` is a closed enum, in which a code from a newer
//! driver would be undefined behaviour. Opaque handles travel as `u64`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::{
    CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationProp, CUmemAllocationType,
};
use libloading::Library;

use crate::device::{DriverError, DriverResult};

const _: () = assert!(size_of::<usize>() == 8, "handles and sizes are passed as u64");

const NO_DEVICE: u32 = 100;
/// `CUDA_ERROR_NOT_FOUND`, which also stands for an entry point that the driver lacks.
const NOT_FOUND: u32 = 500;

/// `CUmemAllocationProp`, with plain numbers, since cudarc's closed enum of locations lacks the host.
#[repr(C)]
pub struct PageProperties {
    pub allocation_type: CUmemAllocationType,
    pub handle_types: CUmemAllocationHandleType,
    /// A type, and the ordinal of a device or the number of a node.
    pub location: [c_int; 2],
    pub windows_metadata: u64,
    pub compression: u8,
    pub rdma: u8,
    pub usage_and_reserved: [u8; 6],
}

const _: () = assert!(size_of::<PageProperties>() == size_of::<CUmemAllocationProp>());

macro_rules! entry_points {
    ($(fn $name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub struct Driver {
            $(pub $name: Option<unsafe extern "C" fn($($argument),*) -> u32>,)*
        }

        impl Driver {
            fn bind(library: &'static Library) -> Self {
                // SAFETY: each signature is that of cuda.h, and the library is never unloaded.
                unsafe { Self { $($name: library.get(stringify!($name).as_bytes()).ok().map(|f| *f),)* } }
            }
        }
    };
}

entry_points! {
    fn cuInit(c_uint);
    fn cuGetErrorName(u32, *mut *const c_char);
    fn cuDriverGetVersion(*mut c_int);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGet(*mut c_int, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, c_int);
    fn cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    fn cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    fn cuDeviceTotalMem_v2(*mut u64, c_int);
    fn cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    fn cuDevicePrimaryCtxRetain(*mut u64, c_int);
    fn cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    fn cuCtxGetCurrent(*mut u64);
    fn cuCtxGetId(u64, *mut u64);
    fn cuCtxPushCurrent_v2(u64);
    fn cuCtxPopCurrent_v2(*mut u64);
    fn cuThreadExchangeStreamCaptureMode(*mut c_uint);
    fn cuMemGetInfo_v2(*mut u64, *mut u64);
    fn cuMemGetAllocationGranularity(*mut u64, *const PageProperties, c_uint);
    fn cuMemAddressReserve(*mut u64, u64, u64, u64, u64);
    fn cuMemAddressFree(u64, u64);
    fn cuMemCreate(*mut u64, u64, *const PageProperties, u64);
    fn cuMemRelease(u64);
    fn cuMemMap(u64, u64, u64, u64, u64);
    fn cuMemSetAccess(u64, u64, *const CUmemAccessDesc, u64);
    fn cuMemUnmap(u64, u64);
    fn cuMemAlloc_v2(*mut u64, u64);
    fn cuMemAllocManaged(*mut u64, u64, c_uint);
    fn cuMemHostAlloc(*mut u64, u64, c_uint);
    fn cuMemFree_v2(u64);
    fn cuMemFreeHost(u64);
    fn cuDeviceGetDefaultMemPool(*mut u64, c_int);
    fn cuMemAllocFromPoolAsync(*mut u64, u64, u64, u64);
    fn cuMemFreeAsync(u64, u64);
    fn cuMemPoolGetAttribute(u64, c_uint, *mut u64);
    fn cuMemPoolSetAttribute(u64, c_uint, *const u64);
    fn cuMemPoolTrimTo(u64, u64);
    fn cuStreamGetId(u64, *mut u64);
    fn cuStreamGetCtx(u64, *mut u64);
    fn cuStreamGetFlags(u64, *mut c_uint);
    fn cuStreamIsCapturing(u64, *mut c_uint);
    fn cuStreamGetCaptureInfo_v2(u64, *mut c_uint, *mut u64, *mut u64, *mut c_void, *mut c_void);
    fn cuUserObjectCreate(*mut u64, *mut c_void, unsafe extern "C" fn(*mut c_void), c_uint, c_uint);
    fn cuUserObjectRelease(u64, c_uint);
    fn cuGraphRetainUserObject(u64, u64, c_uint, c_uint);
    fn cuStreamWaitEvent(u64, u64, c_uint);
    fn cuStreamQuery(u64);
    fn cuStreamSynchronize(u64);
    fn cuEventCreate(*mut u64, c_uint);
    fn cuEventDestroy_v2(u64);
    fn cuEventRecord(u64, u64);
    fn cuEventQuery(u64);
    fn cuEventSynchronize(u64);
    fn cuMemsetD8Async(u64, u8, u64, u64);
    fn cuMemcpyAsync(*mut c_void, *const c_void, u64, u64);
}

/// Calls an entry point and turns its code into a result.
///
/// This is the one place where the driver is entered. Callers pass pointers to their own locals and
/// slices, handles that the driver gave out, and streams vouched for through `Stream::from_raw`.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        match $driver.$name {
            // SAFETY: the signature is checked against the table above; see the macro's comment for the rest.
            Some(function) => $driver.check(stringify!($name), unsafe { function($($argument),*) }),
            None => Err($crate::device::cuda::driver::missing(stringify!($name))),
        }
    };
}
pub(super) use call;

#[cold]
pub fn missing(function: &str) -> DriverError {
    let context = format!("this driver has no {function}; update it to one for CUDA 12.0 or later");
    DriverError::new(NOT_FOUND, "CUDA_ERROR_NOT_FOUND", context)
}

fn no_driver(why: &str) -> DriverError {
    DriverError::new(NO_DEVICE, "CUDA_ERROR_NO_DEVICE", format!("no NVIDIA driver was found ({why})"))
}

impl Driver {
    /// The initialised driver, or why there is none.
    pub fn get() -> DriverResult<&'static Self> {
        static DRIVER: LazyLock<DriverResult<Driver>> = LazyLock::new(Driver::load);
        DRIVER.as_ref().map_err(Clone::clone)
    }

    /// Only from the system's folder, where the driver puts it. The usual search takes in the working directory.
    #[cfg(windows)]
    fn load() -> DriverResult<Self> {
        use libloading::os::windows::{self, LOAD_LIBRARY_SEARCH_SYSTEM32};
        // SAFETY: loading the driver runs its initialisers, which have no preconditions.
        let library =
            unsafe { windows::Library::load_with_flags("nvcuda.dll", LOAD_LIBRARY_SEARCH_SYSTEM32) };
        let library = library.map_err(|_| no_driver("nvcuda.dll is not in System32"))?;
        Self::initialise(Box::leak(Box::new(library.into())))
    }

    #[cfg(not(windows))]
    fn load() -> DriverResult<Self> {
        use cudarc::driver::sys;
        const STUB_LIBRARY: u32 = 34;
        // SAFETY: loading libcuda runs its initialisers, which have no preconditions. `culib` would
        // panic without the library, hence the test.
        let library = unsafe { sys::is_culib_present().then(|| sys::culib()) };
        let library = library.ok_or_else(|| no_driver("libcuda.so.1 is not on the library path"))?;
        Self::initialise(library).or_else(|error| {
            if error.code != STUB_LIBRARY {
                return Err(error);
            }
            // A toolkit's stub named libcuda.so can hide the real driver.
            // SAFETY: as above.
            let real = unsafe { Library::new("libcuda.so.1") }.map_err(|_| error)?;
            Self::initialise(Box::leak(Box::new(real)))
        })
    }

    fn initialise(library: &'static Library) -> DriverResult<Self> {
        let driver = Self::bind(library);
        call!(driver, cuInit(0))?;
        Ok(driver)
    }

    /// Builds no error, since warm frees ask this.
    #[inline]
    pub fn may_be_capturing(&self, stream: u64) -> bool {
        let mut status = 0;
        // SAFETY: as for `call!`.
        self.cuStreamIsCapturing.is_none_or(|ask| unsafe { ask(stream, &mut status) } != 0) || status != 0
    }

    /// The id, or the code of the failure. Warm frees ask this too.
    #[inline]
    pub fn context_id(&self, context: u64) -> Result<u64, u32> {
        let mut id = 0;
        // SAFETY: as for `call!`.
        let code = self.cuCtxGetId.map_or(NOT_FOUND, |ask| unsafe { ask(context, &mut id) });
        if code == 0 { Ok(id) } else { Err(code) }
    }

    #[inline]
    pub fn check(&self, function: &str, code: u32) -> DriverResult<()> {
        if code == 0 { Ok(()) } else { Err(self.failure(function, code)) }
    }

    #[cold]
    fn failure(&self, function: &str, code: u32) -> DriverError {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points `text` at a static, terminated string.
        let name = self.cuGetErrorName.and_then(|name_of| unsafe {
            (name_of(code, &mut text) == 0 && !text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        });
        DriverError::new(code, name.unwrap_or("unknown CUDA error".into()), format!("{function} failed"))
    }
}
