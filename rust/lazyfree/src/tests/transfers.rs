//! Queued copies and fills, staged copies, and host views.

use std::ops::ControlFlow;

use super::{Rig, S1, S2};
use crate::device::LEGACY;
use crate::transfer::{Direction, Source, Staging, Ticket, Tickets};
use crate::units::MIB;
use crate::{Error, MemoryKind, Pool, Result, Strategy, Stream};

const S3: u64 = 0x3000;

/// A second pool on the same simulated device.
fn pinned_beside(rig: &Rig) -> Rig {
    let pool = Pool::builder().memory(MemoryKind::PinnedHost).limit(4 * MIB).build_on(rig.gpu.clone());
    Rig { pool: pool.unwrap(), gpu: rig.gpu.clone() }
}

fn copy(to: (&Rig, u64), from: (&Rig, u64), size: u64, on: Stream, tickets: &Tickets) -> Result<Ticket> {
    let source = Source::Block(from.0.transfers().place(from.1, 0));
    to.0.transfers().queue(on, to.0.transfers().place(to.1, 0), source, size, tickets)
}

fn fill(rig: &Rig, address: u64, on: Stream, tickets: &Tickets) -> Result<Ticket> {
    rig.transfers().queue(on, rig.transfers().place(address, 0), Source::Byte(7), 256, tickets)
}

fn number(ticket: Result<Ticket>) -> u64 {
    match ticket {
        Ok(Ticket::Queued(number)) => number,
        other => panic!("expected a queued transfer, got {other:?}"),
    }
}

#[test]
fn blocks_that_are_freed_right_after_a_copy_are_not_reused_ahead_of_it() {
    for strategy in [Strategy::Pool, Strategy::DriverPool, Strategy::Eager] {
        for registered in [true, false] {
            let rig = Rig::new(Pool::builder().strategy(strategy).limit(4 * MIB));
            let (pinned, tickets) = (pinned_beside(&rig), Tickets::default());
            let (own, other) = (rig.stream(S1, registered), rig.stream(S2, registered));
            let (to, from) = (rig.take(4 * MIB, own), pinned.take(4 * MIB, Stream::DEFAULT));
            copy((&rig, to), (&pinned, from), 4 * MIB, other, &tickets).unwrap();
            rig.free(to).and(pinned.free(from)).unwrap();

            rig.gpu.launch(S1, rig.take(4 * MIB, own), 4 * MIB, 1);
            rig.gpu.touch_from_host(pinned.take(4 * MIB, Stream::DEFAULT), 4 * MIB, 2);
            pinned.close();
            tickets.clear(rig.transfers());
            rig.finish();
        }
    }
}

#[test]
fn a_transfer_follows_the_streams_of_its_blocks_and_another_stream_can_follow_it() {
    for registered in [true, false] {
        let (rig, tickets) = (Rig::new(Pool::builder()), Tickets::default());
        let (first, second) = (rig.stream(S1, registered), rig.stream(S2, registered));
        let (to, from) = (rig.take(MIB, first), rig.take(MIB, second));
        rig.gpu.launch(S1, to, MIB, 1);
        rig.gpu.launch(S2, from, MIB, 2);
        if !registered {
            rig.gpu.destroy_stream(S2);
        }
        let ticket = number(copy((&rig, to), (&rig, from), MIB, rig.stream(S3, true), &tickets));
        tickets.wait_on(rig.transfers(), ticket, rig.transfers(), Stream::DEFAULT).unwrap();
        assert_eq!(
            rig.gpu.pending_work(),
            if registered { 4 } else { 2 },
            "only raw streams make the host wait"
        );

        rig.gpu.launch(LEGACY, to, MIB, 3);
        rig.gpu.launch(LEGACY, from, MIB, 4);
        tickets.wait(rig.transfers(), ticket).unwrap();
        assert_eq!(rig.gpu.pending_work(), 2);
        rig.finish();
    }
}

#[test]
fn transfers_that_nobody_waits_for_leave_nothing_behind() {
    let (rig, tickets) = (Rig::new(Pool::builder()), Tickets::default());
    let address = rig.take(256, Stream::DEFAULT);
    let first = number(fill(&rig, address, Stream::DEFAULT, &tickets));
    (0..2000).for_each(|_| _ = number(fill(&rig, address, Stream::DEFAULT, &tickets)));
    assert!(tickets.listed() < 200 && rig.gpu.events() < 200);
    assert!(tickets.is_done(rig.transfers(), first).unwrap());
    tickets.clear(rig.transfers());
    rig.finish();
}

#[test]
fn a_captured_copy_keeps_its_blocks_in_both_pools_with_a_scope_or_without() {
    let rig = Rig::new(Pool::builder());
    let (pinned, tickets) = (pinned_beside(&rig), Tickets::default());
    let stream = rig.stream(S1, true);
    let (to, from) = (rig.take(MIB, Stream::DEFAULT), pinned.take(4 * MIB, Stream::DEFAULT));
    let scope = rig.begin_capture(&[stream]).unwrap();
    let graph = rig.gpu.begin_capture(S1);
    assert_eq!(copy((&rig, to), (&pinned, from), MIB, stream, &tickets).unwrap(), Ticket::Captured);
    rig.gpu.end_capture(S1);
    let elsewhere = std::thread::scope(|it| it.spawn(|| fill(&rig, to, stream, &tickets)).join().unwrap());
    assert!(matches!(elsewhere, Err(Error::InvalidState(_))));
    rig.end_capture(&scope);

    rig.free(to).and(pinned.free(from)).unwrap();
    assert_ne!(rig.take(MIB, Stream::DEFAULT), to);
    assert!(matches!(pinned.allocate(4 * MIB), Err(Error::OutOfMemory(_))));
    rig.gpu.destroy_graph(graph);
    pinned.allocate(4 * MIB).unwrap();
    pinned.close();
    rig.finish();
}

#[test]
fn all_uses_of_a_block_can_be_followed_even_on_streams_that_are_gone() {
    for (registered, on_host) in [(true, true), (true, false), (false, true), (false, false)] {
        let rig = Rig::new(Pool::builder());
        let (address, other) = (rig.take(MIB, rig.stream(S1, true)), rig.stream(S2, registered));
        rig.use_on(address, other).unwrap();
        rig.gpu.launch(S1, address, MIB, 1);
        rig.gpu.launch(S2, address, MIB, 1);
        if !registered {
            rig.gpu.destroy_stream(S2);
        }
        rig.transfers().follow_uses(address, (!on_host).then_some(Stream(S3))).unwrap();
        assert_eq!(rig.gpu.pending_work(), if on_host || !registered { 0 } else { 2 });
        rig.gpu.launch(S3, address, MIB, 2);
        rig.finish();
    }
}

#[test]
fn a_failed_call_in_a_transfer_leaks_nothing_and_lets_nothing_overtake_it() {
    for failing in 0.. {
        let (rig, staging, tickets) = (Rig::limited(8 * MIB), Staging::default(), Tickets::default());
        let (own, other) = (rig.stream(S1, true), rig.stream(S2, false));
        let (to, from) = (rig.take(4 * MIB, own), rig.take(4 * MIB, own));
        let before = rig.gpu.calls();
        rig.gpu.fail_calls(failing..failing + 1, 999);
        let place = rig.transfers().place(from, 0);
        let _ =
            place.exchange(&staging, 4 * MIB, Direction::ToDevice, 4, &mut |_, _| ControlFlow::Continue(()));
        let _ = copy((&rig, to), (&rig, from), 4 * MIB, other, &tickets);
        let was_reached = rig.gpu.calls() > before + failing;
        rig.gpu.fail_calls(0..0, 0);
        rig.free(to).and(rig.free(from)).unwrap();
        rig.gpu.launch(S1, rig.take(8 * MIB, own), 8 * MIB, 1);
        tickets.clear(rig.transfers());
        staging.clear();
        rig.finish();
        if !was_reached {
            break;
        }
    }
}

#[test]
fn the_host_is_handed_only_pieces_that_the_gpu_has_done_with() {
    for kind in [MemoryKind::Device, MemoryKind::PinnedHost, MemoryKind::Managed] {
        let (rig, staging) = (Rig::new(Pool::builder().memory(kind)), Staging::default());
        let (size, stream) = (5 * MIB + 8, rig.stream(S1, true));
        let address = rig.take(size + 8, stream);
        for direction in [Direction::ToDevice, Direction::ToHost] {
            rig.gpu.launch(S1, address, size, 1);
            let mut next = 0;
            let mut host = |at, piece: *mut [u8]| {
                rig.gpu.touch_from_host(piece.addr() as u64, piece.len() as u64, 2);
                assert_eq!(at, next);
                next += piece.len() as u64;
                ControlFlow::Continue(())
            };
            rig.transfers().place(address, 8).exchange(&staging, size, direction, 1, &mut host).unwrap();
            assert_eq!((next, rig.gpu.pending_work()), (size, 0));
        }
        staging.clear();
        rig.finish();
    }
}

#[test]
fn a_view_keeps_its_memory_when_the_pool_closes() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::Managed));
    let address = rig.take(4096, Stream::DEFAULT);
    let view = rig.transfers().view(address, 0, 4096).unwrap();
    rig.write(address, 0, b"kept").unwrap();
    rig.finish();
    #[allow(unsafe_code)]
    // SAFETY: the view keeps the memory mapped, which is what this tests.
    let bytes = unsafe { &*view.bytes(address, 4) };
    assert_eq!(bytes, b"kept");

    let rig = Rig::new(Pool::builder());
    assert!(matches!(rig.transfers().view(rig.take(1, Stream::DEFAULT), 0, 1), Err(Error::Unsupported(_))));
}

#[test]
fn a_block_whose_uses_a_capture_follows_is_held_until_the_graph_is_gone() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let (followed, own, other) =
        (rig.allocate(MIB).unwrap(), rig.take(MIB, stream), rig.allocate(MIB).unwrap());
    let held = || [followed, own, other].map(|address| rig.is_held(address).unwrap());
    let scope = rig.begin_capture(&[stream]).unwrap();
    for capturing in [false, false, true] {
        capturing.then(|| rig.gpu.begin_capture(S1));
        rig.transfers().follow_uses(followed, Some(stream)).unwrap();
    }
    assert_eq!(held(), [true, true, false]);
    rig.gpu.end_capture(S1);
    rig.end_capture(&scope);
    assert_eq!(held(), [true, false, false]);
    rig.release_capture(&scope);
    assert_eq!(held(), [false; 3]);
    rig.finish();
}
