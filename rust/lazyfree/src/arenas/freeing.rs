//! A free that may involve more streams than the block's own.

use std::sync::atomic::Ordering::Relaxed;

use super::{Arenas, is_raw};
use crate::arena::{Departure, Locked, Parked, Pin};
use crate::order::{Fence, Fences, Held, Hold, Lane};
use crate::placement::{Found, flag};
use crate::settings::Strategy;
use crate::{Error, Result, Stream};

/// The stream that a free names.
#[derive(Clone, Copy)]
pub enum Freeing {
    /// None, which means that of the allocation.
    Own,
    /// One that the driver could not identify.
    Unknown,
    /// A registered one, whose handle may be used only under its arena's lock.
    Registered(Lane),
    Raw(Lane),
}

impl Freeing {
    pub fn lane(self) -> Option<Lane> {
        match self {
            Self::Registered(lane) | Self::Raw(lane) => Some(lane),
            Self::Own | Self::Unknown => None,
        }
    }

    fn at_hand(self, id: u64) -> Option<Lane> {
        if let Self::Raw(lane) = self { (lane.id == id).then_some(lane) } else { None }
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
        let (mut arena, lane) = match self.for_stream(stream) {
            Err(Error::Driver(error)) => {
                log::debug!("{}: a freed block will wait for the whole device: {error}", self.order().pool());
                return Ok((Freeing::Unknown, None));
            }
            found => found?,
        };
        let (index, in_scope) = (arena.arena().index(), arena.binding().capture().is_some());
        let freeing =
            if is_raw(stream) && !in_scope { Freeing::Raw(lane) } else { Freeing::Registered(lane) };
        let is_foreign = !in_scope && self.for_address(address).is_some_and(|(home, _)| home != index);
        let fence = is_foreign.then(|| arena.fence_for_block(freeing.at_hand(lane.id))).flatten();
        Ok((freeing, fence.map(|fence| Ahead { fence, index })))
    }

    /// Parks a freed block in its arena, which it lets go of.
    pub fn park(&self, mut arena: Locked<'_>, block: Parked) {
        if arena.park(block) {
            drop(arena);
            self.order().try_seal();
        }
    }

    /// Takes back a live block, and returns it if it has yet to be parked. Nothing fails here: where
    /// the driver refuses an event, the block waits for the whole device instead.
    pub fn take_back(
        &self,
        mut arena: Locked<'_>,
        block: &Found,
        freeing: Freeing,
        ahead: Option<Ahead>,
    ) -> Option<Parked> {
        let (home, own) = (arena.arena().index(), arena.binding().lane().id);
        let is_own = matches!(freeing, Freeing::Own) && block.record.flags & flag::ORPHANED == 0;
        let id = freeing.lane().map(|lane| lane.id).or(is_own.then_some(own));
        self.report(&arena);
        let Departure { mut users, awaits_everything, weight } =
            arena.take_back(block, id, freeing.at_hand(own))?;
        let (address, size, mut fences) = (block.address, block.record.size, Fences::default());
        let has_one_user = users.streams == id.as_slice()
            && users.holds.is_empty()
            && !(users.any_stream || awaits_everything);
        if let Some(Ahead { fence, index }) = ahead.filter(|_| has_one_user) {
            self.park(arena, Parked { home, address, size, fences: fence.into() });
            self.lock(index).into_iter().for_each(|mut user| user.count_sharer(weight));
            return None;
        }
        drop(arena);

        let mut covered =
            !awaits_everything && !users.any_stream && self.context.settings.strategy != Strategy::Eager;
        for &id in &users.streams {
            let mut user = self.for_id(id);
            users.holds.extend(user.as_ref().and_then(Locked::hold));
            let wanted = user.as_mut().filter(|_| covered && users.holds.is_empty());
            let fence = wanted.and_then(|user| {
                user.fence_for_block(freeing.at_hand(id)).inspect(|_| user.count_sharer(weight))
            });
            covered = fence.map(|fence| fences.add(&fence)).is_some();
        }
        if users.any_stream {
            users.holds.extend(self.scopes.holds());
        }
        if !users.holds.is_empty() {
            self.held_bytes.fetch_add(size, Relaxed);
            return Held { home, address, size, holds: users.holds }.lodge().map(|held| self.let_go(&held));
        }
        let fences = if covered { fences } else { self.order().after_everything().into() };
        Some(Parked { home, address, size, fences })
    }

    /// Ends a hold, and returns the freed blocks that have waited for it.
    pub fn release(&self, hold: &Hold) -> Vec<Parked> {
        hold.release().iter().map(|held| self.let_go(held)).collect()
    }

    /// A graph can have been launched on any stream.
    fn let_go(&self, &Held { home, address, size, .. }: &Held) -> Parked {
        self.held_bytes.fetch_sub(size, Relaxed);
        Parked { home, address, size, fences: self.order().after_everything().into() }
    }

    /// The stream on which the driver's pool may take back a block, if one is known to exist.
    pub fn pin_for_free(&self, home: usize, freeing: Freeing) -> Option<Pin<'_>> {
        let arena = freeing.lane().map_or_else(|| self.lock(home).ok(), |lane| self.for_id(lane.id))?;
        let lane = freeing.at_hand(arena.binding().lane().id).or(arena.binding().registered())?;
        arena.binding().capture().is_none().then(|| arena.pin(lane))
    }
}
