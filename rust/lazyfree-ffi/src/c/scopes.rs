//! The capture scopes that C has opened on one pool. They go by number, so that a stale one is only an error.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lazyfree::{CaptureScope, Error, Pool, Result, Stream};
use parking_lot::Mutex;

struct Scope {
    scope: CaptureScope,
    /// If the capture had begun already, the streams whose earlier work is still to be waited for.
    late: Mutex<Option<Vec<Stream>>>,
}

#[derive(Default)]
pub struct Scopes(Mutex<BTreeMap<u64, Arc<Scope>>>);

fn unknown(number: u64) -> Error {
    Error::InvalidArgument(format!("{number} is not a capture scope of this pool, or has been released"))
}

impl Scopes {
    pub fn begin(&self, pool: &Pool, streams: &[Stream]) -> Result<u64> {
        static SERIAL: AtomicU64 = AtomicU64::new(1);
        let streams = streams.iter().map(|&stream| pool.token_of(stream)).collect::<Vec<_>>();
        let (scope, is_late) = pool.join_capture(&streams)?;
        let (number, late) = (SERIAL.fetch_add(1, Relaxed), Mutex::new(is_late.then_some(streams)));
        self.0.lock().insert(number, Arc::new(Scope { scope, late }));
        Ok(number)
    }

    pub fn end(&self, pool: &Pool, number: u64) -> Result<()> {
        let scope = self.0.lock().get(&number).cloned().ok_or_else(|| unknown(number))?;
        pool.end_capture(&scope.scope);
        let mut late = scope.late.lock();
        if let Some(streams) = &*late {
            // A scope that opens on time does the waiting.
            let (waiter, still_capturing) = pool.join_capture(streams)?;
            pool.release_capture(&waiter);
            if still_capturing {
                let why = "the stream is still being captured: call this again after cuStreamEndCapture";
                return Err(Error::InvalidState(why.to_owned()));
            }
        }
        *late = None;
        Ok(())
    }

    pub fn release(&self, pool: &Pool, number: u64) -> Result<()> {
        let scope = self.0.lock().remove(&number).ok_or_else(|| unknown(number))?;
        pool.release_capture(&scope.scope);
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
