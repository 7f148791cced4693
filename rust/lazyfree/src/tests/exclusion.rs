//! The locks that favour a thread. `./dev check-unsafe` runs this file under Miri.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;
use std::thread;

use fastrand::Rng;

use crate::sync::{BiasedLock, Mark, Published};

type Counter = BiasedLock<u64, { Mark::Arena as usize }>;

/// Miri is thousands of times slower, and makes up for it by trying other orders of threads and of stores.
const SCALE: u32 = if cfg!(miri) { 10 } else { 1 };

fn favouring_this_thread() -> Counter {
    let biased_lock = Counter::new(0);
    (0..20).for_each(|_| drop(biased_lock.lock()));
    biased_lock
}

#[test]
fn no_count_is_lost_while_the_favour_passes_between_threads_that_come_and_go() {
    let biased_locks = [Counter::new(0), Counter::new(0)];
    let count = |seed| {
        let (mut rng, mut counted) = (Rng::with_seed(seed), 0);
        for _ in 0..150 / SCALE {
            let (biased_lock, patient) = (&biased_locks[rng.usize(..2)], rng.bool());
            for _ in 0..rng.u32(1..200 / SCALE) {
                let Some(mut guard) =
                    (if patient { Some(biased_lock.lock()) } else { biased_lock.try_lock() })
                else {
                    continue;
                };
                let before = std::hint::black_box(*guard);
                (0..rng.u32(..8)).for_each(|_| std::hint::spin_loop());
                (*guard, counted) = (before + 1, counted + 1);
            }
        }
        counted
    };
    let round = |first: u64| {
        thread::scope(|scope| {
            let threads = [0, 1, 2].map(|index| scope.spawn(move || count(first + index)));
            threads.map(|thread| thread.join().unwrap()).iter().sum::<u64>()
        })
    };
    let counted: u64 = (0..u64::from(20 / SCALE)).map(|number| round(3 * number)).sum();
    assert_eq!(biased_locks.iter().map(|biased_lock| *biased_lock.lock()).sum::<u64>(), counted);
}

#[test]
fn a_favourite_that_is_inside_keeps_out_others_and_itself() {
    let (first, second) = (favouring_this_thread(), favouring_this_thread());
    let held = (first.lock(), second.lock());
    let all_refuse = || first.try_lock().is_none() && second.try_lock().is_none();
    assert!(all_refuse() && thread::scope(|scope| scope.spawn(all_refuse).join().unwrap()));
    drop(held.0);
    assert!(first.try_lock().is_some() && second.try_lock().is_none());
}

#[test]
fn a_published_value_outlasts_its_readers_and_no_more() {
    let value = Arc::new(7);
    let (published, reader_left) = (Published::new(Arc::clone(&value)), AtomicBool::new(false));
    let (entered, has_entered) = channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            let reading = published.read();
            entered.send(reading.is_some()).unwrap();
            // The value is being withdrawn once a new reader is turned away.
            while thread::scope(|scope| scope.spawn(|| published.read().is_some()).join().unwrap()) {}
            assert!(reading.as_deref().is_none_or(|&value| value == 7));
            reader_left.store(true, SeqCst);
        });
        let is_reading = has_entered.recv().unwrap();
        published.withdraw();
        assert!(!is_reading || reader_left.load(SeqCst));
    });
    assert!(published.read().is_none() && Arc::strong_count(&value) == 1);
}

#[test]
fn a_reader_that_races_with_the_withdrawal_never_sees_a_dropped_value() {
    for _ in 0..100 / SCALE {
        let published = Published::new(Arc::new(vec![7]));
        thread::scope(|scope| {
            scope.spawn(|| (0..10).map_while(|_| published.read()).for_each(|it| assert_eq!(*it, [7])));
            scope.spawn(|| published.withdraw());
        });
    }
}
