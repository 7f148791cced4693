//! Which arena serves which stream.
//!
//! Streams are told apart by the driver's id, since handles are issued again. A handle is used only
//! during the call that brought it, or while its stream is registered. A registered stream is named
//! by a token that holds its arena's index, so that finding the arena takes no lookup.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::arena::NO_TOKEN;
use super::blocks::flag;
use super::{ArenaGuard, Ledger, MAX_ARENAS, Pool};
use crate::device::{LEGACY, PER_THREAD};
use crate::{Error, Result, Stream};

/// No handle has this bit, as handles are user-space pointers.
const TOKEN_BIT: u64 = 1 << 63;

pub const LEGACY_ID: u64 = u64::MAX;

/// Nothing tells the pool when an unregistered stream is destroyed. Beyond this many, a new one
/// takes over an arena.
const UNREGISTERED_ARENAS: usize = 64;

/// The arena that a token claims to name; `None` for a raw handle.
#[inline]
pub fn arena_hint(stream: Stream) -> Option<usize> {
    (stream.0 as i64 <= 0 && stream.0 != NO_TOKEN).then_some(stream.0 as usize % MAX_ARENAS)
}

/// A stream during one call.
#[derive(Clone, Copy)]
pub struct Resolved {
    pub id: u64,
    pub handle: u64,
}

impl Pool {
    /// Registers a stream, which then allocates and frees without events. Pass the result in its
    /// place, and [`unregister`](Self::unregister) it before the stream is destroyed.
    pub fn register(&self, stream: Stream) -> Result<Stream> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        match stream.0 {
            LEGACY => return self.lock_stream(stream).map(|_| stream),
            PER_THREAD => {
                let why = "the per-thread stream is another stream on each thread, and cannot be registered";
                return Err(Error::InvalidArgument(why.to_owned()));
            }
            _ => {}
        }
        let (mut arena, on) = self.lock_stream(stream)?;
        if arena.token != NO_TOKEN {
            return Err(Error::InvalidState(format!(
                "stream {:#x} is already registered with this pool",
                on.handle
            )));
        }
        arena.token = TOKEN_BIT | (SERIAL.fetch_add(1, Relaxed) * MAX_ARENAS as u64) | arena.index as u64;
        arena.handle = on.handle;
        arena.refresh();
        Ok(Stream(arena.token))
    }

    /// Ends a registration, recording one event. The pool will not touch the stream's handle again.
    pub fn unregister(&self, stream: Stream) -> Result<()> {
        if stream == Stream::DEFAULT {
            return Ok(());
        }
        let _no_transfers = self.transfers.write();
        let mut arena = self.lock_registered(stream)?;
        if arena.capture.is_some() {
            return Err(Error::InvalidState(
                "end the stream's capture scope before closing its registration".to_owned(),
            ));
        }
        // Blocks that outlive the registration may be freed with no handle at hand, and mark the fence stale then.
        let handle = Some(arena.handle).filter(|&handle| self.device.is_capturing(handle) == Ok(false));
        arena.token = NO_TOKEN;
        arena.refresh();
        arena.touch(&self.device, handle);
        Ok(())
    }

    /// Declares that a live block is also used on another stream. When the block is freed, its reuse
    /// waits for the work queued there by then.
    pub fn use_on(&self, address: u64, stream: Stream) -> Result<()> {
        let (hold, id) = self.lock_stream(stream).map(|(arena, on)| (arena.capture.clone(), on.id))?;
        if address == 0 {
            return Ok(());
        }
        let (mut arena, slot) = self.lock_live(address)?;
        arena.blocks.records.at(slot).flags |= flag::SHARED;
        let sharing = arena.sharing.entry(address).or_default();
        if !sharing.stream_ids.contains(&id) {
            sharing.stream_ids.push(id);
        }
        sharing.holds.retain(|other| other.is_active() && Some(other) != hold.as_ref());
        sharing.holds.extend(hold);
        Ok(())
    }

    pub(super) fn lock_registered(&self, stream: Stream) -> Result<ArenaGuard<'_>> {
        match arena_hint(stream).and_then(|index| self.try_lock_index(index)) {
            Some(arena) if arena.closed => Err(Error::Closed),
            Some(arena) if arena.token == stream.0 => Ok(arena),
            _ => Err(Error::InvalidState(format!(
                "stream {:#x} is not registered with this pool, or its registration is closed",
                stream.0
            ))),
        }
    }

    /// Locks the arena of a stream, giving it one if it has none. The caller holds no lock.
    pub(super) fn lock_stream(&self, mut stream: Stream) -> Result<(ArenaGuard<'_>, Resolved)> {
        let is_raw = |stream: Stream| stream.0 as i64 > 0;
        if is_raw(stream) && self.device.is_capturing(stream.0)? {
            stream = self.capturing.get(&stream.0).map(|token| Stream(*token)).ok_or_else(|| {
                let why =
                    "the stream is being captured into a graph: register it and open a capture scope first";
                Error::InvalidState(why.to_owned())
            })?;
        }
        if !is_raw(stream) {
            let arena = self.lock_registered(stream)?;
            let on = Resolved { id: arena.stream_id, handle: arena.handle };
            return Ok((arena, on));
        }
        let on = Resolved { id: self.device.stream_id(stream.0)?, handle: stream.0 };
        let arena = match self.lock_by_id(on.id) {
            Some(arena) if arena.closed => return Err(Error::Closed),
            Some(arena) => arena,
            None => self.bind(&mut *self.open_ledger()?, on)?,
        };
        Ok((arena, on))
    }

    pub(super) fn lock_by_id(&self, id: u64) -> Option<ArenaGuard<'_>> {
        let index = if id == LEGACY_ID { 0 } else { *self.by_stream_id.get(&id)? };
        Some(self.lock(index)).filter(|arena| arena.stream_id == id)
    }

    /// Locks the arena of a stream for the holder of the ledger.
    pub(super) fn bind(&self, ledger: &mut Ledger, on: Resolved) -> Result<ArenaGuard<'_>> {
        if let Some(arena) = self.lock_by_id(on.id) {
            return Ok(arena);
        }
        if !self.device.owns_stream(on.handle)? {
            let handle = on.handle;
            return Err(Error::InvalidArgument(format!(
                "stream {handle:#x} belongs to another device or context"
            )));
        }
        let mut arena = match self.take_over_arena()? {
            Some(arena) => arena,
            None => self.add_arena(ledger)?,
        };
        (arena.stream_id, arena.handle) = (on.id, on.handle);
        self.by_stream_id.insert(on.id, arena.index);
        Ok(arena)
    }

    /// Frees an arena from its stream, if there are too many. What that stream had queued becomes owed.
    fn take_over_arena(&self) -> Result<Option<ArenaGuard<'_>>> {
        let unregistered: Vec<_> = self.each_arena().filter(|arena| arena.token == NO_TOKEN).collect();
        if unregistered.len() < UNREGISTERED_ARENAS && self.arena_count.load(Relaxed) < MAX_ARENAS {
            return Ok(None);
        }
        let cheapest = |arena: &ArenaGuard<'_>| (arena.fence_is_stale, arena.live_blocks(), arena.stream_id);
        let Some(mut arena) = unregistered.into_iter().min_by_key(cheapest) else { return Ok(None) };
        let Some(fences) = arena.fences_for_others(&self.device, !self.commons().any_capture())? else {
            return Ok(None);
        };
        self.by_stream_id.remove(&arena.stream_id);
        arena.blocks.records.values_mut().for_each(|record| record.flags |= flag::ORPHANED);
        (arena.fence, arena.owed, arena.was_robbed) = (None, fences, false);
        arena.refresh();
        Ok(Some(arena))
    }
}
