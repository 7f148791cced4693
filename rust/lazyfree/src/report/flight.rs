//! The flight recorder: a ring of operations, and the files that failures leave.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;
use quanta::Clock;

use super::files::create_beside;
use super::ring::Ring;

/// The first failure may be the cause and the last the end, and a job that catches them may have any number.
const LATEST_DUMPS: usize = 4;

pub struct FlightRecorder {
    pub ring: Ring,
    path: PathBuf,
    /// The dumps of failures that are still there, the first one first.
    kept: Mutex<VecDeque<PathBuf>>,
}

impl FlightRecorder {
    /// Tries the place now, since a failure is a bad time to learn that it cannot be written.
    pub fn new(path: &Path, clock: &Clock) -> io::Result<Self> {
        // Java's paths drop a last slash, so it sends `job/.` for `job/`.
        let text = path.to_string_lossy();
        if text.strip_suffix('.').unwrap_or(&text).ends_with(std::path::is_separator) {
            fs::create_dir_all(path.components().as_path())?;
        }
        let path = std::path::absolute(in_directory(path))?;
        let (file, trial) = create_beside(&path)?;
        drop(file);
        fs::remove_file(trial)?;
        Ok(Self { ring: Ring::new(clock.clone()), path, kept: Mutex::default() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Notes the dump of a failure, and deletes the one that it replaces.
    pub fn keep(&self, dump: &Path) {
        let mut kept = self.kept.lock();
        // Somebody has taken an earlier file of that name away.
        kept.retain(|earlier| earlier != dump);
        kept.push_back(dump.to_owned());
        if kept.len() > 1 + LATEST_DUMPS
            && let Some(replaced) = kept.remove(1)
        {
            drop(kept);
            // It may have been moved, or be open in a reader.
            let _ = fs::remove_file(replaced);
        }
    }
}

/// A directory stands for a file in it.
pub fn in_directory(path: &Path) -> PathBuf {
    if path.is_dir() { path.join("lazyfree.csv") } else { path.to_owned() }
}
