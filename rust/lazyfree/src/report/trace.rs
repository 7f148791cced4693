//! Records allocations in RMM's log format.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub enum Action {
    Allocate,
    Free,
    Failure,
}

pub struct Recorder {
    path: PathBuf,
    /// `None` once the recording has ended.
    out: Mutex<Option<BufWriter<File>>>,
}

impl Recorder {
    pub fn create(path: &Path) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::InvalidArgument(format!("cannot record a trace to {}: {why}", path.display()))
        };
        if path.extension().is_some_and(|extension| extension == "gz") {
            return Err(refuse(
                &"traces are written as plain text, so leave out .gz and compress it afterwards",
            ));
        }
        let file = File::options().create(true).append(true).open(path).map_err(|error| refuse(&error))?;
        if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
            return Err(refuse(&"the file exists and would be overwritten"));
        }
        let recorder = Self { path: path.to_owned(), out: Mutex::new(Some(BufWriter::new(file))) };
        recorder
            .write(|out| writeln!(out, "Thread,Time,Action,Pointer,Size,Stream").and_then(|()| out.flush()));
        Ok(recorder)
    }

    pub fn record(&self, action: Action, address: u64, size: u64, stream: u64) {
        let action = match action {
            Action::Allocate => "allocate",
            Action::Free => "free",
            Action::Failure => "allocate failure",
        };
        self.write(|out| {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            let (seconds, micros) = (now.as_secs(), now.subsec_micros());
            let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
            let thread = thread_number();
            writeln!(out, "{thread},{hour:02}:{minute:02}:{second:02}.{micros:06},{action},{address:#x},{size},{stream:#x}")
        });
    }

    pub fn flush(&self) {
        self.write(BufWriter::flush);
    }

    pub fn finish(&self) {
        self.flush();
        *self.out.lock() = None;
    }

    /// A failed write ends the recording, never the job.
    fn write(&self, step: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        let mut out = self.out.lock();
        if let Some(Err(error)) = out.as_mut().map(step) {
            log::warn!("stopped recording the trace {}: {error}", self.path.display());
            // Discards the buffer, which a plain drop would try to write again.
            drop(out.take().map(BufWriter::into_parts));
        }
    }
}

fn thread_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}
