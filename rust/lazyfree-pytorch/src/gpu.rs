//! One GPU's pool, and the captures that are open on it.
//!
//! A capture has one scope, on the stream where it began. Work on the streams that join it later names
//! that stream too: the scope's memory has no work pending and is not reused, so it suits any stream.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::driver;
use crate::failure::{Failure, Outcome};
use crate::graphs::{Captured, GraphPool, GraphPoolId};
use crate::pool::{Handle, Pool, Scope};
use crate::streams::{Stream, Streams};

/// `thread::current()` panics in a thread's last destructors, where libtorch still frees.
fn this_thread() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

struct Capture {
    graph_pool: GraphPoolId,
    origin: Stream,
    /// Whether the origin was registered for this capture.
    registered: bool,
    opener: u64,
    scope: Scope,
    /// The driver's id, once the capture has been seen under way.
    id: Option<u64>,
    /// Whether the scope may hold a block.
    holds: bool,
}

impl Capture {
    fn was_opened_here(&self) -> bool {
        self.opener == this_thread()
    }

    /// libtorch announces a capture just before it begins, and the opener makes no call in between.
    fn is_over(&mut self) -> bool {
        let now = driver::capture_of(self.origin.handle);
        let over = now.is_none() && (self.id.is_some() || self.was_opened_here());
        self.id = now.or(self.id);
        over
    }

    /// The stream to name for a block that the scope is to hold.
    fn holding_stream(&mut self) -> Handle {
        self.holds = true;
        self.origin.handle
    }
}

#[derive(Default)]
struct State {
    streams: Streams,
    captures: Vec<Capture>,
    graph_pools: BTreeMap<GraphPoolId, GraphPool>,
    generations: u64,
}

impl State {
    /// The capture that a stream is in. The body of a conditional node has an id of its own.
    fn capture_with(&mut self, stream: Handle) -> Option<&mut Capture> {
        if self.captures.is_empty() {
            return None;
        }
        let id = driver::capture_of(stream)?;
        let index = self.captures.iter().position(|it| it.origin.handle == stream || it.id == Some(id));
        index.or_else(|| self.opened_here()).map(|index| &mut self.captures[index])
    }

    fn opened_here(&self) -> Option<usize> {
        self.captures.iter().rposition(Capture::was_opened_here)
    }

    fn meet(&mut self, pool: &Pool, stream: Stream) {
        if self.captures.is_empty() {
            self.streams.meet(pool, stream);
        }
    }

    fn end(&mut self, pool: &Pool, capture: &Capture) {
        pool.end_capture(capture.scope);
        match self.graph_pools.get_mut(&capture.graph_pool).filter(|_| capture.holds) {
            Some(graph_pool) => graph_pool.add_scope(capture.scope),
            None => pool.release_capture(capture.scope),
        }
        if capture.registered {
            pool.unregister(capture.origin.handle);
        }
    }
}

pub struct Gpu {
    pool: Pool,
    state: Mutex<State>,
}

impl Gpu {
    pub fn new(pool: Pool) -> Self {
        Self { pool, state: Mutex::default() }
    }

    /// libtorch does not announce the end of a capture that has failed, so each call looks for those.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while let Some(index) = state.captures.iter_mut().position(Capture::is_over) {
            let capture = state.captures.remove(index);
            state.end(&self.pool, &capture);
            // Should it be about to begin after all, the pool will notice, and refuse.
            state.streams.leave_unregistered(capture.origin);
        }
        state
    }

    pub fn allocate(&self, bytes: usize, stream: Stream) -> Outcome<(usize, Option<Captured>)> {
        let mut guard = self.state();
        let state = &mut *guard;
        let Some(graph_pool) = state.capture_with(stream.handle).map(|capture| capture.graph_pool) else {
            state.meet(&self.pool, stream);
            drop(guard);
            return Ok((self.pool.allocate(bytes, stream.handle)?, None));
        };
        let gone = || Failure::Refused("lazyfree: the graph was destroyed during its capture".to_owned());
        let kept = state.graph_pools.get_mut(&graph_pool).ok_or_else(gone)?;
        let captured = Captured { graph_pool, generation: kept.generation(), stream: stream.handle, bytes };
        if let Some((block, bytes)) = kept.take(stream.handle, bytes) {
            return Ok((block, Some(Captured { bytes, ..captured })));
        }
        let origin = state.capture_with(stream.handle).ok_or_else(gone)?.holding_stream();
        drop(guard);
        Ok((self.pool.allocate(bytes, origin)?, Some(captured)))
    }

    /// `current` gives the stream of the calling thread.
    pub fn free(&self, block: usize, captured: Option<Captured>, current: impl FnOnce() -> Handle) {
        let mut state = self.state();
        if !state.captures.is_empty() {
            // What a capturing thread frees, its graph may have used.
            let capture = match state.opened_here() {
                Some(index) => state.captures.get_mut(index),
                None => state.capture_with(current()),
            };
            let foreign =
                |capture: &&mut Capture| captured.is_none_or(|it| it.graph_pool != capture.graph_pool);
            if let Some(capture) = capture.filter(foreign) {
                // A block that cannot be held is better lost than reused.
                if self.pool.use_on(block, capture.holding_stream()).is_ok() {
                    self.pool.free(block);
                }
                return;
            }
        }
        if let Some(captured) = captured
            && let Some(graph_pool) = state.graph_pools.get_mut(&captured.graph_pool)
            && graph_pool.generation() == captured.generation
        {
            return graph_pool.keep(block, &captured);
        }
        drop(state);
        self.pool.free(block);
    }

    pub fn use_on(&self, block: usize, stream: Stream) -> Outcome<()> {
        let mut state = self.state();
        state.meet(&self.pool, stream);
        let handle = state.capture_with(stream.handle).map_or(stream.handle, Capture::holding_stream);
        self.pool.use_on(block, handle)
    }

    pub fn begin_capture(&self, graph_pool: GraphPoolId, origin: Stream) -> Outcome<()> {
        let refuse = |why: &str| Err(Failure::Refused(format!("lazyfree: {why}")));
        if !driver::is_loaded() {
            return refuse("cannot follow a capture, since libcuda.so.1 is not loaded");
        }
        let mut guard = self.state();
        let state = &mut *guard;
        // libtorch ends and begins again around each conditional node, while the capture goes on.
        if state.capture_with(origin.handle).is_some_and(|capture| capture.graph_pool == graph_pool) {
            return Ok(());
        }
        if state.captures.iter().any(|capture| capture.graph_pool == graph_pool) {
            return refuse("another capture into the same graph pool is under way");
        }
        state.streams.unregister_all(&self.pool);
        let registered = self.pool.register(origin.handle);
        let scope = self.pool.begin_capture(origin.handle).inspect_err(|_| {
            if registered {
                self.pool.unregister(origin.handle);
            }
        })?;
        state.generations += 1;
        state.graph_pools.entry(graph_pool).or_insert_with(|| GraphPool::new(state.generations)).add_graph();
        let opener = this_thread();
        state.captures.push(Capture {
            graph_pool,
            origin,
            registered,
            opener,
            scope,
            id: None,
            holds: false,
        });
        Ok(())
    }

    pub fn end_capture(&self, graph_pool: GraphPoolId) {
        let mut state = self.state.lock();
        let ended =
            |it: &Capture| it.graph_pool == graph_pool && driver::capture_of(it.origin.handle).is_none();
        if let Some(index) = state.captures.iter().position(ended) {
            let capture = state.captures.remove(index);
            state.end(&self.pool, &capture);
        }
    }

    pub fn release_graph(&self, graph_pool: GraphPoolId) {
        let mut state = self.state();
        if state.graph_pools.get_mut(&graph_pool).is_some_and(GraphPool::remove_graph)
            && let Some(last) = state.graph_pools.remove(&graph_pool)
        {
            drop(state);
            last.release(&self.pool);
        }
    }

    pub fn trim(&self) {
        drop(self.state());
        self.pool.trim();
    }

    /// cuDNN's benchmark tries no algorithm with a larger workspace, so it causes no spill and no failure.
    pub fn largest_block(&self) -> Outcome<usize> {
        self.pool.largest_block()
    }
}
