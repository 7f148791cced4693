//! Where an adapter gets the pool of each GPU.

use std::ffi::c_int;

use crate::failure::Outcome;
use crate::pool::{Handler, Pool};

/// The agent's function that makes a GPU's pool at first use. It gives null for a GPU that gets none.
pub type FindPool = unsafe extern "C" fn(ordinal: c_int) -> *const Handler;

/// The pools that a program has named, or else the agent's.
pub enum Pools {
    /// By ordinal.
    Given(Vec<Option<Pool>>),
    /// For this many GPUs.
    Agent(usize, FindPool),
}

impl Pools {
    /// The ordinals that may have a pool.
    pub fn ordinals(&self) -> Vec<usize> {
        match self {
            Self::Given(pools) => (0..pools.len()).filter(|&ordinal| pools[ordinal].is_some()).collect(),
            Self::Agent(gpus, _) => (0..*gpus).collect(),
        }
    }

    /// It may call Java, so hold no lock that a free needs.
    pub fn get(&self, ordinal: usize) -> Outcome<Option<Pool>> {
        match self {
            Self::Given(pools) => Ok(pools.get(ordinal).cloned().flatten()),
            // SAFETY: the agent gives null, or a handler that lazyfree has filled.
            Self::Agent(_, find) => unsafe { Pool::of(find(ordinal as c_int)) },
        }
    }
}
