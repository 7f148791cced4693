//! The idle memory of the shared free list and of one arena, seen as one, so that the arena gives up no more than
//! is needed.

use std::ops::Range;

use super::free_list::{Usable, up_to};
use super::shared::SharedState;
use crate::placement::{Blocks, Class, Cut, Runs};
use crate::units::GRANULE;

pub struct IdleMap<'a> {
    shared: &'a SharedState,
    runs: Runs,
}

impl<'a> IdleMap<'a> {
    pub fn of(shared: &'a SharedState, own: Option<&Blocks>, usable: Usable) -> Self {
        let (free_list, mut runs) = (shared.free_list(), Runs::default());
        let heaps = own.into_iter().flat_map(|own| Class::BOTH.map(|class| (own.heap(class), class.grain())));
        let own: Vec<_> = heaps.flat_map(|(heap, grain)| heap.parts(Cut::Granules, grain)).collect();
        let own = || own.iter().map(|(_, range)| range.clone());
        let beside =
            own().flat_map(|it| [it.start - 1, it.end]).filter_map(|at| free_list.part_at(at, usable));
        let long = free_list.runs_of(GRANULE).flat_map(|run| free_list.usable_parts(run, usable, usize::MAX));
        for range in long.chain(beside).chain(own()) {
            if runs.at(range.start).is_none() {
                runs.insert(range.clone(), shared.pages().origin(range.start));
            }
        }
        Self { shared, runs }
    }

    /// The idle ranges of this length or more, whichever heaps they are in, from the shortest up.
    pub fn ranges_of(&self, least: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        self.runs.at_least(least)
    }

    /// Wholly idle pages outside `keep`, until they add up to `wanted`. Short ranges go first, as they
    /// are the least use where they are.
    pub fn pages(&self, keep: &Range<u64>, wanted: u64) -> Vec<Range<u64>> {
        let all = self.ranges_of(GRANULE).flat_map(|run| self.shared.pages().within(run).rev());
        up_to(wanted, all.filter(|page| keep.is_empty() || page.end <= keep.start || keep.end <= page.start))
    }
}
