//! How a capture reuses what it has freed.
//!
//! A graph keeps the order of the work that was captured on one stream. So a block that only that stream of that
//! capture has had may serve it again. An older block may not, since each launch may read it anew.

use std::ops::Range;

use super::Locked;
use crate::arena::{List, Users};
use crate::device::Capture;
use crate::order::{CapturedStream, Hold, ReleasedScratch};
use crate::placement::{Class, Found, Record, padded};
use crate::settings::Strategy;

impl Locked<'_> {
    /// The capture that the stream is in, if that may reuse memory. The stream has just been asked.
    fn captured_stream(&self) -> Option<CapturedStream> {
        let (settings, binding) = (&self.context().settings, self.binding());
        let (hold, stream_ref) = (self.hold().filter(Hold::is_active)?, binding.stream_ref());
        let capture = match binding.scope() {
            Some(scope) if scope.is_shared() => CapturedStream::ANY_CAPTURE,
            // What the host writes into a block is no part of the graph.
            _ if settings.host_visible() || settings.delay_reuse => return None,
            // A scope may be open before its capture, after it, and for several of them.
            Some(_) => match self.order().device().capture_of(binding.registered()?.handle) {
                Ok(Some(Capture::Active { id, .. })) => id,
                _ => return None,
            },
            None => CapturedStream::THE_GRAPHS_CAPTURE,
        };
        (settings.strategy == Strategy::Pool).then(|| hold.on_stream(capture, stream_ref.id))
    }

    /// Like `captured_stream`, for an allocation, whose call is on the stream. A shared scope can outlast a capture
    /// that failed, and its memory is only for captured work.
    pub(super) fn allocating_stream(&self) -> Option<CapturedStream> {
        let handle = self.binding().stream_ref().handle;
        self.captured_stream().filter(|it| !it.is_shared() || self.order().may_be_capturing(handle))
    }

    /// Places a block in what the stream's capture has freed.
    pub(super) fn place_in_scratch(&mut self, record: Record) -> Option<u64> {
        if self.state.cold.graph_memory.is_empty() {
            return None;
        }
        let (owner, order, state) = (self.allocating_stream(), self.order(), &mut *self.state);
        let mut freed = owner.and_then(|owner| state.cold.graph_memory.get(owner));
        let (address, reused) =
            state.blocks.place_in_scratch(freed.as_mut().map(|it| &mut it.scratch), record)?;
        freed?.counted_bytes -= reused;
        order.held().uncount_scratch(reused);
        Some(address)
    }

    /// Keeps a block that its own stream frees for the capture that allocated it, if nobody else has used it.
    /// Returns whether it did. Unless the stream `is_asked`, that capture may have ended.
    pub(super) fn keep_as_scratch(&mut self, block: &Found, users: &Users, is_asked: bool) -> bool {
        let Some(owner) = users.captured_on else { return false };
        let stream = self.binding().stream_ref().id;
        let is_only_user = owner.is_on(stream)
            && users.streams.iter().all(|&id| id == stream)
            && users.holds.iter().all(|hold| hold.keeps(owner))
            && !(users.any_stream || users.unknown_work);
        let is_in_time = match self.is_captured() {
            true => self.captured_stream() == Some(owner),
            false => owner.is_shared(),
        };
        let Some(hold) = users.holds.first().filter(|it| is_only_user && is_in_time && it.is_active()) else {
            return false;
        };
        // As in `cover`, which says when a block needs no event.
        let needs_event = self.binding().scope().is_none() && !(is_asked && users.origin.is_some());
        let (held, home, state) = (self.order().held(), self.arena.index, &mut *self.state);
        let cold = &mut *state.cold;
        let freed =
            cold.graph_memory.get_or_add(owner, || held.add_scratch(home, owner, 0, vec![hold.clone()]));
        if needs_event {
            freed.until_event = Some(cold.holds.until_event());
        }
        if !is_asked && !owner.is_shared() {
            freed.until_asked = Some(cold.holds.until_asked());
        }
        state.blocks.keep_as_scratch(block, &mut freed.scratch);
        freed.counted_bytes += padded(block.record.size);
        held.count_scratch(padded(block.record.size));
        true
    }

    /// Follows the end of the holds that a capture's freed memory waited for. It may have more to wait for.
    pub fn release_scratch(&mut self, ReleasedScratch { home, owner, fences }: ReleasedScratch) {
        let (held, cold) = (self.order().held(), &mut *self.state.cold);
        let Some(freed) = cold.graph_memory.get(owner) else { return };
        let holds: Vec<_> = freed.until_event.take().into_iter().chain(freed.until_asked.take()).collect();
        if !fences.is_empty() {
            cold.binding.owe(&fences);
        }
        let size = std::mem::take(&mut freed.counted_bytes);
        held.uncount_scratch(size);
        if !holds.is_empty() {
            return held.add_scratch(home, owner, size, holds);
        }
        let Some(freed) = cold.graph_memory.remove(owner) else { return };
        for (class, scratch) in Class::BOTH.into_iter().zip(freed.scratch) {
            self.state.blocks.release_scratch(class, scratch);
            self.note_idle(List::of(class));
        }
    }

    /// The memory that only captures may reuse, with the heap that it lies in. No record has it.
    pub fn scratch(&self) -> impl Iterator<Item = (Class, Range<u64>)> + '_ {
        self.state.cold.graph_memory.ranges()
    }
}
