//! The idle memory of the shared free list and of one arena, seen as one, so that the arena gives up no more than
//! is needed.

use std::ops::Range;

use super::free_list::{SharedFreeList, Usable, portion_of, up_to};
use super::pages::Pages;
use crate::arena::Locked;
use crate::device::DriverResult;
use crate::placement::{Class, Cut, NodeId, Runs};
use crate::units::{GRANULE, round_down};

pub struct IdleMap<'a> {
    arena: Locked<'a>,
    /// For each class, what the arena could give, in order of address.
    own: [Vec<(NodeId, Range<u64>)>; 2],
    runs: Runs,
}

impl<'a> IdleMap<'a> {
    /// The arena's own memory is left out if the work on it cannot be waited for.
    pub fn of(mut arena: Locked<'a>, free_list: &SharedFreeList, pages: &Pages) -> DriverResult<Self> {
        let mut own = Class::BOTH.map(|class| arena.blocks().heap(class).parts(Cut::Granules, class.grain()));
        if own.iter().any(|parts| !parts.is_empty()) && arena.fences_for_others()?.is_none() {
            own = Default::default();
        }
        let parts = || own.iter().flatten().map(|(_, range)| range.clone());
        let neighbours =
            parts().flat_map(|range| [range.start - 1, range.end]).filter_map(|at| free_list.run_at(at));
        let mut runs = Runs::default();
        for range in free_list.long_runs().chain(neighbours.map(|run| run.range.clone())).chain(parts()) {
            if runs.at(range.start).is_none() {
                runs.insert(range.clone(), pages.origin(range.start));
            }
        }
        Ok(Self { arena, own, runs })
    }

    /// A portion of the shortest idle range that has one, whichever heaps it is in.
    pub fn best_fit(
        &self,
        free_list: &SharedFreeList,
        class: Class,
        least: u64,
        most: u64,
        usable: Usable<'_>,
    ) -> Option<Range<u64>> {
        let mut portions = self.runs.at_least(least).filter_map(|run| portion_of(&run, class, least, most));
        portions.find(|range| free_list.allows(range, usable))
    }

    /// Wholly idle pages outside `keep`, until they add up to `wanted`. Short ranges go first, as they
    /// are the least use where they are.
    pub fn idle_pages(
        &self,
        free_list: &SharedFreeList,
        pages: &Pages,
        keep: &Range<u64>,
        wanted: u64,
        usable: Usable<'_>,
    ) -> Vec<Range<u64>> {
        let all = self.runs.at_least(GRANULE).flat_map(|run| pages.within(run).rev());
        let outside = all.filter(|page| keep.is_empty() || page.end <= keep.start || keep.end <= page.start);
        up_to(wanted, outside.filter(|page| free_list.allows(page, usable)))
    }

    /// The wholly idle pages inside a range.
    pub fn idle_within(
        &self,
        free_list: &SharedFreeList,
        pages: &Pages,
        range: Range<u64>,
        usable: Usable<'_>,
    ) -> Vec<Range<u64>> {
        let is_idle =
            |page: &Range<u64>| self.runs.at(page.start).is_some_and(|run| page.end <= run.range.end);
        pages.within(range).filter(|page| is_idle(page) && free_list.allows(page, usable)).collect()
    }

    /// Moves the arena's part of these ranges to the shared free list. Returns whether that has all of them now.
    pub fn gather(
        mut self,
        ranges: &[Range<u64>],
        free_list: &mut SharedFreeList,
        pages: &Pages,
    ) -> DriverResult<bool> {
        for (class, own) in Class::BOTH.into_iter().zip(&self.own) {
            let grain = class.grain();
            let cuts = ranges.iter().flat_map(|range| {
                let range = round_down(range.start, grain)..range.end.next_multiple_of(grain);
                let from_first = &own[own.partition_point(|(_, part)| part.end <= range.start)..];
                let overlapping = from_first.iter().take_while(move |(_, part)| part.start < range.end);
                overlapping
                    .map(move |(node, part)| (*node, part.start.max(range.start)..part.end.min(range.end)))
            });
            let Some(free_ranges) = self.arena.donate(class, cuts.collect())? else {
                return Ok(false);
            };
            free_list.put(free_ranges, pages);
        }
        Ok(true)
    }
}
