//! Buffers that grow and shrink in place.

use super::{Rig, S1, S2, out_of_memory};
use crate::device::LEGACY;
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, GRANULE, MIB};
use crate::{Error, MemoryKind, Pool, Request, Strategy, Stream, Tag, Verdict};

const DEFAULT: Stream = Stream::DEFAULT;

#[test]
fn one_fills_60_of_64_mebibytes_and_keeps_its_bytes() {
    let rig = Rig::limited(64 * MIB);
    let buffer = rig.create_growable(Request::new(GIB).tagged(Tag::named("cache").unwrap())).unwrap();
    assert_eq!((rig.size_of(buffer).unwrap(), rig.stats().reserved_bytes), (0, 0));
    for size in (1..=60).map(|mebibytes| mebibytes * MIB) {
        rig.resize(buffer, size, DEFAULT).unwrap();
        rig.fill(buffer, size - MIB, MIB, 7).unwrap();
        assert_eq!(rig.stats().reserved_bytes, size.next_multiple_of(GRANULE));
    }
    rig.assert_painted(buffer, 60 * MIB, 7);
    assert_eq!(rig.live_by_tag()[0].to_string(), "cache 60 MiB in 1 block");

    let report = out_of_memory(rig.resize(buffer, 65 * MIB, DEFAULT));
    assert_eq!((report.verdict, report.requested_bytes), (Verdict::LimitReached, 5 * MIB));
    rig.resize(buffer, 3, DEFAULT).unwrap();
    rig.assert_painted(buffer, 3, 7);
    assert!(rig.read(buffer, 3, &mut [0]).is_err());
    let stats = rig.stats();
    assert_eq!((stats.live_bytes, stats.peak_live_bytes, stats.allocations), (3, 60 * MIB, 1));
    assert_eq!(rig.trim().unwrap(), 58 * MIB);
    rig.close_growable(buffer, DEFAULT).unwrap();
    rig.finish();
}

#[test]
fn ten_thousand_are_open_at_once_and_leave_nothing_behind() {
    let rig = Rig::new(Pool::builder());
    for _ in 0..2 {
        let buffers: Vec<_> = (0..10_000).map(|number| rig.growable(4 * GIB, number % 3, DEFAULT)).collect();
        assert_eq!(rig.stats().reserved_bytes, 6666 * GRANULE);
        buffers.into_iter().for_each(|buffer| rig.close_growable(buffer, DEFAULT).unwrap());
    }
    rig.trim().unwrap();
    assert_eq!((rig.gpu.reservations(), rig.gpu.used_bytes()), (0, 0));
    rig.finish();
}

#[test]
fn it_draws_on_idle_pages_and_gives_its_own_to_others() {
    // The bounds are the levels of pressure that hold for blocks too.
    let (limited, for_peers) = (Pool::builder().limit(256 * MIB), Pool::builder().peer_access(true));
    for (builder, most) in [(Pool::builder(), 324 * MIB), (limited, 256 * MIB), (for_peers, 544 * MIB)] {
        let rig = Rig::new(builder);
        rig.free(rig.allocate(256 * MIB).unwrap()).unwrap();
        let buffer = rig.growable(GIB, 256 * MIB, DEFAULT);
        rig.resize(buffer, 0, DEFAULT).unwrap();
        rig.free(rig.allocate(256 * MIB).unwrap()).unwrap();
        (1..=128).for_each(|granules| rig.resize(buffer, granules * GRANULE, DEFAULT).unwrap());
        assert!(rig.stats().peak_reserved_bytes <= most, "{:?}", rig.stats());
        rig.close_growable(buffer, DEFAULT).unwrap();
        rig.finish();
    }
}

#[test]
fn small_ones_do_not_pin_large_idle_pages() {
    let rig = Rig::new(Pool::builder().limit(16 * GIB).initial_size(16 * GIB));
    let buffers: Vec<_> = (0..1000).map(|_| rig.growable(GIB, MIB, DEFAULT)).collect();
    rig.trim().unwrap();
    assert_eq!(rig.stats().reserved_bytes, 1000 * GRANULE);
    buffers.into_iter().for_each(|buffer| rig.close_growable(buffer, DEFAULT).unwrap());
    rig.finish();
}

#[test]
fn whatever_size_it_shrinks_to_it_keeps_little_more() {
    let rig = Rig::new(Pool::builder());
    let buffer = rig.growable(8 * GIB, 8 * GIB, DEFAULT);
    for size in [5 * GIB + 1, 300 * MIB + 1, 10 * MIB + 1, 1] {
        rig.resize(buffer, size, DEFAULT).unwrap();
        rig.trim().unwrap();
        assert!(rig.stats().reserved_bytes < size + (size / 32).max(GRANULE));
    }
    rig.close_growable(buffer, DEFAULT).unwrap();
    rig.finish();
}

#[test]
fn caches_that_grow_beside_scratch_stay_near_their_live_bytes_and_move_little() {
    let rig = Rig::new(Pool::builder());
    let caches: Vec<_> = (0..48).map(|_| rig.growable(GIB, 0, DEFAULT)).collect();
    for step in 1..=1000 {
        for &cache in &caches {
            rig.resize(cache, step * 96 * 1024, DEFAULT).unwrap();
        }
        let scratch = [48 * MIB, 3 * MIB, 4096].map(|size| rig.allocate(size).unwrap());
        rig.gpu.launch(LEGACY, scratch[0], 48 * MIB, step);
        scratch.into_iter().for_each(|block| rig.free(block).unwrap());
    }
    let stats = rig.stats();
    assert!(stats.peak_reserved_bytes < stats.peak_live_bytes / 100 * 103 && stats.remaps < 10, "{stats:?}");
}

#[test]
fn growing_waits_for_no_work_not_even_over_what_it_has_just_given_up() {
    for registered in [false, true] {
        let rig = Rig::limited(64 * MIB);
        let stream = rig.stream(S1, registered);
        let other = rig.take(30 * MIB, Stream(S2));
        rig.gpu.launch(S2, other, 30 * MIB, 1);
        rig.free_on(other, Stream(S2)).unwrap();
        let buffer = rig.growable(GIB, 0, stream);
        for size in [32, 2, 48, 0, 64].map(|mebibytes| mebibytes * MIB) {
            let pending = rig.gpu.pending_work();
            rig.gpu.using(&[S1], || rig.resize(buffer, size, stream)).unwrap();
            assert_eq!(rig.gpu.pending_work(), pending);
            rig.gpu.launch(S1, buffer, size, 2);
        }
        rig.close_growable(buffer, stream).unwrap();
        rig.finish();
    }
}

#[test]
fn the_reuse_of_what_it_gives_up_follows_its_own_and_declared_streams() {
    let rig = Rig::limited(64 * MIB);
    let (own, declared) = (rig.stream(S1, true), rig.stream(S2, true));
    let buffer = rig.growable(GIB, 64 * MIB, own);
    rig.use_on(buffer, declared).unwrap();
    [S1, S2].into_iter().for_each(|stream| rig.gpu.launch(stream, buffer, 64 * MIB, 1));
    rig.gpu.using(&[S1], || rig.resize(buffer, 2 * MIB, own)).unwrap();
    let block = rig.allocate(62 * MIB).unwrap();
    rig.gpu.launch(LEGACY, block, 62 * MIB, 2);
    rig.free(block).unwrap();
    rig.resize(buffer, 64 * MIB, own).unwrap();
    rig.gpu.launch(S1, buffer, 64 * MIB, 1);
    rig.close_growable(buffer, own).unwrap();
    rig.finish();
}

#[test]
fn it_gets_its_addresses_back_from_under_pending_work() {
    let rig = Rig::limited(64 * MIB);
    let buffer = rig.growable(GIB, 64 * MIB, Stream(S1));
    rig.gpu.launch(S1, buffer, 64 * MIB, 1);
    rig.resize(buffer, 2 * MIB, Stream(S1)).unwrap();
    let block = rig.allocate(32 * MIB).unwrap();
    assert_eq!(rig.gpu.pending_work(), 1, "the pages move while the kernel runs");
    rig.gpu.launch(LEGACY, block, 32 * MIB, 2);
    rig.free(block).unwrap();
    rig.resize(buffer, 64 * MIB, Stream(S1)).unwrap();
    rig.gpu.launch(S1, buffer, 64 * MIB, 1);
    rig.close_growable(buffer, Stream(S1)).unwrap();
    rig.finish();
}

#[test]
fn a_graph_keeps_what_the_buffer_had_in_its_capture() {
    let rig = Rig::limited(64 * MIB);
    let stream = rig.stream(S1, true);
    let buffer = rig.growable(GIB, 8 * MIB, stream);
    let graph = rig.gpu.begin_capture(S1);
    rig.resize(buffer, 40 * MIB, stream).unwrap();
    rig.gpu.end_capture(S1);
    for size in [2 * MIB, 40 * MIB].repeat(1000).into_iter().chain([0]) {
        rig.resize(buffer, size, stream).unwrap();
    }
    assert_eq!(out_of_memory(rig.allocate(32 * MIB)).live_bytes, 40 * MIB);
    rig.close_growable(buffer, stream).unwrap();
    rig.trim().unwrap();
    rig.gpu.launch(S1, buffer, 40 * MIB, 1);
    rig.gpu.complete(S1);
    rig.gpu.destroy_graph(graph);
    rig.free(rig.allocate(64 * MIB).unwrap()).unwrap();
    rig.finish();
}

#[test]
fn a_failed_resize_changes_nothing() {
    let rig = Rig::limited(64 * MIB);
    let (buffer, block) = (rig.growable(60 * MIB, 8 * MIB, DEFAULT), rig.allocate(32 * MIB).unwrap());
    rig.paint(buffer, 1);
    let before = rig.stats();
    assert_eq!(out_of_memory(rig.resize(buffer, 40 * MIB, DEFAULT)).needed_bytes, 8 * MIB);
    assert!(matches!(rig.resize(buffer, 60 * MIB + 1, DEFAULT), Err(Error::InvalidArgument(_))));
    rig.inject_out_of_memory(1);
    assert_eq!(out_of_memory(rig.resize(buffer, 9 * MIB, DEFAULT)).verdict, Verdict::Injected);
    let after = rig.stats();
    assert_eq!((after.live_bytes, after.reserved_bytes), (before.live_bytes, before.reserved_bytes));
    assert_eq!((rig.size_of(buffer).unwrap(), after.failures), (8 * MIB, 2));
    rig.assert_painted(buffer, 8 * MIB, 1);
    assert_eq!(rig.largest_block().unwrap(), 24 * MIB);

    let is_invalid = |outcome| matches!(outcome, Err(Error::InvalidPointer { .. }));
    assert!(is_invalid(rig.free(buffer)) && is_invalid(rig.free(buffer + 256)));
    assert!(is_invalid(rig.resize(block, MIB, DEFAULT)) && is_invalid(rig.close_growable(block, DEFAULT)));
    rig.close_growable(buffer, DEFAULT).and_then(|()| rig.free(block)).unwrap();
    assert!(is_invalid(rig.resize(buffer, MIB, DEFAULT)) && is_invalid(rig.close_growable(buffer, DEFAULT)));
    assert!(matches!(rig.create_growable(Request::new(u64::MAX)), Err(Error::InvalidArgument(_))));
    rig.finish();
}

#[test]
fn what_it_gives_up_follows_the_idle_cap_and_the_idle_timeout() {
    for (builder, ticks) in [(Pool::builder().max_idle(0), 0), (Pool::builder(), 10)] {
        let rig = Rig::new(builder);
        let buffer = rig.growable(GIB, 64 * MIB, DEFAULT);
        rig.resize(buffer, 4 * MIB, DEFAULT).unwrap();
        (0..ticks).for_each(|_| rig.tick().unwrap());
        assert_eq!(rig.stats().reserved_bytes, 4 * MIB);
        assert_eq!(rig.close()[0].bytes, 4 * MIB);
        rig.gpu.assert_nothing_leaked();
    }
}

#[test]
fn poison_fills_the_new_bytes_alone() {
    let rig = Rig::new(Pool::builder().poison(true));
    let buffer = rig.growable(GIB, 10, DEFAULT);
    rig.paint(buffer, 1);
    rig.resize(buffer, 2, DEFAULT).and_then(|()| rig.resize(buffer, 4, DEFAULT)).unwrap();
    let mut bytes = [0; 4];
    rig.read(buffer, 0, &mut bytes).unwrap();
    assert_eq!(bytes, [1, 1, 0xFF, 0xFF]);
}

#[test]
fn a_pool_without_pages_refuses_each_feature_with_the_reason() {
    let (pool, gpu) = (Pool::builder, || SimulatedDevice::new(GIB));
    let cases = [
        (pool().plain_segments(true), gpu(), "plain segments"),
        (pool().memory(MemoryKind::PinnedHost), gpu(), "pinned memory"),
        (pool().strategy(Strategy::Eager), gpu(), "its strategy"),
        (pool(), gpu().without_virtual_memory(false), "lacks virtual memory"),
        (pool(), gpu().without_host_pages(), "needs host pages"),
    ];
    for (builder, gpu, reason) in cases {
        let rig = Rig::on(gpu, builder.clone());
        let overflowing = builder.overflow(GIB).build_on(rig.gpu.clone()).map(drop);
        let growable = rig.create_growable(Request::new(MIB)).map(drop);
        // A growable buffer needs no host pages.
        let growable = Some(growable).filter(|it| reason != "needs host pages" || it.is_err());
        for outcome in [rig.sleep(), rig.wake(), overflowing].into_iter().chain(growable) {
            assert!(matches!(&outcome, Err(Error::Unsupported(why)) if why.contains(reason)), "{outcome:?}");
        }
    }
}

#[test]
fn a_second_stream_that_grows_it_within_a_page_follows_that_pages_earlier_owner() {
    let rig = Rig::limited(GRANULE);
    let block = rig.take(GRANULE, Stream(S1));
    rig.gpu.launch(S1, block, GRANULE, 1);
    rig.free_on(block, Stream(S1)).unwrap();
    let buffer = rig.growable(GIB, 4096, Stream(S1));
    rig.resize(buffer, 8192, Stream(S2)).unwrap();
    rig.gpu.launch(S2, buffer + 4096, 4096, 2);
    rig.close_growable(buffer, Stream(S1)).unwrap();
    rig.finish();
}
