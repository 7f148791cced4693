//! A view of the idle memory of several arenas, from which ranges or whole pages can be taken.

use std::ops::Range;

use super::Pool;
use super::arena::Arena;
use super::blocks::Class;
use super::pages::Pages;
use crate::Result;
use crate::device::Fence;
use crate::heap::NodeId;

/// The whole granules of one free block.
struct Piece {
    range: Range<u64>,
    /// A position in `Survey::arenas`.
    arena: usize,
    class: Class,
    node: NodeId,
}

pub struct Survey<'a> {
    arenas: Vec<&'a mut Arena>,
    /// In order of address.
    pieces: Vec<Piece>,
    may_fence_everything: bool,
}

impl<'a> Survey<'a> {
    /// Looks at the given heaps of each arena. Arenas whose work cannot be waited for are left out.
    pub fn of(
        pool: &Pool,
        mut arenas: Vec<&'a mut Arena>,
        classes: &[Class],
        may_fence_everything: bool,
    ) -> Result<Self> {
        let mut pieces = Vec::new();
        for (position, arena) in arenas.iter_mut().enumerate() {
            let before = pieces.len();
            for &class in classes {
                let granules = arena.blocks.heap(class).free_granules().into_iter();
                pieces.extend(granules.map(|(node, range)| Piece { range, arena: position, class, node }));
            }
            if pieces.len() > before && arena.fence_is_stale {
                let reachable = match arena.registered_handle() {
                    Some(handle) if pool.commons().endangers_capture(handle) => false,
                    Some(handle) => !pool.device.is_capturing(handle)?,
                    None => may_fence_everything,
                };
                pieces.truncate(if reachable { pieces.len() } else { before });
            }
        }
        pieces.sort_unstable_by_key(|piece| piece.range.start);
        Ok(Self { arenas, pieces, may_fence_everything })
    }

    /// Idle ranges, each within one driver allocation, whichever heaps they are in.
    fn runs(&self, pages: &Pages) -> Vec<Range<u64>> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        for Piece { range, .. } in &self.pieces {
            match runs.last_mut() {
                Some(run)
                    if run.end == range.start && pages.origin(run.start) == pages.origin(range.start) =>
                {
                    run.end = range.end;
                }
                _ => runs.push(range.clone()),
            }
        }
        runs
    }

    /// The front of the smallest idle range that has `size` bytes.
    pub fn best_fit(&self, pages: &Pages, size: u64) -> Option<Range<u64>> {
        let fitting = self.runs(pages).into_iter().filter(|run| run.end - run.start >= size);
        fitting.min_by_key(|run| run.end - run.start).map(|run| run.start..run.start + size)
    }

    /// Wholly idle pages outside `keep`, until they add up to `wanted`. Short ranges go first, as they
    /// are the least use where they are.
    pub fn idle_pages(&self, pages: &Pages, keep: &Range<u64>, wanted: u64) -> Vec<Range<u64>> {
        let mut runs = self.runs(pages);
        runs.sort_by_key(|run| run.end - run.start);
        let candidates = runs.into_iter().flat_map(|run| pages.within(run).rev());
        let (mut chosen, mut total) = (Vec::new(), 0);
        for page in candidates.filter(|page| page.end <= keep.start || keep.end <= page.start) {
            if total >= wanted {
                break;
            }
            total += page.end - page.start;
            chosen.push(page);
        }
        chosen
    }

    /// Takes ranges out of their heaps, and returns what their next user must wait for. On failure
    /// nothing is taken.
    pub fn take(mut self, pool: &Pool, ranges: &[Range<u64>]) -> Result<Vec<Fence>> {
        let mut cuts = Vec::new();
        for range in ranges {
            let first = self.pieces.partition_point(|piece| piece.range.end <= range.start);
            let overlapping = self.pieces[first..].iter().take_while(|piece| piece.range.start < range.end);
            cuts.extend(
                overlapping
                    .map(|piece| (piece, piece.range.start.max(range.start)..piece.range.end.min(range.end))),
            );
        }
        let mut donors: Vec<_> = cuts.iter().map(|(piece, _)| piece.arena).collect();
        donors.sort_unstable();
        donors.dedup();
        let mut fences = Vec::new();
        for donor in donors {
            let theirs = self.arenas[donor].fences_for_others(&pool.device, self.may_fence_everything)?;
            fences.extend(theirs.ok_or_else(|| {
                crate::Error::InvalidState(
                    "a stream began a graph capture outside a capture scope".to_owned(),
                )
            })?);
        }
        // From the top down, because a cut leaves the block's node with what lies below it.
        cuts.sort_unstable_by_key(|(_, range)| std::cmp::Reverse(range.start));
        for (piece, range) in cuts {
            let arena = &mut self.arenas[piece.arena];
            arena.blocks.heap(piece.class).remove(piece.node, range);
            arena.was_robbed = true;
        }
        Ok(fences)
    }
}

pub fn total_size(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}
