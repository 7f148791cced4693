//! Gives a new pool the pages and blocks that another had, in the same places relative to each other.
//!
//! A request that fails has gathered all the idle memory that it can, so the arenas get only the units that
//! their blocks lie in, and the shared free list the rest.

use std::collections::BTreeMap;
use std::ops::Range;

use super::HeapSupply;
use super::backing::Mobility;
use super::shared::SharedState;
use crate::arena::FreeRanges;
use crate::arenas::Arenas;
use crate::placement::{Class, Record, padded};
use crate::runs::length;
use crate::units::{ALIGNMENT, Bytes, GRANULE, round_down};
use crate::{Error, Result, Stream};

/// No address or size of a real pool comes near this, and sums of two cannot overflow.
const PLAUSIBLE: u64 = 1 << 60;

/// A block where another pool had it.
#[derive(Clone, Copy)]
pub struct Plot {
    pub address: u64,
    pub stream: Stream,
    pub record: Record,
}

impl Plot {
    fn range(&self) -> Range<u64> {
        self.address..self.address + padded(self.record.size)
    }

    fn class(&self) -> Class {
        Class::of(self.record.size)
    }

    fn units(&self, unit: u64) -> Range<u64> {
        round_down(self.address, unit)..self.range().end.next_multiple_of(unit)
    }
}

/// Ranges that do not overlap.
#[derive(Default)]
struct Disjoint(BTreeMap<u64, u64>);

impl Disjoint {
    /// From the top down.
    fn over(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let below_end = self.0.range(..range.end).rev().map(|(&start, &end)| start..end);
        below_end.take_while(|other| other.end > range.start)
    }

    fn add_if_free(&mut self, range: Range<u64>) -> bool {
        let free = !range.is_empty() && self.over(&range).next().is_none();
        free && self.0.insert(range.start, range.end).is_none()
    }

    /// Makes one range of this and all that it touches, unless they cover it already, in no more than `pieces`.
    fn cover(&mut self, range: Range<u64>, pieces: usize) {
        let under: Vec<_> = self.over(&range).collect();
        let covered: u64 = under.iter().map(|it| it.end.min(range.end) - it.start.max(range.start)).sum();
        if covered < length(&range) || under.len() > pieces {
            let whole = under.iter().fold(range, |all, it| all.start.min(it.start)..all.end.max(it.end));
            under.iter().for_each(|it| _ = self.0.remove(&it.start));
            self.0.insert(whole.start, whole.end);
        }
    }
}

pub fn lay_out(supply: &HeapSupply, arenas: &Arenas, pages: &[Range<u64>], plots: &[Plot]) -> Result<()> {
    let is_page = |it: &Range<u64>| (it.start | it.end).is_multiple_of(GRANULE) && it.end < PLAUSIBLE;
    let is_block =
        |it: &Plot| it.address.is_multiple_of(ALIGNMENT) && (it.address | it.record.size) < PLAUSIBLE;
    if !pages.iter().all(is_page) || !plots.iter().all(is_block) {
        return Err(Error::InvalidArgument("a page or a block lies where no pool would have it".to_owned()));
    }
    let mut used = Disjoint::default();
    let mut plots: Vec<_> = plots.iter().filter(|plot| used.add_if_free(plot.range())).copied().collect();
    plots.sort_unstable_by_key(|plot| plot.address);

    let mut shared = supply.shared.lock();
    let mut unmoved = &mut plots[..];
    let pages = choose_pages(supply, pages, &used)?;
    for run in pages.chunk_by(|below, above| can_adjoin(supply) && below.end == above.start) {
        let (from, end) = (run[0].start, run[run.len() - 1].end);
        let to = supply.provide(&mut shared, &run.iter().map(length).collect::<Vec<_>>(), None)?;
        // The other pool may have had no addresses to spare there.
        shared.close_off(end - from + to);
        let (here, above) = unmoved.split_at_mut(unmoved.partition_point(|plot| plot.address < end));
        here.iter_mut().for_each(|plot| plot.address = plot.address - from + to);
        unmoved = above;
    }
    plots.sort_unstable_by_key(|plot| plot.address);
    plant(&mut shared, arenas, &plots)
}

/// Whether a block can lie across pages.
fn can_adjoin(supply: &HeapSupply) -> bool {
    supply.backing.mobility() != Mobility::ExchangeSegments
}

/// The pages were listed a moment after the blocks, and other threads may have moved some meanwhile. So a block
/// without pages gets some, and idle ones make way.
fn choose_pages(supply: &HeapSupply, recorded: &[Range<u64>], used: &Disjoint) -> Result<Vec<Range<u64>>> {
    let (mut pages, settings) = (Disjoint::default(), &supply.settings);
    recorded.iter().for_each(|page| _ = pages.add_if_free(page.clone()));
    for (&start, &end) in &used.0 {
        let granules = round_down(start, GRANULE)..end.next_multiple_of(GRANULE);
        pages.cover(granules, if can_adjoin(supply) { usize::MAX } else { 1 });
    }
    let most = settings.ceiling.min(supply.source.room()?.saturating_add(settings.headroom));
    let mut pages: Vec<_> = pages.0.into_iter().map(|(start, end)| start..end).collect();
    let mut total: u64 = pages.iter().map(length).sum();
    pages.retain(|page| {
        let stays = total <= most || used.over(page).next().is_some();
        total -= if stays { 0 } else { length(page) };
        stays
    });
    if total > most {
        let (total, most) = (Bytes(total), Bytes(most));
        return Err(Error::InvalidArgument(format!(
            "the live blocks lie on {total}, and there is room for {most}"
        )));
    }
    Ok(pages)
}

/// The blocks come first, while each heap has no hole but the one meant for the next.
fn plant(shared: &mut SharedState, arenas: &Arenas, plots: &[Plot]) -> Result<()> {
    let (mut gaps, mut rest) = (Vec::new(), plots);
    let mut floor = 0;
    while let Some((first, others)) = rest.split_first() {
        let (class, mut units) = (first.class(), first.units(first.class().grain()));
        // Only a race in the recording can put a block into a unit of the other class.
        if units.start < floor {
            rest = others;
            continue;
        }
        let (mut arena, _) = arenas.for_stream(first.stream)?;
        let (index, origin, mut end) =
            (arena.arena().index(), shared.pages().origin(units.start), units.start);
        while let Some((plot, others)) = rest.split_first()
            && plot.class() == class
            && plot.address < units.end
        {
            arena.memory().plant(plot.address, plot.record, origin);
            arenas.admit(&mut arena, plot.address, plot.record.size);
            gaps.push((index, class, end..plot.address, origin));
            (end, units.end, rest) = (plot.range().end, plot.units(class.grain()).end, others);
        }
        gaps.push((index, class, end..units.end, origin));
        arenas.assign(&units, Some((index, class)));
        floor = units.end;
        let _the_arena_has_it: FreeRanges = shared.take(vec![units]);
    }
    for (index, class, gap, origin) in gaps.into_iter().filter(|(_, _, gap, _)| !gap.is_empty()) {
        arenas.lock(index)?.memory().adopt(class, gap, origin, false);
    }
    Ok(())
}
