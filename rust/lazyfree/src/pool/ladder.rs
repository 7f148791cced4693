//! The rungs of an allocation that the stream's own memory could not serve: other streams' memory,
//! new pages, and idle pages moved to where they are needed.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::allocate::{Attempt, Refusal};
use super::arena::{Arena, Unpark};
use super::blocks::{Class, Record, padded};
use super::streams::Resolved;
use super::survey::{Survey, total_size};
use super::{Ledger, Pool};
use crate::device::{Fence, MemoryKind};
use crate::units::{Bytes, GRANULE, MIB, round_down};
use crate::{Error, PoolEvent, Result};

/// Streams that take memory from each other more often than this get their own, if there is room.
const THEFT_INTERVAL: Duration = Duration::from_millis(1);

/// The most that the pool holds for this peak of live bytes before it looks hard for idle memory.
fn waste_bound(peak: u64) -> u64 {
    peak + peak / 8 * 5 + 32 * MIB
}

/// Why the pool would rather not grow.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pressure {
    Waste,
    NoRoom,
}

/// What a heap lacks for a request.
struct Gap {
    /// The free range that new memory will continue, if it can.
    tail: Option<Range<u64>>,
    missing: u64,
}

/// One request on its way up the ladder.
struct Climb<'a> {
    pool: &'a Pool,
    ledger: &'a mut Ledger,
    arena: &'a mut Arena,
    on: Resolved,
    record: Record,
    size: u64,
    class: Class,
}

impl Pool {
    pub(super) fn climb(
        &self,
        ledger: &mut Ledger,
        arena: &mut Arena,
        on: Resolved,
        record: Record,
    ) -> Attempt {
        // Another thread may have freed something while this one waited for the ledger.
        if let Some(address) = self.reuse_own(arena, on, record)? {
            return Ok(Ok(address));
        }
        let size = padded(record.size);
        Climb { pool: self, ledger, arena, on, record, size, class: Class::of(size) }.run()
    }

    pub(super) fn take_initial_memory(&self, ledger: &mut Ledger, arena: &mut Arena) -> Result<()> {
        let size = self.settings.initial;
        if size > self.room()? {
            let (size, free) = (Bytes(size), Bytes(self.device_free_bytes()?));
            return Err(Error::InvalidArgument(format!(
                "the initial size, {size}, does not fit beside the headroom in the {free} that are free"
            )));
        }
        if size > 0 {
            let on = Resolved { id: arena.stream_id, handle: arena.handle };
            let mut climb =
                Climb { pool: self, ledger, arena, on, record: Record::default(), size, class: Class::Large };
            climb.extend(&Gap { tail: None, missing: size }, &[], &[], size)?;
        }
        Ok(())
    }

    /// How many more bytes the limit and the device allow.
    fn room(&self) -> Result<u64> {
        Ok(round_down(
            self.settings.ceiling.saturating_sub(self.totals.reserved()).min(self.device_room()?),
            GRANULE,
        ))
    }

    pub(super) fn device_room(&self) -> Result<u64> {
        // Managed memory takes room on the device only when it is touched there.
        if self.settings.kind == MemoryKind::Managed {
            return Ok(u64::MAX);
        }
        Ok(self.device_free_bytes()?.saturating_sub(self.settings.headroom))
    }

    /// Brings all idle memory of an arena into its heaps, as far as `which` allows. Needs the ledger.
    pub(super) fn gather(&self, arenas: &mut [&mut Arena], which: Unpark) -> Result<()> {
        let mut everything = None;
        for arena in arenas {
            if !self.commons().any_capture() {
                arena.fence_parked(&self.device, &mut everything)?;
            }
            arena.unpark(which)?;
            arena.blocks.drain_cache();
        }
        Ok(())
    }
}

impl Climb<'_> {
    fn run(&mut self) -> Attempt {
        let contended =
            self.arena.was_robbed && self.arena.last_theft.is_some_and(|at| at.elapsed() < THEFT_INTERVAL);
        if let Some(address) = self.wait_for_parked()? {
            return Ok(Ok(address));
        }
        if !contended && let Some(address) = self.take_from_other_streams()? {
            return Ok(Ok(address));
        }
        let (gap, room) = (self.gap(), self.pool.room()?);
        if gap.missing <= room {
            let wasteful = self.pool.totals.reserved() + gap.missing > waste_bound(self.note_demand());
            let attempt = if wasteful && !contended {
                self.squeeze(Pressure::Waste)
            } else {
                self.grow(&gap, &[], &[], room)
            };
            // The driver's figure for free memory is only a hint.
            if !matches!(attempt, Ok(Err(_))) {
                return attempt;
            }
        }
        self.squeeze(Pressure::NoRoom)
    }

    /// Rung 4, for this stream's own blocks that were last used on another.
    fn wait_for_parked(&mut self) -> Result<Option<u64>> {
        if self.arena.past_quarantine() == 0
            || self.pool.settings.host_visible()
            || self.arena.capture.is_some()
        {
            return Ok(None);
        }
        self.arena.unpark(Unpark::Pending)?;
        self.place()
    }

    /// Rung 4: a range that another stream freed, ordered by an event.
    fn take_from_other_streams(&mut self) -> Result<Option<u64>> {
        // The initial memory sits in one heap, but is meant for all.
        let share_all = self.pool.totals.reserved() <= self.pool.settings.initial;
        let classes = if share_all { &Class::BOTH[..] } else { std::slice::from_ref(&self.class) };
        let mut others: Vec<_> = self.pool.other_arenas(self.arena.index).collect();
        for other in &mut others {
            other.unpark(Unpark::Finished)?;
            if other.live_blocks() == 0 {
                other.blocks.drain_cache();
            }
        }
        let mine = share_all.then_some(&mut *self.arena);
        let survey = Survey::of(
            self.pool,
            others.iter_mut().map(|it| &mut **it).chain(mine).collect(),
            classes,
            false,
        )?;
        let Some(range) = survey.best_fit(&self.ledger.pages, self.size.next_multiple_of(GRANULE)) else {
            return Ok(None);
        };
        let ranges = [range];
        let fences = survey.take(self.pool, &ranges)?;
        drop(others);
        self.arena.last_theft = Some(Instant::now());
        self.adopt(&ranges, fences);
        self.place()
    }

    /// Uses idle memory from anywhere in the pool before any new memory.
    fn squeeze(&mut self, pressure: Pressure) -> Attempt {
        let (pool, desperate) = (self.pool, pressure == Pressure::NoRoom);
        let which = match pressure {
            Pressure::NoRoom => Unpark::All,
            // Waiting would block the host, which only a lack of room justifies.
            Pressure::Waste if pool.settings.host_visible() => Unpark::Finished,
            Pressure::Waste => Unpark::Pending,
        };
        let mut others: Vec<_> = pool.other_arenas(self.arena.index).collect();
        let mut arenas: Vec<_> = others.iter_mut().map(|it| &mut **it).chain([&mut *self.arena]).collect();
        pool.gather(&mut arenas, which)?;
        if self.arena.blocks.heap(self.class).can_place(self.size) {
            drop(others);
            return self.placed();
        }

        let (gap, room) = (self.gap(), pool.room()?);
        let no_captures = !pool.commons().any_capture();
        if !no_captures {
            // The survey leaves the default stream alone now, but a request on it is about to use it anyway.
            self.arena.fences_for_others(&pool.device, false)?;
        }
        let classes = if desperate { &Class::BOTH[..] } else { std::slice::from_ref(&self.class) };
        let arenas = others.iter_mut().map(|it| &mut **it).chain([&mut *self.arena]).collect();
        let survey = Survey::of(pool, arenas, classes, no_captures)?;
        let pages = &self.ledger.pages;
        if let Some(range) = survey.best_fit(pages, self.size.next_multiple_of(GRANULE)) {
            let ranges = [range];
            let fences = survey.take(pool, &ranges)?;
            drop(others);
            self.arena.last_theft = Some(Instant::now());
            self.adopt(&ranges, fences);
            return self.placed();
        }

        // Once demand has stopped rising the workload is repeating itself, and moving pages would
        // only undo the last move.
        let may_move = desperate || self.ledger.peak_demand > self.ledger.demand_at_last_growth;
        if !pages.can_remap {
            // Segments cannot move, so the idle ones are exchanged for one that fits.
            let wanted = if may_move && no_captures { u64::MAX } else { 0 };
            let idle = survey.idle_pages(pages, &(0..0), wanted);
            let fences = survey.take(pool, &idle)?;
            drop(others);
            pool.give_back(self.ledger, self.arena, &idle, fences)?;
            return self.grow(&gap, &[], &[], pool.room()?);
        }
        let wanted = if may_move { gap.missing } else { 0 };
        let idle = survey.idle_pages(pages, gap.tail.as_ref().unwrap_or(&(0..0)), wanted);
        if total_size(&idle) + room < gap.missing {
            return Ok(Err(Refusal::NoRoom(gap.missing - total_size(&idle) - room)));
        }
        let fences = survey.take(pool, &idle)?;
        drop(others);
        self.grow(&gap, &idle, &fences, room)
    }

    /// Rung 5: closes the gap with the pages at `moved`, which no heap has any more, and new ones.
    fn grow(&mut self, gap: &Gap, moved: &[Range<u64>], fences: &[Fence], room: u64) -> Attempt {
        let needed = gap.missing.saturating_sub(total_size(moved));
        if needed > room {
            return Ok(Err(Refusal::NoRoom(needed - room)));
        }
        // Large heaps grow in large steps. Segments never merge, so they have to be larger still.
        let (capacity, largest) =
            (self.arena.blocks.heap(self.class).capacity(), self.pool.settings.largest_page);
        let step = 1
            << (capacity / if self.ledger.pages.can_remap { 64 } else { 4 }).clamp(GRANULE, largest).ilog2();
        match self.extend(gap, moved, fences, needed.next_multiple_of(step).min(room)) {
            Ok(()) => {
                self.ledger.demand_at_last_growth = self.ledger.peak_demand;
                let placed = self.placed()?;
                self.pool.totals.fresh_allocations.fetch_add(u64::from(needed > 0), Relaxed);
                Ok(placed)
            }
            Err(error) => {
                self.adopt(moved, fences.to_vec());
                match error {
                    Error::Driver(error) if error.is_out_of_memory() => {
                        Ok(Err(Refusal::NoRoom(needed.max(GRANULE))))
                    }
                    other => Err(other),
                }
            }
        }
    }

    fn extend(&mut self, gap: &Gap, moved: &[Range<u64>], fences: &[Fence], fresh: u64) -> Result<()> {
        let (pool, pages, began) = (self.pool, &mut self.ledger.pages, Instant::now());
        pages.sweep()?;
        let range = if pages.can_remap {
            let start =
                gap.tail.as_ref().map_or_else(|| pages.find_addresses(gap.missing), |tail| Ok(tail.end))?;
            pages.map(start, moved, fresh, fences)?
        } else {
            pages.add_segment(gap.missing, fresh, pool.settings.ceiling - pool.totals.reserved())?
        };
        pool.directory.assign(&range, Some(self.arena.index));
        self.arena.blocks.heap(self.class).extend(range.clone(), pages.origin(range.start));
        self.arena.owe(fences.iter().cloned());
        pool.totals.remaps.fetch_add(u64::from(!moved.is_empty()), Relaxed);
        pool.note_event(PoolEvent {
            grown_bytes: fresh,
            remapped_bytes: total_size(moved),
            reserved_bytes: pool.totals.reserved(),
            duration: began.elapsed(),
        });
        Ok(())
    }

    fn gap(&mut self) -> Gap {
        let tail = self.arena.blocks.heap(self.class).tail_range();
        let missing = self.size.saturating_sub(tail.end - tail.start).next_multiple_of(GRANULE);
        if self.ledger.pages.can_continue(tail.end, missing) {
            Gap { tail: Some(tail), missing }
        } else {
            Gap { tail: None, missing: self.size.next_multiple_of(GRANULE) }
        }
    }

    /// Updates the peak of live bytes with this request, and returns it.
    fn note_demand(&mut self) -> u64 {
        let others: u64 =
            self.pool.other_arenas(self.arena.index).map(|other| other.counters.live_bytes).sum();
        let mine = self.arena.counters;
        let demand = (others + mine.live_bytes + self.record.size).max(mine.peak_live_bytes);
        self.ledger.peak_demand = self.ledger.peak_demand.max(demand);
        self.ledger.peak_demand
    }

    fn adopt(&mut self, ranges: &[Range<u64>], fences: Vec<Fence>) {
        self.pool.adopt(self.ledger, self.arena, self.class, ranges, fences);
    }

    fn place(&mut self) -> Result<Option<u64>> {
        self.pool.settle(self.arena, self.on)?;
        Ok(self.arena.blocks.place_anywhere(self.record))
    }

    /// Places the block in memory that was just provided for it.
    fn placed(&mut self) -> Attempt {
        self.pool.settle(self.arena, self.on)?;
        // Drains nothing unless it has to, so that placement is the same as if the memory had been there.
        let placed =
            self.arena.blocks.place(self.record).or_else(|| self.arena.blocks.place_anywhere(self.record));
        Ok(Ok(placed.expect("the heap was given room for the block")))
    }
}
