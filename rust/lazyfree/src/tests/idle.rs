//! The idle timeout. The tests call the tick themselves.

use std::sync::Arc;
use std::time::Duration;

use super::{Rig, S1, S2, variants};
use crate::device::LEGACY;
use crate::supply::{RECORDED_FREES, TICKS_PER_TIMEOUT};
use crate::units::{GIB, MIB};
use crate::{Pool, Strategy, Stream};

/// The first tick sees the last call.
const TICKS_TO_RETURN: usize = TICKS_PER_TIMEOUT + 1;

impl Rig {
    /// No tick may record an event or wait for work.
    fn ticks(&self, count: usize) {
        let before = (self.gpu.records(), self.gpu.device_waits(), self.gpu.pending_work());
        for _ in 0..count {
            self.tick().unwrap();
            self.check();
        }
        assert_eq!((self.gpu.records(), self.gpu.device_waits(), self.gpu.pending_work()), before);
    }

    fn time_out(&self) {
        self.ticks(TICKS_TO_RETURN);
    }

    fn reserved_mib(&self) -> u64 {
        self.stats().reserved_bytes / MIB
    }

    fn use_once(&self, size: u64, stream: Stream) {
        self.free_on(self.take(size, stream), stream).unwrap();
    }

    /// The default stream, a registered one or a raw one, with its handle.
    fn stream_of_kind(&self, kind: usize) -> (u64, Stream) {
        if kind == 0 { (LEGACY, Stream::DEFAULT) } else { (S1, self.stream(S1, kind == 1)) }
    }
}

#[test]
fn pages_go_back_after_the_timeout_and_not_before() {
    for kind in 0..3 {
        let rig = Rig::new(Pool::builder());
        let (_, stream) = rig.stream_of_kind(kind);
        rig.use_once(100 * MIB, stream);
        rig.use_once(256, stream);
        let reserved = rig.reserved_mib();
        rig.ticks(TICKS_TO_RETURN - 1);
        assert_eq!(rig.reserved_mib(), reserved);
        rig.ticks(1);
        assert_eq!((rig.reserved_mib(), rig.gpu.used_bytes()), (0, 0));
        rig.use_once(100 * MIB, stream);
        rig.finish();
    }
}

#[test]
fn the_memory_of_a_closed_stream_has_the_whole_timeout_too() {
    let rig = Rig::limited(GIB);
    rig.time_out();
    let stream = rig.stream(S1, true);
    rig.use_once(64 * MIB, stream);
    rig.unregister(stream).unwrap();
    rig.ticks(TICKS_PER_TIMEOUT);
    assert_eq!(rig.reserved_mib(), 64);
    rig.ticks(1);
    assert_eq!(rig.reserved_mib(), 0);
    rig.finish();
}

#[test]
fn a_page_that_was_used_between_two_ticks_begins_its_timeout_again() {
    let rig = Rig::limited(GIB);
    for _ in 0..3 {
        let stream = rig.stream(S1, true);
        rig.use_once(64 * MIB, stream);
        rig.unregister(stream).unwrap();
        rig.ticks(TICKS_PER_TIMEOUT);
        assert_eq!(rig.reserved_mib(), 64);
    }
    rig.finish();
}

#[test]
fn live_blocks_and_the_initial_size_stay() {
    for (strategy, initial, left) in
        [(Strategy::Pool, 0, 8), (Strategy::Pool, 32, 32), (Strategy::DriverPool, 0, 8)]
    {
        let rig = Rig::new(Pool::builder().limit(GIB).initial_size(initial * MIB).strategy(strategy));
        let live = rig.allocate(8 * MIB).unwrap();
        rig.write(live, 0, &[7]).unwrap();
        rig.use_once(200 * MIB, Stream::DEFAULT);
        rig.time_out();
        let mut byte = [0];
        rig.read(live, 0, &mut byte).unwrap();
        assert_eq!((rig.reserved_mib(), byte), (left, [7]));
        rig.finish();
    }
}

#[test]
fn pending_work_keeps_its_pages_and_is_never_waited_for() {
    for builder in variants() {
        for kind in 0..3 {
            let rig = Rig::new(builder.clone().limit(GIB));
            let (handle, stream) = rig.stream_of_kind(kind);
            let block = rig.take(4 * MIB, stream);
            rig.gpu.launch(handle, block, 4 * MIB, 1);
            rig.free_on(block, stream).unwrap();
            let before = rig.reserved_mib();
            rig.ticks(3 * TICKS_PER_TIMEOUT);
            assert_eq!(rig.reserved_mib(), before, "{builder:?}");
            rig.finish();
        }
    }
}

#[test]
fn pages_go_back_as_soon_as_the_work_of_all_their_streams_has_finished() {
    let rig = Rig::limited(GIB);
    let (block, other) = (rig.allocate(4 * MIB).unwrap(), rig.stream(S1, true));
    rig.use_on(block, other).unwrap();
    rig.gpu.launch(LEGACY, block, 4 * MIB, 1);
    rig.gpu.launch(S1, block, 4 * MIB, 1);
    rig.free(block).unwrap();
    for handle in [S1, LEGACY] {
        rig.time_out();
        assert_eq!(rig.reserved_mib(), 4);
        rig.gpu.complete(handle);
    }
    rig.ticks(1);
    assert_eq!(rig.reserved_mib(), 0);
    rig.finish();
}

#[test]
fn a_block_that_was_freed_on_another_stream_goes_back_after_that_streams_work() {
    let rig = Rig::limited(GIB);
    let other = rig.stream(S1, true);
    let block = rig.allocate(4 * MIB).unwrap();
    rig.gpu.launch(S1, block, 4 * MIB, 1);
    rig.free_on(block, other).unwrap();
    rig.time_out();
    assert_eq!(rig.reserved_mib(), 4);
    rig.gpu.complete(S1);
    rig.ticks(2);
    assert_eq!(rig.reserved_mib(), 0);
    rig.finish();
}

#[test]
fn a_busy_pool_gives_back_what_an_old_peak_left() {
    // With a block above it, the idle memory is a hole and not the heap's tail.
    for (weights, above) in [(2, 0), (2, 2), (600, 2)] {
        let rig = Rig::limited(GIB);
        rig.allocate(weights * MIB).unwrap();
        let peak = rig.allocate(300 * MIB).unwrap();
        rig.allocate(above * MIB).unwrap();
        rig.free(peak).unwrap();
        for _ in 0..=TICKS_TO_RETURN {
            rig.use_once(20 * MIB, Stream::DEFAULT);
            rig.ticks(1);
        }
        let (needed, calls) = (weights + above + 20, rig.stats().driver_calls);
        assert!((needed..needed + 16).contains(&rig.reserved_mib()), "{} for {needed}", rig.reserved_mib());
        rig.use_once(20 * MIB, Stream::DEFAULT);
        assert_eq!(rig.stats().driver_calls, calls);
        rig.finish();
    }
}

/// Ragged sizes on two streams. Returns where they lay, from the first block, and calls `meanwhile` at one point.
fn pass(rig: &Rig, streams: [Stream; 2], at: usize, meanwhile: impl Fn()) -> Vec<u64> {
    let (mut rng, mut live, mut addresses) = (fastrand::Rng::with_seed(1), Vec::new(), Vec::new());
    for step in 0..200 {
        let size = rng.u64(1..64 * MIB) >> rng.u32(0..12);
        addresses.push(rig.take(size + 1, streams[step % 2]));
        live.push(addresses[step]);
        if live.len() > 20 {
            rig.free(live.swap_remove(rng.usize(..live.len()))).unwrap();
        }
        (step == at).then(&meanwhile);
    }
    live.into_iter().for_each(|block| rig.free(block).unwrap());
    addresses.iter().map(|address| address.wrapping_sub(addresses[0])).collect()
}

#[test]
fn a_tick_gives_up_on_a_stream_that_is_held_up_in_the_driver() {
    let (rig, raw) = (Rig::new(Pool::builder()), Stream(S1));
    rig.free_on(rig.take(MIB, raw), raw).unwrap();
    let block = rig.take(MIB, raw);
    super::waits::while_blocked(&rig, "record", || rig.free_on(block, raw).unwrap(), || rig.tick().unwrap());
    rig.finish();
}

#[test]
fn a_job_that_repeats_lands_where_it_would_without_a_timer() {
    let run = |ticks| {
        let rig = Rig::new(Pool::builder());
        let streams = [Stream::DEFAULT, rig.stream(S1, true)];
        let passes: Vec<_> =
            (0..20).map(|round| pass(&rig, streams, round * 9, || rig.ticks(ticks))).collect();
        (passes, rig.stats().driver_calls, rig.gpu.calls())
    };
    assert!(run(0) == run(1));
    // A pass that takes most of the timeout may lose pages that it has left alone, and get a few again:
    // no more than five pages in each of the 20 passes, at three calls each.
    let (with_timer, without) = (run(TICKS_PER_TIMEOUT - 1).1, run(0).1);
    assert!(with_timer <= without + 20 * 15, "{with_timer} driver calls for {without}");
}

#[test]
fn a_job_that_pauses_for_less_than_the_timeout_loses_no_page() {
    let rig = Rig::new(Pool::builder());
    let mut calls = Vec::new();
    for _ in 0..5 {
        rig.use_once(300 * MIB, Stream::DEFAULT);
        rig.ticks(TICKS_PER_TIMEOUT);
        calls.push(rig.stats().driver_calls);
    }
    assert_eq!(calls, [calls[0]; 5]);
    rig.finish();
}

#[test]
fn the_blocks_of_a_graph_go_back_once_it_is_gone() {
    for busy in [false, true] {
        let rig = Rig::limited(GIB);
        let stream = rig.stream(S1, true);
        let older = rig.take(100 * MIB, stream);
        let graph = rig.gpu.begin_capture(S1);
        rig.use_once(100 * MIB, stream);
        rig.free(older).unwrap();
        rig.gpu.end_capture(S1);
        let time_out = || {
            for _ in 0..=TICKS_TO_RETURN {
                busy.then(|| rig.use_once(2 * MIB, stream));
                rig.ticks(1);
            }
        };
        time_out();
        assert!(rig.reserved_mib() >= 200);
        rig.gpu.destroy_graph(graph);
        time_out();
        assert!(rig.reserved_mib() <= if busy { 36 } else { 0 }, "{}", rig.reserved_mib());
        rig.finish();
    }
}

#[test]
fn a_capture_or_a_scope_keeps_the_timer_from_a_stream() {
    for (kind, has_scope) in [(0, false), (1, false), (0, true), (1, true)] {
        let rig = Rig::limited(GIB);
        rig.gpu.set_blocking(S1);
        let captured = rig.stream(S1, true);
        // With an event behind its frees, the stream would not have to be asked.
        let frees = if kind == 0 { 1 } else { RECORDED_FREES + 1 };
        (0..frees).for_each(|_| rig.use_once(4 * MIB, [Stream::DEFAULT, captured][kind]));
        let scope = has_scope.then(|| rig.begin_capture(&[captured]).unwrap());
        if has_scope {
            // The capture may begin at any moment, so even a stream that says it has none may not be queried.
            rig.use_once(4 * MIB, Stream::DEFAULT);
            let queries = rig.gpu.stream_queries();
            rig.time_out();
            assert_eq!(rig.gpu.stream_queries(), queries);
        }
        rig.gpu.begin_capture(S1);
        rig.time_out();
        assert_eq!(rig.reserved_mib(), 4);
        rig.gpu.end_capture(S1);
        scope.iter().for_each(|scope| rig.release_capture(scope));
        rig.ticks(1);
        assert_eq!(rig.reserved_mib(), 0);
        rig.finish();
    }
}

#[test]
fn a_stream_that_has_recorded_its_frees_is_not_queried_and_may_be_busy_or_captured() {
    let rig = Rig::limited(GIB);
    let stream = rig.stream(S1, true);
    let kept = rig.take(4 * MIB, stream);
    rig.use_once(16 * MIB, stream);
    rig.gpu.launch(S1, kept, 4 * MIB, 1);
    rig.gpu.begin_capture(S1);
    rig.time_out();
    assert_eq!((rig.reserved_mib(), rig.gpu.stream_queries()), (4, 0));
    rig.finish();
}

#[test]
fn what_another_thread_has_freed_goes_back_though_the_stream_never_calls_again() {
    let rig = Rig::limited(GIB);
    let block = rig.take(16 * MIB, rig.stream(S1, true));
    rig.gpu.launch(S1, block, 16 * MIB, 1);
    std::thread::scope(|scope| _ = scope.spawn(|| rig.free(block).unwrap()));
    rig.time_out();
    assert_eq!(rig.reserved_mib(), 16);
    rig.gpu.complete(S1);
    rig.ticks(1);
    assert_eq!(rig.reserved_mib(), 0);
    rig.finish();
}

#[test]
fn a_busy_stream_records_its_own_event_once_and_its_work_keeps_the_surplus() {
    for kind in 0..3 {
        let rig = Rig::limited(GIB);
        let (handle, stream) = rig.stream_of_kind(kind);
        (0..RECORDED_FREES).for_each(|_| rig.use_once(20 * MIB, stream));
        let peak = rig.take(300 * MIB, stream);
        rig.gpu.launch(handle, peak, 300 * MIB, 1);
        rig.free_on(peak, stream).unwrap();
        let records = rig.gpu.records();
        for _ in 0..3 * TICKS_PER_TIMEOUT {
            rig.use_once(20 * MIB, stream);
            rig.ticks(1);
        }
        assert_eq!((rig.reserved_mib(), rig.gpu.stream_queries()), (300, 0));
        assert!(kind == 2 || rig.gpu.records() == records + 1);
        rig.gpu.complete(handle);
        rig.ticks(1);
        assert_eq!(rig.reserved_mib(), 20);
        rig.finish();
    }
}

#[test]
fn the_timer_calls_the_driver_only_when_a_page_can_go() {
    // No limit gives large pages, which one live block keeps.
    let cases = [(Pool::builder(), 126), (Pool::builder().initial_size(256 * MIB), 0), (Pool::builder(), 0)];
    for (case, (builder, size)) in cases.into_iter().enumerate() {
        let rig = Rig::new(builder);
        rig.use_once(128 * MIB, Stream::DEFAULT);
        rig.allocate(size * MIB).unwrap();
        (case == 2).then(|| rig.time_out());
        let calls = rig.gpu.calls();
        rig.ticks(3 * TICKS_PER_TIMEOUT);
        assert_eq!(rig.gpu.calls(), calls, "case {case}");
        rig.finish();
    }
}

#[test]
fn after_a_reset_the_timer_ends_and_warm_calls_go_on() {
    let rig = Rig::limited(GIB);
    let blocks = [Stream::DEFAULT, rig.stream(S1, true), Stream(S2)].map(|it| (rig.take(4 * MIB, it), it));
    blocks.into_iter().for_each(|(block, stream)| rig.free_on(block, stream).unwrap());
    rig.gpu.reset();
    let Rig { pool, gpu } = rig;
    pool.start_timer(Duration::from_nanos(1));
    while pool.has_running_timer() {
        std::thread::yield_now();
    }
    pool.free(pool.allocate(4 * MIB).unwrap()).unwrap();
    assert_eq!((pool.stats().reserved_bytes, gpu.stream_queries()), (12 * MIB, 0));
    drop(pool);
    gpu.assert_nothing_leaked();
}

#[test]
fn on_the_simulated_device_a_fill_finishes_in_time() {
    let rig = Rig::limited(GIB);
    let block = rig.allocate(4 * MIB).unwrap();
    rig.fill(block, 0, 4 * MIB, 1).unwrap();
    rig.free(block).unwrap();
    (0..TICKS_TO_RETURN).for_each(|_| rig.tick().unwrap());
    assert_eq!(rig.reserved_mib(), 0);
    rig.finish();
}

#[test]
fn a_raw_stream_is_not_touched_and_a_failed_call_leaks_nothing() {
    for failing in 0..32 {
        let rig = Rig::limited(GIB);
        rig.use_once(4 * MIB, Stream(S2));
        rig.gpu.destroy_stream(S2);
        rig.use_once(8 * MIB, Stream::DEFAULT);
        rig.gpu.fail_calls(failing..failing + 1, 999);
        (0..2 * TICKS_PER_TIMEOUT).for_each(|_| drop(rig.tick()));
        assert_eq!(rig.reserved_mib(), 0);
        rig.gpu.fail_calls(0..0, 0);
        rig.finish();
    }
}

#[test]
fn a_trace_has_the_ticks_that_matter_and_stops_growing_in_a_quiet_pool() {
    let file = std::env::temp_dir().join(format!("lazyfree-ticks-{}.csv", std::process::id()));
    let rig = Rig::new(Pool::builder().record_trace(&file));
    rig.use_once(4 * MIB, Stream::DEFAULT);
    rig.ticks(100);
    rig.finish();
    let ticks = std::fs::read_to_string(&file).unwrap().matches("#lazyfree tick\n").count();
    std::fs::remove_file(file).unwrap();
    assert!((TICKS_TO_RETURN..=2 * TICKS_TO_RETURN).contains(&ticks), "{ticks}");
}

#[test]
fn while_a_tick_unmaps_warm_calls_go_on_and_growth_lands_as_it_would_afterwards() {
    let grow = |overlaps: bool| {
        let rig = Rig::limited(GIB);
        let (busy, first) = (rig.stream(S1, true), rig.allocate(2 * MIB).unwrap());
        rig.use_once(256, busy);
        rig.use_once(8 * MIB, Stream::DEFAULT);
        for _ in 0..TICKS_TO_RETURN - 1 {
            rig.use_once(256, busy);
            rig.ticks(1);
        }
        let block = std::thread::scope(|threads| {
            let stall = rig.gpu.stall("unmap");
            let tick = threads.spawn(|| rig.tick().unwrap());
            stall.reached();
            rig.use_once(256, busy);
            let early = overlaps.then(|| threads.spawn(|| rig.allocate(8 * MIB)));
            (0..100).for_each(|_| std::thread::yield_now());
            drop(stall);
            tick.join().unwrap();
            early.map_or_else(|| rig.allocate(8 * MIB), |it| it.join().unwrap()).unwrap()
        });
        rig.finish();
        block.wrapping_sub(first)
    };
    assert_eq!(grow(true), grow(false));
}

#[test]
fn the_timer_ticks_beside_the_job_and_ends_with_the_pool() {
    let rig = Rig::limited(GIB);
    rig.start_timer(Duration::from_nanos(1));
    let streams = [Stream::DEFAULT, rig.stream(S1, true)];
    (0..20).for_each(|_| drop(pass(&rig, streams, 0, || ())));
    while rig.gpu.used_bytes() > 0 {
        std::thread::yield_now();
    }
    let Rig { pool, gpu } = rig;
    drop(pool);
    gpu.assert_nothing_leaked();
    assert_eq!(Arc::strong_count(&gpu), 1);
}
