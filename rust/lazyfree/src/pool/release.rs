//! Giving memory back to the driver: on request, and above the cap on idle bytes.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::arena::{Arena, Unpark};
use super::blocks::Class;
use super::survey::Survey;
use super::{Ledger, Pool, Strategy};
use crate::Result;
use crate::device::{DriverResult, Fence};
use crate::units::{Bytes, GRANULE};

impl Pool {
    /// Returns every wholly idle page to the driver, after the work queued on it. Gives the bytes.
    pub fn trim(&self) -> Result<u64> {
        let mut ledger = self.open_ledger()?;
        self.commons().clean_up();
        self.shrink(&mut ledger, u64::MAX, Unpark::All)
    }

    fn shrink(&self, ledger: &mut Ledger, wanted: u64, which: Unpark) -> Result<u64> {
        let before = self.totals.reserved();
        if self.settings.strategy == Strategy::Pool {
            self.release_idle_pages(ledger, wanted, which)?;
        } else {
            self.trim_directly(ledger, None)?;
        }
        let released = before.saturating_sub(self.totals.reserved());
        log::debug!("returned {} to the driver", Bytes(released));
        Ok(released)
    }

    fn release_idle_pages(&self, ledger: &mut Ledger, wanted: u64, which: Unpark) -> Result<()> {
        let no_captures = !self.commons().any_capture();
        // Freeing a segment may wait for the whole device.
        if !no_captures && !ledger.pages.can_remap {
            return Ok(());
        }
        let mut guards: Vec<_> = self.each_arena().collect();
        let mut arenas: Vec<_> = guards.iter_mut().map(|guard| &mut **guard).collect();
        self.gather(&mut arenas, which)?;
        let survey = Survey::of(self, arenas, &Class::BOTH, no_captures)?;
        let idle = survey.idle_pages(&ledger.pages, &(0..0), wanted);
        let fences = survey.take(self, &idle)?;
        drop(guards);
        // No arena is locked during the wait, so warm calls go on.
        let waited = fences.iter().chain(&ledger.pages.retired_fences()).try_for_each(Fence::wait_on_host);
        if let Err(error) = waited {
            self.adopt(ledger, &mut self.lock(0), Class::Large, &idle, fences);
            return Err(error.into());
        }
        Ok(self.discard(ledger, &idle)?)
    }

    /// Returns pages that no heap has any more, after `fences`. If the wait fails, `arena` gets them.
    pub(super) fn give_back(
        &self,
        ledger: &mut Ledger,
        arena: &mut Arena,
        pages: &[Range<u64>],
        fences: Vec<Fence>,
    ) -> DriverResult<()> {
        match fences.iter().try_for_each(Fence::wait_on_host) {
            Ok(()) => self.discard(ledger, pages),
            Err(error) => {
                self.adopt(ledger, arena, Class::Large, pages, fences);
                Err(error)
            }
        }
    }

    fn discard(&self, ledger: &mut Ledger, pages: &[Range<u64>]) -> DriverResult<()> {
        for page in pages {
            ledger.pages.discard(page.start);
            // Reserved addresses stay the pool's, but a segment's may be given to anyone.
            if !ledger.pages.can_remap {
                self.directory.assign(page, None);
            }
        }
        ledger.pages.sweep()
    }

    /// Adds mapped ranges that no heap has to one of an arena's.
    pub(super) fn adopt(
        &self,
        ledger: &Ledger,
        arena: &mut Arena,
        class: Class,
        ranges: &[Range<u64>],
        fences: Vec<Fence>,
    ) {
        for range in ranges {
            self.directory.assign(range, Some(arena.index));
            arena.blocks.heap(class).add(range.clone(), ledger.pages.origin(range.start));
        }
        arena.owe(fences);
    }

    /// Follows a free of `size` bytes. The caller holds no lock.
    pub(super) fn enforce_idle_cap(&self, size: u64) {
        // The driver's pool has the cap as its release threshold, and the eager strategy keeps nothing.
        let Some(cap) = self.settings.max_idle.filter(|_| self.settings.strategy == Strategy::Pool) else {
            return;
        };
        let live = self.totals.live_bytes.fetch_sub(size, Relaxed) - size;
        let idle = || self.totals.reserved().saturating_sub(self.totals.live_bytes.load(Relaxed));
        // Idle memory that shares pages with live blocks cannot go, so do not try at every free.
        let stuck = self.totals.unreleasable_bytes.fetch_min(idle().saturating_sub(size), Relaxed);
        if idle() <= cap || (live > 0 && idle() < stuck.min(idle().saturating_sub(size)) + GRANULE / 2) {
            return;
        }
        let Ok(mut ledger) = self.open_ledger() else { return };
        if let Err(error) = self.shrink(&mut ledger, idle().saturating_sub(cap), Unpark::Pending) {
            log::warn!("could not get under the cap on idle memory: {error}");
        }
        // What a capture keeps back is not stuck for good.
        let is_stuck = idle() > cap && !self.commons().any_capture();
        self.totals.unreleasable_bytes.store(if is_stuck { idle() } else { 0 }, Relaxed);
    }

    /// Follows a change that may let go of memory which was stuck. The caller holds no lock.
    pub(super) fn enforce_idle_cap_afresh(&self) {
        self.totals.unreleasable_bytes.store(0, Relaxed);
        self.enforce_idle_cap(0);
    }
}
