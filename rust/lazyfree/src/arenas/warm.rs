//! How a warm call finds its arena. Whatever is out of the ordinary gives `None`, with nothing changed.

use super::{Arenas, MAX_ARENAS, is_raw};
use crate::Stream;
use crate::arena::{Arena, Named, Noted, Witness};
use crate::order::StreamRef;
use crate::placement::{Class, Record};

/// Told of each block, under the arena's lock.
pub trait Note: Fn(Noted) + Copy {}
impl<F: Fn(Noted) + Copy> Note for F {}

#[derive(Clone, Copy)]
struct Listeners<'a, N>(&'a Arenas, N);

impl<N: Note> Witness for Listeners<'_, N> {
    #[inline(always)]
    fn report(&self, arena: &Arena) {
        self.0.demand.report(&self.0.slots, arena);
    }

    #[inline(always)]
    fn note(&self, block: Noted) {
        self.1(block);
    }

    #[inline(always)]
    fn home(&self, address: u64) -> Option<(&Arena, Class)> {
        let (index, class) = self.0.directory.owner(address)?;
        Some((self.0.slots.get(index)?, class))
    }
}

impl Arenas {
    #[inline(always)]
    pub fn try_place(&self, stream: Stream, record: Record, note: impl Note) -> Option<u64> {
        if is_raw(stream) {
            return self.place_by_handle(stream.0, record, note);
        }
        self.by_token(stream)?.try_place(Named::Token(stream.0), record, Listeners(self, note))
    }

    #[inline(never)]
    fn place_by_handle(&self, handle: u64, record: Record, note: impl Note) -> Option<u64> {
        let (arena, named, _) = self.by_hint(handle)?;
        arena.try_place(named, record, Listeners(self, note))
    }

    /// The arena that a handle had last, and the stream if it is unregistered. `None` if that may be capturing.
    #[inline(always)]
    fn by_hint(&self, handle: u64) -> Option<(&Arena, Named, Option<StreamRef>)> {
        let (hint, device) = (self.hints.get(handle)?, self.device());
        let at_hand = match hint.registered {
            true => None,
            false if device.may_be_capturing(handle) => return None,
            false => Some(StreamRef { id: device.stream_id_at_hand(handle).ok()?, handle }),
        };
        Some((
            self.slots.get(hint.index)?,
            at_hand.map_or(Named::Token(handle), |it| Named::Raw(it.id)),
            at_hand,
        ))
    }

    #[inline(always)]
    pub fn try_release(
        &self,
        address: u64,
        stream: Option<Stream>,
        flags: u8,
        note: impl Note,
    ) -> Option<()> {
        if let Some(stream) = stream.filter(|&stream| is_raw(stream)) {
            return self.release_by_handle(address, stream.0, flags, note);
        }
        // The arena may not have the block, which it then fails to find.
        let (arena, named) = match stream {
            Some(stream) => (self.by_token(stream)?, Named::Token(stream.0)),
            None if self.slots.only_ever_default() => (self.slots.get(0)?, Named::Not),
            None => (self.slots.get(self.directory.owner(address)?.0)?, Named::Not),
        };
        arena.try_release((named, None), address, flags, Listeners(self, note))
    }

    #[inline(never)]
    fn release_by_handle(&self, address: u64, handle: u64, flags: u8, note: impl Note) -> Option<()> {
        let (arena, named, at_hand) = self.by_hint(handle)?;
        arena.try_release((named, at_hand), address, flags, Listeners(self, note))
    }

    /// The arena that a token, which is no handle, claims to name.
    #[inline(always)]
    pub(super) fn by_token(&self, stream: Stream) -> Option<&Arena> {
        self.slots.get(if stream == Stream::DEFAULT { 0 } else { stream.0 as usize % MAX_ARENAS })
    }
}
