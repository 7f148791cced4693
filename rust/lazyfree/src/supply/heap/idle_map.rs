//! The idle memory of the shared free list and of one arena, seen as one, so that the arena gives up no more than
//! is needed.

use std::ops::Range;

use super::free_list::{Usable, up_to};
use super::shared::SharedState;
use crate::placement::{Blocks, Class, Cut};
use crate::runs::Runs;
use crate::units::GRANULE;

pub struct IdleMap<'a> {
    shared: &'a SharedState,
    runs: Runs,
    usable: Usable,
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
        Self { shared, runs, usable }
    }

    /// The idle ranges of this length or more, whichever heaps they are in, from the shortest up.
    pub fn ranges_of(&self, least: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        self.runs.at_least(least)
    }

    /// Wholly idle pages outside `keep`, until they add up to `wanted`.
    pub fn pages(&self, keep: &Range<u64>, wanted: u64) -> Vec<Range<u64>> {
        let is_outside =
            |page: &Range<u64>| keep.is_empty() || page.end <= keep.start || keep.end <= page.start;
        up_to(wanted, self.all_pages().filter(is_outside))
    }

    /// Those that are the least use where they are go first: the slack of growable buffers, and then short ranges.
    /// The slack of an open buffer comes last while it has pending work, and only if any work will do. If that buffer
    /// grew again, it would have to wait for the work to get its addresses back.
    pub fn all_pages(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let (free_list, pages) = (self.shared.free_list(), self.shared.pages());
        let is_open = |range: &Range<u64>| !pages.is_abandoned(range.start);
        let ready = free_list.slack().flat_map(move |run| {
            let usable = if is_open(&run) { Usable::Finished } else { self.usable };
            free_list.usable_parts(run, usable, usize::MAX)
        });
        let busy = free_list.slack().take_while(|_| self.usable == Usable::Any).filter(is_open);
        let has_work = |page: &Range<u64>| !free_list.fences_over(std::slice::from_ref(page)).is_empty();
        let pages_of = |run| pages.within(run).rev();
        ready
            .chain(self.ranges_of(GRANULE))
            .flat_map(pages_of)
            .chain(busy.flat_map(pages_of).filter(has_work))
    }
}
