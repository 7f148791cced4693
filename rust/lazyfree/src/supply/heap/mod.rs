//! lazyfree's own strategy: pages from the driver, shared out among the arenas' heaps.
//!
//! Growth and trimming *plan* under the shared state's lock, *act* with no lock held, and then *commit* under it.

mod free_list;
mod grower;
mod idle_map;
mod ladder;
mod layout;
mod mapper;
mod pages;
mod plans;
mod policy;
mod sizing;
mod stealer;
mod view;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use free_list::SharedFreeList;
use ladder::Ladder;
pub use layout::{Plot, lay_out};
use mapper::Mapper;
use pages::Pages;
use parking_lot::{Condvar, Mutex, MutexGuard};
use plans::{Plan, Plans};
use policy::History;
use stealer::Stealer;

use super::{Attempt, SlowRequest, Source};
use crate::arena::FreeRanges;
use crate::arenas::Arenas;
use crate::device::device_shared::Cleanup;
use crate::order::{Fences, Parked};
use crate::settings::Settings;
use crate::units::Bytes;
use crate::{Error, PoolEvent, Result};

/// Taken before the registry of streams and before an arena. No warm call needs it.
#[derive(Default)]
struct SharedState {
    pages: Pages,
    free_list: SharedFreeList,
    plans: Plans,
    history: History,
}

impl SharedState {
    fn put(&mut self, free_ranges: FreeRanges) {
        self.free_list.put(free_ranges, &self.pages);
    }
}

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
    mapper: Mapper,
    shared: Mutex<SharedState>,
    /// Rings when a plan ends, or a request stops starving.
    progress: Condvar,
}

impl HeapSupply {
    pub fn new(settings: &Settings, source: &Arc<Source>) -> Self {
        let pages = Pages::new(settings.can_remap, sizing::ample_page(settings));
        Self {
            settings: settings.clone(),
            source: Arc::clone(source),
            mapper: Mapper::new(settings, source),
            shared: Mutex::new(SharedState { pages, ..SharedState::default() }),
            progress: Condvar::new(),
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
        self.provide(&mut self.shared.lock(), &[size], Some(sizing::usual_page(&self.settings)))?;
        let (reserved_bytes, duration) = (self.source.reserved(), began.elapsed());
        note(PoolEvent { grown_bytes: size, remapped_bytes: 0, reserved_bytes, duration });
        Ok(())
    }

    /// Puts adjacent ranges of these sizes in the shared free list of a pool that nobody else knows, and
    /// returns their start. Each is one page, unless pages have a `largest` size.
    /// Without remapping there can be only one.
    fn provide(&self, shared: &mut SharedState, sizes: &[u64], largest: Option<u64>) -> Result<u64> {
        let total = sizes.iter().sum();
        let mut end = loop {
            match shared.pages.find_addresses(total) {
                Err(least) if self.settings.can_remap => {
                    shared.pages.add_reservation(self.mapper.reserve(least)?)
                }
                found => break found.unwrap_or(0),
            }
        };
        for &size in sizes {
            let mut growth = match self.settings.can_remap {
                true => shared.pages.plan_mapping(end, &[], size, largest.unwrap_or(size)),
                false => shared.pages.plan_segment(size, size, self.settings.ceiling),
            };
            if let Err(error) = self.mapper.grow(&mut growth) {
                shared.pages.abandon(growth);
                return Err(error.into());
            }
            end = growth.addresses.start + size;
            let free_ranges =
                FreeRanges { ranges: vec![growth.addresses.clone()], fences: Fences::default() };
            self.source
                .set_reserved(self.source.reserved() + shared.pages.commit(growth, &[], &free_ranges.fences));
            shared.put(free_ranges);
        }
        Ok(end - total)
    }

    pub fn obtain(&self, request: &SlowRequest<'_>) -> Result<Attempt> {
        Ladder::new(self, request).climb()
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
        self.shared.lock().free_list.drop_done_fences();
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
        let (mark, mut fences) = (shared.free_list.mark(), shared.free_list.fences_over(&pages));
        shared.pages.retired_fences().for_each(|it| fences.add_all(it));
        MutexGuard::unlocked(&mut shared, || arenas.order().wait_on_host(&fences))?;

        pages.retain(|page| shared.free_list.has_had(page, mark));
        let mut leaving = 0;
        for page in shared.free_list.take(pages).ranges {
            leaving += shared.pages.discard(page.start);
            // Reserved addresses stay the pool's, but a segment's may be given to anyone.
            if !self.settings.can_remap {
                arenas.assign(&page, None);
            }
        }
        self.source.set_reserved(self.source.reserved() - leaving);
        let (plan, mut unmaps) =
            (shared.plans.begin(Plan { leaving, ..Plan::default() }), shared.pages.take_unmaps());
        let outcome = MutexGuard::unlocked(&mut shared, || self.mapper.sweep(&mut unmaps));
        shared.pages.put_unmaps(unmaps);
        self.end(&mut shared, plan);
        Ok(outcome.map(|()| leaving)?)
    }

    fn end(&self, shared: &mut SharedState, plan: Plan) {
        shared.plans.end(plan);
        self.progress.notify_all();
    }

    pub fn pages(&self) -> Vec<Range<u64>> {
        self.shared.lock().pages.within(0..u64::MAX).collect()
    }

    pub fn close(&self) -> Cleanup {
        let (mut unmaps, mut reservations) = std::mem::take(&mut *self.shared.lock()).pages.dismantle();
        let mapper = self.mapper.clone();
        Box::new(move || mapper.close(&mut unmaps, &mut reservations))
    }

    /// Panics unless the heaps and the shared free list hold exactly the mapped pages, which it returns.
    #[cfg(test)]
    pub fn check(&self, arenas: &Arenas) -> Vec<Range<u64>> {
        use crate::placement::{Class, Runs, bytes_in};

        let shared = self.shared.lock();
        assert!(!shared.plans.any(|_| true) && !shared.plans.any_starving());
        let mut held = shared.free_list.check();
        for arena in arenas.each() {
            for class in Class::BOTH {
                for span in arena.blocks().heap(class).spans() {
                    let mut addresses =
                        span.clone().step_by(crate::units::GRANULE as usize).chain([span.end - 1]);
                    assert!(
                        addresses.all(|at| arenas.for_address(at) == Some((arena.arena().index(), class)))
                    );
                    held.push(span);
                }
            }
        }
        let pages: Vec<_> = shared.pages.within(0..u64::MAX).collect();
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
