//! One GPU's pool, made to behave as the driver does.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lazyfree_adapter::{Context, Failure, Handle, Outcome, PlainMemory, Pool, Tag};
use parking_lot::RwLock;

use crate::callers::Caller;
use crate::{captures, launches};

/// That of the driver's blocks and pitches, which textures need. The pool's is half of it.
pub const ALIGNMENT: usize = 512;

#[derive(Clone, Copy)]
pub struct Block {
    pub gpu: &'static Gpu,
    /// As the library knows it.
    pub address: usize,
    pub bytes: usize,
    /// As the pool knows it, which is lower if the address had to be aligned.
    pub start: usize,
    /// The driver's pool that a stream-ordered block was asked of. A plain one has none.
    pub driver_pool: Option<usize>,
    /// Unique in the process, beside the driver's own buffer ids.
    pub id: u64,
}

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    NEXT.fetch_add(1, Relaxed)
}

pub struct Gpu {
    pub device: c_int,
    /// The pool's, unless it has none.
    pub limit: Option<usize>,
    plain: PlainMemory,
    tags: RwLock<BTreeMap<&'static CStr, Tag>>,
}

impl Gpu {
    pub fn new(pool: Pool, device: c_int, limit: Option<usize>) -> Outcome<Self> {
        Ok(Self { device, limit, plain: PlainMemory::new(pool, device)?, tags: RwLock::default() })
    }

    pub fn context(&self) -> Context {
        self.plain.context
    }

    pub fn pool(&self) -> &Pool {
        &self.plain.pool
    }

    fn tag(&self, caller: &'static Caller) -> Outcome<Tag> {
        if let Some(&tag) = self.tags.read().get(&*caller.name) {
            return Ok(tag);
        }
        self.pool().tag(&caller.name).inspect(|&tag| _ = self.tags.write().insert(&caller.name, tag))
    }

    /// Sizes are rounded up, so that blocks seldom leave their neighbours unaligned.
    fn allocate(&'static self, caller: &'static Caller, bytes: usize, stream: Handle) -> Outcome<Block> {
        let (pool, tag) = (self.pool(), self.tag(caller)?);
        let too_large = || Failure::Refused(format!("{bytes} bytes are more than any GPU has"));
        let padded = bytes
            .checked_add(2 * ALIGNMENT)
            .ok_or_else(too_large)
            .map(|_| bytes.next_multiple_of(ALIGNMENT))?;
        let mut start = pool.allocate(padded, stream, tag)?;
        if !start.is_multiple_of(ALIGNMENT) {
            pool.free_on(start, stream)?;
            start = pool.allocate(padded + ALIGNMENT, stream, tag)?;
        }
        let address = start.next_multiple_of(ALIGNMENT);
        Ok(Block { gpu: self, address, bytes, start, driver_pool: None, id: next_id() })
    }

    /// The block is cleared, and ready on every stream.
    pub fn allocate_plain(&'static self, caller: &'static Caller, bytes: usize) -> Outcome<Block> {
        let block = self.allocate(caller, bytes, self.plain.stream)?;
        let gate = launches::enter();
        let cleared = self.plain.clear(block.address, bytes);
        drop(gate);
        let ready = cleared.and_then(|()| self.plain.wait_until_ready());
        ready.inspect_err(|_| self.pool().free(block.start)).map(|()| block)
    }

    pub fn allocate_on(
        &'static self,
        caller: &'static Caller,
        bytes: usize,
        driver_pool: usize,
        stream: Handle,
    ) -> Outcome<Block> {
        Ok(Block { driver_pool: Some(driver_pool), ..self.allocate(caller, bytes, stream)? })
    }

    /// `cuMemFree` waits for the device and its peers, unless the block is stream-ordered: then its caller has waited.
    pub fn free(&self, block: Block, peers: Vec<Context>) -> Outcome<()> {
        let wait = |it: Context| captures::unless_open(|| it.synchronize()).unwrap_or_else(|| it.wait());
        if block.driver_pool.is_none() {
            peers.into_iter().chain([self.context()]).try_for_each(wait)?;
        }
        self.free_now(block)
    }

    /// Frees a block whose work has finished.
    pub fn free_now(&self, block: Block) -> Outcome<()> {
        self.plain.free(block.start)
    }

    /// What a library can still allocate, given what the driver has free.
    pub fn free_bytes(&self, on_device: usize) -> Outcome<usize> {
        let usage = self.pool().usage()?;
        let idle = usage.reserved_bytes.saturating_sub(usage.live_bytes);
        Ok((on_device + idle)
            .min(self.limit.map_or(usize::MAX, |limit| limit.saturating_sub(usage.live_bytes))))
    }
}
