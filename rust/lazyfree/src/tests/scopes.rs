//! Capture scopes. The simulated device refuses any call that would break a capture.

use super::{Rig, S1, S2, out_of_memory, variants};
use crate::device::LEGACY;
use crate::sync::Caller;
use crate::units::MIB;
use crate::{Error, Pool, Stream};

const SIZE: u64 = 4 * MIB;

#[test]
fn memory_that_a_graph_saw_is_held_until_its_scope_is_released() {
    for builder in variants() {
        let rig = Rig::new(builder.limit(4 * SIZE));
        let stream = rig.stream(S1, true);
        let (freed_inside, declared) = (rig.take(SIZE, stream), rig.allocate(SIZE).unwrap());

        let scope = rig.begin_capture(&[stream]).unwrap();
        rig.gpu.begin_capture(S1);
        // A library that is given only the raw handle takes part too.
        let (temporary, freed_later) = (rig.take(SIZE, Stream(S1)), rig.take(SIZE, stream));
        rig.use_on(declared, stream).unwrap();
        rig.free_on(temporary, Stream(S1)).and(rig.free(freed_inside)).unwrap();
        rig.gpu.end_capture(S1);
        rig.end_capture(&scope);

        rig.free(freed_later).and(rig.free(declared)).unwrap();
        rig.trim().unwrap();
        assert_eq!(out_of_memory(rig.allocate(SIZE)).live_bytes, 4 * SIZE);
        [freed_inside, declared, temporary, freed_later]
            .into_iter()
            .for_each(|address| rig.gpu.launch(S2, address, SIZE, 1));

        rig.release_capture(&scope);
        rig.gpu.launch(S1, rig.take(4 * SIZE, stream), 4 * SIZE, 2);
        rig.finish();
    }
}

#[test]
fn a_block_that_outlives_its_scope_still_waits_for_the_last_launch() {
    for builder in variants() {
        let rig = Rig::new(builder.limit(2 * SIZE));
        let (stream, declared) = (rig.stream(S1, true), rig.allocate(SIZE).unwrap());
        let scope = rig.begin_capture(&[stream]).unwrap();
        let blocks = [rig.take(SIZE, stream), declared];
        rig.use_on(declared, stream).unwrap();
        rig.end_capture(&scope);
        blocks.into_iter().for_each(|address| rig.gpu.launch(S2, address, SIZE, 1));
        rig.release_capture(&scope);
        blocks.into_iter().for_each(|address| rig.free(address).unwrap());
        rig.gpu.launch(S1, rig.take(SIZE, stream), SIZE, 2);
        rig.gpu.launch(LEGACY, rig.allocate(SIZE).unwrap(), SIZE, 3);
        rig.finish();
    }
}

#[test]
fn other_streams_grow_free_and_trim_without_breaking_a_capture() {
    for builder in variants() {
        let rig = Rig::new(builder);
        let stream = rig.stream(S1, true);
        rig.free(rig.take(SIZE, stream)).unwrap();
        let scope = rig.begin_capture(&[stream]).unwrap();
        rig.gpu.begin_capture(S1);
        for size in [SIZE, 100 * SIZE, 200 * SIZE] {
            rig.free(rig.take(size, Stream(S2))).unwrap();
            rig.free(rig.allocate(size).unwrap()).unwrap();
            rig.trim().unwrap();
        }
        rig.gpu.end_capture(S1);
        rig.release_capture(&scope);
        rig.trim().unwrap();
        assert_eq!(rig.gpu.used_bytes(), 0);
        rig.finish();
    }
}

#[test]
fn a_scope_needs_registered_streams_and_keeps_them_registered() {
    let rig = Rig::new(Pool::builder());
    assert!(matches!(rig.begin_capture(&[Stream::DEFAULT]), Err(Error::InvalidArgument(_))));
    assert!(matches!(rig.begin_capture(&[Stream(S1)]), Err(Error::InvalidState(_))));
    let stream = rig.stream(S1, true);
    let scope = rig.begin_capture(&[stream, stream]).unwrap();
    assert!(matches!(rig.unregister(stream), Err(Error::InvalidState(_))));
    rig.release_capture(&scope);
    rig.unregister(stream).unwrap();
    rig.finish();
}

#[test]
fn a_graph_may_be_launched_on_a_stream_that_never_saw_the_earlier_work_on_its_memory() {
    for builder in variants() {
        let rig = Rig::new(builder);
        let stream = rig.stream(S1, true);
        let earlier = rig.take(SIZE, stream);
        rig.gpu.launch(S1, earlier, SIZE, 1);
        rig.free(earlier).unwrap();
        let scope = rig.begin_capture(&[stream]).unwrap();
        let captured = rig.take(SIZE, stream);
        rig.end_capture(&scope);
        rig.gpu.launch(S2, captured, SIZE, 2);
        rig.finish();
    }
}

#[test]
fn a_copy_on_a_capturing_stream_is_refused_and_the_capture_left_intact() {
    let rig = Rig::new(Pool::builder());
    let address = rig.take(SIZE, rig.stream(S1, true));
    rig.gpu.begin_capture(S1);
    assert!(matches!(rig.write(address, 0, &[1]), Err(Error::InvalidState(_))));
    assert!(matches!(rig.read(address, 0, &mut [0]), Err(Error::InvalidState(_))));
    rig.gpu.end_capture(S1);
    rig.finish();
}

#[test]
fn the_default_stream_gets_no_event_for_others_while_a_scope_is_open_on_a_blocking_one() {
    let rig = Rig::new(Pool::builder());
    rig.gpu.set_blocking(S1);
    let scope = rig.begin_capture(&[rig.stream(S1, true)]).unwrap();
    rig.free(rig.allocate(SIZE).unwrap()).unwrap();
    assert_eq!(rig.trim().unwrap(), 0);
    rig.end_capture(&scope);
    assert_eq!(rig.trim().unwrap(), SIZE);
    rig.finish();
}

#[test]
fn the_cap_on_idle_memory_holds_again_once_a_scope_lets_go() {
    let rig = Rig::new(Pool::builder().max_idle(0));
    let stream = rig.stream(S1, true);
    let scope = rig.begin_capture(&[stream]).unwrap();
    rig.free(rig.take(SIZE, stream)).and(rig.free(rig.allocate(2 * SIZE).unwrap())).unwrap();
    rig.end_capture(&scope);
    assert_eq!(rig.stats().reserved_bytes, SIZE);
    rig.release_capture(&scope);
    assert_eq!(rig.stats().reserved_bytes, 0);
    rig.finish();
}

#[test]
fn nothing_is_queued_on_the_default_stream_while_a_blocking_one_captures() {
    for builder in variants() {
        let rig = Rig::new(builder);
        let scope = rig.begin_capture(&[rig.stream(S1, true)]).unwrap();
        // This is how the driver presents the default stream then.
        rig.gpu.begin_capture(LEGACY);
        let address = rig.allocate(SIZE).unwrap();
        assert!(matches!(rig.fill(address, 0, 1, 0), Err(Error::InvalidState(_))));
        rig.free(address).unwrap();
        rig.gpu.end_capture(LEGACY);
        rig.release_capture(&scope);
        rig.finish();
    }
}

#[test]
fn a_dropped_scope_ends_its_capture_and_keeps_its_memory() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let scope = rig.begin_capture(&[stream]).unwrap();
    rig.free(rig.take(SIZE, stream)).unwrap();
    drop(scope);
    rig.free(rig.take(SIZE, stream))
        .and(rig.free(rig.take(SIZE, Stream(S2))))
        .and(rig.unregister(stream))
        .unwrap();
    rig.trim().unwrap();
    assert_eq!(rig.stats().reserved_bytes, SIZE);
    rig.finish();
}

#[test]
fn only_the_thread_that_opened_a_scope_may_copy_on_its_streams() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let (inside, beside) = (rig.take(SIZE, stream), rig.allocate(SIZE).unwrap());
    let scope = rig.begin_capture(&[stream]).unwrap();
    rig.write(inside, 0, &[1]).unwrap();
    let elsewhere =
        |address| std::thread::scope(|it| it.spawn(|| rig.write(address, 0, &[1])).join().unwrap());
    assert!(matches!((elsewhere(inside), elsewhere(beside)), (Err(Error::InvalidState(_)), Ok(()))));
    rig.release_capture(&scope);
    rig.finish();
}

#[test]
fn a_virtual_thread_keeps_its_scope_on_any_carrier() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let address = rig.take(SIZE, stream);
    let write_as = |id| {
        Caller::mount(id);
        rig.write(address, 0, &[1])
    };
    Caller::mount(7);
    let scope = rig.begin_capture(&[stream]).unwrap();
    std::thread::scope(|it| it.spawn(|| write_as(7)).join().unwrap()).unwrap();
    assert!(matches!(write_as(8), Err(Error::InvalidState(_))));
    rig.release_capture(&scope);
    rig.finish();
}

#[test]
fn the_default_stream_moves_its_own_pages_while_a_scope_is_open() {
    let rig = Rig::limited(3 * SIZE);
    rig.gpu.set_blocking(S1);
    let scope = rig.begin_capture(&[rig.stream(S1, true)]).unwrap();
    rig.gpu.begin_capture(S1);
    let blocks = [(); 3].map(|()| rig.allocate(SIZE).unwrap());
    rig.gpu.launch(LEGACY, blocks[0], SIZE, 1);
    rig.free(blocks[0]).and(rig.free(blocks[2])).and(rig.allocate(2 * SIZE)).and(rig.trim()).unwrap();
    rig.gpu.end_capture(S1);
    rig.release_capture(&scope);
    rig.finish();
}

#[test]
fn a_misaligned_segment_is_replaced_during_a_capture() {
    let gpu = crate::device::simulated::SimulatedDevice::new(1024 * MIB).without_virtual_memory(true);
    let rig = Rig::on(gpu, Pool::builder());
    let stream = rig.stream(S1, true);
    let scope = rig.begin_capture(&[stream]).unwrap();
    rig.gpu.begin_capture(S1);
    assert_ne!(rig.take(SIZE, stream), rig.take(SIZE, stream));
    rig.gpu.end_capture(S1);
    rig.release_capture(&scope);
    rig.trim().unwrap();
    assert_eq!(rig.gpu.used_bytes(), rig.stats().reserved_bytes);
    rig.finish();
}

#[test]
fn a_scope_that_opens_late_breaks_no_capture_and_a_second_one_does_its_waiting() {
    for builder in variants() {
        let rig = Rig::new(builder.limit(2 * SIZE));
        let stream = rig.stream(S1, true);
        let earlier = rig.take(SIZE, stream);
        rig.gpu.launch(S1, earlier, SIZE, 1);
        rig.free(earlier).unwrap();

        rig.gpu.begin_capture(S1);
        let (scope, late) = rig.join_capture(&[stream]).unwrap();
        let scratch = rig.take(SIZE, stream);
        rig.free(scratch).unwrap();
        rig.gpu.end_capture(S1);
        rig.end_capture(&scope);
        let (waiter, still_late) = rig.join_capture(&[rig.token_of(Stream(S1))]).unwrap();
        rig.release_capture(&waiter);
        assert_eq!((late, still_late), (true, false));

        rig.gpu.launch(S2, scratch, SIZE, 2);
        assert_eq!(out_of_memory(rig.allocate(2 * SIZE)).live_bytes, SIZE);
        rig.release_capture(&scope);
        rig.gpu.launch(S1, rig.take(2 * SIZE, stream), 2 * SIZE, 3);
        rig.finish();
    }
}
