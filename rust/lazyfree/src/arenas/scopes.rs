//! The capture scopes of one pool that have not been released.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::order::Scope;

/// By their addresses.
#[derive(Default)]
pub struct Scopes(Mutex<HashMap<usize, Arc<Scope>>>);

impl Scopes {
    pub fn add(&self, scope: &Arc<Scope>) {
        let mut scopes = self.0.lock();
        if scopes.len() == scopes.capacity() {
            // Scopes that were dropped, and hold nothing.
            scopes.retain(|_, other| Arc::strong_count(other) > 1 || other.hold().is_used());
        }
        scopes.insert(Arc::as_ptr(scope).addr(), Arc::clone(scope));
    }

    pub fn remove(&self, scope: &Scope) {
        self.0.lock().remove(&std::ptr::from_ref(scope).addr());
    }

    pub fn take_all(&self) -> impl Iterator<Item = Arc<Scope>> {
        std::mem::take(&mut *self.0.lock()).into_values()
    }
}
