//! libtorch's blocks, on every GPU. It frees by address alone.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::sync::OnceLock;

use lazyfree_adapter::{Failure, Handle, Outcome, Pools, Scope};
use parking_lot::{Mutex, RwLock};

use crate::gpu::Gpu;
use crate::streams::Stream;

/// libtorch's `DeviceIndex`.
pub type Ordinal = i8;

struct Block {
    ordinal: Ordinal,
    /// That of the graph pool which it was allocated for.
    scope: Option<Scope>,
}

pub struct Allocator {
    pools: RwLock<Pools>,
    /// By ordinal. Each is set at its first use.
    gpus: Vec<OnceLock<Gpu>>,
    live: Mutex<HashMap<usize, Block>>,
}

impl Allocator {
    pub fn new(pools: Pools) -> Self {
        let gpus = (0..=Ordinal::MAX).map(|_| OnceLock::new()).collect();
        Self { pools: RwLock::new(pools), gpus, live: Mutex::default() }
    }

    /// A program's own pools take the place of the agent's, unless libtorch has used those.
    pub fn replace_pools(&self, given: Pools) -> Outcome<()> {
        let mut pools = self.pools.write();
        if matches!(*pools, Pools::Given(_)) || self.gpus.iter().any(|gpu| gpu.get().is_some()) {
            return Err(Failure::Refused("libtorch already allocates from lazyfree".to_owned()));
        }
        *pools = given;
        Ok(())
    }

    pub fn gpu(&self, ordinal: Ordinal) -> Outcome<&Gpu> {
        let no_pool = || Failure::Refused(format!("lazyfree: libtorch was given no pool for GPU {ordinal}"));
        let slot = self.gpus.get(ordinal as usize).ok_or_else(no_pool)?;
        if let Some(gpu) = slot.get() {
            return Ok(gpu);
        }
        let pools = self.pools.read();
        let gpu = Gpu::new(pools.get(ordinal as usize)?.ok_or_else(no_pool)?)?;
        Ok(slot.get_or_init(|| gpu))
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
        self.gpus.iter().filter_map(OnceLock::get).for_each(Gpu::trim);
    }
}
