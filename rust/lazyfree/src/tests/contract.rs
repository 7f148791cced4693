//! What holds on every device. The CUDA half runs with `--include-ignored` on a machine with a GPU.

use std::sync::Arc;

use fastrand::Rng;

use super::{out_of_memory, variants};
use crate::device::cuda::CudaDevice;
use crate::device::simulated::SimulatedDevice;
use crate::device::{Device, LEGACY};
use crate::order::{Fences, Order, StreamRef};
use crate::units::{GIB, GRANULE, MIB};
use crate::{Error, MemoryKind, Pool, Request, Stream};

macro_rules! on_both_devices {
    ($($test:ident),* $(,)?) => {
        mod simulated {
            $(#[test] fn $test() {
                super::$test(super::Arc::new(super::SimulatedDevice::new(80 * super::GIB)));
            })*
        }
        mod cuda {
            $(#[test] #[ignore = "needs a GPU"] fn $test() {
                super::$test(super::Arc::new(super::CudaDevice::open(0).unwrap()));
            })*
        }
    };
}

on_both_devices! {
    a_page_keeps_its_bytes_at_a_second_address,
    an_impossible_allocation_is_out_of_memory,
    fences_finish_and_streams_have_ids,
    live_data_survives_growth_remap_and_trim,
    live_data_survives_random_churn_in_every_variant,
    live_data_survives_resizing_overflow_and_sleep,
    trim_returns_memory_to_the_device,
    the_device_can_be_filled_up_to_the_headroom,
}

fn a_page_keeps_its_bytes_at_a_second_address(device: Arc<dyn Device>) {
    let (first, page) =
        (device.reserve_addresses(2 * GRANULE).unwrap(), device.create_page(GRANULE).unwrap());
    for address in [first, first + GRANULE] {
        device.map(address, GRANULE, page).unwrap();
        device.grant_access(address, GRANULE).unwrap();
    }
    device.write(first + 5, b"lazy", LEGACY).unwrap();
    device.unmap(first, GRANULE).unwrap();
    let mut bytes = [0; 4];
    device.read(first + GRANULE + 5, &mut bytes, LEGACY).unwrap();
    assert_eq!(&bytes, b"lazy");
    device.unmap(first + GRANULE, GRANULE).unwrap();
    device.release_page(page).unwrap();
    device.free_addresses(first, 2 * GRANULE).unwrap();
}

fn an_impossible_allocation_is_out_of_memory(device: Arc<dyn Device>) {
    let error = device.allocate(MemoryKind::Device, 2 * device.info().total_bytes).unwrap_err();
    assert!(error.is_out_of_memory() && !error.is_fatal());
    assert_eq!(error.name, "CUDA_ERROR_OUT_OF_MEMORY");
}

fn fences_finish_and_streams_have_ids(device: Arc<dyn Device>) {
    let order = Order::new(Default::default(), Arc::clone(&device), false);
    let stream_ref =
        StreamRef { id: device.stream_id(Stream::PER_THREAD.0).unwrap(), handle: Stream::PER_THREAD.0 };
    let moved_up = order.after(StreamRef::LEGACY, order.after(StreamRef::LEGACY, None).ok()).unwrap();
    for fences in [moved_up, order.try_after(stream_ref, None).unwrap().unwrap()].map(Fences::from) {
        assert!(order.wait_on_stream(&fences, stream_ref).unwrap());
        order.wait_on_host(&fences).unwrap();
        assert!(fences.are_done().unwrap());
    }
    assert!(device.is_finished(stream_ref.handle).unwrap());
    assert!(!device.was_reset() && device.prepare_tick().is_ok());
    let id = || device.stream_id(Stream::PER_THREAD.0).unwrap();
    let (mine, theirs) = (id(), std::thread::scope(|scope| scope.spawn(id).join().unwrap()));
    assert!(mine == id() && mine != theirs);
}

/// A live block that holds a pattern derived from its seed.
struct Stamped {
    address: u64,
    size: u64,
    seed: u64,
}

impl Stamped {
    fn pattern(&self) -> Vec<u8> {
        let mut tile = [0; 4099];
        Rng::with_seed(self.seed).fill(&mut tile);
        let mut bytes = tile.repeat(self.size as usize / tile.len() + 1);
        bytes.truncate(self.size as usize);
        bytes
    }

    fn new(pool: &Pool, address: u64, size: u64, seed: u64) -> Self {
        assert_eq!((address % 256, pool.size_of(address).unwrap()), (0, size));
        let block = Self { address, size, seed };
        pool.write(address, 0, &block.pattern()).unwrap();
        block
    }

    fn verify(&self, pool: &Pool) {
        let mut bytes = vec![0; self.size as usize];
        pool.read(self.address, 0, &mut bytes).unwrap();
        assert!(bytes == self.pattern(), "the block at {:#x} changed", self.address);
    }
}

fn live_data_survives_growth_remap_and_trim(device: Arc<dyn Device>) {
    let pool = Pool::builder().limit(128 * MIB).build_on(device).unwrap();
    let stamp = |size, seed| Stamped::new(&pool, pool.allocate(size).unwrap(), size, seed);
    let (mut kept, freed): (Vec<_>, Vec<_>) =
        (0..16).map(|seed| stamp(8 * MIB, seed)).partition(|it| it.seed % 2 == 1);
    freed.iter().for_each(|block| pool.free(block.address).unwrap());
    kept.iter().for_each(|block| block.verify(&pool));

    kept.push(stamp(48 * MIB, 99));
    assert_eq!((pool.stats().remaps, pool.stats().reserved_bytes), (1, 128 * MIB));
    kept.iter().for_each(|block| block.verify(&pool));

    assert_eq!(pool.trim().unwrap(), 16 * MIB);
    kept.iter().for_each(|block| block.verify(&pool));
    pool.check();
}

fn live_data_survives_random_churn_in_every_variant(device: Arc<dyn Device>) {
    for builder in variants() {
        let pool = builder.limit(48 * MIB).build_on(device.clone()).unwrap();
        let (mut rng, mut live) = (Rng::with_seed(7), Vec::<Stamped>::new());
        for step in 0..300 {
            let bits = rng.u32(18..24);
            let size = rng.u64(1..1 << bits);
            let stream = if rng.bool() { Stream::DEFAULT } else { Stream::PER_THREAD };
            match pool.allocate_with(Request::new(size).on(stream)) {
                Ok(address) => live.push(Stamped::new(&pool, address, size, step)),
                Err(Error::OutOfMemory(_)) => assert!(!live.is_empty()),
                Err(other) => panic!("{other}"),
            }
            while live.len() > rng.usize(12..40) {
                let block = live.swap_remove(rng.usize(..live.len()));
                block.verify(&pool);
                pool.free(block.address).unwrap();
            }
            if step % 50 == 49 {
                pool.trim().unwrap();
            }
            pool.check();
        }
        live.iter().for_each(|block| block.verify(&pool));
        assert_eq!(pool.close().iter().map(|holder| holder.blocks).sum::<u64>(), live.len() as u64);
    }
}

fn live_data_survives_resizing_overflow_and_sleep(device: Arc<dyn Device>) {
    let pool = Pool::builder().limit(16 * MIB).overflow(16 * MIB).build_on(device).unwrap();
    let first = Stamped::new(&pool, pool.allocate(8 * MIB).unwrap(), 8 * MIB, 1);
    let buffer = pool.create_growable(Request::new(GIB)).unwrap();
    pool.resize(buffer, 11 * MIB, Stream::DEFAULT).unwrap();
    let on_host = Stamped::new(&pool, pool.allocate(3 * MIB).unwrap(), 3 * MIB, 2);
    let blocks = [first, on_host, Stamped::new(&pool, buffer, 11 * MIB, 3)];
    for (change, host_bytes) in [(Pool::sleep as fn(&Pool) -> _, 24 * MIB), (Pool::wake, 8 * MIB)] {
        change(&pool).unwrap();
        assert_eq!(pool.stats().host_bytes, host_bytes);
        blocks.iter().for_each(|block| block.verify(&pool));
    }
    pool.check();
}

fn trim_returns_memory_to_the_device(device: Arc<dyn Device>) {
    let pool = Pool::builder().build_on(device).unwrap();
    let address = pool.allocate(GIB).unwrap();
    pool.fill(address, 0, GIB, 7).unwrap();
    let free_while_held = pool.device_free_bytes().unwrap();
    pool.free(address).unwrap();
    assert_eq!(pool.trim().unwrap(), GIB);
    assert!(pool.device_free_bytes().unwrap() >= free_while_held + GIB);
}

fn the_device_can_be_filled_up_to_the_headroom(device: Arc<dyn Device>) {
    let pool = Pool::builder().build_on(device.clone()).unwrap();
    for size in [4 * GIB, 64 * MIB] {
        while pool.allocate(size).is_ok() {}
    }
    let report = out_of_memory(pool.allocate(64 * MIB));
    assert!((128 * MIB..=384 * MIB).contains(&report.device_free_bytes), "{report}");
    device.free(MemoryKind::Device, device.allocate(MemoryKind::Device, 64 * MIB).unwrap()).unwrap();
}
