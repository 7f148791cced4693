//! Judges whether spilling is getting one allocation anywhere, by the rule of `SpillProgress.java`.
//!
//! Each sign of progress can be seen only finitely often, whatever handlers and other threads do.

use lazyfree::{PoolStats, Result, Shortage};

/// How often other threads may take what a handler has freed.
const LOST_RACES: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    /// The handler freed more blocks than it allocated, or less is needed than ever before.
    Helped,
    /// Less is live than at any asking since the last help. A handler may have another thread free.
    LessIsLive,
    None,
}

pub struct Progress {
    least_needed: u64,
    least_live: Option<u64>,
    rounds_with_frees: u64,
    most_rounds_with_frees: Option<u64>,
}

impl Progress {
    pub fn new(first: Shortage) -> Self {
        Self {
            least_needed: first.needed_bytes,
            least_live: None,
            rounds_with_frees: 0,
            most_rounds_with_frees: None,
        }
    }

    /// Follows a handler that claimed to help and netted so many frees, and the failed retry after it.
    pub fn judge(
        &mut self,
        now: Shortage,
        freed: i64,
        stats: impl Fn() -> Result<PoolStats>,
    ) -> Result<Sign> {
        let closer = now.needed_bytes < self.least_needed;
        self.least_needed = self.least_needed.min(now.needed_bytes);
        if closer || (freed > 0 && self.may_free_again(&stats)?) {
            // What this handler freed must not be put down to another.
            self.least_live = None;
            return Ok(Sign::Helped);
        }
        let live = stats()?.live_bytes;
        let least = self.least_live.unwrap_or(live);
        self.least_live = Some(least.min(live));
        Ok(if live < least { Sign::LessIsLive } else { Sign::None })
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
}
