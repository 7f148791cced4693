//! The blocks that have been served and are live.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::gpu::Gpu;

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

static LIVE: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

pub fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    NEXT.fetch_add(1, Relaxed)
}

pub fn add(block: Block) {
    LIVE.lock().insert(block.address, block);
}

pub fn remove(address: usize) -> Option<Block> {
    LIVE.lock().remove(&address)
}

pub fn around(address: usize) -> Option<Block> {
    let nearest = LIVE.lock().range(..=address).next_back().map(|(_, block)| *block);
    nearest.filter(|block| address - block.address < block.bytes)
}

pub fn remove_plain(gpu: &Gpu) -> Vec<Block> {
    let mut removed = Vec::new();
    LIVE.lock().retain(|_, block| {
        let stays = block.driver_pool.is_some() || !std::ptr::eq(block.gpu, gpu);
        removed.extend((!stays).then_some(*block));
        stays
    });
    removed
}

pub fn has_any(gpu: &Gpu) -> bool {
    LIVE.lock().values().any(|block| std::ptr::eq(block.gpu, gpu))
}
