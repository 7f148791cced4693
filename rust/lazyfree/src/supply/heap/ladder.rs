//! The rungs of an allocation that the stream's own memory could not serve, in the order of `plan`.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::canvass::Canvass;
use super::delivery::{Delivery, Expansion, Grown};
use super::plans::Plan;
use super::policy::{Policy, Pressure, Thrift};
use super::sizing::{self, Sizing};
use super::survey::Survey;
use super::view::{Gap, View};
use super::{HeapSupply, Ledger, park};
use crate::Result;
use crate::arena::{Locked, Parcel, RECLAIMED_AT_ONCE, Reach};
use crate::arenas::Level;
use crate::order::{Fences, LEGACY_ID};
use crate::placement::{Blocks, Class, bytes_in, length, padded};
use crate::supply::{Attempt, Errand};
use crate::units::{GRANULE, round_down};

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
    /// Ask the driver for bytes that its figure denies, and else refuse for lack of so many.
    Insist {
        bytes: u64,
        lacking: u64,
    },
    Reserve(u64),
    Grow(Box<Expansion>),
    /// Give these segments or pages back, to make room for new ones where they are needed.
    Exchange(Vec<Range<u64>>),
    /// Wait for the whole device, if freed memory needs that.
    AwaitDevice,
    /// At least this many bytes must be freed first.
    Refuse(u64),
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
    /// Whether threads were in the pool at once, when it last looked.
    crowded: bool,
    delivery: Delivery<'a>,
    /// The most that the device lets the pool hold, and the turnover of plans when it said so.
    measured: Option<(u64, u64)>,
    /// How often the driver has had less than it said.
    letdowns: u32,
    exchanges: u32,
    starving: bool,
    has_awaited_device: bool,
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
            crowded: false,
            delivery: Delivery::new(supply, errand),
            measured: None,
            letdowns: 0,
            exchanges: 0,
            starving: false,
            has_awaited_device: false,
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
        outcome.map(|attempt| attempt.expect("the loop ends with an answer"))
    }

    /// Plans, acts and commits once.
    fn round(&mut self) -> Result<Option<Attempt>> {
        let supply = self.supply;
        let mut ledger = supply.ledger.lock();
        match self.plan(&mut ledger)? {
            Step::Retry => drop(ledger),
            Step::Wait => {
                let changes = ledger.plans.changes();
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
            Step::Insist { bytes, lacking } => {
                let (before, turnover) = (supply.source.reserved(), ledger.plans.turnover());
                drop(ledger);
                if !supply.source.grants(bytes)? {
                    return Ok(Some(Err(lacking)));
                }
                self.measured = Some((bytes + before.min(supply.source.reserved()), turnover));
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
            Step::Grow(expansion) => return self.grow(ledger, *expansion),
            Step::Exchange(segments) => {
                (self.exchanges, self.measured) = (self.exchanges + 1, None);
                supply.give_back(self.errand.arenas, ledger, segments)?;
            }
            Step::AwaitDevice => {
                drop(ledger);
                self.has_awaited_device = true;
                self.errand.arenas.await_unknown_work(true)?;
                park(self.errand.arenas, self.errand.arenas.take_released());
            }
            Step::Refuse(needed) => return Ok(Some(Err(needed))),
        }
        Ok(self.delivery.place(&mut self.errand.pin.lock(), self.pressure > Pressure::None)?.map(Ok))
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

        let (gap, policy) = (self.view.gap(&ledger.pages), self.policy(ledger, arenas.level()));
        let (held, reserved) = (self.held(ledger), self.supply.source.reserved());
        self.pressure = self.pressure.max(match policy.pressure(held, gap.missing) {
            _ if gap.missing > self.room(ledger) || self.letdowns > 0 => Pressure::Full,
            // The initial memory is meant for all, wherever it is by now.
            Pressure::None if (1..=self.supply.settings.initial).contains(&reserved) => Pressure::Waste,
            pressure => pressure,
        });
        // Streams that take from each other in turn, or at once, get their own while there is room.
        let borrows = self.pressure > Pressure::None || !(self.view.robbed || self.crowded);
        if borrows && self.class == Class::Large && self.measured.is_none() {
            let least = self.size.next_multiple_of(GRANULE);
            match Canvass::new(arenas, ledger).borrow(heap.0, least, self.portion(least))? {
                Some(parcel) if self.can_wait_for(&parcel.fences) => return Ok(Step::Receive(parcel)),
                parcel => ledger.put(parcel.unwrap_or_default()),
            }
        }
        if self.view.trend.is_lone
            && self.view.trend.is_climbing
            && self.pressure < Pressure::Full
            && policy.is_worth_a_span(self.size, held + gap.missing)
            && let Some(step) = self.transplant(ledger, &policy)?
        {
            return Ok(step);
        }
        if self.pressure > Pressure::None {
            return self.squeeze(ledger, &policy);
        }
        Ok(self.plan_growth(ledger, &policy, &gap, Vec::new()))
    }

    fn policy(&mut self, ledger: &Ledger, level: Level) -> Policy {
        let (settings, reserved) = (&self.supply.settings, self.supply.source.reserved());
        let in_use = (level.live + self.errand.arenas.graph_bytes()).min(reserved);
        let demand = in_use + ledger.plans.sum(|plan| plan.asked) + self.errand.record.size;
        let rising = self.view.trend.is_climbing || ledger.history.is_sprawling(level, demand);
        // A move would make a capturing stream wait on the host, and busy threads take each other's pages.
        let may_move =
            settings.can_remap && self.class == Class::Large && !self.view.for_graph && !level.crowded;
        let thrift = match () {
            () if settings.frugal => Thrift::Frugal,
            () if rising && may_move => Thrift::Rising,
            () => Thrift::Usual,
        };
        self.crowded = level.crowded;
        Policy::new(thrift, level, demand, self.size)
    }

    /// Moves the pages of a hole that is a little too small to a span of their own, which can grow with the
    /// sizes from then on.
    fn transplant(&mut self, ledger: &mut Ledger, policy: &Policy) -> Result<Option<Step>> {
        let Some(hole) = self.view.stranded(&ledger.pages) else { return Ok(None) };
        let Some(survey) = self.survey(ledger)? else { return Ok(Some(Step::Retry)) };
        let moved = survey.idle_within(&ledger.stock, &ledger.pages, hole, &|it| self.can_wait_for(it));
        if !self.supply.settings.moves_pages() || bytes_in(&moved) <= self.size / 2 {
            return Ok(None);
        }
        self.move_pages(ledger, policy, survey, &Gap::whole(self.size), moved).map(Some)
    }

    /// Locks the arena, and sets its idle memory beside the stock. `None` if the block fits there by now.
    fn survey(&mut self, ledger: &Ledger) -> Result<Option<Survey<'a>>> {
        let (pin, mut arena) = (self.errand.pin, self.errand.pin.lock());
        if self.look(&arena) {
            return Ok(None);
        }
        if arena.binding().registered().is_none() {
            arena.refresh_fence(pin.lane)?;
        }
        Ok(Some(Survey::of(arena, &ledger.stock, &ledger.pages)?))
    }

    /// Uses idle memory from anywhere in the pool before any new memory.
    fn squeeze(&mut self, ledger: &mut Ledger, policy: &Policy) -> Result<Step> {
        let (arenas, pin, full) = (self.errand.arenas, self.errand.pin, self.pressure == Pressure::Full);
        let reach = match self.pressure {
            Pressure::Full => Reach::All,
            // Waiting would block the host, which only the last resort justifies.
            _ if self.supply.settings.host_visible() => Reach::Finished,
            _ => Reach::Pending,
        };
        let mut arena = pin.lock();
        let enough = |blocks: &Blocks, number, _| self.fits(blocks) || (!full && number >= RECLAIMED_AT_ONCE);
        arena.reclaim(reach, enough)?;
        if self.look(&arena) {
            return Ok(Step::Retry);
        }
        drop(arena);

        let mut found = self.find_in_stock(ledger);
        if found.is_none() {
            let mut canvass = Canvass::new(arenas, ledger);
            found = canvass
                .until((pin.index(), self.size), (self.pressure, reach), |it| self.find_in_stock(it))?;
        }
        found.map_or_else(|| self.rearrange(ledger, policy), |range| Ok(Step::Take(range)))
    }

    /// Looks at the stream's own idle memory beside the stock: for a range across both, or else for pages.
    fn rearrange(&mut self, ledger: &mut Ledger, policy: &Policy) -> Result<Step> {
        let Some(survey) = self.survey(ledger)? else { return Ok(Step::Retry) };
        let usable = |fences: &Fences| self.can_wait_for(fences);
        let least = self.size.next_multiple_of(self.class.grain());
        if let Some(range) = survey.best_fit(&ledger.stock, self.class, least, self.portion(least), &usable) {
            let gathered = survey.gather(std::slice::from_ref(&range), &mut ledger.stock, &ledger.pages)?;
            return Ok(if gathered { Step::Take(range) } else { Step::Retry });
        }

        let mut gap = self.view.gap(&ledger.pages);
        let moves_own = self.pressure == Pressure::Full
            || policy.moves_own_pages(self.held(ledger) + gap.missing, &ledger.history);
        let idle = |ledger: &Ledger, keep, wanted| {
            survey.idle_pages(&ledger.stock, &ledger.pages, &keep, wanted, &usable)
        };
        let mut moved = if !self.supply.settings.can_remap {
            // Segments cannot move, so the idle ones are exchanged for one that fits.
            idle(ledger, 0..0, if moves_own && self.exchanges < EXCHANGES { u64::MAX } else { 0 })
        } else if moves_own {
            idle(ledger, gap.tail.clone().unwrap_or_default(), gap.missing)
        } else {
            ledger.stock.idle_pages(&ledger.pages, gap.missing, &usable)
        };
        if moves_own && gap.tail.is_some() && bytes_in(&moved) < gap.missing {
            // The tail may begin in a page that is wholly idle, which is then worth more than the tail.
            let whole = Gap::whole(self.size);
            let all = idle(ledger, 0..0, whole.missing);
            if whole.missing.saturating_sub(bytes_in(&all)) < gap.missing - bytes_in(&moved) {
                (gap, moved) = (whole, all);
            }
        }
        let needed =
            gap.missing.saturating_sub(if self.supply.settings.can_remap { bytes_in(&moved) } else { 0 });
        let is_beyond_bound = policy.pressure(self.held(ledger), needed) == Pressure::Full;
        let is_last_resort =
            needed > 0 && (needed > self.room(ledger) || is_beyond_bound || self.letdowns > 0);
        if is_last_resort && !self.has_awaited_device {
            return Ok(Step::AwaitDevice);
        }
        self.move_pages(ledger, policy, survey, &gap, moved)
    }

    /// Plans to close the gap with the pages at `moved`, which the survey has found idle, and new ones.
    fn move_pages(
        &mut self,
        ledger: &mut Ledger,
        policy: &Policy,
        survey: Survey<'_>,
        gap: &Gap,
        mut moved: Vec<Range<u64>>,
    ) -> Result<Step> {
        let settings = &self.supply.settings;
        // Pages that have gone back have made room for as many new ones.
        if settings.peer_access && self.exchanges > 0 && gap.missing <= self.room(ledger) {
            moved.clear();
        }
        let exchanges = !settings.moves_pages() && !moved.is_empty();
        if !exchanges && let Some(step) = self.obstacle(ledger, gap, &moved) {
            return Ok(step);
        }
        Ok(match survey.gather(&moved, &mut ledger.stock, &ledger.pages)? {
            false => Step::Retry,
            true if exchanges => Step::Exchange(moved),
            true => self.plan_growth(ledger, policy, gap, moved),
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
                let (bytes, lacking) = (needed.next_multiple_of(GRANULE), needed - self.room(ledger));
                let within_limit = bytes <= self.room_under_limit(ledger);
                return Some(if within_limit {
                    Step::Insist { bytes, lacking }
                } else {
                    Step::Refuse(lacking)
                });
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
        let (settings, held) = (&self.supply.settings, self.held(ledger));
        let sizing = Sizing::new(settings, policy.thrift(), self.size, self.view.capacity, held + needed);
        let step = if self.letdowns == 0 { sizing.step } else { GRANULE };
        let fresh = policy.fresh_bytes(needed, step, held).min(room);
        let start =
            gap.tail.as_ref().map_or_else(|| ledger.pages.find_addresses(gap.missing), |tail| Ok(tail.end));
        let budget = (fresh + GRANULE).min(self.room_under_limit(ledger));
        let growth = match start {
            Ok(start) => ledger.pages.plan_mapping(start, &moved, fresh, sizing.page),
            Err(_) => ledger.pages.plan_segment(needed, fresh, budget),
        };
        let kept = Some(self.portion(self.size)).filter(|&portion| portion < GRANULE);
        Step::Grow(Box::new(Expansion { growth, moved, kept, policy: *policy }))
    }

    /// For this stream's own blocks that were last used on another.
    fn wait_for_parked(&self) -> Result<Option<u64>> {
        let mut arena = self.errand.pin.lock();
        let would_block = self.supply.settings.host_visible() || arena.is_captured();
        if !arena.has_waiting() || would_block || !self.errand.may_grow {
            return Ok(None);
        }
        arena
            .reclaim(Reach::Pending, |blocks, number, _| self.fits(blocks) || number >= RECLAIMED_AT_ONCE)?;
        self.delivery.place(&mut arena, true)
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
        !self.supply.settings.host_visible()
            || self.pressure == Pressure::Full
            || fences.are_done() == Ok(true)
    }

    fn receive(&mut self, ledger: MutexGuard<'_, Ledger>, parcel: Parcel) -> Result<Option<Attempt>> {
        Ok(self.delivery.receive(ledger, parcel, self.view.tail.end, self.view.for_graph)?.map(Ok))
    }

    fn grow(&mut self, ledger: MutexGuard<'_, Ledger>, expansion: Expansion) -> Result<Option<Attempt>> {
        self.measured = None;
        Ok(match self.delivery.grow(ledger, expansion, self.view.for_graph)? {
            Grown::Placed(address) => address.map(Ok),
            // The driver's figure for free memory is only a hint. Idle memory may still do.
            Grown::LetDown(bytes) => {
                self.letdowns += 1;
                (self.letdowns > 1).then_some(Err(bytes))
            }
        })
    }

    /// Takes a view of the arena. Returns whether the block fits there by now.
    fn look(&mut self, arena: &Locked<'_>) -> bool {
        self.view = View::of(arena, self.size, self.supply.settings.frugal);
        self.fits(arena.blocks())
    }

    fn fits(&self, blocks: &Blocks) -> bool {
        blocks.heap(self.class).can_place(self.size)
    }

    /// The default stream is there for good, and often alone, so it takes whole granules from the start.
    fn portion(&self, missing: u64) -> u64 {
        let least = if self.errand.pin.lane.id == LEGACY_ID { GRANULE } else { 0 };
        // Threads that are in the pool at once would only have to take the surplus back.
        let spare = if self.crowded { 0 } else { self.supply.source.reserved() };
        sizing::portion(&self.supply.settings, self.class, missing, self.view.capacity.max(least), spare)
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
