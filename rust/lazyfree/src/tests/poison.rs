//! The `poison` setting.

use super::{Rig, S1, variants};
use crate::{Pool, Request, Stream};

fn contents(rig: &Rig, address: u64) -> [u8; 300] {
    let mut bytes = [0; 300];
    rig.read(address, 0, &mut bytes).unwrap();
    bytes
}

#[test]
fn new_and_reused_blocks_are_poisoned_on_every_kind_of_stream() {
    for builder in variants() {
        let rig = Rig::new(builder.poison(true));
        for stream in [Stream::DEFAULT, rig.stream(S1, true), rig.stream(S1 + 0x100, false)] {
            for _ in 0..3 {
                let reused = rig.try_reuse(Request::new(300).on(stream)).unwrap();
                for address in reused.into_iter().chain([rig.take(300, stream)]) {
                    assert_eq!(contents(&rig, address), [0xFF; 300]);
                    rig.write(address, 0, &[7; 300]).unwrap();
                    rig.free_on(address, stream).unwrap();
                }
            }
        }
        rig.finish();
    }
}

#[test]
fn without_it_a_reused_block_keeps_its_bytes() {
    let rig = Rig::new(Pool::builder());
    let address = rig.allocate(300).unwrap();
    rig.write(address, 0, &[7; 300]).and(rig.free(address)).unwrap();
    assert_eq!(contents(&rig, rig.allocate(300).unwrap()), [7; 300]);
    rig.finish();
}
