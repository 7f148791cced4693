//! Records every operation. A call only queues a row, and a thread of the trace's own writes it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;
use std::{io, process, thread};

use parking_lot::Mutex;

use super::comments;
use super::files::create_beside;
use super::format::Formatter;
use super::row::Row;
use crate::sync::{BiasedLock, Mark};
use crate::text::Name;

/// Rows go to the writer in batches of this many. With this many batches waiting for the disk, calls wait too.
const BATCH_ROWS: usize = 4096;
const WAITING_BATCHES: usize = 4;

/// After this long without a batch, the writer fetches the rows that there are.
const FLUSH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Batch {
    rows: Vec<Row>,
    /// What follows the rows.
    comments: String,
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

type Shared = BiasedLock<Queue, { Mark::Trace as usize }>;

/// The queues that the end of the process finishes, each with the process that it belongs to.
static OPEN: Mutex<Vec<(u32, Weak<Shared>)>> = Mutex::new(Vec::new());

impl Queue {
    fn hand_over(&mut self, comments: String, written: Option<SyncSender<()>>) {
        let room = if written.is_none() { BATCH_ROWS } else { 0 };
        let rows = std::mem::replace(&mut self.rows, Vec::with_capacity(room));
        let writer = self.writer.as_ref().filter(|_| self.process == process::id());
        if writer.is_none_or(|writer| writer.send(Batch { rows, comments, written }).is_err()) {
            (self.rows, self.writer) = Default::default();
        }
    }

    /// Returns once the rows so far, and these comments, are in the file.
    fn flush(&mut self, comments: &str) {
        let (written, wait) = sync_channel(0);
        self.hand_over(comments.to_owned(), Some(written));
        // Nothing is ever sent: the sender's end is the signal.
        let _ = wait.recv();
    }

    fn finish(&mut self) {
        self.flush(comments::END);
        self.writer = None;
    }
}

fn finish_at_exit(queue: &Arc<Shared>) {
    extern "C" fn finish_all() {
        let open = std::mem::take(&mut *OPEN.lock());
        let own = open.iter().filter(|(process, _)| *process == process::id());
        own.filter_map(|(_, queue)| queue.upgrade()).for_each(|queue| queue.lock().finish());
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| crate::os::at_exit(finish_all));
    let mut open = OPEN.lock();
    open.retain(|(_, queue)| queue.strong_count() > 0);
    open.push((process::id(), Arc::downgrade(queue)));
}

pub struct Trace {
    queue: Arc<Shared>,
}

impl Trace {
    /// `text` holds the heading.
    pub fn create(name: &Name, wanted: &Path, mut text: Formatter) -> io::Result<Self> {
        // Held until the heading is written, so that no second pool takes the file for an empty one.
        static CREATING: Mutex<()> = Mutex::new(());
        let creating = CREATING.lock();
        let (mut file, path) = open(wanted)?;
        // If it fails, so will the first batch.
        let _ = text.write_to(&mut file);
        drop(creating);
        if path != wanted {
            log::info!("{name}: {} exists, so the trace goes to {}", wanted.display(), path.display());
        }

        let (writer, batches) = sync_channel(WAITING_BATCHES);
        let queue = Arc::new(BiasedLock::new(Queue {
            rows: Vec::new(),
            writer: Some(writer),
            process: process::id(),
        }));
        let (shared, name) = (Arc::downgrade(&queue), name.clone());
        thread::Builder::new().name("lazyfree-trace".to_owned()).spawn(move || {
            // A failed write ends the recording, never the job.
            write(file, text, &batches, &shared, &|error| {
                crate::repeats::warn(
                    name.as_str(),
                    "trace",
                    format_args!("stopped recording the trace {}: {error}", path.display()),
                );
            });
        })?;
        finish_at_exit(&queue);
        Ok(Self { queue })
    }

    #[inline(always)]
    pub fn push(&self, row: Row) {
        let mut queue = self.queue.lock();
        if queue.writer.is_some() {
            queue.rows.push(row);
            if queue.rows.len() == BATCH_ROWS {
                queue.hand_over(String::new(), None);
            }
        }
    }

    /// Returns once the rows so far, and these comments, are in the file.
    pub fn flush(&self, comments: &str) {
        self.queue.lock().flush(comments);
    }

    pub fn finish(&self) {
        self.queue.lock().finish();
    }
}

/// A pipe, a device or an empty file was made for the purpose. Any other is an earlier run's.
fn open(path: &Path) -> io::Result<(File, PathBuf)> {
    match path.metadata() {
        Ok(found) if !found.is_dir() && (!found.is_file() || found.len() == 0) => {
            Ok((File::options().append(true).open(path)?, path.to_owned()))
        }
        _ => create_beside(path),
    }
}

fn write(
    mut file: File,
    mut text: Formatter,
    batches: &Receiver<Batch>,
    queue: &Weak<Shared>,
    give_up: &dyn Fn(io::Error),
) {
    // A call that has the queue may be waiting for this thread.
    let fetch = || {
        let queue = queue.upgrade()?;
        let mut queue = queue.try_lock()?;
        let rest = |_| Batch { rows: std::mem::take(&mut queue.rows), ..Batch::default() };
        Some(batches.try_recv().unwrap_or_else(rest))
    };
    loop {
        let batch = match batches.recv_timeout(FLUSH_INTERVAL) {
            Ok(batch) => Some(batch),
            Err(RecvTimeoutError::Timeout) => fetch(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if let Some(Batch { rows, comments, written: _written }) = batch {
            text.rows(&rows);
            text.comment(&comments);
            if let Err(error) = text.write_to(&mut file) {
                return give_up(error);
            }
        }
    }
}
