//! Records allocations. A call only queues a row, and a thread of the recorder's own writes it.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;
use std::{process, thread};

use parking_lot::Mutex;
use quanta::Clock;

use super::trace_file::{Action, Row, TraceFile};
use crate::sync::{Latch, Mark};
use crate::{Error, Result};

/// Rows go to the writer in batches of this many. With this many batches waiting for the disk, calls wait too.
const BATCH_ROWS: usize = 4096;
const WAITING_BATCHES: usize = 4;

/// After this long without a batch, the writer fetches the rows that there are.
const PATIENCE: Duration = Duration::from_millis(100);

struct Batch {
    rows: Vec<Row>,
    /// Dropped once the rows are in the file.
    written: Option<SyncSender<()>>,
}

struct Queue {
    rows: Vec<Row>,
    /// `None` once the recording has ended.
    writer: Option<SyncSender<Batch>>,
    /// A forked child has no writer.
    process: u32,
}

type Shared = Latch<Queue, { Mark::Trace as usize }>;

/// The queues that the end of the process flushes, each with the process that it belongs to.
static OPEN: Mutex<Vec<(u32, Weak<Shared>)>> = Mutex::new(Vec::new());

impl Queue {
    fn hand_over(&mut self, written: Option<SyncSender<()>>) {
        let room = if written.is_none() { BATCH_ROWS } else { 0 };
        let rows = std::mem::replace(&mut self.rows, Vec::with_capacity(room));
        let writer = self.writer.as_ref().filter(|_| self.process == process::id());
        if writer.is_none_or(|writer| writer.send(Batch { rows, written }).is_err()) {
            (self.rows, self.writer) = Default::default();
        }
    }

    /// Returns once the rows so far are in the file.
    fn flush(&mut self) {
        let (written, wait) = sync_channel(0);
        self.hand_over(Some(written));
        // Nothing is ever sent: the sender's end is the signal.
        let _ = wait.recv();
    }
}

fn flush_at_exit(queue: &Arc<Shared>) {
    extern "C" fn flush_all() {
        let open = std::mem::take(&mut *OPEN.lock());
        let own = open.iter().filter(|(process, _)| *process == process::id());
        own.filter_map(|(_, queue)| queue.upgrade()).for_each(|queue| queue.lock().flush());
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| crate::device::host::at_exit(flush_all));
    let mut open = OPEN.lock();
    open.retain(|(_, queue)| queue.strong_count() > 0);
    open.push((process::id(), Arc::downgrade(queue)));
}

pub struct Recorder {
    clock: Clock,
    queue: Arc<Shared>,
}

impl Recorder {
    pub fn create(path: &Path) -> Result<Self> {
        let (clock, (writer, batches)) = (Clock::new(), sync_channel(WAITING_BATCHES));
        let file = TraceFile::create(path, clock.clone())?;
        let queue =
            Arc::new(Latch::new(Queue { rows: Vec::new(), writer: Some(writer), process: process::id() }));
        let shared = Arc::downgrade(&queue);
        let started = thread::Builder::new()
            .name("lazyfree-trace".to_owned())
            .spawn(move || write(file, &batches, &shared));
        started.map_err(|error| {
            Error::InvalidState(format!("cannot start the thread that writes the trace: {error}"))
        })?;
        flush_at_exit(&queue);
        Ok(Self { clock, queue })
    }

    #[cold]
    #[inline(never)]
    pub fn record(&self, action: Action, address: u64, size: u64, stream: u64) {
        let mut queue = self.queue.lock();
        if queue.writer.is_some() {
            queue.rows.push(Row {
                ticks: self.clock.raw(),
                address,
                size,
                stream,
                thread: thread_number(),
                action,
            });
            if queue.rows.len() == BATCH_ROWS {
                queue.hand_over(None);
            }
        }
    }

    pub fn flush(&self) {
        self.queue.lock().flush();
    }

    pub fn finish(&self) {
        let mut queue = self.queue.lock();
        queue.flush();
        queue.writer = None;
    }
}

/// A failed write ends the recording, never the job.
fn write(mut file: TraceFile, batches: &Receiver<Batch>, queue: &Weak<Shared>) {
    // A call that has the queue may be waiting for this thread.
    let fetch = || {
        let queue = queue.upgrade()?;
        let mut queue = queue.try_lock()?;
        Some(
            batches
                .try_recv()
                .unwrap_or_else(|_| Batch { rows: std::mem::take(&mut queue.rows), written: None }),
        )
    };
    loop {
        let batch = match batches.recv_timeout(PATIENCE) {
            Ok(batch) => Some(batch),
            Err(RecvTimeoutError::Timeout) => fetch(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if let Some(Batch { rows, written: _written }) = batch
            && let Err(error) = file.append(&rows)
        {
            return log::warn!("stopped recording the trace {}: {error}", file.path().display());
        }
    }
}

fn thread_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    thread_local!(static NUMBER: u32 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}
