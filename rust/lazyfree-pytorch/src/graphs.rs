//! The CUDA graphs that share one of libtorch's graph pools. They have one shared scope, which lasts as long as
//! any of them, since later graphs use the memory of earlier ones.
#![forbid(unsafe_code)]

use lazyfree_adapter::Scope;

/// libtorch's `MempoolId_t`. It uses one again after the last graph that had it is gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct GraphPoolId(u64, u64);

pub struct GraphPool {
    pub scope: Scope,
    pub graphs: usize,
}
