//! A shared value that any number of threads can use with no atomic step, until it is withdrawn.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::thread_slot::{Mark, ThreadSlot};
use super::{barrier, wait_until};

const KIND: usize = Mark::Published as usize;

/// One reference to a value, for language bindings.
pub struct Published<T> {
    value: AtomicPtr<T>,
    owns: PhantomData<Arc<T>>,
}

/// Keeps a published value from being withdrawn.
pub struct Reading<'a, T> {
    value: NonNull<T>,
    mark: &'a AtomicUsize,
}

impl<T> Published<T> {
    /// Keeps the value until it is withdrawn.
    pub fn new(value: Arc<T>) -> Self {
        Self { value: AtomicPtr::new(Arc::into_raw(value).cast_mut()), owns: PhantomData }
    }

    /// `None` once the value is withdrawn. Also if the thread is reading already or has no slot, so the
    /// caller needs another way to the value.
    #[inline(always)]
    pub fn read(&self) -> Option<Reading<'_, T>> {
        let mark = Some(ThreadSlot::mine()?.mark(KIND)).filter(|mark| mark.load(Relaxed) == 0)?;
        mark.store(ptr::from_ref(self).addr(), Release);
        barrier::light();
        let Some(value) = NonNull::new(self.value.load(Acquire)) else {
            mark.store(0, Release);
            return None;
        };
        Some(Reading { value, mark })
    }

    /// Waits for the readers, and drops the reference.
    pub fn withdraw(&self) {
        let value = self.value.swap(ptr::null_mut(), SeqCst);
        if !value.is_null() {
            barrier::heavy();
            for thread_slot in ThreadSlot::all() {
                wait_until(|| thread_slot.mark(KIND).load(Acquire) != ptr::from_ref(self).addr());
            }
            // SAFETY: it came from `into_raw`, only this call has taken it, and no reader is left.
            drop(unsafe { Arc::from_raw(value) });
        }
    }
}

impl<T> Drop for Published<T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `withdraw` waits for the mark.
        unsafe { self.value.as_ref() }
    }
}

impl<T> Drop for Reading<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.mark.store(0, Release);
    }
}
