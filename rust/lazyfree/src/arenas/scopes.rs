//! The capture scopes that are open in one pool.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::order::{Hold, Scope};

#[derive(Default)]
pub struct Scopes(Mutex<Vec<Arc<Scope>>>);

impl Scopes {
    pub fn add(&self, scope: &Arc<Scope>) {
        let mut scopes = self.0.lock();
        scopes.retain(|other| other.is_open());
        scopes.push(Arc::clone(scope));
    }

    pub fn holds(&self) -> Vec<Hold> {
        self.0.lock().iter().filter(|scope| scope.is_open()).map(|scope| scope.hold().clone()).collect()
    }

    pub fn end_all(&self) {
        let scopes = std::mem::take(&mut *self.0.lock());
        scopes.iter().for_each(|scope| scope.end());
    }
}
