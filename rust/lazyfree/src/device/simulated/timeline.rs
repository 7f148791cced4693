//! The simulated device's streams, events and pending work.
//!
//! No stream orders itself against another, not even against the legacy stream.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::thread::{self, ThreadId};

use super::memory::Extent;
use super::{require, violation};
use crate::device::{DriverResult, PER_THREAD};

/// The pending work that a stream or an event comes after.
pub type History = BTreeSet<u64>;

pub struct Work {
    pub addresses: Range<u64>,
    /// Read only by the tests that queue work, as is `owner`.
    #[cfg_attr(not(test), expect(dead_code))]
    pub extents: Vec<Extent>,
    /// The allocation that the work belongs to. Ordering the uses of one allocation is up to its user.
    #[cfg_attr(not(test), expect(dead_code))]
    pub owner: u64,
}

#[derive(Default)]
pub struct SimulatedStream {
    pub id: u64,
    pub history: History,
    pub capturing: bool,
}

#[derive(Default)]
pub struct Timeline {
    pub streams: HashMap<(u64, Option<ThreadId>), SimulatedStream>,
    pub destroyed: HashSet<u64>,
    pub events: HashMap<u64, History>,
    pub pending: BTreeMap<u64, Work>,
    last_id: u64,
}

impl Timeline {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Any handle names a stream, until a test destroys it.
    pub fn stream(&mut self, handle: u64) -> DriverResult<&mut SimulatedStream> {
        require(!self.destroyed.contains(&handle), "touching a destroyed stream")?;
        let id = self.next_id();
        let thread = (handle == PER_THREAD).then(|| thread::current().id());
        Ok(self
            .streams
            .entry((handle, thread))
            .or_insert_with(|| SimulatedStream { id, ..Default::default() }))
    }

    pub fn uncaptured(&mut self, handle: u64) -> DriverResult<&mut SimulatedStream> {
        let stream = self.stream(handle)?;
        require(!stream.capturing, "breaking a capture on its own stream")?;
        Ok(stream)
    }

    pub fn everything(&self) -> DriverResult<History> {
        require(self.streams.values().all(|stream| !stream.capturing), "breaking a capture from outside")?;
        Ok(self.pending.keys().copied().collect())
    }

    pub fn event(&mut self, event: u64) -> DriverResult<&mut History> {
        self.events.get_mut(&event).ok_or_else(|| violation("touching a destroyed event"))
    }

    pub fn finish(&mut self, history: &History) {
        if !history.is_empty() {
            self.pending.retain(|id, _| !history.contains(id));
            let histories = self.streams.values_mut().map(|stream| &mut stream.history);
            histories
                .chain(self.events.values_mut())
                .for_each(|other| other.retain(|id| !history.contains(id)));
        }
    }

    pub fn finish_stream(&mut self, handle: u64) -> DriverResult<()> {
        let history = self.uncaptured(handle)?.history.clone();
        self.finish(&history);
        Ok(())
    }

    /// The pending work that uses any of these addresses.
    pub fn users(&self, address: u64, size: u64) -> History {
        let overlaps = |work: &Work| work.addresses.start < address + size && address < work.addresses.end;
        self.pending.iter().filter(|(_, work)| overlaps(work)).map(|(&id, _)| id).collect()
    }
}
