//! Sizes that keep rising, each block a little too large for the hole that its forerunner leaves.

use fastrand::Rng;

use super::{Rig, S1};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Error, Pool, PoolStats, Request, Stream};

/// Buffers that are each replaced by a larger one at every step, among blocks that come and go.
struct Job {
    /// The size of each buffer at the first step and at the last.
    buffers: Vec<(u64, u64)>,
    steps: u64,
    scratch: u64,
}

impl Job {
    fn alike(rng: &mut Rng, count: usize) -> Self {
        let first = rng.u64(8 * MIB..100 * MIB);
        let buffers = vec![(first, first + rng.u64(80 * MIB..300 * MIB)); count];
        Self { buffers, steps: rng.u64(100..200), scratch: rng.u64(MIB..4 * MIB) }
    }

    fn unlike(rng: &mut Rng, count: usize) -> Self {
        let mut job = Self::alike(rng, count);
        for (first, last) in &mut job.buffers[1..] {
            let percent = rng.u64(20..100);
            (*first, *last) = (*first * percent / 100, *last * percent / 100);
        }
        job
    }

    /// Each block has work queued on it, so the device notices a page that is moved or reused too early.
    fn run(&self, rig: &Rig, (handle, stream): (u64, Stream)) -> PoolStats {
        let take = |size| {
            let address = loop {
                match rig.allocate_with(Request::new(size).on(stream)) {
                    Err(Error::Driver(_)) => rig.check(),
                    other => break other.unwrap(),
                };
            };
            rig.gpu.launch(handle, address, size, rig.stats().allocations);
            address
        };
        let free = |address| rig.free_on(address, stream).unwrap();
        let (lasting, mut live) = (take(300 * MIB), vec![0; self.buffers.len()]);
        for step in 0..self.steps {
            for (block, (first, last)) in live.iter_mut().zip(&self.buffers) {
                let scratch = take(self.scratch);
                free(std::mem::replace(block, take(first + (last - first) * step / self.steps)));
                free(scratch);
            }
            (step % 4 == 0).then(|| rig.gpu.complete(handle));
        }
        live.into_iter().chain([lasting]).for_each(free);
        rig.check();
        rig.gpu.assert_no_violation();
        rig.stats()
    }
}

const DEFAULT: (u64, Stream) = (0, Stream::DEFAULT);

fn assert_within(percent: u64, stats: PoolStats) {
    assert!(stats.peak_reserved_bytes <= stats.peak_live_bytes * percent / 100 + 32 * MIB, "{stats:?}");
}

#[test]
fn buffers_that_rise_alike_stay_near_their_peak_and_settle() {
    for (seed, count) in [1, 1, 1, 2, 3, 5, 8, 24, 48].into_iter().enumerate() {
        let (rig, job) = (Rig::new(Pool::builder()), Job::alike(&mut Rng::with_seed(seed as u64), count));
        let rounds = [(); 4].map(|()| job.run(&rig, DEFAULT));
        assert_within(115, rounds[3]);
        let calls = rounds[3].driver_calls - rounds[1].driver_calls;
        assert!(calls * 20 <= rounds[3].allocations - rounds[1].allocations, "{count} buffers");
        rig.finish();
    }
}

#[test]
fn one_rising_buffer_and_its_copy_take_little_more_than_their_size() {
    for (seed, registered) in [(0, true), (1, false)] {
        let (rig, job) = (Rig::new(Pool::builder()), Job::alike(&mut Rng::with_seed(seed), 1));
        assert_within(110, job.run(&rig, (S1, rig.stream(S1, registered))));
        rig.finish();
    }
}

#[test]
fn many_rising_buffers_stay_near_their_peak() {
    let rig = Rig::new(Pool::builder());
    let job = Job { buffers: vec![(64 * MIB, 160 * MIB); 48], steps: 150, scratch: 3 * MIB / 2 };
    assert_within(115, job.run(&rig, DEFAULT));
    rig.finish();
}

#[test]
fn buffers_of_unlike_sizes_stay_near_their_peak_for_as_long_as_they_rise() {
    for seed in 0..6 {
        let (rig, job) =
            (Rig::new(Pool::builder()), Job::unlike(&mut Rng::with_seed(seed), 2 + seed as usize));
        assert_within(115, job.run(&rig, DEFAULT));
        rig.finish();
    }
}

#[test]
fn so_do_buffers_that_rise_by_leaps() {
    for percent in [112, 150, 200] {
        let (rig, mut live) = (Rig::new(Pool::builder()), [0; 3]);
        let sizes = std::iter::successors(Some(MIB), |size| Some(size * percent / 100));
        for size in sizes.take_while(|&size| size <= 4 * GIB) {
            for block in &mut live {
                rig.free(std::mem::replace(block, rig.allocate(size).unwrap())).unwrap();
            }
        }
        assert_within(115, rig.stats());
        rig.finish();
    }
}

#[test]
fn a_frugal_pool_keeps_them_there_in_every_round() {
    for seed in 0..3 {
        let (rig, job) = (Rig::new(Pool::builder().frugal(true)), Job::unlike(&mut Rng::with_seed(seed), 4));
        (0..3).for_each(|_| assert_within(115, job.run(&rig, DEFAULT)));
        rig.finish();
    }
}

#[test]
fn without_virtual_memory_they_are_served_all_the_same() {
    for frugal in [false, true] {
        let gpu = SimulatedDevice::new(80 * GIB).without_virtual_memory(false);
        let rig = Rig::on(gpu, Pool::builder().frugal(frugal));
        let stats = Job::alike(&mut Rng::with_seed(1), 2).run(&rig, DEFAULT);
        assert!(stats.remaps == 0 && stats.peak_reserved_bytes <= 2 * stats.peak_live_bytes, "{stats:?}");
        rig.finish();
    }
}

#[test]
fn a_failed_driver_call_among_their_moves_loses_nothing() {
    let job = Job { buffers: vec![(40 * MIB, 64 * MIB)], steps: 16, scratch: 2 * MIB };
    let run = |failing: Option<u64>| {
        let rig = Rig::new(Pool::builder());
        let first = rig.gpu.calls();
        failing.inspect(|&call| rig.gpu.fail_calls(call..call + 1, 999));
        let outcome = (job.run(&rig, DEFAULT).remaps, rig.gpu.calls() - first);
        rig.gpu.fail_calls(0..0, 0);
        rig.finish();
        outcome
    };
    let (remaps, calls) = run(None);
    assert!(remaps > 0);
    for call in 0..calls {
        run(Some(call));
    }
}
