//! What a fill or a copy holds of one block.

use std::cell::Cell;

use super::Transfers;
use crate::arena::{Arena, Locked, Pin};
use crate::arenas::Open;
use crate::order::{Fences, Hold, Next, StreamRef};
use crate::placement::{Class, flag};
use crate::{Error, Result, Stream};

/// Where a range starts.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub pool: Transfers<'a>,
    /// That of a live block.
    pub address: u64,
    pub offset: u64,
    /// Takes the part of the stream that the block was allocated on. It may be gone.
    pub stream: Option<Stream>,
}

/// What is known of the stream that a block's work is queued on.
#[derive(Default)]
struct OwnStream<'a> {
    id: Option<u64>,
    /// Only a registered stream is sure to exist.
    pin: Option<Pin<'a>>,
    in_foreign_scope: bool,
}

impl<'a> OwnStream<'a> {
    fn of(arena: &Locked<'a>) -> Self {
        let binding = arena.binding();
        Self {
            id: Some(binding.stream_ref().id),
            pin: binding.registered().map(|stream_ref| arena.pin(stream_ref)),
            in_foreign_scope: binding.scope().is_some_and(|scope| !scope.was_opened_here()),
        }
    }
}

/// Keeps a block's memory, the registration of its stream, and its pool. A free that races with the
/// claim succeeds, and the block waits for the claim's end.
pub struct Claim<'a> {
    pool: Transfers<'a>,
    home: &'a Arena,
    address: u64,
    class: Class,
    start: u64,
    hold: Hold,
    /// What a block that has been freed meanwhile waits for, if not the whole device.
    next: Cell<Option<Next>>,
    own: OwnStream<'a>,
    _open: Open<'a>,
}

impl<'a> Claim<'a> {
    /// Checks a range of a live block. An empty one needs no claim.
    pub fn new(place: Place<'a>, size: u64) -> Result<Option<Self>> {
        Self::if_wanted(place, size, size > 0)
    }

    fn if_wanted(
        Place { pool, address, offset, stream }: Place<'a>,
        size: u64,
        is_wanted: bool,
    ) -> Result<Option<Self>> {
        let open = pool.arenas.keep_open()?;
        let found = (address != 0).then(|| pool.supply.find_live(pool.arenas, address)).transpose()?;
        let length = found.as_ref().map_or(0, |(_, block)| block.record.size);
        if offset.checked_add(size).is_none_or(|end| end > length) {
            return Err(Error::InvalidArgument(format!(
                "{size} bytes at offset {offset} do not fit in a block of {length} bytes"
            )));
        }
        let Some((mut arena, block)) = found.filter(|_| is_wanted) else { return Ok(None) };
        let (hold, home) = (Hold::default(), arena.arena());
        arena.users().add_user(&block, None, Some(&hold));
        let own = (block.record.flags & flag::ORPHANED == 0).then(|| OwnStream::of(&arena));
        drop(arena);
        let own = stream.map_or(own, |stream| pool.arenas.for_token(stream).ok().as_ref().map(OwnStream::of));
        let (class, start, own) = (block.record.class(), address + offset, own.unwrap_or_default());
        Ok(Some(Self { pool, home, address, class, start, hold, next: Cell::default(), own, _open: open }))
    }

    /// For a purpose that has no range. Only the empty block at address 0 needs no claim.
    pub fn of_block(pool: Transfers<'a>, address: u64) -> Result<Option<Self>> {
        Self::if_wanted(pool.place(address, 0), 0, true)
    }

    pub fn pool(&self) -> Transfers<'a> {
        self.pool
    }

    /// The address of the range.
    pub fn start(&self) -> u64 {
        self.start
    }

    /// The block's stream, if it is sure to exist.
    pub fn stream_ref(&self) -> Option<StreamRef> {
        self.own.pin.as_ref().map(|pin| pin.stream_ref)
    }

    pub fn belongs_to(&self, stream_ref: StreamRef) -> bool {
        self.own.id == Some(stream_ref.id)
    }

    /// Whether another thread may begin to capture the block's stream at any moment.
    pub fn is_in_foreign_scope(&self) -> bool {
        self.own.in_foreign_scope
    }

    /// Makes the block's reuse wait for a stream, and for the graph that is captured there.
    pub fn declare(&self, stream_ref: StreamRef, graph: Option<&Hold>) {
        let mut arena = self.home.lock();
        if let Some(block) = arena.find_live(self.address, self.class) {
            arena.users().add_user(&block, Some(stream_ref.id), graph);
        }
    }

    /// Says what the claim has queued.
    pub fn end_with(&self, next: Next) {
        self.next.set(Some(next));
    }

    /// The work queued so far on the block's stream, and on those declared for it. `None` if one cannot be asked.
    pub fn work_so_far(&self) -> Option<Fences> {
        let (arenas, order) = (self.pool.arenas, self.pool.arenas.order());
        let declared = self.home.lock().users().of(self.address).and_then(|users| {
            // Any hold but this claim's may be that of a graph, which runs on any stream.
            let is_idle = |hold: &Hold| *hold == self.hold || hold.is_over();
            let is_known = !users.any_stream && !users.unknown_work && users.holds.iter().all(is_idle);
            is_known.then(|| users.streams.clone())
        });
        let behind = |mut fences: Fences, id| {
            let stream = OwnStream::of(&arenas.for_id(id)?);
            let stream_ref = stream.pin.as_ref().filter(|_| !stream.in_foreign_scope)?.stream_ref;
            fences.add(&order.try_after(stream_ref, None).ok()??);
            Some(fences)
        };
        let streams = declared
            .zip(self.own.id)
            .map(|(declared, own)| declared.into_iter().filter(move |&id| id != own).chain([own]));
        streams?.try_fold(Fences::default(), behind)
    }

    pub fn note_own_work(&self) {
        let mut home = self.home.lock();
        let (order, binding) = (self.pool.arenas.order(), home.binding());
        let at_hand = self.stream_ref().filter(|it| {
            it.id == binding.stream_ref().id && binding.records_frees() && !order.may_be_capturing(it.handle)
        });
        home.users().note_own_work(self.address, self.class, at_hand);
    }

    pub fn note_unknown_work(&self) {
        self.home.lock().users().note_unknown_work(self.address, self.class);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.home.lock().users().remove_hold(self.address, self.class, &self.hold);
        self.own.pin = None;
        let held = self.pool.arenas.order().held();
        if self.hold.is_used() {
            held.end(&self.hold, self.next.take().unwrap_or_else(|| Next::Hold(held.device_hold())));
            self.pool.supply.resume(self.pool.arenas);
        }
    }
}
