//! Claims that keep freed blocks out of use: a graph's, a copy's, or that of a stream which has yet to take an event.
//!
//! A block waits for each of its holds in turn, those of graphs first, and is then parked in its arena.
//!
//! | A hold stands for | It ends when |
//! |---|---|
//! | A graph | the driver destroys the user object that the pool gave the graph on first seeing its capture |
//! | A capture scope | the scope is closed, after a wait for the whole device |
//! | A copy in flight | the call returns |
//! | A raw stream that was not asked about captures | the next call names the stream, whose graph may take over |
//! | A stream that took no event | its next call records one, or the device's hold takes over |
//! | The whole device | the pool has waited for it |

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{CapturedStream, Fence, Fences};

/// A freed block, and what must finish before it is used again.
pub struct Parked {
    /// The index of its arena, or `DETACHED`.
    pub home: usize,
    pub address: u64,
    pub size: u64,
    pub fences: Fences,
}

impl Parked {
    /// The home of memory that lies in no heap.
    pub const DETACHED: usize = usize::MAX;
}

/// A freed block that waits for its holds.
pub(super) struct Held {
    pub block: Parked,
    pub holds: Vec<Hold>,
    /// Whether it counts among the bytes of graphs, as it does while it waits for one.
    pub for_graph: bool,
    /// If set, the block has no address, and stands for all that this capture has freed in its arena.
    pub scratch_of: Option<CapturedStream>,
}

impl Held {
    /// Leaves the block with a hold that is still active. Gives it back if there is none.
    pub(super) fn lodge(mut self, graph_bytes: &AtomicU64) -> Option<Self> {
        while let Some(hold) = self.holds.pop() {
            match &mut *hold.state.lock() {
                State::Active(blocks) => {
                    self.count_for_graph(hold.is_for_graph(), graph_bytes);
                    blocks.push(self);
                    return None;
                }
                State::Ended(Next::Nothing) => {}
                State::Ended(Next::Fence(fence)) => self.block.fences.add(fence),
                State::Ended(Next::Hold(next)) => self.holds.push(next.clone()),
            }
        }
        self.count_for_graph(false, graph_bytes);
        Some(self)
    }

    fn count_for_graph(&mut self, for_graph: bool, graph_bytes: &AtomicU64) {
        match (std::mem::replace(&mut self.for_graph, for_graph), for_graph) {
            (false, true) => _ = graph_bytes.fetch_add(self.block.size, Relaxed),
            (true, false) => _ = graph_bytes.fetch_sub(self.block.size, Relaxed),
            _ => {}
        }
    }
}

/// What the blocks of a hold wait for once it has ended.
#[derive(Clone)]
pub enum Next {
    Nothing,
    Fence(Fence),
    Hold(Hold),
}

enum State {
    /// With the freed blocks that wait for this hold first.
    Active(Vec<Held>),
    Ended(Next),
}

#[derive(Clone)]
pub struct Hold {
    state: Arc<Mutex<State>>,
    /// Tells the holds of graphs and scopes apart. It is 0 for any other.
    graph_number: u64,
}

impl Default for Hold {
    fn default() -> Self {
        Self { state: Arc::new(Mutex::new(State::Active(Vec::new()))), graph_number: 0 }
    }
}

impl Hold {
    /// For a graph or a capture scope, whose blocks no wait brings back.
    pub fn for_graph() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { graph_number: NEXT.fetch_add(1, Relaxed), ..Self::default() }
    }

    /// A hold that keeps nothing.
    pub fn ended() -> Self {
        Self { state: Arc::new(Mutex::new(State::Ended(Next::Nothing))), graph_number: 0 }
    }

    pub(super) fn is_for_graph(&self) -> bool {
        self.graph_number != 0
    }

    /// One stream in one of the captures that this hold stands for.
    pub fn on_stream(&self, capture: u64, stream_id: u64) -> CapturedStream {
        CapturedStream::new(self.graph_number, capture, stream_id)
    }

    pub fn keeps(&self, captured: CapturedStream) -> bool {
        captured.hold() == self.graph_number
    }

    pub fn is_active(&self) -> bool {
        matches!(*self.state.lock(), State::Active(_))
    }

    /// Whether it has ended, and leaves its blocks nothing to wait for.
    pub fn is_over(&self) -> bool {
        match &*self.state.lock() {
            State::Ended(Next::Nothing) => true,
            State::Ended(Next::Hold(next)) => next.is_over(),
            State::Active(_) | State::Ended(Next::Fence(_)) => false,
        }
    }

    /// How many freed blocks wait for this hold first.
    pub fn blocks(&self) -> usize {
        if let State::Active(blocks) = &*self.state.lock() { blocks.len() } else { 0 }
    }

    /// Whether any block has this hold. Its owner asks, who keeps no other clone.
    pub fn is_used(&self) -> bool {
        // In this order, since a block lets go of its clone only after it has lodged.
        Arc::strong_count(&self.state) > 1 || self.blocks() > 0
    }

    /// Ends the claim, and returns the freed blocks that nothing else holds. A second call does nothing.
    #[must_use]
    pub(super) fn end(&self, next: Next, graph_bytes: &AtomicU64) -> Vec<Held> {
        let mut state = self.state.lock();
        let State::Active(blocks) = &mut *state else { return Vec::new() };
        let blocks = std::mem::take(blocks);
        *state = State::Ended(next);
        drop(state);
        let lodge = |mut held: Held| {
            held.holds.push(self.clone());
            held.lodge(graph_bytes)
        };
        blocks.into_iter().filter_map(lodge).collect()
    }
}

impl PartialEq for Hold {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}
