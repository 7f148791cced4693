//! The live bytes of the whole pool, and their peak, without a counter that every call would share.
//!
//! One arena at a time has the *turn*: it knows what is live elsewhere, which cannot change without a
//! report, and so tracks the exact peak by itself. Threads that are in the pool at once would fight for
//! the turn. When they collide, their arenas run *loose*, and the sum is sampled instead.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use parking_lot::Mutex;

use super::slots::Slots;
use crate::arena::{Arena, Counters, Locked};

/// A loose arena samples the sum after this part of the allocations that it has made, and at least after
/// this many. It also does at a new height of its own, and so does every request for more memory.
const SAMPLES_SO_FAR: u64 = 512;
const LONGEST_PERIOD: u64 = 8192;

/// After reading this many loose counters, the pool tries whether the turn will do again. A sample counts
/// for at least `LEAST_READINGS`.
const READINGS_PER_TRIAL: usize = 8192;
const LEAST_READINGS: usize = 32;

/// After a collision, the pool counts as crowded for this many requests that find no arena loose.
const CROWDED_REQUESTS: u32 = 16;

#[derive(Clone, Copy)]
pub struct Level {
    pub live: u64,
    pub peak: u64,
    /// Whether threads have lately been in the pool at once.
    pub crowded: bool,
}

#[derive(Default)]
struct State {
    turn: Option<usize>,
    loose: BTreeSet<usize>,
    /// The live bytes of all other arenas.
    resting_bytes: u64,
    peak: u64,
    readings: usize,
    crowded_requests: u32,
}

#[derive(Default)]
#[repr(align(128))]
pub struct Demand {
    state: Mutex<State>,
    /// The highest sample, for those who take no lock.
    sampled_peak: AtomicU64,
}

impl State {
    fn rest(&mut self, counters: &Counters) {
        counters.permit(0);
        self.resting_bytes += counters.live_bytes();
        self.peak = self.peak.max(counters.peak());
    }

    /// `locked` is an arena whose lock the caller holds.
    fn sample(&mut self, slots: &Slots, locked: Option<&Arena>) -> u64 {
        let active =
            || self.turn.iter().chain(&self.loose).filter_map(|&index| slots.get(index)).map(Arena::counters);
        let mut live = self.resting_bytes + active().map(Counters::live_bytes).sum::<u64>();
        let peak = active().map(Counters::peak).fold(self.peak, u64::max);
        if live > peak && self.loose.len() > 1 {
            // Bytes that pass from one thread to another during a reading count twice, but not in two.
            let first: Vec<_> = active().map(Counters::live_bytes).collect();
            fence(Acquire);
            live = self.resting_bytes
                + active().zip(first).map(|(it, first)| it.live_bytes().min(first)).sum::<u64>();
        }
        self.peak = peak.max(live);
        self.readings += self.loose.len().max(LEAST_READINGS);
        if self.readings >= READINGS_PER_TRIAL {
            self.readings = 0;
            for arena in std::mem::take(&mut self.loose).into_iter().filter_map(|index| slots.get(index)) {
                if locked.is_some_and(|locked| locked.index() == arena.index()) {
                    self.rest(arena.counters());
                } else if !arena.if_at_rest(|counters| self.rest(counters)) {
                    self.loose.insert(arena.index());
                }
            }
        }
        live
    }
}

impl Demand {
    /// Lets an arena count again. The caller holds its lock.
    #[cold]
    #[inline(never)]
    pub fn report(&self, slots: &Slots, arena: &Arena) {
        let (mut state, mut collided) =
            self.state.try_lock().map_or_else(|| (self.state.lock(), true), |it| (it, false));
        if state.loose.contains(&arena.index()) {
            state.sample(slots, Some(arena));
            self.publish(&state);
        }
        if let Some(last) = state.turn.take().and_then(|index| slots.get(index))
            && !last.if_at_rest(|counters| state.rest(counters))
        {
            last.counters().permit(0);
            state.loose.insert(last.index());
            collided = true;
        }
        if collided {
            state.crowded_requests = CROWDED_REQUESTS;
        }
        if !state.loose.contains(&arena.index()) {
            state.resting_bytes -= arena.counters().live_bytes();
        }
        if collided || !state.loose.is_empty() {
            state.loose.insert(arena.index());
            arena
                .counters()
                .permit((arena.counters().allocations() / SAMPLES_SO_FAR).min(LONGEST_PERIOD) + 1);
        } else {
            state.turn = Some(arena.index());
            arena.counters().give_turn(state.resting_bytes);
        }
    }

    /// Locks these arenas and lets them rest. The calls that collided with that meanwhile have met no other call,
    /// so they leave the pool no more crowded than it was.
    pub fn lock_all<'a>(&self, arenas: impl Iterator<Item = Option<Locked<'a>>>) -> Option<Vec<Locked<'a>>> {
        let crowded_requests = self.state.lock().crowded_requests;
        let (all, mut state): (Vec<_>, _) = (arenas.collect::<Option<_>>()?, self.state.lock());
        for arena in all.iter().map(Locked::arena) {
            if state.loose.remove(&arena.index()) | state.turn.take_if(|it| *it == arena.index()).is_some() {
                state.rest(arena.counters());
            }
        }
        state.crowded_requests = crowded_requests;
        drop(state);
        Some(all)
    }

    /// The level now, for a request that needs more memory. The caller holds no arena.
    pub fn level(&self, slots: &Slots) -> Level {
        let mut state = self.state.lock();
        let crowded = state.crowded_requests > 0;
        state.crowded_requests -= u32::from(crowded && state.loose.is_empty());
        let live = state.sample(slots, None);
        self.publish(&state);
        Level { live, peak: state.peak, crowded }
    }

    /// The caller holds no arena.
    pub fn live_bytes(&self, slots: &Slots) -> u64 {
        let state = self.state.lock();
        let active = state.turn.iter().chain(&state.loose).filter_map(|&index| slots.get(index));
        state.resting_bytes + active.map(|arena| arena.counters().live_bytes()).sum::<u64>()
    }

    fn publish(&self, state: &State) {
        if state.peak > self.peak() {
            self.sampled_peak.store(state.peak, Relaxed);
        }
    }

    pub fn peak(&self) -> u64 {
        self.sampled_peak.load(Relaxed)
    }
}
