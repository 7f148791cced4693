//! One thread's wait is its own. Each test blocks a driver call, and would hang if others waited for it.

use std::thread;

use super::{Rig, S1, S2, variants};
use crate::device::Device;
use crate::order::{Order, StreamRef};
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, Request, Stream};

const SIZE: u64 = 8 * MIB;
const S3: u64 = 0x3000;

/// Runs `meanwhile` while `slow` is blocked in its next driver call of this name.
pub fn while_blocked<T: Send>(
    rig: &Rig,
    call: &'static str,
    slow: impl FnOnce() -> T + Send,
    meanwhile: impl FnOnce(),
) -> T {
    thread::scope(|scope| {
        let stall = rig.gpu.stall(call);
        let slow = scope.spawn(slow);
        stall.reached();
        meanwhile();
        drop(stall);
        slow.join().unwrap()
    })
}

fn until_a_scope_opens(rig: &Rig) {
    while rig.gpu.device_shared().blocking_captures().outside_captures().is_some() {
        thread::yield_now();
    }
}

/// Everything that other streams, and another pool, might do.
fn others_go_on(rig: &Rig) {
    let neighbour = Rig { pool: Pool::builder().build_on(rig.gpu.clone()).unwrap(), gpu: rig.gpu.clone() };
    for it in [rig, &neighbour] {
        let registered = it.stream(S2, true);
        for stream in [registered, Stream(S3), Stream::DEFAULT] {
            for size in [256, 3 * SIZE] {
                let address = it.take(size, stream);
                it.write(address, 0, &[1]).and(it.free_on(address, stream)).unwrap();
            }
        }
        it.unregister(registered).unwrap();
        assert!(it.stats().allocations >= 6 && it.live_by_tag().len() <= 1);
    }
    neighbour.trim().unwrap();
}

#[test]
fn while_pages_are_mapped_even_that_stream_stays_warm() {
    for call in ["memory", "create_page", "map", "grant_access"] {
        let rig = Rig::new(Pool::builder());
        let stream = rig.stream(S1, true);
        [256, SIZE].into_iter().for_each(|size| rig.free(rig.take(size, stream)).unwrap());
        let address = while_blocked(
            &rig,
            call,
            || rig.take(4 * SIZE, stream),
            || {
                [256, SIZE].into_iter().for_each(|size| rig.free(rig.take(size, stream)).unwrap());
                others_go_on(&rig);
            },
        );
        rig.fill(address, 0, 4 * SIZE, 1).unwrap();
        rig.finish();
    }
}

#[test]
fn a_trim_stalls_nobody() {
    for call in ["wait_on_host", "unmap", "release_page"] {
        let rig = Rig::new(Pool::builder());
        let address = rig.take(SIZE, rig.stream(S1, true));
        rig.fill(address, 0, SIZE, 1).and(rig.free(address)).unwrap();
        while_blocked(&rig, call, || rig.trim().unwrap(), || others_go_on(&rig));
        rig.finish();
    }
}

#[test]
fn a_larger_page_that_takes_the_address_of_one_during_a_trim_is_not_unmapped() {
    let rig = Rig::new(Pool::builder());
    let (slow, other) = (rig.stream(S1, true), rig.stream(S2, true));
    let busy = rig.take(256, slow);
    rig.gpu.launch(S1, busy, 256, 1);
    let blocks = [(); 3].map(|()| rig.allocate(2 * MIB).unwrap());
    rig.free(busy).and(rig.free(blocks[2])).unwrap();
    while_blocked(
        &rig,
        "wait_on_host",
        || rig.trim().unwrap(),
        || {
            // The idle timeout returns the page, and growth puts one of 8 MiB in its place.
            (0..20).for_each(|_| rig.tick().unwrap());
            assert_eq!(rig.allocate(8 * MIB).and_then(|it| rig.free(it).map(|()| it)).unwrap(), blocks[2]);
            let [first, _live] = [2 * MIB, 6 * MIB].map(|size| rig.allocate(size).unwrap());
            rig.free(first).unwrap();
            rig.take(64 * MIB, other);
        },
    );
    rig.finish();
}

#[test]
fn a_page_that_is_used_again_during_a_trim_is_not_unmapped_under_its_new_work() {
    let rig = Rig::limited(SIZE);
    let (first, second) = (rig.stream(S1, true), rig.stream(S2, true));
    let address = rig.take(SIZE, first);
    rig.gpu.launch(S1, address, SIZE, 1);
    rig.free(address).unwrap();
    let released = while_blocked(
        &rig,
        "wait_on_host",
        || rig.trim().unwrap(),
        || {
            let address = rig.take(SIZE, second);
            rig.fill(address, 0, SIZE, 1).and(rig.free(address)).and(rig.unregister(second)).unwrap();
        },
    );
    assert_eq!((released, rig.trim().unwrap()), (0, SIZE));
    rig.finish();
}

#[test]
fn a_request_that_lacks_room_waits_for_the_pages_that_are_leaving() {
    let rig = Rig::limited(SIZE);
    rig.free(rig.allocate(SIZE).unwrap()).unwrap();
    thread::scope(|scope| {
        let mut request = None;
        while_blocked(
            &rig,
            "unmap",
            || rig.trim().unwrap(),
            || {
                let measuring = rig.gpu.stall("memory");
                request = Some(scope.spawn(|| rig.take(SIZE, Stream(S1))));
                measuring.reached();
            },
        );
        request.unwrap().join().unwrap();
    });
    assert_eq!(rig.gpu.used_bytes(), SIZE);
    rig.finish();
}

#[test]
fn a_copy_stalls_nobody_on_either_kind_of_stream() {
    for (registered, call) in [(true, "read"), (false, "read"), (false, "synchronize")] {
        let rig = Rig::new(Pool::builder());
        let address = rig.take(SIZE, rig.stream(S1, registered));
        while_blocked(&rig, call, || rig.read(address, 0, &mut [0]).unwrap(), || others_go_on(&rig));
        rig.finish();
    }
}

#[test]
fn closing_a_registration_waits_for_its_own_copy_and_stalls_nobody() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let address = rig.take(SIZE, stream);
    thread::scope(|scope| {
        while_blocked(
            &rig,
            "read",
            || rig.read(address, 0, &mut [0]).unwrap(),
            || {
                let closing =
                    scope.spawn(|| rig.unregister(stream).map(|()| rig.gpu.destroy_stream(S1)).unwrap());
                while rig.try_reuse(Request::new(0).on(stream)).is_ok() {
                    thread::yield_now();
                }
                others_go_on(&rig);
                assert!(!closing.is_finished());
            },
        );
    });
    rig.finish();
}

#[test]
fn a_block_that_is_freed_and_trimmed_under_a_transfer_stays_until_that_is_over() {
    for builder in variants() {
        for (registered, call) in [(true, "read"), (false, "write"), (true, "fill")] {
            let rig = Rig::new(builder.clone());
            let address = rig.take(SIZE, rig.stream(S1, registered));
            let transfer = || match call {
                "read" => rig.read(address, 0, &mut [0]),
                "write" => rig.write(address, 0, &[0]),
                _ => rig.fill(address, 0, SIZE, 0),
            };
            let outcome = while_blocked(&rig, call, transfer, || {
                rig.free(address).and(rig.trim()).unwrap();
                assert!(matches!(rig.free(address), Err(Error::DoubleFree(_))));
                assert_eq!(rig.gpu.used_bytes(), SIZE);
            });
            outcome.and(rig.trim()).unwrap();
            assert_eq!(rig.gpu.used_bytes(), 0);
            rig.finish();
        }
    }
}

#[test]
fn a_scope_opens_only_after_the_calls_that_would_break_its_capture() {
    for call in ["record", "fill", "write"] {
        let rig = Rig::new(Pool::builder());
        rig.gpu.set_blocking(S1);
        let other = Rig { pool: Pool::builder().build_on(rig.gpu.clone()).unwrap(), gpu: rig.gpu.clone() };
        let (stream, address) = (other.stream(S1, true), rig.allocate(SIZE).unwrap());
        let foreign = rig.take(SIZE, rig.stream(S2, true));
        let on_the_default_stream = || match call {
            "record" => rig.free_on(foreign, Stream::DEFAULT),
            "fill" => rig.fill(address, 0, 1, 0),
            _ => rig.write(address, 0, &[0]),
        };
        let scope = thread::scope(|scope| {
            let capture =
                || other.begin_capture(&[stream]).inspect(|_| _ = rig.gpu.begin_capture(S1)).unwrap();
            let mut opening = None;
            let outcome = while_blocked(&rig, call, on_the_default_stream, || {
                opening = Some(scope.spawn(capture));
                until_a_scope_opens(&rig);
            });
            outcome.unwrap();
            opening.unwrap().join().unwrap()
        });
        // The other thread may begin its capture at any moment, so it makes no difference whether it has.
        rig.gpu.end_capture(S1);
        assert!(matches!(rig.fill(address, 0, 1, 0), Err(Error::InvalidState(_))));
        drop((scope, other));
        rig.finish();
    }
}

#[test]
fn an_event_is_not_recorded_again_while_a_thread_blocks_on_it() {
    let rig = Rig::new(Pool::builder());
    let order = Order::new(Default::default(), rig.gpu.clone(), false);
    let first = order.after(StreamRef::LEGACY, None).unwrap();
    let moves_up = || order.after(StreamRef::LEGACY, Some(first.clone())).unwrap() == first;
    let wait = || order.wait_on_host(&first.clone().into()).unwrap();
    while_blocked(&rig, "wait_on_host", wait, || assert!(!moves_up()));
    assert!(moves_up());
}

#[test]
fn pinned_memory_is_poisoned_before_it_is_handed_out_even_if_a_scope_opens_meanwhile() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost).poison(true));
    rig.gpu.set_blocking(S1);
    let stream = rig.stream(S1, true);
    thread::scope(|scope| {
        let mut opening = None;
        let address = while_blocked(
            &rig,
            "fill",
            || rig.allocate(256).unwrap(),
            || {
                opening = Some(scope.spawn(|| rig.begin_capture(&[stream]).unwrap()));
                until_a_scope_opens(&rig);
            },
        );
        rig.gpu.touch_from_host(address, 256, 1);
        rig.release_capture(&opening.unwrap().join().unwrap());
    });
    rig.finish();
}

#[test]
fn a_request_that_fits_does_not_queue_behind_one_that_waits_for_a_kernel() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost).limit(SIZE + 2 * MIB));
    let address = rig.allocate(SIZE).unwrap();
    rig.gpu.launch(0, address, SIZE, 1);
    rig.free(address).unwrap();
    thread::scope(|scope| {
        while_blocked(
            &rig,
            "wait_on_host",
            || rig.take(SIZE, Stream(S1)),
            || {
                let measuring = rig.gpu.stall("memory");
                scope.spawn(|| rig.allocate_with(Request::new(SIZE).on(Stream(S1 + 16))).unwrap_err());
                measuring.reached();
                drop(measuring);
                (0..100).for_each(|number| assert_ne!(rig.take(256, Stream(S2 + (number << 12))), 0));
            },
        );
    });
    rig.finish();
}

#[test]
fn a_segment_that_is_used_while_it_is_being_exchanged_is_exchanged_afterwards() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost).limit(2 * SIZE));
    let address = rig.allocate(SIZE).unwrap();
    rig.gpu.launch(0, address, SIZE, 1);
    rig.free(address).unwrap();
    while_blocked(
        &rig,
        "wait_on_host",
        || rig.take(2 * SIZE, Stream(S1)),
        || {
            rig.gpu.complete(0);
            rig.free_on(rig.take(256, Stream(S2)), Stream(S2)).unwrap();
        },
    );
    rig.finish();
}
