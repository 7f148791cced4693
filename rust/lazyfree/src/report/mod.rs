//! What the pool says about itself: counters, holders, events, the trace, and why it is out of memory.

mod census;
mod trace;
mod trace_file;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub use census::Census;
use parking_lot::Mutex;
use trace::Recorder;
pub use trace_file::Action;

use crate::arenas::Arenas;
use crate::device::Memory;
use crate::placement::padded;
use crate::settings::Settings;
use crate::supply::Supply;
use crate::units::{Bytes, GRANULE};
use crate::{Error, OutOfMemory, PoolEvent, PoolStats, Result, Shortage, Verdict};

/// Events that nobody takes are dropped beyond this many.
const KEPT_EVENTS: usize = 1024;

/// The CUDA context and its libraries always hold a little: up to this part of the device is nobody's fault.
const OVERHEAD_SHARE: u64 = 32;

#[derive(Default)]
#[repr(align(128))]
struct Counters {
    out_of_memory_errors: AtomicU64,
    double_frees: AtomicU64,
    invalid_frees: AtomicU64,
    /// The most live bytes that `stats` has shown.
    shown_peak: AtomicU64,
}

pub struct Observer {
    settings: Settings,
    has_events: AtomicBool,
    recorder: Option<Recorder>,
    counters: Counters,
    events: Mutex<VecDeque<PoolEvent>>,
}

impl Observer {
    pub fn new(settings: &Settings) -> Self {
        let (counters, events) = Default::default();
        Self { settings: *settings, has_events: AtomicBool::new(false), recorder: None, counters, events }
    }

    pub fn record_to(&mut self, path: &Path) -> Result<()> {
        self.recorder = Some(Recorder::create(path)?);
        Ok(())
    }

    #[inline(always)]
    pub fn trace(&self, action: Action, address: u64, size: u64, stream: u64) {
        if let Some(recorder) = &self.recorder {
            recorder.record(action, address, size, stream);
        }
    }

    pub fn flush_trace(&self) {
        self.recorder.iter().for_each(Recorder::flush);
    }

    pub fn close(&self) {
        self.recorder.iter().for_each(Recorder::finish);
    }

    pub fn note_shortage(&self, size: u64, stream: u64) {
        self.counters.out_of_memory_errors.fetch_add(1, Relaxed);
        self.trace(Action::Failure, 0, size, stream);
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
            "mapped {grown} of new and {moved} of idle memory; holding {}",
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
        let live_bytes = traffic.live_bytes.min(supplied.peak_reserved_bytes);
        let peak = traffic.peak_live_bytes.max(live_bytes).min(supplied.peak_reserved_bytes);
        PoolStats {
            live_bytes,
            peak_live_bytes: self.counters.shown_peak.fetch_max(peak, Relaxed).max(peak),
            allocations: traffic.allocations,
            frees: traffic.frees,
            out_of_memory_errors: self.counters.out_of_memory_errors.load(Relaxed),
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
        // A job that runs out of memory may end without closing its pool.
        self.flush_trace();
        let memory = match arenas.order().device().memory(self.settings.kind) {
            Ok(memory) => memory,
            Err(error) => return error.into(),
        };
        let (census, stats) = (Self::census(arenas), self.stats(arenas, supply));
        let live_bytes = stats.live_bytes + arenas.held_bytes();
        let verdict = if shortage.injected {
            Verdict::Injected
        } else {
            let size = padded(requested_bytes.min(u64::MAX / 4));
            self.verdict(size, live_bytes + census.padding(), stats.reserved_bytes, memory)
        };
        Error::OutOfMemory(Box::new(OutOfMemory {
            requested_bytes,
            needed_bytes: shortage.needed_bytes,
            live_bytes,
            idle_bytes: stats.reserved_bytes.saturating_sub(live_bytes),
            limit_bytes: self.settings.limit,
            device_free_bytes: memory.free,
            headroom_bytes: self.settings.headroom,
            verdict,
            holders: census.holders(),
        }))
    }

    fn verdict(&self, size: u64, occupied: u64, reserved: u64, memory: Memory) -> Verdict {
        let (wanted, idle) = (occupied + size, reserved.saturating_sub(occupied));
        let obtainable = reserved + memory.free.saturating_sub(self.settings.headroom);
        let others_hold_much =
            memory.total.saturating_sub(memory.free + reserved) > memory.total / OVERHEAD_SHARE;
        // With less idle than that, the request missed by the rounding to pages.
        let pinned = idle >= size.min(GRANULE);
        let limit_is_nearer =
            self.settings.ceiling < (reserved + size.next_multiple_of(GRANULE)).min(obtainable + 1);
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
