//! Carrying out a request's steps, until it has a block or is refused.
//!
//! A step is planned under the locks of the shared state and the arena. It claims what it needs, calls the driver with
//! no lock held, and then commits or puts everything back.

use std::ops::Range;
use std::time::Instant;

use parking_lot::MutexGuard;

use super::in_flight::Claim;
use super::pages::Purpose;
use super::plan::{self, Expansion, Extension, Pressure, Request, Snapshot, Step};
use super::shared::SharedState;
use super::steal::{self, Stealer};
use super::{ALL_ADDRESSES, HeapSupply, tuning};
use crate::arena::{FreeRanges, Locked, RECLAIMED_AT_ONCE, Reach};
use crate::device::DriverResult;
use crate::order::{Fences, KeepRecording};
use crate::placement::{Blocks, Class, padded};
use crate::runs::bytes_in;
use crate::supply::{Attempt, Location, SlowRequest};
use crate::units::GRANULE;
use crate::{Error, PoolEvent, Result};

type Shared<'a> = MutexGuard<'a, SharedState>;

pub struct Executor<'a> {
    supply: &'a HeapSupply,
    slow: &'a SlowRequest<'a>,
    request: Request,
    class: Class,
    peak: u64,
    raises_peak: bool,
    /// From its wait for the whole device on.
    recording: Option<KeepRecording>,
}

impl<'a> Executor<'a> {
    pub fn new(supply: &'a HeapSupply, slow: &'a SlowRequest<'a>) -> Self {
        let (size, pin, may_grow) = (padded(slow.record.size), slow.pin, slow.may_grow);
        let request = Request {
            size,
            arena: pin.index(),
            stream_id: pin.stream_ref.id,
            may_grow,
            ..Request::default()
        };
        Self { supply, slow, request, class: Class::of(size), peak: 0, raises_peak: false, recording: None }
    }

    /// For so many bytes of pages at the end of a growable buffer. The address of the buffer stands for a block's.
    pub fn extending(
        supply: &'a HeapSupply,
        slow: &'a SlowRequest<'a>,
        extension: Extension,
        size: u64,
    ) -> Self {
        let mut executor = Self::new(supply, slow);
        (executor.request.extension, executor.request.size, executor.class) =
            (Some(extension), size, Class::Large);
        executor
    }

    /// `has_company` says whether another thread's request is in the slow path.
    pub fn run(mut self, has_company: bool) -> Result<Attempt> {
        let mut outcome = self.round(Some(has_company));
        while let Ok(None) = outcome {
            outcome = self.round(None);
        }
        if self.request.is_starving {
            self.set_starving(&mut self.supply.shared.lock(), false);
        }
        outcome.map(|attempt| attempt.expect("the loop ends with an answer"))
    }

    /// Takes steps, up to the first that lets go of the shared state's lock. Only a request's first round is told
    /// `has_company`, so that each request is counted once.
    fn round(&mut self, has_company: Option<bool>) -> Result<Option<Attempt>> {
        let (supply, arenas) = (self.supply, self.slow.arenas);
        let mut shared = supply.shared.lock();
        self.catch_up(&mut shared, has_company);
        loop {
            let mut arena = self.slow.pin.lock();
            self.request.is_captured = arena.is_captured();
            let step = plan::plan(&self.snapshot(&shared, arena.blocks()), &self.request);
            let wanted = match &step {
                Step::Take(range) => std::slice::from_ref(range),
                Step::Grow(Expansion { moved: pages, .. }) | Step::Exchange(pages) => pages,
                _ => &[],
            };
            if !steal::lend(&mut arena, self.slow.pin.stream_ref, wanted, &mut shared)? {
                self.request.cannot_lend = true;
                continue;
            }
            drop(arena);
            match step {
                Step::Gather(pressure) => {
                    self.gather(&mut shared, pressure)?;
                    continue;
                }
                Step::Place => return self.place(self.before_placing(shared)),
                Step::Take(range) => return self.take(shared, range),
                Step::Grow(expansion) => return self.grow(shared, expansion),
                Step::Refuse(needed) => return Ok(Some(Err(needed))),
                Step::Wait => supply.await_change(&mut shared),
                Step::Measure => self.measure_room(shared)?,
                Step::Starve => self.starve(shared)?,
                Step::Insist { bytes, lacking } => {
                    let grants = || supply.source.grants(bytes, supply.source.location());
                    if !self.measure(shared, || Ok(grants()?.then_some(bytes)))? {
                        return Ok(Some(Err(lacking)));
                    }
                }
                Step::Reserve(least) => {
                    let claim = Claim { reserving: true, ..Claim::default() };
                    match supply.unlocked(&mut shared, claim, || supply.reserve(least)) {
                        Err(error) if error.is_out_of_memory() => return Ok(Some(Err(self.request.size))),
                        reserved => shared.add_reservation(Purpose::Heaps, reserved?),
                    }
                }
                Step::Exchange(pages) => {
                    (self.request.exchanges, self.request.measured) = (self.request.exchanges + 1, None);
                    // A growable buffer waits for no work but that on these pages.
                    let among = if self.request.extension.is_some() { 0..0 } else { ALL_ADDRESSES };
                    supply.give_back(arenas, shared, pages, among)?;
                }
                Step::AwaitDevice => {
                    drop(shared);
                    self.request.has_awaited_device = true;
                    self.recording = Some(arenas.order().keep_recording());
                    self.slow.pin.lock().stream().refresh_fence(self.slow.pin.stream_ref)?;
                    arenas.await_unknown_work(true)?;
                    supply.park(arenas, arenas.take_released());
                }
            }
            return Ok(None);
        }
    }

    /// Learns what has happened while the shared state was not locked.
    fn catch_up(&mut self, shared: &mut SharedState, has_company: Option<bool>) {
        let (arenas, index) = (self.slow.arenas, self.request.arena);
        arenas.retire(|free_ranges| shared.put(free_ranges));
        shared.poll();
        (self.request.gathered, self.request.cannot_lend) = (None, false);
        let level = arenas.level();
        let in_use = (level.live + arenas.graph_bytes()).min(self.supply.source.reserved());
        let demand = in_use + shared.in_flight().sum(|claim| claim.asked) + self.slow.record.size;
        (self.peak, self.raises_peak) =
            (level.peak.max(demand) + shared.growables().padding(), demand > level.peak);
        shared.history_mut().note_peak(level.peak);
        if let Some(has_company) = has_company {
            // A thread that is busy with the driver holds nobody up.
            let collided = has_company && !shared.in_flight().any(|claim| claim.heap.is_some());
            shared.history_mut().note_company(collided, level.crowded);
            shared.history_mut().note_request(index, self.slow.pin.allocations());
        }
    }

    fn snapshot<'b>(&'b self, shared: &'b SharedState, blocks: &'b Blocks) -> Snapshot<'b> {
        let (HeapSupply { settings, backing, source, .. }, &Self { peak, raises_peak, .. }) =
            (self.supply, self);
        Snapshot {
            settings,
            mobility: backing.mobility(),
            location: source.location(),
            shared,
            blocks,
            reserved: source.reserved(),
            peak,
            raises_peak,
        }
    }

    fn gather(&mut self, shared: &mut SharedState, pressure: Pressure) -> Result<()> {
        (self.request.gathered, self.request.pressure) =
            (Some(pressure), self.request.pressure.max(pressure));
        let (pin, size, is_full) = (self.slow.pin, self.request.size, pressure == Pressure::Full);
        let reach = match pressure {
            Pressure::Full => Reach::All,
            Pressure::High if self.supply.settings.frugal && !self.waits_on_host() => Reach::Pending,
            _ => Reach::Finished,
        };
        if pressure > Pressure::None {
            let is_block = self.request.extension.is_none();
            let fits = |blocks: &Blocks| is_block && blocks.heap(self.class).can_place(size);
            let mut arena = pin.lock();
            arena.reclaim(reach, |blocks, number, _| {
                fits(blocks) || (!is_full && number >= RECLAIMED_AT_ONCE)
            })?;
            if fits(arena.blocks()) {
                return Ok(());
            }
        }
        let is_served = |shared: &SharedState| {
            plan::is_served(&self.snapshot(shared, pin.lock().blocks()), &self.request)
        };
        if self.request.extension.is_some() && is_served(shared) {
            return Ok(());
        }
        let mut stealer = Stealer::new(self.slow.arenas, shared);
        if self.request.extension.is_some() {
            stealer.take_own(pin)?;
        } else if self.class == Class::Large {
            stealer.share(pin)?;
        }
        if pressure > Pressure::None {
            stealer.until((pin.index(), size), (pressure, reach), is_served)?;
        }
        Ok(())
    }

    /// Others yield to this request, unless that would make them wait for somebody's kernel.
    fn starve(&mut self, mut shared: Shared<'_>) -> Result<()> {
        let is_starving = !shared.in_flight().any(|claim| claim.blocks);
        self.set_starving(&mut shared, is_starving);
        if shared.in_flight().any(|_| true) {
            self.supply.await_change(&mut shared);
            return Ok(());
        }
        self.measure_room(shared)
    }

    fn set_starving(&mut self, shared: &mut SharedState, is_starving: bool) {
        if std::mem::replace(&mut self.request.is_starving, is_starving) != is_starving {
            shared.set_starving(is_starving);
            self.supply.progress.notify_all();
        }
    }

    fn measure_room(&mut self, shared: Shared<'_>) -> Result<()> {
        let source = &self.supply.source;
        self.measure(shared, || source.room().map(Some)).map(drop)
    }

    /// Notes how many more bytes the device allows, if `ask` tells. Returns whether it did.
    fn measure(
        &mut self,
        shared: Shared<'_>,
        ask: impl FnOnce() -> DriverResult<Option<u64>>,
    ) -> Result<bool> {
        let (source, turnover) = (&self.supply.source, shared.in_flight().turnover());
        let before = source.reserved();
        drop(shared);
        self.request.measured = ask()?.map(|room| (room + before.min(source.reserved()), turnover));
        Ok(self.request.measured.is_some())
    }

    fn take(&self, mut shared: Shared<'_>, range: Range<u64>) -> Result<Option<Attempt>> {
        let taken = shared.take(vec![range.clone()]);
        let pending = match taken.fences.is_empty() {
            true => Ok(false),
            false => {
                self.supply.unlocked(&mut shared, self.claim(&taken.fences), || self.follow(&taken.fences))
            }
        };
        match pending {
            Ok(pending) => self.adopt(shared, range, false, pending),
            Err(error) => {
                shared.put(taken);
                Err(error)
            }
        }
    }

    fn grow(&mut self, mut shared: Shared<'_>, expansion: Expansion) -> Result<Option<Attempt>> {
        let (supply, began) = (self.supply, Instant::now());
        let Expansion { start, continued, moved, fresh, kept } = expansion;
        self.request.measured = None;
        let mut growth = shared.prepare(start, &moved, fresh);
        let (moved, continued) = (shared.take(moved), shared.take(continued.into_iter().collect()));
        let mut fences = moved.fences.clone();
        fences.add_all(&continued.fences);
        let heap = self.request.extension.is_none().then_some((self.request.arena, self.class));
        let claim = Claim { coming: fresh.most_cost, heap, ..self.claim(&fences) };
        let outcome = supply.unlocked(&mut shared, claim, || -> Result<bool> {
            let pending = self.follow(&fences)?;
            Ok(supply.backing.grow(&mut growth).map(|()| pending)?)
        });
        let pending = match outcome {
            Ok(pending) => pending,
            Err(error) => {
                shared.abandon(growth);
                shared.put(moved);
                shared.put(continued);
                return self.after_failed_growth(error, fresh.bytes);
            }
        };
        let mut range = continued.ranges.first().unwrap_or(&growth.addresses).start..growth.addresses.end;
        shared.commit(growth);
        supply.count(&shared);
        let (remapped_bytes, reserved_bytes) =
            (bytes_in(&moved.ranges), supply.source.bytes_at(Location::Device));
        let event =
            PoolEvent { grown_bytes: fresh.bytes, remapped_bytes, reserved_bytes, duration: began.elapsed() };
        if let Some(Extension { buffer, .. }) = self.request.extension {
            supply.source.count_growth(false, !moved.ranges.is_empty());
            let growable = shared.growables_mut().busy(buffer);
            growable.kept = range.end;
            growable.inherited.accumulate(&fences);
            drop(shared);
            (self.slow.note)(event);
            return Ok(Some(Ok(buffer)));
        }
        supply.source.count_growth(fresh.bytes > 0, !moved.ranges.is_empty());
        if !moved.ranges.is_empty() {
            shared.history_mut().note_move(moved.ranges.len());
        }
        if self.class == Class::Large {
            shared.set_frontier(range.end);
        }
        if let Some(kept) = kept {
            let rest = range.start + kept..range.end;
            range.end = rest.start;
            shared.put(FreeRanges { ranges: vec![rest], fences });
        }
        let placed = self.adopt(shared, range, true, pending);
        (self.slow.note)(event);
        placed
    }

    /// The driver's figure for free memory is only a hint. If it has let the request down, idle memory may still do.
    fn after_failed_growth(&mut self, error: Error, bytes: u64) -> Result<Option<Attempt>> {
        if !matches!(&error, Error::Driver(error) if error.is_out_of_memory()) {
            return Err(error);
        }
        self.request.letdowns += 1;
        Ok((self.request.letdowns > 1).then_some(Err(bytes.max(GRANULE))))
    }

    fn waits_on_host(&self) -> bool {
        self.request.waits_on_host(&self.supply.settings)
    }

    /// The claim of a request that waits for these fences.
    fn claim(&self, fences: &Fences) -> Claim {
        let blocks = !fences.is_empty() && self.waits_on_host();
        Claim { asked: self.slow.record.size, blocks, ..Claim::default() }
    }

    /// Puts the stream behind some fences. Returns whether work may still be pending.
    fn follow(&self, fences: &Fences) -> Result<bool> {
        Ok(self.slow.arenas.order().follow(fences, self.slow.pin.stream_ref, self.request.is_captured)?)
    }

    /// Gives the arena a range, and places the block. The heap's tail moves there if that `has_grown`, or is stuck.
    fn adopt(
        &self,
        shared: Shared<'_>,
        range: Range<u64>,
        has_grown: bool,
        pending: bool,
    ) -> Result<Option<Attempt>> {
        let (pin, pages) = (self.slow.pin, shared.pages());
        self.slow.arenas.assign(&range, Some((pin.index(), self.class)));
        let mut arena = pin.lock();
        let tail = arena.blocks().heap(self.class).tail_range();
        let is_tail = has_grown || !pages.can_continue(Purpose::Heaps, tail.end, GRANULE);
        arena.memory().adopt(self.class, range.clone(), pages.origin(range.start), is_tail);
        self.limit_remainders(&mut arena, &shared);
        drop(shared);
        if pending {
            arena.stream().touch(Some(pin.stream_ref));
        }
        self.place(arena)
    }

    fn before_placing(&self, shared: Shared<'_>) -> Locked<'a> {
        let mut arena = self.slow.pin.lock();
        self.limit_remainders(&mut arena, &shared);
        arena
    }

    /// While streams share their memory, a warm call leaves a hole that is much too large to the slow path, which sees
    /// the other streams' holes too.
    fn limit_remainders(&self, arena: &mut Locked<'_>, shared: &SharedState) {
        let most = shared.history().is_sharing().then(|| tuning::largest_remainder(self.peak));
        arena.memory().limit_remainders(most.unwrap_or(u64::MAX));
    }

    /// That fails only if another thread has had the memory.
    fn place(&self, mut arena: Locked<'_>) -> Result<Option<Attempt>> {
        let placed = arena.place_anywhere(self.slow.pin.stream_ref, self.slow.record)?;
        placed.inspect(|&address| self.slow.admit(&mut arena, address));
        #[cfg(debug_assertions)]
        arena.check_if_small();
        Ok(placed.map(Ok))
    }
}
