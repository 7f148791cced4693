//! Everything that belongs to one stream, behind one lock. The two warm paths begin here.

mod binding;
mod counters;
mod deferred;
mod foreign;
mod gates;
mod graph_memory;
mod idle_arenas;
mod locked;
mod parking;
mod pins;
mod stream_holds;
mod users;
mod warm_parking;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use binding::Binding;
pub use counters::Counters;
use deferred::Deferred;
use foreign::ForeignBlocks;
use gates::Gates;
pub use gates::Named;
use graph_memory::GraphMemory;
pub use idle_arenas::{IdleArenas, List};
pub use locked::{Departure, FreeRanges, Locked, Pin, RECLAIMED_AT_ONCE, Reach};
use parking::Parking;
pub use parking::{QUARANTINE, Weight};
use pins::Pins;
use stream_holds::StreamHolds;
pub use users::Users;

use crate::Tag;
use crate::device::LEGACY;
use crate::order::{Order, StreamRef};
use crate::placement::{Blocks, Class, Record};
use crate::settings::Settings;
use crate::sync::{BiasedLock, Mark};

const LOCK_MARK: usize = Mark::Arena as usize;

/// Whom a warm call tells, under the lock.
pub trait Witness: Copy {
    /// Follows when the counters are due.
    fn report(&self, arena: &Arena);
    fn note(&self, block: Noted);
    /// The arena and the heap that have an address, or had it last.
    fn home(&self, address: u64) -> Option<(&Arena, Class)>;
}

/// A block that has come or gone.
#[derive(Clone, Copy, Default)]
pub struct Noted {
    /// The index of the arena that has it.
    pub arena: usize,
    pub address: u64,
    pub size: u64,
    pub tag: Tag,
    /// The handle of the call's stream.
    pub stream: u64,
}

/// What the arenas of one pool have in common.
pub struct Context {
    pub settings: Settings,
    pub order: Order,
    pub idle_arenas: IdleArenas,
    /// With fewer bytes live than this, the pool would be over its cap on idle ones.
    pub least_live: AtomicU64,
}

/// What warm calls leave alone.
#[derive(Default)]
struct ColdState {
    binding: Binding,
    holds: StreamHolds,
    parking: Parking,
    deferred: Deferred,
    foreign: ForeignBlocks,
    graph_memory: GraphMemory,
    /// By address, for the live blocks with the flag `SHARED`.
    users: HashMap<u64, Users>,
    /// Whether the stream has called since the last look for streams that are gone.
    seen: bool,
    /// Whether it is taken to be gone.
    departing: bool,
    /// The bytes that the idle timeout wants back, which the stream gives up at its next allocation.
    surplus: u64,
}

impl ColdState {
    /// Whether the stream's next call has to record an event for the arena's own memory. The blocks that the host can
    /// touch wait for a whole batch, if the stream skips events.
    fn awaits_record(&self, settings: &Settings) -> bool {
        let (records, is_registered) = (self.binding.records_frees(), self.binding.registered().is_some());
        (records && is_registered && self.binding.is_stale())
            || (!self.deferred.blocks().is_empty() && (records || !settings.host_visible()))
    }
}

/// In this order, so that a warm call touches few cache lines.
#[repr(C)]
struct State {
    /// The handle that a warm free asks about captures: that of a registered stream, or else the default one's.
    registered: u64,
    gates: Gates,
    blocks: Blocks,
    cold: Box<ColdState>,
    /// A bit for each list of `IdleArenas` that the arena is on.
    enlisted: u8,
    closed: bool,
}

/// Aligned so that the locks of two arenas never share a pair of cache lines.
#[repr(C, align(128))]
pub struct Arena {
    counters: Counters,
    state: BiasedLock<State, LOCK_MARK>,
    pins: Pins,
    index: usize,
    context: Arc<Context>,
}

impl Arena {
    pub fn vacant(index: usize, context: Arc<Context>) -> Self {
        let state = BiasedLock::new(State {
            gates: Gates::SHUT,
            registered: LEGACY,
            blocks: Blocks::default(),
            cold: Box::default(),
            enlisted: 0,
            closed: false,
        });
        Self { counters: Counters::default(), state, pins: Pins::default(), index, context }
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    pub fn lock(&self) -> Locked<'_> {
        Locked::new(self, self.state.lock())
    }

    pub fn try_lock(&self) -> Option<Locked<'_>> {
        self.state.try_lock().map(|state| Locked::new(self, state))
    }

    /// Runs `work` while no call is in the arena, unless one is in it now.
    pub fn if_at_rest(&self, work: impl FnOnce(&Counters)) -> bool {
        self.state.try_lock().map(|_at_rest| work(&self.counters)).is_some()
    }

    /// The warm allocation.
    #[inline(always)]
    pub fn try_place(&self, named: Named, record: Record, witness: impl Witness) -> Option<u64> {
        let mut state = self.state.lock();
        if !(state.gates.let_allocate(named) || self.passes_checks(&mut state, named)) {
            return None;
        }
        let address = state.blocks.place(record)?;
        if self.counters.is_due() {
            witness.report(self);
        }
        if self.counters.count_allocation(record.size) {
            witness.report(self);
        }
        witness.note(self.noted(&state, address, record.size, record.tag));
        Some(address)
    }

    #[inline(never)]
    fn passes_checks(&self, state: &mut State, named: Named) -> bool {
        if !state.gates.let_allocate_with_checks(named) {
            return false;
        }
        if state.registered != LEGACY {
            state.cold.binding.note_thread();
        }
        self.context.settings.has_pages || !self.context.order.device().was_reset()
    }

    /// The warm free, of a live block that has just these flags. An unregistered stream is `at_hand`.
    #[inline(always)]
    pub fn try_release(
        &self,
        (named, at_hand): (Named, Option<StreamRef>),
        address: u64,
        flags: u8,
        witness: impl Witness,
    ) -> Option<()> {
        let (mut state, order) = (self.state.lock(), &self.context.order);
        let open = Class::BOTH.map(|class| state.gates.let_free(named, class));
        if state.registered != LEGACY && order.may_be_capturing(state.registered) {
            return None;
        }
        if self.counters.is_due() {
            // A report would take the turn from the arena that has the block.
            if !state.blocks.has(address) {
                return self.try_free_behind_work(state, named, (address, flags), witness);
            }
            witness.report(self);
        }
        let Some((size, tag)) = self.release(&mut state, open, (address, flags)) else {
            return self.try_free_behind_work(state, named, (address, flags), witness);
        };
        if at_hand.is_some() {
            state.cold.binding.touch(order, at_hand);
        }
        witness.note(self.noted(&state, address, size, tag));
        Some(())
    }

    /// Releases and counts a live block that has just these flags, if its class is `open`. Gives its size and tag.
    #[inline(always)]
    fn release(&self, state: &mut State, open: [bool; 2], (address, flags): (u64, u8)) -> Option<(u64, Tag)> {
        let most = self.most_to_free();
        let (size, tag) =
            state.blocks.try_release(address, flags, open.map(|open| if open { most } else { 0 }))?;
        if self.counters.count_free(size) == 0 {
            state.blocks.start_afresh();
        }
        Some((size, tag))
    }

    /// A larger block may take the pool over its cap on idle bytes.
    #[inline(always)]
    fn most_to_free(&self) -> u64 {
        self.counters.known_live_bytes().saturating_sub(self.context.least_live.load(Relaxed))
    }

    #[inline(always)]
    fn noted(&self, state: &State, address: u64, size: u64, tag: Tag) -> Noted {
        Noted { arena: self.index, address, size, tag, stream: state.cold.binding.stream_ref().handle }
    }
}
