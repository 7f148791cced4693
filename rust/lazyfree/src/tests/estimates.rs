//! A driver whose figure for free memory is lower than what it would grant.

use std::sync::Arc;

use super::{Rig, S1, out_of_memory};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Error, MemoryKind, Pool, PoolBuilder, Request, Strategy};

const HEADROOM: u64 = 64 * MIB;
const NOT_PERMITTED: u32 = 800;

/// Others hold half of its 2 GiB, and it reports none of the rest as free.
fn modest_gpu(paged: bool) -> SimulatedDevice {
    let gpu = SimulatedDevice::new(2 * GIB);
    gpu.let_others_hold(GIB);
    gpu.understate_free_memory(GIB);
    if paged { gpu } else { gpu.without_virtual_memory(false) }
}

fn setups() -> impl Iterator<Item = (bool, PoolBuilder)> {
    let pool = || Pool::builder().headroom(HEADROOM);
    let builders = [
        pool(),
        pool().plain_segments(true),
        pool().strategy(Strategy::DriverPool),
        pool().strategy(Strategy::Eager),
    ];
    builders.into_iter().flat_map(|builder| [(true, builder.clone()), (false, builder)])
}

#[test]
fn the_driver_is_asked_before_a_refusal_and_the_headroom_stays_free() {
    for (paged, builder) in setups() {
        let rig = Rig::on(modest_gpu(paged), builder);
        rig.allocate(GIB / 2).unwrap();
        out_of_memory(rig.allocate(GIB / 2 - HEADROOM + 1));
        assert_eq!(rig.gpu.used_bytes(), GIB / 2);
        rig.allocate(GIB / 2 - HEADROOM).unwrap();
        out_of_memory(rig.allocate(1));
        assert_eq!(rig.gpu.used_bytes(), GIB - HEADROOM);
        rig.finish();
    }
}

#[test]
fn the_initial_size_is_asked_for_too() {
    let initial = |bytes| Pool::builder().headroom(HEADROOM).initial_size(bytes);
    let rig = Rig::on(modest_gpu(true), initial(GIB - HEADROOM));
    assert_eq!(rig.gpu.used_bytes(), GIB - HEADROOM);
    rig.finish();
    assert!(matches!(initial(GIB).build_on(Arc::new(modest_gpu(true))), Err(Error::InvalidArgument(_))));
}

#[test]
fn the_limit_and_the_hosts_figure_are_not_doubted() {
    for (paged, builder) in setups() {
        let rig = Rig::on(modest_gpu(paged), builder.limit(8 * MIB));
        rig.allocate(8 * MIB).unwrap();
        assert_eq!(out_of_memory(rig.allocate(2 * MIB)).needed_bytes, 2 * MIB);
        rig.finish();
    }
    let rig = Rig::on(modest_gpu(true), Pool::builder().memory(MemoryKind::PinnedHost));
    out_of_memory(rig.allocate(MIB));
    assert_eq!(rig.stats().driver_calls, 0);
}

#[test]
fn asking_breaks_no_capture() {
    for (paged, builder) in setups() {
        let rig = Rig::on(modest_gpu(paged), builder);
        let stream = rig.stream(S1, true);
        let scope = rig.begin_capture(&[stream]).unwrap();
        rig.gpu.begin_capture(S1);
        rig.allocate_with(Request::new(8 * MIB).on(stream)).unwrap();
        rig.gpu.end_capture(S1);
        rig.release_capture(&scope);
        rig.finish();
    }
}

#[test]
fn a_failure_at_any_call_leaks_no_trial() {
    for (paged, builder) in setups() {
        for call in 0..16 {
            let rig = Rig::on(modest_gpu(paged), builder.clone());
            rig.gpu.fail_calls(call..call + 1, NOT_PERMITTED);
            drop(rig.allocate(8 * MIB));
            rig.gpu.fail_calls(0..0, NOT_PERMITTED);
            rig.allocate(8 * MIB).unwrap();
            rig.finish();
        }
    }
}
