//! lazyfree's own strategy: pages from the driver, shared out among the arenas' heaps.
//!
//! Growth and trimming *plan* under the ledger, *act* with no lock held, and then *commit* under it.

mod canvass;
mod delivery;
mod ladder;
mod layout;
mod mapper;
mod pages;
mod plans;
mod policy;
mod sizing;
mod stock;
mod survey;
mod view;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use canvass::Canvass;
use ladder::Ladder;
pub use layout::{Plot, lay_out};
use mapper::Mapper;
use pages::Pages;
use parking_lot::{Condvar, Mutex, MutexGuard};
use plans::{Plan, Plans};
use policy::History;
use stock::Stock;

use super::{Attempt, Errand, Source};
use crate::arena::Parcel;
use crate::arenas::Arenas;
use crate::device::commons::Cleanup;
use crate::order::{Fences, Parked};
use crate::settings::Settings;
use crate::units::Bytes;
use crate::{Error, PoolEvent, Result};

/// Taken before the registry of streams and before an arena. No warm call needs it.
#[derive(Default)]
struct Ledger {
    pages: Pages,
    stock: Stock,
    plans: Plans,
    history: History,
}

impl Ledger {
    fn put(&mut self, parcel: Parcel) {
        self.stock.put(parcel, &self.pages);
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
    ledger: Mutex<Ledger>,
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
            ledger: Mutex::new(Ledger { pages, ..Ledger::default() }),
            progress: Condvar::new(),
        }
    }

    /// Puts the initial memory in the stock. Nobody else knows of the pool yet.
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
        self.provide(&mut self.ledger.lock(), &[size], Some(sizing::usual_page(&self.settings)))?;
        let (reserved_bytes, duration) = (self.source.reserved(), began.elapsed());
        note(PoolEvent { grown_bytes: size, remapped_bytes: 0, reserved_bytes, duration });
        Ok(())
    }

    /// Puts adjacent ranges of these sizes in the stock of a pool that nobody else knows, and returns their start.
    /// Each is one page, unless pages have a `largest` size. Without remapping there can be only one.
    fn provide(&self, ledger: &mut Ledger, sizes: &[u64], largest: Option<u64>) -> Result<u64> {
        let total = sizes.iter().sum();
        let mut end = loop {
            match ledger.pages.find_addresses(total) {
                Err(least) if self.settings.can_remap => {
                    ledger.pages.add_reservation(self.mapper.reserve(least)?)
                }
                found => break found.unwrap_or(0),
            }
        };
        for &size in sizes {
            let mut growth = match self.settings.can_remap {
                true => ledger.pages.plan_mapping(end, &[], size, largest.unwrap_or(size)),
                false => ledger.pages.plan_segment(size, size, self.settings.ceiling),
            };
            if let Err(error) = self.mapper.grow(&mut growth) {
                ledger.pages.abandon(growth);
                return Err(error.into());
            }
            end = growth.addresses.start + size;
            let parcel = Parcel { ranges: vec![growth.addresses.clone()], fences: Fences::default() };
            self.source
                .set_reserved(self.source.reserved() + ledger.pages.commit(growth, &[], &parcel.fences));
            ledger.put(parcel);
        }
        Ok(end - total)
    }

    pub fn obtain(&self, errand: &Errand<'_>) -> Result<Attempt> {
        Ladder::new(self, errand).climb()
    }

    pub fn retire(&self, arenas: &Arenas) {
        let mut ledger = self.ledger.lock();
        arenas.retire(|parcel| ledger.put(parcel));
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
            let mut ledger = self.ledger.lock();
            let pages = Canvass::new(arenas, &mut ledger).for_cap(excess())?;
            if !pages.is_empty() {
                self.give_back(arenas, ledger, pages)?;
                continue;
            }
            drop(ledger);
            if std::mem::replace(&mut has_awaited, true) || !arenas.has_unknown_work() {
                break;
            }
            arenas.await_unknown_work(false)?;
            park(arenas, arenas.take_released());
        }
        Ok(())
    }

    pub fn trim(&self, arenas: &Arenas) -> Result<u64> {
        let mut ledger = self.ledger.lock();
        let pages = Canvass::new(arenas, &mut ledger).for_trim()?;
        let released = self.give_back(arenas, ledger, pages)?;
        self.ledger.lock().stock.drop_done_fences();
        Ok(released)
    }

    /// Returns pages of the stock to the driver, after the work on them. They stay in the stock during the
    /// wait, where a request may still take them. Gives the bytes.
    fn give_back(
        &self,
        arenas: &Arenas,
        mut ledger: MutexGuard<'_, Ledger>,
        mut pages: Vec<Range<u64>>,
    ) -> Result<u64> {
        let (mark, mut fences) = (ledger.stock.mark(), ledger.stock.fences_over(&pages));
        ledger.pages.retired_fences().for_each(|it| fences.add_all(it));
        MutexGuard::unlocked(&mut ledger, || arenas.order().wait_on_host(&fences))?;

        pages.retain(|page| ledger.stock.has_had(page, mark));
        let mut leaving = 0;
        for page in ledger.stock.take(pages).ranges {
            leaving += ledger.pages.discard(page.start);
            // Reserved addresses stay the pool's, but a segment's may be given to anyone.
            if !self.settings.can_remap {
                arenas.assign(&page, None);
            }
        }
        self.source.set_reserved(self.source.reserved() - leaving);
        let (plan, mut chores) =
            (ledger.plans.begin(Plan { leaving, ..Plan::default() }), ledger.pages.take_chores());
        let outcome = MutexGuard::unlocked(&mut ledger, || self.mapper.sweep(&mut chores));
        ledger.pages.put_chores(chores);
        self.end(&mut ledger, plan);
        Ok(outcome.map(|()| leaving)?)
    }

    fn end(&self, ledger: &mut Ledger, plan: Plan) {
        ledger.plans.end(plan);
        self.progress.notify_all();
    }

    pub fn pages(&self) -> Vec<Range<u64>> {
        self.ledger.lock().pages.within(0..u64::MAX).collect()
    }

    pub fn close(&self) -> Cleanup {
        let (mut chores, mut reservations) = std::mem::take(&mut *self.ledger.lock()).pages.dismantle();
        let mapper = self.mapper.clone();
        Box::new(move || mapper.close(&mut chores, &mut reservations))
    }

    /// Panics unless the heaps and the stock hold exactly the mapped pages, which it returns.
    #[cfg(test)]
    pub fn check(&self, arenas: &Arenas) -> Vec<Range<u64>> {
        use crate::placement::{Class, Runs, bytes_in};

        let ledger = self.ledger.lock();
        assert!(!ledger.plans.any(|_| true) && !ledger.plans.any_starving());
        let mut held = ledger.stock.check();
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
        let pages: Vec<_> = ledger.pages.within(0..u64::MAX).collect();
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
