//! Mapped memory that no arena has, and the work that may still be pending on it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::pages::{Pages, Purpose};
use super::tuning::{BUSY_STREAMS_POLLED, PIECES_TRIED, RANGES_TRIED};
use crate::arena::FreeRanges;
use crate::order::{Fence, Fences};
use crate::placement::Class;
use crate::runs::{Run, Runs, bytes_in, length};
use crate::units::{GRANULE, round_down};

/// Which idle memory a request takes, by the work that is pending on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Usable {
    Finished,
    /// Also what has work of this stream alone, which that stream need not wait for.
    OnStream(u64),
    Any,
}

/// Ranges that came together, with work that has not been seen to finish.
struct Batch {
    fences: Fences,
    ranges: Vec<Range<u64>>,
    /// How many of their bytes have not been taken.
    bytes: u64,
}

/// What is left of one of a batch's ranges.
#[derive(Clone, Copy)]
struct Piece {
    end: u64,
    batch: u64,
}

#[derive(Default)]
pub struct SharedFreeList {
    runs: Runs,
    /// Whole pages at the addresses of growable buffers. No block can be placed there, but they can move or go back.
    slack: Runs,
    /// By start. Memory without a piece has no work pending.
    pieces: BTreeMap<u64, Piece>,
    /// By number, so the oldest is first.
    batches: BTreeMap<u64, Batch>,
    next_batch: u64,
    /// The batch at which the last poll gave up, or 0.
    next_polled: u64,
    /// Whether it is known to have no whole page.
    barren: bool,
}

/// The part of an idle range that a heap takes: `least` bytes, and up to `most` if they are there.
///
/// Small blocks take from the top granule, which leaves large ones the room to grow from below.
pub fn portion_of(run: &Range<u64>, class: Class, least: u64, most: u64) -> Option<Range<u64>> {
    let (start, end) = match class {
        Class::Small => (run.start.max(round_down(run.end.saturating_sub(least), GRANULE)), run.end),
        Class::Large => (run.start.next_multiple_of(GRANULE), round_down(run.end, GRANULE)),
    };
    (start + least <= end).then(|| start..end.min(start + most.max(least)))
}

impl SharedFreeList {
    pub fn put(&mut self, FreeRanges { mut ranges, mut fences }: FreeRanges, pages: &Pages) {
        ranges.retain(|range| !range.is_empty());
        if ranges.is_empty() {
            return;
        }
        for range in &ranges {
            let is_slack = pages.purpose(range.start) == Some(Purpose::Growable);
            let runs = if is_slack { &mut self.slack } else { &mut self.runs };
            runs.insert(range.clone(), pages.origin(range.start));
        }
        self.barren = false;
        fences.drop_done();
        if !fences.is_empty() {
            let batch = self.next_batch;
            self.next_batch += 1;
            self.pieces.extend(ranges.iter().map(|range| (range.start, Piece { end: range.end, batch })));
            self.batches.insert(batch, Batch { fences, bytes: bytes_in(&ranges), ranges });
        }
    }

    /// Takes ranges that each lie within one run.
    pub fn take(&mut self, ranges: Vec<Range<u64>>) -> FreeRanges {
        let fences = self.fences_over(&ranges);
        for range in &ranges {
            (if self.slack.at(range.start).is_some() { &mut self.slack } else { &mut self.runs })
                .remove(range);
            for (start, piece) in self.over(range).collect::<Vec<_>>() {
                self.pieces.remove(&start);
                if start < range.start {
                    self.pieces.insert(start, Piece { end: range.start, ..piece });
                }
                if range.end < piece.end {
                    self.pieces.insert(range.end, piece);
                }
                let batch = self.batches.get_mut(&piece.batch).expect("a piece has a batch");
                batch.bytes -= piece.end.min(range.end) - start.max(range.start);
                if batch.bytes == 0 {
                    self.batches.remove(&piece.batch);
                }
            }
        }
        FreeRanges { ranges, fences }
    }

    /// Asks the driver which work has finished. A stream's work finishes in order, so each is asked until it says no.
    pub fn poll(&mut self) {
        let (mut busy, mut finished) = (Vec::new(), Vec::new());
        let first = std::mem::take(&mut self.next_polled);
        for (&number, batch) in self.batches.range(first..) {
            let is_pending = |fence: &&Fence| busy.contains(&fence.stream()) || fence.is_done() != Ok(true);
            match batch.fences.iter().find(is_pending).map(Fence::stream) {
                None => finished.push(number),
                Some(stream) if busy.contains(&stream) => {}
                Some(_) if busy.len() == BUSY_STREAMS_POLLED => {
                    self.next_polled = number;
                    break;
                }
                Some(stream) => busy.push(stream),
            }
        }
        for number in finished {
            for range in self.batches.remove(&number).into_iter().flat_map(|batch| batch.ranges) {
                let own: Vec<_> = self.over(&range).filter(|(_, piece)| piece.batch == number).collect();
                own.iter().for_each(|(start, _)| _ = self.pieces.remove(start));
            }
        }
    }

    /// From the top down.
    fn over(&self, range: &Range<u64>) -> impl Iterator<Item = (u64, Piece)> + use<'_> {
        let start = range.start;
        let below_end = self.pieces.range(..range.end).rev();
        below_end.take_while(move |(_, piece)| piece.end > start).map(|(&start, &piece)| (start, piece))
    }

    pub fn fences_over(&self, ranges: &[Range<u64>]) -> Fences {
        let mut fences = Fences::default();
        let pieces = ranges.iter().flat_map(|range| self.over(range));
        pieces.for_each(|(_, piece)| fences.add_all(&self.batches[&piece.batch].fences));
        fences
    }

    /// The parts of a run that are usable, from the top down, as far as so many pieces reach.
    pub fn usable_parts(
        &self,
        run: Range<u64>,
        usable: Usable,
        most: usize,
    ) -> impl Iterator<Item = Range<u64>> + '_ {
        let is_barred = move |piece: &Piece| match usable {
            Usable::OnStream(id) => self.batches[&piece.batch].fences.iter().any(|it| it.stream() != id),
            other => other == Usable::Finished,
        };
        let pieces = self.over(&if usable == Usable::Any { 0..0 } else { run.clone() }).zip(0..=most);
        let barred = pieces.filter_map(move |((start, piece), number)| match number == most {
            true => Some(run.start..piece.end),
            false => is_barred(&piece).then_some(start..piece.end),
        });
        let mut end = run.end;
        let parts = barred.chain(std::iter::once(run.start..run.start));
        parts.map(move |it| it.end..std::mem::replace(&mut end, it.start)).filter(|part| !part.is_empty())
    }

    pub fn run_at(&self, address: u64) -> Option<&Run> {
        self.runs.at(address)
    }

    /// The usable part of the list that holds an address.
    pub fn part_at(&self, address: u64, usable: Usable) -> Option<Range<u64>> {
        let run = self.run_at(address)?.range.clone();
        self.usable_parts(run, usable, PIECES_TRIED).find(|part| part.contains(&address))
    }

    /// The runs of this length or more, from the shortest up.
    pub fn runs_of(&self, least: u64) -> impl Iterator<Item = Range<u64>> + '_ {
        self.runs.at_least(least)
    }

    /// The runs at the addresses of growable buffers, from the shortest up.
    pub fn slack(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.slack.at_least(0)
    }

    /// The usable parts of a few runs that may hold `least` bytes, from the shortest run up.
    pub fn candidates(&self, least: u64, usable: Usable) -> impl Iterator<Item = Range<u64>> + '_ {
        // The first may all be misaligned.
        let runs = [least, least + 2 * GRANULE].map(|least| self.runs_of(least).take(RANGES_TRIED));
        let parts =
            runs.into_iter().flatten().flat_map(move |run| self.usable_parts(run, usable, PIECES_TRIED));
        parts.filter(move |part| length(part) >= least)
    }

    /// Whole pages, until they add up to `wanted`. Short runs go first, as they are the least use.
    pub fn idle_pages(&mut self, pages: &Pages, wanted: u64) -> Vec<Range<u64>> {
        let all = || self.slack().chain(self.runs_of(GRANULE)).flat_map(|run| pages.within(run).rev());
        if self.barren || all().next().is_none() {
            self.barren = true;
            return Vec::new();
        }
        up_to(wanted, all())
    }

    /// Marks the present, for `has`.
    pub fn mark(&self) -> u64 {
        self.next_batch
    }

    /// Whether it has all of a range, with no work on it that came after the mark.
    pub fn has(&self, range: &Range<u64>, mark: u64) -> bool {
        self.run_at(range.start).or(self.slack.at(range.start)).is_some_and(|run| range.end <= run.range.end)
            && self.over(range).all(|(_, piece)| piece.batch < mark)
    }

    /// Panics unless runs, pieces and batches agree. Returns the runs.
    #[cfg(test)]
    pub fn check(&self) -> Vec<Range<u64>> {
        let mut bytes = BTreeMap::new();
        for (&start, piece) in &self.pieces {
            assert!(self.has(&(start..piece.end), u64::MAX));
            *bytes.entry(piece.batch).or_default() += piece.end - start;
        }
        assert_eq!(bytes, self.batches.iter().map(|(&number, batch)| (number, batch.bytes)).collect());
        self.runs_of(0).chain(self.slack()).collect()
    }
}

/// The first ranges that add up to `wanted`.
pub fn up_to(wanted: u64, mut ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let (mut chosen, mut total) = (Vec::new(), 0);
    while total < wanted
        && let Some(range) = ranges.next()
    {
        total += length(&range);
        chosen.push(range);
    }
    chosen
}
