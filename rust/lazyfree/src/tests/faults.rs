//! A driver that fails. `programs` fails each call of a random program in turn; these cover the rest.

use std::sync::Arc;

use super::{Rig, S1, variants};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Error, Pool, Stream};

const ILLEGAL_ADDRESS: u32 = 700;

#[test]
fn after_a_kernel_fault_growth_is_fatal_while_free_and_close_return() {
    for builder in variants() {
        let rig = Rig::new(builder);
        let (plain, raw) = (rig.allocate(MIB).unwrap(), rig.take(MIB, Stream(S1)));
        rig.gpu.fail_calls(0..u64::MAX, ILLEGAL_ADDRESS);
        let calls = rig.gpu.calls();
        assert!(matches!(rig.allocate(GIB), Err(Error::Driver(error)) if error.is_fatal()));
        assert_eq!(rig.gpu.calls(), calls + 1, "no retry");
        rig.free(plain).and(rig.free_on(raw, Stream(S1))).unwrap();
        assert!(rig.close().is_empty());
    }
}

#[test]
fn a_code_newer_than_the_bindings_is_reported_by_number() {
    let rig = Rig::new(Pool::builder());
    rig.gpu.fail_calls(0..1, 12345);
    assert!(rig.allocate(MIB).unwrap_err().to_string().contains("(12345)"));
    rig.finish();
}

#[test]
fn building_and_closing_leak_nothing_whichever_call_fails() {
    for builder in variants() {
        for call in 0.. {
            let gpu = Arc::new(SimulatedDevice::new(GIB));
            gpu.fail_calls(call..call + 1, 999);
            if let Ok(pool) = builder.clone().initial_size(6 * MIB).build_on(gpu.clone()) {
                pool.allocate(8 * MIB).ok();
            }
            gpu.assert_nothing_leaked();
            if gpu.calls() <= call {
                break;
            }
        }
    }
}
