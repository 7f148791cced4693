//! The memory of the CUDA graphs that share one of libtorch's graph pools.
//!
//! A capture scope reuses nothing, so a graph would take the sum of all its temporaries. A freed block
//! is therefore kept here, live as far as the pool knows, for later captured work on the same stream.
#![forbid(unsafe_code)]

use std::collections::BTreeSet;

use crate::pool::{Handle, Pool, Scope};

/// A kept block serves requests down to this share of its size.
const LOOSEST_FIT: usize = 2;

/// libtorch's `MempoolId_t`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct GraphPoolId(u64, u64);

/// What a block that was allocated in a capture needs in order to be kept.
#[derive(Clone, Copy)]
pub struct Captured {
    pub graph_pool: GraphPoolId,
    /// libtorch uses an id again after the last graph that had it is gone.
    pub generation: u64,
    pub stream: Handle,
    pub bytes: usize,
}

pub struct GraphPool {
    generation: u64,
    graphs: usize,
    scopes: Vec<Scope>,
    /// By stream, size and address.
    kept: BTreeSet<(Handle, usize, usize)>,
}

impl GraphPool {
    pub fn new(generation: u64) -> Self {
        Self { generation, graphs: 0, scopes: Vec::new(), kept: BTreeSet::new() }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    pub fn add_graph(&mut self) {
        self.graphs += 1;
    }

    /// Returns whether it was the last.
    pub fn remove_graph(&mut self) -> bool {
        self.graphs -= 1;
        self.graphs == 0
    }

    /// Later graphs use the blocks of earlier ones, so every scope lasts as long as any graph.
    pub fn add_scope(&mut self, scope: Scope) {
        self.scopes.push(scope);
    }

    pub fn keep(&mut self, block: usize, captured: &Captured) {
        self.kept.insert((captured.stream, captured.bytes, block));
    }

    /// The address and size of the smallest kept block that fits.
    pub fn take(&mut self, stream: Handle, bytes: usize) -> Option<(usize, usize)> {
        let fitting = (stream, bytes, 0)..=(stream, bytes.saturating_mul(LOOSEST_FIT), usize::MAX);
        let best @ (_, size, block) = *self.kept.range(fitting).next()?;
        self.kept.remove(&best);
        Some((block, size))
    }

    pub fn release(self, pool: &Pool) {
        self.kept.into_iter().for_each(|(_, _, block)| pool.free(block));
        self.scopes.into_iter().for_each(|scope| pool.release_capture(scope));
    }
}
