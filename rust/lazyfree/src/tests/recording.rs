//! Traces in RMM's log format.

use std::fs;

use super::{Rig, S1};
use crate::units::MIB;
use crate::{Error, Pool, Stream};

#[test]
fn a_trace_has_a_row_for_each_allocation_failure_and_free_and_is_never_overwritten() {
    let path = std::env::temp_dir().join(format!("lazyfree-recording-{}.csv", std::process::id()));
    let builder = Pool::builder().simulated(1 << 30).limit(4 * MIB).record_trace(&path);
    let rig = Rig::new(builder.clone());
    let (first, second) = (rig.allocate(100).unwrap(), rig.take(200, Stream(S1)));
    rig.allocate(8 * MIB).unwrap_err();
    rig.free(second).and(rig.free(first)).unwrap();
    rig.free(first).unwrap_err();
    rig.finish();

    assert!(matches!(builder.build(), Err(Error::InvalidArgument(why)) if why.contains("exists")));
    let text = fs::read_to_string(&path).unwrap();
    fs::remove_file(&path).unwrap();
    assert_eq!(
        text.lines().map(|line| line.splitn(3, ',').last().unwrap()).collect::<Vec<_>>(),
        [
            "Action,Pointer,Size,Stream".to_owned(),
            format!("allocate,{first:#x},100,0x0"),
            format!("allocate,{second:#x},200,0x1000"),
            "allocate failure,0x0,8388608,0x0".to_owned(),
            format!("free,{second:#x},200,0x1000"),
            format!("free,{first:#x},100,0x0"),
        ]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_stops_the_recording_and_not_the_job() {
    let rig = Rig::new(Pool::builder().record_trace("/dev/full"));
    (0..1000).for_each(|_| rig.free(rig.allocate(100).unwrap()).unwrap());
    assert_eq!(rig.stats().frees, 1000);
    rig.finish();
}
