//! What the driver tells of graph captures.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;

use super::driver::{Driver, call};
use crate::device::{Capture, DriverResult};

const CAPTURE_NONE: c_uint = 0;
const CAPTURE_ACTIVE: c_uint = 1;
const NO_DESTRUCTOR_SYNC: c_uint = 1;
const MOVE_REFERENCE: c_uint = 1;

/// Emptied if the graph does not take the user object, whose destructor then runs too early.
type Notice = Mutex<Option<Box<dyn FnOnce() + Send>>>;

pub fn capture_of(driver: &Driver, stream: u64) -> DriverResult<Option<Capture>> {
    let (mut status, mut id, mut graph) = (0, 0, 0);
    call!(
        driver,
        cuStreamGetCaptureInfo_v2(stream, &mut status, &mut id, &mut graph, null_mut(), null_mut())
    )?;
    Ok(match status {
        CAPTURE_NONE => None,
        CAPTURE_ACTIVE => Some(Capture::Active { id, graph }),
        _ => Some(Capture::Invalidated),
    })
}

/// Gives the graph a user object, which its clones, executables and launches keep alive.
pub fn when_gone(driver: &Driver, graph: u64, notify: Box<dyn FnOnce() + Send>) -> DriverResult<()> {
    let (notice, mut object) = (Arc::new(Notice::new(Some(notify))), 0);
    let reference = Arc::into_raw(Arc::clone(&notice)).cast_mut().cast();
    call!(driver, cuUserObjectCreate(&mut object, reference, destroy, 1, NO_DESTRUCTOR_SYNC))
        // SAFETY: the driver has not taken the reference.
        .inspect_err(|_| drop(unsafe { Arc::<Notice>::from_raw(reference.cast()) }))?;
    call!(driver, cuGraphRetainUserObject(graph, object, 1, MOVE_REFERENCE)).inspect_err(|_| {
        notice.lock().take();
        let _ = call!(driver, cuUserObjectRelease(object, 1));
    })
}

unsafe extern "C" fn destroy(reference: *mut c_void) {
    // SAFETY: the driver passes, once, the reference that `when_gone` gave it.
    let notice = unsafe { Arc::<Notice>::from_raw(reference.cast()) };
    let notify = notice.lock().take();
    notify.into_iter().for_each(|notify| notify());
}
