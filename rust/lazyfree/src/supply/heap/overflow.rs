//! Host pages for the requests that would otherwise fail.
//!
//! Their blocks lie in no heap, so no warm call hands that memory out again while the device has room. Only the
//! overflow's own requests take it, from a free list of its own.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::free_list::Usable;
use super::in_flight::Claim;
use super::pages::{Fresh, Purpose};
use super::shared::SharedState;
use super::{HeapSupply, tuning};
use crate::Result;
use crate::arena::FreeRanges;
use crate::arenas::Arenas;
use crate::device::DriverResult;
use crate::placement::{Record, flag};
use crate::runs::{bytes_in, length};
use crate::supply::{Location, SlowRequest};
use crate::units::{Bytes, GRANULE};

type Shared<'a> = MutexGuard<'a, SharedState>;

/// Places and counts a block on host pages, unless the overflow or the host lacks room. The caller holds no lock.
pub fn place(supply: &HeapSupply, request: &SlowRequest<'_>) -> Result<Option<u64>> {
    let record = Record { flags: request.record.flags | flag::DETACHED, ..request.record };
    let (arenas, pin, size) = (request.arenas, request.pin, record.extent());
    let mut taken = take(supply, request, size, false)?;
    if taken.is_none() {
        collect(supply, arenas)?;
        taken = take(supply, request, size, true)?;
    }
    if taken.is_none() && give_back_all(supply, arenas)? {
        taken = take(supply, request, size, true)?;
    }
    let Some(taken) = taken else { return Ok(None) };
    let is_captured = pin.lock().is_captured();
    if let Err(error) = arenas.order().follow(&taken.fences, pin.stream_ref, is_captured) {
        supply.shared.lock().put(taken);
        return Err(error.into());
    }
    let (mut arena, address) = (pin.lock(), taken.ranges[0].start);
    arenas.admit_detached(&mut arena, address, record);
    (request.placed)(address);
    Ok(Some(address))
}

/// Takes idle memory of the overflow, or else new pages. Only `as_last_resort` does it wait for other streams' work.
fn take(
    supply: &HeapSupply,
    request: &SlowRequest<'_>,
    size: u64,
    as_last_resort: bool,
) -> Result<Option<FreeRanges>> {
    let usable = match () {
        () if as_last_resort => Usable::Any,
        () if request.pin.lock().is_captured() => Usable::Finished,
        () => Usable::OnStream(request.pin.stream_ref.id),
    };
    let mut shared = supply.shared.lock();
    // One growth at a time, since each may continue the last.
    supply.progress.wait_while(&mut shared, |it| it.overflow_mut().is_growing());
    shared.poll();
    let first = |range: Range<u64>| std::iter::once(range.start..range.start + size).collect();
    let idle = shared.host_list().candidates(size, usable).next();
    if let Some(range) = idle {
        shared.overflow_mut().note_reuse();
        return Ok(Some(shared.take(first(range))));
    }
    let frontier = shared.overflow_mut().frontier();
    let tail = shared.host_list().part_at(frontier.wrapping_sub(1), usable).filter(|it| it.end == frontier);
    let missing = |tail: &Range<u64>| size.saturating_sub(length(tail)).max(1).next_multiple_of(GRANULE);
    let tail = tail.filter(|tail| shared.pages().can_continue(Purpose::Overflow, frontier, missing(tail)));
    let bytes = tail.as_ref().map_or(size.next_multiple_of(GRANULE), missing);
    let fresh = Fresh::exactly(bytes, tuning::page(&supply.settings, size, 0), Location::Overflow);
    let continued = shared.take(tail.iter().cloned().collect());
    let grown = grow(supply, &mut shared, tail.map(|tail| tail.end), fresh);
    let start = continued.ranges.first().map(|tail| tail.start);
    shared.put(continued);
    let Some(addresses) = grown? else { return Ok(None) };
    supply.source.count_growth(true, false);
    shared.overflow_mut().set_frontier(addresses.end);
    let range = start.unwrap_or(addresses.start)..addresses.end;
    shared.put(FreeRanges { ranges: vec![addresses], ..FreeRanges::default() });
    Ok(Some(shared.take(first(range))))
}

/// Maps host pages at the vacant addresses that continue a growable buffer, which has so many bytes below them.
/// Returns whether there was room. The caller holds no lock.
pub fn extend(supply: &HeapSupply, arenas: &Arenas, missing: Range<u64>, below: u64) -> Result<bool> {
    let page = tuning::usual_page(&supply.settings);
    let fresh = Fresh { below: Some(below), ..Fresh::exactly(length(&missing), page, Location::Overflow) };
    if !make_room(supply, arenas, fresh.bytes)? {
        return Ok(false);
    }
    let mut shared = supply.shared.lock();
    supply.progress.wait_while(&mut shared, |it| it.overflow_mut().is_growing());
    Ok(grow(supply, &mut shared, Some(missing.start), fresh)?.is_some())
}

fn allows(supply: &HeapSupply, bytes: u64) -> bool {
    supply.source.bytes_at(Location::Overflow) + bytes <= supply.settings.overflow
}

/// Whether the overflow allows so many new bytes, if need be once its idle pages have gone. The caller holds no lock.
pub fn make_room(supply: &HeapSupply, arenas: &Arenas, bytes: u64) -> Result<bool> {
    if !allows(supply, bytes) && bytes <= supply.settings.overflow {
        collect(supply, arenas)?;
        give_back_all(supply, arenas)?;
    }
    Ok(allows(supply, bytes))
}

/// Brings back the freed blocks whose work no event marks.
fn collect(supply: &HeapSupply, arenas: &Arenas) -> Result<()> {
    if arenas.held_bytes() > 0 {
        arenas.await_unknown_work(true)?;
        supply.park(arenas, arenas.take_released());
    }
    Ok(())
}

/// Returns the idle pages to the driver after their work, and whether there were any. The caller holds no lock.
pub fn give_back_all(supply: &HeapSupply, arenas: &Arenas) -> Result<bool> {
    let mut shared = supply.shared.lock();
    let pages = shared.idle_host_pages();
    if pages.is_empty() {
        return Ok(false);
    }
    supply.give_back(arenas, shared, pages, 0..0).map(|_| true)
}

/// Returns the idle pages whose work has finished to the driver. `prepare` precedes the first driver call. The caller
/// keeps the pool open, and holds no lock.
pub fn give_back_finished(
    supply: &HeapSupply,
    arenas: &Arenas,
    prepare: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut shared = supply.shared.lock();
    let mut pages = if shared.overflow_mut().keeps_pages() { Vec::new() } else { shared.idle_host_pages() };
    if !pages.is_empty() {
        prepare()?;
        pages.retain(|page| shared.fences_over(std::slice::from_ref(page)).are_done() == Ok(true));
    }
    if !pages.is_empty() {
        shared.overflow_mut().note_return(bytes_in(&pages));
        supply.release(arenas, shared, pages)?;
    }
    Ok(())
}

/// Creates pages at `start`, or wherever there are addresses. `None` if the overflow or the host lacks room.
/// No other growth of the overflow is in flight.
fn grow(
    supply: &HeapSupply,
    shared: &mut Shared<'_>,
    start: Option<u64>,
    fresh: Fresh,
) -> Result<Option<Range<u64>>> {
    if !allows(supply, fresh.bytes) {
        return Ok(None);
    }
    shared.overflow_mut().set_growing(true);
    let grown = create(supply, shared, start, fresh);
    shared.overflow_mut().set_growing(false);
    supply.progress.notify_all();
    let grown = match grown {
        Err(error) if error.is_out_of_memory() => None,
        grown => grown?,
    };
    if grown.is_some() && shared.overflow_mut().note_growth(fresh.bytes) {
        let most = Bytes(supply.settings.overflow);
        crate::repeats::warn(
            supply.settings.name.as_str(),
            "overflow",
            format_args!(
                "out of GPU memory, so requests overflow to the host, up to {most}; work on them is slow"
            ),
        );
    }
    Ok(grown)
}

fn create(
    supply: &HeapSupply,
    shared: &mut Shared<'_>,
    start: Option<u64>,
    fresh: Fresh,
) -> DriverResult<Option<Range<u64>>> {
    if fresh.bytes
        > supply.unlocked(shared, Claim::default(), || supply.source.room_at(Location::Overflow))?
    {
        return Ok(None);
    }
    let start = loop {
        match start.map_or_else(|| shared.pages().find_addresses(Purpose::Overflow, fresh.bytes), Ok) {
            Ok(start) => break start,
            Err(least) => {
                let wanted = tuning::reservation(supply.settings.overflow);
                let reserved =
                    supply.unlocked(shared, Claim::default(), || supply.backing.reserve(least, wanted))?;
                shared.add_reservation(Purpose::Overflow, reserved);
            }
        }
    };
    let mut growth = shared.prepare(Some(start), &[], fresh);
    if let Err(error) = supply.unlocked(shared, Claim::default(), || supply.backing.grow(&mut growth)) {
        shared.abandon(growth);
        return Err(error);
    }
    let addresses = growth.addresses.clone();
    shared.commit(growth);
    supply.count(shared);
    Ok(Some(addresses))
}
