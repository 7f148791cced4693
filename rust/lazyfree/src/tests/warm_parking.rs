//! Warm frees that park their block: of pinned memory, and on another stream than the block's own.

use std::collections::VecDeque;

use super::{Rig, S1, S2};
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, PoolBuilder, Request, Stream};

/// Too small to complete a batch.
const SIZE: u64 = 64 << 10;

/// The first stream's blocks fill the first 2 MiB of the pool.
fn with_full_heap(builder: PoolBuilder) -> (Rig, [Stream; 2], Vec<u64>) {
    let rig = Rig::new(builder);
    let streams = [S1, S2].map(|handle| rig.stream(handle, true));
    let blocks = (0..2 * MIB / SIZE).map(|_| rig.take(SIZE, streams[0])).collect();
    (rig, streams, blocks)
}

fn free_under_work(rig: &Rig, block: u64, second: Stream) {
    rig.gpu.launch(S2, block, SIZE, 1);
    assert_eq!(rig.free_quickly(block, Some(second)), Some(()));
}

fn reuse(rig: &Rig, first: Stream) -> u64 {
    let block = rig.take(SIZE, first);
    rig.gpu.launch(S1, block, SIZE, 2);
    block
}

#[test]
fn frees_on_another_stream_ask_about_captures_and_share_their_other_driver_calls() {
    let rig = Rig::new(Pool::builder());
    let [first, second] = [S1, S2].map(|handle| rig.stream(handle, true));
    let mut blocks: VecDeque<_> = (0..64).map(|_| rig.take(4096, first)).collect();
    let mut calls_in_round = || {
        let before = rig.gpu.calls();
        for _ in 0..6400 {
            blocks.push_back(rig.take(4096, first));
            assert_eq!(rig.free_quickly(blocks.pop_front().unwrap(), Some(second)), Some(()));
        }
        rig.gpu.calls() - before
    };
    calls_in_round();
    assert!((6400..7200).contains(&calls_in_round()));
    rig.finish();
}

#[test]
fn a_block_is_reused_behind_the_work_of_a_freeing_stream_that_never_calls_again() {
    let (rig, [first, second], blocks) = with_full_heap(Pool::builder().limit(2 * MIB));
    // Each free but the first finds that the last one's event has been recorded.
    for (round, &block) in blocks.iter().enumerate() {
        free_under_work(&rig, block, second);
        assert_eq!(reuse(&rig, first), block);
        assert_eq!(rig.gpu.pending_work(), 2 * (round + 1));
    }
    rig.finish();
}

#[test]
fn the_host_gets_a_pinned_block_only_after_the_work_of_the_freeing_stream() {
    let (rig, [first, second], blocks) =
        with_full_heap(Pool::builder().memory(MemoryKind::PinnedHost).limit(2 * MIB));
    for block in blocks {
        free_under_work(&rig, block, second);
        rig.gpu.touch_from_host(rig.take(SIZE, first), SIZE, 2);
    }
    rig.finish();
}

#[test]
fn the_freeing_stream_takes_its_event_before_its_registration_ends_or_a_scope_opens() {
    for ends in [false, true] {
        let (rig, [first, second], blocks) = with_full_heap(Pool::builder().limit(2 * MIB));
        free_under_work(&rig, blocks[0], second);
        if ends {
            rig.unregister(second).unwrap();
            rig.gpu.destroy_stream(S2);
        } else {
            let _left_open = rig.begin_capture(&[second]).unwrap();
            rig.gpu.begin_capture(S2);
        }
        assert_eq!((reuse(&rig, first), rig.gpu.device_waits()), (blocks[0], 0));
        rig.finish();
    }
}

#[test]
fn a_capture_that_follows_the_free_costs_a_wait_for_the_device_only_at_the_limit() {
    for (limit, waits) in [(2 * MIB, 1), (64 * MIB, 0)] {
        for ends in [false, true] {
            let (rig, [first, second], blocks) = with_full_heap(Pool::builder().limit(limit));
            free_under_work(&rig, blocks[0], second);
            rig.gpu.begin_capture(S2);
            if ends {
                rig.unregister(second).unwrap();
                rig.gpu.end_capture(S2);
                rig.gpu.destroy_stream(S2);
            }
            assert_eq!((reuse(&rig, first) == blocks[0], rig.gpu.device_waits()), (waits == 1, waits));
            rig.finish();
        }
    }
}

#[test]
fn a_complete_batch_does_not_wait_for_later_work_even_behind_a_backlog() {
    let rig = Rig::new(Pool::builder().limit(32 * MIB));
    let [first, second] = [S1, S2].map(|handle| rig.stream(handle, true));
    let blocks: Vec<_> = (0..16).map(|_| rig.take(2 * MIB, first)).collect();
    blocks[..15].iter().for_each(|&block| free_under_work(&rig, block, second));
    rig.gpu.complete(S2);
    rig.gpu.launch(S2, blocks[15], SIZE, 1);
    rig.gpu.launch(S1, rig.take(30 * MIB, first), 30 * MIB, 2);
    rig.gpu.complete(S1);
    assert_eq!(rig.gpu.pending_work(), 1);
    rig.finish();
}

#[test]
fn a_parked_block_cannot_be_freed_again_on_either_stream() {
    for kind in [MemoryKind::Device, MemoryKind::PinnedHost] {
        let (rig, streams, blocks) = with_full_heap(Pool::builder().memory(kind));
        for (block, stream) in blocks.into_iter().zip(streams.iter().cycle()) {
            rig.free_on(block, *stream).unwrap();
            for again in streams {
                assert!(matches!(rig.free_on(block, again), Err(Error::DoubleFree(_))));
            }
        }
        assert_eq!(rig.stats().live_bytes, 0);
        rig.finish();
    }
}

#[test]
fn pinned_blocks_come_and_go_on_the_warm_paths_until_a_reset() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost));
    let request = Request::new(4096);
    rig.free(rig.allocate(4096).unwrap()).unwrap();
    for _ in 0..1000 {
        assert_eq!(rig.free_quickly(rig.allocate_quickly(&request).unwrap(), None), Some(()));
    }
    rig.gpu.reset();
    assert!(matches!(rig.allocate_with(request), Err(Error::Driver(_))));
}
