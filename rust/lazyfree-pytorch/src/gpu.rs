//! One GPU's pool, and the captures that are open on it.
//!
//! A capture opens its graph pool's scope on the stream where it begins. Other streams are added to the scope
//! as they are seen to have joined. Until a branch is known to be of a capture, the pool holds its blocks as it
//! does for any graph without a scope.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lazyfree_adapter::{Failure, Handle, Outcome, Pool, Scope, Tag};
use parking_lot::{Mutex, MutexGuard};

use crate::driver;
use crate::graphs::{GraphPool, GraphPoolId};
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
    /// Whether the capture has been seen under way.
    has_begun: bool,
    /// The driver's id, once a captured call has come on the origin or from the opener.
    id: Option<u64>,
    /// The other streams that the scope has.
    joined: Vec<Handle>,
}

impl Capture {
    fn was_opened_here(&self) -> bool {
        self.opener == this_thread()
    }

    /// libtorch announces a capture just before it begins. In between, the opener makes no call, and no call is
    /// on the origin. `stream` is that of this call.
    fn is_over(&mut self, stream: Option<Handle>) -> bool {
        let is_under_way = driver::is_capturing(self.origin.handle);
        self.has_begun |= is_under_way;
        !is_under_way && (self.has_begun || self.was_opened_here() || stream == Some(self.origin.handle))
    }
}

#[derive(Default)]
struct State {
    streams: Streams,
    captures: Vec<Capture>,
    graph_pools: BTreeMap<GraphPoolId, GraphPool>,
}

impl State {
    /// The capture that the call's stream is in. The body of a conditional node has an id of its own.
    ///
    /// The driver can crash if it is asked for the id of a capture that is ending. So a call asks only about its own
    /// stream, and about a capture that its own thread would end.
    fn capture_with(&mut self, stream: Handle) -> Option<&mut Capture> {
        if self.captures.is_empty() {
            return None;
        }
        let id = driver::capture_of(stream)?;
        for capture in &mut self.captures {
            if capture.origin.handle == stream {
                capture.id = Some(id);
            } else if capture.id.is_none() && capture.was_opened_here() {
                capture.id = driver::capture_of(capture.origin.handle);
            }
        }
        let index = self.captures.iter().position(|it| it.id == Some(id));
        index.or_else(|| self.opened_here()).map(|index| &mut self.captures[index])
    }

    fn opened_here(&self) -> Option<usize> {
        self.captures.iter().rposition(Capture::was_opened_here)
    }

    /// Precedes a call that names a stream. If that is in a capture, returns the scope, which then has the stream.
    fn enter(&mut self, pool: &Pool, stream: Stream) -> Outcome<Option<Scope>> {
        if self.captures.is_empty() {
            self.streams.meet(pool, stream);
        }
        let Some(capture) = self.capture_with(stream.handle) else { return Ok(None) };
        if stream.handle != capture.origin.handle && !capture.joined.contains(&stream.handle) {
            pool.share_capture(Some(capture.scope), stream.handle)?;
            capture.joined.push(stream.handle);
        }
        Ok(Some(capture.scope))
    }

    /// The stream of a graph that may have used a block which is being freed, unless the block's own scope holds it
    /// for that graph. What a capturing thread frees, its graph may have used.
    fn captured_user(&mut self, scope: Option<Scope>, current: impl FnOnce() -> Handle) -> Option<Handle> {
        let capture = match self.opened_here() {
            Some(index) => &mut self.captures[index],
            None if self.captures.is_empty() => return None,
            None => {
                let stream = current();
                match self.capture_with(stream) {
                    Some(capture) => capture,
                    None => return driver::is_capturing(stream).then_some(stream),
                }
            }
        };
        (Some(capture.scope) != scope).then_some(capture.origin.handle)
    }

    fn end(&mut self, pool: &Pool, capture: &Capture) {
        pool.end_capture(capture.scope);
        // Its graph pool has gone during the capture.
        if self.graph_pools.get(&capture.graph_pool).is_none_or(|it| it.scope != capture.scope) {
            pool.release_capture(capture.scope);
        }
        if capture.registered {
            pool.unregister(capture.origin.handle);
        }
    }
}

pub struct Gpu {
    pool: Pool,
    tag: Tag,
    state: Mutex<State>,
}

impl Gpu {
    pub fn new(pool: Pool) -> Outcome<Self> {
        Ok(Self { tag: pool.tag(c"PyTorch")?, pool, state: Mutex::default() })
    }

    /// libtorch does not announce the end of a capture that has failed, so each call looks for those.
    fn state(&self, stream: Option<Handle>) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while let Some(index) = state.captures.iter_mut().position(|it| it.is_over(stream)) {
            let capture = state.captures.remove(index);
            state.end(&self.pool, &capture);
            // Should it be about to begin after all, the pool will notice, and refuse.
            if !capture.has_begun {
                state.streams.leave_unregistered(capture.origin);
            }
        }
        state
    }

    /// Also returns the scope that the block is allocated in.
    pub fn allocate(&self, bytes: usize, stream: Stream) -> Outcome<(usize, Option<Scope>)> {
        let mut state = self.state(Some(stream.handle));
        let scope = state.enter(&self.pool, stream)?;
        // The block could lie on memory that the graph overwrites.
        if scope.is_none() && state.captures.iter().any(|capture| capture.joined.contains(&stream.handle)) {
            let why = "lazyfree: this stream has taken part in a capture that is still under way";
            return Err(Failure::Refused(why.to_owned()));
        }
        drop(state);
        Ok((self.pool.allocate(bytes, stream.handle, self.tag)?, scope))
    }

    /// `scope` is that of the allocation, and `current` gives the stream of the calling thread.
    pub fn free(&self, block: usize, scope: Option<Scope>, current: impl FnOnce() -> Handle) {
        let mut state = self.state(None);
        // A block that cannot be held is better lost than reused.
        if state.captured_user(scope, current).is_some_and(|stream| self.pool.use_on(block, stream).is_err())
        {
            return;
        }
        drop(state);
        self.pool.free(block);
    }

    pub fn use_on(&self, block: usize, stream: Stream) -> Outcome<()> {
        let mut state = self.state(Some(stream.handle));
        state.enter(&self.pool, stream)?;
        self.pool.use_on(block, stream.handle)
    }

    pub fn begin_capture(&self, graph_pool: GraphPoolId, origin: Stream) -> Outcome<()> {
        let refuse = |why: &str| Err(Failure::Refused(format!("lazyfree: {why}")));
        if !driver::is_loaded() {
            return refuse("cannot follow a capture, since libcuda.so.1 is not loaded");
        }
        let mut guard = self.state(Some(origin.handle));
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
        let known = state.graph_pools.get(&graph_pool).map(|it| it.scope);
        let scope = self.pool.share_capture(known, origin.handle).inspect_err(|_| {
            if registered {
                self.pool.unregister(origin.handle);
            }
        })?;
        state.graph_pools.entry(graph_pool).or_insert(GraphPool { scope, graphs: 0 }).graphs += 1;
        let opener = this_thread();
        state.captures.push(Capture {
            graph_pool,
            origin,
            registered,
            opener,
            scope,
            has_begun: false,
            id: None,
            joined: Vec::new(),
        });
        Ok(())
    }

    pub fn end_capture(&self, graph_pool: GraphPoolId) {
        let mut state = self.state.lock();
        let ended = |it: &Capture| it.graph_pool == graph_pool && !driver::is_capturing(it.origin.handle);
        if let Some(index) = state.captures.iter().position(ended) {
            let capture = state.captures.remove(index);
            state.end(&self.pool, &capture);
        }
    }

    pub fn release_graph(&self, graph_pool: GraphPoolId) {
        let mut state = self.state(None);
        let Some(GraphPool { scope, graphs }) = state.graph_pools.get_mut(&graph_pool) else { return };
        *graphs -= 1;
        if *graphs == 0 {
            let scope = *scope;
            state.graph_pools.remove(&graph_pool);
            if state.captures.iter().all(|capture| capture.scope != scope) {
                drop(state);
                self.pool.release_capture(scope);
            }
        }
    }

    pub fn trim(&self) {
        drop(self.state(None));
        self.pool.trim();
    }

    /// cuDNN's benchmark tries no algorithm with a larger workspace, so it causes no spill and no failure.
    pub fn largest_block(&self) -> Outcome<usize> {
        self.pool.largest_block()
    }
}
