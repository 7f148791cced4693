//! The `OrtAllocator` of one GPU.

use std::sync::OnceLock;

use lazyfree_adapter::{Failure, Outcome, Pools, without_panic};
use parking_lot::Mutex;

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
    memory: OnceLock<Memory>,
    opening: Mutex<()>,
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
            memory: OnceLock::new(),
            opening: Mutex::new(()),
        }));
        // SAFETY: the caller's condition, and the allocator has the layout of its version.
        unsafe { api.set_allocator(environment, memory_info, (&raw const *allocator) as usize)? };
    }
    Ok(())
}

impl Allocator {
    fn memory(&self) -> Outcome<&Memory> {
        if let Some(memory) = self.memory.get() {
            return Ok(memory);
        }
        let _turn = self.opening.lock();
        if let Some(memory) = self.memory.get() {
            return Ok(memory);
        }
        let no_pool = || Failure::Refused(format!("lazyfree: there is no pool for GPU {}", self.ordinal));
        let memory = Memory::new(self.pools.get(self.ordinal)?.ok_or_else(no_pool)?, self.ordinal)?;
        Ok(self.memory.get_or_init(|| memory))
    }

    /// Whatever needs dropping stays in this frame, through which no exception passes.
    #[inline(never)]
    fn attempt(&'static self, bytes: usize, stream: usize) -> Result<usize, Exception> {
        without_panic(|| if bytes == 0 { Ok(0) } else { call::allocate(self.memory()?, bytes, stream) })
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
    if let Some(memory) = this.memory.get().filter(|_| block != 0) {
        drop(without_panic(|| call::free(memory, block)));
    }
}

extern "C" fn info(this: &Allocator) -> usize {
    this.memory_info
}
