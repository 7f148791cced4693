//! What a pool looked like when it explained a shortage, kept until it is known whether that reaches the caller.
//!
//! A task's failure is recorded only once its work has ended and freed what stood in the way. By then other threads
//! may have filled the ring many times.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::comments;
use super::dump::Dump;
use super::ring::Ring;
use super::row::thread_number;
use crate::arenas::Arenas;
use crate::placement::State;
use crate::supply::{Location, Supply};

/// Nobody tells of a shortage that a split has rescued, so its evidence stays until it is the oldest of these.
const KEPT: usize = 8;

pub struct Evidence {
    /// The comments on what stood in the request's way besides the live blocks.
    pub layout: String,
    /// The bytes that the overflow had.
    pub overflow: u64,
    /// If the pool has a flight recorder.
    pub dump: Option<Dump>,
}

impl Evidence {
    /// For this thread's request of that size. The caller holds no lock.
    pub fn gather(arenas: &Arenas, supply: &Supply, ring: Option<&Ring>, now: u64, size: u64) -> Self {
        let (layout, overflow) = (layout(arenas, supply), supply.bytes_at(Location::Overflow));
        Self { layout, overflow, dump: ring.map(|ring| Dump::take(arenas, Some(ring), now, Some(size))) }
    }
}

/// The thread, and the requested and live bytes of its report.
type Label = (u32, u64, u64);

/// The evidence for the latest reports.
#[derive(Default)]
pub struct Shelf(Mutex<VecDeque<(Label, Evidence)>>);

impl Shelf {
    pub fn put(&self, size: u64, live_bytes: u64, evidence: Evidence) {
        let mut kept = self.0.lock();
        kept.truncate(KEPT - 1);
        kept.push_front(((thread_number(), size, live_bytes), evidence));
    }

    pub fn take(&self, size: u64, live_bytes: u64) -> Option<Evidence> {
        let (mut kept, wanted) = (self.0.lock(), (thread_number(), size, live_bytes));
        let newest = kept.iter().position(|(label, _)| *label == wanted)?;
        kept.remove(newest).map(|(_, evidence)| evidence)
    }

    pub fn clear(&self) {
        *self.0.lock() = VecDeque::new();
    }
}

fn layout(arenas: &Arenas, supply: &Supply) -> String {
    let (mut text, mut freed) = (comments::pages(&supply.pages()), supply.drivers_blocks());
    // Without a hold, a request that fails has taken back all parked blocks.
    if arenas.held_bytes() > 0 || !freed.is_empty() {
        for arena in arenas.each() {
            for (address, record) in arena.blocks().records() {
                match record.state {
                    State::Parked => freed.insert(address, record.size),
                    _ => freed.remove(&address),
                };
            }
            freed.extend(arena.scratch().flat_map(|(class, range)| class.blocks_in(range)));
        }
    }
    text.extend(freed.into_iter().map(|(address, size)| comments::held(address, size)));
    text
}
