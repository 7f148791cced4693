//! What warm calls leave out, and that it is made up for before it matters.

use super::{Rig, S1, S2};
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, Stream};

fn churn(rig: &Rig, stream: Stream, size: u64) {
    (0..1100).for_each(|_| rig.free_on(rig.take(size, stream), stream).unwrap());
}

fn calls_in(rig: &Rig, work: impl FnOnce()) -> u64 {
    let before = rig.gpu.calls();
    work();
    rig.gpu.calls() - before
}

/// A warm raw stream with one small block live, and work pending on 16 MiB that it has freed.
fn with_warm_raw_stream(builder: crate::PoolBuilder) -> Rig {
    let rig = Rig::new(builder);
    rig.take(1, Stream(S1));
    churn(&rig, Stream(S1), 16 * MIB);
    let block = rig.take(16 * MIB, Stream(S1));
    rig.gpu.launch(S1, block, 16 * MIB, 1);
    assert_eq!(rig.free_quickly(block, Some(Stream(S1))), Some(()));
    rig
}

#[test]
fn a_new_stream_with_the_handle_of_a_warm_one_gets_its_memory_only_behind_its_work() {
    let rig = with_warm_raw_stream(Pool::builder().limit(20 * MIB));
    rig.gpu.destroy_stream(S1);
    rig.gpu.reissue_handle(S1);
    rig.gpu.launch(S1, rig.take(16 * MIB, Stream(S1)), 16 * MIB, 2);
    rig.finish();
}

#[test]
fn a_warm_raw_stream_lends_its_memory() {
    let rig = Rig::new(Pool::builder());
    let last = rig.take(1, Stream(S1));
    churn(&rig, Stream(S1), 64 * MIB);
    rig.free_on(last, Stream(S1)).unwrap();
    let reserved = rig.stats().reserved_bytes;
    rig.take(64 * MIB, Stream(S2));
    assert_eq!(rig.stats().reserved_bytes, reserved);
    rig.finish();
}

#[test]
fn a_stream_that_is_registered_by_its_handle_only_asks_about_captures_until_that_ends() {
    let rig = Rig::limited(16 * MIB);
    rig.register_handle(Stream(S1)).unwrap();
    assert!(matches!(rig.register_handle(Stream(S1)), Err(Error::InvalidState(_))));
    churn(&rig, Stream(S1), 16 * MIB);
    assert_eq!(calls_in(&rig, || churn(&rig, Stream(S1), 16 * MIB)), 1100);

    let block = rig.take(16 * MIB, Stream(S1));
    rig.gpu.launch(S1, block, 16 * MIB, 1);
    rig.free_on(block, Stream(S1)).and(rig.unregister(Stream(S1))).unwrap();
    assert!(matches!(rig.unregister(Stream(S1)), Err(Error::InvalidState(_))));
    rig.gpu.destroy_stream(S1);
    rig.gpu.reissue_handle(S1);
    rig.gpu.launch(S1, rig.take(16 * MIB, Stream(S1)), 16 * MIB, 2);
    rig.finish();
}

#[test]
fn the_free_that_passes_the_cap_is_noticed_after_any_number_below_it() {
    let rig = Rig::new(Pool::builder().max_idle(20 * MIB));
    let blocks: Vec<_> = (0..8).map(|_| rig.allocate(8 * MIB).unwrap()).collect();
    churn(&rig, Stream::DEFAULT, 8 * MIB);
    assert_eq!(calls_in(&rig, || churn(&rig, Stream::DEFAULT, 8 * MIB)), 0);
    for block in blocks {
        rig.free(block).unwrap();
        assert!(rig.stats().reserved_bytes - rig.stats().live_bytes <= 20 * MIB);
    }
    rig.finish();
}

#[test]
fn pinned_blocks_share_their_events_and_are_not_reused_under_their_work() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost).limit(2 * MIB));
    churn(&rig, Stream::DEFAULT, 4096);
    assert!(calls_in(&rig, || churn(&rig, Stream::DEFAULT, 4096)) < 100);
    for owner in 0..2000 {
        let block = rig.allocate(4096).unwrap();
        rig.gpu.touch_from_host(block, 4096, owner);
        rig.gpu.launch(0, block, 4096, owner);
        rig.free(block).unwrap();
    }
    rig.finish();
}

#[test]
fn near_the_limit_a_scope_can_use_the_memory_of_a_raw_stream() {
    let rig = with_warm_raw_stream(Pool::builder().limit(20 * MIB));
    let stream = rig.stream(S2, true);
    let scope = rig.begin_capture(&[stream]).unwrap();
    let block = rig.take(16 * MIB, stream);
    rig.release_capture(&scope);
    rig.gpu.launch(S2, block, 16 * MIB, 2);
    rig.finish();
}

#[test]
fn a_pinned_block_of_the_default_stream_is_reused_while_another_pool_has_a_scope_open() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost).limit(2 * MIB));
    let other = Pool::builder().build_on(rig.gpu.clone()).unwrap();
    let blocks: Vec<_> = std::iter::from_fn(|| rig.allocate(64 << 10).ok()).collect();
    rig.free(blocks[0]).unwrap();
    let scope = other.begin_capture(&[other.register(Stream(S2)).unwrap()]).unwrap();
    assert_eq!(rig.allocate(64 << 10).unwrap(), blocks[0]);
    other.release_capture(&scope);
    other.close();
    rig.finish();
}
