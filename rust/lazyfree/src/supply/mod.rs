//! Where an arena gets memory, and where memory goes back. Only this module knows the strategy.

mod async_frees;
mod direct;
mod heap;
mod source;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use direct::Direct;
use heap::HeapSupply;
pub use heap::{NoRoom, Plot, RECORDED_FREES, Resizer};
pub use source::Location;
use source::Source;

use crate::arena::{List, Locked, Pin};
use crate::arenas::{Ahead, Arenas, Freeing};
use crate::device::device_shared::Cleanup;
use crate::order::{Parked, StreamRef};
use crate::placement::{Class, Found, Record, padded};
use crate::settings::{Settings, Strategy};
use crate::units::{ALIGNMENT, Bytes, GRANULE, SLIVER, round_down};
use crate::{Error, PoolEvent, PoolStats, Result};

/// A block, or how many bytes must be freed at least before there is room for it.
pub type Attempt = std::result::Result<u64, u64>;

/// The idle timeout is counted in so many ticks.
pub const TICKS_PER_TIMEOUT: usize = 8;

/// Counts the ticks for which a reading has stayed the same.
#[derive(Default)]
struct Inactivity<T> {
    reading: T,
    ticks: usize,
}

impl<T: PartialEq> Inactivity<T> {
    fn count(&mut self, reading: T) -> usize {
        self.ticks = if reading == self.reading { self.ticks.saturating_add(1) } else { 0 };
        self.reading = reading;
        self.ticks
    }
}

/// A request that its stream's own memory could not serve.
pub struct SlowRequest<'a> {
    pub arenas: &'a Arenas,
    pub pin: &'a Pin<'a>,
    pub record: Record,
    /// Whether the pool may grow, or take memory from other streams.
    pub may_grow: bool,
    pub note: &'a dyn Fn(PoolEvent),
    /// Told of the block's address, under its arena's lock.
    pub placed: &'a dyn Fn(u64),
}

impl SlowRequest<'_> {
    /// Counts the block, which its arena now has.
    fn admit(&self, arena: &mut Locked<'_>, address: u64) {
        self.arenas.admit(arena, address, self.record.size);
        (self.placed)(address);
    }
}

enum Kind {
    Heap(Box<HeapSupply>),
    Direct(Box<Direct>),
}

pub struct Supply {
    kind: Kind,
    source: Arc<Source>,
    max_idle: Option<u64>,
}

impl Supply {
    pub fn new(arenas: &Arenas, settings: &Settings) -> Self {
        let source = Arc::new(Source::new(arenas.order().device(), settings));
        let kind = match settings.strategy {
            Strategy::Pool => Kind::Heap(Box::new(HeapSupply::new(settings, &source))),
            Strategy::DriverPool | Strategy::Eager => Kind::Direct(Box::new(Direct::new(settings, &source))),
        };
        Self { kind, source, max_idle: settings.max_idle }
    }

    /// Takes the initial memory.
    pub fn start(&self, arenas: &Arenas, note: &dyn Fn(PoolEvent)) -> Result<()> {
        match &self.kind {
            Kind::Heap(heap) => heap.start(note),
            Kind::Direct(direct) => Ok(direct.start(arenas.order())?),
        }
    }

    /// Places and counts a block in the memory that its arena has.
    pub fn reuse(
        &self,
        arenas: &Arenas,
        arena: &mut Locked<'_>,
        stream_ref: StreamRef,
        record: Record,
    ) -> Result<Option<u64>> {
        if !matches!(self.kind, Kind::Heap(_)) || (*arena.memory().surplus_mut() > 0 && !arena.is_captured())
        {
            return Ok(None);
        }
        Ok(arena.place(stream_ref, record)?.inspect(|&address| arenas.admit(arena, address, record.size)))
    }

    /// Places and counts a block in memory from anywhere. The caller holds no lock.
    pub fn obtain(&self, request: &SlowRequest<'_>) -> Result<Attempt> {
        self.serve(request, || match &self.kind {
            Kind::Heap(heap) => heap.obtain(request),
            Kind::Direct(direct) if request.may_grow => direct.obtain(request),
            Kind::Direct(_) => Ok(Err(0)),
        })
    }

    /// Makes an attempt, with the memory that holds have let go of. The caller holds no lock.
    pub fn serve(
        &self,
        request: &SlowRequest<'_>,
        attempt: impl FnOnce() -> Result<Attempt>,
    ) -> Result<Attempt> {
        let _open = request.arenas.keep_open()?;
        if request.may_grow && request.arenas.has_many_unfenced_blocks() {
            request.arenas.await_unknown_work(false)?;
        }
        self.give_home(request.arenas, request.arenas.take_released());
        let attempt = attempt();
        // A request that has found no room may want the overflow's idle pages next.
        if let (Kind::Heap(heap), Ok(Ok(_))) = (&self.kind, &attempt) {
            heap.shrink_overflow(request.arenas);
        }
        self.follow_cap(request.arenas);
        attempt
    }

    /// For the calls that `Settings::require_pages` has let through.
    fn heap(&self) -> &HeapSupply {
        match &self.kind {
            Kind::Heap(heap) => heap,
            Kind::Direct(_) => unreachable!("only lazyfree's own strategy has pages"),
        }
    }

    /// Places and counts a block on host pages, in a pool with an overflow. The caller holds no lock.
    pub fn overflow(&self, request: &SlowRequest<'_>) -> Result<Option<u64>> {
        Ok(self.serve(request, || Ok(heap::overflow::place(self.heap(), request)?.ok_or(0)))?.ok())
    }

    /// Reserves the addresses of a growable buffer. The caller keeps the pool open, and holds no lock.
    pub fn add_growable(&self, arenas: &Arenas, max: u64) -> Result<u64> {
        match self.heap().add_growable(arenas, max) {
            // Closed buffers keep their addresses for as long as idle pages lie there.
            Err(Error::Driver(error)) if error.is_out_of_memory() => {
                self.trim(arenas).and_then(|_| self.heap().add_growable(arenas, max))
            }
            outcome => outcome,
        }
    }

    /// Waits until no other call has the buffer. The caller keeps the pool open, and holds no lock.
    pub fn growable(&self, address: u64) -> Result<Resizer<'_>> {
        match &self.kind {
            Kind::Heap(heap) => heap.growable(address),
            Kind::Direct(_) => Err(heap::not_growable(address)),
        }
    }

    /// Moves the pages to the host or back, once no other call is in flight. The result releases those that they have
    /// lain on. The caller holds no lock.
    pub fn swap(&self, arenas: &Arenas, to: Location) -> Result<std::result::Result<Vec<Cleanup>, NoRoom>> {
        heap::swap(self.heap(), arenas, &arenas.keep_alone()?, to)
    }

    /// Precedes a swap, and mends what the last one has left undone.
    pub fn repair(&self, arenas: &Arenas) -> Result<()> {
        let _open = arenas.keep_open()?;
        Ok(self.heap().repair()?)
    }

    /// Where new pages come from.
    pub fn location(&self) -> Location {
        self.source.location()
    }

    pub fn bytes_at(&self, location: Location) -> u64 {
        self.source.bytes_at(location)
    }

    /// What counts in the limit.
    pub fn reserved(&self) -> u64 {
        self.source.reserved()
    }

    /// How many more bytes the device allows, or the host while the pool sleeps.
    pub fn room(&self) -> Result<u64> {
        Ok(self.source.room()?)
    }

    /// Tells the warm frees how far they may go under the cap on idle bytes.
    fn follow_cap(&self, arenas: &Arenas) {
        if let Some(cap) = self.max_idle {
            // What a graph holds counts as idle here, since a warm free would not notice that the graph has gone.
            arenas.keep_live(|| self.source.held().saturating_sub(cap));
        }
    }

    /// Locks the arena of a live block, or says what else lies at the address.
    pub fn find<'a>(&self, arenas: &'a Arenas, address: u64) -> Result<(Locked<'a>, Found)> {
        let invalid = |reason: String| Err(Error::InvalidPointer { address, reason });
        let home = match &self.kind {
            Kind::Heap(_) => arenas.for_address(address).map(|(index, class)| (index, class, None)),
            Kind::Direct(direct) => {
                direct.home(address).map(|(index, start, size)| (index, Class::of(size), Some(start)))
            }
        };
        let Some((index, class, start)) = home else {
            arenas.require_open()?;
            return invalid("it is not an address from this pool".to_owned());
        };
        let mut arena = arenas.lock(index)?;
        if let Some(block) = arena.find_live(address, class) {
            return Ok((arena, block));
        }
        let around = match start {
            // The directory has the first sliver of a detached block, and the first granule of a growable one.
            None => arena.blocks().around(address, class).or_else(|| {
                let starts = [SLIVER, GRANULE].map(|unit| round_down(address, unit));
                starts.into_iter().find_map(|start| Some((start, arena.find_live(start, class)?.record)))
            }),
            Some(start) => arena.find_live(start, class).map(|block| (start, block.record)),
        };
        match around.filter(|(start, record)| address < start + padded(record.size)) {
            Some((start, record)) => {
                invalid(format!("it lies inside the block of {} at {start:#x}", Bytes(record.size)))
            }
            None if address.is_multiple_of(ALIGNMENT) => Err(Error::DoubleFree(address)),
            None => invalid(format!("blocks start at multiples of {ALIGNMENT}")),
        }
    }

    /// Like `find`, for any purpose but freeing the block.
    pub fn find_live<'a>(&self, arenas: &'a Arenas, address: u64) -> Result<(Locked<'a>, Found)> {
        self.find(arenas, address).map_err(|error| match error {
            Error::DoubleFree(_) => {
                Error::InvalidPointer { address, reason: "the block has been freed".to_owned() }
            }
            other => other,
        })
    }

    /// Frees a live block. It cannot fail.
    pub fn take_back(
        &self,
        arenas: &Arenas,
        arena: Locked<'_>,
        block: &Found,
        freeing: Freeing,
        ahead: Option<Ahead>,
    ) {
        let parked = arenas.take_back(arena, block, freeing, ahead);
        match (&self.kind, parked) {
            (Kind::Heap(heap), parked) => heap.park(arenas, parked),
            (Kind::Direct(direct), Some(parked)) => direct.take_back(arenas, parked, freeing),
            (Kind::Direct(_), None) => {}
        }
        if arenas.held_bytes() > 0 {
            self.give_home(arenas, arenas.take_released());
        }
        self.tidy(arenas);
    }

    /// Takes back the blocks that holds have let go of, and does what the end of a capture allows again.
    pub fn resume(&self, arenas: &Arenas) {
        self.give_home(arenas, arenas.take_released());
        if let Kind::Direct(direct) = &self.kind {
            direct.reap_if_possible(arenas);
        }
        self.tidy(arenas);
    }

    fn give_home(&self, arenas: &Arenas, blocks: Vec<Parked>) {
        match &self.kind {
            Kind::Heap(heap) => heap.park(arenas, blocks),
            Kind::Direct(direct) => {
                blocks.into_iter().for_each(|it| direct.take_back(arenas, it, Freeing::Unknown))
            }
        }
    }

    fn tidy(&self, arenas: &Arenas) {
        if let Kind::Heap(heap) = &self.kind {
            heap.shrink_overflow(arenas);
            heap.enforce_cap(arenas);
        }
        self.follow_cap(arenas);
        self.retire(arenas);
    }

    /// Takes over the memory of streams that are gone.
    pub fn retire(&self, arenas: &Arenas) {
        if arenas.listed(List::Departed) > 0
            && let Ok(_open) = arenas.keep_open()
        {
            match &self.kind {
                Kind::Heap(heap) => heap.retire(arenas),
                Kind::Direct(_) => arenas.retire(drop),
            }
        }
    }

    /// Returns all that is idle to the driver, and gives the bytes.
    pub fn trim(&self, arenas: &Arenas) -> Result<u64> {
        let (_open, _recording) = (arenas.keep_open()?, arenas.order().keep_recording());
        self.source.device().device_shared().clean_up();
        let before = self.source.reserved();
        arenas.await_unknown_work(false)?;
        self.give_home(arenas, arenas.take_released());
        let released = match &self.kind {
            Kind::Heap(heap) => heap.trim(arenas)?,
            Kind::Direct(direct) => {
                direct.trim(arenas).map(|()| before.saturating_sub(self.source.reserved()))?
            }
        };
        arenas.shrink();
        self.retire(arenas);
        log::debug!("{}: returned {} to the driver", arenas.order().pool(), Bytes(released));
        Ok(released)
    }

    /// Counts a tick of the idle timeout, and returns to the driver what has been idle for all of it. It records
    /// no event and waits for no work. `record` is called unless leaving the tick out would change nothing.
    pub fn tick(&self, arenas: &Arenas, record: &dyn Fn()) -> Result<()> {
        let released = match &self.kind {
            Kind::Heap(heap) => heap::tick(heap, arenas, record)?,
            Kind::Direct(direct) => direct.tick(arenas, record)?,
        };
        if released > 0 {
            self.follow_cap(arenas);
            log::debug!(
                "{}: returned {} of idle memory to the driver",
                arenas.order().pool(),
                Bytes(released)
            );
        }
        Ok(())
    }

    /// Gives up all memory, for a cleanup that can outlast the pool. No call may be in flight.
    pub fn close(&self) -> Cleanup {
        let mut give_back = match &self.kind {
            Kind::Heap(heap) => heap.close(),
            Kind::Direct(direct) => direct.close(),
        };
        let source = Arc::clone(&self.source);
        Box::new(move || {
            if source.was_used() && !source.device().was_reset() {
                source.device().synchronize()?;
            }
            give_back()?;
            source.set_reserved(0);
            Ok(())
        })
    }

    /// Gives a new pool another's pages and blocks. Returns false if the strategy has no say in where blocks lie.
    pub fn lay_out(&self, arenas: &Arenas, pages: &[Range<u64>], blocks: &[Plot]) -> Result<bool> {
        match &self.kind {
            Kind::Heap(heap) => heap::lay_out(heap, arenas, pages, blocks).map(|()| true),
            Kind::Direct(_) => Ok(false),
        }
    }

    /// The pages or segments, in order of address. The other strategies have none.
    pub fn pages(&self) -> Vec<Range<u64>> {
        match &self.kind {
            Kind::Heap(heap) => heap.pages(),
            Kind::Direct(_) => Vec::new(),
        }
    }

    /// For each growable buffer, the pages that no other request can have.
    pub fn growables(&self) -> Vec<Range<u64>> {
        match &self.kind {
            Kind::Heap(heap) => heap.growables(),
            Kind::Direct(_) => Vec::new(),
        }
    }

    /// The sizes, by address, of the blocks that the driver has placed and not got back. A heap has none.
    pub fn drivers_blocks(&self) -> BTreeMap<u64, u64> {
        match &self.kind {
            Kind::Heap(_) => BTreeMap::new(),
            Kind::Direct(direct) => direct.blocks(),
        }
    }

    /// The counters that are the supply's to know.
    pub fn stats(&self, allocations: u64) -> PoolStats {
        self.source.stats(allocations)
    }

    /// Panics unless arenas and supply agree. No other thread may be in the pool. Returns the mapped pages.
    #[cfg(test)]
    pub fn check(&self, arenas: &Arenas) -> Vec<Range<u64>> {
        arenas.each().for_each(|mut arena| arena.check());
        match &self.kind {
            Kind::Heap(heap) => heap.check(arenas),
            Kind::Direct(direct) => {
                direct.check();
                Vec::new()
            }
        }
    }
}
