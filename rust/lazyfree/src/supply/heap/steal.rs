//! Bringing the arenas' idle memory into the shared free list, one arena at a time.

use std::ops::Range;

use super::plan::Pressure;
use super::shared::SharedState;
use super::tuning::{ARENAS_SKIPPED, SMALL_IDLE, STREAMS_VISITED};
use crate::Result;
use crate::arena::{List, Locked, Pin, RECLAIMED_AT_ONCE, Reach};
use crate::arenas::Arenas;
use crate::device::DriverResult;
use crate::order::StreamRef;
use crate::placement::{Class, Cut};
use crate::runs::bytes_in;
use crate::units::{SLIVER, round_down};

/// Moves what the asking stream's own heaps have of some idle ranges to the shared free list. Returns false if the
/// stream cannot take the event for that now.
pub fn lend(
    arena: &mut Locked<'_>,
    stream_ref: StreamRef,
    ranges: &[Range<u64>],
    shared: &mut SharedState,
) -> DriverResult<bool> {
    if ranges.iter().all(|range| shared.free_list().has(range, u64::MAX)) {
        return Ok(true);
    }
    for class in Class::BOTH {
        let (own, grain) = (arena.blocks().heap(class).parts(Cut::Granules, class.grain()), class.grain());
        let cuts = ranges.iter().flat_map(|range| {
            let range = round_down(range.start, grain)..range.end.next_multiple_of(grain);
            let from_first = &own[own.partition_point(|(_, part)| part.end <= range.start)..];
            let overlapping = from_first.iter().take_while(move |(_, part)| part.start < range.end);
            overlapping.map(move |(node, part)| (*node, part.start.max(range.start)..part.end.min(range.end)))
        });
        let Some(free_ranges) = arena.memory().donate(class, cuts.collect(), Some(stream_ref))? else {
            return Ok(false);
        };
        shared.put(free_ranges);
    }
    Ok(true)
}

pub struct Stealer<'a> {
    arenas: &'a Arenas,
    shared: &'a mut SharedState,
}

impl<'a> Stealer<'a> {
    pub fn new(arenas: &'a Arenas, shared: &'a mut SharedState) -> Self {
        Self { arenas, shared }
    }

    /// Takes what a cut gives of one heap. Returns false if the work on it cannot be waited for now.
    fn collect(&mut self, arena: &mut Locked<'_>, class: Class, cut: Cut) -> DriverResult<bool> {
        let parts = arena.blocks().heap(class).parts(cut, class.grain());
        Ok(arena
            .memory()
            .donate(class, parts, None)?
            .map(|free_ranges| self.shared.put(free_ranges))
            .is_some())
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

    /// Brings in what a few other streams have idle for large blocks. Once streams share that, the asker's comes too, so that
    /// holes meet whichever heaps they were in.
    pub fn share(&mut self, asker: &Pin<'_>) -> DriverResult<()> {
        for _ in 0..self.arenas.listed(List::Large).min(STREAMS_VISITED) {
            self.visit_next(List::Large, |it, arena| {
                Ok(arena.arena().index() != asker.index() && it.steal_large(arena)?)
            })?;
        }
        let mut own = asker.lock();
        if self.shared.history().is_sharing() && !own.is_captured() {
            // Its next frees are likely to be wanted too.
            own.stream().want_events();
            let parts = own.blocks().heap(Class::Large).parts(Cut::Granules, Class::Large.grain());
            self.shared
                .put(own.memory().donate(Class::Large, parts, Some(asker.stream_ref))?.unwrap_or_default());
        }
        Ok(())
    }

    /// Brings in the asker's own idle granules, unless its stream cannot take the event for that now.
    pub fn take_own(&mut self, asker: &Pin<'_>) -> DriverResult<()> {
        let mut own = asker.lock();
        for class in Class::BOTH {
            let parts = own.blocks().heap(class).parts(Cut::Granules, class.grain());
            self.shared.put(own.memory().donate(class, parts, Some(asker.stream_ref))?.unwrap_or_default());
        }
        Ok(())
    }

    fn steal_large(&mut self, arena: &mut Locked<'_>) -> DriverResult<bool> {
        let before = arena.blocks().heap(Class::Large).capacity();
        let is_done = self.collect(arena, Class::Large, Cut::Granules)?;
        if arena.blocks().heap(Class::Large).capacity() < before {
            self.shared.history_mut().note_steal();
        }
        Ok(is_done)
    }

    /// For a request of this class.
    fn steal_small(&mut self, arena: &mut Locked<'_>, class: Class) -> DriverResult<bool> {
        arena.memory().drain_cache();
        // A large request has a use for the ends of spans only if they add up to pages.
        let (blocks, heap) = (arena.blocks(), arena.blocks().heap(Class::Small));
        let takes_ends = class == Class::Small || blocks.idle_small_bytes() > heap.capacity() / 2;
        if !takes_ends || heap.has_holes(SLIVER) {
            arena.enlist(List::Holes);
        }
        self.collect(arena, Class::Small, if takes_ends { Cut::Fine } else { Cut::Granules })
    }

    /// Takes the ends of the spans for small blocks, and a few holes between such blocks that have `size` bytes.
    fn steal_holes(&mut self, arena: &mut Locked<'_>, size: u64) -> DriverResult<bool> {
        let has_ends = self.collect(arena, Class::Small, Cut::Fine)?;
        let holes = arena.blocks().heap(Class::Small).holes_for(size.next_multiple_of(SLIVER), SLIVER);
        self.shared.put(arena.memory().donate(Class::Small, holes, None)?.unwrap_or_default());
        Ok(has_ends && !arena.blocks().heap(Class::Small).has_holes(SLIVER))
    }

    /// Brings in the idle memory of other streams, until the request `is_served`.
    pub fn until(
        &mut self,
        (asker, size): (usize, u64),
        (pressure, reach): (Pressure, Reach),
        is_served: impl Fn(&SharedState) -> bool,
    ) -> DriverResult<()> {
        if is_served(self.shared) {
            return Ok(());
        }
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
                    // Taking a stream's few small blocks would only make it take them back.
                    List::Small | List::Holes
                        if pressure == Pressure::Low && arena.blocks().idle_small_bytes() < SMALL_IDLE =>
                    {
                        Ok(false)
                    }
                    List::Small => it.steal_small(arena, class),
                    List::Holes => it.steal_holes(arena, size),
                    _ => it.steal_large(arena),
                })?;
                if is_served(self.shared) {
                    return Ok(());
                }
                stayed += usize::from(!done);
                if stayed == ARENAS_SKIPPED && !full {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Every page that is wholly idle.
    pub fn for_trim(&mut self) -> Result<Vec<Range<u64>>> {
        for mut arena in self.arenas.each() {
            arena.reclaim(Reach::All, |_, _, _| false)?;
            self.collect_granules(&mut arena)?;
        }
        Ok(self.shared.idle_pages(u64::MAX))
    }

    /// Wholly idle pages that add up to `wanted`, or all there are. Quarantine is the last to give way.
    pub fn for_cap(&mut self, wanted: u64) -> Result<Vec<Range<u64>>> {
        for (list, reach) in [(List::Capped, Reach::Pending), (List::Parked, Reach::All)] {
            let mut visits = self.arenas.listed(list);
            while visits > 0 && bytes_in(&self.shared.idle_pages(wanted)) < wanted {
                visits -= 1;
                self.visit_next(list, |it, arena| {
                    let before = arena.blocks().in_use();
                    arena.reclaim(reach, |_, _, bytes| reach == Reach::All && bytes >= wanted)?;
                    let reached = !arena.blocks().is_loosened() || it.collect_granules(arena)?;
                    if reached {
                        arena.memory().clear_loosened();
                    }
                    let has_more = list == List::Parked && arena.has_parked();
                    visits += usize::from(has_more && arena.blocks().in_use() < before);
                    Ok(reached && !has_more)
                })?;
            }
        }
        Ok(self.shared.idle_pages(wanted))
    }
}
