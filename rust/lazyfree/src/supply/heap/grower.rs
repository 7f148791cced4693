//! Carrying out what the ladder has decided: memory is made safe for the stream, and handed to its arena.

use std::ops::Range;
use std::time::Instant;

use parking_lot::MutexGuard;

use super::pages::Growth;
use super::plans::Plan;
use super::policy::Policy;
use super::{HeapSupply, SharedState};
use crate::arena::{FreeRanges, Locked};
use crate::order::Fences;
use crate::placement::{Class, bytes_in, padded};
use crate::supply::SlowRequest;
use crate::units::GRANULE;
use crate::{Error, PoolEvent, Result};

/// A growth, with what was known when it was planned.
pub struct Expansion {
    pub growth: Growth,
    /// The pages of the shared free list that it takes.
    pub moved: Vec<Range<u64>>,
    /// How much of it the heap gets, if not all. The rest goes to the shared free list.
    pub kept: Option<u64>,
    pub policy: Policy,
}

pub enum Grown {
    /// The block's address, unless another thread has had the memory.
    Placed(Option<u64>),
    /// The driver had less than these bytes, whatever it had said.
    LetDown(u64),
}

pub struct Grower<'a> {
    supply: &'a HeapSupply,
    request: &'a SlowRequest<'a>,
    class: Class,
}

impl<'a> Grower<'a> {
    pub fn new(supply: &'a HeapSupply, request: &'a SlowRequest<'a>) -> Self {
        Self { supply, request, class: Class::of(request.record.size) }
    }

    /// Gives the arena one range of idle memory. `frontier` is where its heap ends.
    pub fn receive(
        &self,
        mut shared: MutexGuard<'_, SharedState>,
        free_ranges: FreeRanges,
        frontier: u64,
        for_graph: bool,
    ) -> Result<Option<u64>> {
        let plan = shared.plans.begin(self.plan(&free_ranges.fences, for_graph));
        let pending = MutexGuard::unlocked(&mut shared, || self.follow(&free_ranges.fences, for_graph));
        self.supply.end(&mut shared, plan);
        match pending {
            Ok(pending) => {
                let extend = !shared.pages.can_continue(frontier, GRANULE);
                self.adopt(shared, free_ranges.ranges[0].clone(), extend, pending)
            }
            Err(error) => {
                shared.put(free_ranges);
                Err(error)
            }
        }
    }

    pub fn grow(
        &self,
        mut shared: MutexGuard<'_, SharedState>,
        Expansion { mut growth, moved, kept, policy }: Expansion,
        for_graph: bool,
    ) -> Result<Grown> {
        let (supply, began, fresh) = (self.supply, Instant::now(), growth.fresh);
        let (moved, heap) = (shared.free_list.take(moved), Some((self.request.pin.index(), self.class)));
        let plan =
            shared.plans.begin(Plan { coming: growth.budget, heap, ..self.plan(&moved.fences, for_graph) });
        let outcome = MutexGuard::unlocked(&mut shared, || -> Result<bool> {
            let pending = self.follow(&moved.fences, for_graph)?;
            Ok(supply.mapper.grow(&mut growth).map(|()| pending)?)
        });
        supply.end(&mut shared, plan);
        let pending = match outcome {
            Ok(pending) => pending,
            Err(error) => {
                shared.pages.abandon(growth);
                shared.put(moved);
                return match error {
                    Error::Driver(error) if error.is_out_of_memory() => {
                        Ok(Grown::LetDown(fresh.max(GRANULE)))
                    }
                    other => Err(other),
                };
            }
        };
        let mut range = growth.addresses.clone();
        let reserved_bytes =
            supply.source.reserved() + shared.pages.commit(growth, &moved.ranges, &moved.fences);
        supply.source.set_reserved(reserved_bytes);
        supply.source.count_growth(fresh > 0, !moved.ranges.is_empty());
        shared.history.note_growth(&policy, reserved_bytes);
        if let Some(kept) = kept {
            let rest = range.start + kept..range.end;
            range.end = rest.start;
            shared.put(FreeRanges { ranges: vec![rest], fences: moved.fences });
        }
        let (remapped_bytes, duration) = (bytes_in(&moved.ranges), began.elapsed());
        let placed = self.adopt(shared, range, true, pending);
        (self.request.note)(PoolEvent { grown_bytes: fresh, remapped_bytes, reserved_bytes, duration });
        placed.map(Grown::Placed)
    }

    /// The plan of a request that waits for these fences.
    fn plan(&self, fences: &Fences, for_graph: bool) -> Plan {
        let blocks = !fences.is_empty() && (self.supply.settings.host_visible() || for_graph);
        Plan { asked: self.request.record.size, blocks, ..Plan::default() }
    }

    /// Puts the stream behind some fences. Returns whether work may still be pending.
    fn follow(&self, fences: &Fences, for_graph: bool) -> Result<bool> {
        Ok(self.request.arenas.order().follow(fences, self.request.pin.stream_ref, for_graph)?)
    }

    /// Gives the arena a range, and places the block. That fails only if another thread has had the tail.
    fn adopt(
        &self,
        shared: MutexGuard<'_, SharedState>,
        range: Range<u64>,
        extend: bool,
        pending: bool,
    ) -> Result<Option<u64>> {
        let (pin, origin) = (self.request.pin, shared.pages.origin(range.start));
        self.request.arenas.assign(&range, Some((pin.index(), self.class)));
        let mut arena = pin.lock();
        arena.adopt(self.class, range, origin, extend);
        drop(shared);
        if pending {
            arena.touch(Some(pin.stream_ref));
        }
        self.place(&mut arena, true)
    }

    pub fn place(&self, arena: &mut Locked<'_>, anywhere: bool) -> Result<Option<u64>> {
        let (stream_ref, record) = (self.request.pin.stream_ref, self.request.record);
        let placed = if anywhere {
            arena.place_anywhere(stream_ref, record)
        } else {
            arena.place(stream_ref, record)
        }?;
        if placed.is_none() && !anywhere && arena.blocks().heap(self.class).can_place(padded(record.size)) {
            return self.place(arena, true);
        }
        placed.inspect(|&address| self.request.admit(arena, address));
        #[cfg(debug_assertions)]
        arena.check_if_small();
        Ok(placed)
    }
}
