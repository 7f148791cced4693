//! A failure of another process, tried again on a simulated pool that is laid out as that one was.

use std::collections::HashMap;
use std::ops::Range;

use super::{Pool, Request};
use crate::placement::Record;
use crate::supply::Plot;
use crate::{Error, Result, Stream, Tag};

/// What a trace tells of the moment when a request failed. For `replay`.
#[doc(hidden)]
#[derive(Default)]
pub struct Scene {
    /// The bytes of the device that others held.
    pub(super) taken: u64,
    pages: Vec<Range<u64>>,
    blocks: Vec<Plot>,
    /// The recorded handles mean nothing here, and might be taken for tokens.
    streams: HashMap<u64, Stream>,
}

impl Scene {
    pub fn new(taken_by_others: u64) -> Self {
        Self { taken: taken_by_others, ..Self::default() }
    }

    pub fn add_page(&mut self, address: u64, size: u64) {
        self.pages.push(address..address.saturating_add(size));
    }

    /// Of two blocks that overlap, the first counts.
    pub fn add_block(&mut self, address: u64, size: u64, handle: u64, tag: Tag) {
        let stream = self.stream(handle);
        self.blocks.push(Plot { address, stream, record: Record { size, tag, ..Record::default() } });
    }

    /// What stands for a recorded handle.
    pub fn stream(&mut self, handle: u64) -> Stream {
        let next = Stream((self.streams.len() as u64 + 1) << 12);
        if handle <= 1 { Stream::DEFAULT } else { *self.streams.entry(handle).or_insert(next) }
    }

    /// Lays out a new pool, and returns its report if the request finds no room.
    pub(super) fn play(&self, pool: &Pool, request: Request) -> Result<Option<Error>> {
        let outcome = self.furnish(pool).and_then(|()| pool.try_allocate(request));
        let report = outcome.map(|attempt| attempt.err().map(|it| pool.explain(request.record().size, it)));
        // Its blocks are no leaks.
        pool.shut();
        report
    }

    fn furnish(&self, pool: &Pool) -> Result<()> {
        if pool.supply.lay_out(&pool.arenas, &self.pages, &self.blocks)? {
            return Ok(());
        }
        self.blocks.iter().try_for_each(|Plot { stream, record, .. }| {
            let attempt = pool.try_allocate(Request::new(record.size).on(*stream).tagged(record.tag))?;
            attempt.map(drop).map_err(|_| Error::InvalidArgument("the live blocks do not fit".to_owned()))
        })
    }
}
