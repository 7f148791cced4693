//! Makes a growable buffer grow and shrink in place.

use std::ops::Range;

use parking_lot::MutexGuard;

use super::execute::Executor;
use super::in_flight::Claim;
use super::pages::Purpose;
use super::plan::Extension;
use super::shared::SharedState;
use super::{HeapSupply, overflow, tuning};
use crate::arena::Users;
use crate::arenas::Arenas;
use crate::order::{Parked, StreamRef};
use crate::runs::length;
use crate::supply::{Attempt, SlowRequest};
use crate::units::GRANULE;
use crate::{Error, Result};

impl HeapSupply {
    /// Reserves the addresses of a new buffer, and returns their start. The caller keeps the pool open.
    pub fn add_growable(&self, arenas: &Arenas, max: u64) -> Result<u64> {
        let mut shared = self.shared.lock();
        if shared.pages().has_unreserved() {
            self.release(arenas, shared, Vec::new())?;
            shared = self.shared.lock();
        }
        // Its last page may be one that was idle, and reach beyond the maximum.
        let size = max.next_multiple_of(GRANULE) + tuning::LARGEST_PAGE;
        let addresses = self.unlocked(&mut shared, Claim::default(), || self.backing.reserve(size, size))?;
        shared.growables_mut().add(&addresses, max);
        shared.add_reservation(Purpose::Growable, addresses.clone());
        Ok(addresses.start)
    }

    /// Waits until no other call has the buffer. The caller keeps the pool open, and holds no lock.
    pub fn growable(&self, address: u64) -> Result<Resizer<'_>> {
        let mut shared = self.shared.lock();
        let is_busy = |it: &mut SharedState| it.growables().open(address).is_some_and(|it| it.is_busy);
        self.progress.wait_while(&mut shared, is_busy);
        let growable = shared.growables().open(address).ok_or_else(|| not_growable(address))?;
        let (size, largest, max) = (growable.size(), growable.largest, growable.max);
        shared.growables_mut().busy(address).is_busy = true;
        Ok(Resizer { supply: self, address, size, largest, max })
    }
}

pub fn not_growable(address: u64) -> Error {
    Error::InvalidPointer { address, reason: "it is not an open growable buffer of this pool".to_owned() }
}

/// Has a growable buffer to itself.
pub struct Resizer<'a> {
    supply: &'a HeapSupply,
    address: u64,
    /// As the call found it, and the largest that it has been.
    pub size: u64,
    pub largest: u64,
    pub max: u64,
}

impl Resizer<'_> {
    fn shared(&self) -> MutexGuard<'_, SharedState> {
        self.supply.shared.lock()
    }

    /// Sees to it that the buffer has pages for so many bytes. What it has got stays slack until `set_size`.
    /// If it `overflows`, host pages make up for what the device lacks.
    pub fn provide(&self, request: &SlowRequest<'_>, size: u64, overflows: bool) -> Result<Attempt> {
        let end = self.address + size.next_multiple_of(GRANULE);
        let mut missing = self.retake_slack(request.arenas, end)?;
        let Err(lacking) = self.extend(request, &missing)? else { return Ok(Ok(self.address)) };
        let lacking = lacking.min(length(&missing));
        if !overflows || !overflow::make_room(self.supply, request.arenas, lacking)? {
            return Ok(Err(lacking));
        }
        // If another thread has taken that room, the host has to make up for all of it.
        let _ = self.extend(request, &(missing.start..end - lacking))?;
        missing.start = self.shared().growables_mut().busy(self.address).kept;
        if !missing.is_empty() {
            if !overflow::extend(self.supply, request.arenas, missing.clone(), missing.start - self.address)?
            {
                return Ok(Err(lacking));
            }
            self.shared().growables_mut().busy(self.address).kept = end;
        }
        Ok(Ok(self.address))
    }

    /// Whether the buffer has the pages for so many bytes already.
    pub fn has_pages_for(&self, size: u64) -> bool {
        self.address + size <= self.shared().growables_mut().busy(self.address).kept
    }

    /// Takes back the idle pages that still lie at the buffer's end, and returns the addresses up to `end` that have none.
    /// Those are vacant then. Only a page that has left while work used it makes the call wait for that work.
    fn retake_slack(&self, arenas: &Arenas, end: u64) -> Result<Range<u64>> {
        loop {
            let mut shared = self.shared();
            let is_idle =
                |shared: &SharedState, page: &Range<u64>| shared.list_for(page.start).has(page, u64::MAX);
            let growable = shared.growables_mut().busy(self.address);
            let mut above = growable.kept..growable.end;
            while above.start < end
                && let Some(page) = { shared.pages().within(above.clone()).next() }
                && page.start == above.start
                && is_idle(&shared, &page)
            {
                above.start = page.end;
                let fences = shared.take(vec![page]).fences;
                let growable = shared.growables_mut().busy(self.address);
                growable.kept = above.start;
                growable.await_work(&fences, Vec::new(), 0);
            }
            if above.start >= end || shared.pages().is_vacant(&above) {
                return Ok(above.start.min(end)..end);
            }
            let in_the_way: Vec<_> =
                shared.pages().within(above.clone()).filter(|page| is_idle(&shared, page)).collect();
            if in_the_way.is_empty() && shared.pages().retired_fences(above.clone()).next().is_none() {
                // A step in flight has them.
                self.supply.await_change(&mut shared);
            } else {
                self.supply.give_back(arenas, shared, in_the_way, above)?;
            }
        }
    }

    /// Maps idle and new pages at vacant addresses, which continue the buffer's pages.
    fn extend(&self, request: &SlowRequest<'_>, missing: &Range<u64>) -> Result<Attempt> {
        if missing.is_empty() {
            return Ok(Ok(self.address));
        }
        let extension = Extension { buffer: self.address, start: missing.start };
        Executor::extending(self.supply, request, extension, length(missing)).run(false)
    }

    /// Puts a stream behind the earlier owners of the pages, which another stream may have taken for the buffer.
    pub fn follow_earlier_owners(
        &self,
        arenas: &Arenas,
        stream_ref: StreamRef,
        is_captured: bool,
    ) -> Result<()> {
        let mut shared = self.shared();
        let inherited = &mut shared.growables_mut().busy(self.address).inherited;
        inherited.drop_done();
        let fences = inherited.clone();
        drop(shared);
        Ok(arenas.order().follow(&fences, stream_ref, is_captured).map(drop)?)
    }

    pub fn set_size(&self, size: u64) {
        self.shared().growables_mut().set_size(self.address, size);
    }

    /// Keeps the slack out of other use until the work so far of the buffer's users has finished. The call is on a stream
    /// that has been asked about captures.
    pub fn cover_slack(&self, arenas: &Arenas, users: Users, stream_ref: StreamRef) {
        let shared = self.shared();
        let growable = shared.growables().open(self.address);
        let bytes = growable.map_or(0, |it| length(&it.slack(self.address, shared.pages())));
        drop(shared);
        if bytes == 0 {
            return;
        }
        let (fences, holds) = arenas.work_of(users, stream_ref);
        let (holds, size) =
            self.shared().growables_mut().busy(self.address).await_work(&fences, holds, bytes);
        if !holds.is_empty() {
            let entry =
                Parked { home: Parked::DETACHED, address: self.address, size, fences: Default::default() };
            arenas.order().held().add(entry, holds);
        }
    }

    /// Precedes the free of the buffer's block, which cannot fail any more.
    pub fn close(self, arenas: &Arenas) {
        self.shared().growables_mut().close(self.address);
        // The addresses may be given to anyone.
        arenas.assign(&(self.address..self.address + GRANULE), None);
    }
}

impl Drop for Resizer<'_> {
    fn drop(&mut self) {
        let mut shared = self.shared();
        shared.growables_mut().busy(self.address).is_busy = false;
        shared.release_slack(self.address);
        self.supply.progress.notify_all();
    }
}
