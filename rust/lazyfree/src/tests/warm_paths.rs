//! What warm calls leave out, and that it is made up for before it matters.

use super::{Rig, S1, S2};
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, Request, Stream};

/// Long enough for a raw stream to stop recording.
fn churn(rig: &Rig, stream: Stream, size: u64) {
    (0..1100).for_each(|_| rig.free_on(rig.take(size, stream), stream).unwrap());
}

fn calls_in(rig: &Rig, work: impl FnOnce()) -> u64 {
    let before = rig.gpu.calls();
    work();
    rig.gpu.calls() - before
}

/// A raw stream with one small block live, and work pending on 16 MiB that it has freed with no event.
fn lagging(builder: crate::PoolBuilder) -> Rig {
    let rig = Rig::new(builder);
    rig.take(1, Stream(S1));
    churn(&rig, Stream(S1), 16 * MIB);
    let block = rig.take(16 * MIB, Stream(S1));
    rig.gpu.launch(S1, block, 16 * MIB, 1);
    assert_eq!(calls_in(&rig, || rig.free_on(block, Stream(S1)).unwrap()), 1, "it only asks about captures");
    rig
}

#[test]
fn a_new_stream_with_the_handle_of_a_lagging_one_gets_its_memory_only_behind_its_work() {
    let rig = lagging(Pool::builder().limit(20 * MIB));
    rig.gpu.destroy_stream(S1);
    rig.gpu.reissue_handle(S1);
    rig.gpu.launch(S1, rig.take(16 * MIB, Stream(S1)), 16 * MIB, 2);
    rig.finish();
}

#[test]
fn short_of_the_bound_the_pool_grows_rather_than_break_a_capture_for_a_lagging_stream() {
    let rig = lagging(Pool::builder());
    rig.gpu.set_capturing(0x3000, true);
    (0..20).for_each(|owner| rig.gpu.launch(S2, rig.take(16 * MIB, Stream(S2)), 16 * MIB, 2 + owner));
    rig.gpu.set_capturing(0x3000, false);
    rig.finish();
}

#[test]
fn a_lagging_stream_records_again_once_another_needs_memory() {
    let rig = lagging(Pool::builder().limit(20 * MIB));
    let block = rig.take(16 * MIB, Stream(S1));
    rig.take(MIB, Stream(S2));
    rig.gpu.launch(S1, block, 16 * MIB, 2);
    rig.free_on(block, Stream(S1)).unwrap();
    rig.gpu.set_capturing(0x3000, true);
    rig.gpu.launch(S2, rig.take(16 * MIB, Stream(S2)), 16 * MIB, 3);
    rig.gpu.set_capturing(0x3000, false);
    rig.finish();
}

#[test]
fn a_raw_stream_records_when_its_last_block_goes() {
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
fn a_warm_raw_stream_is_still_refused_while_it_captures() {
    let rig = lagging(Pool::builder());
    let block = rig.take(MIB / 2, Stream(S1));
    churn(&rig, Stream(S1), 100);
    rig.gpu.set_capturing(S1, true);
    assert!(matches!(rig.allocate_with(Request::new(100).on(Stream(S1))), Err(Error::InvalidState(_))));
    assert!(matches!(rig.free_on(block, Stream(S1)), Err(Error::InvalidState(_))));
    rig.gpu.set_capturing(S1, false);
    rig.finish();
}

#[test]
fn a_stream_that_is_registered_by_its_handle_makes_no_driver_call_until_that_ends() {
    let rig = Rig::limited(16 * MIB);
    rig.register_handle(Stream(S1)).unwrap();
    assert!(matches!(rig.register_handle(Stream(S1)), Err(Error::InvalidState(_))));
    rig.free_on(rig.take(16 * MIB, Stream(S1)), Stream(S1)).unwrap();
    assert_eq!(calls_in(&rig, || churn(&rig, Stream(S1), 16 * MIB)), 0);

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
fn a_free_that_passes_the_cap_breaks_no_capture_after_a_calm() {
    let rig = Rig::new(Pool::builder().max_idle(40 * MIB));
    let (_kept, large) = (rig.take(1, Stream(S1)), rig.take(128 * MIB, Stream(S1)));
    churn(&rig, Stream(S1), 4096);
    rig.gpu.set_capturing(0x3000, true);
    rig.free_on(large, Stream(S1)).unwrap();
    rig.gpu.set_capturing(0x3000, false);
    assert!(rig.stats().reserved_bytes <= 41 * MIB);
    rig.finish();
}

#[test]
fn a_lagging_stream_that_is_gone_breaks_no_capture_later() {
    let rig = Rig::new(Pool::builder());
    let once = |handle, size| rig.free_on(rig.take(size, Stream(handle)), Stream(handle)).unwrap();
    churn(&rig, Stream(S1), 4096);
    (0..200).for_each(|index| once(0x10_0000 + index * 0x100, 4096));
    rig.gpu.set_capturing(0x3000, true);
    for index in 0..12 {
        once(S2, (16 + 8 * index) * MIB);
        once(0x90_0000 + index * 0x100, (20 + 8 * index) * MIB);
    }
    rig.gpu.set_capturing(0x3000, false);
    rig.finish();
}

#[test]
fn near_the_limit_a_scope_can_use_the_memory_of_a_lagging_stream() {
    let rig = lagging(Pool::builder().limit(20 * MIB));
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
