//! What the pool says about itself: counters, holders, events, the trace, and why it is out of memory.

mod census;
mod comments;
mod dump;
mod evidence;
mod files;
mod flight;
mod format;
mod recording;
mod ring;
mod row;
mod trace;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub use census::Census;
use parking_lot::Mutex;
pub use recording::Destinations;
use recording::{Heading, Recording};
#[cfg(test)]
pub use ring::OPERATIONS;
pub use row::Action;
use row::Kind;

use crate::arena::Noted;
use crate::arenas::Arenas;
use crate::device::{Device, Memory};
use crate::placement::padded;
use crate::repeats;
use crate::settings::Settings;
use crate::supply::{Location, NoRoom, Supply};
use crate::text::OneLine;
use crate::units::{Bytes, GRANULE};
use crate::{Error, Failure, OutOfMemory, PoolEvent, PoolStats, Result, Shortage, Tag, Verdict};

/// Events that nobody takes are dropped beyond this many.
const KEPT_EVENTS: usize = 1024;

/// The CUDA context and its libraries always hold a little: up to this part of the device is nobody's fault.
const OVERHEAD_SHARE: u64 = 32;

#[derive(Default)]
#[repr(align(128))]
struct Counters {
    out_of_memory_errors: AtomicU64,
    failures: AtomicU64,
    double_frees: AtomicU64,
    invalid_frees: AtomicU64,
    /// The most live bytes that `stats` has shown.
    shown_peak: AtomicU64,
}

pub struct Observer {
    settings: Settings,
    has_events: AtomicBool,
    recording: Option<Arc<Recording>>,
    heading: Heading,
    counters: Counters,
    events: Mutex<VecDeque<PoolEvent>>,
}

impl Observer {
    /// Before the pool has taken any memory.
    pub fn new(settings: &Settings, device: &dyn Device) -> Result<Self> {
        let (counters, events, has_events) = Default::default();
        let heading = Heading::new(settings, device)?;
        Ok(Self { settings: settings.clone(), has_events, recording: None, heading, counters, events })
    }

    pub fn record_to(&mut self, to: &Destinations) -> Result<()> {
        if to.trace.is_some() || to.flight_recorder.is_some() {
            self.recording = Some(Arc::new(Recording::start(&self.settings.name, &self.heading, to)?));
        }
        Ok(())
    }

    /// An allocation or a free is recorded under its arena's lock.
    #[inline(always)]
    pub fn record(&self, action: Action, Noted { arena, address, size, tag, stream }: Noted) {
        if let Some(recording) = &self.recording {
            let kind = Kind { action, tag, arena: arena as u16 };
            match action {
                Action::Allocate | Action::Free => recording.record_block(kind, address, size, stream),
                _ => recording.record(kind, address, size, stream),
            }
        }
    }

    /// What records a tick of the idle timeout, on any thread.
    pub fn tick_recorder(&self) -> impl Fn() + Send + use<> {
        let (recording, kind) =
            (self.recording.clone(), Kind { action: Action::Tick, tag: Tag::NONE, arena: 0 });
        move || recording.iter().for_each(|recording| recording.record(kind, 0, 0, 0))
    }

    /// The present, for `note_shortage`.
    pub fn moment(&self) -> u64 {
        self.recording.as_ref().map_or(0, |recording| recording.ticks())
    }

    pub fn flush_trace(&self) {
        self.recording.iter().for_each(|recording| recording.flush());
    }

    pub fn dump(&self, arenas: &Arenas, path: Option<&Path>) -> Result<PathBuf> {
        match &self.recording {
            Some(recording) => recording.dump(arenas, &self.heading, path),
            None => Recording::start(&self.settings.name, &self.heading, &Destinations::default())?.dump(
                arenas,
                &self.heading,
                path,
            ),
        }
    }

    pub fn close(&self) {
        self.recording.iter().for_each(|recording| recording.finish());
        repeats::flush(Some(self.settings.name.as_str()));
    }

    /// An attempt that began at that moment has found no room. The request's address means nothing.
    pub fn note_shortage(&self, request: Noted, began: u64) {
        self.counters.out_of_memory_errors.fetch_add(1, Relaxed);
        self.record(Action::Failure, Noted { address: began, ..request });
    }

    /// A request, given by size, stream handle and tag, has failed for good. Returns the file of its dump.
    pub fn note_failure(
        &self,
        arenas: &Arenas,
        supply: &Supply,
        request: (u64, u64, Tag),
        failure: &Failure<'_>,
    ) -> Option<PathBuf> {
        self.counters.failures.fetch_add(1, Relaxed);
        let recording = self.recording.as_ref().filter(|_| arenas.require_open().is_ok());
        let dump = recording.and_then(|it| it.fail((arenas, supply, &self.heading), request, failure));
        let outcome = match &dump {
            Some(Ok(path)) => format!("; dumped to {}", path.display()),
            Some(Err(error)) => format!("; {error}"),
            None => String::new(),
        };
        let (name, message) = (self.settings.name.as_str(), OneLine(failure.message));
        repeats::warn(name, "failure", format_args!("{message}{}", OneLine(&outcome)));
        dump?.ok()
    }

    pub fn note_refused_free(&self, error: &Error) {
        match error {
            Error::DoubleFree(_) => self.counters.double_frees.fetch_add(1, Relaxed),
            Error::InvalidPointer { .. } => self.counters.invalid_frees.fetch_add(1, Relaxed),
            _ => 0,
        };
    }

    pub fn note(&self, event: PoolEvent) {
        let (grown, moved) = (Bytes(event.grown_bytes), Bytes(event.remapped_bytes));
        log::debug!(
            "{}: mapped {grown} of new and {moved} of idle memory; holding {}",
            self.settings.name,
            Bytes(event.reserved_bytes)
        );
        if self.settings.keep_events {
            let mut events = self.events.lock();
            if events.len() == KEPT_EVENTS {
                events.pop_front();
            }
            events.push_back(event);
            self.has_events.store(true, Relaxed);
        }
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        self.has_events.load(Relaxed)
    }

    pub fn take_event(&self) -> Option<PoolEvent> {
        let mut events = self.events.lock();
        let event = events.pop_front();
        self.has_events.store(!events.is_empty(), Relaxed);
        event
    }

    pub fn stats(&self, arenas: &Arenas, supply: &Supply) -> PoolStats {
        let traffic = arenas.traffic();
        let supplied = supply.stats(traffic.allocations);
        // A block that passes between threads during the reading counts twice, but cannot lie in no memory.
        let most = supplied.peak_reserved_bytes + supplied.peak_host_bytes;
        let live_bytes = traffic.live_bytes.min(most);
        let peak = traffic.peak_live_bytes.max(live_bytes).min(most);
        PoolStats {
            live_bytes,
            peak_live_bytes: self.counters.shown_peak.fetch_max(peak, Relaxed).max(peak),
            allocations: traffic.allocations,
            frees: traffic.frees,
            out_of_memory_errors: self.counters.out_of_memory_errors.load(Relaxed),
            failures: self.counters.failures.load(Relaxed),
            double_frees: self.counters.double_frees.load(Relaxed),
            invalid_frees: self.counters.invalid_frees.load(Relaxed),
            ..supplied
        }
    }

    pub fn census(arenas: &Arenas) -> Census {
        let mut census = Census::default();
        arenas.each().for_each(|arena| census.add(arena.blocks()));
        census
    }

    /// It visits every block. The caller holds no lock.
    pub fn explain(
        &self,
        arenas: &Arenas,
        supply: &Supply,
        requested_bytes: u64,
        shortage: Shortage,
    ) -> Error {
        // First, since other threads go on filling the ring.
        let evidence = self.recording.as_ref().map(|it| (it, it.gather(arenas, supply, requested_bytes)));
        let memory = match arenas.order().device().memory(self.settings.kind) {
            Ok(memory) => memory,
            Err(error) => return error.into(),
        };
        let (census, stats) = (Self::census(arenas), self.stats(arenas, supply));
        let live_bytes = stats.live_bytes + arenas.held_bytes();
        if let Some((recording, evidence)) = evidence {
            recording.shelve(requested_bytes, live_bytes, evidence);
        }
        let overflow = supply.bytes_at(Location::Overflow);
        let verdict = if shortage.injected {
            Verdict::Injected
        } else {
            let size = padded(requested_bytes.min(u64::MAX / 4));
            let in_limit = PoolStats { reserved_bytes: supply.reserved(), ..stats };
            self.verdict(size, (live_bytes + census.padding()).saturating_sub(overflow), &in_limit, memory)
        };
        Error::OutOfMemory(Box::new(OutOfMemory {
            requested_bytes,
            needed_bytes: shortage.needed_bytes,
            live_bytes,
            idle_bytes: (stats.reserved_bytes + stats.host_bytes).saturating_sub(live_bytes),
            limit_bytes: self.settings.limit,
            device_free_bytes: memory.free,
            headroom_bytes: self.settings.headroom,
            verdict,
            holders: census.holders(),
            dump: None,
            overflow: (overflow, self.settings.overflow),
            text: None,
        }))
    }

    /// The report on a sleep or a waking that found no room. It is no failure, since no request is lost.
    pub fn explain_swap(&self, arenas: &Arenas, supply: &Supply, to: Location, lack: &NoRoom) -> Error {
        let (stats, (bytes, room)) = (self.stats(arenas, supply), (Bytes(lack.bytes), Bytes(lack.room)));
        let text = match to {
            Location::Device => format!(
                "out of GPU memory: waking takes {bytes}, and the device has room for {room}, so the pool sleeps on"
            ),
            _ => format!(
                "out of host memory: sleeping takes {bytes}, and the host has room for {room}, so the pool stays awake"
            ),
        };
        Error::OutOfMemory(Box::new(OutOfMemory {
            requested_bytes: lack.bytes,
            needed_bytes: lack.bytes.saturating_sub(lack.room).max(GRANULE),
            live_bytes: stats.live_bytes,
            idle_bytes: (stats.reserved_bytes + stats.host_bytes).saturating_sub(stats.live_bytes),
            limit_bytes: self.settings.limit,
            device_free_bytes: arenas.order().device().memory(self.settings.kind).map_or(0, |it| it.free),
            headroom_bytes: self.settings.headroom,
            verdict: if to == Location::Device { Verdict::DeviceTaken } else { Verdict::LimitReached },
            holders: Self::census(arenas).holders(),
            dump: None,
            overflow: (supply.bytes_at(Location::Overflow), self.settings.overflow),
            text: Some(text),
        }))
    }

    fn verdict(&self, size: u64, occupied: u64, stats: &PoolStats, memory: Memory) -> Verdict {
        let reserved = stats.reserved_bytes;
        let (wanted, idle) = (occupied + size, reserved.saturating_sub(occupied));
        let obtainable = reserved + memory.free.saturating_sub(self.settings.headroom);
        let others_hold_much =
            memory.total.saturating_sub(memory.free + reserved) > memory.total / OVERHEAD_SHARE;
        // With less idle than that, the request missed by the rounding to pages.
        let pinned = idle >= size.min(GRANULE);
        // The peak, because another thread may have given memory back since the attempt.
        let most = stats.peak_reserved_bytes + size.next_multiple_of(GRANULE);
        let limit_is_nearer = self.settings.ceiling < most.min(obtainable + 1);
        if wanted > self.settings.ceiling {
            Verdict::LimitReached
        } else if wanted <= obtainable && pinned {
            Verdict::PagesPinned
        } else if limit_is_nearer || (!others_hold_much && wanted + GRANULE > obtainable) {
            Verdict::LimitReached
        } else {
            Verdict::DeviceTaken
        }
    }
}
