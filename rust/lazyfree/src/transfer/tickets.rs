//! The transfers that may still be running, by number. A number that is no longer listed has finished, so
//! whoever has one need not give it back.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::Transfers;
use super::pinned_stream::PinnedStream;
use crate::order::Fence;
use crate::{Result, Stream};

/// The list is not searched for finished transfers while it is shorter than this.
const FEW: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ticket {
    /// There was nothing to do.
    Done,
    /// Numbered from 1.
    Queued(u64),
    /// It is part of a graph, and runs at each launch.
    Captured,
}

#[derive(Default)]
struct List {
    issued: u64,
    running: BTreeMap<u64, Fence>,
    /// How many were left by the last search. The next comes when that has doubled.
    left: usize,
}

/// The transfers into one pool's blocks. Each method takes that pool.
#[derive(Default)]
pub struct Tickets(Mutex<List>);

impl Tickets {
    pub(super) fn issue(&self, fence: Fence) -> Ticket {
        let list = &mut *self.0.lock();
        if list.running.len() >= FEW.max(2 * list.left) {
            list.running.retain(|_, fence| fence.is_done() != Ok(true));
            list.left = list.running.len();
        }
        list.issued += 1;
        list.running.insert(list.issued, fence);
        Ticket::Queued(list.issued)
    }

    fn fence(&self, number: u64) -> Option<Fence> {
        self.0.lock().running.get(&number).cloned()
    }

    pub fn is_done(&self, pool: Transfers<'_>, number: u64) -> Result<bool> {
        // Simulated work finishes only when something waits for it, and the caller may be polling.
        if pool.device().is_simulated() {
            self.wait(pool, number)?;
        }
        Ok(self.fence(number).map_or(Ok(true), |fence| fence.is_done())?)
    }

    pub fn wait(&self, pool: Transfers<'_>, number: u64) -> Result<()> {
        if let Some(fence) = self.fence(number) {
            pool.arenas.order().wait_on_host(&fence.into())?;
            self.0.lock().running.remove(&number);
        }
        Ok(())
    }

    /// Puts a stream of any pool behind a transfer.
    pub fn wait_on(
        &self,
        pool: Transfers<'_>,
        number: u64,
        owner: Transfers<'_>,
        stream: Stream,
    ) -> Result<()> {
        let pinned = PinnedStream::new(owner, stream)?;
        match self.fence(number) {
            Some(fence) if owner.shares_gpu_with(&pool) => {
                owner.put_behind(pinned.stream_ref(), &fence.into())
            }
            _ => self.wait(pool, number),
        }
    }

    /// Waits for all, and gives up their events, once the pool has closed.
    pub fn clear(&self, pool: Transfers<'_>) {
        let numbers: Vec<_> = self.0.lock().running.keys().copied().collect();
        if let Err(error) = numbers.into_iter().try_for_each(|number| self.wait(pool, number)) {
            log::debug!("{}: transfers had failed when the pool closed: {error}", pool.arenas.order().pool());
        }
    }

    #[cfg(test)]
    pub(crate) fn listed(&self) -> usize {
        self.0.lock().running.len()
    }
}
