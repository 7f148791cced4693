//! Freeing a block: the warm path, and the slow path, which also refuses a wrong address.

use super::Pool;
use crate::arena::{Locked, Noted};
use crate::arenas::{Ahead, Freeing};
use crate::placement::{Found, flag};
use crate::report::Action;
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
    #[inline]
    pub fn free_guarded(&self, address: u64) -> Result<()> {
        self.free_block(address, None, flag::GUARDED)
    }

    /// The warm path alone. `None` leaves everything as it was, for `free` or `free_on`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn free_quickly(&self, address: u64, stream: Option<Stream>) -> Option<()> {
        let note = |block| self.observer.record(Action::Free, block);
        self.arenas.try_release(address, stream, 0, note)
    }

    #[inline(always)]
    pub(super) fn free_block(&self, address: u64, stream: Option<Stream>, guard: u8) -> Result<()> {
        let note = |block| self.observer.record(Action::Free, block);
        match self.arenas.try_release(address, stream, guard, note) {
            Some(()) => Ok(()),
            None => self.free_slowly(address, stream, guard),
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn free_slowly(&self, address: u64, stream: Option<Stream>, guard: u8) -> Result<()> {
        let (freeing, ahead) = self.arenas.freeing(address, stream)?;
        if address == 0 {
            return self.arenas.require_open();
        }
        let found = self.supply.find(&self.arenas, address).and_then(|(arena, block)| {
            let reason = match (block.record.flags & flag::GUARDED, guard) {
                (0, flag::GUARDED) => "the block does not belong to a buffer",
                (flag::GUARDED, 0) => {
                    "the block is a buffer or a kernel heap, and only closing that frees it"
                }
                _ => return Ok((arena, block)),
            };
            Err(Error::InvalidPointer { address, reason: reason.to_owned() })
        });
        let (arena, block) = found.inspect_err(|error| self.observer.note_refused_free(error))?;
        if block.record.is_growable() {
            drop(arena);
            return self.free_growable(address, stream);
        }
        self.take_back(arena, &block, freeing, ahead);
        Ok(())
    }

    /// Records and frees a live block.
    pub(super) fn take_back(&self, arena: Locked<'_>, block: &Found, freeing: Freeing, ahead: Option<Ahead>) {
        let stream = freeing.stream_ref().unwrap_or(arena.binding().stream_ref()).handle;
        let (address, size, tag) = (block.address, block.record.size, block.record.tag);
        // A trace knows nothing of an empty growable buffer.
        if size > 0 {
            self.observer
                .record(Action::Free, Noted { arena: arena.arena().index(), address, size, tag, stream });
        }
        self.supply.take_back(&self.arenas, arena, block, freeing, ahead);
    }
}
