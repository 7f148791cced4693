//! Counts the graph captures that are open.
//!
//! `cuCtxSynchronize` is the fastest way for a free to wait for the device, but it breaks every capture.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lazyfree_adapter::{Code, Driver, Handle};
use parking_lot::RwLock;

use crate::call::{Call, SUCCESS};
use crate::launches;

/// It errs on the high side: a capture whose stream is destroyed counts for good.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Read during work that no capture may overlap.
static GATE: RwLock<()> = RwLock::new(());

/// For a process in which some library calls the driver unseen, and so may be capturing at any time.
pub fn assume_open() {
    OPEN.fetch_add(1, SeqCst);
}

/// Does the work if no capture is open, and keeps any from beginning meanwhile.
pub fn unless_open<T>(work: impl FnOnce() -> T) -> Option<T> {
    let _gate = GATE.try_read()?;
    (OPEN.load(SeqCst) == 0).then(work)
}

pub fn is_capturing(stream: Handle) -> bool {
    let mut status = 0;
    // SAFETY: the stream is one that a library is passing to the driver, and the output is valid.
    let code = Driver::get().map(|driver| unsafe { (driver.cuStreamIsCapturing)(stream, &mut status) });
    !matches!(code, Ok(SUCCESS)) || status != 0
}

pub fn begin(call: &Call) -> Code {
    OPEN.fetch_add(1, SeqCst);
    drop(GATE.write());
    // A swap of pages copies on the default stream, which would break the capture.
    let _no_swap = launches::enter();
    let code = call.forward();
    if code != SUCCESS {
        OPEN.fetch_sub(1, SeqCst);
    }
    code
}

/// A capture that has been invalidated ends with an error, and one that another thread owns does not end.
pub fn end(call: &Call) -> Code {
    const INVALIDATED: Code = 901;
    let code = call.forward();
    if code == SUCCESS || code == INVALIDATED {
        let _ = OPEN.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1));
    }
    code
}
