//! The two questions that the adapter asks the CUDA driver.

use std::ptr::null_mut;
use std::sync::LazyLock;

use lazyfree_adapter::{Handle, Library};

struct Driver {
    is_capturing: unsafe extern "C" fn(Handle, *mut u32) -> u32,
    capture_info: unsafe extern "C" fn(Handle, *mut u32, *mut u64, *mut usize, *mut usize, *mut usize) -> u32,
}

/// libtorch has loaded the driver by the time that it has a stream to ask about.
static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| {
    let cuda = Library::loaded(c"libcuda.so.1")?;
    // SAFETY: the signatures are those of cuda.h.
    unsafe {
        Some(Driver {
            is_capturing: cuda.get(c"cuStreamIsCapturing").ok()?,
            capture_info: cuda.get(c"cuStreamGetCaptureInfo_v2").ok()?,
        })
    }
});

pub fn is_loaded() -> bool {
    DRIVER.is_some()
}

/// Whether a live stream is in a capture, even one that has been invalidated. Any thread may ask this.
pub fn is_capturing(stream: Handle) -> bool {
    let mut status = 0;
    // SAFETY: the output is writable.
    let ask = |driver: &Driver| unsafe { (driver.is_capturing)(stream, &mut status) } == 0;
    stream != 0 && DRIVER.as_ref().is_some_and(ask) && status != 0
}

/// The id of that capture. The driver can crash if another thread ends the capture meanwhile.
pub fn capture_of(stream: Handle) -> Option<u64> {
    let driver = DRIVER.as_ref().filter(|_| stream != 0)?;
    let (mut status, mut id) = (0, 0);
    // SAFETY: the last three outputs are optional.
    let result =
        unsafe { (driver.capture_info)(stream, &mut status, &mut id, null_mut(), null_mut(), null_mut()) };
    (result == 0 && status != 0).then_some(id)
}
