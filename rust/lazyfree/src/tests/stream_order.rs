//! Reuse against queued work. Each `launch` fails if it could race with an earlier block's work.

use super::{Rig, S1, S2, variants};
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, Stream};

const SIZE: u64 = 16 * MIB;

/// Runs a scenario on raw and registered streams, in pools that have room for one block only.
fn in_a_full_pool(scenario: impl Fn(&Rig, Stream, Stream)) {
    for builder in variants() {
        for registered in [false, true] {
            let rig = Rig::new(builder.clone().limit(SIZE));
            scenario(&rig, rig.stream(S1, registered), rig.stream(S2, registered));
            rig.finish();
        }
    }
}

fn used_block(rig: &Rig, stream: Stream, handle: u64, owner: u64) -> u64 {
    let address = rig.take(SIZE, stream);
    rig.gpu.launch(handle, address, SIZE, owner);
    address
}

#[test]
fn a_block_freed_behind_a_long_kernel_goes_to_another_stream_without_blocking_the_host() {
    for registered in [false, true] {
        let rig = Rig::limited(SIZE);
        let (s1, s2) = (rig.stream(S1, registered), rig.stream(S2, registered));
        let first = used_block(&rig, s1, S1, 1);
        rig.free_on(first, s1).unwrap();
        let calls = rig.stats().driver_calls;
        assert_eq!(used_block(&rig, s2, S2, 2), first);
        assert_eq!((rig.gpu.pending_work(), rig.stats().driver_calls), (2, calls));
        rig.finish();
    }
}

#[test]
fn pages_are_remapped_under_a_long_kernel_without_blocking_the_host() {
    let rig = Rig::limited(3 * SIZE);
    let blocks = [1, 2, 3].map(|owner| used_block(&rig, Stream::DEFAULT, 0, owner));
    rig.free(blocks[0]).and(rig.free(blocks[2])).unwrap();
    rig.gpu.launch(S2, rig.take(2 * SIZE, Stream(S2)), 2 * SIZE, 4);
    assert_eq!((rig.gpu.pending_work(), rig.stats().remaps), (4, 1));
    rig.finish();
}

#[test]
fn reuse_waits_for_a_declared_reader() {
    in_a_full_pool(|rig, s1, s2| {
        let address = rig.take(SIZE, s1);
        rig.use_on(address, s2).unwrap();
        rig.gpu.launch(S2, address, SIZE, 1);
        rig.free_on(address, s1).unwrap();
        used_block(rig, s1, S1, 2);
    });
}

#[test]
fn reuse_waits_for_the_stream_that_the_free_names() {
    in_a_full_pool(|rig, s1, s2| {
        let address = rig.take(SIZE, s1);
        rig.gpu.launch(S2, address, SIZE, 1);
        rig.free_on(address, s2).unwrap();
        used_block(rig, s1, S1, 2);
    });
}

#[test]
fn the_per_thread_handle_is_another_stream_on_each_thread() {
    in_a_full_pool(|rig, _, _| {
        for owner in 0..3 {
            let address = std::thread::scope(|scope| {
                let on_its_own_stream = scope.spawn(|| {
                    rig.free_on(used_block(rig, Stream::PER_THREAD, 2, 2 * owner), Stream::PER_THREAD)
                        .unwrap();
                    used_block(rig, Stream::PER_THREAD, 2, 2 * owner + 1)
                });
                on_its_own_stream.join().unwrap()
            });
            rig.free(address).unwrap();
        }
    });
}

fn destroy(rig: &Rig, stream: Stream, handle: u64) {
    if stream.0 != handle {
        rig.unregister(stream).unwrap();
    }
    rig.gpu.destroy_stream(handle);
}

#[test]
fn a_destroyed_stream_is_never_touched() {
    in_a_full_pool(|rig, s1, s2| {
        rig.free_on(used_block(rig, s1, S1, 1), s1).unwrap();
        destroy(rig, s1, S1);
        let outliving = used_block(rig, s2, S2, 2);
        destroy(rig, s2, S2);
        rig.free(outliving).unwrap();
        used_block(rig, Stream::DEFAULT, 0, 3);
    });
}

#[test]
fn a_reissued_handle_is_not_taken_for_the_old_stream() {
    in_a_full_pool(|rig, s1, _| {
        rig.free_on(used_block(rig, s1, S1, 1), s1).unwrap();
        destroy(rig, s1, S1);
        rig.gpu.reissue_handle(S1);
        used_block(rig, Stream(S1), S1, 2);
    });
}

#[test]
fn trim_and_close_wait_for_the_kernel() {
    in_a_full_pool(|rig, s1, _| {
        rig.free_on(used_block(rig, s1, S1, 1), s1).unwrap();
        rig.trim().unwrap();
        assert_eq!((rig.gpu.pending_work(), rig.gpu.used_bytes()), (0, 0));
        used_block(rig, s1, S1, 2);
    });
}

#[test]
fn host_memory_is_not_reused_under_its_own_streams_work() {
    for kind in [MemoryKind::PinnedHost, MemoryKind::Managed] {
        let rig = Rig::new(Pool::builder().memory(kind));
        let first = used_block(&rig, Stream::DEFAULT, 0, 1);
        rig.free(first).unwrap();
        rig.gpu.touch_from_host(rig.allocate(SIZE).unwrap(), SIZE, 2);
        assert_eq!(rig.gpu.pending_work(), 1, "with room to grow, the host does not wait");
        rig.gpu.complete(0);
        assert_eq!(rig.allocate(SIZE).unwrap(), first);
        rig.finish();
    }
}

#[test]
fn thousands_of_short_lived_streams_that_leave_blocks_behind_share_pages() {
    let rig = Rig::new(Pool::builder());
    let leave_a_block = |owner| {
        rig.gpu.reissue_handle(S1);
        let [kept, freed] = [(); 2].map(|()| rig.take(256, Stream(S1)));
        [kept, freed].into_iter().for_each(|address| rig.gpu.launch(S1, address, 256, owner));
        rig.free_on(freed, Stream(S1)).unwrap();
        rig.gpu.destroy_stream(S1);
        if owner % 100 == 0 {
            crate::device::Device::synchronize(&*rig.gpu).unwrap();
        }
        kept
    };
    let kept: Vec<_> = (0..5000).map(leave_a_block).collect();
    assert!(rig.stats().reserved_bytes <= 32 * MIB);
    kept.into_iter().for_each(|address| rig.free(address).unwrap());
    rig.trim().unwrap();
    assert_eq!(rig.gpu.used_bytes(), 0);
    rig.finish();
}

#[test]
fn a_registration_works_only_in_its_pool_and_until_it_is_closed() {
    let (rig, other) = (Rig::limited(SIZE), Rig::limited(SIZE));
    let (stream, _) = (rig.stream(S1, true), other.stream(S1, true));
    let address = rig.take(256, stream);
    assert!(matches!(rig.register(Stream(S1)), Err(Error::InvalidState(_))));
    assert!(matches!(rig.register(Stream::PER_THREAD), Err(Error::InvalidArgument(_))));
    assert!(matches!(other.unregister(stream), Err(Error::InvalidState(_))));
    rig.unregister(stream).unwrap();
    assert!(matches!(rig.free_on(address, stream), Err(Error::InvalidState(_))));
    assert_eq!(rig.size_of(address).unwrap(), 256);
    rig.finish();
}

#[test]
fn closing_one_registration_makes_room_for_another_stream() {
    let rig = Rig::new(Pool::builder());
    let streams: Vec<_> = (1..).map_while(|number| rig.register(Stream(number << 12)).ok()).collect();
    assert_eq!(streams.len(), 4095);
    rig.unregister(streams[0]).unwrap();
    rig.free(rig.take(1, rig.stream(1 << 30, true))).unwrap();
    rig.finish();
}

#[test]
fn reuse_waits_for_the_pools_own_fill_whichever_stream_frees() {
    in_a_full_pool(|rig, s1, s2| {
        let address = rig.take(SIZE, s1);
        rig.fill(address, 0, SIZE, 1).and(rig.free_on(address, s2)).unwrap();
        used_block(rig, s2, S2, 2);
    });
}

#[test]
fn reuse_waits_for_more_declared_readers_than_a_block_remembers() {
    let rig = Rig::limited(SIZE);
    let address = rig.allocate(SIZE).unwrap();
    for (handle, stream) in rig.streams(100, true) {
        rig.use_on(address, stream).unwrap();
        rig.gpu.launch(handle, address, SIZE, 1);
    }
    rig.free(address).unwrap();
    used_block(&rig, Stream::DEFAULT, 0, 2);
    rig.finish();
}
