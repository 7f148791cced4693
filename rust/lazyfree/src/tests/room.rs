//! The size that a pool says it could serve.

use fastrand::Rng;

use super::{Rig, variants};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Pool, Request};

#[test]
fn the_largest_block_is_always_served() {
    let segments = Pool::builder().plain_segments(true);
    for (seed, builder) in variants().into_iter().chain([segments]).enumerate() {
        for builder in [builder.clone().limit(256 * MIB), builder.clone().limit(1536 * MIB), builder] {
            let rig = Rig::on(SimulatedDevice::new(2 * GIB), builder);
            let (streams, mut rng, mut live) = (rig.streams(3, true), Rng::with_seed(seed as u64), [0; 40]);
            for step in 0..300 {
                let (block, stream) = (&mut live[rng.usize(..40)], streams[rng.usize(..3)].1);
                rig.free(*block).unwrap();
                let size = 1 << rng.u32(8..28);
                *block = rig.allocate_with(Request::new(rng.u64(1..size)).on(stream)).unwrap_or(0);
                if step % 10 == 0 {
                    rig.free(rig.take(rig.largest_block().unwrap(), stream)).unwrap();
                }
            }
            rig.finish();
        }
    }
}

#[test]
fn it_leaves_out_the_headroom_and_the_pages_under_live_blocks() {
    let rig = Rig::on(SimulatedDevice::new(GIB), Pool::builder().headroom(24 * MIB));
    rig.gpu.let_others_hold(500 * MIB);
    rig.free(rig.allocate(100 * MIB).unwrap()).unwrap();
    assert_eq!(rig.largest_block().unwrap(), 500 * MIB);
    rig.allocate(1).unwrap();
    assert_eq!(rig.largest_block().unwrap(), 498 * MIB);
}

#[test]
fn a_hole_in_a_segment_counts() {
    let rig = Rig::new(Pool::builder().plain_segments(true).limit(64 * MIB).initial_size(64 * MIB));
    rig.allocate(4 * MIB).unwrap();
    assert_eq!(rig.largest_block().unwrap(), 60 * MIB);
    rig.allocate(60 * MIB).unwrap();
    assert_eq!(rig.largest_block().unwrap(), 0);
}
