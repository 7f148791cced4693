//! Counts the blocks that running spill handlers free and allocate through the C API.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lazyfree::sync::ThreadKey;
use parking_lot::Mutex;

struct Tally {
    /// A virtual thread of Java's may end its tally on another thread than it began it on.
    number: u64,
    thread: ThreadKey,
    freed: i64,
}

#[derive(Default)]
struct State {
    open: Vec<Tally>,
    last_number: u64,
}

#[derive(Default)]
pub struct Tallies {
    /// All that a warm call looks at.
    any: AtomicBool,
    state: Mutex<State>,
}

impl Tallies {
    /// Starts counting this thread's blocks, and gives the tally's number.
    pub fn begin(&self) -> u64 {
        let state = &mut *self.state.lock();
        state.last_number += 1;
        state.open.push(Tally { number: state.last_number, thread: ThreadKey::current(), freed: 0 });
        self.any.store(true, Relaxed);
        state.last_number
    }

    /// Gives the blocks freed, less those allocated.
    pub fn end(&self, number: u64) -> i64 {
        let open = &mut self.state.lock().open;
        let position = open.iter().position(|tally| tally.number == number);
        let freed = position.map_or(0, |position| open.remove(position).freed);
        self.any.store(!open.is_empty(), Relaxed);
        freed
    }

    /// Whether a tally is open. Only its own thread is sure to see it.
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Notes that this thread has freed a block (1) or allocated one (-1).
    pub fn count(&self, address: u64, freed: i64) {
        if self.any() && address != 0 {
            self.add(freed);
        }
    }

    /// Whether this thread has a tally open.
    pub fn is_open_here(&self) -> bool {
        self.add(0)
    }

    fn add(&self, freed: i64) -> bool {
        let (thread, open) = (ThreadKey::current(), &mut self.state.lock().open);
        open.iter_mut().rfind(|tally| tally.thread == thread).map(|tally| tally.freed += freed).is_some()
    }
}
