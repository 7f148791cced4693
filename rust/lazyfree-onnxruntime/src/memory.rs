//! One GPU's blocks. A *plain* one was allocated without a stream, so any stream may use it.
#![forbid(unsafe_code)]

use std::collections::HashSet;

use lazyfree_adapter::{Handle, Outcome, PlainMemory, Pool, Tag};
use parking_lot::Mutex;

pub struct Memory {
    plain: PlainMemory,
    tag: Tag,
    plain_blocks: Mutex<HashSet<usize>>,
}

impl Memory {
    pub fn new(pool: Pool, ordinal: usize) -> Outcome<Self> {
        let tag = pool.tag(c"ONNX Runtime")?;
        Ok(Self { plain: PlainMemory::new(pool, ordinal as i32)?, tag, plain_blocks: Mutex::default() })
    }

    pub fn pool(&self) -> &Pool {
        &self.plain.pool
    }

    pub fn allocate_on(&self, bytes: usize, stream: Handle) -> Outcome<usize> {
        self.pool().allocate(bytes, stream, self.tag)
    }

    pub fn allocate_plain(&self, bytes: usize) -> Outcome<usize> {
        let block = self.allocate_on(bytes, self.plain.stream)?;
        self.plain.wait_until_ready().inspect_err(|_| self.pool().free(block))?;
        self.plain_blocks.lock().insert(block);
        Ok(block)
    }

    /// Says whether a block that is being freed was a plain one.
    pub fn forget_plain(&self, block: usize) -> bool {
        self.plain_blocks.lock().remove(&block)
    }

    /// Frees blocks whose streams are not known, as `cudaFree` does, but with one wait for them all.
    pub fn free_after_all_work(&self, blocks: &[usize]) {
        // A block that may be in use is better lost than reused.
        if self.plain.context.wait().is_ok() {
            blocks.iter().for_each(|&block| drop(self.plain.free(block)));
        }
    }
}
