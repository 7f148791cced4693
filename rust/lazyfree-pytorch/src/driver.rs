//! The one question that the adapter asks the CUDA driver.

use std::ptr::null_mut;
use std::sync::LazyLock;

use lazyfree_adapter::{Handle, Library};

type CaptureInfo =
    unsafe extern "C" fn(Handle, *mut u32, *mut u64, *mut usize, *mut usize, *mut usize) -> u32;

/// libtorch has loaded the driver by the time that it has a stream to ask about.
static CAPTURE_INFO: LazyLock<Option<CaptureInfo>> = LazyLock::new(|| {
    let cuda = Library::loaded(c"libcuda.so.1")?;
    // SAFETY: the signature is that of cuda.h.
    unsafe { cuda.get(c"cuStreamGetCaptureInfo_v2") }.ok()
});

pub fn is_loaded() -> bool {
    CAPTURE_INFO.is_some()
}

/// The id of the capture that a live stream is in, even if that has been invalidated.
pub fn capture_of(stream: Handle) -> Option<u64> {
    let capture_info = CAPTURE_INFO.filter(|_| stream != 0)?;
    let (mut status, mut id) = (0, 0);
    // SAFETY: the last three outputs are optional.
    let result = unsafe { capture_info(stream, &mut status, &mut id, null_mut(), null_mut(), null_mut()) };
    (result == 0 && status != 0).then_some(id)
}
