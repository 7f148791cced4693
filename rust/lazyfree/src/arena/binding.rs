//! The stream that an arena serves, and the work of it that the arena's free memory has seen.
//!
//! The rule that makes reuse safe: free memory in an arena may be used by work that is queued on the
//! arena's stream after that stream has waited for what is owed. Any other user needs
//! [`Binding::fences_for_others`].

use std::sync::Arc;

use super::parking::{Tally, Weight};
use crate::device::{DriverResult, LEGACY};
use crate::order::{Capture, Fence, Fences, Lane, Order};

/// A token that no stream has.
const NO_TOKEN: u64 = u64::MAX;

/// The id that a vacant arena has.
const NO_STREAM: u64 = u64::MAX - 2;

/// An unregistered stream stops recording at each free once it has made this many in a row, during which no
/// request in the pool has looked beyond its own stream.
const CALM_FREES: u32 = 1024;

pub struct Binding {
    /// Its handle may be given to the driver only while the stream is registered.
    lane: Lane,
    /// What callers pass for the stream while it is registered; otherwise `NO_TOKEN`.
    token: u64,
    capture: Option<Arc<Capture>>,
    /// Whether `fence` misses work that free memory may have seen.
    stale: bool,
    /// Whether it does because the stream has stopped recording at each free.
    lagging: bool,
    /// The pool's count of errands, and the stream's frees since that last changed.
    calm: (u64, u32),
    fence: Option<Fence>,
    owed: Fences,
    /// How often something became owed. An event that is owed again may have moved up since.
    debts: u64,
    /// The event that the newest blocks which wait for this stream have in common.
    common: Option<Fence>,
    sharers: Tally,
}

impl Default for Binding {
    fn default() -> Self {
        Self::to(Lane { id: NO_STREAM, handle: LEGACY }, Fences::default())
    }
}

impl Binding {
    pub fn to(lane: Lane, owed: Fences) -> Self {
        let sharers = Tally::default();
        Self {
            lane,
            token: NO_TOKEN,
            capture: None,
            stale: false,
            lagging: false,
            calm: (0, 0),
            fence: None,
            owed,
            debts: 0,
            common: None,
            sharers,
        }
    }

    pub fn is_vacant(&self) -> bool {
        self.lane.id == NO_STREAM
    }

    /// The stream, whose handle may be a dead one.
    pub fn lane(&self) -> Lane {
        self.lane
    }

    pub fn token(&self) -> u64 {
        self.token
    }

    /// The stream, while its handle can be used.
    pub fn registered(&self) -> Option<Lane> {
        (self.token != NO_TOKEN).then_some(self.lane)
    }

    pub fn capture(&self) -> Option<&Arc<Capture>> {
        self.capture.as_ref()
    }

    pub(super) fn register(&mut self, handle: u64, token: u64) {
        (self.lane.handle, self.token, self.lagging) = (handle, token, false);
    }

    /// Records the last event that the pool can be sure of getting.
    pub(super) fn unregister(&mut self, order: &Order) {
        if let Err(error) = self.refresh_fence(order, self.lane) {
            log::debug!("{}: freed memory will wait for the whole device: {error}", order.pool());
        }
        (self.token, self.common) = (NO_TOKEN, None);
    }

    pub(super) fn attach(&mut self, capture: &Arc<Capture>) {
        self.capture = Some(Arc::clone(capture));
    }

    pub(super) fn drop_ended_capture(&mut self) {
        self.capture.take_if(|capture| !capture.is_open());
    }

    pub(super) fn is_stale(&self) -> bool {
        self.stale
    }

    /// Whether only the whole device can tell of work that an event could have marked. Asking it would break
    /// another library's capture, so that is a last resort.
    pub fn is_lagging(&self) -> bool {
        self.lagging
    }

    #[inline]
    pub(super) fn is_calm(&self, errands: u64) -> bool {
        self.calm == (errands, CALM_FREES)
    }

    /// Like `touch`, for a free. With `may_lag`, a stream that has been calm records nothing.
    pub(super) fn note_free(&mut self, order: &Order, at_hand: Option<Lane>, errands: u64, may_lag: bool) {
        if at_hand.is_some() && self.token == NO_TOKEN {
            self.calm = (errands, if self.calm.0 == errands { CALM_FREES.min(self.calm.1 + 1) } else { 0 });
            self.lagging = may_lag && self.is_calm(errands);
        }
        self.touch(order, at_hand.filter(|_| !self.lagging));
    }

    pub(super) fn owed(&self) -> &Fences {
        &self.owed
    }

    pub(super) fn owe(&mut self, fences: &Fences) {
        self.owed.accumulate(fences);
        self.debts += 1;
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
    pub(super) fn touch(&mut self, order: &Order, at_hand: Option<Lane>) {
        self.stale = true;
        if let Some(lane) = at_hand.filter(|_| self.token == NO_TOKEN)
            && let Err(error) = self.record(order, lane)
        {
            log::debug!("{}: freed memory will wait for the whole device: {error}", order.pool());
        }
    }

    fn record(&mut self, order: &Order, lane: Lane) -> DriverResult<()> {
        self.stale = true;
        self.fence = Some(order.after(lane, self.fence.take().filter(|fence| !fence.is_shared()))?);
        (self.stale, self.lagging) = (false, false);
        Ok(())
    }

    /// Brings the fence up to date, unless the stream captures.
    pub(super) fn refresh_fence(&mut self, order: &Order, lane: Lane) -> DriverResult<()> {
        let only_promised = self.fence.as_ref().is_some_and(|fence| !fence.is_recorded());
        if (self.stale || only_promised)
            && self.capture.as_ref().is_none_or(|capture| capture.was_opened_here())
        {
            order.if_uncaptured(lane, || self.record(order, lane))?;
        }
        Ok(())
    }

    /// What another user of the free memory must wait for. `None` if that cannot be known now: the
    /// stream captures, or only a promised fence would do and `may_promise` is false.
    pub(super) fn fences_for_others(
        &mut self,
        order: &Order,
        may_promise: bool,
    ) -> DriverResult<Option<Fences>> {
        match self.registered() {
            Some(lane) => self.refresh_fence(order, lane)?,
            None if self.stale && may_promise => {
                (self.fence, self.stale, self.lagging) = (Some(order.after_everything()), false, false);
            }
            None => {}
        }
        let mut fences = self.owed.clone();
        if !self.stale {
            self.fence.iter().for_each(|fence| fences.add(fence));
        } else if may_promise && self.token == LEGACY && order.outside_captures().is_none() {
            fences.add(&order.after_default_stream());
        } else {
            return Ok(None);
        }
        Ok(Some(fences).filter(|fences| may_promise || fences.are_recorded()))
    }

    /// A fence behind the stream's work so far, for a freed block. A batch of blocks shares one event,
    /// which each of them moves up.
    pub(super) fn fence_for_block(&mut self, order: &Order, at_hand: Option<Lane>) -> Option<Fence> {
        let lane = at_hand.or(self.registered())?;
        self.common = Some(order.if_uncaptured(lane, || order.after(lane, self.common.take())).ok()??);
        self.common.clone()
    }

    /// Counts the block that such a fence was for.
    pub(super) fn count_sharer(&mut self, weight: Weight) {
        if self.sharers.add(weight) {
            self.common = None;
        }
    }
}
