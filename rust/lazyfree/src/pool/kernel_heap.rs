//! The host's side of a kernel heap. The comment at the top of `lazyfree.cuh` defines the layout.

use super::{Pool, Request};
use crate::units::Bytes;
use crate::{Error, Result, Tag};

const TAG: &str = "kernel heap";

const MAGIC: u64 = 0x4C5A_4652_4850_0001;
const SMALLEST: u64 = 64 << 10;
const LARGEST: u64 = 512 << 30;
/// The bookkeeping takes this much, and one byte for every `BYTES_PER_RECORD_BYTE` of the heap.
const FIXED_BYTES: u64 = 8192;
const BYTES_PER_RECORD_BYTE: u64 = 64;
const COUNTERS_OFFSET: u64 = 256;
const COUNTER_ROWS: usize = 32;
const COUNTER_COLUMNS: usize = 8;

/// The counters that kernels keep in a [`KernelHeap`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelHeapStats {
    /// Bytes in live blocks, as rounded up to their size classes.
    pub live_bytes: u64,
    /// Calls of `malloc` that gave a block.
    pub allocations: u64,
    /// Calls of `free` that took one back.
    pub frees: u64,
    /// Calls of `malloc` that found no room.
    pub failed_allocations: u64,
    /// Frees ignored as double frees.
    pub double_frees: u64,
    /// Frees ignored as invalid.
    pub invalid_frees: u64,
}

/// One block of a pool, from which kernels allocate with `lazyfree.cuh`.
///
/// Dropping this value does not free the block. It stays allocated until the heap or the pool is closed.
#[must_use = "the memory stays allocated until the heap is closed"]
pub struct KernelHeap<'a> {
    pool: &'a Pool,
    address: u64,
    bytes: u64,
}

impl<'a> KernelHeap<'a> {
    /// Creates a heap of 64 KiB to 512 GiB in a pool. Kernels on any stream can use it at once.
    pub fn create(pool: &'a Pool, bytes: u64) -> Result<Self> {
        let request = Request::new(bytes).tagged(Self::tag_for(bytes)?).guarded();
        let heap = Self { pool, address: pool.allocate_with(request)?, bytes };
        // If the free fails too, the first error is the one that explains it.
        heap.prepare().inspect_err(|_| drop(pool.free_guarded(heap.address)))?;
        Ok(heap)
    }

    /// Finds the open heap that has this handle.
    pub fn at(pool: &'a Pool, handle: u64) -> Result<Self> {
        let record = match pool.supply.find_live(&pool.arenas, handle) {
            Err(Error::InvalidPointer { .. }) => None,
            found => Some(found.map(|(_, block)| block.record)?),
        };
        let record =
            record.filter(|record| record.tag.name() == TAG).ok_or_else(|| Error::InvalidPointer {
                address: handle,
                reason: "it is not an open kernel heap of this pool".to_owned(),
            })?;
        Ok(Self { pool, address: handle, bytes: record.size })
    }

    /// The value of a kernel's `lazyfree::Heap` argument.
    pub fn handle(&self) -> u64 {
        self.address
    }

    /// Waits for the kernels queued on every stream, and reads the counters.
    pub fn stats(&self) -> Result<KernelHeapStats> {
        self.follow_kernels()?;
        let mut words = [[0; size_of::<u64>()]; COUNTER_ROWS * COUNTER_COLUMNS];
        self.pool.read(self.address, COUNTERS_OFFSET, words.as_flattened_mut())?;
        // A block may be counted in on one row and out on another, so a row alone can be negative.
        let [allocations, frees, failed_allocations, double_frees, invalid_frees, live_bytes] =
            std::array::from_fn(|column| {
                let rows = words.chunks(COUNTER_COLUMNS).map(|row| u64::from_le_bytes(row[column]));
                rows.fold(0, u64::wrapping_add)
            });
        Ok(KernelHeapStats {
            live_bytes,
            allocations,
            frees,
            failed_allocations,
            double_frees,
            invalid_frees,
        })
    }

    /// Waits for the kernels queued on every stream, and returns the heap to the pool.
    /// After a failure the heap is still open.
    pub fn close(self) -> Result<()> {
        self.follow_kernels()?;
        self.pool.free_guarded(self.address)
    }
}

/// The steps of `create` and `close`, for a language binding that allocates and frees the guarded
/// block itself, on the default stream.
#[doc(hidden)]
impl KernelHeap<'_> {
    /// Checks a heap's size, and gives the tag that marks its block.
    pub fn tag_for(bytes: u64) -> Result<Tag> {
        if (SMALLEST..=LARGEST).contains(&bytes) {
            return Tag::named(TAG);
        }
        let (smallest, largest) = (Bytes(SMALLEST), Bytes(LARGEST));
        Err(Error::InvalidArgument(format!("a kernel heap has {smallest} to {largest}, not {bytes} bytes")))
    }

    /// Makes the block an empty heap. The write waits, which is what lets any stream use it afterwards.
    pub fn prepare(&self) -> Result<()> {
        self.pool.fill(self.address, 0, FIXED_BYTES + self.bytes / BYTES_PER_RECORD_BYTE, 0)?;
        self.pool.write(self.address, 0, [MAGIC, self.bytes].map(u64::to_le_bytes).as_flattened())
    }

    /// Waits for the whole device: the pool cannot know which streams were given the handle.
    pub fn follow_kernels(&self) -> Result<()> {
        self.pool.arenas.require_open()?;
        Ok(self.pool.arenas.order().device().synchronize()?)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::device::LEGACY;
    use crate::device::simulated::SimulatedDevice;
    use crate::units::MIB;
    use crate::{MemoryKind, PoolBuilder, Strategy, Stream};

    const BYTES: u64 = 4 * MIB;
    const S1: u64 = 0x1000;
    const S2: u64 = 0x2000;

    fn rig(builder: &PoolBuilder) -> (Pool, Arc<SimulatedDevice>) {
        let gpu = Arc::new(SimulatedDevice::new(1024 * MIB));
        (builder.build_on(gpu.clone()).unwrap(), gpu)
    }

    #[test]
    fn reuse_follows_kernels_on_streams_that_the_pool_never_saw() {
        // With room for one heap only, the next block must take its memory.
        let tight = || Pool::builder().limit(BYTES);
        let strategies =
            [Strategy::Pool, Strategy::DriverPool, Strategy::Eager].map(|it| tight().strategy(it));
        for builder in strategies.into_iter().chain([tight().memory(MemoryKind::PinnedHost)]) {
            for next_stream in [LEGACY, S2] {
                let (pool, gpu) = rig(&builder);
                let heap = KernelHeap::create(&pool, BYTES).unwrap();
                gpu.launch(S1, heap.handle(), BYTES, 1);
                heap.close().unwrap();
                let next = pool.allocate_with(Request::new(BYTES).on(Stream(next_stream))).unwrap();
                gpu.launch(next_stream, next, BYTES, 2);
                pool.close();
                gpu.assert_nothing_leaked();
            }
        }
    }

    #[test]
    fn a_new_heap_is_clear_of_the_work_on_its_memory() {
        let (pool, gpu) = rig(&Pool::builder().limit(BYTES));
        let earlier = pool.allocate_with(Request::new(BYTES).on(Stream(S1))).unwrap();
        gpu.launch(S1, earlier, BYTES, 1);
        pool.free_on(earlier, Stream(S1)).unwrap();
        gpu.launch(S2, KernelHeap::create(&pool, BYTES).unwrap().handle(), BYTES, 2);
        assert_eq!(gpu.pending_work(), 1);
    }

    #[test]
    fn counters_are_summed_over_rows_once_kernels_have_finished() {
        let (pool, gpu) = rig(&Pool::builder());
        let heap = KernelHeap::create(&pool, BYTES).unwrap();
        assert_eq!(heap.stats().unwrap(), KernelHeapStats::default());
        for (offset, row) in [(256, [9i64, 1, 2, 3, 4, -32]), (256 + 31 * 64, [1, 6, 0, 0, 0, 80])] {
            pool.write(heap.handle(), offset, row.map(i64::to_le_bytes).as_flattened()).unwrap();
        }
        gpu.launch(S1, heap.handle(), BYTES, 1);
        let it = heap.stats().unwrap();
        assert_eq!((it.allocations, it.frees, it.live_bytes), (10, 7, 48));
        assert_eq!((it.failed_allocations, it.double_frees, it.invalid_frees), (2, 3, 4));
        assert_eq!(gpu.pending_work(), 0);
    }

    #[test]
    fn a_capture_is_never_broken() {
        let (pool, gpu) = rig(&Pool::builder());
        let handle = KernelHeap::create(&pool, BYTES).unwrap().handle();
        let heap = || KernelHeap::at(&pool, handle).unwrap();
        let scope = pool.begin_capture(&[pool.register(Stream(S1)).unwrap()]).unwrap();
        gpu.begin_capture(S1);
        KernelHeap::create(&pool, BYTES).unwrap().close().unwrap();
        assert_eq!(heap().stats().unwrap(), KernelHeapStats::default());
        heap().close().unwrap();
        gpu.end_capture(S1);
        pool.end_capture(&scope);
        gpu.assert_no_violation();
    }

    #[test]
    fn a_failed_driver_call_leaves_no_block_behind() {
        let succeeds_despite = |call| {
            let (pool, gpu) = rig(&Pool::builder());
            gpu.fail_calls(call..call + 1, 999);
            let created = KernelHeap::create(&pool, BYTES).is_ok();
            assert_eq!(pool.stats().live_bytes, if created { BYTES } else { 0 });
            created
        };
        let outcomes: Vec<_> = (0..32).map(succeeds_despite).collect();
        assert_eq!((outcomes.first(), outcomes.last()), (Some(&false), Some(&true)));
    }
}
