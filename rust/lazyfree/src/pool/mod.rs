//! The pool: an arena for each stream, and a ledger of what the driver has given.
//!
//! Locks. A warm allocation or free takes its own arena's lock and no other. Whatever involves the
//! driver's memory or several arenas takes the ledger first, and only the holder of the ledger may
//! hold more than one arena. The device's gate is taken before the ledger.

mod access;
mod allocate;
mod arena;
mod blocks;
mod builder;
mod capture;
#[cfg(test)]
mod check;
mod close;
mod direct;
mod directory;
mod free;
mod kernel_heap;
mod ladder;
mod pages;
mod release;
mod report;
mod streams;
mod survey;

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub use allocate::Request;
use arena::{Arena, NO_TOKEN};
use builder::Settings;
pub use builder::{PoolBuilder, Strategy};
pub use capture::CaptureScope;
use dashmap::DashMap;
use directory::Directory;
pub use kernel_heap::{KernelHeap, KernelHeapStats};
use pages::Pages;
use parking_lot::{Mutex, MutexGuard, RwLock, RwLockReadGuard};

use crate::device::commons::Commons;
use crate::device::{Device, DeviceInfo, LEGACY};
use crate::trace::Recorder;
use crate::{Error, PoolEvent, Result};

const MAX_ARENAS: usize = 4096;

/// Aligned so that the locks of two arenas never share a pair of cache lines.
#[repr(align(128))]
struct ArenaLock(Mutex<Arena>);

type ArenaGuard<'a> = MutexGuard<'a, Arena>;

/// Counters that only slow paths change.
#[derive(Default)]
#[repr(align(128))]
struct Totals {
    reserved_bytes: AtomicU64,
    peak_reserved_bytes: AtomicU64,
    driver_calls: AtomicU64,
    /// Allocations that needed new device memory.
    fresh_allocations: AtomicU64,
    remaps: AtomicU64,
    out_of_memory_errors: AtomicU64,
    double_frees: AtomicU64,
    invalid_frees: AtomicU64,
    /// Kept only under a cap on idle bytes, like `unreleasable_bytes`.
    live_bytes: AtomicU64,
    /// What stayed idle after the last attempt to get under that cap.
    unreleasable_bytes: AtomicU64,
}

impl Totals {
    fn reserved(&self) -> u64 {
        self.reserved_bytes.load(Relaxed)
    }

    /// Needs the ledger.
    fn set_reserved(&self, bytes: u64) {
        self.reserved_bytes.store(bytes, Relaxed);
        self.peak_reserved_bytes.fetch_max(bytes, Relaxed);
    }
}

struct Ledger {
    closed: bool,
    pages: Pages,
    direct: direct::Book,
    /// This pool's part of the device's open captures.
    own_captures: u32,
    /// The most live bytes seen so far, and what that was when the pool last grew.
    peak_demand: u64,
    demand_at_last_growth: u64,
}

/// The ledger. No capture scope opens or ends on the device while it is held.
struct LedgerGuard<'a> {
    ledger: MutexGuard<'a, Ledger>,
    _gate: RwLockReadGuard<'a, ()>,
}

impl Deref for LedgerGuard<'_> {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        &self.ledger
    }
}

impl DerefMut for LedgerGuard<'_> {
    fn deref_mut(&mut self) -> &mut Ledger {
        &mut self.ledger
    }
}

/// A thread-safe, stream-ordered pool of GPU memory on one device.
///
/// Live blocks never overlap, never move, and are 256-byte aligned. Reuse never overtakes work that
/// was queued before the free, on the freeing stream or on one declared with [`Pool::use_on`].
/// Dropping the pool closes it.
pub struct Pool {
    arenas: Box<[OnceLock<Box<ArenaLock>>]>,
    directory: Directory,
    settings: Settings,
    injected_failures: AtomicU32,
    has_events: AtomicBool,
    device: Arc<dyn Device>,
    recorder: Option<Recorder>,
    arena_count: AtomicUsize,
    /// Arenas by the driver's id of their stream.
    by_stream_id: DashMap<u64, usize>,
    /// Tokens by handle, for streams in a capture scope: a capturing stream may not be asked its id.
    capturing: DashMap<u64, u64>,
    totals: Arc<Totals>,
    ledger: Box<Mutex<Ledger>>,
    events: Mutex<VecDeque<PoolEvent>>,
    /// Shared by copies and fills, which hold no other lock. Taken before the ledger.
    transfers: RwLock<()>,
}

impl Pool {
    /// Starts choosing settings.
    pub fn builder() -> PoolBuilder {
        PoolBuilder::default()
    }

    fn new(settings: Settings, device: Arc<dyn Device>) -> Result<Self> {
        let totals = Arc::new(Totals::default());
        let ledger = Ledger {
            closed: false,
            pages: Pages::new(&device, &settings, &totals),
            direct: direct::Book::default(),
            own_captures: 0,
            peak_demand: 0,
            demand_at_last_growth: 0,
        };
        let pool = Self {
            arenas: (0..MAX_ARENAS).map(|_| OnceLock::new()).collect(),
            directory: Directory::default(),
            settings,
            injected_failures: AtomicU32::new(0),
            has_events: AtomicBool::new(false),
            device,
            recorder: None,
            arena_count: AtomicUsize::new(0),
            by_stream_id: DashMap::new(),
            capturing: DashMap::new(),
            totals,
            ledger: Box::new(Mutex::new(ledger)),
            events: Mutex::default(),
            transfers: RwLock::default(),
        };
        {
            let mut ledger = pool.open_ledger()?;
            pool.commons().clean_up();
            let mut arena = pool.add_arena(&mut ledger)?;
            (arena.stream_id, arena.handle, arena.token) = (streams::LEGACY_ID, LEGACY, LEGACY);
            arena.refresh();
            match pool.settings.strategy {
                Strategy::Pool => pool.take_initial_memory(&mut ledger, &mut arena)?,
                Strategy::DriverPool => pool.adopt_driver_pool(&mut ledger)?,
                Strategy::Eager => {}
            }
        }
        Ok(pool)
    }

    fn record_to(&mut self, recorder: Option<Recorder>) {
        self.recorder = recorder;
        let mut arena = self.lock(0);
        arena.plain = self.is_plain();
        arena.refresh();
    }

    /// Whether the settings leave nothing to do on a warm call but place or release the block.
    fn is_plain(&self) -> bool {
        let settings = &self.settings;
        settings.strategy == Strategy::Pool
            && !settings.host_visible()
            && !settings.delay_reuse
            && settings.max_idle.is_none()
            && self.recorder.is_none()
            && !self.settings.poison
    }

    /// The device that the pool is on.
    pub fn device(&self) -> &DeviceInfo {
        self.device.info()
    }

    /// The pool's limit in bytes, if it has one.
    pub fn limit(&self) -> Option<u64> {
        self.settings.limit
    }

    /// The bytes that are free on the device now, or on the host for pinned memory.
    pub fn device_free_bytes(&self) -> Result<u64> {
        Ok(self.device.memory(self.settings.kind)?.free)
    }

    /// Writes out what a trace recording has buffered. Closing the pool does so too.
    pub fn flush_trace(&self) {
        if let Some(recorder) = &self.recorder {
            recorder.flush();
        }
    }

    fn commons(&self) -> &Commons {
        self.device.commons()
    }

    fn open_ledger(&self) -> Result<LedgerGuard<'_>> {
        let _gate = self.commons().gate.read();
        let ledger = self.ledger.lock();
        if ledger.closed { Err(Error::Closed) } else { Ok(LedgerGuard { ledger, _gate }) }
    }

    /// Takes the ledger as proof that nobody else is adding one.
    fn add_arena(&self, _: &mut Ledger) -> Result<ArenaGuard<'_>> {
        let index = self.arena_count.load(Relaxed);
        let slot = self.arenas.get(index).ok_or_else(|| {
            Error::InvalidState(format!(
                "a pool serves at most {MAX_ARENAS} streams at once; close some registrations"
            ))
        })?;
        let (plain, delay_reuse) = (self.is_plain(), self.settings.delay_reuse);
        let mut arena = Arena { index, plain, delay_reuse, token: NO_TOKEN, ..Arena::default() };
        arena.refresh();
        let guard = slot.get_or_init(|| Box::new(ArenaLock(Mutex::new(arena)))).0.lock();
        self.arena_count.store(index + 1, Relaxed);
        Ok(guard)
    }

    #[inline]
    fn try_lock_index(&self, index: usize) -> Option<ArenaGuard<'_>> {
        Some(self.arenas.get(index)?.get()?.0.lock())
    }

    fn lock(&self, index: usize) -> ArenaGuard<'_> {
        self.try_lock_index(index).expect("arenas are never removed")
    }

    /// Locks each arena as it is reached. To keep the guards, hold the ledger.
    fn each_arena(&self) -> impl Iterator<Item = ArenaGuard<'_>> {
        (0..).map_while(|index| self.try_lock_index(index))
    }

    /// Like `each_arena`, for the holder of the ledger and of the arena `mine`.
    fn other_arenas(&self, mine: usize) -> impl Iterator<Item = ArenaGuard<'_>> {
        (0..self.arena_count.load(Relaxed)).filter(move |&index| index != mine).map(|index| self.lock(index))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.close();
    }
}
