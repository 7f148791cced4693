//! Keeping the memory that a CUDA graph saw.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::RwLockWriteGuard;

use super::streams::arena_hint;
use super::{ArenaGuard, Ledger, Pool, Strategy};
use crate::device::Fence;
use crate::{Error, Result, Stream};

/// A graph's claim on blocks, shared by all of them.
#[derive(Clone, Debug, Default)]
pub(super) struct Hold {
    released: Arc<AtomicBool>,
}

impl Hold {
    pub fn is_active(&self) -> bool {
        !self.released.load(Ordering::Acquire)
    }
}

impl PartialEq for Hold {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.released, &other.released)
    }
}

/// The memory of one graph. See [`Pool::begin_capture`].
#[derive(Debug)]
#[must_use = "the memory stays held until the scope is released"]
pub struct CaptureScope {
    hold: Hold,
}

impl Pool {
    /// Opens a scope on registered streams, before their capture begins. It waits for the work queued
    /// on the memory they have freed, since a graph may be launched on any stream.
    ///
    /// A block that is allocated, freed or declared in use on them before
    /// [`end_capture`](Self::end_capture) is not reused until it has been freed and the scope has
    /// been [released](Self::release_capture), whether or not the capture succeeds.
    pub fn begin_capture(&self, streams: &[Stream]) -> Result<CaptureScope> {
        if streams.is_empty() || streams.contains(&Stream::DEFAULT) {
            let why = "a capture scope needs registered streams; the default stream cannot be captured";
            return Err(Error::InvalidArgument(why.to_owned()));
        }
        let (scope, earlier_work) = self.attach(streams)?;
        earlier_work
            .iter()
            .try_for_each(Fence::wait_on_host)
            .inspect_err(|_| self.release_capture(&scope))?;
        Ok(scope)
    }

    fn attach(&self, streams: &[Stream]) -> Result<(CaptureScope, Vec<Fence>)> {
        let _gate = self.commons().gate.write();
        let mut ledger = self.ledger.lock();
        // Once a blocking stream captures, the default stream cannot take an event either.
        if !self.commons().any_capture() {
            self.lock_registered(Stream::DEFAULT)?.fences_for_others(&self.device, false)?;
        }
        // Checked one by one first, since the loop below skips any token whose arena it has locked.
        streams.iter().try_for_each(|&stream| self.lock_registered(stream).map(drop))?;
        let mut arenas: Vec<ArenaGuard<'_>> = Vec::new();
        let mut earlier_work = Vec::new();
        for &stream in streams {
            if arenas.iter().any(|arena| arena_hint(stream) == Some(arena.index)) {
                continue;
            }
            let mut arena = self.lock_registered(stream)?;
            if arena.capture.is_some() || self.device.is_capturing(arena.handle)? {
                let why = "the stream is already being captured; open the scope before the capture begins";
                return Err(Error::InvalidState(why.to_owned()));
            }
            // Nothing is freed into the arena during the scope, so this fence stays good throughout.
            earlier_work.extend(arena.fences_for_others(&self.device, false)?.unwrap_or_default());
            arenas.push(arena);
        }
        let hold = Hold::default();
        for arena in &mut arenas {
            arena.capture = Some(hold.clone());
            arena.refresh();
            self.capturing.insert(arena.handle, arena.token);
        }
        ledger.own_captures += 1;
        self.commons().open_captures.fetch_add(1, Ordering::Relaxed);
        Ok((CaptureScope { hold }, earlier_work))
    }

    /// Stops adding blocks to a scope, after the capture has ended. A second call does nothing.
    pub fn end_capture(&self, scope: &CaptureScope) {
        self.leave(scope);
        self.enforce_idle_cap_afresh();
    }

    fn leave(&self, scope: &CaptureScope) {
        let gate = self.commons().gate.write();
        self.detach(&mut self.ledger.lock(), scope);
        let _gate = RwLockWriteGuard::downgrade(gate);
        self.commons().clean_up();
    }

    /// Lets a scope's memory go, once its graph will not be launched again. Launches that are
    /// already queued are waited for, on the device.
    pub fn release_capture(&self, scope: &CaptureScope) {
        self.leave(scope);
        scope.hold.released.store(true, Ordering::Release);
        self.follow_launches();
        self.enforce_idle_cap_afresh();
    }

    /// Orders the blocks that no graph holds any more behind everything that is queued.
    fn follow_launches(&self) {
        let Ok(mut ledger) = self.open_ledger() else { return };
        if self.commons().any_capture() {
            return;
        }
        // A fence for each arena: one recorded earlier would miss what was freed while this one was unlocked.
        let outcome = self.each_arena().try_for_each(|mut arena| match self.settings.strategy {
            Strategy::Pool => arena.fence_parked(&self.device, &mut None),
            _ => self.free_parked_directly(&mut ledger, &mut arena, false),
        });
        if let Err(error) = outcome {
            log::debug!("a graph's memory will be taken back later: {error}");
        }
    }

    fn detach(&self, ledger: &mut Ledger, scope: &CaptureScope) {
        let mut was_open = false;
        for mut arena in self.each_arena().filter(|arena| arena.capture.as_ref() == Some(&scope.hold)) {
            arena.capture = None;
            arena.refresh();
            self.capturing.remove(&arena.handle);
            was_open = true;
        }
        ledger.own_captures -= u32::from(was_open);
        self.commons().open_captures.fetch_sub(was_open.into(), Ordering::Relaxed);
    }
}
