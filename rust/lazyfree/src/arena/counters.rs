//! An arena's counters, which anyone may read without its lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Only the holder of the arena's lock counts, so no count needs an atomic addition. The counts belong
/// to the slot, and run on from one stream to the next.
#[derive(Default)]
pub struct Counters {
    live_bytes: AtomicU64,
    allocations: AtomicU64,
    frees: AtomicU64,
    /// An allocation that takes the known live bytes above this has something to note.
    alarm: AtomicU64,
    /// What is known to be live in other arenas.
    elsewhere: AtomicU64,
    /// From this many allocations on, the arena must report before it counts.
    due_at: AtomicU64,
    /// The most that the whole pool was known to have live at an allocation here.
    peak: AtomicU64,
    /// Apart, so that the counters fill one cache line and no more.
    heights: Box<Heights>,
}

#[derive(Default)]
struct Heights {
    /// A little above the most that the arena has had live while it reported only now and then.
    high_water: AtomicU64,
    /// The most that it has had live since `take_recent_peak`.
    recent: AtomicU64,
}

/// That little is this part, so that a rise makes few reports.
const HIGH_WATER_MARGIN: u64 = 16;

impl Counters {
    /// Returns whether the arena has reached a new height that it should report now.
    #[inline]
    pub(super) fn count_allocation(&self, size: u64) -> bool {
        let live = self.live_bytes() + size;
        self.live_bytes.store(live, Relaxed);
        self.allocations.store(self.allocations() + 1, Relaxed);
        let everywhere = live + self.elsewhere.load(Relaxed);
        everywhere > self.alarm.load(Relaxed) && self.note_rise(everywhere)
    }

    /// Counts the new size of a live block.
    pub(super) fn count_resize(&self, old: u64, new: u64) {
        let live = self.live_bytes() - old + new;
        self.live_bytes.store(live, Relaxed);
        let everywhere = live + self.elsewhere.load(Relaxed);
        if everywhere > self.alarm.load(Relaxed) {
            self.note_rise(everywhere);
        }
    }

    #[cold]
    fn note_rise(&self, known: u64) -> bool {
        let Heights { high_water, recent } = &*self.heights;
        recent.store(recent.load(Relaxed).max(self.live_bytes()), Relaxed);
        let is_news = known > self.highest();
        if is_news {
            self.peak.store(self.peak().max(known), Relaxed);
            if self.due_at.load(Relaxed) != u64::MAX {
                high_water.store(known + known / HIGH_WATER_MARGIN, Relaxed);
                self.due_at.store(0, Relaxed);
            }
        }
        self.set_alarm();
        is_news && self.is_due()
    }

    /// The known live bytes above which the pool's peak may have risen.
    fn highest(&self) -> u64 {
        if self.due_at.load(Relaxed) == u64::MAX {
            self.peak()
        } else {
            self.heights.high_water.load(Relaxed)
        }
    }

    fn set_alarm(&self) {
        let recent = self.heights.recent.load(Relaxed) + self.elsewhere.load(Relaxed);
        self.alarm.store(self.highest().min(recent), Relaxed);
    }

    /// The most that the arena has had live since the last call. The caller holds its lock.
    pub fn take_recent_peak(&self) -> u64 {
        let peak = self.heights.recent.swap(self.live_bytes(), Relaxed);
        self.set_alarm();
        peak
    }

    /// Returns the bytes that stay live.
    #[inline]
    pub(super) fn count_free(&self, size: u64) -> u64 {
        let live = self.live_bytes() - size;
        self.live_bytes.store(live, Relaxed);
        self.frees.store(self.frees.load(Relaxed) + 1, Release);
        live
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.allocations() >= self.due_at.load(Relaxed)
    }

    /// Lets the arena count without a report for as long as `elsewhere` bytes stay live in others.
    pub fn give_turn(&self, elsewhere: u64) {
        self.elsewhere.store(elsewhere, Relaxed);
        self.due_at.store(u64::MAX, Relaxed);
        self.set_alarm();
    }

    /// Lets the arena make so many allocations without a report, unless it rises higher than ever.
    pub fn permit(&self, allocations: u64) {
        self.elsewhere.store(0, Relaxed);
        self.due_at.store(self.allocations() + allocations, Relaxed);
        self.set_alarm();
    }

    #[inline]
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.load(Relaxed)
    }

    /// At least this much is live in the whole pool.
    #[inline]
    pub(super) fn known_live_bytes(&self) -> u64 {
        self.live_bytes() + self.elsewhere.load(Relaxed)
    }

    #[inline]
    pub fn allocations(&self) -> u64 {
        self.allocations.load(Relaxed)
    }

    /// Allocations that are read after this are no fewer.
    #[inline]
    pub fn frees(&self) -> u64 {
        self.frees.load(Acquire)
    }

    #[inline]
    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }
}
