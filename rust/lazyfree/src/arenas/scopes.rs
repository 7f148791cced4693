//! The capture scopes that are open in one pool.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::Stream;
use crate::order::{Capture, Hold};

struct Scope {
    capture: Arc<Capture>,
    /// The handle and the token of each stream: a capturing stream may not be asked its id.
    streams: Vec<(u64, Stream)>,
}

#[derive(Default)]
pub struct Scopes(Mutex<Vec<Scope>>);

impl Scopes {
    pub fn add(&self, capture: &Arc<Capture>, streams: Vec<(u64, Stream)>) {
        let mut scopes = self.0.lock();
        scopes.retain(|scope| scope.capture.is_open());
        scopes.push(Scope { capture: Arc::clone(capture), streams });
    }

    pub fn token_of(&self, handle: u64) -> Option<Stream> {
        let scopes = self.0.lock();
        let mut streams =
            scopes.iter().filter(|scope| scope.capture.is_open()).flat_map(|scope| &scope.streams);
        streams.find(|(other, _)| *other == handle).map(|&(_, token)| token)
    }

    pub fn holds(&self) -> Vec<Hold> {
        self.0.lock().iter().filter(|it| it.capture.is_open()).map(|it| it.capture.hold().clone()).collect()
    }

    pub fn end_all(&self) {
        let scopes = std::mem::take(&mut *self.0.lock());
        scopes.iter().for_each(|scope| scope.capture.end());
    }
}
