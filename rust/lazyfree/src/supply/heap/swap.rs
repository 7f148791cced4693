//! Sleep and waking: every page is replaced by one at another location, with the same address and bytes.
//!
//! All the new pages are created first, so a lack of room changes nothing. Each is then filled at a spare address, and
//! takes its place while the next ones are being copied.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::HeapSupply;
use super::pages::{Page, PendingUnmaps, Retired};
use super::shared::SharedState;
use crate::arenas::{Alone, Arenas};
use crate::device::device_shared::Cleanup;
use crate::device::{DriverResult, LEGACY};
use crate::order::{Fence, Fences, Order, StreamRef};
use crate::supply::Location;
use crate::{Error, Result};

/// So many copies are queued ahead of the page that is being replaced.
const COPIES_AHEAD: usize = 8;

/// Why the pages stay where they are.
pub struct NoRoom {
    pub bytes: u64,
    pub room: u64,
}

/// Moves the pages that count in the limit to the host, or back. Those that they have lain on go back to the driver with
/// the result's steps. After an error some may have moved, and every block is whole.
pub fn swap(
    supply: &HeapSupply,
    arenas: &Arenas,
    _: &Alone<'_>,
    to: Location,
) -> Result<std::result::Result<Vec<Cleanup>, NoRoom>> {
    let (mut shared, source) = (supply.shared.lock(), &supply.source);
    let pages = shared.pages().at(if to == Location::Device { Location::Asleep } else { Location::Device });
    let (bytes, room) = (pages.iter().map(|(_, page)| page.size).sum(), source.room_at(to)?);
    if bytes > room && !source.grants(bytes, to)? {
        return Ok(Err(NoRoom { bytes, room }));
    }
    let (there_before, unmaps) = (source.bytes_at(to), shared.discard(Vec::new()));
    let mut swap = Swap {
        supply,
        order: arenas.order(),
        shared: &mut shared,
        unmaps,
        spare: Vec::new(),
        mapped: Vec::new(),
    };
    let outcome = arenas.order().if_uncaptured(StreamRef::LEGACY, || swap.run(&pages, bytes, to));
    let mut replaced = swap.finish();
    supply.count(&shared);
    if !matches!(outcome, Ok(Some(()))) {
        replaced
            .drain(..)
            .for_each(|it| source.device().device_shared().dispose(supply.settings.name.clone(), it));
    }
    match outcome {
        Ok(Some(())) => source.set_location(to),
        Ok(None) => {
            let why = "sleeping and waking copy on the default stream, which would break the graph capture in progress";
            return Err(Error::InvalidState(why.to_owned()));
        }
        Err(error) if error.is_out_of_memory() && source.bytes_at(to) == there_before => {
            return Ok(Err(NoRoom { bytes, room }));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(Ok(replaced))
}

struct Swap<'a> {
    supply: &'a HeapSupply,
    order: &'a Order,
    shared: &'a mut SharedState,
    unmaps: PendingUnmaps,
    /// The new pages. As each takes its place, the old one takes its place here.
    spare: Vec<Page>,
    /// The spare addresses that have a mapping, in order.
    mapped: Vec<Range<u64>>,
}

impl Swap<'_> {
    fn run(&mut self, pages: &[(u64, Page)], bytes: u64, to: Location) -> DriverResult<()> {
        let (backing, source) = (&self.supply.backing, &self.supply.source);
        if pages.is_empty() {
            return Ok(());
        }
        source.device().synchronize()?;
        // An old mapping would keep its page from going back.
        backing.sweep(&mut self.unmaps)?;
        for (_, page) in pages {
            self.spare.push(backing.create(page.size, to)?);
        }
        let addresses = backing.reserve(bytes, bytes)?;
        self.unmaps.unreserved.push(addresses.clone());
        let (mut next, mut copies) = (addresses.start, VecDeque::new());
        for (number, &(start, page)) in pages.iter().enumerate() {
            backing.map(next, self.spare[number], &mut self.mapped)?;
            source.device().copy(next, start, page.size, LEGACY)?;
            copies.push_back((number, self.order.after(StreamRef::LEGACY, None)?));
            next += page.size;
            if copies.len() > COPIES_AHEAD
                && let Some((oldest, copied)) = copies.pop_front()
            {
                self.replace(pages[oldest], oldest, &copied)?;
            }
        }
        copies.into_iter().try_for_each(|(number, copied)| self.replace(pages[number], number, &copied))
    }

    fn replace(&mut self, (start, mut page): (u64, Page), number: usize, copied: &Fence) -> DriverResult<()> {
        let backing = &self.supply.backing;
        copied.wait_on_host()?;
        backing.unmap(&self.mapped[0])?;
        self.mapped.remove(0);
        let outcome = backing.replace(start, &mut page, &mut self.spare[number]);
        self.shared.replace(start, page);
        outcome
    }

    /// Undoes what is left at the spare addresses, and returns the steps that release the pages which have no place.
    fn finish(mut self) -> Vec<Cleanup> {
        let backing = &self.supply.backing;
        let interrupted = (!self.mapped.is_empty()).then(|| self.undo_copies());
        // What cannot be undone now is tried again by the next sweep.
        let _ = backing.sweep(&mut self.unmaps);
        self.shared.put_unmaps(self.unmaps);
        let release = |page: Page| -> Cleanup {
            let backing = Arc::clone(backing);
            Box::new(move || backing.release(page.handle))
        };
        self.spare.into_iter().map(release).chain(interrupted).collect()
    }

    /// Copies may still be running at the spare addresses, so whatever they use goes back in one step after them.
    fn undo_copies(&mut self) -> Cleanup {
        let (backing, device) = (Arc::clone(&self.supply.backing), Arc::clone(self.order.device()));
        let mut left = PendingUnmaps {
            retired: vec![Retired { ranges: std::mem::take(&mut self.mapped), fences: Fences::default() }],
            discarded: self.spare.drain(..).map(|page| page.handle).collect(),
            unreserved: self.unmaps.unreserved.pop().into_iter().collect(),
            ..PendingUnmaps::default()
        };
        Box::new(move || device.synchronize().and_then(|()| backing.sweep(&mut left)))
    }
}
