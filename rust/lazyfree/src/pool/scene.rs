//! A failure of another process, tried again on a simulated pool that is laid out as that one was.

use std::collections::{BTreeMap, HashMap};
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

    /// The blocks, and in a pool that `overflows` the parts of them that lie beyond its pages.
    fn split(&self, overflows: bool) -> (Vec<Plot>, Vec<Request>) {
        let (mut on_device, mut on_host) = (self.blocks.clone(), Vec::new());
        if !overflows {
            return (on_device, on_host);
        }
        let ends: BTreeMap<_, _> = self.pages.iter().map(|page| (page.start, page.end)).collect();
        let page_end = |at: u64| ends.range(..=at).next_back().map(|(_, &end)| end).filter(|&end| end > at);
        on_device.retain_mut(|Plot { address, stream, record }| {
            let (mut reached, end) = (*address, address.saturating_add(record.size));
            while let Some(further) = page_end(reached).filter(|_| reached < end) {
                reached = further.min(end);
            }
            on_host.push(Request::new(end - reached).on(*stream).tagged(record.tag));
            record.size = reached - *address;
            record.size > 0
        });
        (on_device, on_host)
    }

    fn furnish(&self, pool: &Pool) -> Result<()> {
        let (on_device, on_host) = self.split(pool.settings.overflow > 0);
        if pool.supply.lay_out(&pool.arenas, &self.pages, &on_device)? {
            // They only complete the report, so it does no harm if one finds no room.
            return on_host.into_iter().try_for_each(|request| pool.allocate_on_host(request).map(drop));
        }
        self.blocks.iter().try_for_each(|Plot { stream, record, .. }| {
            let attempt = pool.try_allocate(Request::new(record.size).on(*stream).tagged(record.tag))?;
            attempt.map(drop).map_err(|_| Error::InvalidArgument("the live blocks do not fit".to_owned()))
        })
    }
}
