//! The blocks that have been served and are live.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::gpu::{Block, Gpu};

static LIVE: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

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
