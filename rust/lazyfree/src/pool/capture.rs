//! Keeping the memory that a CUDA graph saw.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::Pool;
use crate::order::{Fences, Hold, Scope};
use crate::{Error, Result, Stream};

/// Holds the memory that one CUDA graph uses. See [`Pool::begin_capture`](crate::Pool::begin_capture).
///
/// Dropping the scope stops it from taking more blocks, but does not release it. Its memory then stays held
/// until the pool is closed, since the graph may still be launched.
#[must_use = "the memory stays held until the scope is released"]
pub struct CaptureScope {
    scope: Arc<Scope>,
    /// The serial number of its pool.
    pool: u64,
}

impl CaptureScope {
    /// `None` for another pool's scope.
    fn scope_in(&self, pool: u64) -> Option<&Scope> {
        (pool == self.pool).then_some(&self.scope)
    }
}

impl Drop for CaptureScope {
    fn drop(&mut self) {
        self.scope.end();
    }
}

impl fmt::Debug for CaptureScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CaptureScope").field("open", &self.scope.is_open()).finish_non_exhaustive()
    }
}

// Each change to a scope is one step, so a panic cannot leave it half made.
impl UnwindSafe for CaptureScope {}
impl RefUnwindSafe for CaptureScope {}

fn capturable(streams: &[Stream]) -> Result<&[Stream]> {
    if streams.is_empty() || streams.contains(&Stream::DEFAULT) {
        let why = "a capture scope needs registered streams; the default stream cannot be captured";
        return Err(Error::InvalidArgument(why.to_owned()));
    }
    Ok(streams)
}

impl Pool {
    /// Opens a capture scope on registered streams. Call it before their capture begins. It waits for the
    /// work queued on memory that the streams have freed, since a graph may be launched on any stream.
    ///
    /// A scope is optional. Without one, a block that is freed during a capture stays out of other use until
    /// the graph is destroyed. A scope also protects the capture's blocks that you free later, and lets you
    /// choose when they go back to the pool.
    ///
    /// The scope holds every block that is allocated, freed or declared with [`use_on`](Self::use_on) on its
    /// streams before [`end_capture`](Self::end_capture), whether or not the capture succeeds. Such a block
    /// is not reused until it has been freed and the scope has been [released](Self::release_capture). The
    /// one exception is that the capture may reuse a block that it has both allocated and freed on the same
    /// stream.
    pub fn begin_capture(&self, streams: &[Stream]) -> Result<CaptureScope> {
        self.open_scope(streams, false, None).map(|(scope, _)| scope)
    }

    /// Like `begin_capture`, but the capture may have begun, and the flag says so. Nothing has been waited
    /// for then, and before the graph's first launch another scope on the streams must do that.
    #[doc(hidden)]
    pub fn join_capture(&self, streams: &[Stream]) -> Result<(CaptureScope, bool)> {
        self.open_scope(streams, true, None)
    }

    /// Like `join_capture`, for graphs that share their memory since they never run at the same time.
    #[doc(hidden)]
    pub fn begin_shared_capture(&self, stream: Stream) -> Result<(CaptureScope, bool)> {
        self.open_scope(&[stream], true, Some(Hold::for_graph()))
    }

    /// Adds a stream to a shared scope. If that has ended it opens again, which takes a registered stream.
    /// The result is the flag of `join_capture`.
    #[doc(hidden)]
    pub fn share_capture(&self, scope: &mut CaptureScope, stream: Stream) -> Result<bool> {
        let shared = scope.scope_in(self.serial).filter(|it| it.is_shared() && it.hold().is_active());
        let refused =
            || Error::InvalidArgument("the capture scope is not a shared one of this pool".to_owned());
        let hold = shared.ok_or_else(refused)?.hold().clone();
        let _open = self.arenas.keep_open()?;
        if scope.scope.is_open() && stream != Stream::DEFAULT {
            return self.await_earlier_work(self.arenas.widen_scope(&scope.scope, stream));
        }
        let (reopened, earlier_work) = self.arenas.begin_scope(capturable(&[stream])?, true, Some(hold))?;
        self.arenas.forget_scope(&scope.scope);
        scope.scope = reopened;
        self.await_earlier_work(earlier_work).inspect_err(|_| self.end_capture(scope))
    }

    /// The token of a stream that is registered, or else the stream as given.
    #[doc(hidden)]
    pub fn token_of(&self, stream: Stream) -> Stream {
        let arena = self.arenas.for_stream(stream).ok().filter(|(it, _)| it.binding().registered().is_some());
        arena.map_or(stream, |(arena, _)| Stream(arena.binding().token()))
    }

    fn open_scope(
        &self,
        streams: &[Stream],
        may_be_late: bool,
        shared: Option<Hold>,
    ) -> Result<(CaptureScope, bool)> {
        let (streams, _open) = (capturable(streams)?, self.arenas.keep_open()?);
        let (scope, earlier_work) = self.arenas.begin_scope(streams, may_be_late, shared)?;
        let scope = CaptureScope { scope, pool: self.serial };
        let late = self.await_earlier_work(earlier_work).inspect_err(|_| self.release_capture(&scope))?;
        Ok((scope, late))
    }

    /// Returns whether the work is unknown, and so has yet to be waited for.
    fn await_earlier_work(&self, work: Result<Option<Fences>>) -> Result<bool> {
        Ok(work?.map(|it| self.arenas.order().wait_on_host(&it)).transpose()?.is_none())
    }

    /// Stops adding blocks to a scope. Call it after the capture has ended. Calling it again does nothing.
    pub fn end_capture(&self, scope: &CaptureScope) {
        if let Some(scope) = scope.scope_in(self.serial) {
            scope.end();
            self.supply.resume(&self.arenas);
        }
    }

    /// Lets the pool reuse a scope's memory. Call it when the graph will not be launched again. If the scope
    /// holds any memory, this waits for the whole device, since launches may be queued on any stream.
    pub fn release_capture(&self, scope: &CaptureScope) {
        if let Some(scope) = scope.scope_in(self.serial) {
            self.arenas.release_scope(scope);
            self.supply.resume(&self.arenas);
        }
    }

    /// Whether freeing a live block now would give no memory back, because a graph or a copy in flight holds it,
    /// or because its own stream is being captured.
    pub fn is_held(&self, address: u64) -> Result<bool> {
        Ok(!self.holds_on(address)?.is_empty())
    }

    /// The active holds that a live block would wait for if it were freed now.
    pub(super) fn holds_on(&self, address: u64) -> Result<Vec<Hold>> {
        self.arenas.release_graphs();
        let (mut arena, _) = self.supply.find_live(&self.arenas, address)?;
        arena.stream().ask_for_own_block()?;
        let mut holds: Vec<_> = arena.hold().into_iter().collect();
        holds.extend(arena.users().of(address).iter().flat_map(|users| users.holds.iter().cloned()));
        holds.retain(Hold::is_active);
        holds.dedup();
        Ok(holds)
    }

    /// Whether a graph that was captured without a scope may still use the pool's memory.
    #[doc(hidden)]
    pub fn has_graphs(&self) -> bool {
        self.arenas.release_graphs();
        self.arenas.order().has_graphs()
    }
}
