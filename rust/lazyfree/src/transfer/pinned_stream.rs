//! A stream as one pool knows it, which stays so for the length of a call.

use super::{Transfers, would_break_capture};
use crate::arena::Pin;
use crate::arenas::Open;
use crate::order::{Hold, StreamRef};
use crate::{Result, Stream};

pub struct PinnedStream<'a> {
    pin: Pin<'a>,
    graph: Option<Hold>,
    _open: Open<'a>,
}

impl<'a> PinnedStream<'a> {
    pub fn new(pool: Transfers<'a>, stream: Stream) -> Result<Self> {
        let open = pool.arenas.keep_open()?;
        pool.arenas.release_graphs();
        let (arena, stream_ref) = pool.arenas.for_stream(stream)?;
        if arena.binding().scope().is_some_and(|scope| !scope.was_opened_here()) {
            return Err(would_break_capture());
        }
        Ok(Self { pin: arena.pin(stream_ref), graph: arena.hold(), _open: open })
    }

    pub fn stream_ref(&self) -> StreamRef {
        self.pin.stream_ref
    }

    /// The hold of the graph that it is being captured into, or of its scope.
    pub fn graph(&self) -> Option<&Hold> {
        self.graph.as_ref()
    }
}
