//! Bringing the arenas' idle memory into the shared free list, one arena at a time.

use std::ops::Range;

use super::SharedState;
use super::policy::Pressure;
use crate::Result;
use crate::arena::{FreeRanges, List, Locked, RECLAIMED_AT_ONCE, Reach};
use crate::arenas::Arenas;
use crate::device::DriverResult;
use crate::placement::{Class, Cut, bytes_in};
use crate::units::SLIVER;

/// A large request first looks at this many other streams for a range that fits.
const NEIGHBOURS: usize = 4;

/// Short of the last resort, a request gives up on a list after this many arenas that have to stay on it.
const PATIENCE: usize = 8;

pub struct Stealer<'a> {
    arenas: &'a Arenas,
    shared: &'a mut SharedState,
}

impl<'a> Stealer<'a> {
    pub(super) fn new(arenas: &'a Arenas, shared: &'a mut SharedState) -> Self {
        Self { arenas, shared }
    }

    /// Takes what a cut gives of one heap. Returns false if the work on it cannot be waited for now.
    fn collect(&mut self, arena: &mut Locked<'_>, class: Class, cut: Cut) -> DriverResult<bool> {
        let parts = arena.blocks().heap(class).parts(cut, class.grain());
        Ok(arena.donate(class, parts)?.map(|free_ranges| self.shared.put(free_ranges)).is_some())
    }

    fn collect_granules(&mut self, arena: &mut Locked<'_>) -> DriverResult<bool> {
        Ok(self.collect(arena, Class::Small, Cut::Granules)?
            & self.collect(arena, Class::Large, Cut::Granules)?)
    }

    /// Visits the next arena on a list, which stays there unless `visit` returns true.
    fn visit_next(
        &mut self,
        list: List,
        visit: impl FnOnce(&mut Self, &mut Locked<'_>) -> DriverResult<bool>,
    ) -> DriverResult<bool> {
        let Some(mut arena) = self.arenas.next_on(list) else { return Ok(true) };
        let done = visit(self, &mut arena);
        if done != Ok(true) {
            arena.enlist(list);
        }
        done
    }

    /// One range of `least` to `most` bytes for large blocks, if one of a few other streams has it.
    pub fn borrow(&mut self, asker: usize, least: u64, most: u64) -> DriverResult<Option<FreeRanges>> {
        let mut found = None;
        for _ in 0..self.arenas.listed(List::Large).min(NEIGHBOURS) {
            self.visit_next(List::Large, |_, arena| {
                if arena.arena().index() != asker
                    && let Some(part) = arena.blocks().heap(Class::Large).granules_for(least, most)
                {
                    found = arena.donate(Class::Large, vec![part])?;
                    found.is_some().then(|| arena.note_robbed());
                }
                Ok(!arena.blocks().heap(Class::Large).may_have_granules())
            })?;
            if found.is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// Brings in the idle memory of other streams, until `find` has what it wants.
    pub fn until<T>(
        &mut self,
        (asker, size): (usize, u64),
        (pressure, reach): (Pressure, Reach),
        find: impl Fn(&SharedState) -> Option<T>,
    ) -> DriverResult<Option<T>> {
        let (full, class) = (pressure == Pressure::Full, Class::of(size));
        let lists: &[List] = match class {
            Class::Small => &[List::Small, List::Parked, List::Small, List::Holes, List::Large],
            Class::Large => &[List::Large, List::Parked, List::Large, List::Small],
        };
        // A second round is for what other threads have freed during the first.
        for &list in lists.iter().cycle().take(lists.len() * if full { 2 } else { 1 }) {
            let mut stayed = 0;
            for _ in 0..self.arenas.listed(list) {
                let done = self.visit_next(list, |it, arena| match list {
                    _ if arena.arena().index() == asker => Ok(false),
                    List::Parked => {
                        arena.reclaim(reach, |_, number, _| !full && number >= RECLAIMED_AT_ONCE)?;
                        Ok(!arena.has_parked())
                    }
                    List::Small => {
                        arena.drain_cache();
                        if arena.blocks().heap(Class::Small).has_holes(SLIVER) {
                            arena.enlist(List::Holes);
                        }
                        // A large request has a use for the ends of spans only if they add up to pages.
                        let fine = class == Class::Small || arena.blocks().is_sparse();
                        it.collect(arena, Class::Small, if fine { Cut::Fine } else { Cut::Granules })
                    }
                    List::Holes => {
                        let holes = arena
                            .blocks()
                            .heap(Class::Small)
                            .holes_for(size.next_multiple_of(SLIVER), SLIVER);
                        it.shared.put(arena.donate(Class::Small, holes)?.unwrap_or_default());
                        Ok(!arena.blocks().heap(Class::Small).has_holes(SLIVER))
                    }
                    _ => {
                        arena.note_robbed();
                        it.collect(arena, Class::Large, Cut::Granules)
                    }
                })?;
                if let Some(found) = find(self.shared) {
                    return Ok(Some(found));
                }
                stayed += usize::from(!done);
                if stayed == PATIENCE && !full {
                    break;
                }
            }
        }
        Ok(None)
    }

    fn idle_pages(&mut self, wanted: u64) -> Vec<Range<u64>> {
        self.shared.free_list.idle_pages(&self.shared.pages, wanted, &|_| true)
    }

    /// Every page that is wholly idle.
    pub fn for_trim(&mut self) -> Result<Vec<Range<u64>>> {
        for mut arena in self.arenas.each() {
            arena.reclaim(Reach::All, |_, _, _| false)?;
            self.collect_granules(&mut arena)?;
        }
        Ok(self.idle_pages(u64::MAX))
    }

    /// Wholly idle pages that add up to `wanted`, or all there are. Quarantine is the last to give way.
    pub fn for_cap(&mut self, wanted: u64) -> Result<Vec<Range<u64>>> {
        for (list, reach) in [(List::Capped, Reach::Pending), (List::Parked, Reach::All)] {
            let mut visits = self.arenas.listed(list);
            while visits > 0 && bytes_in(&self.idle_pages(wanted)) < wanted {
                visits -= 1;
                self.visit_next(list, |it, arena| {
                    let before = arena.blocks().in_use();
                    arena.reclaim(reach, |_, _, bytes| reach == Reach::All && bytes >= wanted)?;
                    let reached = !arena.blocks().is_loosened() || it.collect_granules(arena)?;
                    if reached {
                        arena.clear_loosened();
                    }
                    let has_more = list == List::Parked && arena.has_parked();
                    visits += usize::from(has_more && arena.blocks().in_use() < before);
                    Ok(reached && !has_more)
                })?;
            }
        }
        Ok(self.idle_pages(wanted))
    }
}
