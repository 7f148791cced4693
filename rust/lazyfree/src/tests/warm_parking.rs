//! Warm frees that park their block: of pinned memory, and on another stream than the block's own.

use std::collections::VecDeque;

use super::{Rig, S1, S2};
use crate::supply::RECORDED_FREES;
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, PoolBuilder, Request, Stream};

/// Too small to complete a batch.
const SIZE: u64 = 64 << 10;

/// The first stream's blocks fill the first 2 MiB of the pool. The second stream skips events if it `is_hot`.
fn with_full_heap(builder: PoolBuilder, is_hot: bool) -> (Rig, [Stream; 2], Vec<u64>) {
    let rig = Rig::new(builder);
    let streams = [S1, S2].map(|handle| rig.stream(handle, true));
    let take = || rig.take(SIZE, streams[0]);
    let mut blocks: Vec<_> = (0..2 * MIB / SIZE).map(|_| take()).collect();
    if is_hot {
        rig.free(blocks.swap_remove(0)).unwrap();
        (0..RECORDED_FREES).for_each(|_| rig.free_on(take(), streams[1]).unwrap());
        blocks.push(take());
    }
    (rig, streams, blocks)
}

fn free_under_work(rig: &Rig, block: u64, second: Stream) {
    rig.gpu.launch(S2, block, SIZE, 1);
    assert_eq!(rig.free_quickly(block, Some(second)), Some(()));
}

fn reuse(rig: &Rig, first: Stream) -> u64 {
    let block = rig.gpu.using(&[S1], || rig.take(SIZE, first));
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
    let (rig, [first, second], blocks) = with_full_heap(Pool::builder().limit(2 * MIB), false);
    for (round, &block) in blocks.iter().enumerate() {
        free_under_work(&rig, block, second);
        assert_eq!(reuse(&rig, first), block);
        assert_eq!(rig.gpu.pending_work(), 2 * (round + 1));
    }
    rig.finish();
}

#[test]
fn the_host_gets_a_pinned_block_only_after_the_work_of_the_freeing_stream() {
    for is_hot in [false, true] {
        let (rig, [first, second], blocks) =
            with_full_heap(Pool::builder().memory(MemoryKind::PinnedHost).limit(2 * MIB), is_hot);
        for block in blocks {
            free_under_work(&rig, block, second);
            rig.gpu.touch_from_host(rig.gpu.using(&[S1], || rig.take(SIZE, first)), SIZE, 2);
        }
        rig.finish();
    }
}

#[test]
fn the_freeing_stream_takes_its_event_before_its_registration_ends_or_a_scope_opens() {
    for ends in [false, true] {
        let (rig, [first, second], blocks) = with_full_heap(Pool::builder().limit(2 * MIB), true);
        let records = rig.gpu.records();
        free_under_work(&rig, blocks[0], second);
        assert_eq!(rig.gpu.records(), records);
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
fn a_free_that_has_skipped_its_event_costs_a_wait_for_the_device_only_at_the_limit() {
    for (limit, is_hot, waits) in [(2 * MIB, true, 1), (2 * MIB, false, 0), (64 * MIB, true, 0)] {
        for (is_captured, ends) in [(false, false), (true, false), (true, true)] {
            let (rig, [first, second], blocks) = with_full_heap(Pool::builder().limit(limit), is_hot);
            free_under_work(&rig, blocks[0], second);
            is_captured.then(|| rig.gpu.begin_capture(S2));
            if ends {
                rig.unregister(second).unwrap();
                rig.gpu.end_capture(S2);
                rig.gpu.destroy_stream(S2);
            }
            let is_reused = reuse(&rig, first) == blocks[0];
            assert_eq!((is_reused, rig.gpu.device_waits()), (limit == 2 * MIB, waits));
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
    for (kind, is_hot) in
        [MemoryKind::Device, MemoryKind::PinnedHost].map(|it| [(it, false), (it, true)]).concat()
    {
        let (rig, streams, blocks) = with_full_heap(Pool::builder().memory(kind), is_hot);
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
