//! What the shared state knows of each growable buffer. `resize.rs` makes them grow and shrink.
//!
//! A buffer has addresses of its own, and pages from their start on. The pages that lie wholly beyond its end are its
//! *slack*. They stay mapped where they are, so the buffer can have them back at once, until another request needs them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::pages::Pages;
use crate::order::{Fences, Hold};
use crate::units::GRANULE;

#[derive(Default)]
pub struct Growable {
    pub max: u64,
    /// The end of its addresses.
    pub end: u64,
    /// The end of the pages that it has, and that no free list has.
    pub kept: u64,
    /// Whether a call has it to itself.
    pub is_busy: bool,
    size: u64,
    /// The largest size that it has had.
    pub largest: u64,
    /// The work of its pages' earlier owners. Only the stream that took a page has been put behind that.
    pub inherited: Fences,
    /// What those beyond its size wait for before they count as idle.
    fences: Fences,
    holds: Vec<Hold>,
    /// How many entries stand for them among the blocks that are held or being freed.
    outstanding: usize,
    /// The bytes of slack that those entries count as held.
    held_bytes: u64,
    is_closed: bool,
}

impl Growable {
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The pages that it keeps and does not need.
    pub fn slack(&self, address: u64, pages: &Pages) -> Range<u64> {
        let last = (self.size > 0).then(|| pages.around(address + self.size - 1)).flatten();
        last.map_or(address, |(start, page)| start + page.size)..self.kept
    }

    /// Makes the slack wait for more work. Returns the holds for which the caller makes an entry, and the bytes that it
    /// counts. There are none unless a hold or some slack is new, so a buffer that keeps shrinking under a graph leaves no trail.
    pub fn await_work(&mut self, fences: &Fences, mut holds: Vec<Hold>, slack: u64) -> (Vec<Hold>, u64) {
        self.fences.accumulate(fences);
        self.holds.retain(Hold::is_active);
        let added = if holds.is_empty() { 0 } else { slack.saturating_sub(self.held_bytes) };
        self.held_bytes += added;
        let new: Vec<_> = holds.iter().filter(|hold| !self.holds.contains(hold)).cloned().collect();
        self.holds.extend(new.iter().cloned());
        if added == 0 {
            holds = new;
        }
        self.outstanding += usize::from(!holds.is_empty());
        (holds, added)
    }
}

#[derive(Default)]
pub struct Growables {
    /// By address. A closed one stays until its free has come back.
    all: BTreeMap<u64, Growable>,
    /// What their sizes lack of whole granules.
    padding: u64,
}

fn padding_of(size: u64) -> u64 {
    size.next_multiple_of(GRANULE) - size
}

impl Growables {
    pub fn add(&mut self, addresses: &Range<u64>, max: u64) {
        let growable = Growable { max, end: addresses.end, kept: addresses.start, ..Growable::default() };
        self.all.insert(addresses.start, growable);
    }

    pub fn open(&self, address: u64) -> Option<&Growable> {
        self.all.get(&address).filter(|growable| !growable.is_closed)
    }

    /// For the call that has the buffer to itself.
    pub fn busy(&mut self, address: u64) -> &mut Growable {
        self.all.get_mut(&address).expect("a buffer stays while a call has it")
    }

    pub fn set_size(&mut self, address: u64, size: u64) {
        let growable = self.busy(address);
        growable.largest = growable.largest.max(size);
        let old = std::mem::replace(&mut growable.size, size);
        self.padding = self.padding + padding_of(size) - padding_of(old);
    }

    /// Precedes the free of the buffer's block.
    pub fn close(&mut self, address: u64) {
        self.set_size(address, 0);
        let growable = self.busy(address);
        (growable.is_closed, growable.outstanding) = (true, growable.outstanding + 1);
    }

    /// Follows when an entry has come back, with the work that its holds have left it.
    pub fn note_return(&mut self, address: u64, fences: &Fences) {
        if let Some(growable) = self.all.get_mut(&address) {
            growable.fences.accumulate(fences);
            growable.outstanding -= 1;
            if growable.outstanding == 0 {
                growable.held_bytes = 0;
            }
        }
    }

    /// Parts a buffer from its slack, unless a call or a hold needs that. Gives the work on it, and whether the buffer
    /// is gone.
    pub fn take_slack(&mut self, address: u64, pages: &Pages) -> Option<(Range<u64>, Fences, bool)> {
        let growable = self.all.get_mut(&address).filter(|it| !it.is_busy && it.outstanding == 0)?;
        let (slack, fences) = (growable.slack(address, pages), std::mem::take(&mut growable.fences));
        (growable.kept, growable.holds) = (slack.start, Vec::new());
        let is_gone = growable.is_closed && self.all.remove(&address).is_some();
        Some((slack, fences, is_gone))
    }

    /// The bytes that the buffers take up beyond their sizes, however their pages lie.
    pub fn padding(&self) -> u64 {
        self.padding
    }

    /// The pages that each buffer keeps.
    pub fn kept(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.all.iter().map(|(&address, growable)| address..growable.kept).filter(|range| !range.is_empty())
    }
}
