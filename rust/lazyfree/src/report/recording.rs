//! What a pool writes down for `replay`: a trace of everything, a ring of the latest, or a dump on demand.

use std::path::{Path, PathBuf};
use std::{fs, io};

use quanta::Clock;

use super::dump::Dump;
use super::evidence::{Evidence, Shelf};
use super::files::create_beside;
use super::flight::{FlightRecorder, in_directory};
use super::format::{Formatter, now_micros};
use super::row::{Kind, Row, thread_number};
use super::trace::Trace;
use super::{Failure, comments};
use crate::arenas::Arenas;
use crate::device::Device;
use crate::settings::Settings;
use crate::supply::Supply;
use crate::text::Name;
use crate::{Error, Result, Tag};

/// Where a pool is to record.
#[derive(Clone, Debug, Default)]
pub struct Destinations {
    pub trace: Option<PathBuf>,
    pub flight_recorder: Option<PathBuf>,
}

/// What each of a pool's files begins with.
pub struct Heading {
    text: String,
    began: u64,
}

impl Heading {
    /// Before the pool has taken any memory.
    pub fn new(settings: &Settings, device: &dyn Device) -> Result<Self> {
        let (began, memory) = (now_micros(), device.memory(settings.kind)?);
        Ok(Self { text: comments::heading(settings, began, &device.info().name, memory), began })
    }

    fn start(&self, clock: &Clock) -> Formatter {
        Formatter::new(&self.text, self.began, clock.clone())
    }
}

pub struct Recording {
    clock: Clock,
    trace: Option<Trace>,
    flight: Option<FlightRecorder>,
    shelf: Shelf,
}

impl Recording {
    pub fn start(name: &Name, heading: &Heading, to: &Destinations) -> Result<Self> {
        let refuse = |what: &str, path: &Path, error: io::Error| {
            Error::InvalidArgument(format!("cannot {what} to {}: {error}", path.display()))
        };
        let clock = Clock::new();
        let flight = to.flight_recorder.as_deref().map(|path| {
            FlightRecorder::new(path, &clock)
                .map_err(|error| refuse("write the flight recorder's dumps", path, error))
        });
        let flight = flight.transpose()?;
        let trace = to.trace.as_deref().map(|path| {
            Trace::create(name, path, heading.start(&clock)).map_err(|it| refuse("record a trace", path, it))
        });
        Ok(Self { trace: trace.transpose()?, clock, flight, shelf: Shelf::default() })
    }

    pub fn ticks(&self) -> u64 {
        self.clock.raw()
    }

    /// Like `record`, for an allocation or a free.
    #[cold]
    #[inline(never)]
    pub fn record_block(&self, kind: Kind, address: u64, size: u64, stream: u64) {
        let ring = self.flight.as_ref().filter(|_| self.trace.is_none()).map(|flight| &flight.ring);
        if ring.and_then(|ring| ring.push_quickly(kind, address, size, stream)).is_none() {
            self.record(kind, address, size, stream);
        }
    }

    #[inline(never)]
    pub fn record(&self, kind: Kind, address: u64, size: u64, stream: u64) {
        if let Some(flight) = &self.flight {
            flight.ring.push(kind, address, size, stream);
        }
        if let Some(trace) = &self.trace {
            let Kind { action, tag, .. } = kind;
            trace.push(Row {
                ticks: self.ticks(),
                address,
                size,
                stream,
                thread: thread_number(),
                tag,
                action,
            });
        }
    }

    pub fn gather(&self, arenas: &Arenas, supply: &Supply, size: u64) -> Evidence {
        Evidence::gather(arenas, supply, self.flight.as_ref().map(|flight| &flight.ring), self.ticks(), size)
    }

    /// Keeps the evidence for a report with these figures, for `fail`.
    pub fn shelve(&self, size: u64, live_bytes: u64, evidence: Evidence) {
        self.shelf.put(size, live_bytes, evidence);
    }

    /// Writes down a failure that reaches the caller, and returns what came of the flight recorder's dump.
    pub fn fail(
        &self,
        (arenas, supply, heading): (&Arenas, &Supply, &Heading),
        (size, stream, tag): (u64, u64, Tag),
        failure: &Failure<'_>,
    ) -> Option<Result<PathBuf>> {
        let Evidence { layout, overflow, dump } =
            self.shelf.take(size, failure.live_bytes).unwrap_or_else(|| self.gather(arenas, supply, size));
        let ending = layout + &comments::failed(failure, overflow, size, stream, tag);
        self.trace.iter().for_each(|trace| trace.flush(&ending));
        let (flight, mut dump) = self.flight.as_ref().zip(dump)?;
        dump.end_with_request(size, stream, tag);
        Some(self.write(&dump, heading, &ending, flight.path()).inspect(|path| flight.keep(path)))
    }

    pub fn dump(&self, arenas: &Arenas, heading: &Heading, path: Option<&Path>) -> Result<PathBuf> {
        let path = path.or(self.flight.as_ref().map(FlightRecorder::path)).ok_or_else(|| {
            Error::InvalidState("the pool has no flight recorder, so a dump needs a file".to_owned())
        })?;
        let dump = Dump::take(arenas, self.flight.as_ref().map(|flight| &flight.ring), self.ticks(), None);
        // A pool that closed meanwhile has shown only some of its blocks.
        arenas.require_open()?;
        self.write(&dump, heading, "", &in_directory(path))
    }

    fn write(&self, dump: &Dump, heading: &Heading, ending: &str, path: &Path) -> Result<PathBuf> {
        let written = create_beside(path).and_then(|(mut file, path)| {
            let outcome = dump.write(heading.start(&self.clock), ending, &mut file);
            drop(file);
            // Half a dump explains nothing, and the disk is short of room.
            outcome.inspect_err(|_| drop(fs::remove_file(&path))).map(|()| path)
        });
        written.map_err(|error| {
            Error::InvalidArgument(format!("cannot write a dump to {}: {error}", path.display()))
        })
    }

    pub fn flush(&self) {
        self.trace.iter().for_each(|trace| trace.flush(""));
    }

    pub fn finish(&self) {
        self.trace.iter().for_each(Trace::finish);
        self.flight.iter().for_each(|flight| flight.ring.clear());
        self.shelf.clear();
    }
}
