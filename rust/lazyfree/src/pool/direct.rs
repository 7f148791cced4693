//! The two strategies in which the driver places every block. They share the pool's records, stream
//! ordering, holds and counters, and bypass its heaps.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;

use super::allocate::{Attempt, Refusal};
use super::arena::{Arena, Parked};
use super::blocks::{Record, padded};
use super::streams::Resolved;
use super::{Ledger, Pool, Strategy};
use crate::device::{Device, DriverResult, Fence, LEGACY, MemoryKind};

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
pub struct Book {
    /// The blocks that have not gone back to the driver.
    blocks: HashMap<u64, Entry>,
    bytes: u64,
    unpooled_bytes: u64,
    driver_pool_bytes: u64,
    recently_freed: VecDeque<(u64, usize)>,
    /// The release threshold that this pool has asked of the driver's.
    threshold: Option<u64>,
}

impl Book {
    /// The arena that has, or lately had, a block at or around this address.
    pub fn home(&self, address: u64) -> Option<usize> {
        let around =
            || self.blocks.iter().find(|(start, entry)| (**start..*start + entry.size).contains(&address));
        let freed = || self.recently_freed.iter().find(|(freed, _)| *freed == address).map(|(_, home)| *home);
        self.blocks
            .get(&address)
            .or_else(|| around().map(|(_, entry)| entry))
            .map(|entry| entry.home)
            .or_else(freed)
    }

    fn reserved(&self) -> u64 {
        (self.driver_pool_bytes + self.unpooled_bytes).max(self.bytes)
    }

    /// Frees a block that no queued work uses.
    fn return_block(&self, device: &dyn Device, kind: MemoryKind, address: u64) -> DriverResult<()> {
        if self.blocks.get(&address).is_some_and(|entry| entry.pooled) {
            device.free_async(address, LEGACY)
        } else {
            device.free(kind, address)
        }
    }

    /// Returns everything, once the device is idle. Can be repeated after a failure.
    pub fn close(&mut self, device: &dyn Device, kind: MemoryKind) -> DriverResult<()> {
        for address in self.blocks.keys().copied().collect::<Vec<_>>() {
            self.return_block(device, kind, address)?;
            self.blocks.remove(&address);
        }
        if let Some(threshold) = self.threshold {
            // The driver releases only what the host has seen finish.
            device.synchronize()?;
            device.trim_driver_pool()?;
            device.commons().withdraw_threshold(device, threshold)?;
            self.threshold = None;
        }
        Ok(())
    }
}

impl Pool {
    /// The device, for one call that counts as a driver call.
    fn driver(&self) -> &dyn Device {
        self.totals.driver_calls.fetch_add(1, Relaxed);
        &*self.device
    }

    pub(super) fn adopt_driver_pool(&self, ledger: &mut Ledger) -> DriverResult<()> {
        let threshold = self.settings.max_idle.unwrap_or(u64::MAX);
        self.commons().wish_threshold(&*self.device, threshold)?;
        ledger.direct.threshold = Some(threshold);
        if self.settings.initial > 0 {
            let address = self.driver().allocate_async(self.settings.initial, LEGACY)?;
            ledger.direct.blocks.insert(address, Entry { home: 0, size: 0, pooled: true });
            self.driver().free_async(address, LEGACY)?;
            ledger.direct.blocks.clear();
        }
        self.measure(&mut ledger.direct);
        Ok(())
    }

    pub(super) fn allocate_directly(
        &self,
        ledger: &mut Ledger,
        arena: &mut Arena,
        on: Resolved,
        record: Record,
    ) -> Attempt {
        let attempt = self.ask_driver(ledger, arena, on, record)?;
        if attempt.is_ok() {
            return Ok(attempt);
        }
        self.trim_directly(ledger, Some(arena))?;
        self.ask_driver(ledger, arena, on, record)
    }

    fn ask_driver(&self, ledger: &mut Ledger, arena: &mut Arena, on: Resolved, record: Record) -> Attempt {
        let (book, size) = (&mut ledger.direct, record.size);
        let meets_capture = arena.capture.is_some() || self.commons().endangers_capture(on.handle);
        let pooled = self.settings.strategy == Strategy::DriverPool && !meets_capture;
        let reserved = self.totals.reserved();
        let idle = if pooled { reserved.saturating_sub(book.bytes) } else { 0 };
        let mut room = self.settings.ceiling.saturating_sub(book.bytes);
        if padded(size) > idle {
            room = room.min(self.device_room()?.saturating_add(idle));
        }
        if padded(size) > room {
            return Ok(Err(Refusal::NoRoom(padded(size) - room)));
        }
        // The exact size, so that compute-sanitizer catches an overrun by a single byte.
        let driver = self.driver();
        let address = match if pooled {
            driver.allocate_async(size, on.handle)
        } else {
            driver.allocate(self.settings.kind, size)
        } {
            Err(error) if error.is_out_of_memory() => return Ok(Err(Refusal::NoRoom(size))),
            other => other?,
        };
        book.blocks.insert(address, Entry { home: arena.index, size: padded(size), pooled });
        book.bytes += padded(size);
        book.unpooled_bytes += if pooled { 0 } else { padded(size) };
        arena.blocks.records.insert(address, record);
        self.measure(book);
        self.totals.fresh_allocations.fetch_add(u64::from(self.totals.reserved() > reserved), Relaxed);
        Ok(Ok(address))
    }

    fn measure(&self, book: &mut Book) {
        if self.settings.strategy == Strategy::DriverPool {
            book.driver_pool_bytes = self.device.driver_pool_bytes().unwrap_or(book.driver_pool_bytes);
        }
        self.totals.set_reserved(book.reserved());
    }

    /// Frees a block in stream order if it can, and otherwise parks it for a free after the whole device.
    pub(super) fn free_directly(&self, home: usize, block: Parked, handle: Option<u64>) {
        let Ok(mut ledger) = self.open_ledger() else { return };
        let mut arena = self.lock(home);
        let pooled = ledger.direct.blocks.get(&block.address).is_some_and(|entry| entry.pooled);
        let at_once = pooled && !self.settings.delay_reuse && !block.is_held();
        let stream = handle.or(arena.registered_handle()).unwrap_or(LEGACY);
        if at_once && self.free_in_order(&block, stream) == Ok(true) {
            return self.forget(&mut ledger.direct, &mut arena, block.address);
        }
        arena.parked.push_back(block);
        if let Err(error) = self.free_parked_directly(&mut ledger, &mut arena, false) {
            log::warn!("a freed block could not be returned to the driver yet: {error}");
        }
    }

    fn free_in_order(&self, block: &Parked, stream: u64) -> DriverResult<bool> {
        if (block.awaits_everything && self.commons().any_capture()) || self.device.is_capturing(stream)? {
            return Ok(false);
        }
        if block.awaits_everything {
            Fence::after_everything(&self.device)?.wait_on_stream(stream)?;
        }
        block.fences.iter().try_for_each(|fence| fence.wait_on_stream(stream))?;
        self.driver().free_async(block.address, stream).map(|()| true)
    }

    pub(super) fn free_parked_directly(
        &self,
        ledger: &mut Ledger,
        arena: &mut Arena,
        all: bool,
    ) -> DriverResult<()> {
        let candidates = if all { arena.parked.len() } else { arena.past_quarantine() };
        let due = arena.parked.iter().take(candidates).filter(|block| !block.is_held());
        let due: Vec<_> = due.map(|block| block.address).collect();
        if due.is_empty() || self.commons().any_capture() {
            return Ok(());
        }
        self.device.synchronize()?;
        for address in due {
            ledger.direct.return_block(self.driver(), self.settings.kind, address)?;
            let position = arena.parked.iter().position(|block| block.address == address);
            position.map(|position| arena.parked.remove(position));
            self.forget(&mut ledger.direct, arena, address);
        }
        Ok(())
    }

    fn forget(&self, book: &mut Book, arena: &mut Arena, address: u64) {
        arena.blocks.records.remove(address);
        if let Some(entry) = book.blocks.remove(&address) {
            book.bytes -= entry.size;
            book.unpooled_bytes -= if entry.pooled { 0 } else { entry.size };
            if book.recently_freed.len() == REMEMBERED {
                book.recently_freed.pop_back();
            }
            book.recently_freed.push_front((address, entry.home));
            self.totals.set_reserved(book.reserved());
        }
    }

    /// `mine` is an arena that the caller has locked already.
    pub(super) fn trim_directly(&self, ledger: &mut Ledger, mine: Option<&mut Arena>) -> DriverResult<()> {
        for mut arena in self.other_arenas(mine.as_ref().map_or(usize::MAX, |arena| arena.index)) {
            self.free_parked_directly(ledger, &mut arena, true)?;
        }
        mine.map_or(Ok(()), |arena| self.free_parked_directly(ledger, arena, true))?;
        self.trim_driver_pool(ledger)
    }

    fn trim_driver_pool(&self, ledger: &mut Ledger) -> DriverResult<()> {
        if self.settings.strategy == Strategy::DriverPool {
            // The driver releases only what the host has seen finish.
            if !self.commons().any_capture() {
                self.device.synchronize()?;
            }
            self.driver().trim_driver_pool()?;
        }
        self.measure(&mut ledger.direct);
        Ok(())
    }
}
