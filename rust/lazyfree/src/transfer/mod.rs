//! Fills and copies. Each pins its block and its stream, and holds no lock that another call needs.

mod claim;
mod exchange;
mod pinned_stream;
mod queue;
mod staging;
mod tickets;

use std::ops::Range;
use std::sync::Arc;

use claim::Claim;
pub use claim::Place;
pub use exchange::{Direction, HostSide};
pub use queue::Source;
pub use staging::Staging;
pub use tickets::{Ticket, Tickets};

use crate::arenas::Arenas;
pub use crate::device::host_memory::HostMemory;
use crate::device::{Device, DriverResult, LEGACY};
use crate::order::{Next, StreamRef};
use crate::placement::Class;
use crate::runs::length;
use crate::supply::Supply;
use crate::{Error, MemoryKind, Result, Stream};

/// Every floating-point format reads a run of this byte as NaN.
const POISON: u8 = 0xFF;

/// Whether the work is only queued, so that a capture can take it in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Work {
    Fill,
    Copy,
}

fn overlapping() -> Error {
    Error::InvalidArgument("the source and the target of a copy overlap".to_owned())
}

fn would_break_capture() -> Error {
    Error::InvalidState(
        "using the block's stream for this would break the graph capture in progress".to_owned(),
    )
}

#[derive(Clone, Copy)]
pub struct Transfers<'a> {
    arenas: &'a Arenas,
    supply: &'a Supply,
}

impl<'a> Transfers<'a> {
    pub(crate) fn new(arenas: &'a Arenas, supply: &'a Supply) -> Self {
        Self { arenas, supply }
    }

    fn device(&self) -> &'a dyn Device {
        &**self.arenas.order().device()
    }

    /// A place in a block, on the stream of its allocation.
    pub fn place(&self, address: u64, offset: u64) -> Place<'a> {
        Place { pool: *self, address, offset, stream: None }
    }

    pub fn fill(&self, address: u64, offset: u64, size: u64, byte: u8) -> Result<()> {
        self.run(Work::Fill, self.place(address, offset), size, |at, stream| {
            self.device().fill(at, size, byte, stream)
        })
    }

    pub fn write(&self, address: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        self.place(address, offset).write(bytes)
    }

    pub fn read(&self, address: u64, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.place(address, offset).read(bytes)
    }

    /// Fills the bytes of a block that nobody has been given yet, on the stream that asked for them.
    pub(crate) fn poison(
        &self,
        (address, class): (u64, Class),
        bytes: Range<u64>,
        stream: Stream,
        host_visible: bool,
    ) -> Result<()> {
        let (_open, order) = (self.arenas.keep_open()?, self.arenas.order());
        let (arena, stream_ref) = self.arenas.for_stream(stream)?;
        let (in_foreign_scope, pin) =
            (arena.binding().scope().is_some_and(|it| !it.was_opened_here()), arena.pin(stream_ref));
        drop(arena);
        let fill = || {
            self.device().fill(address + bytes.start, length(&bytes), POISON, stream_ref.handle)?;
            host_visible.then(|| order.after(stream_ref, None)).transpose()
        };
        // A captured fill would run again at each launch, over what the caller has put there since.
        let outcome = if in_foreign_scope { Ok(None) } else { order.if_uncaptured(stream_ref, fill) };
        let outcome = match outcome {
            Ok(Some(Some(fence))) => order.wait_on_host(&fence.into()).map(|()| false),
            other => other.map(|filled| filled.is_some()),
        };
        match outcome {
            Ok(true) => pin.lock().users().note_own_work(address, class, Some(stream_ref)),
            Ok(false) => {}
            Err(_) => pin.lock().users().note_unknown_work(address, class),
        }
        Ok(outcome.map(drop)?)
    }

    /// Keeps the memory under a range of a pinned or managed block addressable, even once the pool has closed.
    pub fn view(&self, address: u64, offset: u64, size: u64) -> Result<Arc<HostMemory>> {
        let _claim = Claim::new(self.place(address, offset), size)?;
        if self.device().was_reset() {
            return Err(crate::DriverError::reset().into());
        }
        let why = "the host cannot address device memory; use a pool of pinned or managed memory";
        let memory = self.device().host_memory(address).ok_or_else(|| Error::Unsupported(why.to_owned()))?;
        if memory.kind() == MemoryKind::Managed && !self.device().shares_managed_memory() {
            let why = "on this system the host may not touch managed memory while any kernel runs";
            return Err(Error::Unsupported(why.to_owned()));
        }
        Ok(memory)
    }

    /// Makes the reuse of a live block wait for the work queued on all streams by the time that it is freed.
    pub fn use_anywhere(&self, address: u64) -> Result<()> {
        Claim::of_block(*self, address).map(|claim| claim.iter().for_each(Claim::note_unknown_work))
    }

    /// Makes a call with the start of a range, and a stream that follows the block's own.
    fn run(
        &self,
        work: Work,
        place: Place<'a>,
        size: u64,
        call: impl FnOnce(u64, u64) -> DriverResult<()>,
    ) -> Result<()> {
        let Some(claim) = Claim::new(place, size)? else { return Ok(()) };
        if claim.is_in_foreign_scope() {
            return Err(would_break_capture());
        }
        let call = |stream| call(claim.start(), stream);
        let outcome = match claim.stream_ref() {
            Some(stream_ref) => self.on_stream(work, stream_ref, call),
            None => self.on_device(call),
        };
        if matches!(outcome, Err(Error::Driver(_))) {
            claim.note_unknown_work();
        } else if work == Work::Fill && claim.stream_ref().is_some() {
            claim.note_own_work();
        } else {
            claim.end_with(Next::Nothing);
        }
        outcome
    }

    fn on_stream<T>(
        &self,
        work: Work,
        stream_ref: StreamRef,
        call: impl FnOnce(u64) -> DriverResult<T>,
    ) -> Result<T> {
        let gate = self.device().device_shared().blocking_captures();
        let guard = (stream_ref.handle == LEGACY).then(|| gate.outside_captures_of_others());
        // Another stream can capture a fill, but the default one can only break a capture.
        let can_break = work == Work::Copy || stream_ref.handle == LEGACY;
        if matches!(guard, Some(None)) || (can_break && self.device().is_capturing(stream_ref.handle)?) {
            return Err(would_break_capture());
        }
        Ok(call(stream_ref.handle)?)
    }

    /// An unregistered stream may be gone, so the whole device stands in for it.
    fn on_device(&self, call: impl FnOnce(u64) -> DriverResult<()>) -> Result<()> {
        self.device().synchronize()?;
        self.on_stream(Work::Copy, StreamRef::LEGACY, |stream| {
            call(stream).and_then(|()| self.device().synchronize_stream(stream))
        })
    }

    fn shares_gpu_with(&self, other: &Transfers<'_>) -> bool {
        std::ptr::eq(self.device().device_shared(), other.device().device_shared())
    }
}
