//! A free that may involve more streams than the block's own.

use super::{Arenas, is_raw};
use crate::arena::{Departure, Locked, Pin, Users, Weight};
use crate::device::LEGACY;
use crate::order::{Fence, Fences, Hold, Parked, StreamRef};
use crate::placement::{Found, flag};
use crate::settings::Strategy;
use crate::{Error, Result, Stream};

/// The stream that a free names.
#[derive(Clone, Copy)]
pub enum Freeing {
    /// None, which means that of the allocation.
    Own,
    /// One that the driver could not tell about, or that has long since made the free.
    Unknown,
    /// A registered one, whose handle may be used only under its arena's lock.
    Registered(StreamRef),
    Raw(StreamRef),
}

impl Freeing {
    pub fn stream_ref(self) -> Option<StreamRef> {
        match self {
            Self::Registered(stream_ref) | Self::Raw(stream_ref) => Some(stream_ref),
            Self::Own | Self::Unknown => None,
        }
    }

    /// The stream of an arena, if the free names it and its handle may be used.
    fn at_hand(self, arena: &Locked<'_>) -> Option<StreamRef> {
        let named = self.stream_ref().filter(|named| named.id == arena.binding().stream_ref().id)?;
        if let Self::Raw(_) = self { Some(named) } else { arena.binding().registered() }
    }
}

/// A fence of the freeing stream, made before the block's own arena is locked. That may be busy on another
/// thread, and is then visited once and not twice.
pub struct Ahead {
    fence: Fence,
    index: usize,
}

impl Arenas {
    /// Identifies the stream that a free names. The caller holds no lock.
    pub fn freeing(&self, address: u64, stream: Option<Stream>) -> Result<(Freeing, Option<Ahead>)> {
        let Some(stream) = stream else { return Ok((Freeing::Own, None)) };
        let (mut arena, stream_ref) = match self.for_stream(stream) {
            Err(Error::Driver(error)) => {
                log::debug!("{}: a freed block will wait for the whole device: {error}", self.order().pool());
                return Ok((Freeing::Unknown, None));
            }
            found => found?,
        };
        let (index, is_registered) = (arena.arena().index(), arena.binding().registered().is_some());
        let is_raw = is_raw(stream) && !(is_registered && arena.is_captured());
        let freeing = if is_raw { Freeing::Raw(stream_ref) } else { Freeing::Registered(stream_ref) };
        let is_foreign =
            !arena.is_captured() && self.for_address(address).is_some_and(|(home, _)| home != index);
        let fence = is_foreign.then(|| arena.stream().fence_for_block(Some(stream_ref))).flatten();
        if is_foreign {
            arena.stream().count_free();
        }
        Ok((freeing, fence.map(|fence| Ahead { fence, index })))
    }

    /// Takes back a live block, and returns it if it has yet to be parked. Nothing fails here: where
    /// a stream takes no event, the block is held until it does, or until the whole device has been waited for.
    pub fn take_back(
        &self,
        mut arena: Locked<'_>,
        block: &Found,
        freeing: Freeing,
        ahead: Option<Ahead>,
    ) -> Option<Parked> {
        let (home, own) = (arena.arena().index(), arena.binding().stream_ref().id);
        let is_own = matches!(freeing, Freeing::Own) && block.record.flags & flag::ORPHANED == 0;
        let named_id = freeing.stream_ref().map(|stream_ref| stream_ref.id);
        let id = named_id.or((is_own && arena.stream().ask_for_own_block().is_ok()).then_some(own));
        let at_hand = match freeing {
            Freeing::Own => id.and(arena.binding().on_own_thread()),
            _ => freeing.at_hand(&arena),
        };
        if let (Freeing::Own, Some(stream_ref)) = (freeing, at_hand) {
            arena.stream().record_awaited_events(stream_ref);
        }
        self.report(&arena);
        let departure = arena.take_back(block, id, at_hand);
        // The cap may need this memory next, and could only wait for the whole device.
        if let Some(stream_ref) = at_hand.filter(|it| it.handle != LEGACY)
            && self.context.settings.max_idle.is_some()
            && let Err(error) = arena.stream().refresh_fence(stream_ref)
        {
            log::debug!("{}: freed memory will wait for the whole device: {error}", self.order().pool());
        }
        let Departure { mut users, weight } = departure?;
        let home = if block.record.is_detached() { Parked::DETACHED } else { home };
        let mut block =
            Parked { home, address: block.address, size: block.record.size, fences: Fences::default() };
        let is_unknown = users.any_stream || users.unknown_work;
        let has_one_user = users.streams == id.as_slice() && users.holds.is_empty() && !is_unknown;
        if let Some(Ahead { fence, index }) = ahead.filter(|_| has_one_user && home != Parked::DETACHED) {
            arena.park(Parked { fences: fence.into(), ..block });
            drop(arena);
            self.lock(index).into_iter().for_each(|mut user| user.stream().count_sharer(weight));
            return None;
        }
        drop(arena);

        self.cover(&mut users, &mut block.fences, weight, |user| match freeing {
            Freeing::Own if user.binding().stream_ref().id == own => at_hand.and(user.binding().registered()),
            _ => freeing.at_hand(user),
        });
        if users.holds.is_empty() {
            return Some(block);
        }
        self.order().held().add(block, users.holds);
        None
    }

    /// The fences and the holds that stand for the work so far of a live block's users, in a call on a stream that has
    /// been asked about captures. The caller holds no arena.
    pub fn work_of(&self, mut users: Users, stream_ref: StreamRef) -> (Fences, Vec<Hold>) {
        let mut fences = Fences::default();
        let named = |user: &Locked<'_>| Some(stream_ref).filter(|it| it.id == user.binding().stream_ref().id);
        self.cover(&mut users, &mut fences, Weight::WHOLE_BATCH, named);
        (fences, users.holds)
    }

    /// Turns the streams among a block's users into fences and holds. `named` gives an arena's stream if the call is on it.
    fn cover(
        &self,
        users: &mut Users,
        fences: &mut Fences,
        weight: Weight,
        named: impl Fn(&Locked<'_>) -> Option<StreamRef>,
    ) {
        let mut is_covered = !(users.any_stream || users.unknown_work);
        // `cudaFree` comes after the whole device, so that only a graph can stand in its way.
        let is_eager = self.context.settings.strategy == Strategy::Eager;
        for user_id in std::mem::take(&mut users.streams) {
            match self.for_id(user_id) {
                Some(mut user) if is_eager => {
                    let _ = user.stream().ask_for_declared_block();
                    users.add_hold(user.hold().as_ref());
                }
                Some(mut user) => {
                    let named = named(&user);
                    user.stream().cover(named, users, fences);
                    user.stream().count_sharer(weight);
                }
                None => is_covered = false,
            }
        }
        if users.any_stream {
            for mut other in self.each() {
                let _ = other.stream().ask_for_declared_block();
                users.add_hold(other.hold().as_ref());
            }
        }
        if !is_covered && !is_eager {
            users.holds.push(self.order().held().device_hold());
        }
    }

    /// The stream on which the driver's pool may take back a block, if one is known to exist.
    pub fn pin_for_free(&self, home: usize, freeing: Freeing) -> Option<Pin<'_>> {
        let arena = match freeing {
            Freeing::Own => self.lock(home).ok(),
            other => self.for_id(other.stream_ref()?.id),
        }?;
        let stream_ref = freeing.at_hand(&arena).or(arena.binding().registered())?;
        (!arena.is_captured()).then(|| arena.pin(stream_ref))
    }
}
