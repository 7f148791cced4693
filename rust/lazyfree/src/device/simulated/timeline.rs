//! The simulated device's streams, events and pending work. A stream with no work takes no memory.
//!
//! No stream orders itself against another, not even against the legacy stream.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::memory::Extent;
use super::{require, violation};
use crate::device::{Capture, DriverError, DriverResult, LEGACY, PER_THREAD};

/// Nothing else would ever finish a fill that nobody waits for. Beyond this many, the oldest finishes.
const QUEUED_FILLS: usize = 64;

/// A stream's id is its handle, unless the handle names several streams in turn or at once.
const FIRST_OTHER_ID: u64 = 1 << 62;

fn other_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(FIRST_OTHER_ID);
    NEXT.fetch_add(1, Relaxed)
}

/// The work that a stream or an event comes after: for each stream, the number of its last piece.
#[derive(Clone, Default)]
pub struct History(BTreeMap<u64, u64>);

impl History {
    pub fn covers(&self, work: &Work) -> bool {
        self.0.get(&work.stream).is_some_and(|&last| work.number <= last)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct Work {
    stream: u64,
    number: u64,
    pub addresses: Range<u64>,
    /// Read only by the tests that queue work, as is `owner`.
    #[cfg_attr(not(test), expect(dead_code))]
    pub extents: Vec<Extent>,
    /// The allocation that a kernel belongs to. Ordering the uses of one allocation is up to its user.
    #[cfg_attr(not(test), expect(dead_code))]
    pub owner: Option<u64>,
}

/// Where an event was last recorded.
enum Recorded {
    After(History),
    InCapture(u64),
}

/// A graph, which has the id of its capture, and who is to be told when it is gone.
type Graphs = BTreeMap<u64, Vec<Box<dyn FnOnce() + Send>>>;

#[derive(Default)]
pub struct Timeline {
    /// By stream id, the oldest first.
    queues: BTreeMap<u64, VecDeque<Work>>,
    histories: BTreeMap<u64, History>,
    events: BTreeMap<u64, Recorded>,
    /// The history up to each of the newest fills.
    fills: VecDeque<History>,
    /// For each handle whose stream was destroyed, the id of the one that has it now.
    successors: BTreeMap<u64, Option<u64>>,
    /// For each stream that is being captured, the id of the capture.
    capturing: BTreeMap<u64, u64>,
    graphs: Graphs,
    blocking: BTreeSet<u64>,
    last_number: u64,
}

impl Timeline {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// The id of a stream. Any handle names one, until a test destroys it.
    pub fn stream(&self, handle: u64) -> DriverResult<u64> {
        thread_local!(static OWN: u64 = other_id());
        match self.successors.get(&handle) {
            _ if handle == PER_THREAD => Ok(OWN.with(|id| *id)),
            Some(successor) => successor.ok_or_else(|| violation("touching a destroyed stream")),
            None => Ok(handle),
        }
    }

    pub fn is_blocking(&self, stream: u64) -> bool {
        self.blocking.contains(&stream)
    }

    pub fn is_capturing(&self, stream: u64) -> bool {
        let bars_legacy = || self.capturing.keys().any(|other| self.blocking.contains(other));
        self.capturing.contains_key(&stream) || (stream == LEGACY && bars_legacy())
    }

    pub fn capture_of(&self, stream: u64) -> Option<Capture> {
        let id = *self.capturing.get(&stream)?;
        Some(if self.graphs.contains_key(&id) {
            Capture::Active { id, graph: id }
        } else {
            Capture::Invalidated
        })
    }

    pub fn watch_graph(&mut self, graph: u64, notify: Box<dyn FnOnce() + Send>) -> DriverResult<()> {
        let watchers = self.graphs.get_mut(&graph).ok_or_else(|| violation("touching a destroyed graph"))?;
        watchers.push(notify);
        Ok(())
    }

    pub fn uncaptured(&self, handle: u64) -> DriverResult<u64> {
        let stream = self.stream(handle)?;
        require(!self.is_capturing(stream), "breaking a capture on its own stream").map(|()| stream)
    }

    fn still_pending(&self, history: &History) -> History {
        let pending =
            |(stream, last): &(&u64, &u64)| self.queues.get(stream).is_some_and(|it| it[0].number <= **last);
        History(history.0.iter().filter(pending).map(|(&stream, &last)| (stream, last)).collect())
    }

    pub fn history(&self, stream: u64) -> History {
        self.histories.get(&stream).map(|history| self.still_pending(history)).unwrap_or_default()
    }

    pub fn everything(&self) -> History {
        History(self.queues.keys().map(|&stream| (stream, self.last_number)).collect())
    }

    pub fn follow(&mut self, stream: u64, earlier: &History) {
        for (&other, &last) in &earlier.0 {
            let known = self.histories.entry(stream).or_default().0.entry(other).or_default();
            *known = last.max(*known);
        }
    }

    pub fn queue(&mut self, stream: u64, addresses: Range<u64>, extents: Vec<Extent>, owner: Option<u64>) {
        let number = self.next_number();
        self.queues.entry(stream).or_default().push_back(Work { stream, number, addresses, extents, owner });
        self.histories.entry(stream).or_default().0.insert(stream, number);
        if owner.is_none() {
            self.fills.push_back(self.history(stream));
            self.finish_fills(QUEUED_FILLS);
        }
    }

    /// Finishes all fills but the newest `kept`.
    pub fn finish_fills(&mut self, kept: usize) {
        while self.fills.len() > kept
            && let Some(oldest) = self.fills.pop_front()
        {
            self.finish(&oldest);
        }
    }

    pub fn create_event(&mut self) -> u64 {
        let event = self.next_number();
        self.events.insert(event, Recorded::After(History::default()));
        event
    }

    pub fn destroy_event(&mut self, event: u64) -> bool {
        self.events.remove(&event).is_some()
    }

    pub fn record(&mut self, event: u64, handle: u64) -> DriverResult<()> {
        let recorded = match self.capturing.get(&self.stream(handle)?).filter(|_| handle != LEGACY) {
            Some(&capture) => Recorded::InCapture(capture),
            None => Recorded::After(self.history(self.uncaptured(handle)?)),
        };
        *self.events.get_mut(&event).ok_or_else(|| violation("touching a destroyed event"))? = recorded;
        Ok(())
    }

    pub fn pending_before(&self, event: u64) -> DriverResult<History> {
        match self.events.get(&event).ok_or_else(|| violation("touching a destroyed event"))? {
            Recorded::After(history) => Ok(self.still_pending(history)),
            Recorded::InCapture(capture) => {
                require(
                    !self.capturing.values().any(|it| it == capture),
                    "breaking a capture through its event",
                )?;
                Err(DriverError::new(1, "CUDA_ERROR_INVALID_VALUE", "the event was recorded in a capture"))
            }
        }
    }

    pub fn finish(&mut self, history: &History) {
        if history.is_empty() {
            return;
        }
        self.queues.retain(|_, queue| {
            queue.drain(..queue.partition_point(|work| history.covers(work)));
            !queue.is_empty()
        });
        let Self { histories, queues, .. } = self;
        histories.retain(|_, other| {
            other.0.retain(|stream, last| queues.get(stream).is_some_and(|queue| queue[0].number <= *last));
            !other.is_empty()
        });
    }

    pub fn finish_stream(&mut self, handle: u64) -> DriverResult<()> {
        self.finish(&self.history(self.uncaptured(handle)?));
        Ok(())
    }

    pub fn pending(&self) -> impl Iterator<Item = &Work> {
        self.queues.values().flatten()
    }

    /// The pending work that uses any of these addresses.
    pub fn users(&self, address: u64, size: u64) -> impl Iterator<Item = &Work> {
        self.pending()
            .filter(move |work| work.addresses.start < address + size && address < work.addresses.end)
    }
}

/// What only a test, which plays the engine, can do.
#[cfg(test)]
impl Timeline {
    pub fn destroy(&mut self, handle: u64) {
        self.successors.insert(handle, None);
    }

    pub fn reissue(&mut self, handle: u64) {
        self.successors
            .entry(handle)
            .and_modify(|successor| *successor = successor.or_else(|| Some(other_id())));
    }

    /// Begins a capture, or with `graph` joins one. Returns the graph.
    pub fn begin_capture(&mut self, handle: u64, graph: Option<u64>) -> u64 {
        let graph = graph.unwrap_or_else(|| self.next_number());
        self.graphs.entry(graph).or_default();
        self.capturing.insert(self.stream(handle).unwrap(), graph);
        graph
    }

    pub fn end_capture(&mut self, handle: u64) {
        self.capturing.remove(&self.stream(handle).unwrap());
    }

    /// During its capture, this invalidates the capture.
    pub fn destroy_graph(&mut self, graph: u64) {
        self.graphs.remove(&graph).unwrap().into_iter().for_each(|notify| notify());
    }

    pub fn waits_for_another_stream(&self, handle: u64) -> bool {
        let stream = self.stream(handle).unwrap();
        self.history(stream).0.keys().any(|&other| other != stream)
    }

    pub fn set_blocking(&mut self, handle: u64) {
        self.blocking.insert(self.stream(handle).unwrap());
    }

    pub fn events(&self) -> usize {
        self.events.len()
    }
}
