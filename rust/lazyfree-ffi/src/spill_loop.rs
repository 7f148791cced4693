//! The loop that asks spill handlers and retries an allocation, for Java and for C.
//!
//! It calls nobody, but tells its caller each step. A native frame under a handler would pin a virtual thread.
//! Each sign of progress can be seen only finitely often, whatever handlers and other threads do, so the loop ends.

use lazyfree::{PoolStats, Result, Shortage};

/// Rounds in which handlers may claim to have helped, with nothing to show for it.
const FRUITLESS_ROUNDS: u32 = 16;
/// How often other threads may take what a handler has freed. Of 16 equal rivals, one in 15 million loses so.
const LOST_RACES: u64 = 256;

#[derive(Clone, Copy)]
pub enum Step {
    /// Ask the handler at this place in the list, and call `answered`.
    Ask(usize),
    /// Try to allocate, and call `refused` if that fails.
    Retry,
    GiveUp,
}

#[derive(Default)]
pub struct SpillLoop {
    handlers: usize,
    /// The place of the handler that was asked last, or the length of the list before the last try.
    place: usize,
    injected: bool,
    claimed_in_round: bool,
    fruitless_rounds: u32,
    /// The blocks that the latest handler freed, less those that it allocated.
    freed: i64,
    least_needed: u64,
    least_live: Option<u64>,
    rounds_with_frees: u64,
    most_rounds_with_frees: Option<u64>,
    spills: u64,
}

impl SpillLoop {
    pub fn new(handlers: usize, first: Shortage) -> Self {
        Self { handlers, injected: first.injected, least_needed: first.needed_bytes, ..Self::default() }
    }

    pub fn first(&mut self) -> Step {
        self.go_to(0)
    }

    /// Takes whether the handler says that it has helped, and how many blocks it has freed on balance.
    pub fn answered(&mut self, claimed: bool, freed: i64) -> Step {
        if !claimed {
            return self.go_to(self.place + 1);
        }
        self.claimed_in_round = true;
        self.freed = freed;
        Step::Retry
    }

    /// The counters are read only when a handler's own doings say nothing, since that visits every stream.
    pub fn refused(&mut self, now: Shortage, stats: impl Fn() -> Result<PoolStats>) -> Result<Step> {
        if self.place == self.handlers {
            return Ok(Step::GiveUp);
        }
        self.injected = now.injected;
        let closer = now.needed_bytes < self.least_needed;
        self.least_needed = self.least_needed.min(now.needed_bytes);
        let helped = closer || (self.freed > 0 && self.may_free_again(&stats)?);
        if helped {
            // What this handler freed must not be put down to another.
            self.least_live = None;
        }
        if helped || self.less_is_live(stats)? {
            self.spills += 1;
            self.fruitless_rounds = 0;
        }
        // Only a handler that is known to help is asked again ahead of the later ones.
        Ok(self.go_to(if helped { 0 } else { self.place + 1 }))
    }

    /// How often a handler was seen to free something, given whether the latest retry succeeded.
    pub fn spills(&self, served: bool) -> u64 {
        self.spills + u64::from(served && self.place < self.handlers)
    }

    fn go_to(&mut self, place: usize) -> Step {
        self.place = place;
        if place == 0 {
            self.claimed_in_round = false;
            self.fruitless_rounds += 1;
        }
        match () {
            () if place < self.handlers => Step::Ask(place),
            () if self.claimed_in_round && self.fruitless_rounds < FRUITLESS_ROUNDS => self.go_to(0),
            () if self.claimed_in_round || self.injected => Step::GiveUp,
            // Another thread may have spilled what there was, so even a refusal earns one more try.
            () => Step::Retry,
        }
    }

    /// A handler that frees more often than there were blocks is only chasing another thread's allocations.
    fn may_free_again(&mut self, stats: impl Fn() -> Result<PoolStats>) -> Result<bool> {
        self.rounds_with_frees += 1;
        if self.rounds_with_frees > LOST_RACES && self.most_rounds_with_frees.is_none() {
            let blocks = stats().map(|now| now.allocations.saturating_sub(now.frees))?;
            self.most_rounds_with_frees = Some(self.rounds_with_frees + blocks);
        }
        Ok(self.most_rounds_with_frees.is_none_or(|most| self.rounds_with_frees <= most))
    }

    /// Whether less is live than at any asking since the last help. A handler may have another thread free.
    fn less_is_live(&mut self, stats: impl Fn() -> Result<PoolStats>) -> Result<bool> {
        let live = stats()?.live_bytes;
        let least = self.least_live.unwrap_or(live);
        self.least_live = Some(least.min(live));
        Ok(live < least)
    }
}
