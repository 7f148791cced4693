//! Tables that are read without a lock, and can still be given back.
//!
//! A table is never freed. It is cleared and kept for the next pool, so a reader who races with its
//! return finds wrong numbers and never freed memory. Every number read here is only a hint.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

pub trait Recyclable: Sync + Sized + 'static {
    fn blank() -> Self;
    /// Makes it blank again.
    fn clear(&self);
    fn spares() -> &'static Mutex<Vec<&'static Self>>;
}

/// A table, or none. Only one thread at a time may change which.
pub struct Recycled<T: Recyclable>(AtomicPtr<T>);

impl<T: Recyclable> Default for Recycled<T> {
    fn default() -> Self {
        Self(AtomicPtr::default())
    }
}

impl<T: Recyclable> Recycled<T> {
    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or comes from a `&'static T`.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    pub fn get_or_blank(&self) -> &'static T {
        self.get().unwrap_or_else(|| {
            let spare = T::spares().lock().pop();
            let table = spare.unwrap_or_else(|| Box::leak(Box::new(T::blank())));
            self.0.store(ptr::from_ref(table).cast_mut(), Ordering::Release);
            table
        })
    }

    pub fn give_back(&self) {
        if let Some(table) = self.get() {
            self.0.store(ptr::null_mut(), Ordering::Release);
            table.clear();
            T::spares().lock().push(table);
        }
    }
}
