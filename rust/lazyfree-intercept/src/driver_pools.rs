//! Which of the driver's stream-ordered pools lazyfree can stand in for.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};

use lazyfree_adapter::{Code, Driver, check};
use parking_lot::RwLock;

use crate::call::{Call, SUCCESS};
use crate::gpu::Gpu;

/// The start of a `CUmemPoolProps`.
#[repr(C)]
struct Properties {
    allocation_type: c_int,
    handle_types: c_int,
    location_type: c_int,
    device: c_int,
    win32_security_attributes: usize,
    max_size: usize,
    usage: u16,
}

/// The device of each pool that a library has made, and that holds ordinary memory of that device.
static ORDINARY: RwLock<BTreeMap<usize, c_int>> = RwLock::new(BTreeMap::new());

impl Properties {
    /// RMM asks for memory that the decompression engine can use, even on a GPU that has none.
    fn is_ordinary(&self) -> bool {
        const PINNED: c_int = 1;
        const ON_DEVICE: c_int = 1;
        const FOR_DECOMPRESSION: u16 = 2;
        (self.allocation_type, self.location_type, self.handle_types, self.max_size)
            == (PINNED, ON_DEVICE, 0, 0)
            && (self.usage == 0 || self.usage == FOR_DECOMPRESSION && !can_decompress(self.device))
    }
}

fn can_decompress(device: c_int) -> bool {
    const DECOMPRESS_ALGORITHMS: c_uint = 136;
    let mut algorithms = 0;
    // SAFETY: the output is valid. A driver that does not know the attribute leaves it alone.
    drop(
        Driver::get()
            .map(|it| unsafe { (it.cuDeviceGetAttribute)(&mut algorithms, DECOMPRESS_ALGORITHMS, device) }),
    );
    algorithms != 0
}

/// `cuMemPoolCreate`.
pub unsafe fn create(call: &Call) -> Code {
    let code = call.forward();
    if code == SUCCESS {
        // SAFETY: the driver has written the first argument, and read the second.
        let (pool, properties) =
            unsafe { (*(call.words[0] as *const usize), &*(call.words[1] as *const Properties)) };
        if properties.is_ordinary() {
            ORDINARY.write().insert(pool, properties.device);
        }
    }
    code
}

/// `cuMemPoolDestroy`. As with the driver, the blocks stay valid until they are freed.
pub fn destroy(call: &Call) -> Code {
    ORDINARY.write().remove(&call.words[0]);
    call.forward()
}

fn ask(gpu: &Gpu, question: fn(&Driver) -> unsafe extern "C" fn(*mut usize, c_int) -> Code) -> Option<usize> {
    let mut pool = 0;
    // SAFETY: the output is valid.
    check(unsafe { question(Driver::get().ok()?)(&mut pool, gpu.device) }).ok().map(|()| pool)
}

/// The one that `cuMemAllocAsync` draws from.
pub fn current(gpu: &Gpu) -> Option<usize> {
    ask(gpu, |driver| driver.cuDeviceGetMemPool)
}

pub fn is_ordinary(pool: usize, gpu: &Gpu) -> bool {
    ORDINARY.read().get(&pool) == Some(&gpu.device)
        || ask(gpu, |driver| driver.cuDeviceGetDefaultMemPool) == Some(pool)
}
