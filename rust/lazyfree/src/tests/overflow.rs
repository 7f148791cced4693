//! Host pages for the requests that would otherwise fail.

use super::{Rig, S1, S2, out_of_memory};
use crate::device::LEGACY;
use crate::units::{GIB, GRANULE, MIB, SLIVER};
use crate::{Error, Pool, Request, Stream, Verdict};

/// A pool of 64 MiB, with the block that fills it.
fn full(overflow: u64) -> (Rig, u64) {
    let rig = Rig::new(Pool::builder().limit(64 * MIB).overflow(overflow));
    let block = rig.allocate(64 * MIB).unwrap();
    (rig, block)
}

#[test]
fn it_serves_what_would_fail_up_to_its_bytes_and_outside_the_limit() {
    let (rig, _) = full(32 * MIB);
    let blocks = [20 * MIB, 3 * MIB + 1, 5 * MIB, 100].map(|size| rig.allocate(size).unwrap());
    (0..).zip(blocks).for_each(|(byte, block)| rig.paint(block, byte));
    (0..).zip(blocks).for_each(|(byte, block)| rig.assert_painted(block, 100, byte));
    assert!(blocks.iter().all(|&block| rig.gpu.is_on_host(block)));
    let stats = rig.stats();
    assert_eq!((stats.reserved_bytes, stats.host_bytes, stats.failures), (64 * MIB, 30 * MIB, 0));
    assert_eq!((stats.live_bytes, stats.peak_live_bytes), (92 * MIB + 101, 92 * MIB + 101));

    let report = out_of_memory(rig.allocate(8 * MIB));
    assert!(
        report.verdict == Verdict::LimitReached && report.to_string().contains("overflow 30 MiB of 32 MiB")
    );
    assert!(matches!(rig.free(blocks[0] + 256), Err(Error::InvalidPointer { .. })));
    blocks.into_iter().for_each(|block| rig.free(block).unwrap());
    assert!(matches!(rig.free(blocks[0]), Err(Error::DoubleFree(_))));
    assert_eq!((rig.stats().host_bytes, rig.gpu.host_bytes(), rig.stats().peak_host_bytes), (0, 0, 30 * MIB));
    rig.finish();
}

#[test]
fn small_blocks_share_its_pages_and_a_large_one_may_exceed_the_limit() {
    let (rig, _) = full(128 * MIB);
    (0..1024).for_each(|_| _ = rig.allocate(SLIVER).unwrap());
    assert_eq!(rig.stats().host_bytes, 2 * GRANULE);
    rig.allocate(124 * MIB).unwrap();
    rig.finish();
}

#[test]
fn the_device_comes_first_whatever_the_host_has_idle() {
    let (rig, filler) = full(32 * MIB);
    let (_pinning, freed) = (rig.allocate(256).unwrap(), rig.allocate(256).unwrap());
    rig.free(freed).and_then(|()| rig.free(filler)).unwrap();
    assert!(!rig.gpu.is_on_host(rig.allocate(256).unwrap()));
    rig.finish();
}

#[test]
fn neither_an_attempt_nor_an_injected_failure_overflows() {
    let (rig, _) = full(32 * MIB);
    assert!(rig.try_allocate(Request::new(MIB)).unwrap().is_err());
    assert_eq!(rig.try_reuse(Request::new(MIB)).unwrap(), None);
    rig.inject_out_of_memory(1);
    assert_eq!(out_of_memory(rig.allocate(MIB)).verdict, Verdict::Injected);
    assert_eq!(rig.stats().peak_host_bytes, 0);
    rig.finish();
}

#[test]
fn its_pages_are_reused_behind_their_work_and_go_back_after_it() {
    let (rig, _) = full(32 * MIB);
    for (owner, stream) in (1..).zip([S1, S1, S2, LEGACY]) {
        let block = rig.take(32 * MIB, Stream(stream));
        rig.gpu.launch(stream, block, 32 * MIB, owner);
        rig.gpu.using(&[stream], || rig.free_on(block, Stream(stream))).unwrap();
        assert_eq!((rig.gpu.pending_work() as u64, rig.stats().host_bytes), (owner, 32 * MIB));
    }
    rig.tick().unwrap();
    assert_eq!(rig.stats().host_bytes, 32 * MIB);
    rig.gpu.complete(LEGACY);
    rig.tick().unwrap();
    assert_eq!(rig.gpu.host_bytes(), 0);
    rig.finish();
}

#[test]
fn a_job_that_overflows_in_every_step_keeps_the_pages_until_it_pauses() {
    let (rig, _) = full(GIB);
    let step = || rig.free(rig.allocate(GIB).unwrap()).map(|()| rig.stats().host_bytes).unwrap();
    assert_eq!([step(), step()], [0, GIB]);
    let calls = rig.stats().driver_calls;
    for _ in 0..10 {
        rig.tick().map(|()| step()).unwrap();
    }
    assert_eq!(rig.stats().driver_calls, calls);
    rig.tick().and_then(|()| rig.tick()).unwrap();
    assert_eq!((rig.gpu.host_bytes(), step()), (0, 0));
    rig.finish();
}

#[test]
fn a_growable_buffer_takes_from_the_host_only_what_the_device_lacks() {
    let rig = Rig::new(Pool::builder().limit(64 * MIB).overflow(16 * MIB));
    let buffer = rig.growable(GIB, 70 * MIB, Stream::DEFAULT);
    rig.paint(buffer, 3);
    assert_eq!((rig.stats().reserved_bytes, rig.stats().host_bytes), (64 * MIB, 6 * MIB));
    out_of_memory(rig.resize(buffer, 82 * MIB, Stream::DEFAULT));
    rig.sleep().and_then(|()| rig.wake()).unwrap();
    rig.assert_painted(buffer, 70 * MIB, 3);
    rig.resize(buffer, 60 * MIB, Stream::DEFAULT).unwrap();
    assert_eq!(rig.stats().host_bytes, 0);
    rig.finish();
}

#[test]
fn it_leaves_the_host_some_of_its_memory() {
    let (rig, _) = full(GIB);
    rig.gpu.limit_host(128 * MIB);
    out_of_memory(rig.allocate(122 * MIB));
    rig.allocate(120 * MIB).unwrap();
    rig.finish();
}
