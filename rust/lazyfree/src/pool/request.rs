//! What a caller asks for.

use crate::placement::{Record, flag};
use crate::{Stream, Tag};

/// What to allocate.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Request {
    size: u64,
    stream: Stream,
    tag: Tag,
    flags: u8,
}

impl Request {
    /// An untagged block for the default stream.
    #[inline]
    pub const fn new(size: u64) -> Self {
        Self { size, stream: Stream::DEFAULT, tag: Tag::NONE, flags: 0 }
    }

    /// Sets the stream on which the block can be used at once.
    #[inline]
    pub const fn on(self, stream: Stream) -> Self {
        Self { stream, ..self }
    }

    /// Sets the tag, which says who the block is for.
    #[inline]
    pub const fn tagged(self, tag: Tag) -> Self {
        Self { tag, ..self }
    }

    /// Guards the block against a stale [`Pool::free`](crate::Pool::free). Only
    /// [`Pool::free_guarded`](crate::Pool::free_guarded) can then free it.
    #[inline]
    pub const fn guarded(self) -> Self {
        Self { flags: flag::GUARDED, ..self }
    }

    #[doc(hidden)]
    pub fn size_and_tag(&self) -> (u64, Tag) {
        (self.size, self.tag)
    }

    #[inline]
    pub(super) fn stream(&self) -> Stream {
        self.stream
    }

    #[inline]
    pub(super) fn record(&self) -> Record {
        Record { size: self.size, tag: self.tag, flags: self.flags, ..Record::default() }
    }
}
