//! Where the core's log goes: to stderr if `LAZYFREE_LOG` is set, and otherwise to the JVM.
//!
//! Records arise under the pool's locks, where no Java code may run. So they are queued, and Java
//! collects them when the native call has returned.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

const VARIABLE: &str = "LAZYFREE_LOG";

/// Beyond this many uncollected records, the least severe are dropped. Calls from C collect none.
const KEPT: usize = 256;

static QUEUE: Queue = Queue::new();

struct Queue {
    records: Mutex<VecDeque<(Level, String)>>,
    has_records: AtomicBool,
}

impl Queue {
    const fn new() -> Self {
        Self { records: Mutex::new(VecDeque::new()), has_records: AtomicBool::new(false) }
    }
}

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("lazyfree")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let mut records = self.records.lock();
        if records.len() == KEPT {
            let Some(milder) = records.iter().position(|(level, _)| *level > record.level()) else { return };
            records.remove(milder);
        }
        records.push_back((record.level(), record.args().to_string()));
        self.has_records.store(true, Relaxed);
    }

    fn flush(&self) {}
}

/// Sends the log to stderr if the variable asks for it. The first logger installed stays.
pub fn to_stderr_if_asked() -> bool {
    std::env::var_os(VARIABLE).is_some() && env_logger::Builder::from_env(VARIABLE).try_init().is_ok()
}

pub fn start_for_java() {
    if !to_stderr_if_asked() && log::set_logger(&QUEUE).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

#[inline]
pub fn has_records() -> bool {
    QUEUE.has_records.load(Relaxed)
}

pub fn take_record() -> Option<(Level, String)> {
    let mut records = QUEUE.records.lock();
    let record = records.pop_front();
    QUEUE.has_records.store(!records.is_empty(), Relaxed);
    record
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uncollected_debug_lines_make_way_for_a_warning() {
        let queue = Queue::new();
        let log = |level| queue.log(&Record::builder().target("lazyfree").level(level).build());
        (0..2 * KEPT).for_each(|_| log(Level::Debug));
        log(Level::Warn);
        (0..2 * KEPT).for_each(|_| log(Level::Debug));

        let records = queue.records.lock();
        assert_eq!((records.len(), records[KEPT - 1].0), (KEPT, Level::Warn));
    }
}
