//! The stream that an arena serves, and the work of it that the arena's free memory has seen.
//!
//! The rule that makes reuse safe: free memory in an arena may be used by work that is queued on the
//! arena's stream after that stream has waited for what is owed. Any other user needs
//! [`Binding::fences_for_others`].
//!
//! Only the stream's own calls record events on it, so its frees do that in advance. A registered stream skips those
//! events while nobody needs them, and records again from its first call after somebody has.

use std::sync::Arc;

use super::parking::{Tally, Weight};
use crate::device::{DriverResult, LEGACY};
use crate::order::{Fence, Fences, Order, Scope, StreamRef};
use crate::sync::ThreadKey;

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
    /// How many more frees of a registered stream record an event, unless somebody needs one meanwhile.
    frees_to_record: u32,
    /// The last thread that was seen to name the stream. The quickest warm calls do not look.
    thread: Option<ThreadKey>,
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
            frees_to_record: 0,
            thread: None,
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

    pub(super) fn is_default(&self) -> bool {
        self.token == LEGACY
    }

    /// Whether a free records an event.
    pub fn records_frees(&self) -> bool {
        self.token == NO_TOKEN || self.frees_to_record > 0
    }

    /// Has so many frees record an event, from the stream's next call on.
    pub(super) fn want_events(&mut self, frees: u32) {
        self.frees_to_record = if self.is_default() { 0 } else { frees };
    }

    /// Follows a free on the stream. Returns whether the next ones skip their events.
    pub(super) fn count_free(&mut self, order: &Order) -> bool {
        if self.frees_to_record > u32::from(order.must_keep_recording()) {
            self.frees_to_record -= 1;
        }
        !self.records_frees()
    }

    /// Follows a call that names the stream.
    pub(super) fn note_thread(&mut self) {
        self.thread = Some(ThreadKey::current());
    }

    /// The stream, if a free that names none may record on it. A buffer may be closed on any thread, which knows
    /// nothing of the stream's captures. So such a free counts as a call on the stream only on the stream's own thread.
    pub fn on_own_thread(&self) -> Option<StreamRef> {
        self.registered().filter(|_| self.is_default() || self.thread == Some(ThreadKey::current()))
    }

    /// The stream, if the caller may record on it. It is `named` if the call is on it.
    pub(super) fn recordable(&self, named: Option<StreamRef>) -> Option<StreamRef> {
        // The thread that opened a scope may begin its capture at any moment.
        let is_barred = self.scope.as_ref().is_some_and(|scope| !scope.was_opened_here());
        named.filter(|_| !is_barred).or(self.is_default().then_some(self.stream_ref))
    }

    pub fn scope(&self) -> Option<&Arc<Scope>> {
        self.scope.as_ref()
    }

    pub(super) fn register(&mut self, handle: u64, token: u64) {
        (self.stream_ref.handle, self.token) = (handle, token);
    }

    pub(super) fn unregister(&mut self) {
        (self.token, self.common) = (NO_TOKEN, None);
    }

    pub(super) fn attach(&mut self, scope: &Arc<Scope>) {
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

    /// Notes that free memory may have seen the stream's newest work. If the stream is at hand, and so not capturing,
    /// its fence is recorded now, unless it skips events.
    pub(super) fn touch(&mut self, order: &Order, at_hand: Option<StreamRef>) {
        (self.stale, self.awaited) = (true, false);
        if let Some(stream_ref) = at_hand.filter(|_| self.records_frees())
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
                order.try_after(stream_ref, self.fence.take().filter(|it| !it.is_shared()))?
        {
            (self.stale, self.awaited, self.fence) = (false, false, Some(fence));
        }
        Ok(())
    }

    /// What another user of the free memory must wait for. `None` if no event marks that.
    pub fn fences_for_others(&self) -> Option<Fences> {
        (!self.stale).then(|| {
            let mut fences = self.owed.clone();
            self.fence.iter().for_each(|fence| fences.add(fence));
            fences
        })
    }

    /// A fence behind the stream's work so far, for a freed block. A batch of blocks shares one event,
    /// which each of them moves up. The stream is `named` if the call is on it.
    pub(super) fn fence_for_block(&mut self, order: &Order, named: Option<StreamRef>) -> Option<Fence> {
        let stream_ref = self.recordable(named)?;
        order.if_uncaptured(stream_ref, || self.record_for_block(order, stream_ref)).ok().flatten()
    }

    /// Like `fence_for_block`, on the caller's own stream, which is not capturing.
    pub(super) fn record_for_block(&mut self, order: &Order, stream_ref: StreamRef) -> DriverResult<Fence> {
        let fence = order.after(stream_ref, self.common.take())?;
        Ok(self.common.insert(fence).clone())
    }

    /// Counts the block that a fence from `fence_for_block` was for.
    pub(super) fn count_sharer(&mut self, weight: Weight) {
        if self.sharers.add(weight) {
            self.common = None;
        }
    }
}
