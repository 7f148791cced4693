//! Which GPU a call is for. Only the primary contexts are served, since the pools live in those.

use std::ffi::c_int;

use lazyfree_adapter::{Code, Driver, Handle, Pool, check};
use parking_lot::{Mutex, RwLock};

use crate::gpu::Gpu;
use crate::hooks::Call;
use crate::{blocks, java, say};

struct Primary {
    device: c_int,
    context: usize,
    /// `None` if the GPU gets no pool.
    gpu: Option<&'static Gpu>,
}

static PRIMARIES: RwLock<Vec<Primary>> = RwLock::new(Vec::new());

fn current_context(driver: &Driver) -> Option<usize> {
    let mut context = 0;
    // SAFETY: the output is valid.
    check(unsafe { (driver.cuCtxGetCurrent)(&mut context) }).ok().map(|()| context).filter(|&it| it != 0)
}

/// The GPU of the thread's context. Its pool is made if need be.
pub fn current() -> Option<&'static Gpu> {
    /// A free never takes it.
    static OPENING: Mutex<()> = Mutex::new(());
    let driver = Driver::get().ok()?;
    let context = current_context(driver)?;
    let known = || PRIMARIES.read().iter().find(|it| it.context == context).map(|it| it.gpu);
    if let Some(gpu) = known() {
        return gpu;
    }
    let device = device_if_primary(driver, context)?;
    // Java may load a library, whose initialiser may allocate. So the pool is made with no lock held.
    let handler = java::find_pool(device);
    let limit = java::limit(device);
    let _turn = OPENING.lock();
    known().unwrap_or_else(|| {
        // SAFETY: the agent gives null, or a handler that lazyfree has filled.
        let opened =
            unsafe { Pool::of(handler) }.and_then(|it| it.map(|it| Gpu::new(it, device, limit)).transpose());
        let opened =
            opened.inspect_err(|why| say(format_args!("WARNING: GPU {device} is left to the driver: {why}")));
        let gpu = opened.ok().flatten().map(|gpu| &*Box::leak(Box::new(gpu)));
        PRIMARIES.write().push(Primary { device, context, gpu });
        gpu
    })
}

/// Whether a stream, which may be one of the special handles, is in a GPU's primary context.
pub fn has_stream(gpu: &Gpu, stream: Handle) -> bool {
    let mut context = 0;
    // SAFETY: the stream is one that a library is passing to the driver, and the output is valid.
    let code = Driver::get().map(|driver| unsafe { (driver.cuStreamGetCtx)(stream, &mut context) });
    matches!(code, Ok(0)) && context == gpu.context()
}

/// The GPUs that have a pool by now.
pub fn opened() -> Vec<&'static Gpu> {
    PRIMARIES.read().iter().filter_map(|it| it.gpu).collect()
}

/// Retaining a primary context that is not active would make it, so that is asked first.
fn device_if_primary(driver: &Driver, context: usize) -> Option<c_int> {
    let (mut device, mut flags, mut active, mut primary) = (0, 0, 0, 0);
    // SAFETY: the outputs are valid, and only the reference that is taken here is released.
    unsafe {
        check((driver.cuCtxGetDevice)(&mut device)).ok()?;
        check((driver.cuDevicePrimaryCtxGetState)(device, &mut flags, &mut active))
            .ok()
            .filter(|()| active != 0)?;
        check((driver.cuDevicePrimaryCtxRetain)(&mut primary, device)).ok()?;
        (driver.cuDevicePrimaryCtxRelease_v2)(device);
    }
    (primary == context).then_some(device)
}

/// A reset frees every allocation. So it closes the pool, and the next call makes a new one.
pub fn reset(call: &Call) -> Code {
    let device = call.words[0] as c_int;
    let gone: Vec<_> = PRIMARIES.write().extract_if(.., |it| it.device == device).collect();
    gone.iter().filter_map(|it| it.gpu).for_each(blocks::forget_those_of);
    java::close_pool(device);
    call.forward()
}
