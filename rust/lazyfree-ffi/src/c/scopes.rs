//! The capture scopes that C has opened on one pool. They go by number, so that a stale one is only an error.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lazyfree::{CaptureScope, Error, Pool, Result, Stream};
use parking_lot::Mutex;

struct Scope {
    scope: CaptureScope,
    /// The streams that were being captured already, and whose earlier work is still to be waited for.
    late: Vec<Stream>,
}

#[derive(Default)]
pub struct Scopes(Mutex<BTreeMap<u64, Arc<Mutex<Scope>>>>);

fn unknown(number: u64) -> Error {
    Error::InvalidArgument(format!("{number} is not a capture scope of this pool, or has been released"))
}

impl Scopes {
    pub fn begin(&self, pool: &Pool, streams: &[Stream]) -> Result<u64> {
        let streams = streams.iter().map(|&stream| pool.token_of(stream)).collect::<Vec<_>>();
        let (scope, is_late) = pool.join_capture(&streams)?;
        Ok(self.add(Scope { scope, late: if is_late { streams } else { Vec::new() } }))
    }

    /// Adds a stream to a shared scope, or to a new one if the number is 0.
    pub fn share(&self, pool: &Pool, number: u64, stream: Stream) -> Result<u64> {
        let stream = pool.token_of(stream);
        if number == 0 {
            let (scope, is_late) = pool.begin_shared_capture(stream)?;
            return Ok(self.add(Scope { scope, late: is_late.then_some(stream).into_iter().collect() }));
        }
        let scope = self.get(number)?;
        let mut scope = scope.lock();
        if pool.share_capture(&mut scope.scope, stream)? {
            scope.late.push(stream);
        }
        Ok(number)
    }

    fn add(&self, scope: Scope) -> u64 {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let number = SERIAL.fetch_add(1, Relaxed);
        self.0.lock().insert(number, Arc::new(Mutex::new(scope)));
        number
    }

    fn get(&self, number: u64) -> Result<Arc<Mutex<Scope>>> {
        self.0.lock().get(&number).cloned().ok_or_else(|| unknown(number))
    }

    pub fn end(&self, pool: &Pool, number: u64) -> Result<()> {
        let scope = self.get(number)?;
        let mut scope = scope.lock();
        pool.end_capture(&scope.scope);
        if !scope.late.is_empty() {
            // A scope that opens on time does the waiting.
            let (waiter, still_capturing) = pool.join_capture(&scope.late)?;
            pool.release_capture(&waiter);
            if still_capturing {
                let why = "the stream is still being captured: call this again after cuStreamEndCapture";
                return Err(Error::InvalidState(why.to_owned()));
            }
        }
        scope.late.clear();
        Ok(())
    }

    pub fn release(&self, pool: &Pool, number: u64) -> Result<()> {
        let scope = self.0.lock().remove(&number).ok_or_else(|| unknown(number))?;
        pool.release_capture(&scope.lock().scope);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    /// For a pool that has no memory left to keep.
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.0.lock()));
    }
}
