//! Which GPU a call is for. Only the primary contexts are served, since the pools live in those.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lazyfree_adapter::{Code, Context, Driver, Handle, Outcome, Pool, check};
use parking_lot::RwLock;

use crate::call::{Call, SUCCESS};
use crate::gpu::Gpu;
use crate::java::{self, Request};
use crate::{blocks, say};

/// How long a call waits for Java before the driver serves it. Java may be waiting for the caller, which can be in a
/// library's initialiser, in a critical region of JNI, or on the way out of the process.
const TIMEOUT: Duration = Duration::from_secs(3);

struct Primary {
    device: c_int,
    context: usize,
    /// It gives `None` if the GPU gets no pool.
    gpu: Arc<Request<Option<&'static Gpu>>>,
    deadline: Instant,
}

static PRIMARIES: RwLock<Vec<Primary>> = RwLock::new(Vec::new());

/// Contexts that have enabled peer access, each with the handle of the context whose memory it reaches.
static PEERS: RwLock<Vec<(Context, usize)>> = RwLock::new(Vec::new());

fn current_context() -> Option<usize> {
    let mut context = 0;
    // SAFETY: the output is valid.
    check(unsafe { (Driver::get().ok()?.cuCtxGetCurrent)(&mut context) }).ok()?;
    (context != 0).then_some(context)
}

/// The GPU of the thread's context. Its pool is made if need be.
pub fn current() -> Option<&'static Gpu> {
    let context = current_context()?;
    if let Some(gpu) = PRIMARIES.read().iter().find(|it| it.context == context).and_then(|it| it.gpu.answer())
    {
        return gpu;
    }
    let device = device_if_primary(context)?;
    let (request, deadline) = {
        let mut primaries = PRIMARIES.write();
        if primaries.iter().all(|it| it.context != context) {
            let gpu = Request::make(move || {
                let warn = |why: &_| say(format_args!("WARNING: GPU {device} is left to the driver: {why}"));
                open(device).inspect_err(warn).ok().flatten()
            });
            primaries.push(Primary { device, context, gpu, deadline: Instant::now() + TIMEOUT });
        }
        primaries.iter().find(|it| it.context == context).map(|it| (Arc::clone(&it.gpu), it.deadline))?
    };
    request.wait_until(deadline).flatten()
}

fn open(device: c_int) -> Outcome<Option<&'static Gpu>> {
    // SAFETY: the agent gives null, or a handler that lazyfree has filled.
    let Some(pool) = (unsafe { Pool::of(java::handler(device)) })? else { return Ok(None) };
    Ok(Some(Box::leak(Box::new(Gpu::new(pool, device, java::limit(device))?))))
}

/// Whether a stream, which may be one of the special handles, is in a GPU's primary context.
pub fn has_stream(gpu: &Gpu, stream: Handle) -> bool {
    let mut context = 0;
    // SAFETY: the stream is one that a library is passing to the driver, and the output is valid.
    let code = Driver::get().map(|driver| unsafe { (driver.cuStreamGetCtx)(stream, &mut context) });
    matches!(code, Ok(SUCCESS)) && context == gpu.context().handle
}

/// The GPUs that have a pool by now.
pub fn opened() -> Vec<&'static Gpu> {
    PRIMARIES.read().iter().filter_map(|it| it.gpu.answer().flatten()).collect()
}

/// The other contexts whose kernels can use a GPU's memory.
pub fn peers_of(gpu: &Gpu) -> Vec<Context> {
    PEERS.read().iter().filter(|it| it.1 == gpu.context().handle).map(|it| it.0).collect()
}

/// Takes the current context. Retaining a primary one that is not active would make it, so that is asked first.
fn device_if_primary(context: usize) -> Option<c_int> {
    let (driver, mut device, mut flags, mut active, mut primary) = (Driver::get().ok()?, 0, 0, 0, 0);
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

/// `cuCtxEnablePeerAccess`. From then on, a free waits for the peer's work too.
pub fn enable_peer_access(call: &Call) -> Code {
    let (code, owner) = (call.forward(), call.words[0]);
    let device = current_context().filter(|_| code == SUCCESS).and_then(device_if_primary);
    if let Some(peer) = device.and_then(|device| Context::primary(device).ok()) {
        let mut peers = PEERS.write();
        peers.retain(|it| (it.0.handle, it.1) != (peer.handle, owner));
        peers.push((peer, owner));
    }
    code
}

/// `cuDevicePrimaryCtxReset`, which frees every block but the stream-ordered ones. The next call makes a new pool.
/// The old one is closed, or left to those blocks if there are any.
pub fn reset(call: &Call) -> Code {
    let device = call.words[0] as c_int;
    let gone: Vec<_> = PRIMARIES.write().extract_if(.., |it| it.device == device).collect();
    PEERS.write().retain(|(peer, owner)| gone.iter().all(|it| ![peer.handle, *owner].contains(&it.context)));
    let mut is_in_use = false;
    for gpu in gone.iter().filter_map(|it| it.gpu.answer().flatten()) {
        drop(gpu.context().synchronize());
        blocks::remove_plain(gpu).into_iter().for_each(|block| drop(gpu.free_now(block)));
        gpu.pool().trim();
        is_in_use = blocks::has_any(gpu);
    }
    Request::make(move || java::retire(device, is_in_use)).wait_until(Instant::now() + TIMEOUT);
    call.forward()
}
