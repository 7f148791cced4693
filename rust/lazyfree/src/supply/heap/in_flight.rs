//! The work that has been planned under the shared state's lock, and is being done without it.

use crate::placement::Class;

/// What one step has claimed.
#[derive(Clone, Copy, Default, PartialEq)]
#[must_use = "a claim that never ends holds up every request that lacks room"]
pub struct Claim {
    /// The bytes of the request that it serves.
    pub asked: u64,
    /// Bytes on their way from the driver, and back to it.
    pub coming: u64,
    pub leaving: u64,
    /// The heap that it makes grow, by arena and class.
    pub heap: Option<(usize, Class)>,
    /// Whether it waits on the host for the GPU.
    pub blocks: bool,
    /// Whether it reserves addresses.
    pub reserving: bool,
}

/// There are no more of them than threads.
#[derive(Default)]
pub struct InFlight {
    claims: Vec<Claim>,
    /// How many have ended that changed what the device has free.
    turnover: u64,
    /// Requests that lack room. No other takes a step until they have had their answer.
    starving: usize,
    /// How often something has happened that a request may be waiting for.
    changes: u64,
}

impl InFlight {
    pub fn begin(&mut self, claim: Claim) -> Claim {
        self.claims.push(claim);
        claim
    }

    pub fn end(&mut self, claim: Claim) {
        self.claims.iter().position(|it| *it == claim).map(|position| self.claims.swap_remove(position));
        self.changes += 1;
        self.turnover += u64::from(claim.coming + claim.leaving > 0);
    }

    pub fn sum(&self, part: impl Fn(&Claim) -> u64) -> u64 {
        self.claims.iter().map(part).sum()
    }

    pub fn any(&self, test: impl Fn(&Claim) -> bool) -> bool {
        self.claims.iter().any(test)
    }

    pub fn changes(&self) -> u64 {
        self.changes
    }

    pub fn turnover(&self) -> u64 {
        self.turnover
    }

    pub fn any_starving(&self) -> bool {
        self.starving > 0
    }

    pub fn set_starving(&mut self, starving: bool) {
        self.changes += 1;
        self.starving = if starving { self.starving + 1 } else { self.starving - 1 };
    }
}
