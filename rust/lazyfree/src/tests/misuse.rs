//! Misuse is refused by name, and changes nothing but the counters of refusals.

use std::sync::Arc;

use super::{Rig, out_of_memory, variants};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Error, MemoryKind, Pool, PoolStats, Request, Strategy, Tag};

#[test]
fn bad_frees_are_told_apart() {
    for builder in variants() {
        for size in [1000, 3 * MIB] {
            let (rig, other) = (Rig::new(builder.clone()), Rig::new(builder.clone()));
            let (live, freed) = (rig.allocate(size).unwrap(), rig.allocate(size).unwrap());
            rig.free(freed).unwrap();
            let before = rig.stats();
            assert!(matches!(rig.free(freed), Err(Error::DoubleFree(_))));
            let foreign = other.allocate(size).unwrap();
            for address in [live + 256, live + 1, freed + 1, foreign, 0xdead_be00, u64::MAX] {
                assert!(matches!(rig.free(address), Err(Error::InvalidPointer { .. })), "{address:#x}");
            }
            assert!(matches!(rig.size_of(freed), Err(Error::InvalidPointer { .. })));
            assert_eq!(rig.stats(), PoolStats { double_frees: 1, invalid_frees: 6, ..before });
            rig.finish();
        }
    }
}

#[test]
fn an_aligned_address_in_idle_space_is_a_double_free() {
    let rig = Rig::new(Pool::builder());
    let address = rig.allocate(4 * MIB).unwrap();
    rig.free(address).unwrap();
    assert!(matches!(rig.free(address + 512), Err(Error::DoubleFree(_))));
    assert!(matches!(rig.free(address + GIB), Err(Error::InvalidPointer { .. })));
    rig.finish();
}

#[test]
fn delayed_reuse_catches_a_stale_free() {
    for strategy in [Strategy::Pool, Strategy::DriverPool, Strategy::Eager] {
        let rig = Rig::new(Pool::builder().strategy(strategy).delay_reuse(true));
        let stale = rig.allocate(512).unwrap();
        rig.free(stale).unwrap();
        assert!((0..100).all(|_| rig.allocate(512).unwrap() != stale));
        assert!(matches!(rig.free(stale), Err(Error::DoubleFree(_))));
        rig.finish();
    }
}

#[test]
fn a_guarded_block_survives_a_stale_free() {
    let rig = Rig::new(Pool::builder());
    let address = rig.allocate_with(Request::new(512).guarded()).unwrap();
    assert!(matches!(rig.free(address), Err(Error::InvalidPointer { .. })));
    rig.free_guarded(address).unwrap();
    rig.finish();
}

#[test]
fn zero_and_absurd_sizes_change_nothing() {
    for builder in variants() {
        let rig = Rig::new(builder);
        assert_eq!(rig.allocate(0).unwrap(), 0);
        rig.free(0).unwrap();
        for size in [81 * GIB, i64::MAX as u64, u64::MAX] {
            assert_eq!(out_of_memory(rig.allocate(size)).needed_bytes, 0);
        }
        assert_eq!(rig.stats(), PoolStats { out_of_memory_errors: 3, failures: 3, ..PoolStats::default() });
        rig.finish();
    }
}

#[test]
fn copies_stay_inside_their_block() {
    let rig = Rig::new(Pool::builder());
    let address = rig.allocate(10).unwrap();
    assert!(matches!(rig.write(address, 8, b"abc"), Err(Error::InvalidArgument(_))));
    assert!(matches!(rig.fill(address, u64::MAX, 2, 0), Err(Error::InvalidArgument(_))));
    rig.finish();
}

#[test]
fn closing_reports_leaks_once_and_refuses_further_calls() {
    for builder in variants() {
        let (rig, tag) = (Rig::new(builder), Tag::named("weights").unwrap());
        let [address, _] =
            [300, 5 * MIB].map(|size| rig.allocate_with(Request::new(size).tagged(tag)).unwrap());
        rig.allocate(7).unwrap();
        let leaks: Vec<_> = rig.close().iter().map(ToString::to_string).collect();
        assert_eq!(leaks, ["weights 5.00 MiB in 2 blocks", "untagged 7 B in 1 block"]);
        assert!(rig.close().is_empty());
        let calls = [
            rig.allocate(1),
            rig.allocate(0),
            rig.trim(),
            rig.size_of(address),
            rig.free(address).map(|()| 0),
        ];
        assert!(calls.iter().all(|outcome| matches!(outcome, Err(Error::Closed))));
        rig.gpu.assert_nothing_leaked();
    }
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    let pool = || Pool::builder().simulated(GIB);
    for builder in [
        pool().simulated(0),
        pool().limit(2 * MIB - 1),
        pool().limit_share(0.001),
        pool().strategy(Strategy::Eager).limit(0),
        pool().limit_share(1.5),
        pool().initial_share(f64::NAN),
        pool().limit(MIB << 4).initial_size(MIB << 5),
        pool().strategy(Strategy::DriverPool).memory(MemoryKind::Managed),
    ] {
        assert!(matches!(builder.build(), Err(Error::InvalidArgument(_))), "{builder:?}");
    }
    let old_card = Arc::new(SimulatedDevice::new(GIB).without_stream_ordered_allocation());
    assert!(matches!(pool().strategy(Strategy::DriverPool).build_on(old_card), Err(Error::Unsupported(_))));
}

#[test]
fn the_order_of_options_does_not_matter() {
    for builder in [Pool::builder().simulated(GIB).device(1), Pool::builder().device(1).simulated(GIB)] {
        assert_eq!(builder.build().unwrap().device().total_bytes, GIB);
    }
}
