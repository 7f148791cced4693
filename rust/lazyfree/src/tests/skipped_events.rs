//! Only a call on a stream records an event there, and a registered stream skips those that nobody needs.

use std::thread;

use super::waits::while_blocked;
use super::{Rig, S1, S2};
use crate::supply::RECORDED_FREES;
use crate::units::MIB;
use crate::{MemoryKind, Pool, PoolBuilder, Request, Stream};

const SIZE: u64 = 16 * MIB;

fn records_in(rig: &Rig, work: impl FnOnce()) -> u64 {
    let before = rig.gpu.records();
    work();
    rig.gpu.records() - before
}

fn churn(rig: &Rig, stream: Stream, frees: u32) {
    (0..frees).for_each(|_| rig.free_on(rig.take(SIZE, stream), stream).unwrap());
}

/// A registered stream that has freed so many blocks, and then one with work pending.
fn after_frees(builder: PoolBuilder, frees: u32) -> (Rig, Stream, u64) {
    let rig = Rig::new(builder);
    let stream = rig.stream(S1, true);
    churn(&rig, stream, frees);
    let block = rig.take(SIZE, stream);
    rig.gpu.launch(S1, block, SIZE, 1);
    rig.free(block).unwrap();
    (rig, stream, block)
}

fn take_elsewhere(rig: &Rig) -> u64 {
    let block = rig.gpu.using(&[S2], || rig.take(SIZE, Stream(S2)));
    rig.gpu.launch(S2, block, SIZE, 2);
    block
}

#[test]
fn a_stream_records_its_frees_until_nobody_has_needed_them_for_a_while() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    assert_eq!(records_in(&rig, || churn(&rig, stream, 3 * RECORDED_FREES)), u64::from(RECORDED_FREES));
    // The default stream records nothing, but wants the other's memory. That answers in its next allocation.
    assert_eq!(records_in(&rig, || churn(&rig, Stream::DEFAULT, 10)), 0);
    assert_eq!(records_in(&rig, || churn(&rig, stream, 3 * RECORDED_FREES)), 1 + u64::from(RECORDED_FREES));
    rig.finish();
}

#[test]
fn a_stream_that_is_trimmed_often_never_skips() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    for _ in 0..4 {
        churn(&rig, stream, RECORDED_FREES / 2);
        assert_eq!((rig.gpu.using(&[], || rig.trim().unwrap()), rig.gpu.device_waits()), (SIZE, 0));
    }
    rig.finish();
}

#[test]
fn a_trim_does_not_wait_for_work_that_was_queued_after_a_recorded_free() {
    let rig = Rig::limited(2 * SIZE);
    let stream = rig.stream(S1, true);
    let [freed, kept] = [(); 2].map(|()| rig.take(SIZE, stream));
    rig.gpu.launch(S1, freed, SIZE, 1);
    rig.free(freed).unwrap();
    rig.gpu.launch(S1, kept, SIZE, 2);
    assert_eq!((rig.trim().unwrap(), rig.gpu.pending_work()), (SIZE, 1));
    rig.finish();
}

#[test]
fn below_the_limit_skipped_memory_changes_streams_only_after_its_streams_next_call() {
    let (rig, stream, block) = after_frees(Pool::builder(), RECORDED_FREES);
    rig.gpu.complete(S1);
    assert_ne!(take_elsewhere(&rig), block);
    assert_eq!(records_in(&rig, || _ = rig.take(0, stream)), 1);
    assert_eq!((take_elsewhere(&rig), rig.gpu.device_waits()), (block, 0));
    rig.finish();
}

#[test]
fn a_full_pool_and_a_trim_wait_for_the_device_only_if_the_stream_has_skipped() {
    for kind in [MemoryKind::Device, MemoryKind::PinnedHost] {
        for (frees, waits) in [(0, 0), (RECORDED_FREES, 1)] {
            // A pinned block that fills its heap would be a whole batch.
            let size = if kind == MemoryKind::Device { SIZE } else { 256 };
            for trims in [false, true] {
                let rig = Rig::new(Pool::builder().memory(kind).limit(SIZE));
                let stream = rig.stream(S1, true);
                (0..frees).for_each(|_| rig.free(rig.take(size, stream)).unwrap());
                let block = rig.take(size, stream);
                rig.gpu.launch(S1, block, size, 1);
                rig.free(block).unwrap();
                match trims {
                    true => _ = rig.gpu.using(&[], || rig.trim().unwrap()),
                    false => _ = take_elsewhere(&rig),
                }
                assert_eq!(rig.gpu.device_waits(), waits, "{kind:?}, {frees} frees, trims {trims}");
                assert_eq!(rig.stats().reserved_bytes, if trims { 0 } else { SIZE });
                rig.finish();
            }
        }
    }
}

#[test]
fn a_stream_needs_no_wait_for_the_device_to_use_or_return_what_it_has_skipped() {
    let (rig, stream, _) = after_frees(Pool::builder().limit(2 * SIZE), RECORDED_FREES);
    rig.take(2 * SIZE, stream);
    assert!(rig.allocate_with(Request::new(SIZE).on(stream)).is_err());
    assert_eq!(rig.gpu.device_waits(), 0);
    rig.finish();

    let rig = Rig::new(Pool::builder().max_idle(SIZE / 2));
    let stream = rig.stream(S1, true);
    let block = rig.take(4 * SIZE, stream);
    rig.make_hot(stream);
    rig.free(block).unwrap();
    assert!(rig.stats().reserved_bytes <= SIZE / 2 && rig.gpu.device_waits() == 0);
    rig.finish();
}

#[test]
fn the_cap_on_idle_bytes_waits_for_the_device_to_take_what_another_stream_has_skipped() {
    let rig = Rig::new(Pool::builder().max_idle(SIZE).limit(4 * SIZE));
    let stream = rig.stream(S1, true);
    let block = rig.take(2 * SIZE, stream);
    rig.make_hot(stream);
    rig.gpu.launch(S1, block, 2 * SIZE, 1);
    rig.gpu.using(&[], || thread::scope(|scope| _ = scope.spawn(|| rig.free(block).unwrap())));
    assert!(rig.stats().reserved_bytes <= SIZE, "{:?}", rig.stats());
    assert_eq!(rig.gpu.device_waits(), 1);
    rig.finish();
}

#[test]
fn a_stream_does_not_skip_again_while_a_request_waits_for_its_memory() {
    let (rig, stream, block) = after_frees(Pool::builder().limit(SIZE), RECORDED_FREES);
    let request = || assert_eq!(rig.take(SIZE, Stream(S2)), block);
    while_blocked(&rig, "synchronize", request, || churn(&rig, stream, 3 * RECORDED_FREES));
    rig.finish();
}

#[test]
fn a_free_that_names_no_stream_records_only_on_the_thread_that_named_it_last() {
    for kind in [MemoryKind::Device, MemoryKind::PinnedHost] {
        let rig = Rig::new(Pool::builder().memory(kind).limit(2 * SIZE));
        let stream = rig.stream(S1, true);
        let blocks = [(); 2].map(|()| rig.take(SIZE, stream));
        blocks.into_iter().for_each(|block| rig.gpu.launch(S1, block, SIZE, block));
        assert_eq!(records_in(&rig, || rig.free(blocks[0]).unwrap()), 1);
        rig.gpu.using(&[], || thread::scope(|scope| _ = scope.spawn(|| rig.free(blocks[1]).unwrap())));
        // The first block's event still serves, and the second gets its own at the stream's next call.
        assert_eq!(take_elsewhere(&rig), blocks[0]);
        rig.take(0, stream);
        assert_eq!((take_elsewhere(&rig), rig.gpu.device_waits()), (blocks[1], 0));
        rig.finish();
    }
}

#[test]
fn a_declared_stream_takes_its_event_in_its_own_next_call() {
    for (calls_again, waits) in [(true, 0), (false, 1)] {
        let rig = Rig::limited(SIZE);
        let (stream, block) = (rig.stream(S1, true), rig.allocate(SIZE).unwrap());
        rig.use_on(block, stream).unwrap();
        rig.gpu.launch(S1, block, SIZE, 1);
        rig.gpu.using(&[], || rig.free(block).unwrap());
        calls_again.then(|| rig.take(0, stream));
        assert_eq!((take_elsewhere(&rig), rig.gpu.device_waits()), (block, waits));
        rig.finish();
    }
}

#[test]
fn a_fill_uses_its_blocks_stream_and_so_leaves_the_idle_memory_an_event() {
    let rig = Rig::limited(2 * SIZE);
    let stream = rig.stream(S1, true);
    let [freed, kept] = [(); 2].map(|()| rig.take(SIZE, stream));
    rig.free(freed).and(rig.gpu.using(&[S1], || rig.fill(kept, 0, 256, 1))).unwrap();
    assert_eq!((rig.gpu.using(&[], || rig.trim().unwrap()), rig.gpu.device_waits()), (SIZE, 0));
    rig.finish();
}

#[test]
fn no_call_on_another_stream_asks_for_a_graph_that_may_be_gone_at_any_moment() {
    let (rig, stream, _) = after_frees(Pool::builder().limit(SIZE + 2 * MIB), 2 * RECORDED_FREES);
    let (own, declared) = (rig.take(256, stream), rig.allocate(256).unwrap());
    rig.use_on(declared, stream).unwrap();
    let graph = rig.gpu.begin_capture(S1);
    rig.gpu.using(&[S2], || {
        rig.free(declared).unwrap();
        thread::scope(|scope| scope.spawn(|| rig.free(own).unwrap()).join().unwrap());
        rig.trim().unwrap();
        rig.free_on(take_elsewhere(&rig), Stream(S2)).unwrap();
    });
    rig.gpu.end_capture(S1);
    rig.gpu.destroy_graph(graph);
    rig.trim().unwrap();
    let later = [rig.take(256, stream), rig.allocate(256).unwrap()];
    assert!(!later.contains(&own) && !later.contains(&declared), "nothing tells when that graph is gone");
    later.into_iter().for_each(|block| rig.free(block).unwrap());
}
