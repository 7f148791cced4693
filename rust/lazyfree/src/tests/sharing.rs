//! The options for memory that leaves its device. `tests/c/sharing.c` has what the driver is told.

use std::sync::Arc;

use super::{Rig, S1, S2};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Error, MemoryKind, Pool, Strategy, Stream};

#[test]
fn plain_segments_are_exchanged_where_pages_would_move() {
    for plain in [false, true] {
        let rig = Rig::new(Pool::builder().limit(24 * MIB).plain_segments(plain));
        let blocks = [(); 3].map(|()| rig.allocate(8 * MIB).unwrap());
        rig.free(blocks[0]).and(rig.free(blocks[2])).unwrap();
        rig.allocate(16 * MIB).unwrap();
        assert_eq!(rig.stats().remaps == 0, plain);
        rig.finish();
    }
}

#[test]
fn pages_that_peers_reach_are_exchanged_one_by_one_after_the_work_on_them() {
    let rig = Rig::new(Pool::builder().limit(32 * MIB).initial_size(32 * MIB).peer_access(true));
    let blocks = [(); 8].map(|()| rig.take(4 * MIB, Stream(S1)));
    for &block in blocks.iter().step_by(2) {
        rig.gpu.launch(S1, block, 4 * MIB, 1);
        rig.free_on(block, Stream(S1)).unwrap();
    }
    rig.take(8 * MIB, Stream(S2));
    assert_eq!((rig.stats().remaps, rig.stats().reserved_bytes), (0, 32 * MIB));
    rig.take(8 * MIB, Stream(S2));
    rig.finish();
}

#[test]
fn peer_access_is_refused_where_it_would_grant_nothing() {
    let pool = || Pool::builder().simulated(GIB).peer_access(true);
    pool().build().unwrap();
    for builder in
        [pool().plain_segments(true), pool().strategy(Strategy::Eager), pool().memory(MemoryKind::Managed)]
    {
        assert!(matches!(builder.build(), Err(Error::InvalidArgument(why)) if why.contains("peer access")));
    }
    let outcome = pool().build_on(Arc::new(SimulatedDevice::new(GIB).without_virtual_memory(false)));
    assert!(matches!(outcome, Err(Error::Unsupported(why)) if why.contains("cudaDeviceEnablePeerAccess")));
}
