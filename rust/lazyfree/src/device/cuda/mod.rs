//! A real GPU, through its primary context.

mod discovery;
mod driver;
mod graph;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use cudarc::driver::sys::{CUdevice_attribute, CUmemAccess_flags, CUmemAccessDesc, CUmemPool_attribute};
pub use discovery::devices;
use driver::{Driver, call};
use parking_lot::Mutex;

use super::host_memory::{HostAllocations, HostMemory};
use super::{
    Capture, Device, DeviceInfo, DeviceShared, DriverError, DriverResult, Memory, MemoryKind, PER_THREAD,
};
use crate::text::Name;
use crate::units::{ADDRESS_LIMIT, GRANULE};

const INVALID_DEVICE: u32 = 101;
const INVALID_CONTEXT: u32 = 201;
const NOT_READY: u32 = 600;
const CAPTURE_IMPLICIT: u32 = 906;

const CAPTURE_MODE_RELAXED: c_uint = 2;
const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;
const ATTACH_GLOBAL: c_uint = 1;
const HOST_PORTABLE_AND_MAPPED: c_uint = 3;
const RELEASE_THRESHOLD: c_uint = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD as c_uint;
const RESERVED_NOW: c_uint = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT as c_uint;

/// What every `CudaDevice` of one GPU refers to.
#[derive(Default)]
struct Shared {
    device_shared: DeviceShared,
    /// As a precaution the calls of virtual memory management take turns, since those of two threads can
    /// concern the same page or neighbouring addresses. None waits for work, and no warm call makes one.
    ///
    /// A corruption of the host's heap has been seen under stress, and its cause is not known. It does not appear in
    /// 5 to 7 million operations without this lock or the one on each event, nor without both under a checking `malloc`.
    mapping: Mutex<()>,
}

static SHARED: Mutex<BTreeMap<u32, &Shared>> = Mutex::new(BTreeMap::new());

/// The primary context is retained for good, as the CUDA runtime does: dropping the last reference
/// would destroy the streams and modules that the engine made in it.
pub struct CudaDevice {
    driver: &'static Driver,
    device: c_int,
    context: u64,
    /// A reset keeps the context's handle, and changes this. A driver before CUDA 12.0 has none.
    context_id: Option<u64>,
    info: DeviceInfo,
    rdma: bool,
    /// The NUMA node that host pages come from, if the device can have any.
    host_node: Option<c_int>,
    /// The other GPUs that are granted access to pages.
    peers: Vec<c_int>,
    shared: &'static Shared,
    on_host: HostAllocations,
}

/// Makes a driver call with the device's context current.
macro_rules! in_context {
    ($device:ident, $($call:tt)*) => {
        $device.enter(|| call!($device.driver, $($call)*))
    };
}

/// Like `in_context`, for a call that a global-mode capture on another thread would otherwise forbid.
macro_rules! beside_captures {
    ($device:ident, $($call:tt)*) => {
        $device.enter_relaxed(&mut || call!($device.driver, $($call)*))
    };
}

/// Like `beside_captures`, for what belongs to the device and so outlasts a reset of its context.
macro_rules! even_after_reset {
    ($device:ident, $($call:tt)*) => {
        if $device.was_reset() {
            $device.relaxed(&mut || call!($device.driver, $($call)*))
        } else {
            beside_captures!($device, $($call)*)
        }
    };
}

fn is_ready(query: DriverResult<()>) -> DriverResult<bool> {
    match query {
        Err(error) if error.code == NOT_READY => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl CudaDevice {
    pub fn open(ordinal: u32) -> DriverResult<Self> {
        let driver = Driver::get()?;
        let count = discovery::count(driver)?;
        if ordinal >= count {
            let context = format!("there is no GPU {ordinal}: the driver offers {count}, numbered from 0");
            return Err(DriverError::new(INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", context));
        }
        let device = discovery::handle(driver, ordinal)?;
        let info = discovery::describe(driver, ordinal)?;
        let mut context = 0;
        call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
        let shared = *SHARED.lock().entry(ordinal).or_insert_with(|| Box::leak(Box::default()));
        let context_id = driver.context_id(context).ok();
        let host_node = discovery::host_node(driver, device).filter(|_| info.virtual_memory);
        let (rdma, peers, on_host) = (false, Vec::new(), HostAllocations::default());
        Ok(Self { driver, device, context, context_id, info, rdma, host_node, peers, shared, on_host })
    }

    /// Grants each mapping to the GPUs that can reach this one, too, and marks pages for RDMA where that is allowed.
    /// Such a page must have one mapping at a time: with several, `cuMemMap` comes to fail with code 999.
    pub fn shared_with_peers(self) -> DriverResult<Self> {
        let rdma = discovery::allows_rdma(self.driver, self.device);
        Ok(Self { peers: discovery::peers(self.driver, self.device)?, rdma, ..self })
    }

    #[inline]
    fn enter(&self, work: impl FnOnce() -> DriverResult<()>) -> DriverResult<()> {
        if self.was_reset() {
            return Err(DriverError::reset());
        }
        let mut current = 0;
        call!(self.driver, cuCtxGetCurrent(&mut current))?;
        if current == self.context {
            return work();
        }
        call!(self.driver, cuCtxPushCurrent_v2(self.context))?;
        let outcome = work();
        // The outcome of the work is what counts: reporting a failed pop would lose what it made.
        let _ = call!(self.driver, cuCtxPopCurrent_v2(&mut current));
        outcome
    }

    /// One copy serves all entry points, which keeps the library small.
    #[inline(never)]
    fn enter_relaxed(&self, work: &mut dyn FnMut() -> DriverResult<()>) -> DriverResult<()> {
        self.enter(|| self.relaxed(work))
    }

    fn relaxed(&self, work: &mut dyn FnMut() -> DriverResult<()>) -> DriverResult<()> {
        let mut mode = CAPTURE_MODE_RELAXED;
        let exchanged = call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode)).is_ok();
        let outcome = work();
        if exchanged {
            let _ = call!(self.driver, cuThreadExchangeStreamCaptureMode(&mut mode));
        }
        outcome
    }

    fn default_pool(&self) -> DriverResult<u64> {
        let mut pool = 0;
        even_after_reset!(self, cuDeviceGetDefaultMemPool(&mut pool, self.device))?;
        Ok(pool)
    }

    fn pool_attribute(&self, attribute: c_uint) -> DriverResult<u64> {
        let (pool, mut value) = (self.default_pool()?, 0);
        even_after_reset!(self, cuMemPoolGetAttribute(pool, attribute, &mut value))?;
        Ok(value)
    }

    /// Waits, so that the host's side of the copy is not used after its borrow ends.
    fn copy_and_wait(&self, to: u64, from: u64, size: usize, stream: u64) -> DriverResult<()> {
        self.copy(to, from, size as u64, stream)?;
        self.synchronize_stream(stream)
    }

    fn free_now(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        match kind {
            MemoryKind::PinnedHost => beside_captures!(self, cuMemFreeHost(address)),
            MemoryKind::Device | MemoryKind::Managed => beside_captures!(self, cuMemFree_v2(address)),
        }
    }
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn is_simulated(&self) -> bool {
        false
    }

    fn device_shared(&self) -> &DeviceShared {
        &self.shared.device_shared
    }

    #[inline]
    fn was_reset(&self) -> bool {
        self.context_id.is_some_and(|first| match self.driver.context_id(self.context) {
            Ok(id) => id != first,
            Err(code) => matches!(code, INVALID_CONTEXT | DriverError::RESET),
        })
    }

    /// The context may keep its id until late in a reset. So this first asks for its state, which the driver
    /// offers to any thread, with or without a context.
    fn prepare_tick(&self) -> DriverResult<()> {
        let (mut flags, mut active) = (0, 0);
        call!(self.driver, cuDevicePrimaryCtxGetState(self.device, &mut flags, &mut active))?;
        if active == 0 || self.was_reset() { Err(DriverError::reset()) } else { Ok(()) }
    }

    fn memory(&self, kind: MemoryKind) -> DriverResult<Memory> {
        let (mut free, mut total) = (0, 0);
        if kind == MemoryKind::PinnedHost {
            (free, total) = super::host::pinnable_memory().unwrap_or((ADDRESS_LIMIT, ADDRESS_LIMIT));
        } else {
            beside_captures!(self, cuMemGetInfo_v2(&mut free, &mut total))?;
            if discovery::has(self.driver, self.device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED) {
                free = super::host::free_on_integrated_gpu(free, total);
            }
        }
        Ok(Memory { free, total })
    }

    fn has_host_pages(&self) -> bool {
        self.host_node.is_some()
    }

    fn memory_for_host_pages(&self) -> DriverResult<Memory> {
        self.memory(MemoryKind::PinnedHost)
    }

    fn reserve_addresses(&self, size: u64) -> DriverResult<u64> {
        let mut address = 0;
        let _turn = self.shared.mapping.lock();
        beside_captures!(self, cuMemAddressReserve(&mut address, size, GRANULE, 0, 0))?;
        Ok(address)
    }

    fn free_addresses(&self, address: u64, size: u64) -> DriverResult<()> {
        let _turn = self.shared.mapping.lock();
        even_after_reset!(self, cuMemAddressFree(address, size))
    }

    fn create_page(&self, size: u64) -> DriverResult<u64> {
        let (mut page, properties) = (0, discovery::page_properties(self.device, self.rdma));
        let _turn = self.shared.mapping.lock();
        beside_captures!(self, cuMemCreate(&mut page, size, &properties, 0))?;
        Ok(page)
    }

    fn create_host_page(&self, size: u64) -> DriverResult<u64> {
        let node = self.host_node.unwrap_or(0);
        let (mut page, properties) = (0, discovery::host_page_properties(node));
        let _turn = self.shared.mapping.lock();
        beside_captures!(self, cuMemCreate(&mut page, size, &properties, 0)).map(|()| page).map_err(|error| {
            DriverError { context: format!("{} for a host page on NUMA node {node}", error.context), ..error }
        })
    }

    fn release_page(&self, page: u64) -> DriverResult<()> {
        let _turn = self.shared.mapping.lock();
        even_after_reset!(self, cuMemRelease(page))
    }

    fn map(&self, address: u64, size: u64, page: u64) -> DriverResult<()> {
        let _turn = self.shared.mapping.lock();
        beside_captures!(self, cuMemMap(address, size, 0, page, 0))
    }

    fn grant_access(&self, address: u64, size: u64) -> DriverResult<()> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let users = std::iter::once(&self.device).chain(&self.peers);
        let access: Vec<_> =
            users.map(|&it| CUmemAccessDesc { location: discovery::location(it), flags }).collect();
        let _turn = self.shared.mapping.lock();
        beside_captures!(self, cuMemSetAccess(address, size, access.as_ptr(), access.len() as u64))
    }

    fn unmap(&self, address: u64, size: u64) -> DriverResult<()> {
        let _turn = self.shared.mapping.lock();
        even_after_reset!(self, cuMemUnmap(address, size))
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let mut address = 0;
        match kind {
            MemoryKind::Device => beside_captures!(self, cuMemAlloc_v2(&mut address, size)),
            MemoryKind::Managed => {
                beside_captures!(self, cuMemAllocManaged(&mut address, size, ATTACH_GLOBAL))
            }
            MemoryKind::PinnedHost => {
                beside_captures!(self, cuMemHostAlloc(&mut address, size, HOST_PORTABLE_AND_MAPPED))
            }
        }?;
        if kind != MemoryKind::Device {
            self.on_host.add(HostMemory::new(kind, address, size));
        }
        Ok(address)
    }

    fn allocate_staging(&self, size: u64) -> DriverResult<u64> {
        self.allocate(MemoryKind::PinnedHost, size)
    }

    fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        let Some(viewed) = self.on_host.remove(address).filter(|memory| Arc::strong_count(memory) > 1) else {
            return self.free_now(kind, address);
        };
        let (info, on_host) = (self.info.clone(), HostAllocations::default());
        let (heir, shared) = (Self { info, on_host, peers: Vec::new(), ..*self }, self.shared);
        // The view may outlast its pool, which a device does not know.
        let owner = Name::new("a host view");
        viewed.when_unused(move || {
            shared.device_shared.dispose(owner, Box::new(move || heir.free_now(kind, address)))
        });
        Ok(())
    }

    fn host_memory(&self, address: u64) -> Option<Arc<HostMemory>> {
        self.on_host.around(address)
    }

    fn shares_managed_memory(&self) -> bool {
        discovery::has(
            self.driver,
            self.device,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
        )
    }

    fn allocate_async(&self, size: u64, stream: u64) -> DriverResult<u64> {
        let (pool, mut address) = (self.default_pool()?, 0);
        beside_captures!(self, cuMemAllocFromPoolAsync(&mut address, size, pool, stream))?;
        Ok(address)
    }

    fn free_async(&self, address: u64, stream: u64) -> DriverResult<()> {
        beside_captures!(self, cuMemFreeAsync(address, stream))
    }

    fn swap_release_threshold(&self, bytes: u64) -> DriverResult<u64> {
        let (pool, previous) = (self.default_pool()?, self.pool_attribute(RELEASE_THRESHOLD)?);
        even_after_reset!(self, cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &bytes))?;
        Ok(previous)
    }

    fn driver_pool_bytes(&self) -> DriverResult<u64> {
        self.pool_attribute(RESERVED_NOW)
    }

    fn trim_driver_pool(&self, keep: u64) -> DriverResult<()> {
        let pool = self.default_pool()?;
        beside_captures!(self, cuMemPoolTrimTo(pool, keep))
    }

    fn stream_id(&self, stream: u64) -> DriverResult<u64> {
        let mut id = 0;
        beside_captures!(self, cuStreamGetId(stream, &mut id))?;
        Ok(id)
    }

    fn owns_stream(&self, stream: u64) -> DriverResult<bool> {
        let mut context = 0;
        beside_captures!(self, cuStreamGetCtx(stream, &mut context))?;
        Ok(context == self.context)
    }

    fn is_blocking(&self, stream: u64) -> DriverResult<bool> {
        let mut flags = 0;
        beside_captures!(self, cuStreamGetFlags(stream, &mut flags))?;
        Ok(flags & STREAM_NON_BLOCKING == 0)
    }

    fn is_capturing(&self, stream: u64) -> DriverResult<bool> {
        let mut status = 0;
        match in_context!(self, cuStreamIsCapturing(stream, &mut status)) {
            Err(error) if error.code == CAPTURE_IMPLICIT => Ok(true),
            outcome => outcome.map(|()| status != 0),
        }
    }

    fn is_finished(&self, stream: u64) -> DriverResult<bool> {
        is_ready(beside_captures!(self, cuStreamQuery(stream)))
    }

    fn stream_id_at_hand(&self, stream: u64) -> DriverResult<u64> {
        // Only the special handles depend on the current context.
        if stream <= PER_THREAD {
            return self.stream_id(stream);
        }
        let mut id = 0;
        call!(self.driver, cuStreamGetId(stream, &mut id)).map(|()| id)
    }

    #[inline]
    fn may_be_capturing(&self, stream: u64) -> bool {
        if stream <= PER_THREAD {
            return self.is_capturing(stream) != Ok(false);
        }
        self.driver.may_be_capturing(stream)
    }

    fn capture_of(&self, stream: u64) -> DriverResult<Option<Capture>> {
        let mut capture = None;
        self.enter(|| graph::capture_of(self.driver, stream).map(|found| capture = found))?;
        Ok(capture)
    }

    fn when_graph_is_gone(&self, graph: u64, notify: Box<dyn FnOnce() + Send>) -> DriverResult<()> {
        self.enter(|| graph::when_gone(self.driver, graph, notify))
    }

    fn create_event(&self) -> DriverResult<u64> {
        let mut event = 0;
        in_context!(self, cuEventCreate(&mut event, EVENT_DISABLE_TIMING))?;
        Ok(event)
    }

    fn destroy_event(&self, event: u64) {
        // This fails only once the context is lost, and the event with it.
        let _ = in_context!(self, cuEventDestroy_v2(event));
    }

    fn record(&self, event: u64, stream: u64) -> DriverResult<()> {
        in_context!(self, cuEventRecord(event, stream))
    }

    fn is_done(&self, event: u64) -> DriverResult<bool> {
        is_ready(beside_captures!(self, cuEventQuery(event)))
    }

    fn wait_on_stream(&self, event: u64, stream: u64) -> DriverResult<()> {
        in_context!(self, cuStreamWaitEvent(stream, event, 0))
    }

    fn wait_on_host(&self, event: u64) -> DriverResult<()> {
        beside_captures!(self, cuEventSynchronize(event))
    }

    /// `cuCtxSynchronize` invalidates every capture in the context. `cuMemFree` does not, and waits for the same
    /// work, since the driver cannot know which kernels use the memory. It holds up other threads' launches meanwhile.
    /// So does `cuMemFreeHost`, which serves when the device is full. `cuModuleUnload` would let launches go on,
    /// but loading a module to unload holds them up in the same way.
    fn synchronize(&self) -> DriverResult<()> {
        let mut address = 0;
        if beside_captures!(self, cuMemAlloc_v2(&mut address, 1)).is_ok() {
            return self.free_now(MemoryKind::Device, address);
        }
        beside_captures!(self, cuMemHostAlloc(&mut address, 1, 0))?;
        self.free_now(MemoryKind::PinnedHost, address)
    }

    fn synchronize_stream(&self, stream: u64) -> DriverResult<()> {
        beside_captures!(self, cuStreamSynchronize(stream))
    }

    fn copy(&self, to: u64, from: u64, size: u64, stream: u64) -> DriverResult<()> {
        beside_captures!(self, cuMemcpyAsync(to as *mut c_void, from as *const c_void, size, stream))
    }

    fn fill(&self, address: u64, size: u64, byte: u8, stream: u64) -> DriverResult<()> {
        in_context!(self, cuMemsetD8Async(address, byte, size, stream))
    }

    fn write(&self, address: u64, bytes: &[u8], stream: u64) -> DriverResult<()> {
        self.copy_and_wait(address, bytes.as_ptr() as u64, bytes.len(), stream)
    }

    fn read(&self, address: u64, bytes: &mut [u8], stream: u64) -> DriverResult<()> {
        self.copy_and_wait(bytes.as_mut_ptr() as u64, address, bytes.len(), stream)
    }
}
