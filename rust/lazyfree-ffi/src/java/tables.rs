//! The numbers that cross to Java. This is the one place that knows their order: `Figures.java` asks for a
//! table's names, and reads by them.

use jni::Env;
use jni::objects::JLongArray;
use jni::sys::jlong;
use lazyfree::{Block, CacheStats, DeviceInfo, Holder, KernelHeapStats, OutOfMemory, PoolEvent, PoolStats};

pub trait Row {
    fn numbers(&self) -> impl IntoIterator<Item = u64>;
}

macro_rules! tables {
    ($($table:literal = |$it:ident: $type:ty| { $($name:ident: $value:expr,)* })*) => {
        $(impl Row for $type {
            fn numbers(&self) -> impl IntoIterator<Item = u64> {
                let $it = self;
                [$($value),*]
            }
        })*

        pub fn names(table: &str) -> Option<&'static [&'static str]> {
            match table {
                $($table => Some(&[$(stringify!($name)),*]),)*
                _ => None,
            }
        }
    };
}

tables! {
    "PoolStats" = |it: PoolStats| {
        liveBytes: it.live_bytes,
        reservedBytes: it.reserved_bytes,
        peakLiveBytes: it.peak_live_bytes,
        peakReservedBytes: it.peak_reserved_bytes,
        hostBytes: it.host_bytes,
        peakHostBytes: it.peak_host_bytes,
        allocations: it.allocations,
        frees: it.frees,
        reuses: it.reuses,
        driverCalls: it.driver_calls,
        remaps: it.remaps,
        outOfMemoryErrors: it.out_of_memory_errors,
        failures: it.failures,
        doubleFrees: it.double_frees,
        invalidFrees: it.invalid_frees,
    }
    "PoolEvent" = |it: PoolEvent| {
        grownBytes: it.grown_bytes,
        remappedBytes: it.remapped_bytes,
        reservedBytes: it.reserved_bytes,
        nanos: it.duration.as_nanos() as u64,
    }
    "OutOfMemory" = |it: OutOfMemory| {
        requestedBytes: it.requested_bytes,
        neededBytes: it.needed_bytes,
        liveBytes: it.live_bytes,
        idleBytes: it.idle_bytes,
        limitBytes: it.limit_bytes.unwrap_or(jlong::MAX as u64),
        deviceFreeBytes: it.device_free_bytes,
    }
    "TagUsage" = |it: Holder| {
        tag: it.tag.to_bits().into(),
        bytes: it.bytes,
        blocks: it.blocks,
    }
    "GpuInfo" = |it: DeviceInfo| {
        ordinal: it.ordinal.into(),
        uuidHigh: (u128::from_be_bytes(it.uuid) >> 64) as u64,
        uuidLow: u128::from_be_bytes(it.uuid) as u64,
        totalBytes: it.total_bytes,
        driverVersion: it.driver_version.into(),
        virtualMemory: it.virtual_memory.into(),
        driverPool: it.stream_ordered.into(),
    }
    "KernelHeapStats" = |it: KernelHeapStats| {
        liveBytes: it.live_bytes,
        allocations: it.allocations,
        frees: it.frees,
        failedAllocations: it.failed_allocations,
        doubleFrees: it.double_frees,
        invalidFrees: it.invalid_frees,
    }
    "CacheStats" = |it: CacheStats| {
        exactHits: it.exact_hits,
        minSizeHits: it.min_size_hits,
        misses: it.misses,
        evictions: it.evictions,
        bytesHeld: it.bytes_held,
        pointersHeld: it.pointers_held,
        doubleFrees: it.double_frees,
    }
    "Block" = |it: Block| {
        address: it.address,
        size: it.size,
    }
}

pub fn row<'a>(env: &mut Env<'a>, value: &impl Row) -> jni::errors::Result<JLongArray<'a>> {
    rows(env, std::slice::from_ref(value))
}

pub fn rows<'a>(env: &mut Env<'a>, values: &[impl Row]) -> jni::errors::Result<JLongArray<'a>> {
    array(env, values.iter().flat_map(Row::numbers))
}

pub fn array<'a>(
    env: &mut Env<'a>,
    numbers: impl IntoIterator<Item = u64>,
) -> jni::errors::Result<JLongArray<'a>> {
    let numbers: Vec<_> = numbers.into_iter().map(|number| number as jlong).collect();
    let array = env.new_long_array(numbers.len())?;
    array.set_region(env, 0, &numbers)?;
    Ok(array)
}
