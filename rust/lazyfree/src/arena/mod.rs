//! Everything that belongs to one stream, behind one lock. The two warm paths are here.

mod binding;
mod gauge;
#[allow(unsafe_code)]
mod latch;
mod locked;
mod parking;
mod pins;
mod roster;
mod users;

use std::collections::HashMap;
use std::sync::Arc;

use binding::Binding;
pub use gauge::Gauge;
use latch::Latch;
pub use locked::{Departure, Locked, Parcel, RECLAIMED_AT_ONCE, Reach};
use parking::Parking;
pub use parking::{Parked, QUARANTINE};
pub use pins::Pin;
use pins::Pins;
pub use roster::{List, Roster};
use users::Users;

use crate::Stream;
use crate::order::Order;
use crate::placement::{Blocks, Class, Record};
use crate::settings::Settings;

/// Closes a warm path. No `Stream` has this value, which is another name of the default one.
const SHUT: u64 = 1;

/// What the arenas of one pool have in common.
pub struct Context {
    pub settings: Settings,
    pub order: Order,
    pub roster: Roster,
}

/// What warm calls leave alone.
#[derive(Default)]
struct Tenancy {
    binding: Binding,
    parking: Parking,
    /// By address, for the live blocks with the flag `SHARED`.
    users: HashMap<u64, Users>,
    /// Whether the stream has called since the last look for streams that are gone.
    seen: bool,
    /// Whether it is taken to be gone.
    departing: bool,
    /// Whether another stream has taken memory from this one.
    robbed: bool,
}

/// In this order, so that a warm call touches few cache lines.
#[repr(C)]
struct State {
    /// The token, while an allocation needs nothing but a block; otherwise `SHUT`.
    quick_allocate: u64,
    /// For each class the token, while a free needs nothing but to release the block.
    quick_free: [u64; 2],
    blocks: Blocks,
    tenancy: Box<Tenancy>,
    /// A bit for each list of the roster that the arena is on.
    enlisted: u8,
    closed: bool,
}

/// Aligned so that the locks of two arenas never share a pair of cache lines.
#[repr(C, align(128))]
pub struct Arena {
    gauge: Gauge,
    state: Latch<State>,
    pins: Pins,
    index: usize,
    context: Arc<Context>,
}

impl Arena {
    pub fn vacant(index: usize, context: Arc<Context>) -> Self {
        let state = Latch::new(State {
            quick_allocate: SHUT,
            quick_free: [SHUT; 2],
            blocks: Blocks::default(),
            tenancy: Box::default(),
            enlisted: 0,
            closed: false,
        });
        Self { gauge: Gauge::default(), state, pins: Pins::default(), index, context }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn gauge(&self) -> &Gauge {
        &self.gauge
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked::new(self, self.state.lock())
    }

    /// Runs `work` while no call is in the arena, unless one is in it now.
    pub fn if_at_rest(&self, work: impl FnOnce(&Gauge)) -> bool {
        self.state.try_lock().map(|_at_rest| work(&self.gauge)).is_some()
    }

    /// The warm allocation. `report` runs under the lock if the gauge is due.
    #[inline(always)]
    pub fn try_place(&self, token: u64, record: Record, report: impl FnOnce()) -> Option<u64> {
        let mut state = self.state.lock();
        if state.quick_allocate != token {
            return None;
        }
        let address = state.blocks.place(record)?;
        if self.gauge.is_due() {
            report();
        }
        self.gauge.count_allocation(record.size);
        Some(address)
    }

    /// The warm free, of a live block that has just these flags.
    #[inline(always)]
    pub fn try_release(
        &self,
        address: u64,
        class: Class,
        stream: Option<Stream>,
        flags: u8,
        report: impl FnOnce(),
    ) -> Option<()> {
        let mut state = self.state.lock();
        let token = state.quick_free[class as usize];
        if stream.map_or(token == SHUT, |stream| stream.0 != token) {
            return None;
        }
        let size = state.blocks.try_release(address, class, flags)?;
        if self.gauge.is_due() {
            report();
        }
        if self.gauge.count_free(size) == 0 {
            state.blocks.start_afresh();
        }
        Some(())
    }
}
