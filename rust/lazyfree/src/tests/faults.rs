//! A driver that fails. `programs` fails each call of a random program in turn; these cover the rest.

use std::sync::Arc;

use super::{Rig, S1, variants};
use crate::device::simulated::SimulatedDevice;
use crate::transfer::{Direction, Staging};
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

#[test]
fn after_a_reset_a_pool_hands_out_only_memory_that_is_there_and_closes_cleanly() {
    for builder in variants() {
        for gpu in [SimulatedDevice::new(GIB), SimulatedDevice::new(GIB).without_virtual_memory(false)] {
            let rig = Rig::on(gpu, builder.clone());
            let streams = [Stream::DEFAULT, rig.stream(S1, true), Stream(S1 + 0x100)];
            let kept = streams.map(|stream| rig.take(MIB, stream));
            streams.into_iter().for_each(|stream| rig.free_on(rig.take(MIB, stream), stream).unwrap());
            rig.gpu.reset();
            for (stream, size) in streams.into_iter().flat_map(|stream| [(stream, MIB), (stream, 64 * MIB)]) {
                match rig.allocate_with(crate::Request::new(size).on(stream)) {
                    Ok(address) => rig.gpu.touch_from_host(address, size, 1),
                    Err(error) => assert!(error.to_string().contains("was reset"), "{error}"),
                }
            }
            // Nothing may touch host memory that the reset has freed: not a view, and not staging.
            for address in kept {
                let mut host = |_, _| panic!("a piece was lent");
                let place = rig.transfers().place(address, 0);
                let copied = place.exchange(&Staging::default(), MIB, Direction::ToDevice, 1, &mut host);
                for outcome in [rig.transfers().view(address, 0, MIB).map(drop), copied] {
                    assert!(outcome.unwrap_err().to_string().contains("was reset"));
                }
            }
            kept.into_iter().zip(streams).for_each(|(address, stream)| rig.free_on(address, stream).unwrap());
            rig.unregister(streams[1]).unwrap();
            rig.close();
            rig.gpu.assert_nothing_leaked();
        }
    }
}

#[test]
fn reuse_follows_a_fill_whichever_of_its_calls_failed() {
    for call in 0..5 {
        let rig = Rig::new(Pool::builder());
        let address = rig.take(MIB, Stream(S1));
        rig.gpu.fail_calls(call..call + 1, 999);
        assert_eq!(rig.fill(address, 0, MIB, 1).is_err(), call < 4);
        rig.free_on(address, Stream(S1)).unwrap();
        rig.gpu.launch(S1, rig.take(MIB, Stream(S1)), MIB, 2);
        rig.finish();
    }
}
