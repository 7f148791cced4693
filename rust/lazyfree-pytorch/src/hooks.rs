//! The allocator as libtorch sees it: its pluggable one, with the methods below in the virtual table.
//!
//! That class's callbacks would not do. It has none for `cacheInfo`, without which cuDNN's benchmark
//! throws. In 2.7 it never forgets the address of a tensor, and its `raw_deleter` cannot take what
//! `raw_alloc` gave. Its copies between GPUs work only on memory from `cudaMalloc`.
//! The order of the table differs between releases, so a slot is found by its contents.
//!
//! C++ exceptions pass through these methods, thrown by an unwinder that may not be Rust's. So they own
//! nothing that needs dropping, and leave their work to [`or_throw`].

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

use lazyfree_adapter::{Failure, Handle, Library, Outcome, Pools, without_panic};
use parking_lot::Mutex;

use crate::allocator::{Allocator, Ordinal};
use crate::graphs::GraphPoolId;
use crate::streams::Stream;
use crate::torch::{self, CUDA, CudaStream, DataPtr, Device, Exception, Torch};

/// The object that a method is called on.
type This = usize;

struct Installed {
    torch: Torch,
    allocator: Allocator,
}

static INSTALLED: OnceLock<Installed> = OnceLock::new();

/// `cudaMemcpyDeviceToDevice`.
const DEVICE_TO_DEVICE: c_int = 3;

const TABLE: &CStr = c"_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE";
const INITIALIZED: &CStr = c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator11initializedEv";

/// Each method, with the names that it has in one release or another.
#[rustfmt::skip]
const METHODS: [(*const (), &[&CStr]); 12] = [
    (allocate as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator8allocateEm"]),
    (raw_deleter as _, &[c"_ZNK5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator11raw_deleterEv"]),
    (raw_alloc as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator9raw_allocEm"]),
    (raw_alloc_with_stream as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator21raw_alloc_with_streamEmP11CUstream_st"]),
    (raw_delete as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator10raw_deleteEPv"]),
    (record_stream as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator12recordStreamERKN3c107DataPtrENS3_4cuda10CUDAStreamE"]),
    (empty_cache as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator10emptyCacheEv", c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator10emptyCacheESt4pairIyyE"]),
    (cache_info as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator9cacheInfoEaPm"]),
    (memcpy_async as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator11memcpyAsyncEPviPKvimP11CUstream_stb"]),
    (begin_capture as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator19beginAllocateToPoolEaSt4pairIyyESt8functionIFbP11CUstream_stEE"]),
    (end_capture as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator17endAllocateToPoolEaSt4pairIyyE"]),
    (release_graph as _, &[c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator11releasePoolEaSt4pairIyyE"]),
];

/// Makes libtorch allocate from these pools. If it fails, libtorch is as it was.
pub fn install(pools: Pools) -> Outcome<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    if let Some(installed) = INSTALLED.get() {
        return installed.allocator.replace_pools(pools);
    }
    let library = torch::find()?;
    let (torch, original) = (Torch::of(&library)?, library.words(TABLE)?);
    let mut table = original.to_vec();
    for (method, names) in METHODS {
        table[slot(&library, original, names)?] = method as usize;
    }
    // SAFETY: every allocator has `initialized` in the slot where the pluggable one has it.
    if unsafe { Torch::ask(torch.allocator.load(SeqCst), slot(&library, original, &[INITIALIZED])?) } {
        let why = "too late: libtorch has already used the GPU, or been given another allocator. \
                   Install lazyfree before the first tensor or model goes to a GPU";
        return Err(Failure::Refused(why.to_owned()));
    }
    let torch = &INSTALLED.get_or_init(|| Installed { torch, allocator: Allocator::new(pools) }).torch;
    // SAFETY: the table has all of `METHODS`.
    unsafe {
        let allocator = torch.new_allocator(table.leak());
        torch.allocator.store(allocator, SeqCst);
        torch.announce(allocator);
    }
    Ok(())
}

fn slot(library: &Library, table: &[usize], names: &[&CStr]) -> Outcome<usize> {
    let address = names.iter().find_map(|name| library.address(name).ok());
    table.iter().position(|&entry| Some(entry) == address).ok_or_else(|| library.lacks(names[0]))
}

fn installed() -> &'static Installed {
    INSTALLED.get().expect("libtorch is given these methods only after this is set")
}

fn or_throw<T: Copy>(work: impl FnOnce(&Allocator) -> Outcome<T> + Copy) -> T {
    #[inline(never)]
    fn attempt<T>(work: impl FnOnce(&Allocator) -> Outcome<T>) -> Result<T, Exception> {
        without_panic(|| work(&installed().allocator))
            .map_err(|failure| installed().torch.exception(&failure))
    }
    match attempt(work) {
        Ok(value) => value,
        // SAFETY: the exception is new, and neither this function nor its callers own anything.
        Err(exception) => unsafe { installed().torch.throw(exception) },
    }
}

fn current_gpu() -> Ordinal {
    match installed().torch.current_gpu() {
        Ok(ordinal) => ordinal,
        Err(code) => {
            or_throw(|_| Err(Failure::Refused(format!("lazyfree: no current GPU: CUDA error {code}"))))
        }
    }
}

fn free(allocator: &Allocator, address: usize) -> Outcome<()> {
    allocator.free(address, |ordinal| installed().torch.freeing_stream(ordinal))
}

/// It runs in destructors, which cannot throw.
extern "C" fn deleter(address: usize) {
    drop(without_panic(|| free(&installed().allocator, address)));
}

extern "C-unwind" fn allocate(_: This, bytes: usize) -> DataPtr {
    let ordinal = current_gpu();
    let stream = installed().torch.current_stream(ordinal);
    let data = or_throw(|allocator| allocator.allocate(bytes, ordinal, stream));
    DataPtr { data, deleter, context: data, device: Device { kind: CUDA, ordinal } }
}

extern "C" fn raw_deleter(_: This) -> extern "C" fn(usize) {
    deleter
}

extern "C-unwind" fn raw_alloc(this: This, bytes: usize) -> usize {
    allocate(this, bytes).data
}

extern "C-unwind" fn raw_alloc_with_stream(_: This, bytes: usize, handle: Handle) -> usize {
    let ordinal = current_gpu();
    or_throw(|allocator| allocator.allocate(bytes, ordinal, Stream { handle, permanent: false }))
}

extern "C-unwind" fn raw_delete(_: This, address: usize) {
    or_throw(|allocator| free(allocator, address));
}

extern "C-unwind" fn record_stream(_: This, tensor: &DataPtr, stream: CudaStream) {
    let (ordinal, stream) = (stream.device.ordinal, installed().torch.stream(stream));
    or_throw(|allocator| allocator.use_on(tensor.data, ordinal, stream));
}

/// Later releases pass the id of a graph pool, which makes no difference here.
extern "C-unwind" fn empty_cache(_: This) {
    or_throw(|allocator| {
        allocator.trim();
        Ok(())
    });
}

extern "C-unwind" fn cache_info(_: This, ordinal: Ordinal, largest_block: &mut usize) {
    *largest_block = or_throw(|allocator| allocator.gpu(ordinal)?.largest_block());
}

/// Without peer access, only the runtime's peer copy can move pages or the driver's pool between two GPUs.
extern "C" fn memcpy_async(
    _: This,
    to: usize,
    to_gpu: c_int,
    from: usize,
    from_gpu: c_int,
    bytes: usize,
    stream: Handle,
    has_peer_access: bool,
) -> c_int {
    let torch = &installed().torch;
    // SAFETY: libtorch vouches for the memory, the GPUs and the stream.
    unsafe {
        if has_peer_access || to_gpu == from_gpu {
            (torch.memcpy)(to, from, bytes, DEVICE_TO_DEVICE, stream)
        } else {
            (torch.memcpy_peer)(to, to_gpu, from, from_gpu, bytes, stream)
        }
    }
}

/// libtorch also passes a filter for streams. That points into the graph, which a failed capture outlives.
extern "C-unwind" fn begin_capture(_: This, ordinal: Ordinal, graph_pool: GraphPoolId) {
    let origin = installed().torch.current_stream(ordinal);
    or_throw(|allocator| allocator.gpu(ordinal)?.begin_capture(graph_pool, origin));
}

extern "C-unwind" fn end_capture(_: This, ordinal: Ordinal, graph_pool: GraphPoolId) {
    or_throw(|allocator| allocator.gpu(ordinal).map(|gpu| gpu.end_capture(graph_pool)));
}

extern "C-unwind" fn release_graph(_: This, ordinal: Ordinal, graph_pool: GraphPoolId) {
    or_throw(|allocator| allocator.gpu(ordinal).map(|gpu| gpu.release_graph(graph_pool)));
}
