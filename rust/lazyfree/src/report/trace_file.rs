//! A file in RMM's log format. It formats for itself, since `write!` could not keep up with a busy pool.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use quanta::Clock;

use crate::{Error, Result};

const HEADER: &[u8] = b"Thread,Time,Action,Pointer,Size,Stream\n";

#[derive(Clone, Copy)]
pub enum Action {
    Allocate,
    Free,
    Failure,
}

pub struct Row {
    /// A raw reading of the clock.
    pub ticks: u64,
    pub address: u64,
    pub size: u64,
    pub stream: u64,
    pub thread: u32,
    pub action: Action,
}

pub struct TraceFile {
    path: PathBuf,
    file: File,
    clock: Clock,
    /// The time of the last row, in microseconds since 1970.
    micros: u64,
    text: Vec<u8>,
}

impl TraceFile {
    pub fn create(path: &Path, clock: Clock) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::InvalidArgument(format!("cannot record a trace to {}: {why}", path.display()))
        };
        if path.extension().is_some_and(|extension| extension == "gz") {
            return Err(refuse(
                &"traces are written as plain text, so leave out .gz and compress it afterwards",
            ));
        }
        let mut file =
            File::options().create(true).append(true).open(path).map_err(|error| refuse(&error))?;
        if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0) {
            return Err(refuse(&"the file exists and would be overwritten"));
        }
        // At once, so that a second pool finds the file taken. If it fails, so will the first `append`.
        let text = file.write_all(HEADER).map_or_else(|_| HEADER.to_vec(), |()| Vec::new());
        Ok(Self { path: path.to_owned(), file, clock, micros: 0, text })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, rows: &[Row]) -> io::Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let (ticks, mut time) = (self.clock.raw(), time_of_day(self.micros));
        for row in rows {
            let micros = now.saturating_sub(self.clock.delta_as_nanos(row.ticks, ticks)) / 1000;
            if micros > self.micros {
                (self.micros, time) = (micros, time_of_day(micros));
            }
            let text = &mut self.text;
            text.extend_from_slice(itoa::Buffer::new().format(row.thread).as_bytes());
            text.extend_from_slice(&time);
            match row.action {
                Action::Allocate => text.extend_from_slice(b"allocate,0x"),
                Action::Free => text.extend_from_slice(b"free,0x"),
                Action::Failure => text.extend_from_slice(b"allocate failure,0x"),
            }
            push_hex(text, row.address);
            text.push(b',');
            text.extend_from_slice(itoa::Buffer::new().format(row.size).as_bytes());
            text.extend_from_slice(b",0x");
            push_hex(text, row.stream);
            text.push(b'\n');
        }
        let outcome = self.file.write_all(&self.text);
        self.text.clear();
        outcome
    }
}

/// With the commas on either side.
fn time_of_day(micros: u64) -> [u8; 17] {
    let (mut text, seconds) = (*b",00:00:00.000000,", micros / 1_000_000);
    let pairs = [
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60,
        micros / 10_000 % 100,
        micros / 100 % 100,
        micros % 100,
    ];
    for (at, pair) in [1, 4, 7, 10, 12, 14].into_iter().zip(pairs) {
        (text[at], text[at + 1]) = (b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8);
    }
    text
}

/// Eight digits at a time, each in a byte of one word.
fn push_hex(text: &mut Vec<u8>, number: u64) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let digits = |half: u32| {
        let mut spread = u64::from(half);
        spread = (spread | spread << 16) & 0x0000_FFFF_0000_FFFF;
        spread = (spread | spread << 8) & 0x00FF_00FF_00FF_00FF;
        spread = (spread | spread << 4) & (0xF * EACH);
        let letters = (spread + 6 * EACH) >> 4 & EACH;
        (spread + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'9' - 1)).to_be_bytes()
    };
    let zeros = (number | 1).leading_zeros() / 4;
    let leading = number << (4 * zeros);
    text.extend_from_slice([digits((leading >> 32) as u32), digits(leading as u32)].as_flattened());
    text.truncate(text.len() - zeros as usize);
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_and_times_read_as_the_standard_library_writes_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        for number in (0..6400).map(|index| rng.u64(..) >> (index % 64)).chain([0, u64::MAX]) {
            let mut text = super::time_of_day(number).to_vec();
            super::push_hex(&mut text, number);
            let (hour, minute, second) =
                (number / 3_600_000_000 % 24, number / 60_000_000 % 60, number / 1_000_000 % 60);
            let expected = format!(",{hour:02}:{minute:02}:{second:02}.{:06},{number:x}", number % 1_000_000);
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}
