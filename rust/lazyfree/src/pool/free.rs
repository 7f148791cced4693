//! Taking blocks back, and refusing what is not a live block.

use std::sync::atomic::Ordering::Relaxed;

use super::arena::{NO_TOKEN, Parked};
use super::blocks::{State, flag, padded};
use super::streams::Resolved;
use super::{ArenaGuard, Pool, Strategy};
use crate::device::Fence;
use crate::table::Slot;
use crate::trace::Action;
use crate::units::{ALIGNMENT, Bytes};
use crate::{Error, Result, Stream};

impl Pool {
    /// Frees a block on the stream that it was allocated on. Address 0 is ignored.
    #[inline]
    pub fn free(&self, address: u64) -> Result<()> {
        self.free_block(address, None, 0)
    }

    /// Frees a block whose last use was queued on this stream.
    #[inline]
    pub fn free_on(&self, address: u64, stream: Stream) -> Result<()> {
        self.free_block(address, Some(stream), 0)
    }

    /// Frees a block from a [guarded](crate::Request::guarded) request, on the stream of its allocation.
    pub fn free_guarded(&self, address: u64) -> Result<()> {
        self.free_block(address, None, flag::GUARDED)
    }

    #[inline]
    fn free_block(&self, address: u64, stream: Option<Stream>, guard: u8) -> Result<()> {
        match self.free_quickly(address, stream, guard) {
            Some(()) => Ok(()),
            None => self.free_slowly(address, stream, guard),
        }
    }

    #[inline]
    fn free_quickly(&self, address: u64, stream: Option<Stream>, guard: u8) -> Option<()> {
        let mut arena = self.try_lock_index(self.directory.owner(address)?)?;
        if arena.quick_free == NO_TOKEN || stream.is_some_and(|stream| stream.0 != arena.quick_free) {
            return None;
        }
        let slot = arena.blocks.records.find(address)?;
        let record = *arena.blocks.records.at(slot);
        if record.state != State::Live || record.flags != guard {
            return None;
        }
        arena.fence_is_stale = true;
        arena.count_free(&record);
        arena.release(slot, address);
        Some(())
    }

    /// Once the block is found live, nothing fails: where the driver refuses an event, the block
    /// waits for the whole device instead.
    #[inline(never)]
    fn free_slowly(&self, address: u64, stream: Option<Stream>, guard: u8) -> Result<()> {
        let named = match stream.map(|stream| self.lock_stream(stream).map(|(_, on)| on)).transpose() {
            Err(Error::Driver(error)) => {
                log::debug!("a freed block will wait for the whole device: {error}");
                Some(None)
            }
            other => other?.map(Some),
        };
        if address == 0 {
            return self.lock_registered(Stream::DEFAULT).map(drop);
        }
        let (mut arena, slot) = self.lock_for_free(address, guard)?;
        let record = *arena.blocks.records.at(slot);
        let handle = named.flatten().map(|on| on.handle);
        self.trace(Action::Free, address, record.size, handle.unwrap_or(arena.handle));
        arena.count_free(&record);

        // The stream that frees, if it is known which that is.
        let freeing = match named {
            Some(on) => on.map(|on| on.id),
            None => (record.flags & flag::ORPHANED == 0).then_some(arena.stream_id),
        };
        let sharing = if record.flags & flag::SHARED == 0 { None } else { arena.sharing.remove(&address) };
        let (mut stream_ids, mut holds) = sharing.map(|it| (it.stream_ids, it.holds)).unwrap_or_default();
        holds.extend(arena.capture.clone());
        let mut block = Parked { address, size: record.size, holds, ..Parked::default() };
        block.awaits_everything = freeing.is_none();

        let in_stream_order = self.settings.strategy == Strategy::Pool && !self.settings.host_visible();
        if in_stream_order && freeing == Some(arena.stream_id) && block.holds.is_empty() {
            stream_ids.retain(|&id| id != arena.stream_id);
            arena.touch(&self.device, handle);
        } else {
            stream_ids.extend(freeing.filter(|id| !stream_ids.contains(id)));
        }
        if stream_ids.is_empty() && !block.awaits_everything && !self.settings.delay_reuse {
            arena.release(slot, address);
            drop(arena);
        } else {
            arena.blocks.records.at(slot).state = State::Parked;
            let home = arena.index;
            drop(arena);
            stream_ids.into_iter().for_each(|id| self.order_after(&mut block, id, named.flatten()));
            // A graph can be launched on any stream.
            block.awaits_everything |= !block.holds.is_empty();
            self.park(home, block, handle);
        }
        self.enforce_idle_cap(record.size);
        Ok(())
    }

    /// Makes a freed block wait for what is queued on one stream.
    fn order_after(&self, block: &mut Parked, stream_id: u64, named: Option<Resolved>) {
        let arena = self.lock_by_id(stream_id);
        block.holds.extend(arena.as_ref().and_then(|arena| arena.capture.clone()));
        if block.awaits_everything || !block.holds.is_empty() || self.settings.strategy == Strategy::Eager {
            return;
        }
        let registered = || arena.as_ref()?.registered_handle();
        let handle = named.filter(|on| on.id == stream_id).map(|on| on.handle).or_else(registered);
        let usable = handle
            .filter(|&handle| !self.commons().endangers_capture(handle))
            .filter(|&handle| self.device.is_capturing(handle) == Ok(false));
        match usable.and_then(|handle| Fence::after(&self.device, handle, None).ok()) {
            Some(fence) => block.fences.push(fence),
            None => block.awaits_everything = true,
        }
    }

    fn park(&self, home: usize, block: Parked, handle: Option<u64>) {
        if self.settings.strategy != Strategy::Pool {
            return self.free_directly(home, block, handle);
        }
        let mut arena = self.lock(home);
        if !arena.closed {
            arena.parked.push_back(block);
        }
    }

    fn lock_for_free(&self, address: u64, guard: u8) -> Result<(ArenaGuard<'_>, Slot)> {
        let found = self.lock_block(address).and_then(|(mut arena, slot)| {
            let reason = match (arena.blocks.records.at(slot).flags & flag::GUARDED, guard) {
                (0, flag::GUARDED) => "the block does not belong to a buffer",
                (flag::GUARDED, 0) => {
                    "the block is a buffer or a kernel heap, and only closing that frees it"
                }
                _ => return Ok((arena, slot)),
            };
            Err(Error::InvalidPointer { address, reason: reason.to_owned() })
        });
        found.inspect_err(|error| {
            let counter = match error {
                Error::DoubleFree(_) => &self.totals.double_frees,
                Error::InvalidPointer { .. } => &self.totals.invalid_frees,
                _ => return,
            };
            counter.fetch_add(1, Relaxed);
        })
    }

    /// Locks the arena of a live block, for any purpose but freeing it.
    pub(super) fn lock_live(&self, address: u64) -> Result<(ArenaGuard<'_>, Slot)> {
        self.lock_block(address).map_err(|error| match error {
            Error::DoubleFree(_) => {
                Error::InvalidPointer { address, reason: "the block has been freed".to_owned() }
            }
            other => other,
        })
    }

    fn lock_block(&self, address: u64) -> Result<(ArenaGuard<'_>, Slot)> {
        let invalid = |reason: String| Err(Error::InvalidPointer { address, reason });
        let home = match self.settings.strategy {
            Strategy::Pool => self.directory.owner(address),
            _ => self.open_ledger()?.direct.home(address),
        };
        let mut arena = self.lock(home.unwrap_or(0));
        if arena.closed {
            return Err(Error::Closed);
        }
        if home.is_none() {
            return invalid("it is not an address from this pool".to_owned());
        }
        if let Some(slot) = arena.blocks.records.find(address)
            && arena.blocks.records.at(slot).state == State::Live
        {
            return Ok((arena, slot));
        }
        let around = arena
            .blocks
            .live()
            .find(|(start, record)| (*start..start + padded(record.size)).contains(&address));
        match around {
            Some((start, record)) => {
                invalid(format!("it lies inside the block of {} at {start:#x}", Bytes(record.size)))
            }
            None if address.is_multiple_of(ALIGNMENT) => Err(Error::DoubleFree(address)),
            None => invalid(format!("blocks start at multiples of {ALIGNMENT}")),
        }
    }
}
