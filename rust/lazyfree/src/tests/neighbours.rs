//! Several pools on one device.

use super::{Rig, S1, S2, variants};
use crate::device::Device;
use crate::units::MIB;
use crate::{Pool, PoolBuilder, Strategy, Stream};

const SIZE: u64 = 4 * MIB;

fn beside(rig: &Rig, builder: PoolBuilder) -> Rig {
    Rig { pool: builder.build_on(rig.gpu.clone()).unwrap(), gpu: rig.gpu.clone() }
}

#[test]
fn a_pool_frees_trims_and_closes_without_breaking_the_capture_of_another() {
    for builder in variants() {
        let rig = Rig::new(Pool::builder());
        let other = beside(&rig, builder);
        let blocks = [other.take(SIZE, Stream(S2)), other.take(SIZE, Stream(S2))];
        let scope = rig.begin_capture(&[rig.stream(S1, true)]).unwrap();
        rig.gpu.begin_capture(S1);
        other.free(blocks[0]).unwrap();
        other.trim().unwrap();
        drop(other);
        rig.gpu.end_capture(S1);
        rig.end_capture(&scope);
        assert_eq!(rig.gpu.used_bytes(), 0);
        rig.finish();
    }
}

#[test]
fn a_scope_that_is_open_at_close_does_not_hold_up_the_others() {
    let rig = Rig::new(Pool::builder());
    let other = beside(&rig, Pool::builder());
    let scope = other.begin_capture(&[other.stream(S1, true)]).unwrap();
    other.close();
    other.release_capture(&scope);
    rig.free(rig.take(SIZE, Stream(S2))).unwrap();
    assert_eq!(rig.trim().unwrap(), SIZE);
    rig.finish();
}

#[test]
fn memory_that_the_driver_refused_at_close_goes_back_with_the_next_trim() {
    for builder in variants() {
        let rig = Rig::new(Pool::builder());
        let other = beside(&rig, builder);
        other.allocate(SIZE).unwrap();
        rig.gpu.fail_calls(0..2, 999);
        drop(other);
        assert!(rig.gpu.used_bytes() >= SIZE);
        rig.trim().unwrap();
        assert_eq!(rig.gpu.used_bytes(), 0);
        rig.finish();
    }
}

#[test]
fn the_lowest_release_threshold_holds_and_the_last_pool_restores_the_original() {
    let rig = Rig::new(Pool::builder());
    let threshold = || {
        let bytes = rig.gpu.swap_release_threshold(0).unwrap();
        rig.gpu.swap_release_threshold(bytes).unwrap();
        bytes
    };
    rig.gpu.swap_release_threshold(7).unwrap();
    let capped = beside(&rig, Pool::builder().strategy(Strategy::DriverPool).max_idle(SIZE));
    let plain = beside(&rig, Pool::builder().strategy(Strategy::DriverPool));
    assert_eq!(threshold(), SIZE);
    capped.close();
    assert_eq!(threshold(), u64::MAX);
    plain.close();
    assert_eq!(threshold(), 7);
}
