//! The tables that are read without a lock. `./dev check-unsafe` runs this file under Miri.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use super::{Rig, S1, S2};
use crate::units::MIB;
use crate::{Error, Request, Stream};

/// It passes through the directory, the hints, the slots and the peak.
#[test]
fn a_pool_is_used_by_three_threads_and_closed_under_them() {
    let rig = Rig::limited(8 * MIB);
    let (streams, handed_over) =
        ([Stream::DEFAULT, rig.stream(S1, true), rig.stream(S2, false)], AtomicU64::new(0));
    let churn = |stream| {
        (0..12).try_for_each(|step| {
            let address = rig.allocate_with(Request::new(256).on(stream))?;
            // A free that names no stream finds another thread's arena through the directory.
            rig.free(if step == 9 { handed_over.swap(address, SeqCst) } else { address })
        })
    };
    thread::scope(|scope| {
        let [first, others @ ..] = streams.map(|stream| scope.spawn(move || churn(stream)));
        first.join().unwrap().unwrap();
        assert!(rig.stats().allocations >= 12);
        rig.close();
        others.into_iter().for_each(|it| assert!(matches!(it.join().unwrap(), Ok(()) | Err(Error::Closed))));
    });
    rig.gpu.assert_nothing_leaked();
}
