//! Captures that nobody announces. The simulated device refuses any call that would break one.

use super::waits::while_blocked;
use super::{Rig, S1, S2, out_of_memory, variants};
use crate::device::PER_THREAD;
use crate::device::simulated::SimulatedDevice;
use crate::supply::RECORDED_FREES;
use crate::units::MIB;
use crate::{Error, Pool, Request, Stream};

const SIZE: u64 = 4 * MIB;
const S3: u64 = 0x3000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Registered,
    /// A registered one that skips events.
    Hot,
    RegisteredByHandle,
    Raw,
    /// The pool first hears of it during the capture.
    New,
    PerThread,
}

const KINDS: [Kind; 6] =
    [Kind::Registered, Kind::Hot, Kind::RegisteredByHandle, Kind::Raw, Kind::New, Kind::PerThread];

/// A stream and its handle. Unless it is new, it is warm, and has freed a block.
fn warm(rig: &Rig, kind: Kind) -> (Stream, u64) {
    let handle = if kind == Kind::PerThread { PER_THREAD } else { S1 };
    if kind == Kind::RegisteredByHandle {
        rig.register_handle(Stream(handle)).unwrap();
    }
    let stream = rig.stream(handle, matches!(kind, Kind::Registered | Kind::Hot));
    let rounds = match kind {
        Kind::New => 0,
        Kind::Hot => RECORDED_FREES + 3,
        _ => 3,
    };
    (0..rounds).for_each(|_| rig.free_on(rig.take(SIZE, stream), stream).unwrap());
    (stream, handle)
}

fn free(rig: &Rig, address: u64, stream: Stream, is_named: bool) {
    if is_named { rig.free_on(address, stream) } else { rig.free(address) }.unwrap();
}

/// Shows that the pool, whose limit is so many blocks, can hand out all but these.
fn assert_holds(rig: &Rig, stream: Stream, limit: usize, held: &[u64]) {
    rig.trim().unwrap();
    let others: Vec<_> =
        std::iter::from_fn(|| rig.allocate_with(Request::new(SIZE).on(stream)).ok()).collect();
    assert!(others.iter().all(|other| held.iter().all(|block| block.abs_diff(*other) >= SIZE)));
    assert_eq!(others.len(), limit - held.len());
    others.into_iter().for_each(|other| rig.free_on(other, stream).unwrap());
}

#[test]
fn scratch_stays_out_of_use_until_its_graph_is_gone() {
    for builder in variants() {
        for (kind, is_named) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
            println!("{builder:?}, {kind:?}, named {is_named}");
            let rig = Rig::new(builder.clone().limit(5 * SIZE));
            let (stream, handle) = warm(&rig, kind);
            let graph = rig.gpu.begin_capture(handle);
            let scratch = [(); 3].map(|()| rig.take(SIZE, stream));
            scratch.into_iter().for_each(|address| free(&rig, address, stream, is_named));
            rig.gpu.end_capture(handle);

            assert_holds(&rig, stream, 5, &scratch);
            rig.gpu.destroy_graph(graph);
            assert_holds(&rig, stream, 5, &[]);
            rig.finish();
        }
    }
}

#[test]
fn an_older_block_that_is_freed_in_a_capture_waits_for_the_graph_and_for_its_earlier_work() {
    for kind in [Kind::Registered, Kind::Hot, Kind::RegisteredByHandle, Kind::Raw, Kind::PerThread] {
        for builder in variants() {
            let rig = Rig::new(builder.limit(2 * SIZE));
            let (stream, handle) = warm(&rig, kind);
            let older = [rig.take(SIZE, stream), rig.take(SIZE, stream)];
            let graph = rig.gpu.begin_capture(handle);
            rig.free_on(older[0], stream).and(rig.free(older[1])).unwrap();
            rig.gpu.end_capture(handle);
            out_of_memory(rig.allocate(SIZE));
            rig.gpu.destroy_graph(graph);
            rig.free(rig.allocate(2 * SIZE).unwrap()).unwrap();

            let older = rig.take(2 * SIZE, stream);
            rig.gpu.launch(handle, older, 2 * SIZE, 1);
            let graph = rig.gpu.begin_capture(handle);
            rig.free_on(older, stream).unwrap();
            rig.gpu.end_capture(handle);
            rig.gpu.destroy_graph(graph);
            rig.gpu.launch(S2, rig.take(2 * SIZE, Stream(S2)), 2 * SIZE, 2);
            rig.finish();
        }
    }
}

#[test]
fn a_free_that_names_no_raw_stream_is_held_if_the_next_call_finds_a_capture() {
    for builder in variants() {
        let rig = Rig::new(builder.clone().limit(3 * SIZE));
        let older = rig.take(SIZE, Stream(S1));
        rig.gpu.begin_capture(S1);
        rig.free(older).unwrap();
        let scratch = rig.take(SIZE, Stream(S1));
        rig.free(scratch).unwrap();
        rig.gpu.end_capture(S1);
        // With an eager pool, the older block has gone back to the driver by then.
        if !format!("{builder:?}").contains("Eager") {
            assert_holds(&rig, Stream(S1), 3, &[older, scratch]);
        }
        rig.finish();
    }
}

#[test]
fn a_block_is_held_for_a_capture_on_a_stream_that_was_declared_or_has_joined() {
    for registered in [true, false] {
        let rig = Rig::limited(4 * SIZE);
        let (first, second) = (rig.stream(S1, registered), rig.stream(S2, registered));
        let [early, late] = [(); 2].map(|()| rig.allocate(SIZE).unwrap());
        rig.use_on(early, second).unwrap();
        let graph = rig.gpu.begin_capture(S1);
        let crossing = rig.take(SIZE, first);
        rig.gpu.join_capture(S2, graph);
        rig.free(early).and(rig.use_on(late, second)).and(rig.free_on(crossing, second)).unwrap();
        [S1, S2].into_iter().for_each(|handle| rig.gpu.end_capture(handle));
        rig.free(late).unwrap();

        assert_holds(&rig, first, 4, &[early, late, crossing]);
        rig.gpu.destroy_graph(graph);
        assert_holds(&rig, first, 4, &[]);
        rig.finish();
    }
}

#[test]
fn each_graph_lets_go_of_its_own_blocks() {
    for kind in KINDS {
        let rig = Rig::limited(4 * SIZE);
        let (stream, handle) = warm(&rig, kind);
        let [(first, _), (_, kept)] = [(); 2].map(|()| {
            let (graph, scratch) = (rig.gpu.begin_capture(handle), rig.take(SIZE, stream));
            rig.free_on(scratch, stream).unwrap();
            rig.gpu.end_capture(handle);
            (graph, scratch)
        });
        rig.gpu.destroy_graph(first);
        assert_holds(&rig, Stream::DEFAULT, 4, &[kept]);
        rig.finish();
    }
}

#[test]
fn scratch_comes_back_without_a_wait_for_the_device_though_its_stream_is_gone() {
    for kind in [Kind::Registered, Kind::Raw, Kind::New] {
        let rig = Rig::new(Pool::builder());
        let (stream, handle) = warm(&rig, kind);
        let graph = rig.gpu.begin_capture(handle);
        rig.free_on(rig.take(SIZE, stream), stream).unwrap();
        rig.gpu.end_capture(handle);
        (kind == Kind::Registered).then(|| rig.unregister(stream).unwrap());
        rig.gpu.destroy_stream(handle);
        rig.gpu.destroy_graph(graph);
        assert_eq!((rig.trim().unwrap(), rig.gpu.device_waits()), (SIZE, 0));
        rig.finish();
    }
}

#[test]
fn a_capture_on_a_raw_stream_gets_no_memory_with_work_pending_even_of_the_last_stream_with_its_handle() {
    for is_reissued in [false, true] {
        let rig = Rig::limited(SIZE);
        let earlier = rig.take(SIZE, Stream(S1));
        rig.gpu.launch(S1, earlier, SIZE, 1);
        rig.free_on(earlier, Stream(S1)).unwrap();
        if is_reissued {
            rig.gpu.destroy_stream(S1);
            rig.gpu.reissue_handle(S1);
        }
        rig.gpu.begin_capture(S1);
        let result = rig.take(SIZE, Stream(S1));
        rig.gpu.end_capture(S1);
        rig.gpu.launch(S2, result, SIZE, 2);
        rig.finish();
    }
}

#[test]
fn a_capture_at_the_limit_moves_the_idle_pages_of_its_own_stream() {
    for kind in [Kind::Registered, Kind::Hot, Kind::Raw] {
        let rig = Rig::limited(3 * SIZE);
        let (stream, handle) = warm(&rig, kind);
        let blocks = [(); 3].map(|()| rig.take(SIZE, stream));
        rig.gpu.launch(handle, blocks[0], SIZE, 1);
        rig.free_on(blocks[0], stream).and(rig.free_on(blocks[2], stream)).unwrap();
        rig.gpu.begin_capture(handle);
        let result = rig.take(2 * SIZE, stream);
        rig.gpu.end_capture(handle);
        rig.gpu.launch(S2, result, 2 * SIZE, 2);
        rig.finish();
    }
}

#[test]
fn a_capture_that_has_failed_keeps_nothing() {
    for kind in KINDS {
        let rig = Rig::limited(2 * SIZE);
        let (stream, handle) = warm(&rig, kind);
        let graph = rig.gpu.begin_capture(handle);
        let before = rig.take(SIZE, stream);
        rig.gpu.destroy_graph(graph);
        rig.free_on(rig.take(SIZE, stream), stream).and(rig.free_on(before, stream)).unwrap();
        rig.gpu.end_capture(handle);
        assert_holds(&rig, stream, 2, &[]);
        rig.finish();
    }
}

#[test]
fn a_stream_is_warm_again_after_its_capture() {
    let rig = Rig::new(Pool::builder());
    let (stream, handle) = warm(&rig, Kind::Registered);
    rig.gpu.begin_capture(handle);
    rig.free(rig.take(SIZE, stream)).unwrap();
    rig.gpu.end_capture(handle);
    rig.free(rig.take(SIZE, stream)).unwrap();
    let address = rig.allocate_quickly(&Request::new(SIZE).on(stream)).unwrap();
    assert_eq!(rig.free_quickly(address, None), Some(()));
    rig.finish();
}

#[test]
fn graphs_that_are_gone_leave_nothing_behind() {
    for (kind, is_named) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let rig = Rig::new(Pool::builder());
        let (stream, handle) = warm(&rig, kind);
        let lasting = rig.allocate(256).unwrap();
        let capture = |_| {
            let graph = rig.gpu.begin_capture(handle);
            rig.use_on(lasting, stream).unwrap();
            free(&rig, rig.take(4096, stream), stream, is_named);
            rig.gpu.end_capture(handle);
            rig.gpu.destroy_graph(graph);
        };
        (0..3000).for_each(capture);
        let host = allocation_counter::measure(|| (0..6000).for_each(capture));
        assert!(host.bytes_current < 512 << 10, "{kind:?}, named {is_named}: {host:?}");
        assert!(rig.stats().reserved_bytes <= 16 * MIB, "{kind:?}, named {is_named}");
        rig.finish();
    }
}

#[test]
fn graphs_that_only_declare_a_block_leave_nothing_behind() {
    let rig = Rig::new(Pool::builder());
    let (stream, weights) = (rig.stream(S1, true), rig.allocate(256).unwrap());
    let capture = |_| {
        let graph = rig.gpu.begin_capture(S1);
        rig.use_on(weights, stream).unwrap();
        rig.gpu.end_capture(S1);
        rig.gpu.destroy_graph(graph);
    };
    assert!(allocation_counter::measure(|| (0..2000).for_each(capture)).bytes_current < 4096);
    rig.finish();
}

#[test]
fn a_block_of_too_many_streams_to_remember_is_held_all_the_same() {
    let rig = Rig::limited(2 * SIZE);
    let (streams, address) = (rig.streams(40, true), rig.allocate(SIZE).unwrap());
    streams.iter().for_each(|&(_, stream)| rig.use_on(address, stream).unwrap());
    rig.gpu.begin_capture(streams[0].0);
    rig.free(address).unwrap();
    rig.gpu.end_capture(streams[0].0);
    assert_holds(&rig, Stream::DEFAULT, 2, &[address]);
    rig.finish();
}

#[test]
fn what_graphs_hold_is_not_taken_for_waste() {
    let rig = Rig::new(Pool::builder().max_idle(2 * SIZE));
    let stream = rig.stream(S1, true);
    for _ in 0..20 {
        rig.free(rig.take(SIZE, stream)).unwrap();
        rig.gpu.begin_capture(S1);
        rig.free(rig.take(128 * MIB, stream)).unwrap();
        rig.gpu.end_capture(S1);
    }
    assert_eq!(rig.gpu.device_waits(), 0);
    rig.finish();
}

#[test]
fn pools_come_and_go_beside_a_capture_on_a_blocking_stream() {
    for builder in variants() {
        let gpu = SimulatedDevice::new(1024 * MIB);
        gpu.set_blocking(S1);
        gpu.begin_capture(S1);
        let rig = Rig::on(gpu, builder.initial_size(SIZE));
        rig.free(rig.allocate(SIZE).unwrap()).unwrap();
        rig.free_on(rig.take(SIZE, Stream(S2)), Stream(S2)).and(rig.trim()).unwrap();
        rig.take(SIZE, Stream(S2));
        rig.finish();
    }
}

#[test]
fn streams_that_record_their_frees_never_make_the_pool_wait_for_the_device() {
    for builder in [Pool::builder().limit(4 * SIZE), Pool::builder().max_idle(SIZE)] {
        let rig = Rig::new(builder);
        rig.take(1, Stream(S1));
        rig.gpu.begin_capture(0x9000);
        for stream in [Stream(S1), rig.stream(S2, true), Stream(S3), Stream::DEFAULT] {
            (0..RECORDED_FREES).for_each(|_| rig.free_on(rig.take(3 * SIZE, stream), stream).unwrap());
        }
        rig.trim().unwrap();
        assert_eq!((rig.stats().reserved_bytes, rig.gpu.device_waits()), (2 * MIB, 0));
        rig.finish();
    }
}

#[test]
fn a_free_that_names_no_raw_stream_gets_its_event_at_the_next_call() {
    let rig = Rig::new(Pool::builder());
    let (own, declared) = (rig.take(SIZE, Stream(S1)), rig.allocate(SIZE).unwrap());
    rig.use_on(declared, Stream(S1)).unwrap();
    [own, declared].into_iter().for_each(|address| rig.gpu.launch(S1, address, SIZE, address));
    rig.free(own).and(rig.free(declared)).unwrap();
    rig.free_on(rig.take(1, Stream(S1)), Stream(S1)).unwrap();
    rig.trim().unwrap();
    assert_eq!((rig.stats().reserved_bytes, rig.gpu.device_waits()), (0, 0));
    rig.finish();
}

#[test]
fn a_wait_for_the_device_stalls_no_stream_that_has_room() {
    let rig = Rig::new(Pool::builder());
    rig.free(rig.take(SIZE, Stream(S1))).unwrap();
    let meanwhile =
        || [S1, S2].map(Stream).into_iter().for_each(|it| rig.free_on(rig.take(SIZE, it), it).unwrap());
    while_blocked(&rig, "synchronize", || rig.trim().unwrap(), meanwhile);
    rig.finish();
}

#[test]
fn a_stream_cannot_be_registered_or_given_a_scope_once_it_is_being_captured() {
    let rig = Rig::new(Pool::builder());
    let registered = rig.stream(S2, true);
    [S1, S2].into_iter().for_each(|handle| _ = rig.gpu.begin_capture(handle));
    assert!(matches!(rig.register(Stream(S1)), Err(Error::InvalidState(_))));
    assert!(matches!(rig.begin_capture(&[registered]), Err(Error::InvalidState(_))));
    rig.finish();
}
