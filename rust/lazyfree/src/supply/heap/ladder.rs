//! The rungs of an allocation that the stream's own memory could not serve, in the order of `plan`.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::grower::{Expansion, Grower, Grown};
use super::idle_map::IdleMap;
use super::plans::Plan;
use super::policy::{GrowthMode, Policy, Pressure};
use super::sizing::{self, Sizing};
use super::stealer::Stealer;
use super::view::{Gap, View};
use super::{HeapSupply, SharedState, park};
use crate::Result;
use crate::arena::{FreeRanges, Locked, RECLAIMED_AT_ONCE, Reach};
use crate::arenas::Level;
use crate::order::{Fences, LEGACY_ID};
use crate::placement::{Blocks, Class, bytes_in, length, padded};
use crate::supply::{Attempt, SlowRequest};
use crate::units::{GRANULE, round_down};

/// How often a request gives segments back. Another thread may use one before it has gone.
const EXCHANGES: u32 = 16;

/// What a request has decided under the shared state's lock, to do without it.
enum Step {
    /// Look at the arena again.
    Retry,
    /// The same, once a plan of another thread has ended.
    Wait,
    /// Take one range: from the shared free list, or straight from another stream.
    Take(Range<u64>),
    Receive(FreeRanges),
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
    request: &'a SlowRequest<'a>,
    size: u64,
    class: Class,
    view: View,
    /// The highest that the request has met.
    pressure: Pressure,
    /// Whether threads were in the pool at once, when it last looked.
    crowded: bool,
    grower: Grower<'a>,
    /// The most that the device lets the pool hold, and the turnover of plans when it said so.
    measured: Option<(u64, u64)>,
    /// How often the driver has had less than it said.
    letdowns: u32,
    exchanges: u32,
    starving: bool,
    has_awaited_device: bool,
}

impl<'a> Ladder<'a> {
    pub fn new(supply: &'a HeapSupply, request: &'a SlowRequest<'a>) -> Self {
        let size = padded(request.record.size);
        Self {
            supply,
            request,
            size,
            class: Class::of(size),
            view: View::default(),
            pressure: Pressure::None,
            crowded: false,
            grower: Grower::new(supply, request),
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
            self.supply.shared.lock().plans.set_starving(false);
            self.supply.progress.notify_all();
        }
        outcome.map(|attempt| attempt.expect("the loop ends with an answer"))
    }

    /// Plans, acts and commits once.
    fn round(&mut self) -> Result<Option<Attempt>> {
        let supply = self.supply;
        let mut shared = supply.shared.lock();
        match self.plan(&mut shared)? {
            Step::Retry => drop(shared),
            Step::Wait => {
                let changes = shared.plans.changes();
                supply.progress.wait_while(&mut shared, |it| it.plans.changes() == changes);
                drop(shared);
            }
            Step::Take(range) => {
                let free_ranges = shared.free_list.take(vec![range]);
                return self.receive(shared, free_ranges);
            }
            Step::Receive(free_ranges) => return self.receive(shared, free_ranges),
            Step::Measure => {
                let (before, turnover) = (supply.source.reserved(), shared.plans.turnover());
                drop(shared);
                self.measured =
                    Some((supply.source.room()? + before.min(supply.source.reserved()), turnover));
            }
            Step::Insist { bytes, lacking } => {
                let (before, turnover) = (supply.source.reserved(), shared.plans.turnover());
                drop(shared);
                if !supply.source.grants(bytes)? {
                    return Ok(Some(Err(lacking)));
                }
                self.measured = Some((bytes + before.min(supply.source.reserved()), turnover));
            }
            Step::Reserve(least) => {
                let plan = shared.plans.begin(Plan { reserving: true, ..Plan::default() });
                let reserved = MutexGuard::unlocked(&mut shared, || supply.mapper.reserve(least));
                supply.end(&mut shared, plan);
                match reserved {
                    Err(error) if error.is_out_of_memory() => return Ok(Some(Err(self.size))),
                    reserved => shared.pages.add_reservation(reserved?),
                }
                drop(shared);
            }
            Step::Grow(expansion) => return self.grow(shared, *expansion),
            Step::Exchange(segments) => {
                (self.exchanges, self.measured) = (self.exchanges + 1, None);
                supply.give_back(self.request.arenas, shared, segments)?;
            }
            Step::AwaitDevice => {
                drop(shared);
                self.has_awaited_device = true;
                self.request.arenas.await_unknown_work(true)?;
                park(self.request.arenas, self.request.arenas.take_released());
            }
            Step::Refuse(needed) => return Ok(Some(Err(needed))),
        }
        Ok(self.grower.place(&mut self.request.pin.lock(), self.pressure > Pressure::None)?.map(Ok))
    }

    fn plan(&mut self, shared: &mut SharedState) -> Result<Step> {
        let (arenas, heap) = (self.request.arenas, (self.request.pin.index(), self.class));
        let yields = !self.starving && shared.plans.any_starving();
        if self.request.may_grow && (yields || shared.plans.any(|plan| plan.heap == Some(heap))) {
            return Ok(Step::Wait);
        }
        arenas.retire(|free_ranges| shared.put(free_ranges));
        if self.look(&self.request.pin.lock()) {
            return Ok(Step::Retry);
        }
        if let Some(range) = self.find_in_free_list(shared) {
            return Ok(Step::Take(range));
        }
        if !self.request.may_grow {
            return Ok(Step::Refuse(0));
        }

        let (gap, policy) = (self.view.gap(&shared.pages), self.policy(shared, arenas.level()));
        let (held, reserved) = (self.held(shared), self.supply.source.reserved());
        self.pressure = self.pressure.max(match policy.pressure(held, gap.missing) {
            _ if gap.missing > self.room(shared) || self.letdowns > 0 => Pressure::Full,
            // The initial memory is meant for all, wherever it is by now.
            Pressure::None if (1..=self.supply.settings.initial).contains(&reserved) => Pressure::Waste,
            pressure => pressure,
        });
        // Streams that take from each other in turn, or at once, get their own while there is room.
        let borrows = self.pressure > Pressure::None || !(self.view.robbed || self.crowded);
        if borrows && self.class == Class::Large && self.measured.is_none() {
            let least = self.size.next_multiple_of(GRANULE);
            match Stealer::new(arenas, shared).borrow(heap.0, least, self.portion(least))? {
                Some(free_ranges) if self.can_wait_for(&free_ranges.fences) => {
                    return Ok(Step::Receive(free_ranges));
                }
                free_ranges => shared.put(free_ranges.unwrap_or_default()),
            }
        }
        if self.view.trend.is_lone
            && self.view.trend.is_climbing
            && self.pressure < Pressure::Full
            && policy.is_worth_a_span(self.size, held + gap.missing)
            && let Some(step) = self.transplant(shared, &policy)?
        {
            return Ok(step);
        }
        if self.pressure > Pressure::None {
            return self.squeeze(shared, &policy);
        }
        Ok(self.plan_growth(shared, &policy, &gap, Vec::new()))
    }

    fn policy(&mut self, shared: &SharedState, level: Level) -> Policy {
        let (settings, reserved) = (&self.supply.settings, self.supply.source.reserved());
        let in_use = (level.live + self.request.arenas.graph_bytes()).min(reserved);
        let demand = in_use + shared.plans.sum(|plan| plan.asked) + self.request.record.size;
        let rising = self.view.trend.is_climbing || shared.history.is_sprawling(level, demand);
        // A move would make a capturing stream wait on the host, and busy threads take each other's pages.
        let may_move =
            settings.can_remap && self.class == Class::Large && !self.view.for_graph && !level.crowded;
        let mode = match () {
            () if settings.frugal => GrowthMode::Frugal,
            () if rising && may_move => GrowthMode::Rising,
            () => GrowthMode::Usual,
        };
        self.crowded = level.crowded;
        Policy::new(mode, level, demand, self.size)
    }

    /// Moves the pages of a hole that is a little too small to a span of their own, which can grow with the
    /// sizes from then on.
    fn transplant(&mut self, shared: &mut SharedState, policy: &Policy) -> Result<Option<Step>> {
        let Some(hole) = self.view.stranded(&shared.pages) else { return Ok(None) };
        let Some(idle_map) = self.idle_map(shared)? else { return Ok(Some(Step::Retry)) };
        let moved = idle_map.idle_within(&shared.free_list, &shared.pages, hole, &|it| self.can_wait_for(it));
        if !self.supply.settings.moves_pages() || bytes_in(&moved) <= self.size / 2 {
            return Ok(None);
        }
        self.move_pages(shared, policy, idle_map, &Gap::whole(self.size), moved).map(Some)
    }

    /// Locks the arena, and sets its idle memory beside the shared free list. `None` if the block fits there by now.
    fn idle_map(&mut self, shared: &SharedState) -> Result<Option<IdleMap<'a>>> {
        let (pin, mut arena) = (self.request.pin, self.request.pin.lock());
        if self.look(&arena) {
            return Ok(None);
        }
        if arena.binding().registered().is_none() {
            arena.refresh_fence(pin.stream_ref)?;
        }
        Ok(Some(IdleMap::of(arena, &shared.free_list, &shared.pages)?))
    }

    /// Uses idle memory from anywhere in the pool before any new memory.
    fn squeeze(&mut self, shared: &mut SharedState, policy: &Policy) -> Result<Step> {
        let (arenas, pin, full) = (self.request.arenas, self.request.pin, self.pressure == Pressure::Full);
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

        let mut found = self.find_in_free_list(shared);
        if found.is_none() {
            let mut stealer = Stealer::new(arenas, shared);
            found = stealer
                .until((pin.index(), self.size), (self.pressure, reach), |it| self.find_in_free_list(it))?;
        }
        found.map_or_else(|| self.rearrange(shared, policy), |range| Ok(Step::Take(range)))
    }

    /// Looks at the stream's own idle memory beside the shared free list: for a range across both, or else for pages.
    fn rearrange(&mut self, shared: &mut SharedState, policy: &Policy) -> Result<Step> {
        let Some(idle_map) = self.idle_map(shared)? else { return Ok(Step::Retry) };
        let usable = |fences: &Fences| self.can_wait_for(fences);
        let least = self.size.next_multiple_of(self.class.grain());
        if let Some(range) =
            idle_map.best_fit(&shared.free_list, self.class, least, self.portion(least), &usable)
        {
            let gathered =
                idle_map.gather(std::slice::from_ref(&range), &mut shared.free_list, &shared.pages)?;
            return Ok(if gathered { Step::Take(range) } else { Step::Retry });
        }

        let mut gap = self.view.gap(&shared.pages);
        let moves_own = self.pressure == Pressure::Full
            || policy.moves_own_pages(self.held(shared) + gap.missing, &shared.history);
        let idle = |shared: &SharedState, keep, wanted| {
            idle_map.idle_pages(&shared.free_list, &shared.pages, &keep, wanted, &usable)
        };
        let mut moved = if !self.supply.settings.can_remap {
            // Segments cannot move, so the idle ones are exchanged for one that fits.
            idle(shared, 0..0, if moves_own && self.exchanges < EXCHANGES { u64::MAX } else { 0 })
        } else if moves_own {
            idle(shared, gap.tail.clone().unwrap_or_default(), gap.missing)
        } else {
            shared.free_list.idle_pages(&shared.pages, gap.missing, &usable)
        };
        if moves_own && gap.tail.is_some() && bytes_in(&moved) < gap.missing {
            // The tail may begin in a page that is wholly idle, which is then worth more than the tail.
            let whole = Gap::whole(self.size);
            let all = idle(shared, 0..0, whole.missing);
            if whole.missing.saturating_sub(bytes_in(&all)) < gap.missing - bytes_in(&moved) {
                (gap, moved) = (whole, all);
            }
        }
        let needed =
            gap.missing.saturating_sub(if self.supply.settings.can_remap { bytes_in(&moved) } else { 0 });
        let is_beyond_bound = policy.pressure(self.held(shared), needed) == Pressure::Full;
        let is_last_resort =
            needed > 0 && (needed > self.room(shared) || is_beyond_bound || self.letdowns > 0);
        if is_last_resort && !self.has_awaited_device {
            return Ok(Step::AwaitDevice);
        }
        self.move_pages(shared, policy, idle_map, &gap, moved)
    }

    /// Plans to close the gap with the pages at `moved`, which the idle map has found idle, and new ones.
    fn move_pages(
        &mut self,
        shared: &mut SharedState,
        policy: &Policy,
        idle_map: IdleMap<'_>,
        gap: &Gap,
        mut moved: Vec<Range<u64>>,
    ) -> Result<Step> {
        let settings = &self.supply.settings;
        // Pages that have gone back have made room for as many new ones.
        if settings.peer_access && self.exchanges > 0 && gap.missing <= self.room(shared) {
            moved.clear();
        }
        let exchanges = !settings.moves_pages() && !moved.is_empty();
        if !exchanges && let Some(step) = self.obstacle(shared, gap, &moved) {
            return Ok(step);
        }
        Ok(match idle_map.gather(&moved, &mut shared.free_list, &shared.pages)? {
            false => Step::Retry,
            true if exchanges => Step::Exchange(moved),
            true => self.plan_growth(shared, policy, gap, moved),
        })
    }

    /// What stands in the way of closing the gap with the pages at `moved` and new ones.
    fn obstacle(&mut self, shared: &mut SharedState, gap: &Gap, moved: &[Range<u64>]) -> Option<Step> {
        let needed = gap.missing.saturating_sub(bytes_in(moved));
        if needed > 0 && self.measured.is_none() {
            return Some(Step::Measure);
        }
        if needed > self.room(shared) {
            if std::mem::replace(&mut self.pressure, Pressure::Full) < Pressure::Full {
                return Some(Step::Retry);
            }
            let in_flight = shared.plans.any(|_| true);
            if !in_flight && self.measured.is_some_and(|(_, turnover)| turnover == shared.plans.turnover()) {
                let (bytes, lacking) = (needed.next_multiple_of(GRANULE), needed - self.room(shared));
                let within_limit = bytes <= self.room_under_limit(shared);
                return Some(if within_limit {
                    Step::Insist { bytes, lacking }
                } else {
                    Step::Refuse(lacking)
                });
            }
            // Others yield to this request, unless that would make them wait for somebody's kernel.
            let starving = !shared.plans.any(|plan| plan.blocks);
            if std::mem::replace(&mut self.starving, starving) != starving {
                shared.plans.set_starving(starving);
                self.supply.progress.notify_all();
            }
            return Some(if in_flight { Step::Wait } else { Step::Measure });
        }
        let afresh = self.supply.settings.can_remap && gap.tail.is_none();
        let least = afresh.then(|| shared.pages.find_addresses(gap.missing).err())??;
        Some(if shared.plans.any(|plan| plan.reserving) { Step::Wait } else { Step::Reserve(least) })
    }

    /// Plans to close the gap with the pages at `moved`, which the shared free list has, and new ones.
    fn plan_growth(
        &mut self,
        shared: &mut SharedState,
        policy: &Policy,
        gap: &Gap,
        moved: Vec<Range<u64>>,
    ) -> Step {
        if let Some(step) = self.obstacle(shared, gap, &moved) {
            return step;
        }
        let (needed, room) = (gap.missing.saturating_sub(bytes_in(&moved)), self.room(shared));
        let (settings, held) = (&self.supply.settings, self.held(shared));
        let sizing = Sizing::new(settings, policy.mode(), self.size, self.view.capacity, held + needed);
        let step = if self.letdowns == 0 { sizing.step } else { GRANULE };
        let fresh = policy.fresh_bytes(needed, step, held).min(room);
        let start =
            gap.tail.as_ref().map_or_else(|| shared.pages.find_addresses(gap.missing), |tail| Ok(tail.end));
        let budget = (fresh + GRANULE).min(self.room_under_limit(shared));
        let growth = match start {
            Ok(start) => shared.pages.plan_mapping(start, &moved, fresh, sizing.page),
            Err(_) => shared.pages.plan_segment(needed, fresh, budget),
        };
        let kept = Some(self.portion(self.size)).filter(|&portion| portion < GRANULE);
        Step::Grow(Box::new(Expansion { growth, moved, kept, policy: *policy }))
    }

    /// For this stream's own blocks that were last used on another.
    fn wait_for_parked(&self) -> Result<Option<u64>> {
        let mut arena = self.request.pin.lock();
        let would_block = self.supply.settings.host_visible() || arena.is_captured();
        if !arena.has_waiting() || would_block || !self.request.may_grow {
            return Ok(None);
        }
        arena
            .reclaim(Reach::Pending, |blocks, number, _| self.fits(blocks) || number >= RECLAIMED_AT_ONCE)?;
        self.grower.place(&mut arena, true)
    }

    /// A range of the shared free list: what continues the heap's tail, or else the best fit.
    fn find_in_free_list(&self, shared: &SharedState) -> Option<Range<u64>> {
        let (tail, grain) = (&self.view.tail, self.class.grain());
        let usable = |fences: &Fences| self.can_wait_for(fences);
        let missing = self.size.saturating_sub(length(tail)).max(1).next_multiple_of(grain);
        let above = shared
            .free_list
            .run_at(tail.end)
            .filter(|run| run.origin < tail.end && run.range.start == tail.end);
        let continued =
            above.map(|run| tail.end..round_down(run.range.end, grain).min(tail.end + self.portion(missing)));
        let least = self.size.next_multiple_of(grain);
        continued
            .filter(|range| length(range) >= missing && shared.free_list.allows(range, &usable))
            .or_else(|| shared.free_list.best_fit(self.class, least, self.portion(least), &usable))
    }

    fn can_wait_for(&self, fences: &Fences) -> bool {
        !self.supply.settings.host_visible()
            || self.pressure == Pressure::Full
            || fences.are_done() == Ok(true)
    }

    fn receive(
        &mut self,
        shared: MutexGuard<'_, SharedState>,
        free_ranges: FreeRanges,
    ) -> Result<Option<Attempt>> {
        Ok(self.grower.receive(shared, free_ranges, self.view.tail.end, self.view.for_graph)?.map(Ok))
    }

    fn grow(&mut self, shared: MutexGuard<'_, SharedState>, expansion: Expansion) -> Result<Option<Attempt>> {
        self.measured = None;
        Ok(match self.grower.grow(shared, expansion, self.view.for_graph)? {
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
        let least = if self.request.pin.stream_ref.id == LEGACY_ID { GRANULE } else { 0 };
        // Threads that are in the pool at once would only have to take the surplus back.
        let spare = if self.crowded { 0 } else { self.supply.source.reserved() };
        sizing::portion(&self.supply.settings, self.class, missing, self.view.capacity.max(least), spare)
    }

    /// What the pool holds, or is about to.
    fn held(&self, shared: &SharedState) -> u64 {
        self.supply.source.reserved() + shared.plans.sum(|plan| plan.coming)
    }

    fn room_under_limit(&self, shared: &SharedState) -> u64 {
        self.supply.settings.ceiling.saturating_sub(self.held(shared) + shared.plans.sum(|plan| plan.leaving))
    }

    /// How many more bytes the limit allows, and the device if it has been asked.
    fn room(&self, shared: &SharedState) -> u64 {
        let on_device = self.measured.map_or(u64::MAX, |(most, _)| most.saturating_sub(self.held(shared)));
        round_down(self.room_under_limit(shared).min(on_device), GRANULE)
    }
}
