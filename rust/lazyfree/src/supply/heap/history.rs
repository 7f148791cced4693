//! What the pool remembers of recent requests: a few counts, and never the time.

use super::tuning::{self, CALLS_EARNED_PER_THOUSAND, DEBT_FOR_FULL_RELIEF, MOST_CREDIT, MOST_DEBT};

/// Driver calls are counted in thousandths.
const CALL: u64 = 1000;

#[derive(Default)]
pub struct History {
    /// The driver calls that allocations have earned for moving pages, less those that moves have made.
    balance: i64,
    /// The peak when debt was last forgiven.
    forgiven_at: u64,
    /// For each arena, its count of allocations when it last earned.
    counted: Vec<u64>,
    /// For how many more requests the streams count as sharing their large blocks' memory.
    sharing_for: u32,
    /// How many more requests have found another in the slow path than not, of late.
    collisions: u32,
    is_contended: bool,
}

impl History {
    /// Follows a request of an arena that has made so many allocations in all.
    pub fn note_request(&mut self, arena: usize, allocations: u64) {
        self.counted.resize(self.counted.len().max(arena + 1), 0);
        let made = allocations.saturating_sub(std::mem::replace(&mut self.counted[arena], allocations));
        let earned = made.saturating_mul(CALLS_EARNED_PER_THOUSAND);
        self.balance = self.balance.saturating_add_unsigned(earned).min((MOST_CREDIT * CALL) as i64);
        self.sharing_for = self.sharing_for.saturating_sub(1);
    }

    /// A job whose peak is still rising is not going round in circles, so its debt is forgiven.
    pub fn note_peak(&mut self, peak: u64) {
        if peak > tuning::risen(self.forgiven_at) {
            (self.balance, self.forgiven_at) = (self.balance.max(0), peak);
        }
    }

    pub fn can_afford_to_move(&self, pages: usize) -> bool {
        self.balance >= 0 || self.balance - cost_of_moving(pages) >= -((MOST_DEBT * CALL) as i64)
    }

    pub fn note_move(&mut self, pages: usize) {
        self.balance = (self.balance - cost_of_moving(pages)).max(-((MOST_CREDIT * CALL) as i64));
    }

    /// What the pool may hold beyond its tight level, because staying there has taken too many moves.
    pub fn relief(&self, peak: u64) -> u64 {
        let debt = self.balance.min(0).unsigned_abs() / CALL;
        tuning::relief(peak) / DEBT_FOR_FULL_RELIEF * debt.min(DEBT_FOR_FULL_RELIEF)
    }

    /// Follows when one stream has taken memory for large blocks from another.
    pub fn note_steal(&mut self) {
        self.sharing_for = tuning::SHARING_REQUESTS;
    }

    /// Whether streams take turns with the same memory, and so had better use it as one heap.
    pub fn is_sharing(&self) -> bool {
        self.sharing_for > 0 && !self.is_contended
    }

    /// Takes whether a request has found another thread's in the slow path, and whether threads have lately been in
    /// the pool at once at all.
    pub fn note_company(&mut self, collided: bool, crowded: bool) {
        self.collisions = match collided {
            true => tuning::COLLISIONS.min(self.collisions + 1),
            false => self.collisions.saturating_sub(1),
        };
        self.is_contended = self.collisions == tuning::COLLISIONS || (self.is_contended && crowded);
    }

    /// Whether threads that share memory hold each other up.
    pub fn is_contended(&self) -> bool {
        self.is_contended
    }
}

/// Each page is mapped and unmapped, and access is granted once.
fn cost_of_moving(pages: usize) -> i64 {
    ((2 * pages as u64 + 1) * CALL) as i64
}
