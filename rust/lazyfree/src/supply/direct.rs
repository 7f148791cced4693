//! The two strategies in which the driver places every block. They share the pool's records, stream
//! ordering, holds and counters, and bypass its heaps.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::async_frees::AsyncFrees;
use super::{Attempt, Inactivity, Location, SlowRequest, Source, TICKS_PER_TIMEOUT};
use crate::Result;
use crate::arena::QUARANTINE;
use crate::arenas::{Arenas, Freeing};
use crate::device::device_shared::Cleanup;
use crate::device::{DriverResult, LEGACY};
use crate::order::{Fences, Order, Parked, StreamRef};
use crate::placement::padded;
use crate::settings::{Settings, Strategy};

/// How many freed addresses are remembered, to tell a double free from an invalid one.
const REMEMBERED: usize = 4096;

#[derive(Clone, Copy)]
struct Entry {
    home: usize,
    size: u64,
    /// Whether it came from the driver's pool. Blocks for a capture never do, or the graph would own them.
    pooled: bool,
}

#[derive(Default)]
struct DirectBook {
    /// The blocks that have not gone back to the driver.
    blocks: BTreeMap<u64, Entry>,
    /// The freed ones among them, which go back once the host has waited for their work, the oldest first.
    parked: VecDeque<(u64, Fences)>,
    /// The bytes of those blocks, and of the ones on their way back.
    bytes: u64,
    unpooled_bytes: u64,
    /// The bytes that the driver is being asked for.
    coming: u64,
    driver_pool_bytes: u64,
    recently_freed: VecDeque<(u64, Entry)>,
    /// The release threshold that this pool has asked of the driver's.
    threshold: Option<u64>,
    inactivity: Inactivity<u64>,
}

impl DirectBook {
    fn reserved(&self) -> u64 {
        (self.driver_pool_bytes + self.unpooled_bytes).max(self.bytes)
    }

    fn add(&mut self, address: u64, entry: Entry) {
        self.blocks.insert(address, entry);
        self.bytes += entry.size;
        self.unpooled_bytes += if entry.pooled { 0 } else { entry.size };
    }

    /// Precedes the free, since the driver may give the address to another thread at once.
    fn strike(&mut self, address: u64) -> Option<Entry> {
        let entry = self.blocks.remove(&address)?;
        self.recently_freed.truncate(REMEMBERED - 1);
        self.recently_freed.push_front((address, entry));
        Some(entry)
    }

    fn settle(&mut self, entry: Entry) {
        self.bytes -= entry.size;
        self.unpooled_bytes -= if entry.pooled { 0 } else { entry.size };
    }
}

pub struct Direct {
    settings: Settings,
    source: Arc<Source>,
    /// Never held with an arena, or during a driver call.
    book: Mutex<DirectBook>,
    /// Held while parked blocks go back, so that a request that lacks room can wait for them.
    reaping: Mutex<()>,
    frees: AsyncFrees,
}

impl Direct {
    pub fn new(settings: &Settings, source: &Arc<Source>) -> Self {
        Self {
            settings: settings.clone(),
            source: Arc::clone(source),
            book: Mutex::default(),
            reaping: Mutex::default(),
            frees: AsyncFrees::default(),
        }
    }

    fn uses_driver_pool(&self) -> bool {
        self.settings.strategy == Strategy::DriverPool
    }

    pub fn start(&self, order: &Order) -> DriverResult<()> {
        if !self.uses_driver_pool() {
            return Ok(());
        }
        let (device, threshold) = (self.source.device(), self.settings.max_idle.unwrap_or(u64::MAX));
        device.device_shared().wish_threshold(device, threshold)?;
        self.book.lock().threshold = Some(threshold);
        // The default stream is not to be used during a capture, and the driver's pool can grow later.
        let fill = || {
            let address = self.source.driver().allocate_async(self.settings.initial, LEGACY)?;
            self.book.lock().add(address, Entry { home: 0, size: 0, pooled: true });
            self.source.driver().free_async(address, LEGACY)?;
            self.book.lock().blocks.clear();
            self.frees.note(order, StreamRef::LEGACY);
            Ok(())
        };
        if self.settings.initial > 0 {
            order.if_uncaptured(StreamRef::LEGACY, fill)?;
        }
        drop(self.measure());
        Ok(())
    }

    /// The arena, start and size of the block that lies, or lately lay, at or around an address.
    pub fn home(&self, address: u64) -> Option<(usize, u64, u64)> {
        let book = self.book.lock();
        let below = book.blocks.range(..=address).next_back().map(|(&start, &entry)| (start, entry));
        let freed = || book.recently_freed.iter().copied().find(|&(freed, _)| freed == address);
        let (start, entry) = below.filter(|(start, entry)| address - start < entry.size).or_else(freed)?;
        Some((entry.home, start, entry.size))
    }

    pub fn blocks(&self) -> BTreeMap<u64, u64> {
        self.book.lock().blocks.iter().map(|(&address, entry)| (address, entry.size)).collect()
    }

    pub fn obtain(&self, request: &SlowRequest<'_>) -> Result<Attempt> {
        let attempt = self.ask_driver(request, false)?;
        if attempt.is_ok() {
            return Ok(attempt);
        }
        let arenas = request.arenas;
        arenas.await_unknown_work(true)?;
        arenas.take_released().into_iter().for_each(|block| self.take_back(arenas, block, Freeing::Unknown));
        self.trim(arenas)?;
        self.ask_driver(request, true)
    }

    fn ask_driver(&self, request: &SlowRequest<'_>, is_last: bool) -> Result<Attempt> {
        let SlowRequest { arenas, pin, record, .. } = request;
        let size = padded(record.size);
        let wants_pool = self.uses_driver_pool() && !pin.lock().is_captured();
        let mut book = self.book.lock();
        let reserved = self.source.reserved();
        let idle = if wants_pool { reserved.saturating_sub(book.bytes + book.coming) } else { 0 };
        let insists = is_last && size + book.bytes + book.coming <= self.settings.ceiling;
        let measure = || -> Result<u64> {
            let (room, fresh) = (self.source.room()?, size - idle);
            Ok(if fresh > room && insists && self.source.grants(fresh, Location::Device)? {
                fresh
            } else {
                room
            })
        };
        let on_device = if size > idle { MutexGuard::unlocked(&mut book, measure)? } else { size };
        let under_limit = self.settings.ceiling.saturating_sub(book.bytes + book.coming);
        let room = under_limit.min(on_device + idle);
        if size > room {
            return Ok(Err(size - room));
        }
        book.coming += size;
        drop(book);
        // The exact size, so that compute-sanitizer catches an overrun by a single byte.
        let driver = self.source.driver();
        let from_pool = || {
            arenas
                .order()
                .if_uncaptured(pin.stream_ref, || driver.allocate_async(record.size, pin.stream_ref.handle))
        };
        let from_pool = wants_pool.then(from_pool).and_then(DriverResult::transpose);
        let pooled = from_pool.is_some();
        let outcome = from_pool.unwrap_or_else(|| driver.allocate(self.settings.kind, record.size));
        let mut book = if outcome.is_ok() { self.measure() } else { self.book.lock() };
        book.coming -= size;
        let address = match outcome {
            Err(error) if error.is_out_of_memory() => return Ok(Err(record.size)),
            other => other?,
        };
        book.add(address, Entry { home: pin.index(), size, pooled });
        self.source.set_reserved(book.reserved());
        self.source.count_growth(book.reserved() > reserved, false);
        drop(book);
        let mut arena = pin.lock();
        arena.enter(address, *record);
        request.admit(&mut arena, address);
        Ok(Ok(address))
    }

    /// Locks the book, with the size of the driver's pool brought up to date.
    fn measure(&self) -> MutexGuard<'_, DirectBook> {
        let bytes = self.uses_driver_pool().then(|| self.source.device().driver_pool_bytes().ok()).flatten();
        let mut book = self.book.lock();
        book.driver_pool_bytes = bytes.unwrap_or(book.driver_pool_bytes);
        self.source.set_reserved(book.reserved());
        book
    }

    /// Frees a block in stream order if it can, and otherwise parks it for a free after its work.
    pub fn take_back(&self, arenas: &Arenas, block: Parked, freeing: Freeing) {
        let Ok(_open) = arenas.keep_open() else { return };
        let pooled = self.book.lock().blocks.get(&block.address).is_some_and(|entry| entry.pooled);
        if !(pooled
            && !self.settings.delay_reuse
            && self.free_in_order(arenas, &block, freeing).unwrap_or(false))
        {
            self.book.lock().parked.push_back((block.address, block.fences));
            self.reap_if_possible(arenas);
        }
    }

    fn free_in_order(&self, arenas: &Arenas, block: &Parked, freeing: Freeing) -> DriverResult<bool> {
        let (order, pin) = (arenas.order(), arenas.pin_for_free(block.home, freeing));
        let stream_ref = pin.as_ref().map_or(StreamRef::LEGACY, |pin| pin.stream_ref);
        let free = || {
            self.hand_over(block.address, || {
                self.source.driver().free_async(block.address, stream_ref.handle)
            })
            .inspect(|()| self.frees.note(order, stream_ref))
        };
        Ok(order.wait_on_stream(&block.fences, stream_ref)?
            && order.if_uncaptured(stream_ref, free)?.is_some())
    }

    /// Gives a block to the driver. If that fails, the book keeps it.
    fn hand_over(&self, address: u64, free: impl FnOnce() -> DriverResult<()>) -> DriverResult<()> {
        let mut book = self.book.lock();
        let Some(entry) = book.strike(address) else { return Ok(()) };
        let outcome = MutexGuard::unlocked(&mut book, free);
        book.settle(entry);
        if outcome.is_err() {
            book.add(address, entry);
        }
        self.source.set_reserved(book.reserved());
        outcome
    }

    pub fn reap_if_possible(&self, arenas: &Arenas) {
        let Ok(_open) = arenas.keep_open() else { return };
        if let Err(error) = self.reap(arenas, if self.settings.delay_reuse { QUARANTINE } else { 0 }) {
            crate::repeats::warn(
                self.settings.name.as_str(),
                "free",
                format_args!("a freed block could not be returned to the driver yet: {error}"),
            );
        }
    }

    /// Frees the parked blocks but for the newest `kept`, after their work. The cap on idle bytes
    /// wins over keeping them.
    fn reap(&self, arenas: &Arenas, kept: usize) -> DriverResult<()> {
        let (_reaping, book) = (self.reaping.lock(), self.book.lock());
        let sizes = book.parked.iter().rev().take(kept).map(|(address, _)| book.blocks[address].size);
        let within =
            |cap| sizes.scan(cap, |left: &mut u64, size| left.checked_sub(size).map(|it| *left = it)).count();
        let kept = self.settings.max_idle.map_or(kept, within);
        let due = book.parked.len().saturating_sub(kept);
        drop(book);
        // Such a block has no fences: see `Arenas::take_back`.
        if due > 0 && self.settings.strategy == Strategy::Eager {
            self.source.device().synchronize()?;
        }
        for _ in 0..due {
            let Some((address, fences)) = self.book.lock().parked.pop_front() else { break };
            let free = || self.hand_over(address, || self.source.driver().free(self.settings.kind, address));
            if let Err(error) = arenas.order().wait_on_host(&fences).and_then(|()| free()) {
                self.book.lock().parked.push_front((address, fences));
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn trim(&self, arenas: &Arenas) -> DriverResult<()> {
        self.reap(arenas, 0)?;
        if self.uses_driver_pool() {
            self.frees.wait()?;
            self.source.driver().trim_driver_pool(0)?;
        }
        drop(self.measure());
        Ok(())
    }

    /// Trims the driver's pool once no block has come or gone for the timeout, since the driver does not tell which
    /// of its memory is idle. It keeps what pending work uses. Returns the bytes that went.
    pub fn tick(&self, arenas: &Arenas, record: &dyn Fn()) -> Result<u64> {
        let (_open, traffic, before) = (arenas.keep_open()?, arenas.traffic(), self.source.reserved());
        let mut book = self.book.lock();
        let ticks = book.inactivity.count(traffic.allocations + traffic.frees);
        let needed = book.bytes.max(self.settings.initial);
        drop(book);
        if ticks <= TICKS_PER_TIMEOUT {
            record();
        }
        // The driver has one pool for all, so one of ours that has never used it leaves it alone.
        if ticks != TICKS_PER_TIMEOUT || before <= needed || traffic.allocations == 0 {
            return Ok(0);
        }
        self.source.device().prepare_tick()?;
        self.frees.observe_finished();
        self.source.driver().trim_driver_pool(self.settings.initial)?;
        Ok(before.saturating_sub(self.measure().reserved()))
    }

    pub fn close(&self) -> Cleanup {
        let DirectBook { mut blocks, mut threshold, .. } = std::mem::take(&mut *self.book.lock());
        let (source, kind, frees) = (Arc::clone(&self.source), self.settings.kind, self.frees.take());
        Box::new(move || {
            // After a reset the addresses may be another's.
            let (device, lost) = (source.device(), source.device().was_reset());
            while let Some((&address, _)) = blocks.first_key_value().filter(|_| !lost) {
                source.driver().free(kind, address)?;
                blocks.remove(&address);
            }
            if let Some(bytes) = threshold {
                if !lost {
                    frees.wait()?;
                    device.trim_driver_pool(0)?;
                }
                device.device_shared().withdraw_threshold(device, bytes)?;
                threshold = None;
            }
            Ok(())
        })
    }

    #[cfg(test)]
    pub fn check(&self) {
        let book = self.book.lock();
        assert_eq!((book.blocks.values().map(|entry| entry.size).sum::<u64>(), 0), (book.bytes, book.coming));
        assert!(
            book.bytes <= self.settings.ceiling
                && book.parked.iter().all(|(it, _)| book.blocks.contains_key(it))
        );
    }
}
