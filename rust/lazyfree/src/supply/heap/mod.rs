//! lazyfree's own strategy: pages from the driver, shared out among the arenas' heaps.
//!
//! `plan` decides a request's next step, `execute` carries it out, and `tuning` has every threshold.

mod backing;
mod execute;
mod free_list;
mod history;
mod idle;
mod idle_map;
mod in_flight;
mod layout;
mod pages;
mod plan;
mod shared;
mod steal;
mod tuning;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use backing::{Backing, Mobility};
use execute::Executor;
pub use idle::tick;
use in_flight::Claim;
pub use layout::{Plot, lay_out};
use pages::Fresh;
use parking_lot::{Condvar, Mutex, MutexGuard};
use shared::SharedState;
use steal::Stealer;
pub use tuning::RECORDED_FREES;

use super::{Attempt, SlowRequest, Source};
use crate::arena::FreeRanges;
use crate::arenas::Arenas;
use crate::device::device_shared::Cleanup;
use crate::order::Parked;
use crate::settings::Settings;
use crate::units::{Bytes, GRANULE};
use crate::{Error, PoolEvent, Result};

/// Gives freed blocks to their arenas. The caller holds no lock.
pub fn park(arenas: &Arenas, blocks: impl IntoIterator<Item = Parked>) {
    for block in blocks {
        if let Ok(mut arena) = arenas.lock(block.home) {
            arena.park(block);
        }
    }
}

pub struct HeapSupply {
    settings: Settings,
    source: Arc<Source>,
    backing: Arc<dyn Backing>,
    shared: Mutex<SharedState>,
    /// Rings when a claim ends, or a request stops starving.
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
        if size > self.source.room()? && !self.source.grants(size)? {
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
            match shared.pages().find_addresses(total) {
                Ok(found) => start = Some(found),
                Err(least) => shared.add_reservation(self.backing.reserve(least)?),
            }
        }
        let mut end = 0;
        for &bytes in sizes {
            let most_cost = (bytes + GRANULE).min(self.settings.ceiling);
            let fresh = Fresh { bytes, least: bytes, most_cost, page: largest.unwrap_or(bytes) };
            let mut growth = shared.prepare(start, &[], fresh);
            if let Err(error) = self.backing.grow(&mut growth) {
                shared.abandon(growth);
                return Err(error.into());
            }
            let range = growth.addresses.clone();
            end = range.start + bytes;
            start = start.map(|_| end);
            self.source.set_reserved(self.source.reserved() + shared.commit(growth, &FreeRanges::default()));
            shared.put(FreeRanges { ranges: vec![range], ..FreeRanges::default() });
        }
        shared.set_frontier(end);
        Ok(end - total)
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
            self.source
                .reserved()
                .saturating_sub(arenas.live_bytes() + arenas.graph_bytes())
                .saturating_sub(cap)
        };
        let mut has_awaited = false;
        // A second round is for what other threads have done meanwhile.
        while excess() > 0 {
            let Ok(_open) = arenas.keep_open() else { break };
            let mut shared = self.shared.lock();
            let pages = Stealer::new(arenas, &mut shared).for_cap(excess())?;
            if !pages.is_empty() {
                self.give_back(arenas, shared, pages)?;
                continue;
            }
            drop(shared);
            if std::mem::replace(&mut has_awaited, true) || !arenas.has_unknown_work() {
                break;
            }
            arenas.await_unknown_work(false)?;
            park(arenas, arenas.take_released());
        }
        Ok(())
    }

    pub fn trim(&self, arenas: &Arenas) -> Result<u64> {
        let mut shared = self.shared.lock();
        let pages = Stealer::new(arenas, &mut shared).for_trim()?;
        let released = self.give_back(arenas, shared, pages)?;
        self.shared.lock().poll();
        Ok(released)
    }

    /// Returns pages of the shared free list to the driver, after the work on them. They stay in the
    /// list during the wait, where a request may still take them. Gives the bytes.
    fn give_back(
        &self,
        arenas: &Arenas,
        mut shared: MutexGuard<'_, SharedState>,
        mut pages: Vec<Range<u64>>,
    ) -> Result<u64> {
        let (mark, mut fences) = (shared.free_list().mark(), shared.free_list().fences_over(&pages));
        shared.pages().retired_fences().for_each(|it| fences.add_all(it));
        MutexGuard::unlocked(&mut shared, || arenas.order().wait_on_host(&fences))?;

        // Meanwhile a page may have gone, and another of any size taken its address.
        let is_same = |page: &Range<u64>| shared.pages().within(page.clone()).next().as_ref() == Some(page);
        pages.retain(|page| is_same(page) && shared.free_list().has(page, mark));
        self.release(arenas, shared, pages)
    }

    /// Returns pages of the shared free list whose work has finished to the driver. Gives the bytes.
    fn release(
        &self,
        arenas: &Arenas,
        mut shared: MutexGuard<'_, SharedState>,
        pages: Vec<Range<u64>>,
    ) -> Result<u64> {
        // A segment's addresses may be given to anyone.
        pages
            .iter()
            .filter(|it| !shared.pages().is_reserved(it.start))
            .for_each(|it| arenas.assign(it, None));
        let (leaving, mut unmaps) = shared.discard(pages);
        self.source.set_reserved(self.source.reserved() - leaving);
        let claim = Claim { leaving, ..Claim::default() };
        let outcome = self.unlocked(&mut shared, claim, || self.backing.sweep(&mut unmaps));
        shared.put_unmaps(unmaps);
        Ok(outcome.map(|()| leaving)?)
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

    pub fn pages(&self) -> Vec<Range<u64>> {
        self.shared.lock().pages().within(0..u64::MAX).collect()
    }

    pub fn close(&self) -> Cleanup {
        let (mut unmaps, mut reservations) = self.shared.lock().dismantle();
        let backing = Arc::clone(&self.backing);
        Box::new(move || backing.close(&mut unmaps, &mut reservations))
    }

    /// Panics unless the heaps and the shared free list hold exactly the mapped pages, which it returns.
    #[cfg(test)]
    pub fn check(&self, arenas: &Arenas) -> Vec<Range<u64>> {
        use crate::placement::{Class, Runs, bytes_in};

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
        let pages: Vec<_> = shared.pages().within(0..u64::MAX).collect();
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
