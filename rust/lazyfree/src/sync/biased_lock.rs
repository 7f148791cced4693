//! A lock that favours a thread which keeps taking it. Nobody wakes a waiter, so it is for short work.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::barrier::{self, this_thread};
use super::thread_slot::{NOBODY, ThreadSlot};
use super::{wait_until, wait_with_backoff};

/// A thread becomes the favourite after taking the lock this often in a row. By then the favour would have
/// saved several times what it costs to end it, which is up to 10 microseconds.
const STREAK: usize = if cfg!(test) { 8 } else { 4096 };

/// A thread that finds the lock taken stays away for this many pauses, which is a few microseconds. The holder then
/// makes a run of calls from its own cache, where taking turns would move the value between cores at every call.
const BACKOFF: u32 = if cfg!(miri) { 0 } else { 128 };

/// `KIND` is a [`Mark`](super::Mark).
#[repr(C)]
pub struct BiasedLock<T, const KIND: usize> {
    /// It may come in by marking its slot. Only the holder of `taken` changes this, and the last two.
    favourite: AtomicPtr<ThreadSlot>,
    taken: AtomicUsize,
    last_thread: AtomicUsize,
    streak: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time has the value, and it acquires what the last one released.
unsafe impl<T: Send, const KIND: usize> Sync for BiasedLock<T, KIND> {}

pub struct BiasedLockGuard<'a, T, const KIND: usize> {
    biased_lock: &'a BiasedLock<T, KIND>,
    /// The thread's mark, or `taken`. Clearing it lets go.
    exit: &'a AtomicUsize,
    /// The mark is one thread's.
    not_send: PhantomData<*mut T>,
}

impl<T, const KIND: usize> BiasedLock<T, KIND> {
    pub fn new(value: T) -> Self {
        let [taken, last_thread, streak] = Default::default();
        let favourite = AtomicPtr::new(ptr::from_ref(&NOBODY).cast_mut());
        Self { favourite, taken, last_thread, streak, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> BiasedLockGuard<'_, T, KIND> {
        BiasedLockGuard { biased_lock: self, exit: self.enter(), not_send: PhantomData }
    }

    /// Like `lock`, but only where that takes no atomic step.
    #[inline(always)]
    pub fn lock_if_favoured(&self) -> Option<BiasedLockGuard<'_, T, KIND>> {
        Some(BiasedLockGuard { biased_lock: self, exit: self.enter_as_favourite()?, not_send: PhantomData })
    }

    /// Like `lock`, but waits for no holder.
    pub fn try_lock(&self) -> Option<BiasedLockGuard<'_, T, KIND>> {
        let exit = self.enter_as_favourite().or_else(|| self.try_take())?;
        Some(BiasedLockGuard { biased_lock: self, exit, not_send: PhantomData })
    }

    #[inline(always)]
    fn enter(&self) -> &AtomicUsize {
        match self.enter_as_favourite() {
            Some(mark) => mark,
            None => self.take(),
        }
    }

    #[inline(always)]
    fn enter_as_favourite(&self) -> Option<&AtomicUsize> {
        let thread_slot = self.favourite();
        let mark = thread_slot.mark(KIND);
        if !thread_slot.is_mine() || mark.load(Relaxed) != 0 {
            return None;
        }
        mark.store(self.address(), Release);
        barrier::light();
        // In this order: whoever has ended the favour has let go of `taken` only afterwards.
        if self.taken.load(Acquire) == 0 && ptr::eq(self.favourite(), thread_slot) {
            return Some(mark);
        }
        mark.store(0, Release);
        None
    }

    #[cold]
    #[inline(never)]
    fn take(&self) -> &AtomicUsize {
        if !self.claim() {
            wait_with_backoff(BACKOFF, || self.taken.load(Relaxed) == 0 && self.claim());
        }
        if let Some(mark) = self.warn_favourite() {
            wait_until(|| mark.load(Acquire) != self.address());
        }
        self.count_turn();
        &self.taken
    }

    fn try_take(&self) -> Option<&AtomicUsize> {
        if !self.claim() {
            return None;
        }
        if self.warn_favourite().is_some_and(|mark| mark.load(Acquire) == self.address()) {
            self.taken.store(0, Release);
            return None;
        }
        self.count_turn();
        Some(&self.taken)
    }

    #[inline]
    fn claim(&self) -> bool {
        self.taken.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
    }

    /// Makes the favourite see `taken` from now on, and returns the mark that says if it is still inside.
    #[inline]
    fn warn_favourite(&self) -> Option<&AtomicUsize> {
        let thread_slot = Some(self.favourite()).filter(|&thread_slot| !ptr::eq(thread_slot, &NOBODY))?;
        if !thread_slot.is_mine() {
            barrier::heavy();
        }
        Some(thread_slot.mark(KIND))
    }

    /// Ends another thread's favour, or begins this one's. The caller has the value to itself.
    #[inline]
    fn count_turn(&self) {
        // The slot is asked, and not `last_thread`: an ended thread's slot and number go to different threads.
        if !ptr::eq(self.favourite(), &NOBODY) && !self.favourite().is_mine() {
            self.favour(&NOBODY);
        }
        if self.last_thread.load(Relaxed) != this_thread() {
            self.last_thread.store(this_thread(), Relaxed);
            self.streak.store(0, Relaxed);
        } else if self.streak.load(Relaxed) < STREAK {
            self.streak.store(self.streak.load(Relaxed) + 1, Relaxed);
        } else {
            self.streak.store(0, Relaxed);
            self.favour(ThreadSlot::mine().filter(|_| barrier::is_quick()).unwrap_or(&NOBODY));
        }
    }

    fn favour(&self, thread_slot: &'static ThreadSlot) {
        self.favourite.store(ptr::from_ref(thread_slot).cast_mut(), Release);
    }

    #[inline(always)]
    fn favourite(&self) -> &'static ThreadSlot {
        // SAFETY: it is only ever set to a slot, and those are never freed.
        unsafe { &*self.favourite.load(Acquire) }
    }

    #[inline(always)]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

impl<T, const KIND: usize> BiasedLockGuard<'_, T, KIND> {
    /// Lets go of the lock during `work`.
    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        struct Return<'a, 'b, T, const KIND: usize>(&'b mut BiasedLockGuard<'a, T, KIND>);
        impl<T, const KIND: usize> Drop for Return<'_, '_, T, KIND> {
            fn drop(&mut self) {
                self.0.exit = self.0.biased_lock.enter();
            }
        }
        guard.exit.store(0, Release);
        let _even_in_a_panic = Return(guard);
        work()
    }
}

impl<T, const KIND: usize> Deref for BiasedLockGuard<'_, T, KIND> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard has the lock.
        unsafe { &*self.biased_lock.value.get() }
    }
}

impl<T, const KIND: usize> DerefMut for BiasedLockGuard<'_, T, KIND> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard has the lock.
        unsafe { &mut *self.biased_lock.value.get() }
    }
}

impl<T, const KIND: usize> Drop for BiasedLockGuard<'_, T, KIND> {
    #[inline(always)]
    fn drop(&mut self) {
        self.exit.store(0, Release);
    }
}
