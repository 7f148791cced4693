//! Where the core's log goes: to stderr if `LAZYFREE_LOG` is set, and otherwise to the JVM.
//!
//! Records arise under the pool's locks, where no Java code may run. So they are queued, and Java
//! collects them when the native call has returned.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

const VARIABLE: &str = "LAZYFREE_LOG";

/// Records that nobody collects are dropped beyond this many.
const KEPT: usize = 256;

static QUEUE: Queue = Queue { records: Mutex::new(VecDeque::new()), has_records: AtomicBool::new(false) };

struct Queue {
    records: Mutex<VecDeque<(Level, String)>>,
    has_records: AtomicBool,
}

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("lazyfree")
    }

    fn log(&self, record: &Record<'_>) {
        let mut records = self.records.lock();
        if self.enabled(record.metadata()) && records.len() < KEPT {
            records.push_back((record.level(), record.args().to_string()));
            self.has_records.store(true, Relaxed);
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
    let mut records = QUEUE.records.lock();
    let record = records.pop_front();
    QUEUE.has_records.store(!records.is_empty(), Relaxed);
    record
}
