//! No cost grows with what has come and gone. These count driver calls, events and host memory.

use allocation_counter::measure;

use super::{Rig, S1, S2, variants};
use crate::units::{GIB, MIB};
use crate::{Error, MemoryKind, Pool, Request, Stream};

const KIB: i64 = 1 << 10;

#[test]
fn blocks_that_wait_come_back_steadily_and_share_events() {
    let pool = Pool::builder;
    for (builder, how) in [
        (pool(), "declared"),
        (pool(), "consumed"),
        (pool(), "consumer unknown"),
        (pool().memory(MemoryKind::PinnedHost), "own"),
        (pool().delay_reuse(true), "declared"),
    ] {
        let rig = Rig::new(builder);
        let (compute, copy) = (rig.stream(S1, true), rig.stream(S2, how != "consumer unknown"));
        let burst: Vec<_> = (0..64).map(|_| rig.take(MIB, compute)).collect();
        burst.into_iter().for_each(|address| rig.free(address).unwrap());
        let host = measure(|| {
            for _ in 0..30_000 {
                let (address, calls) = (rig.take(256, compute), rig.gpu.calls());
                if matches!(how, "declared" | "consumer unknown") {
                    rig.use_on(address, copy).unwrap();
                }
                rig.free_on(address, if how == "consumed" { copy } else { compute }).unwrap();
                assert!(rig.gpu.calls() - calls < 32 && rig.gpu.events() < 128, "{how}");
            }
        });
        assert!(host.bytes_current < 1024 * KIB, "{how}: {host:?}");
        rig.finish();
    }
}

#[test]
fn a_stream_that_never_finishes_holds_back_only_its_own_blocks() {
    let rig = Rig::new(Pool::builder().memory(MemoryKind::PinnedHost));
    let (stalled, running) = (rig.stream(S1, true), rig.stream(S2, true));
    let first = rig.allocate(256).unwrap();
    rig.gpu.launch(S1, first, 256, 1);
    rig.free_on(first, stalled).unwrap();
    let addresses =
        (0..5000).map(|_| rig.allocate(256).inspect(|&it| rig.free_on(it, running).unwrap()).unwrap());
    let addresses: std::collections::HashSet<_> = addresses.collect();
    assert!(addresses.len() < 256 && !addresses.contains(&first));
    rig.finish();
}

#[test]
fn every_one_of_thousands_of_streams_stays_warm() {
    let rig = Rig::new(Pool::builder());
    let streams = rig.streams(4095, true);
    let round = || streams.iter().for_each(|&(_, stream)| rig.free(rig.take(4096, stream)).unwrap());
    round();
    let calls = rig.gpu.calls();
    assert_eq!(
        (measure(round).count_total, rig.gpu.calls()),
        (0, calls + 2 * 4095),
        "each free asks about captures, and records its event"
    );
    rig.finish();
}

#[test]
fn taking_a_block_from_another_stream_is_the_same_work_among_thousands() {
    let work = |count| {
        let rig = Rig::new(Pool::builder());
        let streams = rig.streams(count, true);
        let rounds =
            |n| streams.iter().cycle().take(n).for_each(|&(_, it)| rig.free(rig.take(GIB, it)).unwrap());
        rounds(2 * count);
        let calls = rig.gpu.calls();
        (measure(|| rounds(2000)).count_total / 2000, (rig.gpu.calls() - calls) / 2000)
    };
    let (few, many) = (work(16), work(2000));
    assert!(few == many && many.1 <= 9, "{few:?} and {many:?}");
}

#[test]
fn streams_that_are_gone_leave_nothing_behind() {
    for builder in variants() {
        for registered in [true, false] {
            let rig = Rig::new(builder.clone());
            let lasting = rig.allocate(256).unwrap();
            let visit = |number: u64| {
                let stream = rig.stream(number << 12, registered);
                rig.use_on(lasting, stream).and(rig.free_on(rig.take(4096, stream), stream)).unwrap();
                registered.then(|| rig.unregister(stream).unwrap());
            };
            (1..4500).for_each(visit);
            let host = measure(|| (4500..7000).for_each(visit));
            assert!(host.bytes_current < 64 * KIB, "{builder:?}, registered {registered}: {host:?}");
            assert!(rig.gpu.events() < 200 && rig.stats().reserved_bytes <= 6 * MIB);
            assert_eq!((rig.stats().allocations, rig.stats().frees), (7000, 6999));
            rig.finish();
        }
    }
}

#[test]
fn a_shortage_visits_no_block_until_it_is_explained() {
    let work = |blocks| {
        let rig = Rig::limited(64 * MIB);
        assert!((0..blocks).all(|_| rig.allocate(256).is_ok()));
        rig.allocate(48 * MIB).unwrap();
        let refused = || rig.try_allocate(Request::new(32 * MIB)).unwrap().unwrap_err();
        assert!(
            matches!(rig.explain(32 * MIB, refused()), Error::OutOfMemory(it) if it.holders[0].blocks == blocks + 1)
        );
        measure(|| assert!(refused().needed_bytes > 0)).bytes_total
    };
    assert_eq!(work(1000), work(30_000));
}

#[test]
fn an_address_inside_a_block_is_named_among_many() {
    let rig = Rig::new(Pool::builder());
    let sizes = [300, MIB, MIB + 1, 5 * MIB - 256].into_iter().cycle().take(2000);
    let blocks: Vec<_> = sizes.map(|size| (rig.allocate(size).unwrap(), size)).collect();
    blocks.iter().step_by(3).for_each(|&(address, _)| rig.free(address).unwrap());
    for (index, &(address, size)) in blocks.iter().enumerate() {
        for inside in [address + 256, address + (size - 1) / 256 * 256] {
            match rig.free(inside).unwrap_err() {
                Error::DoubleFree(_) => assert_eq!(index % 3, 0),
                other => assert!(
                    index % 3 != 0 && other.to_string().ends_with(&format!("at {address:#x}")),
                    "{other}"
                ),
            }
        }
    }
    rig.finish();
}

#[test]
fn trim_and_close_give_back_the_host_memory_of_a_crowd() {
    for close in [false, true] {
        let crowd_and_after = || {
            let rig = Rig::new(Pool::builder());
            let blocks: Vec<_> = (0..50_000).map(|_| rig.take(256, Stream::DEFAULT)).collect();
            if close {
                rig.close();
            } else {
                blocks.into_iter().for_each(|address| rig.free(address).unwrap());
                rig.trim().unwrap();
            }
            rig
        };
        // The directory's tables are kept for the next pool, and other tests may take them meanwhile.
        let mut kept = Vec::with_capacity(4);
        let least = (0..4).map(|_| measure(|| kept.push(crowd_and_after())).bytes_current).min();
        assert!(least < Some(if close { 16 * KIB } else { 64 * KIB }), "{least:?}");
    }
}

#[test]
fn pages_that_wait_for_the_same_streams_cost_one_wait_for_each() {
    let rig = Rig::limited(GIB);
    let blocks = [(); 24].map(|()| [40 * MIB, 2 * MIB].map(|size| rig.allocate(size).unwrap())[0]);
    for (address, (handle, stream)) in blocks.into_iter().zip(rig.streams(24, true)) {
        rig.gpu.launch(handle, address, 40 * MIB, address);
        rig.free_on(address, stream).unwrap();
    }
    let calls = rig.gpu.calls();
    rig.gpu.launch(0, rig.allocate(960 * MIB).unwrap(), 960 * MIB, 1);
    assert!(rig.gpu.calls() - calls < 480 + 8 * 24, "{}", rig.gpu.calls() - calls);
    rig.finish();
}
