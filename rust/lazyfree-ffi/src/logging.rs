//! Where the core's log goes: to stderr if `LAZYFREE_LOG` is set, and otherwise to the JVM.
//!
//! Records arise under the pool's locks, where no Java code may run. So they are queued, and Java
//! collects them when the native call has returned.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

const VARIABLE: &str = "LAZYFREE_LOG";

/// Beyond this many uncollected records, the least severe are dropped. Calls from C collect none.
const KEPT: usize = 256;

static QUEUE: Queue = Queue::new();

struct Queue {
    records: Mutex<VecDeque<(Level, String)>>,
    has_records: AtomicBool,
    /// The warnings that found the queue full of others.
    dropped: AtomicU64,
}

impl Queue {
    const fn new() -> Self {
        Self {
            records: Mutex::new(VecDeque::new()),
            has_records: AtomicBool::new(false),
            dropped: AtomicU64::new(0),
        }
    }

    fn push(&self, level: Level, text: String) {
        let mut records = self.records.lock();
        if records.len() == KEPT {
            let Some(milder) = records.iter().position(|(other, _)| *other > level) else {
                self.dropped.fetch_add(u64::from(level <= Level::Warn), Relaxed);
                return;
            };
            records.remove(milder);
        }
        records.push_back((level, text));
        self.has_records.store(true, Relaxed);
    }

    fn take(&self) -> Option<(Level, String)> {
        let mut records = self.records.lock();
        let record = records.pop_front().or_else(|| {
            let dropped = self.dropped.swap(0, Relaxed);
            (dropped > 0)
                .then(|| (Level::Warn, format!("{dropped} more warnings of native code were not logged")))
        });
        self.has_records.store(!records.is_empty(), Relaxed);
        record
    }
}

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("lazyfree")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            self.push(record.level(), record.args().to_string());
        }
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
    QUEUE.take()
}

/// Sends a warning to the JVM, even if the core's log goes to stderr.
pub fn warn_java(text: &str) {
    QUEUE.push(Level::Warn, text.to_owned());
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

    #[test]
    fn warnings_that_find_no_room_are_counted() {
        let queue = Queue::new();
        (0..KEPT + 7).for_each(|_| queue.push(Level::Warn, String::new()));
        let (_, last) = std::iter::from_fn(|| queue.take()).last().unwrap();
        assert_eq!(last, "7 more warnings of native code were not logged");
    }
}
