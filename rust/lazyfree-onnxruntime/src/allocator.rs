//! The `OrtAllocator` of one GPU.

use lazyfree_adapter::{Failure, Outcome, Pools, without_panic};
use parking_lot::RwLock;

use crate::api::Api;
use crate::call;
use crate::exception::{Exception, RuntimeError};
use crate::memory::Memory;

/// The release whose layout this has.
const VERSION: u32 = 23;

/// It is never freed, since nothing tells when the last session and tensor have let go of it.
#[repr(C)]
struct Allocator {
    version: u32,
    alloc: extern "C-unwind" fn(&'static Self, usize) -> usize,
    free: extern "C" fn(&'static Self, usize),
    info: extern "C" fn(&Self) -> usize,
    reserve: extern "C-unwind" fn(&'static Self, usize) -> usize,
    get_stats: usize,
    alloc_on_stream: unsafe extern "C-unwind" fn(&'static Self, usize, usize) -> usize,
    // The rest is the adapter's own.
    api: Api,
    memory_info: usize,
    runtime_error: RuntimeError,
    ordinal: usize,
    pools: &'static Pools,
    /// Set at first use, because a pool makes a context on its GPU.
    memory: RwLock<Option<&'static Memory>>,
}

/// Pools that a program names replace any allocator that was registered. The agent's give way to one.
///
/// # Safety
/// `environment` is an `OrtEnv` of this API.
pub unsafe fn register(api: Api, environment: usize, pools: Pools) -> Outcome<()> {
    let pools = &*Box::leak(Box::new(pools));
    for ordinal in pools.ordinals() {
        let memory_info = api.memory_info(ordinal as i32)?;
        // SAFETY: the caller's condition.
        if matches!(pools, Pools::Agent(..)) && unsafe { api.has_allocator(environment, memory_info) }? {
            continue;
        }
        let allocator = Box::leak(Box::new(Allocator {
            version: VERSION,
            alloc,
            free,
            info,
            reserve: alloc,
            get_stats: 0,
            alloc_on_stream,
            api,
            memory_info,
            runtime_error: RuntimeError::find()?,
            ordinal,
            pools,
            memory: RwLock::new(None),
        }));
        // SAFETY: the caller's condition, and the allocator has the layout of its version.
        unsafe { api.set_allocator(environment, memory_info, (&raw const *allocator) as usize)? };
    }
    Ok(())
}

impl Allocator {
    /// Takes the GPU's present pool. After a reset the agent has a new one.
    fn open(&self) -> Outcome<&'static Memory> {
        let no_pool = || Failure::Refused(format!("lazyfree: there is no pool for GPU {}", self.ordinal));
        let pool = self.pools.get(self.ordinal)?.ok_or_else(no_pool)?;
        let mut current = self.memory.write();
        if let Some(memory) = current.filter(|memory| memory.pool().is(&pool)) {
            return Ok(memory);
        }
        Ok(current.insert(Box::leak(Box::new(Memory::new(pool, self.ordinal)?))))
    }

    fn allocate(&self, bytes: usize, stream: usize) -> Outcome<usize> {
        let known = *self.memory.read();
        match known.map(|memory| call::allocate(memory, bytes, stream)) {
            Some(outcome @ (Ok(_) | Err(Failure::OutOfMemory(_)))) => outcome,
            Some(Err(_)) | None => call::allocate(self.open()?, bytes, stream),
        }
    }

    /// Whatever needs dropping stays in this frame, through which no exception passes.
    #[inline(never)]
    fn attempt(&'static self, bytes: usize, stream: usize) -> Result<usize, Exception> {
        without_panic(|| if bytes == 0 { Ok(0) } else { self.allocate(bytes, stream) })
            .map_err(|failure| self.runtime_error.exception(&failure))
    }

    fn allocate_or_throw(&'static self, bytes: usize, stream: usize) -> usize {
        match self.attempt(bytes, stream) {
            Ok(block) => block,
            // SAFETY: neither this function nor its callers own anything.
            Err(exception) => unsafe { self.runtime_error.throw(exception) },
        }
    }
}

extern "C-unwind" fn alloc(this: &'static Allocator, bytes: usize) -> usize {
    this.allocate_or_throw(bytes, 0)
}

unsafe extern "C-unwind" fn alloc_on_stream(this: &'static Allocator, bytes: usize, stream: usize) -> usize {
    // SAFETY: ONNX Runtime passes one of its streams, or null.
    this.allocate_or_throw(bytes, if stream == 0 { 0 } else { unsafe { this.api.handle_of(stream) } })
}

extern "C" fn free(this: &'static Allocator, block: usize) {
    let known = *this.memory.read();
    if let Some(memory) = known.filter(|_| block != 0) {
        drop(without_panic(|| call::free(memory, block)));
    }
}

extern "C" fn info(this: &Allocator) -> usize {
    this.memory_info
}
