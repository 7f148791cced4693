//! Tests that need the simulated device's controls, and the contract that both devices keep.

mod bytes;
mod cache;
mod contract;
mod estimates;
mod exclusion;
mod faults;
mod footprint;
mod fragmentation;
mod graph_reuse;
mod graphs;
mod growable;
mod heap;
mod history;
mod idle;
mod lock_free;
mod misuse;
mod neighbours;
mod overflow;
mod poison;
mod pressure;
mod programs;
mod recording;
mod rising;
mod room;
mod scopes;
mod sharing;
mod skipped_events;
mod sleep;
mod stream_order;
mod threads;
mod transfers;
mod waits;
mod warm_parking;
mod warm_paths;

use std::ops::Deref;
use std::sync::Arc;

use crate::device::simulated::SimulatedDevice;
use crate::supply::RECORDED_FREES;
use crate::units::{GIB, GRANULE};
use crate::{Error, MemoryKind, OutOfMemory, Pool, PoolBuilder, Request, Result, Strategy, Stream};

const S1: u64 = 0x1000;
const S2: u64 = 0x2000;

/// A pool, and the simulated device under it.
struct Rig {
    pool: Pool,
    gpu: Arc<SimulatedDevice>,
}

impl Rig {
    fn new(builder: PoolBuilder) -> Self {
        Self::on(SimulatedDevice::new(80 * GIB), builder)
    }

    fn limited(limit: u64) -> Self {
        Self::new(Pool::builder().limit(limit))
    }

    fn on(gpu: SimulatedDevice, builder: PoolBuilder) -> Self {
        let gpu = Arc::new(gpu);
        Self { pool: builder.build_on(gpu.clone()).unwrap(), gpu }
    }

    /// The stream with this handle, registered or raw.
    fn stream(&self, handle: u64, registered: bool) -> Stream {
        if registered { self.pool.register(Stream(handle)).unwrap() } else { Stream(handle) }
    }

    /// So many streams, each with its handle.
    fn streams(&self, count: usize, registered: bool) -> Vec<(u64, Stream)> {
        (1..=count as u64).map(|number| (number << 12, self.stream(number << 12, registered))).collect()
    }

    fn take(&self, size: u64, stream: Stream) -> u64 {
        self.pool.allocate_with(Request::new(size).on(stream)).unwrap()
    }

    /// A growable buffer of this size.
    fn growable(&self, max: u64, size: u64, stream: Stream) -> u64 {
        let address = self.create_growable(Request::new(max).on(stream)).unwrap();
        self.resize(address, size, stream).map(|()| address).unwrap()
    }

    /// Sets every byte of a block, and waits.
    fn paint(&self, address: u64, byte: u8) {
        self.fill(address, 0, self.size_of(address).unwrap(), byte).unwrap();
        self.assert_painted(address, self.size_of(address).unwrap(), byte);
    }

    /// Looks at one of the first `size` bytes in each granule, and at the last.
    fn assert_painted(&self, address: u64, size: u64, byte: u8) {
        for offset in (0..size).step_by(GRANULE as usize).chain(size.checked_sub(1)) {
            let mut found = [!byte];
            self.read(address, offset, &mut found).unwrap();
            assert_eq!(found, [byte], "at {address:#x} + {offset}");
        }
    }

    /// Frees so many small blocks that a registered stream skips events, until somebody needs one.
    fn make_hot(&self, stream: Stream) {
        (0..RECORDED_FREES).for_each(|_| self.free_on(self.take(1, stream), stream).unwrap());
    }

    /// Ends a test: the pool is consistent, and closing it leaves the device as it was found.
    fn finish(self) {
        self.pool.check();
        self.pool.close();
        self.gpu.assert_nothing_leaked();
    }
}

impl Deref for Rig {
    type Target = Pool;

    fn deref(&self) -> &Pool {
        &self.pool
    }
}

/// Every way to set a pool up that changes how it gets or orders memory.
fn variants() -> Vec<PoolBuilder> {
    let pool = Pool::builder;
    vec![
        pool(),
        pool().delay_reuse(true),
        pool().max_idle(8 << 20),
        pool().memory(MemoryKind::PinnedHost),
        pool().memory(MemoryKind::Managed),
        pool().strategy(Strategy::DriverPool),
        pool().strategy(Strategy::Eager),
    ]
}

fn out_of_memory<T: std::fmt::Debug>(result: Result<T>) -> OutOfMemory {
    match result {
        Err(Error::OutOfMemory(report)) => *report,
        other => panic!("expected to be out of memory, got {other:?}"),
    }
}
