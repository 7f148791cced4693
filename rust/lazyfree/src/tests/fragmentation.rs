//! Patterns that defeat pools which cannot move their idle memory.

use fastrand::Rng;

use super::{Rig, S1, S2};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Pool, Request};

#[test]
fn a_pool_started_at_a_quarter_of_its_limit_serves_the_whole_limit() {
    for gpu in [SimulatedDevice::new(80 * GIB), SimulatedDevice::new(80 * GIB).without_virtual_memory(false)]
    {
        let rig = Rig::on(gpu, Pool::builder().limit(4 * GIB).initial_size(GIB));
        assert_eq!(rig.stats().reserved_bytes, GIB);
        rig.allocate(4 * GIB).unwrap();
        rig.finish();
    }
}

#[test]
fn small_blocks_and_other_streams_draw_on_the_initial_memory() {
    let rig = Rig::new(Pool::builder().initial_size(64 * MIB));
    let calls = rig.stats().driver_calls;
    for stream in [0, S1, S2] {
        rig.take(100, rig.stream(stream, false));
        rig.take(5 * MIB, rig.stream(stream, false));
    }
    assert_eq!(rig.stats().driver_calls, calls);
    rig.finish();
}

#[test]
fn freeing_every_other_block_makes_room_for_half_the_limit() {
    for limit in [GIB, 32 * GIB] {
        let rig = Rig::limited(limit);
        let blocks: Vec<_> = (0..limit / (64 * MIB)).map(|_| rig.allocate(64 * MIB).unwrap()).collect();
        blocks.iter().step_by(2).for_each(|&address| rig.free(address).unwrap());
        rig.allocate(limit / 2).unwrap();
        rig.finish();
    }
}

#[test]
fn shrinking_and_growing_sizes_hold_little_more_than_the_largest() {
    for gpu in [SimulatedDevice::new(80 * GIB), SimulatedDevice::new(80 * GIB).without_virtual_memory(false)]
    {
        let slack = if crate::device::Device::info(&gpu).virtual_memory { 32 * MIB } else { GIB };
        let rig = Rig::on(gpu, Pool::builder());
        let (down, up) = ((0..100).map(|k| GIB - k * 3 * MIB), (0..100).map(|k| GIB + k * 3 * MIB));
        down.chain(up).for_each(|size| rig.free(rig.allocate(size).unwrap()).unwrap());
        assert!(rig.stats().peak_reserved_bytes <= GIB + 297 * MIB + slack, "{:?}", rig.stats());
        rig.finish();
    }
}

#[test]
fn a_growing_block_among_lasting_ones_does_not_strand_its_past() {
    let rig = Rig::new(Pool::builder());
    let mut growing = 0;
    for round in 1..100 {
        let larger = rig.allocate(round * 16 * MIB).unwrap();
        rig.allocate(round * 2 * MIB).unwrap();
        rig.free(std::mem::replace(&mut growing, larger)).unwrap();
    }
    let stats = rig.stats();
    assert!(stats.peak_reserved_bytes < stats.peak_live_bytes * 7 / 4, "{stats:?}");
    rig.finish();
}

#[test]
fn one_stream_can_have_what_an_idle_one_left_behind() {
    for registered in [false, true] {
        let rig = Rig::limited(GIB);
        let (mut rng, streams) = (Rng::with_seed(1), [S1, S2].map(|handle| rig.stream(handle, registered)));
        let mut live = Vec::new();
        for step in 0..400 {
            live.push(rig.take(rng.u64(1..16 * MIB) >> (step % 3 * 4), streams[step % 2]));
            if live.len() > 40 {
                rig.free(live.swap_remove(rng.usize(..40))).unwrap();
            }
        }
        live.into_iter().for_each(|address| rig.free(address).unwrap());
        rig.take(GIB, streams[1]);
        rig.finish();
    }
}

#[test]
fn a_repeating_workload_settles_to_fifty_driver_calls_for_a_thousand_allocations() {
    for seed in 0..10 {
        let (rig, mut calls) = (Rig::new(Pool::builder()), Vec::new());
        for _ in 0..20 {
            let (mut rng, mut live) = (Rng::with_seed(seed), Vec::new());
            for step in 0..1500 {
                let bits = rng.u32(8..22 + step / 200);
                live.push(rig.allocate(rng.u64(1..1 << bits)).unwrap());
                while live.len() > rng.usize(1..10 + 20 * seed as usize) {
                    rig.free(live.swap_remove(rng.usize(..live.len()))).unwrap();
                }
            }
            live.into_iter().for_each(|address| rig.free(address).unwrap());
            calls.push(rig.stats().driver_calls);
        }
        assert!(calls[19] - calls[3] <= 16 * 1500 / 20, "seed {seed}: {calls:?}");
        rig.finish();
    }
}

#[test]
fn a_warm_pair_only_asks_about_captures() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let pair = |size| rig.free_on(rig.take(size, stream), stream).unwrap();
    [100, 5 * MIB].into_iter().for_each(pair);
    rig.make_hot(stream);
    let (calls, reuses) = (rig.gpu.calls(), rig.stats().reuses);
    [100, 5 * MIB, 3 * MIB, 700].into_iter().for_each(pair);
    assert_eq!((rig.gpu.calls(), rig.stats().reuses), (calls + 4, reuses + 4));
    assert_eq!(rig.try_reuse(Request::new(GIB).on(stream)).unwrap(), None);
    assert!(rig.try_reuse(Request::new(6 * MIB).on(stream)).unwrap().is_some());
    rig.finish();
}
