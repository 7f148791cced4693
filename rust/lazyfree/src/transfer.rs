//! Fills and copies. Each pins its block and its stream, and holds no lock that another call needs.

use crate::arena::Pin;
use crate::arenas::Arenas;
use crate::device::{Device, DriverResult, LEGACY};
use crate::order::{Hold, Lane};
use crate::placement::{Class, flag};
use crate::supply::Supply;
use crate::{Error, Result, Stream};

/// Every floating-point format reads a run of this byte as NaN.
const POISON: u8 = 0xFF;

/// Whether the work is only queued, so that a capture can take it in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Fill,
    Copy,
}

fn would_break_capture() -> Error {
    Error::InvalidState(
        "using the block's stream for this would break the graph capture in progress".to_owned(),
    )
}

pub struct Transfers<'a> {
    arenas: &'a Arenas,
    supply: &'a Supply,
}

impl<'a> Transfers<'a> {
    pub(crate) fn new(arenas: &'a Arenas, supply: &'a Supply) -> Self {
        Self { arenas, supply }
    }

    fn device(&self) -> &dyn Device {
        &**self.arenas.order().device()
    }

    pub fn fill(&self, address: u64, offset: u64, size: u64, byte: u8) -> Result<()> {
        self.run(Work::Fill, address, offset, size, |at, stream| self.device().fill(at, size, byte, stream))
    }

    pub fn write(&self, address: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        self.run(Work::Copy, address, offset, bytes.len() as u64, |at, stream| {
            self.device().write(at, bytes, stream)
        })
    }

    pub fn read(&self, address: u64, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.run(Work::Copy, address, offset, bytes.len() as u64, |at, stream| {
            self.device().read(at, bytes, stream)
        })
    }

    /// Fills a block that nobody has been given yet, on the stream that asked for it.
    pub(crate) fn poison(&self, address: u64, size: u64, stream: Stream, host_visible: bool) -> Result<()> {
        let (_open, order) = (self.arenas.keep_open()?, self.arenas.order());
        let (arena, lane) = self.arenas.for_stream(stream)?;
        let (in_foreign_scope, pin) =
            (arena.binding().capture().is_some_and(|it| !it.was_opened_here()), arena.pin(lane));
        drop(arena);
        let fill = || {
            self.device().fill(address, size, POISON, lane.handle)?;
            host_visible.then(|| order.after(lane, None)).transpose()
        };
        // A captured fill would run again at each launch, over what the caller has put there since.
        let outcome = if in_foreign_scope { Ok(None) } else { order.if_uncaptured(lane, fill) };
        let outcome = match outcome {
            Ok(Some(Some(fence))) => order.wait_on_host(&fence.into()).map(|()| false),
            other => other.map(|filled| filled.is_some()).map_err(Error::from),
        };
        match outcome {
            Ok(true) => pin.lock().note_own_work(address, Class::of(size), Some(lane)),
            Ok(false) => {}
            Err(_) => pin.lock().note_unknown_work(address, Class::of(size)),
        }
        outcome.map(drop)
    }

    fn run(
        &self,
        work: Work,
        address: u64,
        offset: u64,
        size: u64,
        call: impl FnOnce(u64, u64) -> DriverResult<()>,
    ) -> Result<()> {
        let _open = self.arenas.keep_open()?;
        let found = (address != 0).then(|| self.supply.find_live(self.arenas, address)).transpose()?;
        let length = found.as_ref().map_or(0, |(_, block)| block.record.size);
        if offset.checked_add(size).is_none_or(|end| end > length) {
            return Err(Error::InvalidArgument(format!(
                "{size} bytes at offset {offset} do not fit in a block of {length} bytes"
            )));
        }
        let Some((mut arena, block)) = found.filter(|_| size > 0) else { return Ok(()) };
        if work == Work::Copy && arena.binding().capture().is_some_and(|capture| !capture.was_opened_here()) {
            return Err(would_break_capture());
        }
        // A free that races with this call succeeds, and its block waits for the hold.
        let (hold, home) = (Hold::default(), arena.arena());
        arena.add_user(&block, None, Some(&hold));
        let lane = arena.binding().registered().filter(|_| block.record.flags & flag::ORPHANED == 0);
        let pin = lane.map(|lane| arena.pin(lane));
        drop(arena);

        let outcome = match &pin {
            Some(Pin { lane, .. }) => self.on_stream(work, *lane, |stream| call(address + offset, stream)),
            None => self.on_device(|stream| call(address + offset, stream)),
        };

        let mut arena = home.lock();
        if matches!(outcome, Err(Error::Driver(_))) {
            arena.note_unknown_work(address, Class::of(length));
        } else if work == Work::Fill && pin.is_some() {
            arena.note_own_work(address, Class::of(length), None);
        }
        arena.remove_hold(address, Class::of(length), &hold);
        drop(arena);
        drop(pin);
        let freed = self.arenas.release(&hold);
        if !freed.is_empty() {
            self.supply.resume(self.arenas, freed);
        }
        outcome
    }

    fn on_stream(&self, work: Work, lane: Lane, call: impl FnOnce(u64) -> DriverResult<()>) -> Result<()> {
        let gate = self.device().commons().blocking_captures();
        let quiet = (lane.handle == LEGACY).then(|| gate.outside_captures_of_others());
        // Another stream can capture a fill, but the default one can only break a capture.
        let can_break = work == Work::Copy || lane.handle == LEGACY;
        if matches!(quiet, Some(None)) || (can_break && self.device().is_capturing(lane.handle)?) {
            return Err(would_break_capture());
        }
        Ok(call(lane.handle)?)
    }

    /// An unregistered stream may be gone, so the whole device stands in for it.
    fn on_device(&self, call: impl FnOnce(u64) -> DriverResult<()>) -> Result<()> {
        let why = "a block of an unregistered stream cannot be copied while a capture scope is open";
        let _quiet =
            self.arenas.order().outside_captures().ok_or_else(|| Error::InvalidState(why.to_owned()))?;
        self.device().synchronize()?;
        call(LEGACY)?;
        Ok(self.device().synchronize()?)
    }
}
