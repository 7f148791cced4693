//! Memory follows live bytes, and not the number of streams or threads.

use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Rig, S1, S2, out_of_memory};
use crate::units::{GIB, MIB};
use crate::{MemoryKind, Pool, PoolStats, Stream};

#[test]
fn one_block_handed_round_many_streams_is_held_once_if_its_work_is_done_and_else_up_to_the_bound() {
    let cases = [(8, true, true), (32, false, true), (64, true, false), (64, false, false)];
    for ((count, registered, named), is_done) in cases.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (rig, mut rng) = (Rig::new(Pool::builder()), Rng::with_seed(1));
        let streams = rig.streams(count, registered);
        for owner in 0..500 {
            let (handle, stream) = streams[rng.usize(..count)];
            let address = rig.take(GIB, stream);
            rig.gpu.launch(handle, address, GIB, owner);
            if named { rig.free_on(address, stream) } else { rig.free(address) }.unwrap();
            (is_done || owner % 16 == 0).then(|| rig.gpu.complete(handle));
        }
        let stats = rig.stats();
        // Only a wait for the whole device reaches what a raw stream freed unnamed, and the pool puts that off.
        let reserved = if is_done && (registered || named) { GIB } else { 3 * GIB };
        assert_eq!((stats.peak_reserved_bytes, stats.peak_live_bytes, stats.remaps), (reserved, GIB, 0));
        rig.finish();
    }
}

#[test]
fn streams_that_run_at_once_never_wait_for_each_other_below_the_bound() {
    for (seed, registered) in [(0, true), (1, false), (2, true)] {
        let (rig, mut rng) = (Rig::new(Pool::builder()), Rng::with_seed(seed));
        let streams = rig.streams(6, registered);
        for owner in 0..2000 {
            let (handle, stream) = streams[rng.usize(..6)];
            let size = rng.u64(1..40 * MIB) >> rng.u32(..8);
            let address = rig.take(size + 1, stream);
            rig.gpu.launch(handle, address, size + 1, owner);
            rig.free_on(address, stream).unwrap();
            assert!(!rig.gpu.waits_for_another_stream(handle), "seed {seed}, block {owner}");
            (rng.u32(..50) == 0).then(|| rig.gpu.complete(handle));
        }
        rig.finish();
    }
}

#[test]
fn so_is_one_that_threads_take_in_turn() {
    let (rig, turn) = (Rig::new(Pool::builder()), Mutex::new(()));
    let take_turns = |stream| {
        for _ in 0..200 {
            let _mine = turn.lock();
            rig.free(rig.take(GIB, stream)).unwrap();
        }
    };
    thread::scope(|scope| {
        rig.streams(8, true).into_iter().for_each(|(_, it)| drop(scope.spawn(move || take_turns(it))))
    });
    assert_eq!((rig.stats().peak_reserved_bytes, rig.stats().peak_live_bytes), (GIB, GIB));
    rig.finish();
}

#[test]
fn blocks_of_any_size_on_any_number_of_streams_stay_near_their_peak() {
    for (count, blocks, largest) in [(8, 1, GIB), (64, 4, 300 * MIB), (64, 200, 16 * MIB), (1000, 1, MIB)] {
        let (rig, mut rng) = (Rig::new(Pool::builder()), Rng::with_seed(2));
        let (streams, mut live) = (rig.streams(count, true), vec![0; blocks]);
        for _ in 0..3000 {
            let block = &mut live[rng.usize(..blocks)];
            rig.free(*block).unwrap();
            *block = rig.take(rng.u64(1..largest), streams[rng.usize(..count)].1);
        }
        let stats = rig.stats();
        assert!(stats.peak_reserved_bytes <= stats.peak_live_bytes * 13 / 8 + 32 * MIB, "{stats:?}");
        rig.finish();
    }
}

#[test]
fn streams_share_pages_for_small_blocks_even_after_a_larger_one() {
    for (registered, earlier) in [(true, 0), (false, 0), (true, MIB)] {
        let rig = Rig::limited(64 * MIB);
        for (_, stream) in rig.streams(1024, registered) {
            let larger = rig.take(earlier, stream);
            rig.free_on(larger, stream).unwrap();
            rig.take(256, stream);
        }
        assert!(
            rig.stats().reserved_bytes <= if earlier == 0 { 4 * MIB } else { 34 * MIB },
            "{:?}",
            rig.stats()
        );
        rig.finish();
    }
}

#[test]
fn the_holes_that_one_stream_leaves_between_small_blocks_serve_the_next() {
    let rig = Rig::limited(160 * MIB);
    for (_, stream) in rig.streams(32, true) {
        let blocks: Vec<_> = (0..1024).map(|_| rig.take(32 << 10, stream)).collect();
        blocks.chunks(32).flat_map(|run| &run[1..]).for_each(|&address| rig.free(address).unwrap());
    }
    let stats = rig.stats();
    assert!(stats.peak_reserved_bytes <= stats.peak_live_bytes * 13 / 8 + 32 * MIB, "{stats:?}");
    rig.finish();
}

#[test]
fn the_peak_counts_blocks_that_are_live_together_and_no_others() {
    let rig = Rig::new(Pool::builder());
    let streams = [rig.stream(S1, true), rig.stream(S2, false), Stream::DEFAULT];
    streams.into_iter().for_each(|stream| rig.free(rig.take(1000, stream)).unwrap());
    assert_eq!(rig.stats().peak_live_bytes, 1000);
    streams.map(|stream| rig.take(1000, stream)).into_iter().for_each(|address| rig.free(address).unwrap());
    rig.unregister(streams[0]).unwrap();
    assert_eq!(rig.stats().peak_live_bytes, 3000);
    rig.finish();
}

#[test]
fn busy_threads_keep_the_bound_and_the_peak_is_found_when_they_meet() {
    let (rig, together) = (Rig::new(Pool::builder()), Barrier::new(6));
    let work = |(handle, stream)| {
        let mut rng = Rng::with_seed(handle);
        (0..5000).for_each(|_| rig.free(rig.take(rng.u64(1..8 * MIB), stream)).unwrap());
        let address = rig.take(64 * MIB, stream);
        together.wait();
        rig.free(address).unwrap();
    };
    thread::scope(|scope| {
        rig.streams(6, true).into_iter().for_each(|it| drop(scope.spawn(move || work(it))))
    });
    let stats = rig.stats();
    assert_eq!(stats.peak_live_bytes, 6 * 64 * MIB);
    assert!(stats.peak_reserved_bytes <= 2 * stats.peak_live_bytes + GIB, "{stats:?}");
    rig.finish();
}

#[test]
fn quarantine_and_memory_that_the_host_would_wait_for_give_way_to_the_bound() {
    for builder in [Pool::builder().delay_reuse(true), Pool::builder().memory(MemoryKind::PinnedHost)] {
        let rig = Rig::new(builder);
        for owner in 0..100 {
            let address = rig.allocate(100 * MIB).unwrap();
            rig.gpu.launch(0, address, 100 * MIB, owner);
            rig.free(address).unwrap();
        }
        assert!((GIB..=200 * MIB + GIB).contains(&rig.stats().peak_reserved_bytes), "{:?}", rig.stats());
        rig.finish();
    }
}

#[test]
fn the_cap_on_idle_bytes_holds_after_any_order_of_frees() {
    const CAP: u64 = 16 * MIB;
    for (seed, debug) in [(0, false), (1, false), (2, false), (3, true)] {
        let rig = Rig::new(Pool::builder().limit(GIB).max_idle(CAP).delay_reuse(debug));
        let (mut rng, streams) = (Rng::with_seed(seed), rig.streams(1 + seed as usize, true));
        rig.allocate(256).unwrap();
        let pair = |&(_, stream): &(u64, Stream)| [rig.take(256, stream), rig.take(900 << 10, stream)];
        let (headers, data): (Vec<_>, Vec<_>) =
            streams.iter().cycle().take(500).map(|it| pair(it).into()).unzip();
        let mut order = [data, headers].concat();
        if seed > 0 {
            rng.shuffle(&mut order);
        }
        order.into_iter().for_each(|address| rig.free(address).unwrap());
        assert!(rig.stats().reserved_bytes <= CAP + 256, "{:?}", rig.stats());
        rig.finish();
    }
}

#[test]
fn the_cap_wins_over_quarantine_with_every_strategy_that_keeps_one() {
    for strategy in [crate::Strategy::Pool, crate::Strategy::Eager] {
        let rig = Rig::new(Pool::builder().strategy(strategy).max_idle(16 * MIB).delay_reuse(true));
        (0..20).for_each(|_| rig.free(rig.allocate(100 * MIB).unwrap()).unwrap());
        assert!(rig.gpu.used_bytes() <= 16 * MIB);
        rig.finish();
    }
}

#[test]
fn a_program_on_several_streams_runs_alike_every_time() {
    let run = || {
        let (rig, mut rng) = (Rig::limited(200 * MIB), Rng::with_seed(5));
        let (streams, mut live, mut failures) = (rig.streams(8, true), [0; 100], Vec::new());
        for step in 0..5000 {
            let block = &mut live[rng.usize(..100)];
            rig.free(std::mem::take(block)).unwrap();
            let bits = rng.u32(8..25);
            match rig.allocate_with(crate::Request::new(rng.u64(1..1 << bits)).on(streams[rng.usize(..8)].1))
            {
                Ok(address) => *block = address,
                failed => failures.push((step, out_of_memory(failed).needed_bytes)),
            }
        }
        (rig.stats(), failures)
    };
    let first = run();
    assert!(first.0.remaps > 0 && (0..3).all(|_| run() == first));
}

/// Blocks of 2 to 256 MiB, each freed at a random later step, on a random one of the streams.
fn ragged_round(rig: &Rig, seed: u64, streams: &[(u64, Stream)]) -> PoolStats {
    let (mut rng, mut live) = (Rng::with_seed(seed), [0; 60]);
    for owner in 0..1000 {
        let (block, (handle, stream)) = (&mut live[rng.usize(..60)], streams[rng.usize(..streams.len())]);
        let size = rng.u64(2 * MIB..4 * MIB) << rng.u32(..7);
        rig.free(*block).unwrap();
        *block = rig.take(size, stream);
        rig.gpu.launch(handle, *block, size, rig.stats().allocations);
        (owner % 8 == 0).then(|| rig.gpu.complete(handle));
    }
    live.into_iter().for_each(|address| rig.free(address).unwrap());
    rig.gpu.assert_no_violation();
    rig.stats()
}

#[test]
fn a_frugal_pool_holds_less_for_more_driver_calls() {
    for (seed, count) in [(0, 1), (1, 1), (2, 4)] {
        let [usual, frugal] = [false, true].map(|frugal| {
            let rig = Rig::new(Pool::builder().frugal(frugal));
            let streams = rig.streams(count, true);
            let [.., stats] = [(); 3].map(|()| ragged_round(&rig, seed, &streams));
            rig.finish();
            stats
        });
        assert!(frugal.peak_reserved_bytes <= frugal.peak_live_bytes * 5 / 4, "{frugal:?}");
        assert!(frugal.peak_reserved_bytes < usual.peak_reserved_bytes, "{frugal:?} {usual:?}");
        assert!(frugal.driver_calls > usual.driver_calls);
    }
}

#[test]
fn streams_that_serve_requests_in_turn_settle_to_no_driver_calls() {
    for seed in 0..6 {
        let rig = Rig::new(Pool::builder());
        let streams = rig.streams(4, true);
        let round = || {
            let mut rng = Rng::with_seed(seed);
            for &(_, stream) in streams.iter().cycle().take(16) {
                let (size, mut kept) = (rng.u64(8 * MIB..48 * MIB), Vec::new());
                for _ in 0..24 {
                    let scratch = rig.take(4 * size, stream);
                    kept.push(rig.take(size, stream));
                    rig.free(scratch).unwrap();
                }
                kept.into_iter().for_each(|address| rig.free(address).unwrap());
            }
            rig.stats().driver_calls
        };
        let calls = [(); 6].map(|()| round());
        assert_eq!(calls[1], calls[5], "seed {seed}: {calls:?}");
        rig.finish();
    }
}
