//! Chooses the pages that the idle timeout returns. It counts ticks, records no event, and waits for no work.
//!
//! Pages leave from the shared free list. A *quiet* stream, which has made no call for the timeout, loses all its
//! idle memory to that list in a tick. A busy one is only told its surplus, and moves that at its next allocation.

use std::cmp::Reverse;
use std::ops::Range;

use super::{HeapSupply, SharedState, overflow};
use crate::Result;
use crate::arena::{Locked, Reach};
use crate::arenas::Arenas;
use crate::device::DriverResult;
use crate::order::StreamRef;
use crate::placement::{Class, Cut, NodeId};
use crate::runs::{Runs, length};
use crate::supply::SlowRequest;
use crate::units::{GRANULE, round_down};

/// Returns the bytes that went back to the driver. `record` is called unless leaving the tick out changes nothing.
pub fn tick(supply: &HeapSupply, arenas: &Arenas, record: &dyn Fn()) -> Result<u64> {
    let released = return_idle_pages(supply, arenas, record)?;
    if supply.settings.overflow > 0 {
        let _open = arenas.keep_open()?;
        supply.shared.lock().overflow_mut().tick();
        overflow::give_back_finished(supply, arenas, || Ok(arenas.order().device().prepare_tick()?))?;
    }
    Ok(released)
}

fn return_idle_pages(supply: &HeapSupply, arenas: &Arenas, record: &dyn Fn()) -> Result<u64> {
    // Between slow calls and with all arenas at once, so that the tick has one place among the rows of a trace.
    let (_open, taken) = arenas
        .keep_open_after(|| park_released(supply, arenas).map(|()| (supply.shared.lock(), arenas.all())))?;
    let (mut shared, Some(mut locked)) = taken? else { return Ok(0) };
    let spare = supply.source.reserved().saturating_sub(supply.settings.initial);
    let is_recorded = shared.idle_mut().count(&mut locked, arenas.graph_bytes(), spare > 0, record);
    if spare == 0 {
        return Ok(0);
    }
    let listed = shared.idle_pages(u64::MAX);
    let has_new = shared.idle_mut().age(listed);
    collect(&mut shared, arenas, &mut locked, spare)?;
    let pages = finished_pages(&mut shared, arenas, spare)?;
    if !is_recorded && (has_new || !pages.is_empty()) {
        record();
    }
    drop(locked);
    if pages.is_empty() {
        return Ok(0);
    }
    // Requests for more memory wait, so that they find the addresses vacant that they will in a replay.
    shared.set_starving(true);
    let released = supply.release(arenas, shared, pages);
    supply.shared.lock().set_starving(false);
    supply.progress.notify_all();
    released
}

/// Gives their arenas the blocks of the graphs that are gone.
fn park_released(supply: &HeapSupply, arenas: &Arenas) -> DriverResult<()> {
    arenas.release_graphs_without_asking();
    if arenas.order().held().has_released() {
        // Parking may query events.
        arenas.order().device().prepare_tick()?;
        supply.park(arenas, arenas.take_already_released());
    }
    Ok(())
}

/// Moves the idle memory of the quiet arenas to the shared free list, if that can free a page of up to `most` bytes.
fn collect(
    shared: &mut SharedState,
    arenas: &Arenas,
    quiet: &mut [Locked<'_>],
    most: u64,
) -> DriverResult<()> {
    let device = arenas.order().device();
    let mut idle = Runs::default();
    for arena in quiet.iter_mut() {
        let has_held = arena.stream().has_unfenced_blocks();
        if has_held || arena.has_waiting() {
            device.prepare_tick()?;
        }
        if has_held {
            arena.stream().query_stream()?;
        }
        arena.reclaim(Reach::Finished, |_, _, _| false)?;
        free_ranges(arena).into_iter().for_each(|(_, _, range)| idle.insert(range, 0));
    }
    shared.free_list().runs_of(0).for_each(|run| idle.insert(run, 0));
    if !idle.at_least(GRANULE).flat_map(|run| shared.pages().within(run)).any(|page| length(&page) <= most) {
        return Ok(());
    }
    for arena in quiet.iter_mut().filter(|arena| !free_ranges(arena).is_empty()) {
        device.prepare_tick()?;
        arena.stream().query_stream()?;
        // Taking memory from a stale arena would record an event on the default stream.
        if !arena.binding().is_stale() {
            move_surplus(shared, arena, u64::MAX, None)?;
        }
    }
    Ok(())
}

/// Precedes a slow allocation, which may record the event that a tick must not. Returns whether there was a surplus.
pub fn give_up_surplus(supply: &HeapSupply, request: &SlowRequest<'_>) -> bool {
    let surplus = std::mem::take(request.pin.lock().memory().surplus_mut());
    if surplus > 0 {
        let (mut shared, mut arena) = (supply.shared.lock(), request.pin.lock());
        let reclaimed = arena.reclaim(Reach::Finished, |_, _, _| false);
        let named = Some(request.pin.stream_ref);
        if let Err(error) = reclaimed.and_then(|()| move_surplus(&mut shared, &mut arena, surplus, named)) {
            log::debug!("{}: a stream keeps its idle memory for now: {error}", supply.settings.name);
        }
    }
    surplus > 0
}

fn free_ranges(arena: &Locked<'_>) -> Vec<(Class, NodeId, Range<u64>)> {
    let of = |class: Class| {
        let parts = arena.blocks().heap(class).parts(Cut::Granules, class.grain());
        parts.into_iter().map(move |(node, range)| (class, node, range))
    };
    Class::BOTH.into_iter().flat_map(of).collect()
}

/// Takes the upper ends of the longest free ranges, which a job that needs less is the least likely to miss.
fn move_surplus(
    shared: &mut SharedState,
    arena: &mut Locked<'_>,
    mut surplus: u64,
    named: Option<StreamRef>,
) -> DriverResult<()> {
    let (mut free, mut cuts) = (free_ranges(arena), [Vec::new(), Vec::new()]);
    free.sort_by_key(|(_, _, range)| Reverse(length(range)));
    for (class, node, range) in free {
        let bytes = length(&range).min(round_down(surplus, GRANULE));
        cuts[class as usize].extend((bytes > 0).then(|| (node, range.end - bytes..range.end)));
        surplus -= bytes;
    }
    for (class, cuts) in Class::BOTH.into_iter().zip(cuts).filter(|(_, cuts)| !cuts.is_empty()) {
        let Some(moved) = arena.memory().donate(class, cuts, named)? else { return Ok(()) };
        let ranges = moved.ranges.clone();
        shared.put(moved);
        // The pages that this completes have been idle for the timeout already.
        for range in ranges {
            let run = shared.free_list().run_at(range.start).map_or(0..0, |run| run.range.clone());
            let pages = shared.pages().within(run).filter(|it| it.start < range.end && range.start < it.end);
            let pages = pages.collect();
            shared.idle_mut().note_due(pages);
        }
    }
    shared.idle_mut().note_shrunk(arena.binding().stream_ref().id);
    Ok(())
}

/// The pages that have been idle for the timeout, and whose work has finished, up to `most` bytes.
fn finished_pages(shared: &mut SharedState, arenas: &Arenas, mut most: u64) -> DriverResult<Vec<Range<u64>>> {
    let mut finished = Vec::new();
    for page in shared.idle_mut().due() {
        if length(&page) <= most {
            arenas.order().device().prepare_tick()?;
            if shared.free_list().fences_over(std::slice::from_ref(&page)).are_done()? {
                most -= length(&page);
                finished.push(page);
            }
        }
    }
    Ok(finished)
}
