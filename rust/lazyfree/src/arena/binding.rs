//! The stream that an arena serves, and the work of it that the arena's free memory has seen.
//!
//! The rule that makes reuse safe: free memory in an arena may be used by work that is queued on the
//! arena's stream after that stream has waited for what is owed. Any other user needs
//! [`Binding::fences_for_others`].

use std::sync::Arc;

use super::parking::{Tally, Weight};
use crate::device::{DriverResult, LEGACY};
use crate::order::{Fence, Fences, LazyFence, Order, Scope, StreamRef};

/// A token that no stream has.
const NO_TOKEN: u64 = u64::MAX;

/// The id that a vacant arena has.
const NO_STREAM: u64 = u64::MAX - 2;

pub struct Binding {
    /// Its handle may be given to the driver only while the stream is registered.
    stream_ref: StreamRef,
    /// What callers pass for the stream while it is registered; otherwise `NO_TOKEN`.
    token: u64,
    scope: Option<Arc<Scope>>,
    /// Whether `fence` misses work that free memory may have seen.
    stale: bool,
    /// Whether a wait for the whole device is under way that covers all such work.
    awaited: bool,
    fence: Option<Fence>,
    owed: Fences,
    /// How often something became owed. An event that is owed again may have moved up since.
    debts: u64,
    /// The event that the newest blocks which wait for this stream have in common.
    common: Option<Fence>,
    sharers: Tally,
    /// For the blocks of other arenas that warm frees have parked. It goes with the registration.
    lazy: Option<LazyFence>,
}

impl Default for Binding {
    fn default() -> Self {
        Self::to(StreamRef { id: NO_STREAM, handle: LEGACY }, Fences::default())
    }
}

impl Binding {
    pub fn to(stream_ref: StreamRef, owed: Fences) -> Self {
        let sharers = Tally::default();
        Self {
            stream_ref,
            token: NO_TOKEN,
            scope: None,
            stale: false,
            awaited: false,
            fence: None,
            owed,
            debts: 0,
            common: None,
            sharers,
            lazy: None,
        }
    }

    pub fn is_vacant(&self) -> bool {
        self.stream_ref.id == NO_STREAM
    }

    /// The stream, whose handle may be a dead one.
    pub fn stream_ref(&self) -> StreamRef {
        self.stream_ref
    }

    pub fn token(&self) -> u64 {
        self.token
    }

    /// The stream, while its handle can be used.
    pub fn registered(&self) -> Option<StreamRef> {
        (self.token != NO_TOKEN).then_some(self.stream_ref)
    }

    pub fn scope(&self) -> Option<&Arc<Scope>> {
        self.scope.as_ref()
    }

    pub(super) fn register(&mut self, handle: u64, token: u64) {
        (self.stream_ref.handle, self.token) = (handle, token);
    }

    /// Records the last event that the pool can be sure of getting.
    pub(super) fn unregister(&mut self, order: &Order) {
        if let Err(error) = self.refresh_fence(order, self.stream_ref) {
            log::debug!("{}: freed memory will wait for the whole device: {error}", order.pool());
        }
        self.lazy.take().inspect(LazyFence::record);
        (self.token, self.common) = (NO_TOKEN, None);
    }

    pub(super) fn attach(&mut self, scope: &Arc<Scope>) {
        self.lazy.iter().for_each(LazyFence::record);
        self.scope = Some(Arc::clone(scope));
    }

    pub(super) fn drop_ended_scope(&mut self) {
        self.scope.take_if(|scope| !scope.is_open());
    }

    pub fn is_stale(&self) -> bool {
        self.stale
    }

    /// Whether `touch` would change nothing for a registered stream.
    pub(super) fn is_touched(&self) -> bool {
        self.stale && !self.awaited
    }

    pub(super) fn begin_device_wait(&mut self) -> bool {
        self.awaited = self.stale;
        self.awaited
    }

    pub(super) fn end_device_wait(&mut self) {
        if std::mem::take(&mut self.awaited) {
            (self.stale, self.fence) = (false, None);
        }
    }

    /// Notes that the stream has no work left.
    pub(super) fn note_finished(&mut self) {
        (self.stale, self.awaited, self.fence) = (false, false, None);
        self.lazy.iter().for_each(LazyFence::finish);
    }

    /// Whether blocks of other arenas wait for an event that the stream has yet to take.
    pub fn has_lazy_waiters(&self) -> bool {
        self.lazy.as_ref().is_some_and(LazyFence::is_awaited)
    }

    pub(super) fn owed(&self) -> &Fences {
        &self.owed
    }

    pub(super) fn owe(&mut self, fences: &Fences) {
        self.owed.accumulate(fences);
        self.debts += 1;
    }

    /// Makes the stream's own work on the free memory owed too, if an event marks that.
    pub(super) fn owe_own_work(&mut self) {
        if let Some(fence) = self.fence.clone().filter(|_| !self.stale) {
            self.owe(&fence.into());
        }
    }

    pub(super) fn debts(&self) -> u64 {
        self.debts
    }

    /// Follows a wait for what was owed when there had been so many debts.
    pub(super) fn clear_owed(&mut self, debts: u64) {
        if debts == self.debts {
            self.owed = Fences::default();
        }
    }

    /// Notes that free memory may have seen the stream's newest work. An unregistered stream may be
    /// gone by the time that matters, so its fence is recorded now if it is at hand, and not capturing.
    pub(super) fn touch(&mut self, order: &Order, at_hand: Option<StreamRef>) {
        (self.stale, self.awaited) = (true, false);
        if let Some(stream_ref) = at_hand.filter(|_| self.token == NO_TOKEN)
            && let Err(error) = self.record(order, stream_ref)
        {
            log::debug!("{}: freed memory will wait for the whole device: {error}", order.pool());
        }
    }

    /// Brings the fence up to date, on the caller's own stream.
    pub(super) fn record(&mut self, order: &Order, stream_ref: StreamRef) -> DriverResult<Fence> {
        (self.stale, self.awaited) = (true, false);
        let fence = order.after(stream_ref, self.fence.take().filter(|fence| !fence.is_shared()))?;
        (self.stale, self.fence) = (false, Some(fence.clone()));
        Ok(fence)
    }

    /// Brings the fence up to date, unless the stream captures.
    pub(super) fn refresh_fence(&mut self, order: &Order, stream_ref: StreamRef) -> DriverResult<()> {
        if self.stale
            && let Some(fence) =
                order.after_other(stream_ref, self.fence.take().filter(|it| !it.is_shared()))?
        {
            (self.stale, self.awaited, self.fence) = (false, false, Some(fence));
        }
        Ok(())
    }

    /// What another user of the free memory must wait for. `None` if the stream cannot take an event now.
    pub(super) fn fences_for_others(&mut self, order: &Order) -> DriverResult<Option<Fences>> {
        if let Some(stream_ref) = self.registered() {
            self.refresh_fence(order, stream_ref)?;
        }
        Ok((!self.stale).then(|| {
            let mut fences = self.owed.clone();
            self.fence.iter().for_each(|fence| fences.add(fence));
            fences
        }))
    }

    /// A fence behind the stream's work so far, for a freed block. A batch of blocks shares one event,
    /// which each of them moves up. The stream is `named` if the free is on it.
    pub(super) fn fence_for_block(&mut self, order: &Order, named: Option<StreamRef>) -> Option<Fence> {
        let earlier = self.common.take();
        let fence = match named {
            Some(stream_ref) => order.if_uncaptured(stream_ref, || order.after(stream_ref, earlier)),
            None => order.after_other(self.registered()?, earlier),
        };
        self.common = fence.ok().flatten();
        self.common.clone()
    }

    /// Like `fence_for_block`, with no driver call, for a free on the stream. The default stream has none.
    pub(super) fn lazy_fence(&mut self, order: &Order) -> Option<Fence> {
        let stream_ref = self.registered().filter(|stream_ref| stream_ref.handle != LEGACY)?;
        self.lazy.as_ref().and_then(LazyFence::share).or_else(|| {
            self.lazy = order.after_lazily(stream_ref).ok();
            self.lazy.as_ref()?.share()
        })
    }

    /// Counts the block that a fence from `fence_for_block` was for.
    pub(super) fn count_sharer(&mut self, weight: Weight) {
        if self.sharers.add(weight) {
            self.common = None;
        }
    }
}
