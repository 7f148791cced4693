//! libtorch's blocks, on every GPU. It frees by address alone.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::failure::{Failure, Outcome};
use crate::gpu::Gpu;
use crate::pool::{Handle, Pool, Scope};
use crate::streams::Stream;

/// libtorch's `DeviceIndex`.
pub type Ordinal = i8;

struct Block {
    ordinal: Ordinal,
    /// That of the graph pool which it was allocated for.
    scope: Option<Scope>,
}

pub struct Allocator {
    /// By ordinal.
    gpus: Vec<Option<Gpu>>,
    live: Mutex<HashMap<usize, Block>>,
}

impl Allocator {
    pub fn new(pools: Vec<Option<Pool>>) -> Self {
        Self { gpus: pools.into_iter().map(|pool| pool.map(Gpu::new)).collect(), live: Mutex::default() }
    }

    pub fn gpu(&self, ordinal: Ordinal) -> Outcome<&Gpu> {
        self.gpus.get(ordinal as usize).and_then(Option::as_ref).ok_or_else(|| {
            Failure::Refused(format!("lazyfree: LazyFreeTorch.install was given no pool for GPU {ordinal}"))
        })
    }

    pub fn allocate(&self, bytes: usize, ordinal: Ordinal, stream: Stream) -> Outcome<usize> {
        if bytes == 0 {
            return Ok(0);
        }
        let (address, scope) = self.gpu(ordinal)?.allocate(bytes, stream)?;
        self.live.lock().insert(address, Block { ordinal, scope });
        Ok(address)
    }

    /// `current` gives the calling thread's stream on a GPU.
    pub fn free(&self, address: usize, current: impl FnOnce(Ordinal) -> Handle) -> Outcome<()> {
        if address != 0 {
            let unknown = || Failure::Refused(format!("lazyfree: libtorch has no block at {address:#x}"));
            let Block { ordinal, scope } = self.live.lock().remove(&address).ok_or_else(unknown)?;
            self.gpu(ordinal)?.free(address, scope, || current(ordinal));
        }
        Ok(())
    }

    /// Memory that libtorch was lent is its owner's to look after.
    pub fn use_on(&self, address: usize, ordinal: Ordinal, stream: Stream) -> Outcome<()> {
        let home = self.live.lock().get(&address).map(|block| block.ordinal);
        match home {
            Some(home) if home == ordinal => self.gpu(home)?.use_on(address, stream),
            Some(home) => Err(Failure::Refused(format!(
                "lazyfree: cannot record a stream of GPU {ordinal} on a tensor of GPU {home}"
            ))),
            None => Ok(()),
        }
    }

    pub fn trim(&self) {
        self.gpus.iter().flatten().for_each(Gpu::trim);
    }
}
