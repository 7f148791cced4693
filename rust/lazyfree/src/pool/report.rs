//! What the pool says about itself: counters, holders, events, and why it is out of memory.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::Pool;
use super::allocate::Refusal;
use crate::units::Bytes;
use crate::{Error, Holder, OutOfMemory, PoolEvent, PoolStats, Verdict};

/// Events that nobody takes are dropped beyond this many.
const KEPT_EVENTS: usize = 1024;

impl Pool {
    /// The counters now. They can still be read after the pool is closed.
    pub fn stats(&self) -> PoolStats {
        let totals = &self.totals;
        let mut stats = PoolStats::default();
        for arena in self.each_arena() {
            stats.live_bytes += arena.counters.live_bytes;
            stats.peak_live_bytes += arena.counters.peak_live_bytes;
            stats.allocations += arena.counters.allocations;
            stats.frees += arena.counters.frees;
        }
        let peak_reserved_bytes = totals.peak_reserved_bytes.load(Relaxed);
        PoolStats {
            reserved_bytes: totals.reserved(),
            peak_reserved_bytes,
            peak_live_bytes: stats.peak_live_bytes.min(peak_reserved_bytes),
            reuses: stats.allocations.saturating_sub(totals.fresh_allocations.load(Relaxed)),
            driver_calls: totals.driver_calls.load(Relaxed),
            remaps: totals.remaps.load(Relaxed),
            out_of_memory_errors: totals.out_of_memory_errors.load(Relaxed),
            double_frees: totals.double_frees.load(Relaxed),
            invalid_frees: totals.invalid_frees.load(Relaxed),
            ..stats
        }
    }

    /// The live blocks by tag, largest first. It visits every block.
    pub fn live_by_tag(&self) -> Vec<Holder> {
        let mut by_tag = HashMap::new();
        for arena in self.each_arena() {
            for (_, record) in arena.blocks.live() {
                let holder =
                    by_tag.entry(record.tag).or_insert(Holder { tag: record.tag, bytes: 0, blocks: 0 });
                holder.bytes += record.size;
                holder.blocks += 1;
            }
        }
        let mut holders: Vec<_> = by_tag.into_values().collect();
        holders.sort_unstable_by_key(|holder| (std::cmp::Reverse(holder.bytes), holder.tag.to_bits()));
        holders
    }

    /// Whether [`take_event`](Self::take_event) has anything. It costs one load.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.has_events.load(Relaxed)
    }

    /// The oldest growth or remap not yet taken, if the pool was built to keep them.
    pub fn take_event(&self) -> Option<PoolEvent> {
        let mut events = self.events.lock();
        let event = events.pop_front();
        self.has_events.store(!events.is_empty(), Relaxed);
        event
    }

    pub(super) fn note_event(&self, event: PoolEvent) {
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

    /// The caller holds no arena.
    pub(super) fn out_of_memory(&self, requested_bytes: u64, refusal: &Refusal) -> Error {
        let memory = match self.device.memory(self.settings.kind) {
            Ok(memory) => memory,
            Err(error) => return error.into(),
        };
        let held = |arena: &super::Arena| {
            arena.parked.iter().filter(|it| it.is_held()).map(|it| it.size).sum::<u64>()
        };
        let live_bytes: u64 = self.each_arena().map(|arena| arena.counters.live_bytes + held(&arena)).sum();
        let (reserved, wanted) = (self.totals.reserved(), live_bytes.saturating_add(requested_bytes));
        let obtainable = reserved + memory.free.saturating_sub(self.settings.headroom);
        // The CUDA context and its libraries always hold a little.
        let others_hold_much = memory.total.saturating_sub(memory.free + reserved) > memory.total / 32;
        let (verdict, needed_bytes) = match *refusal {
            Refusal::Injected => (Verdict::Injected, requested_bytes),
            Refusal::NoRoom(needed) if wanted > self.settings.ceiling => (Verdict::LimitReached, needed),
            Refusal::NoRoom(needed) if wanted > obtainable && !others_hold_much => {
                (Verdict::LimitReached, needed)
            }
            Refusal::NoRoom(needed) if wanted > obtainable || reserved <= live_bytes => {
                (Verdict::DeviceTaken, needed)
            }
            Refusal::NoRoom(needed) => (Verdict::PagesPinned, needed),
        };
        Error::OutOfMemory(Box::new(OutOfMemory {
            requested_bytes,
            needed_bytes,
            live_bytes,
            idle_bytes: reserved.saturating_sub(live_bytes),
            limit_bytes: self.settings.limit,
            device_free_bytes: memory.free,
            headroom_bytes: self.settings.headroom,
            verdict,
            holders: self.live_by_tag(),
        }))
    }
}
