//! Handing the GPU to others, and taking it back.

use super::{Rig, S1, out_of_memory};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Error, Pool, Stream};

/// Blocks of each kind, whose bytes are their places in the list, among idle memory.
fn furnish(rig: &Rig) -> Vec<u64> {
    let mut blocks = [100, 5 * MIB, 64 * MIB, 20 * MIB].map(|size| rig.allocate(size).unwrap()).to_vec();
    rig.free(blocks.remove(2)).unwrap();
    blocks.push(rig.growable(GIB, 7 * MIB, Stream::DEFAULT));
    (0..).zip(&blocks).for_each(|(byte, &block)| rig.paint(block, byte));
    blocks
}

fn assert_whole(rig: &Rig, blocks: &[u64]) {
    (0..).zip(blocks).for_each(|(byte, &block)| rig.assert_painted(block, rig.size_of(block).unwrap(), byte));
    rig.check();
    rig.gpu.assert_no_violation();
}

#[test]
fn blocks_keep_their_addresses_and_bytes_while_the_device_is_empty() {
    let plain = [Pool::builder(), Pool::builder().peer_access(true)].map(|builder| (builder, 64 * MIB));
    for (builder, most_idle) in plain.into_iter().chain([(Pool::builder().initial_size(GIB), 256 * MIB)]) {
        let rig = Rig::new(builder);
        let (mut blocks, live) = (furnish(&rig), rig.stats().live_bytes);
        rig.gpu.launch(S1, blocks[1], 5 * MIB, 1);
        rig.sleep().and_then(|()| rig.sleep()).unwrap();
        let stats = rig.stats();
        assert_eq!((rig.gpu.used_bytes(), rig.gpu.pending_work(), stats.reserved_bytes), (0, 0, 0));
        assert_eq!((stats.host_bytes, stats.live_bytes), (rig.gpu.host_bytes(), live));
        assert!(rig.is_asleep() && stats.host_bytes < live + most_idle, "{stats:?}");
        assert_whole(&rig, &blocks);

        rig.gpu.let_others_hold(80 * GIB);
        blocks.push(rig.allocate(200 * MIB).unwrap());
        rig.resize(blocks[3], 30 * MIB, Stream::DEFAULT).unwrap();
        [3, 4].into_iter().for_each(|place| rig.paint(blocks[place], place as u8));
        assert_eq!(rig.gpu.used_bytes(), 0);

        rig.gpu.let_others_hold(0);
        rig.wake().and_then(|()| rig.wake()).unwrap();
        assert_eq!((rig.gpu.host_bytes(), rig.stats().host_bytes, rig.is_asleep()), (0, 0, false));
        assert_eq!(rig.stats().reserved_bytes, rig.gpu.used_bytes());
        assert_whole(&rig, &blocks);
        rig.sleep().unwrap();
        rig.finish();
    }
}

#[test]
fn a_page_that_has_moved_under_pending_work_leaves_the_device_too() {
    let rig = Rig::limited(64 * MIB);
    let blocks = [(); 8].map(|()| rig.allocate(8 * MIB).unwrap());
    for &block in blocks.iter().step_by(2) {
        rig.gpu.launch(0, block, 8 * MIB, block);
        rig.free(block).unwrap();
    }
    rig.allocate(32 * MIB).unwrap();
    rig.sleep().unwrap();
    assert_eq!((rig.stats().remaps, rig.gpu.used_bytes()), (1, 0));
    rig.finish();
}

#[test]
fn a_sleeping_pool_keeps_its_limit_so_that_it_can_wake() {
    let rig = Rig::limited(64 * MIB);
    rig.allocate(40 * MIB).unwrap();
    rig.sleep().unwrap();
    assert_eq!(rig.largest_block().unwrap(), 24 * MIB);
    out_of_memory(rig.allocate(40 * MIB));
    rig.allocate(24 * MIB).and_then(|_| rig.wake()).unwrap();
    assert_eq!(rig.stats().reserved_bytes, 64 * MIB);
    rig.finish();
}

#[test]
fn a_lack_of_room_on_either_side_moves_nothing() {
    let rig = Rig::new(Pool::builder());
    let blocks = furnish(&rig);
    rig.gpu.limit_host(32 * MIB);
    assert!(out_of_memory(rig.sleep()).to_string().starts_with("out of host memory: sleeping takes"));
    assert_eq!((rig.is_asleep(), rig.gpu.host_bytes()), (false, 0));
    assert_whole(&rig, &blocks);

    rig.gpu.limit_host(GIB);
    rig.sleep().unwrap();
    out_of_memory(rig.allocate(GIB - 64 * MIB));
    rig.gpu.let_others_hold(80 * GIB - 270 * MIB);
    assert!(out_of_memory(rig.wake()).to_string().starts_with("out of GPU memory: waking takes"));
    assert_eq!((rig.is_asleep(), rig.gpu.used_bytes(), rig.stats().failures), (true, 0, 1));
    assert_whole(&rig, &blocks);
    rig.gpu.let_others_hold(0);
    rig.wake().unwrap();
    assert_whole(&rig, &blocks);
    rig.finish();
}

#[test]
fn however_many_calls_fail_in_a_row_the_next_attempt_finds_every_byte() {
    for (failures, is_waking) in [1, 2, 3, 4].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for call in 0.. {
            let rig = Rig::on(SimulatedDevice::new(GIB), Pool::builder());
            let blocks = [100, 3 * MIB].map(|size| rig.allocate(size).unwrap());
            (0..).zip(blocks).for_each(|(byte, block)| rig.paint(block, byte));
            is_waking.then(|| rig.sleep().unwrap());
            let first = rig.gpu.calls();
            rig.gpu.fail_calls(call..call + failures, 999);
            let _ = if is_waking { rig.wake() } else { rig.sleep() };
            let was_reached = rig.gpu.calls() > first + call;
            rig.gpu.fail_calls(0..0, 0);
            (failures == 1).then(|| assert_whole(&rig, &blocks));
            rig.wake().unwrap();
            assert_whole(&rig, &blocks);
            assert_eq!(rig.stats().host_bytes, 0);
            rig.finish();
            if !was_reached {
                break;
            }
        }
    }
}

#[test]
fn the_pools_own_copies_and_growth_wait_for_the_swap() {
    let rig = Rig::new(Pool::builder());
    let block = rig.allocate(MIB).unwrap();
    rig.paint(block, 9);
    std::thread::scope(|scope| {
        let stall = rig.gpu.stall("create_host_page");
        scope.spawn(|| rig.sleep().unwrap());
        stall.reached();
        let reader = scope.spawn(|| (rig.assert_painted(block, MIB, 9), rig.is_asleep()).1);
        let grower = scope.spawn(|| rig.allocate(64 * MIB).unwrap());
        assert_eq!(rig.stats().live_bytes, MIB);
        drop(stall);
        assert!(reader.join().unwrap() && rig.gpu.is_on_host(grower.join().unwrap()));
    });
    rig.finish();
}

#[test]
fn it_breaks_no_capture() {
    let rig = Rig::new(Pool::builder());
    let blocks = furnish(&rig);
    rig.gpu.set_blocking(S1);
    rig.gpu.begin_capture(S1);
    assert!(matches!(rig.sleep(), Err(Error::InvalidState(why)) if why.contains("capture")));
    rig.gpu.end_capture(S1);
    assert_whole(&rig, &blocks);
    rig.finish();
}
