//! The rungs of an allocation that the stream's own memory could not serve, in the order of `plan`.

use std::ops::Range;
use std::time::Instant;

use parking_lot::MutexGuard;

use super::canvass::Canvass;
use super::pages::Growth;
use super::plans::Plan;
use super::policy::{self, Policy, Pressure};
use super::survey::Survey;
use super::{HeapSupply, Ledger};
use crate::arena::{Locked, Parcel, RECLAIMED_AT_ONCE, Reach};
use crate::order::{Fences, LEGACY_ID, Quiet};
use crate::placement::{Blocks, Class, bytes_in, length, padded};
use crate::supply::{Attempt, Errand};
use crate::units::{GRANULE, round_down};
use crate::{Error, PoolEvent, Result};

/// How often a request gives segments back. Another thread may use one before it has gone.
const EXCHANGES: u32 = 16;

/// What a request has decided under the ledger, to do without it.
enum Step {
    /// Look at the arena again.
    Retry,
    /// The same, once a plan of another thread has ended.
    Wait,
    /// Take one range: from the stock, or straight from another stream.
    Take(Range<u64>),
    Receive(Parcel),
    Measure,
    Reserve(u64),
    Grow {
        growth: Growth,
        moved: Vec<Range<u64>>,
        peak: u64,
    },
    /// Give these segments back, to make room for one that fits.
    Exchange(Vec<Range<u64>>),
    /// At least this many bytes must be freed first.
    Refuse(u64),
}

/// The requester's heap, as it was a moment ago.
#[derive(Default)]
struct View {
    /// The free range at its frontier.
    tail: Range<u64>,
    capacity: u64,
    robbed: bool,
    in_scope: bool,
}

/// What a heap lacks for a request.
struct Gap {
    /// The free range that new memory will continue, if it can.
    tail: Option<Range<u64>>,
    missing: u64,
}

/// One request on its way up the ladder.
pub struct Ladder<'a> {
    supply: &'a HeapSupply,
    errand: &'a Errand<'a>,
    size: u64,
    class: Class,
    view: View,
    /// The highest that the request has met.
    pressure: Pressure,
    /// Held from a plan under pressure until the fences that it promised are sealed.
    quiet: Option<Quiet<'a>>,
    /// The most that the device lets the pool hold, and the turnover of plans when it said so.
    measured: Option<(u64, u64)>,
    /// How often the driver has had less than it said.
    letdowns: u32,
    exchanges: u32,
    starving: bool,
}

impl<'a> Ladder<'a> {
    pub fn new(supply: &'a HeapSupply, errand: &'a Errand<'a>) -> Self {
        let size = padded(errand.record.size);
        Self {
            supply,
            errand,
            size,
            class: Class::of(size),
            view: View::default(),
            pressure: Pressure::None,
            quiet: None,
            measured: None,
            letdowns: 0,
            exchanges: 0,
            starving: false,
        }
    }

    pub fn climb(mut self) -> Result<Attempt> {
        let mut outcome = self.wait_for_parked().map(|placed| placed.map(Ok));
        while let Ok(None) = outcome {
            outcome = self.round();
        }
        if self.starving {
            self.supply.ledger.lock().plans.set_starving(false);
            self.supply.progress.notify_all();
        }
        // Other arenas may have come to owe promised fences. If this fails, they try again themselves.
        let _ = self.seal();
        outcome.map(|attempt| attempt.expect("the loop ends with an answer"))
    }

    /// Plans, acts and commits once.
    fn round(&mut self) -> Result<Option<Attempt>> {
        let (supply, arenas) = (self.supply, self.errand.arenas);
        let mut ledger = supply.ledger.lock();
        match self.plan(&mut ledger)? {
            Step::Retry => drop(ledger),
            Step::Wait => {
                // Sleeping with a `Quiet` would keep a scope from opening.
                let changes = ledger.plans.changes();
                MutexGuard::unlocked(&mut ledger, || self.seal())?;
                supply.progress.wait_while(&mut ledger, |it| it.plans.changes() == changes);
                drop(ledger);
            }
            Step::Take(range) => {
                let parcel = ledger.stock.take(vec![range]);
                return self.receive(ledger, parcel);
            }
            Step::Receive(parcel) => return self.receive(ledger, parcel),
            Step::Measure => {
                let (before, turnover) = (supply.source.reserved(), ledger.plans.turnover());
                drop(ledger);
                self.measured =
                    Some((supply.source.room()? + before.min(supply.source.reserved()), turnover));
            }
            Step::Reserve(least) => {
                let plan = ledger.plans.begin(Plan { reserving: true, ..Plan::default() });
                let reserved = MutexGuard::unlocked(&mut ledger, || supply.mapper.reserve(least));
                supply.end(&mut ledger, plan);
                match reserved {
                    Err(error) if error.is_out_of_memory() => return Ok(Some(Err(self.size))),
                    reserved => ledger.pages.add_reservation(reserved?),
                }
                drop(ledger);
            }
            Step::Grow { growth, moved, peak } => return self.grow(ledger, growth, moved, peak),
            Step::Exchange(segments) => {
                (self.exchanges, self.measured) = (self.exchanges + 1, None);
                supply.give_back(arenas, ledger, segments, self.quiet.take())?;
            }
            Step::Refuse(needed) => return Ok(Some(Err(needed))),
        }
        self.seal()?;
        Ok(self.place(&mut self.errand.pin.lock(), self.pressure > Pressure::None)?.map(Ok))
    }

    fn plan(&mut self, ledger: &mut Ledger) -> Result<Step> {
        let (arenas, heap) = (self.errand.arenas, (self.errand.pin.index(), self.class));
        let yields = !self.starving && ledger.plans.any_starving();
        if self.errand.may_grow && (yields || ledger.plans.any(|plan| plan.heap == Some(heap))) {
            return Ok(Step::Wait);
        }
        arenas.retire(|parcel| ledger.put(parcel));
        if self.look(&self.errand.pin.lock()) {
            return Ok(Step::Retry);
        }
        if let Some(range) = self.find_in_stock(ledger) {
            return Ok(Step::Take(range));
        }
        if !self.errand.may_grow {
            return Ok(Step::Refuse(0));
        }

        let (gap, level, reserved) = (self.gap(ledger), arenas.level(), self.supply.source.reserved());
        let demand = level.live.min(reserved) + ledger.plans.sum(|plan| plan.asked) + self.errand.record.size;
        let policy =
            Policy::new(level.peak.max(demand), self.size, level.crowded, self.supply.settings.frugal);
        let wanted = self.held(ledger) + gap.missing;
        self.pressure = self.pressure.max(match policy.pressure(wanted) {
            _ if gap.missing > self.room(ledger) || self.letdowns > 0 => Pressure::Full,
            // The initial memory is meant for all, wherever it is by now.
            Pressure::None if (1..=self.supply.settings.initial).contains(&reserved) => Pressure::Waste,
            pressure => pressure,
        });
        // Streams that take from each other in turn, or at once, get their own while there is room.
        let borrows = self.pressure > Pressure::None || !(self.view.robbed || level.crowded);
        if borrows && self.class == Class::Large && self.measured.is_none() {
            match Canvass::new(arenas, ledger, false).borrow(heap.0, self.size.next_multiple_of(GRANULE))? {
                Some(parcel) if self.can_wait_for(&parcel.fences) => return Ok(Step::Receive(parcel)),
                parcel => ledger.put(parcel.unwrap_or_default()),
            }
        }
        if self.pressure > Pressure::None {
            return self.squeeze(ledger, &policy);
        }
        Ok(self.plan_growth(ledger, &policy, &gap, Vec::new()))
    }

    /// Uses idle memory from anywhere in the pool before any new memory.
    fn squeeze(&mut self, ledger: &mut Ledger, policy: &Policy) -> Result<Step> {
        let (arenas, pin, full) = (self.errand.arenas, self.errand.pin, self.pressure == Pressure::Full);
        self.quiet = self.quiet.take().or_else(|| arenas.order().outside_captures());
        let reach = match self.pressure {
            Pressure::Full => Reach::All,
            // Waiting would block the host, which only the last resort justifies.
            _ if self.supply.settings.host_visible() => Reach::Finished,
            _ => Reach::Pending,
        };
        let mut arena = pin.lock();
        let enough = |blocks: &Blocks, number, _| self.fits(blocks) || (!full && number >= RECLAIMED_AT_ONCE);
        arena.reclaim(reach, self.quiet.is_some(), enough)?;
        if self.look(&arena) {
            return Ok(Step::Retry);
        }
        drop(arena);

        let mut found = self.find_in_stock(ledger);
        if found.is_none() {
            let mut canvass = Canvass::new(arenas, ledger, self.quiet.is_some());
            found = canvass
                .until((pin.index(), self.size), (self.pressure, reach), |it| self.find_in_stock(it))?;
        }
        found.map_or_else(|| self.rearrange(ledger, policy), |range| Ok(Step::Take(range)))
    }

    /// Looks at the stream's own idle memory beside the stock: for a range across both, or else for pages.
    fn rearrange(&mut self, ledger: &mut Ledger, policy: &Policy) -> Result<Step> {
        let (pin, mut arena) = (self.errand.pin, self.errand.pin.lock());
        if self.look(&arena) {
            return Ok(Step::Retry);
        }
        if arena.binding().registered().is_none() {
            arena.refresh_fence(pin.lane)?;
        }
        let may_promise = self.quiet.is_some() || pin.lane.id == LEGACY_ID;
        let survey = Survey::of(arena, &ledger.stock, &ledger.pages, may_promise)?;
        let usable = |fences: &Fences| self.can_wait_for(fences);
        let least = self.size.next_multiple_of(self.class.grain());
        if let Some(range) = survey.best_fit(&ledger.stock, self.class, least, self.portion(least), &usable) {
            let gathered = survey.gather(std::slice::from_ref(&range), &mut ledger.stock, &ledger.pages)?;
            return Ok(if gathered { Step::Take(range) } else { Step::Retry });
        }

        let mut gap = self.gap(ledger);
        let moves_own = self.pressure == Pressure::Full
            || policy.moves_own_pages(self.held(ledger) + gap.missing, ledger.peak_at_last_growth);
        let idle = |ledger: &Ledger, keep, wanted| {
            survey.idle_pages(&ledger.stock, &ledger.pages, &keep, wanted, &usable)
        };
        let mut moved = if !self.supply.settings.can_remap {
            // Segments cannot move, so the idle ones are exchanged for one that fits.
            idle(
                ledger,
                0..0,
                if moves_own && self.quiet.is_some() && self.exchanges < EXCHANGES { u64::MAX } else { 0 },
            )
        } else if moves_own {
            idle(ledger, gap.tail.clone().unwrap_or_default(), gap.missing)
        } else {
            ledger.stock.idle_pages(&ledger.pages, gap.missing, &usable)
        };
        if moves_own && gap.tail.is_some() && bytes_in(&moved) < gap.missing {
            // The tail may begin in a page that is wholly idle, which is then worth more than the tail.
            let whole = Gap { tail: None, missing: self.size.next_multiple_of(GRANULE) };
            let all = idle(ledger, 0..0, whole.missing);
            if whole.missing.saturating_sub(bytes_in(&all)) < gap.missing - bytes_in(&moved) {
                (gap, moved) = (whole, all);
            }
        }
        let exchanges = !self.supply.settings.can_remap && !moved.is_empty();
        if !exchanges && let Some(step) = self.obstacle(ledger, &gap, &moved) {
            return Ok(step);
        }
        Ok(match survey.gather(&moved, &mut ledger.stock, &ledger.pages)? {
            false => Step::Retry,
            true if exchanges => Step::Exchange(moved),
            true => self.plan_growth(ledger, policy, &gap, moved),
        })
    }

    /// What stands in the way of closing the gap with the pages at `moved` and new ones.
    fn obstacle(&mut self, ledger: &mut Ledger, gap: &Gap, moved: &[Range<u64>]) -> Option<Step> {
        let needed = gap.missing.saturating_sub(bytes_in(moved));
        if needed > 0 && self.measured.is_none() {
            return Some(Step::Measure);
        }
        if needed > self.room(ledger) {
            if std::mem::replace(&mut self.pressure, Pressure::Full) < Pressure::Full {
                return Some(Step::Retry);
            }
            let in_flight = ledger.plans.any(|_| true);
            if !in_flight && self.measured.is_some_and(|(_, turnover)| turnover == ledger.plans.turnover()) {
                return Some(Step::Refuse(needed - self.room(ledger)));
            }
            // Others yield to this request, unless that would make them wait for somebody's kernel.
            let starving = !ledger.plans.any(|plan| plan.blocks);
            if std::mem::replace(&mut self.starving, starving) != starving {
                ledger.plans.set_starving(starving);
                self.supply.progress.notify_all();
            }
            return Some(if in_flight { Step::Wait } else { Step::Measure });
        }
        let afresh = self.supply.settings.can_remap && gap.tail.is_none();
        let least = afresh.then(|| ledger.pages.find_addresses(gap.missing).err())??;
        Some(if ledger.plans.any(|plan| plan.reserving) { Step::Wait } else { Step::Reserve(least) })
    }

    /// Plans to close the gap with the pages at `moved`, which the stock has, and new ones.
    fn plan_growth(
        &mut self,
        ledger: &mut Ledger,
        policy: &Policy,
        gap: &Gap,
        moved: Vec<Range<u64>>,
    ) -> Step {
        if let Some(step) = self.obstacle(ledger, gap, &moved) {
            return step;
        }
        let (needed, room) = (gap.missing.saturating_sub(bytes_in(&moved)), self.room(ledger));
        let step = if self.letdowns == 0 { self.step() } else { GRANULE };
        let fresh = policy.fresh_bytes(needed, step, self.held(ledger)).min(room);
        let start =
            gap.tail.as_ref().map_or_else(|| ledger.pages.find_addresses(gap.missing), |tail| Ok(tail.end));
        let budget = (fresh + GRANULE).min(self.room_under_limit(ledger));
        let growth = match start {
            Ok(start) => ledger.pages.plan_mapping(start, &moved, fresh),
            Err(_) => ledger.pages.plan_segment(needed, fresh, budget),
        };
        Step::Grow { growth, moved, peak: policy.peak() }
    }

    /// For this stream's own blocks that were last used on another.
    fn wait_for_parked(&self) -> Result<Option<u64>> {
        let mut arena = self.errand.pin.lock();
        let would_block = self.supply.settings.host_visible() || arena.binding().capture().is_some();
        if !arena.has_waiting() || would_block || !self.errand.may_grow {
            return Ok(None);
        }
        arena.reclaim(Reach::Pending, false, |blocks, number, _| {
            self.fits(blocks) || number >= RECLAIMED_AT_ONCE
        })?;
        self.place(&mut arena, true)
    }

    /// A range of the stock: what continues the heap's tail, or else the best fit.
    fn find_in_stock(&self, ledger: &Ledger) -> Option<Range<u64>> {
        let (tail, grain) = (&self.view.tail, self.class.grain());
        let usable = |fences: &Fences| self.can_wait_for(fences);
        let missing = self.size.saturating_sub(length(tail)).max(1).next_multiple_of(grain);
        let above =
            ledger.stock.run_at(tail.end).filter(|run| run.origin < tail.end && run.range.start == tail.end);
        let continued =
            above.map(|run| tail.end..round_down(run.range.end, grain).min(tail.end + self.portion(missing)));
        let least = self.size.next_multiple_of(grain);
        continued
            .filter(|range| length(range) >= missing && ledger.stock.allows(range, &usable))
            .or_else(|| ledger.stock.best_fit(self.class, least, self.portion(least), &usable))
    }

    fn can_wait_for(&self, fences: &Fences) -> bool {
        if self.supply.settings.host_visible() && self.pressure < Pressure::Full {
            return fences.are_done() == Ok(true);
        }
        self.quiet.is_some() || fences.iter().all(|fence| fence.is_usable_by(self.errand.pin.lane.id))
    }

    fn receive(&mut self, mut ledger: MutexGuard<'_, Ledger>, parcel: Parcel) -> Result<Option<Attempt>> {
        let plan = ledger.plans.begin(Plan {
            asked: self.errand.record.size,
            blocks: self.blocks_for(&parcel.fences),
            ..Plan::default()
        });
        let pending = MutexGuard::unlocked(&mut ledger, || self.follow(&parcel.fences));
        self.supply.end(&mut ledger, plan);
        match pending {
            Ok(pending) => {
                let extend = !ledger.pages.can_continue(self.view.tail.end, GRANULE);
                Ok(self.adopt(ledger, parcel.ranges[0].clone(), extend, pending)?.map(Ok))
            }
            Err(error) => {
                ledger.put(parcel);
                Err(error)
            }
        }
    }

    fn grow(
        &mut self,
        mut ledger: MutexGuard<'_, Ledger>,
        mut growth: Growth,
        moved: Vec<Range<u64>>,
        peak: u64,
    ) -> Result<Option<Attempt>> {
        let (supply, began, fresh) = (self.supply, Instant::now(), growth.fresh);
        let moved = ledger.stock.take(moved);
        let (asked, heap) = (self.errand.record.size, Some((self.errand.pin.index(), self.class)));
        let plan = ledger.plans.begin(Plan {
            asked,
            coming: growth.budget,
            heap,
            blocks: self.blocks_for(&moved.fences),
            ..Plan::default()
        });
        let outcome = MutexGuard::unlocked(&mut ledger, || -> Result<bool> {
            let pending = self.follow(&moved.fences)?;
            Ok(supply.mapper.grow(&mut growth).map(|()| pending)?)
        });
        supply.end(&mut ledger, plan);
        self.measured = None;
        let pending = match outcome {
            Ok(pending) => pending,
            Err(error) => {
                ledger.pages.abandon(growth);
                ledger.put(moved);
                self.letdowns += 1;
                return match error {
                    // The driver's figure for free memory is only a hint. Idle memory may still do.
                    Error::Driver(error) if error.is_out_of_memory() => {
                        Ok((self.letdowns > 1).then_some(Err(fresh.max(GRANULE))))
                    }
                    other => Err(other),
                };
            }
        };
        let mut range = growth.addresses.clone();
        let reserved_bytes =
            supply.source.reserved() + ledger.pages.commit(growth, &moved.ranges, &moved.fences);
        supply.source.set_reserved(reserved_bytes);
        supply.source.count_growth(fresh > 0, !moved.ranges.is_empty());
        ledger.peak_at_last_growth = peak;
        if self.class == Class::Small && self.portion(self.size) < GRANULE {
            let rest = range.start + self.portion(self.size)..range.end;
            range.end = rest.start;
            ledger.put(Parcel { ranges: vec![rest], fences: moved.fences });
        }
        let (remapped_bytes, duration) = (bytes_in(&moved.ranges), began.elapsed());
        let placed = self.adopt(ledger, range, true, pending);
        (self.errand.note)(PoolEvent { grown_bytes: fresh, remapped_bytes, reserved_bytes, duration });
        Ok(placed?.map(Ok))
    }

    fn blocks_for(&self, fences: &Fences) -> bool {
        !fences.is_empty() && (self.supply.settings.host_visible() || self.view.in_scope)
    }

    /// Puts the stream behind some fences. Returns whether work may still be pending.
    fn follow(&mut self, fences: &Fences) -> Result<bool> {
        self.seal()?;
        self.errand.arenas.order().follow(fences, self.errand.pin.lane, self.view.in_scope)
    }

    fn seal(&mut self) -> Result<()> {
        Ok(self.quiet.take().map_or(Ok(()), |quiet| self.errand.arenas.order().seal(&quiet))?)
    }

    /// Gives the arena a range, and places the block. That fails only if another thread has had the tail.
    fn adopt(
        &self,
        ledger: MutexGuard<'_, Ledger>,
        range: Range<u64>,
        extend: bool,
        pending: bool,
    ) -> Result<Option<u64>> {
        let (pin, origin) = (self.errand.pin, ledger.pages.origin(range.start));
        self.errand.arenas.assign(&range, Some((pin.index(), self.class)));
        let mut arena = pin.lock();
        arena.adopt(self.class, range, origin, extend);
        drop(ledger);
        if pending {
            arena.note_wait();
        }
        let placed = self.place(&mut arena, true);
        if pending {
            arena.secure_fence(pin.lane);
        }
        placed
    }

    fn place(&self, arena: &mut Locked<'_>, anywhere: bool) -> Result<Option<u64>> {
        let (lane, record) = (self.errand.pin.lane, self.errand.record);
        let placed = if anywhere { arena.place_anywhere(lane, record) } else { arena.place(lane, record) }?;
        if placed.is_none() && self.fits(arena.blocks()) && !anywhere {
            return self.place(arena, true);
        }
        placed.inspect(|&address| self.errand.arenas.admit(arena, address, record.size));
        #[cfg(debug_assertions)]
        arena.check_if_small();
        Ok(placed)
    }

    /// Takes a view of the arena. Returns whether the block fits there by now.
    fn look(&mut self, arena: &Locked<'_>) -> bool {
        let heap = arena.blocks().heap(self.class);
        let (robbed, in_scope) = (arena.was_robbed(), arena.binding().capture().is_some());
        self.view = View { tail: heap.tail_range(), capacity: heap.capacity(), robbed, in_scope };
        self.fits(arena.blocks())
    }

    fn fits(&self, blocks: &Blocks) -> bool {
        blocks.heap(self.class).can_place(self.size)
    }

    fn gap(&self, ledger: &Ledger) -> Gap {
        let missing = (self.size - length(&self.view.tail)).next_multiple_of(GRANULE);
        if ledger.pages.can_continue(self.view.tail.end, missing) {
            Gap { tail: Some(self.view.tail.clone()), missing }
        } else {
            Gap { tail: None, missing: self.size.next_multiple_of(GRANULE) }
        }
    }

    fn step(&self) -> u64 {
        policy::step(self.view.capacity, self.supply.settings.can_remap, self.supply.settings.largest_page)
    }

    /// The default stream is there for good, and often alone, so it takes whole granules from the start.
    fn portion(&self, missing: u64) -> u64 {
        let least = if self.errand.pin.lane.id == LEGACY_ID { GRANULE } else { 0 };
        policy::portion(self.class, missing, self.view.capacity.max(least), self.step())
    }

    /// What the pool holds, or is about to.
    fn held(&self, ledger: &Ledger) -> u64 {
        self.supply.source.reserved() + ledger.plans.sum(|plan| plan.coming)
    }

    fn room_under_limit(&self, ledger: &Ledger) -> u64 {
        self.supply.settings.ceiling.saturating_sub(self.held(ledger) + ledger.plans.sum(|plan| plan.leaving))
    }

    /// How many more bytes the limit allows, and the device if it has been asked.
    fn room(&self, ledger: &Ledger) -> u64 {
        let on_device = self.measured.map_or(u64::MAX, |(most, _)| most.saturating_sub(self.held(ledger)));
        round_down(self.room_under_limit(ledger).min(on_device), GRANULE)
    }
}
