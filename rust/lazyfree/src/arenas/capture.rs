//! Graph captures, announced by a scope or not, and the waits for the whole device.
//!
//! Asking whether a stream is being captured takes about as long as a warm call. So a registered stream asks in a free
//! and in any slow call, but not in a warm allocation. Any thread may ask whether there is a capture, but only a call on
//! the stream may ask for its graph: `cuStreamGetCaptureInfo` takes no lock, and can crash as the capture ends.
//!
//! The driver does not tell the id of a stream that is being captured. A raw one then uses the arena of the last stream
//! with its handle, once the work on that memory has finished.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::Arenas;
use super::registry::FIRST_PROVISIONAL_ID;
use crate::arena::{List, Locked};
use crate::device::DriverResult;
use crate::order::{Fences, Hold, Next, Parked, Scope, StreamRef};
use crate::{Error, Result, Stream};

static PROVISIONAL_ID: AtomicU64 = AtomicU64::new(FIRST_PROVISIONAL_ID);

/// So many freed blocks may wait for the whole device before a request that needs memory waits for it.
const MOST_UNFENCED: usize = 1024;

impl Arenas {
    /// The arena of a stream that is being captured, and so may not be asked its id.
    ///
    /// The last stream that had the handle is this one, or else gone. Its arena will do in either case, since a
    /// capture takes memory only once its work has finished, and a stream that is gone never records again.
    /// So will the arena that an earlier capture on the handle was given, which has that capture's scratch.
    pub(super) fn for_captured(&self, handle: u64) -> Result<(Locked<'_>, StreamRef)> {
        let last = self.registry.lock().last_with(handle);
        let is_usable = |it: &Locked<'_>| it.binding().registered().is_some() || !it.binding().is_stale();
        let mut arena = match last.into_iter().find_map(|id| self.for_id(id?).filter(is_usable)) {
            Some(arena) => arena,
            None => self.bind(StreamRef { id: PROVISIONAL_ID.fetch_add(1, Relaxed), handle })?,
        };
        let stream_ref = StreamRef { id: arena.binding().stream_ref().id, handle };
        arena.lifecycle().note_call();
        if arena.binding().scope().is_none() {
            // If the capture has just ended, nothing has proved that this is the arena's stream.
            let graph = self.order().graph_on(stream_ref)?.unwrap_or_else(Hold::ended);
            arena.stream().note_answer(Some(graph));
        }
        Ok((arena, stream_ref))
    }

    /// Opens a scope on registered streams, and returns the work on their free memory. If finding that
    /// fails, the scope is still the caller's to release. With `may_be_late` a stream may be capturing already,
    /// and the work is then `None`: asking for it would break the capture.
    pub fn begin_scope(
        &self,
        streams: &[Stream],
        may_be_late: bool,
        shared: Option<Hold>,
    ) -> Result<(Arc<Scope>, Result<Option<Fences>>)> {
        let busy = || {
            let why = "the stream is already being captured; open the scope before the capture begins";
            Error::InvalidState(why.to_owned())
        };
        let (mut blocking, mut late) = (false, false);
        for &stream in streams {
            let mut arena = self.for_token(stream)?;
            let handle = arena.binding().stream_ref().handle;
            late = late || self.device().is_capturing(handle)?;
            if arena.binding().scope().is_some() || (late && !may_be_late) {
                return Err(busy());
            }
            arena.stream().catch_up();
            blocking |= late || self.device().is_blocking(handle) != Ok(false);
        }
        if blocking {
            // The default stream takes no event while such a scope is open.
            self.lock(0)?.stream().refresh_fence(StreamRef::LEGACY)?;
        }
        let mut streams = streams.to_vec();
        streams.sort_unstable_by_key(|token| token.0);
        streams.dedup();

        let scope = Arc::new(Scope::open(self.order().device(), blocking, shared));
        self.scopes.add(&scope);
        let attach = |mut earlier_work: Fences, &stream: &Stream| {
            let mut arena = self.for_token(stream)?;
            if arena.binding().scope().is_some() {
                return Err(busy());
            }
            arena.lifecycle().attach(&scope);
            // Nothing is freed into the arena during the scope, so these stay good throughout.
            if !late {
                let named = arena.binding().registered();
                earlier_work.add_all(&arena.stream().fences_for_others(named)?.ok_or_else(busy)?);
            }
            Ok(earlier_work)
        };
        let earlier_work = streams.iter().try_fold(Fences::default(), attach);
        Ok((scope, earlier_work.map(|fences| (!late).then_some(fences))))
    }

    /// Adds any stream to an open scope, even during its capture. Returns the work on its free memory, unless no
    /// event marks that.
    pub fn widen_scope(&self, scope: &Arc<Scope>, stream: Stream) -> Result<Option<Fences>> {
        let (mut arena, stream_ref) = self.for_stream(stream)?;
        arena.stream().refresh_fence(stream_ref)?;
        match arena.binding().scope() {
            None => arena.lifecycle().attach(scope),
            Some(other) if Arc::ptr_eq(other, scope) => {}
            Some(_) => return Err(Error::InvalidState("the stream is in another capture scope".to_owned())),
        }
        Ok(arena.stream().fences_for_others(Some(stream_ref))?)
    }

    /// Forgets a scope that has ended, and whose hold another one has taken over.
    pub fn forget_scope(&self, scope: &Scope) {
        self.scopes.remove(scope);
    }

    /// Lets go of a scope's blocks. Its graph may have been launched on any stream, so this waits for all of them.
    pub fn release_scope(&self, scope: &Scope) {
        scope.end();
        self.scopes.remove(scope);
        let (held, hold) = (self.order().held(), scope.hold());
        let waits = hold.is_active() && hold.is_used() && self.require_open().is_ok();
        let failed = waits && self.device().synchronize().is_err();
        held.end(hold, if failed { Next::Hold(held.device_hold()) } else { Next::Nothing });
    }

    /// Ends the holds of the graphs that are gone. The caller holds no arena.
    pub fn release_graphs(&self) {
        self.release_graphs_and(|arena| arena.stream().catch_up());
    }

    /// The same with no driver call, for the idle timeout.
    pub fn release_graphs_without_asking(&self) {
        self.release_graphs_and(|_| ());
    }

    fn release_graphs_and(&self, visit: impl Fn(&mut Locked<'_>)) {
        let streams = self.order().release_graphs();
        for mut arena in streams.into_iter().filter_map(|id| self.for_id(id)) {
            visit(&mut arena);
            // A stream may be met in nothing but captures.
            if arena.awaiting_event() >= MOST_UNFENCED {
                arena.stream().stop_asking();
            }
        }
    }

    /// The freed blocks that nothing holds any more. The caller holds no arena.
    #[must_use]
    pub fn take_released(&self) -> Vec<Parked> {
        self.release_graphs();
        self.take_already_released()
    }

    /// Like `take_released`, but it ends no hold, and so records no event.
    #[must_use]
    pub fn take_already_released(&self) -> Vec<Parked> {
        let held = self.order().held();
        // Scratch that finds more holds to wait for comes round again if those have ended too.
        while let Some(released) = Some(held.take_released_scratch()).filter(|it| !it.is_empty()) {
            for scratch in released {
                if let Ok(mut arena) = self.lock(scratch.home) {
                    arena.release_scratch(scratch);
                }
            }
        }
        held.take_released()
    }

    pub fn has_many_unfenced_blocks(&self) -> bool {
        self.order().held().awaiting_device() >= MOST_UNFENCED
    }

    /// Whether `await_unknown_work` may find any, once the cap on idle bytes has taken what it can. It visits no arena.
    pub fn has_unknown_work(&self) -> bool {
        self.held_bytes() > 0 || self.listed(List::Parked) > 0 || self.listed(List::Capped) > 0
    }

    /// Waits for the whole device if any freed memory may have seen work that no event marks. That
    /// takes in the registered streams that are being captured only `as_last_resort`. Returns whether it waited.
    pub fn await_unknown_work(&self, as_last_resort: bool) -> DriverResult<bool> {
        let (_one_at_a_time, held) = (self.device_wait.lock(), self.order().held());
        let mut awaiting = Vec::new();
        for mut arena in self.each() {
            if arena.stream().begin_device_wait(as_last_resort) {
                awaiting.push(arena.arena().index());
            }
        }
        let hold = held.take_device_hold();
        if hold.is_none() && awaiting.is_empty() {
            return Ok(false);
        }
        let outcome = self.device().synchronize();
        let next = if outcome.is_ok() { Next::Nothing } else { Next::Hold(held.device_hold()) };
        hold.inspect(|hold| held.end(hold, next));
        outcome?;
        awaiting
            .into_iter()
            .flat_map(|index| self.lock(index))
            .for_each(|mut it| it.stream().end_device_wait());
        Ok(true)
    }
}
