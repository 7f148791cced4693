//! Which arena serves which stream and which address, and what takes more than one of them.
//!
//! Streams are told apart by the driver's id, since handles are issued again. A handle is used only
//! during the call that brought it, or while its stream is registered. A registered stream is named
//! by a token that holds its arena's index, so that finding the arena takes no lookup, or by its handle.
//!
//! An arena goes with its registration and its last block, and leaves its memory in the shared free list. With all arenas
//! in use, a new stream takes one over with its blocks.

mod calls;
mod capture;
mod demand;
mod directory;
mod freeing;
mod hints;
#[allow(unsafe_code)]
mod recycled;
mod registry;
mod scopes;
mod slots;
mod warm;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use calls::Calls;
pub use calls::{Alone, Open};
use dashmap::DashMap;
use demand::{Demand, Level};
use directory::Directory;
pub use freeing::{Ahead, Freeing};
use hints::{Hint, Hints};
use parking_lot::Mutex;
use registry::{FIRST_PROVISIONAL_ID, Registry};
use scopes::Scopes;
pub use slots::Traffic;
use slots::{MAX_ARENAS, Slots};

use crate::arena::{Arena, Context, FreeRanges, List, Locked};
use crate::device::{Device, LEGACY, PER_THREAD};
use crate::order::{Fences, LEGACY_ID, Order, StreamRef};
use crate::placement::{Blocks, Class, Found, Record};
use crate::settings::Settings;
use crate::units::{GRANULE, SLIVER};
use crate::{Error, Result, Stream};

/// No handle has this bit, as handles are user-space pointers.
const TOKEN_BIT: u64 = 1 << 63;

/// The lookup of raw streams has this many locks, whatever the number of processors.
const SHARDS: usize = 16;

#[inline]
fn is_raw(stream: Stream) -> bool {
    stream.0 as i64 > 0
}

pub struct Arenas {
    slots: Slots,
    directory: Directory,
    hints: Hints,
    context: Arc<Context>,
    /// Arenas by the driver's id of their stream.
    by_stream_id: DashMap<u64, usize>,
    /// Those whose token is their handle.
    by_handle: DashMap<u64, usize>,
    /// Taken before an arena.
    registry: Mutex<Registry>,
    demand: Demand,
    scopes: Scopes,
    /// Held during a wait for the whole device, and taken before an arena.
    device_wait: Mutex<()>,
    closing: AtomicBool,
    calls: Calls,
}

impl Arenas {
    pub fn new(settings: Settings, device: Arc<dyn Device>) -> Self {
        crate::sync::prepare();
        let order = Order::new(settings.name.clone(), device, settings.host_visible());
        let (idle_arenas, least_live) = Default::default();
        let context = Arc::new(Context { settings, order, idle_arenas, least_live });
        let arenas = Self {
            slots: Slots::new(Arena::vacant(0, Arc::clone(&context))),
            directory: Directory::default(),
            hints: Hints::default(),
            context,
            by_stream_id: DashMap::with_shard_amount(SHARDS),
            by_handle: DashMap::with_shard_amount(2),
            registry: Mutex::default(),
            demand: Demand::default(),
            scopes: Scopes::default(),
            device_wait: Mutex::default(),
            closing: AtomicBool::new(false),
            calls: Calls::default(),
        };
        let mut default = arenas.occupy_vacant().expect("a new pool has room");
        default.lifecycle().bind(StreamRef::LEGACY, Fences::default());
        default.lifecycle().register(LEGACY, LEGACY);
        drop(default);
        arenas
    }

    pub fn order(&self) -> &Order {
        &self.context.order
    }

    fn device(&self) -> &dyn Device {
        &**self.order().device()
    }

    pub fn lock(&self, index: usize) -> Result<Locked<'_>> {
        // Only a directory that is being cleared names an arena that never was.
        self.slots.get(index).ok_or(Error::Closed)?.lock().open()
    }

    /// The arena and the heap that have an address, or had it last.
    pub fn for_address(&self, address: u64) -> Option<(usize, Class)> {
        self.directory.owner(address)
    }

    pub fn assign(&self, range: &Range<u64>, owner: Option<(usize, Class)>) {
        self.directory.assign(range, owner);
    }

    pub fn require_open(&self) -> Result<()> {
        if self.closing.load(SeqCst) { Err(Error::Closed) } else { Ok(()) }
    }

    pub fn keep_open(&self) -> Result<Open<'_>> {
        self.require_open()?;
        let open = self.calls.enter();
        self.require_open().map(|()| open)
    }

    /// Waits for the calls that keep the pool open, and makes new ones wait. The caller holds no lock.
    pub fn keep_alone(&self) -> Result<Alone<'_>> {
        let alone = self.calls.exclude();
        self.require_open().map(|()| alone)
    }

    /// Like `keep_open`, but first runs `work` while no other call keeps the pool open. If they do not pause
    /// for a moment, it runs beside them.
    pub fn keep_open_after<T>(&self, work: impl FnOnce() -> T) -> Result<(Open<'_>, T)> {
        const TIMEOUT: Duration = Duration::from_millis(100);
        let Some(alone) = self.calls.exclude_within(TIMEOUT) else {
            return Ok((self.keep_open()?, work()));
        };
        let outcome = self.require_open().map(|()| work())?;
        Ok((Open::after(alone), outcome))
    }

    /// The handle that a stream's rows show, without a call to the driver. It is 0 if the token has ended.
    pub fn handle_of(&self, stream: Stream) -> u64 {
        if is_raw(stream) {
            stream.0
        } else {
            self.for_token(stream).map_or(0, |it| it.binding().stream_ref().handle)
        }
    }

    pub fn for_token(&self, stream: Stream) -> Result<Locked<'_>> {
        let arena = match is_raw(stream) {
            true => self.by_handle.get(&stream.0).and_then(|index| self.slots.get(*index)),
            false => self.by_token(stream),
        };
        let arena = arena.map(|arena| arena.lock().open()).transpose()?;
        arena
            .filter(|arena| arena.binding().registered().is_some() && arena.binding().token() == stream.0)
            .ok_or_else(|| {
                // A token would mean nothing to its reader.
                let name =
                    if is_raw(stream) { format!("stream {:#x}", stream.0) } else { "the stream".to_owned() };
                Error::InvalidState(format!(
                    "{name} is not registered with this pool, or its registration is closed"
                ))
            })
    }

    /// Locks the arena of a stream, giving it one if it has none, and notes whether the stream is being captured.
    /// If not, it records the events that others wait for. The caller holds no lock.
    pub fn for_stream(&self, stream: Stream) -> Result<(Locked<'_>, StreamRef)> {
        if !is_raw(stream) {
            let mut arena = self.for_token(stream)?;
            let stream_ref = arena.stream().ask().map(|()| arena.binding().stream_ref())?;
            arena.stream().record_awaited_events(stream_ref);
            return Ok((arena, stream_ref));
        }
        self.require_open()?;
        if self.device().may_be_capturing(stream.0) && self.device().is_capturing(stream.0)? {
            return self.for_captured(stream.0);
        }
        let stream_ref = StreamRef { id: self.device().stream_id_at_hand(stream.0)?, handle: stream.0 };
        let mut arena = self.for_id(stream_ref.id).map_or_else(|| self.bind(stream_ref), Ok)?;
        arena.lifecycle().note_call();
        arena.stream().note_answer(None);
        arena.stream().record_awaited_events(stream_ref);
        if stream.0 != PER_THREAD {
            let registered = arena.binding().token() == stream.0;
            self.hints.set(stream.0, Hint { index: arena.arena().index(), registered });
        }
        Ok((arena, stream_ref))
    }

    pub fn for_id(&self, id: u64) -> Option<Locked<'_>> {
        let index = if id == LEGACY_ID { 0 } else { *self.by_stream_id.get(&id)? };
        self.lock(index).ok().filter(|arena| arena.binding().stream_ref().id == id)
    }

    fn bind<'a>(&'a self, stream_ref: StreamRef) -> Result<Locked<'a>> {
        let known_id = Some(stream_ref.id).filter(|&id| id < FIRST_PROVISIONAL_ID);
        if !self.device().owns_stream(stream_ref.handle)? {
            let why = format!("stream {:#x} belongs to another device or context", stream_ref.handle);
            return Err(Error::InvalidArgument(why));
        }
        let mut registry = self.registry.lock();
        self.require_open()?;
        if let Some(arena) = self.for_id(stream_ref.id) {
            return Ok(arena);
        }
        let crowded = registry.arrive(known_id);
        let mut next_unclaimed = || self.lock(registry.next()?).ok().filter(Locked::is_unclaimed);
        // Each gets a second chance, so it takes more than two looks to send one away.
        for mut other in (0..if crowded { 3 } else { 0 }).filter_map(|_| next_unclaimed()) {
            if !other.lifecycle().take_seen() {
                other.lifecycle().depart();
            }
        }
        // Only an arena whose work is known can be taken over.
        let with_work = |arena: Locked<'a>| Some((arena.binding().fences_for_others()?, arena));
        let vacant = self.occupy_vacant().map(|arena| (Fences::default(), arena));
        let taken_over = || (0..MAX_ARENAS).filter_map(|_| next_unclaimed()).find_map(with_work);
        let (owed, mut arena) = vacant.or_else(taken_over).ok_or_else(|| {
            Error::InvalidState(format!(
                "a pool serves at most {MAX_ARENAS} streams at once; close some registrations"
            ))
        })?;
        let last = arena.binding().stream_ref().id;
        arena.lifecycle().bind(stream_ref, owed);
        registry.remove(last);
        registry.add(stream_ref);
        self.by_stream_id.remove(&last);
        self.by_stream_id.insert(stream_ref.id, arena.arena().index());
        registry.set_unregistered(arena.arena().index(), true);
        Ok(arena)
    }

    fn occupy_vacant(&self) -> Option<Locked<'_>> {
        let arena = self.slots.first_vacant(|index| Arena::vacant(index, Arc::clone(&self.context)))?.lock();
        self.slots.set_occupied(arena.arena(), true);
        Some(arena)
    }

    /// With `by_handle`, the token is the handle itself.
    pub fn register(&self, stream: Stream, by_handle: bool) -> Result<Stream> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        if stream.0 == PER_THREAD {
            let why = "the per-thread stream is another stream on each thread, and cannot be registered";
            return Err(Error::InvalidArgument(why.to_owned()));
        }
        let pin = self.for_stream(stream).map(|(arena, stream_ref)| arena.pin(stream_ref))?;
        if stream == Stream::DEFAULT {
            return Ok(stream);
        }
        let (mut registry, mut arena) = (self.registry.lock(), pin.lock().open()?);
        if arena.binding().registered().is_some() {
            let why = format!("stream {:#x} is already registered with this pool", pin.stream_ref.handle);
            return Err(Error::InvalidState(why));
        }
        if arena.is_captured() {
            let why = "a stream cannot be registered while it is being captured";
            return Err(Error::InvalidState(why.to_owned()));
        }
        let token = match by_handle {
            true => pin.stream_ref.handle,
            false => TOKEN_BIT | (SERIAL.fetch_add(1, Relaxed) * MAX_ARENAS as u64) | pin.index() as u64,
        };
        arena.lifecycle().note_call();
        arena.lifecycle().register(pin.stream_ref.handle, token);
        registry.set_unregistered(pin.index(), false);
        if by_handle {
            self.by_handle.insert(token, pin.index());
            self.hints.set(token, Hint { index: pin.index(), registered: true });
        }
        Ok(Stream(token))
    }

    /// Waits only for the calls in flight on this stream.
    pub fn unregister(&self, stream: Stream) -> Result<()> {
        let (mut registry, mut arena) = (self.registry.lock(), self.for_token(stream)?);
        if arena.binding().scope().is_some() {
            let why = "end the stream's capture scope before closing its registration";
            return Err(Error::InvalidState(why.to_owned()));
        }
        registry.set_unregistered(arena.arena().index(), true);
        self.by_handle.remove(&stream.0);
        drop(registry);
        arena.lifecycle().unregister();
        Ok(())
    }

    pub fn listed(&self, list: List) -> usize {
        self.context.idle_arenas.len(list)
    }

    /// Takes the arena that has waited longest off a list.
    pub fn next_on(&self, list: List) -> Option<Locked<'_>> {
        let mut arena = self.lock(self.context.idle_arenas.pop(list)?).ok()?;
        arena.delist(list);
        Some(arena)
    }

    /// Locks each arena that has a stream, one after the other.
    pub fn each(&self) -> impl Iterator<Item = Locked<'_>> {
        self.slots.occupied().map(Arena::lock)
    }

    /// Locks them all at once. Only the holder of the shared state may do so. It gives up on one that stays busy,
    /// since the calls of those that it has are waiting.
    pub fn all(&self) -> Option<Vec<Locked<'_>>> {
        const TIMEOUT: Duration = Duration::from_millis(5);
        let lock = |arena| {
            let began = Instant::now();
            let tries = std::iter::repeat_with(|| Arena::try_lock(arena).ok_or_else(std::thread::yield_now));
            tries
                .take_while(|tried| tried.is_ok() || began.elapsed() < TIMEOUT)
                .find_map(std::result::Result::ok)
        };
        self.demand.lock_all(self.slots.occupied().map(lock))
    }

    /// Vacates the arenas whose streams and blocks are gone, and hands over their memory.
    pub fn retire(&self, mut receive: impl FnMut(FreeRanges)) {
        for _ in 0..self.listed(List::Departed) {
            let mut registry = self.registry.lock();
            let Some(mut arena) = self.next_on(List::Departed) else { return };
            let id = arena.binding().stream_ref().id;
            if let Some(free_ranges) = arena.lifecycle().vacate() {
                self.by_stream_id.remove(&id);
                registry.remove(id);
                self.slots.set_occupied(arena.arena(), false);
                registry.set_unregistered(arena.arena().index(), false);
                drop((arena, registry));
                receive(free_ranges);
            }
        }
    }

    /// Gives back host memory, and takes every unregistered stream without blocks to be gone.
    pub fn shrink(&self) {
        for mut arena in self.each() {
            arena.memory().shrink();
            if arena.is_unclaimed() && arena.arena().counters().live_bytes() == 0 {
                arena.lifecycle().depart();
            }
        }
        self.registry.lock().forget_returns();
    }

    fn report(&self, arena: &Locked<'_>) {
        if arena.arena().counters().is_due() {
            self.demand.report(&self.slots, arena.arena());
        }
    }

    /// Counts a block that a slow path has placed.
    pub fn admit(&self, arena: &mut Locked<'_>, address: u64, size: u64) {
        self.report(arena);
        arena.admit(address, size);
        self.report(arena);
    }

    /// Gives an arena a block that lies in no heap. The directory knows only where it starts.
    pub fn admit_detached(&self, arena: &mut Locked<'_>, address: u64, record: Record) {
        let first = if record.is_growable() { GRANULE } else { SLIVER };
        self.assign(&(address..address + record.extent()), None);
        self.assign(&(address..address + first), Some((arena.arena().index(), record.class())));
        self.report(arena);
        arena.admit_detached(address, record);
        self.report(arena);
    }

    /// Changes and counts the size of a growable buffer.
    pub fn resize(&self, arena: &mut Locked<'_>, block: &Found, size: u64) {
        self.report(arena);
        arena.resize(block, size);
        self.report(arena);
    }

    /// The caller holds no arena.
    pub fn level(&self) -> Level {
        self.demand.level(&self.slots)
    }

    /// The caller holds no arena.
    pub fn live_bytes(&self) -> u64 {
        self.demand.live_bytes(&self.slots)
    }

    /// Has warm frees leave this many bytes live. Of several threads, the last one sees the newest figure.
    pub fn keep_live(&self, least: impl Fn() -> u64) {
        loop {
            std::sync::atomic::fence(SeqCst);
            let now = least();
            if self.context.least_live.load(SeqCst) == now {
                return;
            }
            self.context.least_live.store(now, SeqCst);
        }
    }

    pub fn traffic(&self) -> Traffic {
        let traffic = self.slots.traffic();
        Traffic { peak_live_bytes: traffic.peak_live_bytes.max(self.demand.peak()), ..traffic }
    }

    pub fn graph_bytes(&self) -> u64 {
        self.order().held().graph_bytes()
    }

    pub fn held_bytes(&self) -> u64 {
        self.order().held().bytes()
    }

    /// Refuses new calls, waits for those in flight, and hands over each arena's blocks. The guard makes
    /// a second closer wait for the first, and the flag is true for the first.
    pub fn close(&self, mut receive: impl FnMut(&Blocks)) -> (Alone<'_>, bool) {
        self.closing.store(true, SeqCst);
        let (alone, mut registry) = (self.calls.exclude(), self.registry.lock());
        let first = self.lock(0).is_ok();
        self.slots.all().for_each(|arena| receive(&arena.lock().lifecycle().close()));
        *registry = Registry::default();
        drop(registry);
        for map in [&self.by_stream_id, &self.by_handle] {
            map.clear();
            map.shrink_to_fit();
        }
        self.directory.clear();
        self.context.idle_arenas.clear();
        self.scopes.take_all().for_each(|scope| self.release_scope(&scope));
        self.order().close();
        (alone, first)
    }
}
