//! lazyfree's own strategy: pages from the driver, shared out among the arenas' heaps.
//!
//! `plan` decides a request's next step, `execute` carries it out, and `tuning` has every threshold.
//!
//! Growth and trimming plan under the shared state's lock, act with no lock held, and then commit or put everything back.
//! A trim leaves its pages in the free list while it waits for the GPU, and keeps those that were used meanwhile.
//!
//! Streams that take turns with the same memory share it: each of their slow requests moves all idle memory for large blocks
//! to the shared free list, and takes the best fit. Threads that hold each other up in the slow path stop sharing, and grow.

mod backing;
mod execute;
mod free_list;
mod growables;
mod history;
mod idle;
mod idle_history;
mod idle_map;
mod in_flight;
mod layout;
pub mod overflow;
mod overflow_state;
mod pages;
mod plan;
mod resize;
mod shared;
mod steal;
mod swap;
mod tuning;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use backing::{Backing, Mobility};
use execute::Executor;
pub use idle::tick;
use in_flight::Claim;
pub use layout::{Plot, lay_out};
use pages::{Fresh, Purpose};
use parking_lot::{Condvar, Mutex, MutexGuard};
pub use resize::{Resizer, not_growable};
use shared::SharedState;
use steal::Stealer;
pub use swap::{NoRoom, swap};
pub use tuning::RECORDED_FREES;

use super::{Attempt, Location, SlowRequest, Source};
use crate::arena::FreeRanges;
use crate::arenas::Arenas;
use crate::device::DriverResult;
use crate::device::device_shared::Cleanup;
use crate::order::Parked;
use crate::settings::Settings;
use crate::units::{Bytes, GRANULE};
use crate::{Error, PoolEvent, Result};

const ALL_ADDRESSES: Range<u64> = 0..u64::MAX;

pub struct HeapSupply {
    settings: Settings,
    source: Arc<Source>,
    backing: Arc<dyn Backing>,
    shared: Mutex<SharedState>,
    /// Rings when a claim ends, a request stops starving, or a call lets go of a growable buffer.
    progress: Condvar,
    /// Each request in the slow path has a reference.
    visitors: Arc<()>,
}

impl HeapSupply {
    pub fn new(settings: &Settings, source: &Arc<Source>) -> Self {
        Self {
            settings: settings.clone(),
            source: Arc::clone(source),
            backing: backing::for_settings(settings, source),
            shared: Mutex::default(),
            progress: Condvar::new(),
            visitors: Arc::default(),
        }
    }

    /// Puts the initial memory in the shared free list. Nobody else knows of the pool yet.
    pub fn start(&self, note: &dyn Fn(PoolEvent)) -> Result<()> {
        let (size, began) = (self.settings.initial, Instant::now());
        if size == 0 {
            return Ok(());
        }
        if size > self.source.room()? && !self.source.grants(size, Location::Device)? {
            let (size, free) = (Bytes(size), Bytes(self.source.device().memory(self.settings.kind)?.free));
            return Err(Error::InvalidArgument(format!(
                "the initial size, {size}, does not fit beside the headroom in the {free} that are free"
            )));
        }
        self.provide(&mut self.shared.lock(), &[size], Some(tuning::usual_page(&self.settings)))?;
        let (reserved_bytes, duration) = (self.source.reserved(), began.elapsed());
        note(PoolEvent { grown_bytes: size, remapped_bytes: 0, reserved_bytes, duration });
        Ok(())
    }

    /// Puts adjacent ranges of these sizes in the shared free list of a pool that nobody else knows, and
    /// returns their start. Each is one page, unless pages have a `largest` size.
    /// Of segments there can be only one.
    fn provide(&self, shared: &mut SharedState, sizes: &[u64], largest: Option<u64>) -> Result<u64> {
        let (total, mut start) = (sizes.iter().sum(), None);
        while self.backing.mobility() != Mobility::ExchangeSegments && start.is_none() {
            match shared.pages().find_addresses(Purpose::Heaps, total) {
                Ok(found) => start = Some(found),
                Err(least) => shared.add_reservation(Purpose::Heaps, self.reserve(least)?),
            }
        }
        let mut end = 0;
        for &bytes in sizes {
            let most_cost = (bytes + GRANULE).min(self.settings.ceiling);
            let fresh =
                Fresh { most_cost, ..Fresh::exactly(bytes, largest.unwrap_or(bytes), Location::Device) };
            let mut growth = shared.prepare(start, &[], fresh);
            if let Err(error) = self.backing.grow(&mut growth) {
                shared.abandon(growth);
                return Err(error.into());
            }
            let range = growth.addresses.clone();
            end = range.start + bytes;
            start = start.map(|_| end);
            shared.commit(growth);
            self.count(shared);
            shared.put(FreeRanges { ranges: vec![range], ..FreeRanges::default() });
        }
        shared.set_frontier(end);
        Ok(end - total)
    }

    /// Reserves at least so many addresses for the heaps.
    fn reserve(&self, least: u64) -> DriverResult<Range<u64>> {
        self.backing.reserve(least, tuning::reservation(self.settings.ceiling))
    }

    /// Follows a change to the pages.
    fn count(&self, shared: &SharedState) {
        self.source.set_bytes(shared.pages().costs());
    }

    /// Gives freed blocks to their arenas, and detached ones to the shared state. The caller holds no lock.
    pub fn park(&self, arenas: &Arenas, blocks: impl IntoIterator<Item = Parked>) {
        for block in blocks {
            if block.home == Parked::DETACHED {
                self.shared.lock().take_back(block);
            } else if let Ok(mut arena) = arenas.lock(block.home) {
                arena.park(block);
            }
        }
    }

    pub fn obtain(&self, request: &SlowRequest<'_>) -> Result<Attempt> {
        // Only the surplus has kept such a request from the arena's own memory.
        if idle::give_up_surplus(self, request) {
            let mut arena = request.pin.lock();
            if let Some(address) = arena.place(request.pin.stream_ref, request.record)? {
                request.admit(&mut arena, address);
                return Ok(Ok(address));
            }
        }
        let visitor = Arc::clone(&self.visitors);
        Executor::new(self, request).run(Arc::strong_count(&visitor) > 2)
    }

    pub fn retire(&self, arenas: &Arenas) {
        let mut shared = self.shared.lock();
        arenas.retire(|free_ranges| shared.put(free_ranges));
    }

    /// Follows a free. The caller holds no lock.
    pub fn enforce_cap(&self, arenas: &Arenas) {
        if let Some(Err(error)) = self.settings.max_idle.map(|cap| self.shrink_to(arenas, cap)) {
            crate::repeats::warn(
                self.settings.name.as_str(),
                "idle cap",
                format_args!("could not get under the cap on idle memory: {error}"),
            );
        }
    }

    fn shrink_to(&self, arenas: &Arenas, cap: u64) -> Result<()> {
        let excess = || {
            self.source.held().saturating_sub(arenas.live_bytes() + arenas.graph_bytes()).saturating_sub(cap)
        };
        let mut has_awaited = false;
        // A second round is for what other threads have done meanwhile.
        while excess() > 0 {
            let Ok(_open) = arenas.keep_open() else { break };
            let mut shared = self.shared.lock();
            let pages = Stealer::new(arenas, &mut shared).for_cap(excess())?;
            if !pages.is_empty() {
                self.give_back(arenas, shared, pages, ALL_ADDRESSES)?;
                continue;
            }
            drop(shared);
            if std::mem::replace(&mut has_awaited, true) || !arenas.has_unknown_work() {
                break;
            }
            arenas.await_unknown_work(false)?;
            self.park(arenas, arenas.take_released());
        }
        Ok(())
    }

    pub fn trim(&self, arenas: &Arenas) -> Result<u64> {
        let mut shared = self.shared.lock();
        let pages = Stealer::new(arenas, &mut shared).for_trim()?;
        let released = self.give_back(arenas, shared, pages, ALL_ADDRESSES)?;
        overflow::give_back_all(self, arenas)?;
        let mut shared = self.shared.lock();
        shared.poll();
        if shared.pages().has_unreserved() {
            self.release(arenas, shared, Vec::new())?;
        }
        Ok(released)
    }

    /// Returns idle pages to the driver, after the work on them and on the retired mappings `among` some addresses. They
    /// stay in their list during the wait, where a request may still take them. Gives the bytes that left the device.
    fn give_back(
        &self,
        arenas: &Arenas,
        mut shared: MutexGuard<'_, SharedState>,
        mut pages: Vec<Range<u64>>,
        among: Range<u64>,
    ) -> Result<u64> {
        let (marks, mut fences) =
            ([shared.free_list().mark(), shared.host_list().mark()], shared.fences_over(&pages));
        shared.pages().retired_fences(among).for_each(|it| fences.add_all(it));
        MutexGuard::unlocked(&mut shared, || arenas.order().wait_on_host(&fences))?;

        // Meanwhile a page may have gone, and another of any size taken its address.
        let is_same = |page: &Range<u64>| shared.pages().within(page.clone()).next().as_ref() == Some(page);
        let is_idle = |page: &Range<u64>| {
            shared.free_list().has(page, marks[0]) || shared.host_list().has(page, marks[1])
        };
        pages.retain(|page| is_same(page) && is_idle(page));
        self.release(arenas, shared, pages)
    }

    /// Returns idle pages whose work has finished to the driver. Gives the bytes that left the device.
    fn release(
        &self,
        arenas: &Arenas,
        mut shared: MutexGuard<'_, SharedState>,
        pages: Vec<Range<u64>>,
    ) -> Result<u64> {
        // A segment's addresses may be given to anyone.
        pages
            .iter()
            .filter(|it| shared.pages().purpose(it.start).is_none())
            .for_each(|it| arenas.assign(it, None));
        let (reserved, on_device) = (self.source.reserved(), self.source.bytes_at(Location::Device));
        let mut unmaps = shared.discard(pages);
        self.count(&shared);
        let released = on_device - self.source.bytes_at(Location::Device);
        let claim = Claim { leaving: reserved - self.source.reserved(), ..Claim::default() };
        let outcome = self.unlocked(&mut shared, claim, || self.backing.sweep(&mut unmaps));
        shared.put_unmaps(unmaps);
        Ok(outcome.map(|()| released)?)
    }

    /// Does some work without the lock, under a claim that other requests can see.
    fn unlocked<T>(
        &self,
        shared: &mut MutexGuard<'_, SharedState>,
        claim: Claim,
        work: impl FnOnce() -> T,
    ) -> T {
        let claim = shared.begin(claim);
        let outcome = MutexGuard::unlocked(shared, work);
        shared.end(claim);
        self.progress.notify_all();
        outcome
    }

    /// Lets a step of another thread end.
    fn await_change(&self, shared: &mut MutexGuard<'_, SharedState>) {
        let changes = shared.in_flight().changes();
        self.progress.wait_while(shared, |it| it.in_flight().changes() == changes);
    }

    /// Those that count in the limit.
    pub fn pages(&self) -> Vec<Range<u64>> {
        let shared = self.shared.lock();
        shared.pages().within(ALL_ADDRESSES).filter(|page| !shared.pages().is_overflow(page.start)).collect()
    }

    /// For each growable buffer, the pages that no other request can have.
    pub fn growables(&self) -> Vec<Range<u64>> {
        self.shared.lock().growables().kept().collect()
    }

    /// Makes the pages usable again that a failed swap could not put back.
    pub fn repair(&self) -> DriverResult<()> {
        self.backing.repair()
    }

    /// Follows a free or an allocation. The caller holds no lock.
    pub fn shrink_overflow(&self, arenas: &Arenas) {
        if self.source.bytes_at(Location::Overflow) > 0
            && let Ok(_open) = arenas.keep_open()
            && let Err(error) = overflow::give_back_finished(self, arenas, || Ok(()))
        {
            log::debug!("{}: idle host pages stay for now: {error}", self.settings.name);
        }
    }

    pub fn close(&self) -> Cleanup {
        let (mut unmaps, backing) = (self.shared.lock().dismantle(), Arc::clone(&self.backing));
        Box::new(move || backing.sweep(&mut unmaps))
    }

    /// Panics unless heaps, growable buffers and the shared free list hold exactly the pages that count in the limit, which
    /// it returns.
    #[cfg(test)]
    pub fn check(&self, arenas: &Arenas) -> Vec<Range<u64>> {
        use crate::placement::Class;
        use crate::runs::{Runs, bytes_in};

        let shared = self.shared.lock();
        assert!(!shared.in_flight().any(|_| true) && !shared.in_flight().any_starving());
        let mut held = shared.free_list().check();
        for arena in arenas.each() {
            for class in Class::BOTH {
                for span in arena.blocks().heap(class).spans() {
                    let mut addresses = span.clone().step_by(GRANULE as usize).chain([span.end - 1]);
                    assert!(
                        addresses.all(|at| arenas.for_address(at) == Some((arena.arena().index(), class)))
                    );
                    held.push(span);
                }
            }
        }
        let counts = |page: &Range<u64>| !shared.pages().is_overflow(page.start);
        held.extend(shared.growables().kept().flat_map(|kept| shared.pages().within(kept)).filter(counts));
        assert!(!shared.host_list().check().iter().any(counts));
        assert!(self.source.bytes_at(Location::Overflow) <= self.settings.overflow);
        let pages: Vec<_> = shared.pages().within(ALL_ADDRESSES).filter(counts).collect();
        let mut unaccounted = Runs::default();
        pages.iter().for_each(|page| unaccounted.insert(page.clone(), 0));
        held.iter().for_each(|range| unaccounted.remove(range));
        assert_eq!(unaccounted.at_least(0).next(), None, "a mapped range is in no heap");
        assert!(
            bytes_in(&pages) <= self.source.reserved() && self.source.reserved() <= self.settings.ceiling
        );
        pages
    }
}
