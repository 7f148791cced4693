//! The next step for a request that its stream's own memory could not serve. Deciding it takes no lock, makes no driver
//! call and changes nothing.

use std::ops::Range;

use super::backing::Mobility;
use super::free_list::{Usable, portion_of, up_to};
use super::idle_map::IdleMap;
use super::pages::{Fresh, Purpose};
use super::shared::SharedState;
use super::tuning;
use crate::order::LEGACY_ID;
use crate::placement::{Blocks, Class, Heap};
use crate::runs::{bytes_in, length};
use crate::settings::Settings;
use crate::supply::Location;
use crate::units::{GRANULE, round_down};

/// The pool and the request's arena at one moment.
pub struct Snapshot<'a> {
    pub settings: &'a Settings,
    pub mobility: Mobility,
    /// Where new pages come from.
    pub location: Location,
    pub shared: &'a SharedState,
    pub blocks: &'a Blocks,
    pub reserved: u64,
    /// The most that has been in use, with the requests that are being served.
    pub peak: u64,
    pub raises_peak: bool,
}

/// Where a growable buffer needs more pages.
#[derive(Clone, Copy)]
pub struct Extension {
    pub buffer: u64,
    /// The end of those that it has. The addresses from there on are vacant.
    pub start: u64,
}

/// A request, and what it has tried.
#[derive(Default)]
pub struct Request {
    /// With its padding.
    pub size: u64,
    /// If set, it is for pages at these addresses, and not for a block.
    pub extension: Option<Extension>,
    pub arena: usize,
    pub stream_id: u64,
    pub may_grow: bool,
    /// Whether its stream is being captured. What a capture frees cannot move, so its memory had better lie in a row.
    pub is_captured: bool,
    /// The highest that it has met.
    pub pressure: Pressure,
    /// The pressure at which it has gathered idle memory, since it last took the shared state's lock.
    pub gathered: Option<Pressure>,
    /// Whether the arena's idle memory has to stay there, because its stream takes no event now.
    pub cannot_lend: bool,
    /// The most that the device lets the pool hold, and the turnover of claims when it said so.
    pub measured: Option<(u64, u64)>,
    /// How often the driver has had less than it said.
    pub letdowns: u32,
    pub exchanges: u32,
    pub is_starving: bool,
    pub has_awaited_device: bool,
}

impl Request {
    /// Whether pending work would make the host wait, and not just the stream. A graph may run on any stream.
    pub fn waits_on_host(&self, settings: &Settings) -> bool {
        settings.host_visible() || self.is_captured
    }
}

/// How far growing would take the pool beyond its peak, and so what it puts up with instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    #[default]
    None,
    /// Idle memory comes first, as far as that is cheap.
    Low,
    /// Idle memory comes first at any number of driver calls.
    High,
    /// The bound, the limit or the device is reached, so idle memory is worth waiting for.
    Full,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Place the block in the arena's own memory.
    Place,
    /// Let a step of another thread end.
    Wait,
    /// Bring the streams' idle memory into the shared free list.
    Gather(Pressure),
    /// Take an idle range, of the shared free list or in part of the arena's own heaps.
    Take(Range<u64>),
    /// Ask the driver how much it has.
    Measure,
    /// Let the steps in flight end, with no new one before this request's, and then measure.
    Starve,
    /// Ask the driver for bytes that its figure denies, and else refuse for lack of so many.
    Insist {
        bytes: u64,
        lacking: u64,
    },
    /// Reserve at least so many addresses.
    Reserve(u64),
    Grow(Expansion),
    /// Give these idle pages back, to make room for new ones where they are needed.
    Exchange(Vec<Range<u64>>),
    /// Wait for the whole device, if freed memory needs that.
    AwaitDevice,
    /// At least this many bytes must be freed first.
    Refuse(u64),
}

/// Idle and new pages, to be mapped in a row.
#[derive(Debug, PartialEq, Eq)]
pub struct Expansion {
    /// `None` for a segment.
    pub start: Option<u64>,
    /// The range of the shared free list that they continue, if any.
    pub continued: Option<Range<u64>>,
    pub moved: Vec<Range<u64>>,
    pub fresh: Fresh,
    /// How much of it the heap gets, if not all. The rest goes to the shared free list.
    pub kept: Option<u64>,
}

/// What a block lacks at one place.
#[derive(Clone)]
struct Gap {
    /// The free range that more memory would continue. Without one, the block begins a span.
    after: Option<Range<u64>>,
    missing: u64,
}

pub fn plan(snapshot: &Snapshot<'_>, request: &Request) -> Step {
    Planner::new(snapshot, request).step()
}

/// Whether the shared free list can serve the request.
pub fn is_served(snapshot: &Snapshot<'_>, request: &Request) -> bool {
    let planner = Planner::new(snapshot, request);
    match request.extension {
        Some(_) => bytes_in(&planner.listed(request.pressure).pages(&(0..0), request.size)) >= request.size,
        None => planner.in_free_list(request.pressure).is_some(),
    }
}

struct Planner<'a> {
    pool: &'a Snapshot<'a>,
    shared: &'a SharedState,
    request: &'a Request,
    class: Class,
    heap: &'a Heap,
    /// What the pool holds, or is about to.
    held: u64,
}

impl<'a> Planner<'a> {
    fn new(pool: &'a Snapshot<'a>, request: &'a Request) -> Self {
        let (shared, class) = (pool.shared, Class::of(request.size));
        let held = pool.reserved + shared.in_flight().sum(|claim| claim.coming);
        Self { pool, shared, request, class, heap: pool.blocks.heap(class), held }
    }

    fn step(&self) -> Step {
        let (request, in_flight) = (self.request, self.shared.in_flight());
        let is_growing = in_flight.any(|claim| claim.heap == Some((request.arena, self.class)));
        if request.may_grow && (is_growing || (in_flight.any_starving() && !request.is_starving)) {
            return Step::Wait;
        }
        if let Some(extension) = request.extension {
            return self.extend(extension);
        }
        // Streams that share their memory place each large block in the best of all their holes.
        if self.is_sharing() && request.gathered.is_none() {
            return Step::Gather(Pressure::None);
        }
        if self.heap.can_place(request.size) {
            return Step::Place;
        }
        if let Some(range) = self.in_free_list(request.pressure) {
            return Step::Take(range);
        }
        if !request.may_grow {
            return Step::Refuse(0);
        }
        let gap = self.smallest_gap();
        let pressure = request.pressure.max(self.pressure(gap.missing));
        let steals = self.class == Class::Large && !self.shared.history().is_contended();
        if request.gathered < Some(pressure) && (steals || pressure > Pressure::None) {
            return Step::Gather(pressure);
        }
        if pressure == Pressure::None { self.grow(&gap, Vec::new()) } else { self.rearrange(gap, pressure) }
    }

    fn is_sharing(&self) -> bool {
        self.class == Class::Large
            && self.shared.history().is_sharing()
            && self.request.may_grow
            && !self.request.is_captured
    }

    /// Up to here the pool grows freely.
    fn level(&self) -> u64 {
        let (history, peak) = (self.shared.history(), self.pool.peak);
        match self.pool.mobility {
            _ if self.pool.settings.frugal => tuning::tight_level(peak),
            _ if history.is_contended() => tuning::bound(peak),
            Mobility::Remap => tuning::tight_level(peak) + history.relief(peak),
            Mobility::ExchangePages | Mobility::ExchangeSegments => tuning::level_without_remapping(peak),
        }
    }

    fn pressure(&self, growth: u64) -> Pressure {
        match self.held + growth {
            _ if growth > self.room() || self.request.letdowns > 0 => Pressure::Full,
            wanted if wanted > tuning::bound(self.pool.peak) => Pressure::Full,
            // The initial memory is meant for all, wherever it is by now.
            _ if (1..=self.pool.settings.initial).contains(&self.held) => Pressure::High,
            wanted if wanted <= self.level() => Pressure::None,
            wanted if wanted <= tuning::loose_level(self.pool.peak) && !self.pool.settings.frugal => {
                Pressure::Low
            }
            _ => Pressure::High,
        }
    }

    fn usable(&self, pressure: Pressure) -> Usable {
        match pressure {
            Pressure::Full => Usable::Any,
            _ if self.request.waits_on_host(self.pool.settings) => Usable::Finished,
            Pressure::High if self.pool.settings.frugal => Usable::Any,
            // The caller has asked for reuse, and not for growth.
            _ if !self.request.may_grow => Usable::Any,
            _ => Usable::OnStream(self.request.stream_id),
        }
    }

    /// A range of the shared free list: what continues the heap's tail, or else the best fit. One that needs no wait
    /// comes first.
    fn in_free_list(&self, pressure: Pressure) -> Option<Range<u64>> {
        let (free_list, tail, grain) = (self.shared.free_list(), self.heap.tail_range(), self.class.grain());
        let missing = self.missing(&tail, grain);
        let continued = |usable| {
            free_list.run_at(tail.end).filter(|run| run.origin < tail.end && !self.is_sharing())?;
            let above = free_list.part_at(tail.end, usable).filter(|part| part.start == tail.end)?;
            let range = tail.end..round_down(above.end, grain).min(tail.end + self.portion(missing));
            (length(&range) >= if self.request.is_captured { grain } else { missing }).then_some(range)
        };
        let find =
            |usable| continued(usable).or_else(|| self.best_fit(free_list.candidates(self.least(), usable)));
        let (at_once, at_all) = (self.usable(Pressure::None), self.usable(pressure));
        find(at_once).or_else(|| (at_all != at_once).then(|| find(at_all))?)
    }

    /// How many bytes a free range has to grow by, in whole units and at least one.
    fn missing(&self, free: &Range<u64>, unit: u64) -> u64 {
        self.request.size.saturating_sub(length(free)).max(1).next_multiple_of(unit)
    }

    fn least(&self) -> u64 {
        self.request.size.next_multiple_of(self.class.grain())
    }

    /// A portion of the first range that has one. The range at the frontier is used last, like a heap's tail.
    fn best_fit(&self, ranges: impl Iterator<Item = Range<u64>>) -> Option<Range<u64>> {
        let (least, mut last) = (self.least(), None);
        for range in ranges {
            match portion_of(&range, self.class, least, self.portion(least)) {
                Some(portion) if range.end == self.shared.frontier() => last = Some(portion),
                Some(portion) => return Some(portion),
                None => {}
            }
        }
        last
    }

    fn portion(&self, missing: u64) -> u64 {
        // The default stream is there for good, and often alone, so it takes whole granules from the start.
        let least = if self.request.stream_id == LEGACY_ID { GRANULE } else { 0 };
        // Where streams share or contend, another would only have to take the surplus back.
        let is_alone = !self.is_sharing() && !self.shared.history().is_contended();
        let spare = if is_alone { self.pool.reserved } else { 0 };
        tuning::portion(self.pool.settings, self.class, missing, self.heap.capacity().max(least), spare)
    }

    /// Where the block lacks the least: at the heap's tail, at the pool's frontier, or at a near miss that ends a span.
    fn smallest_gap(&self) -> Gap {
        let mut places = vec![self.heap.tail_range()];
        if self.class == Class::Large {
            let (free_list, frontier) = (self.shared.free_list(), self.shared.frontier());
            let (usable, nearly) = (self.usable(Pressure::None), tuning::near_miss(self.request.size));
            let granules = |range: Range<u64>| range.start.next_multiple_of(GRANULE)..range.end;
            places.extend(self.heap.holes_of(nearly).take(tuning::RANGES_TRIED));
            places.extend(free_list.candidates(nearly, usable).map(granules));
            if frontier > 0 && !self.shared.history().is_contended() {
                places.push(granules(free_list.part_at(frontier - 1, usable).unwrap_or(frontier..frontier)));
            }
        }
        let gaps = places.into_iter().filter_map(|free| {
            let missing = self.missing(&free, GRANULE);
            let can_continue = self.shared.pages().can_continue(Purpose::Heaps, free.end, missing);
            can_continue.then_some(Gap { after: Some(free), missing })
        });
        gaps.min_by_key(|gap| gap.missing).unwrap_or(self.new_span())
    }

    fn new_span(&self) -> Gap {
        Gap { after: None, missing: self.request.size.next_multiple_of(GRANULE) }
    }

    /// Uses the stream's own idle memory beside the shared free list: a range across both, or else their pages.
    fn rearrange(&self, gap: Gap, pressure: Pressure) -> Step {
        let own = (!self.request.cannot_lend).then_some(self.pool.blocks);
        let idle = IdleMap::of(self.shared, own, self.usable(pressure));
        if let Some(range) = self.best_fit(idle.ranges_of(self.least())) {
            return Step::Take(range);
        }
        let (mut target, mut pages) = self.pages_for(&gap, &idle);
        let is_worthwhile = match self.pool.mobility {
            Mobility::Remap => self.shared.history().can_afford_to_move(pages.len()),
            // An exchange waits for the GPU, and once the job repeats itself each would undo the last.
            Mobility::ExchangePages | Mobility::ExchangeSegments => self.pool.raises_peak,
        };
        if pages.is_empty() || !(is_worthwhile || pressure >= Pressure::High) {
            (target, pages) = (gap, Vec::new());
        }
        let moved = if self.pool.mobility == Mobility::ExchangeSegments { 0 } else { bytes_in(&pages) };
        let needed = target.missing.saturating_sub(moved);
        if needed > 0 && self.pressure(needed) == Pressure::Full && !self.request.has_awaited_device {
            return Step::AwaitDevice;
        }
        match self.pool.mobility {
            _ if pages.is_empty() => self.grow(&target, pages),
            Mobility::Remap => self.grow(&target, pages),
            // Pages that have gone back have made room for as many new ones.
            Mobility::ExchangePages if self.request.exchanges > 0 && target.missing <= self.room() => {
                self.grow(&target, Vec::new())
            }
            Mobility::ExchangePages | Mobility::ExchangeSegments => Step::Exchange(pages),
        }
    }

    /// The idle pages that leave the fewest new ones to take, and where they go. Unless the gap is a near miss, they had
    /// better begin a span: a block that keeps growing can then do so in place.
    fn pages_for(&self, gap: &Gap, idle: &IdleMap<'_>) -> (Gap, Vec<Range<u64>>) {
        if self.pool.mobility == Mobility::ExchangeSegments {
            let wanted = if self.request.exchanges < tuning::EXCHANGES { u64::MAX } else { 0 };
            return (gap.clone(), idle.pages(&(0..0), wanted));
        }
        let mut gaps = [self.new_span(), gap.clone()];
        if self.class == Class::Small
            || self.request.is_captured
            || gap.after.as_ref().map_or(0, length) >= tuning::near_miss(self.request.size)
        {
            gaps.reverse();
        }
        let choices = gaps.map(|gap| (idle.pages(&gap.after.clone().unwrap_or_default(), gap.missing), gap));
        let fresh = |(pages, gap): &(Vec<_>, Gap)| gap.missing.saturating_sub(bytes_in(pages));
        let [first, second] = choices;
        let (pages, gap) = if fresh(&second) < fresh(&first) { second } else { first };
        (gap, pages)
    }

    /// The shared free list alone.
    fn listed(&self, pressure: Pressure) -> IdleMap<'a> {
        IdleMap::of(self.shared, None, self.usable(pressure))
    }

    /// Gives a growable buffer idle pages that do not reach far beyond its end. Under pressure, larger ones make way for
    /// new ones. It waits for no work unless the request would otherwise fail.
    fn extend(&self, Extension { buffer, start }: Extension) -> Step {
        let (request, missing) = (self.request, self.request.size);
        let pressure = request.pressure.max(self.pressure(missing));
        if pressure > Pressure::None && request.gathered < Some(pressure) {
            return Step::Gather(pressure);
        }
        let can_move = self.pool.mobility == Mobility::Remap;
        let (idle, most) = (self.listed(pressure), missing + tuning::overshoot(start - buffer + missing));
        let (mut moved, mut larger, mut total) = (Vec::new(), Vec::new(), 0);
        for page in idle.all_pages() {
            if total >= missing {
                break;
            } else if can_move && total + length(&page) <= most {
                total += length(&page);
                moved.push(page);
            } else {
                larger.push(page);
            }
        }
        let needed = missing.saturating_sub(total);
        let lacks_room = needed > self.room() || (needed > 0 && request.letdowns > 0);
        if lacks_room || (needed > 0 && request.exchanges == 0 && self.pressure(needed) > Pressure::None) {
            let is_finished =
                |page: &&Range<u64>| self.shared.fences_over(std::slice::from_ref(page)).is_empty();
            let finished = up_to(needed, larger.iter().filter(is_finished).cloned());
            match larger.first() {
                _ if !finished.is_empty() => return Step::Exchange(finished),
                _ if !lacks_room => {}
                Some(page) if can_move => moved.push(page.clone()),
                Some(_) => return Step::Exchange(up_to(needed, larger.into_iter())),
                None if !request.has_awaited_device => return Step::AwaitDevice,
                None => {}
            }
        }
        let bytes = missing.saturating_sub(bytes_in(&moved));
        if bytes > 0 && request.measured.is_none() {
            return Step::Measure;
        }
        if bytes > self.room() {
            return self.lack_of(bytes);
        }
        let (page, below) = (tuning::usual_page(self.pool.settings), Some(start - buffer + bytes_in(&moved)));
        let fresh = Fresh { below, ..Fresh::exactly(bytes, page, self.pool.location) };
        Step::Grow(Expansion { start: Some(start), continued: None, moved, fresh, kept: None })
    }

    /// Closes the gap with the idle pages at `moved` and new ones, or clears what stands in the way.
    fn grow(&self, gap: &Gap, moved: Vec<Range<u64>>) -> Step {
        let (settings, pages) = (self.pool.settings, self.shared.pages());
        let least = gap.missing.saturating_sub(bytes_in(&moved));
        if least > 0 && self.request.measured.is_none() {
            return Step::Measure;
        }
        if least > self.room() {
            return self.lack_of(least);
        }
        let found = match &gap.after {
            Some(free) => Ok(free.end),
            None => pages.find_addresses(Purpose::Heaps, least + bytes_in(&moved)),
        };
        let start = match found {
            _ if self.pool.mobility == Mobility::ExchangeSegments => None,
            Ok(start) => Some(start),
            Err(_) if self.shared.in_flight().any(|claim| claim.reserving) => return Step::Wait,
            Err(addresses) => return Step::Reserve(addresses),
        };
        let page = tuning::page(settings, self.request.size, self.pool.peak);
        let step = tuning::step(settings, self.heap.capacity(), self.held);
        let step = if self.request.letdowns == 0 { step } else { GRANULE };
        let spare = round_down(self.level().saturating_sub(self.held), GRANULE);
        let bytes = least.next_multiple_of(step).min(spare).max(least).min(self.room());
        let most_cost = if start.is_some() { bytes } else { (bytes + GRANULE).min(self.room_under_limit()) };
        let is_shared =
            |range: &Range<u64>| !range.is_empty() && self.shared.free_list().run_at(range.start).is_some();
        Step::Grow(Expansion {
            start,
            continued: gap.after.clone().filter(is_shared),
            moved,
            fresh: Fresh { bytes, least, most_cost, page, location: self.pool.location, below: None },
            kept: Some(self.portion(self.request.size)).filter(|&portion| portion < GRANULE),
        })
    }

    /// For a request that needs more new bytes than there is room for.
    fn lack_of(&self, bytes: u64) -> Step {
        let (in_flight, lacking) = (self.shared.in_flight(), bytes - self.room());
        let is_current = self.request.measured.is_some_and(|(_, turnover)| turnover == in_flight.turnover());
        match () {
            () if in_flight.any(|_| true) || !is_current => Step::Starve,
            () if bytes <= self.room_under_limit() => Step::Insist { bytes, lacking },
            () => Step::Refuse(lacking),
        }
    }

    fn room_under_limit(&self) -> u64 {
        self.pool
            .settings
            .ceiling
            .saturating_sub(self.held + self.shared.in_flight().sum(|claim| claim.leaving))
    }

    /// How many more bytes the limit allows, and the device if it has been asked.
    fn room(&self) -> u64 {
        let on_device = self.request.measured.map_or(u64::MAX, |(most, _)| most.saturating_sub(self.held));
        round_down(self.room_under_limit().min(on_device), GRANULE)
    }
}
