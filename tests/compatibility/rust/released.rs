//! Every public item of the latest release, with its type. Nothing here runs: the test is that it compiles.
//! A new release adds lines, and none is ever changed.

#![allow(dead_code)]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lazyfree::{
    Block, CacheStats, CaptureScope, DeviceInfo, DriverError, Error, Holder, KernelHeap, KernelHeapStats,
    LazyFreeCache, MemoryKind, OutOfMemory, Pool, PoolBuilder, PoolEvent, PoolStats, Request, Result,
    Strategy, Stream, Tag, Verdict,
};

macro_rules! items {
    ($($item:expr => $type:ty;)*) => { $(const _: $type = $item;)* };
}

macro_rules! fields {
    ($($owner:ty { $($field:ident),*: $type:ty })*) => {
        $($(const _: fn($owner) -> $type = |it| it.$field;)*)*
    };
}

macro_rules! traits {
    ($([$($type:ty),*]: $($bound:path),*;)*) => {
        $(const _: () = {
            const fn has<T: Send + Sync + Unpin $(+ $bound)*>() {}
            $(has::<$type>();)*
        };)*
    };
}

items! {
    lazyfree::devices => fn() -> std::result::Result<Vec<DeviceInfo>, Error>;

    Block { address: 0, size: 0 } => Block;
    LazyFreeCache::new => fn(u64) -> LazyFreeCache;
    LazyFreeCache::add => fn(&mut LazyFreeCache, u64, u64) -> Result<()>;
    LazyFreeCache::take_exact => fn(&mut LazyFreeCache, u64) -> Option<u64>;
    LazyFreeCache::take_at_least => fn(&mut LazyFreeCache, u64) -> Option<Block>;
    LazyFreeCache::size_of => fn(&LazyFreeCache, u64) -> Option<u64>;
    LazyFreeCache::remove => fn(&mut LazyFreeCache, u64) -> Option<Block>;
    LazyFreeCache::evict_oldest => fn(&mut LazyFreeCache) -> Option<Block>;
    LazyFreeCache::evict_excess => fn(&mut LazyFreeCache) -> Option<Block>;
    LazyFreeCache::is_over_budget => fn(&LazyFreeCache) -> bool;
    LazyFreeCache::stats => fn(&LazyFreeCache) -> CacheStats;
    |cache| cache.blocks().next() => fn(&LazyFreeCache) -> Option<Block>;

    Tag::named => fn(&str) -> Result<Tag>;
    Tag::name => fn(Tag) -> &'static str;
    Tag::from_bits(Tag::NONE.to_bits()) => Tag;
    Tag::NONE.to_bits() => u16;

    Stream::from_raw => unsafe fn(u64) -> Stream;
    [Stream::DEFAULT, Stream::PER_THREAD] => [Stream; 2];
    Stream::DEFAULT.to_bits() => u64;

    Request::new => fn(u64) -> Request;
    Request::new(0).on(Stream::DEFAULT).tagged(Tag::NONE).guarded() => Request;

    [MemoryKind::Device, MemoryKind::Managed, MemoryKind::PinnedHost] => [MemoryKind; 3];
    [Strategy::Pool, Strategy::DriverPool, Strategy::Eager] => [Strategy; 3];
    [Verdict::LimitReached, Verdict::DeviceTaken, Verdict::PagesPinned, Verdict::Injected] => [Verdict; 4];

    Error::OutOfMemory => fn(Box<OutOfMemory>) -> Error;
    Error::DoubleFree => fn(u64) -> Error;
    |address, reason| Error::InvalidPointer { address, reason } => fn(u64, String) -> Error;
    Error::Driver => fn(DriverError) -> Error;
    Error::from => fn(DriverError) -> Error;
    [Error::InvalidArgument, Error::InvalidState, Error::Unsupported] => [fn(String) -> Error; 3];
    Error::Closed => Error;
    DriverError::is_fatal => fn(&DriverError) -> bool;

    PoolBuilder::device => fn(PoolBuilder, u32) -> PoolBuilder;
    PoolBuilder::simulated => fn(PoolBuilder, u64) -> PoolBuilder;
    PoolBuilder::strategy => fn(PoolBuilder, Strategy) -> PoolBuilder;
    PoolBuilder::memory => fn(PoolBuilder, MemoryKind) -> PoolBuilder;
    PoolBuilder::limit => fn(PoolBuilder, u64) -> PoolBuilder;
    PoolBuilder::limit_share => fn(PoolBuilder, f64) -> PoolBuilder;
    PoolBuilder::initial_size => fn(PoolBuilder, u64) -> PoolBuilder;
    PoolBuilder::initial_share => fn(PoolBuilder, f64) -> PoolBuilder;
    PoolBuilder::headroom => fn(PoolBuilder, u64) -> PoolBuilder;
    PoolBuilder::max_idle => fn(PoolBuilder, u64) -> PoolBuilder;
    PoolBuilder::delay_reuse => fn(PoolBuilder, bool) -> PoolBuilder;
    PoolBuilder::keep_events => fn(PoolBuilder, bool) -> PoolBuilder;
    PoolBuilder::record_trace => fn(PoolBuilder, PathBuf) -> PoolBuilder;
    PoolBuilder::record_trace => fn(PoolBuilder, &'static Path) -> PoolBuilder;
    PoolBuilder::record_trace => fn(PoolBuilder, String) -> PoolBuilder;
    PoolBuilder::frugal => fn(PoolBuilder, bool) -> PoolBuilder;
    PoolBuilder::plain_segments => fn(PoolBuilder, bool) -> PoolBuilder;
    PoolBuilder::peer_access => fn(PoolBuilder, bool) -> PoolBuilder;
    PoolBuilder::poison => fn(PoolBuilder, bool) -> PoolBuilder;
    PoolBuilder::name => fn(PoolBuilder, &str) -> PoolBuilder;
    PoolBuilder::flight_recorder => fn(PoolBuilder, PathBuf) -> PoolBuilder;
    PoolBuilder::flight_recorder => fn(PoolBuilder, &'static Path) -> PoolBuilder;
    PoolBuilder::flight_recorder => fn(PoolBuilder, String) -> PoolBuilder;
    PoolBuilder::build => fn(&PoolBuilder) -> Result<Pool>;

    Pool::builder => fn() -> PoolBuilder;
    Pool::name => fn(&Pool) -> &str;
    Pool::dump => fn(&Pool, Option<&Path>) -> Result<PathBuf>;
    Pool::device => fn(&Pool) -> &DeviceInfo;
    Pool::limit => fn(&Pool) -> Option<u64>;
    Pool::device_free_bytes => fn(&Pool) -> Result<u64>;
    Pool::flush_trace => fn(&Pool);
    Pool::allocate => fn(&Pool, u64) -> Result<u64>;
    Pool::allocate_with => fn(&Pool, Request) -> Result<u64>;
    Pool::try_reuse => fn(&Pool, Request) -> Result<Option<u64>>;
    Pool::inject_out_of_memory => fn(&Pool, u32);
    Pool::free => fn(&Pool, u64) -> Result<()>;
    Pool::free_on => fn(&Pool, u64, Stream) -> Result<()>;
    Pool::free_guarded => fn(&Pool, u64) -> Result<()>;
    Pool::size_of => fn(&Pool, u64) -> Result<u64>;
    Pool::fill => fn(&Pool, u64, u64, u64, u8) -> Result<()>;
    Pool::write => fn(&Pool, u64, u64, &[u8]) -> Result<()>;
    Pool::read => fn(&Pool, u64, u64, &mut [u8]) -> Result<()>;
    Pool::register => fn(&Pool, Stream) -> Result<Stream>;
    Pool::unregister => fn(&Pool, Stream) -> Result<()>;
    Pool::use_on => fn(&Pool, u64, Stream) -> Result<()>;
    Pool::begin_capture => fn(&Pool, &[Stream]) -> Result<CaptureScope>;
    Pool::end_capture => fn(&Pool, &CaptureScope);
    Pool::release_capture => fn(&Pool, &CaptureScope);
    Pool::trim => fn(&Pool) -> Result<u64>;
    Pool::close => fn(&Pool) -> Vec<Holder>;
    Pool::stats => fn(&Pool) -> PoolStats;
    Pool::live_by_tag => fn(&Pool) -> Vec<Holder>;
    Pool::has_events => fn(&Pool) -> bool;
    Pool::take_event => fn(&Pool) -> Option<PoolEvent>;

    KernelHeap::create => fn(&'static Pool, u64) -> Result<KernelHeap<'static>>;
    KernelHeap::at => fn(&'static Pool, u64) -> Result<KernelHeap<'static>>;
    KernelHeap::handle => fn(&KernelHeap<'static>) -> u64;
    KernelHeap::stats => fn(&KernelHeap<'static>) -> Result<KernelHeapStats>;
    KernelHeap::close => fn(KernelHeap<'static>) -> Result<()>;
}

fields! {
    Block { address, size: u64 }
    CacheStats { exact_hits, min_size_hits, misses, evictions, bytes_held, pointers_held, double_frees: u64 }
    DeviceInfo { name: String }
    DeviceInfo { total_bytes: u64 }
    DeviceInfo { driver_version, ordinal: u32 }
    DeviceInfo { uuid: [u8; 16] }
    DeviceInfo { virtual_memory, stream_ordered: bool }
    DriverError { code: u32 }
    DriverError { name, context: String }
    Holder { tag: Tag }
    Holder { bytes, blocks: u64 }
    KernelHeapStats { live_bytes, allocations, frees, failed_allocations, double_frees, invalid_frees: u64 }
    OutOfMemory { requested_bytes, needed_bytes, live_bytes, idle_bytes, device_free_bytes, headroom_bytes: u64 }
    OutOfMemory { limit_bytes: Option<u64> }
    OutOfMemory { verdict: Verdict }
    OutOfMemory { holders: Vec<Holder> }
    OutOfMemory { dump: Option<PathBuf> }
    PoolEvent { grown_bytes, remapped_bytes, reserved_bytes: u64 }
    PoolEvent { duration: Duration }
    PoolStats { live_bytes, reserved_bytes, peak_live_bytes, peak_reserved_bytes, allocations, frees: u64 }
    PoolStats { reuses, driver_calls, remaps, out_of_memory_errors, failures, double_frees, invalid_frees: u64 }
}

traits! {
    [Pool, LazyFreeCache, KernelHeap<'static>]: Sized;
    [CaptureScope]: Debug;
    [PoolBuilder]: Clone, Debug, Default;
    [Request]: Copy, Debug;
    [Block, CacheStats, KernelHeapStats, MemoryKind, PoolStats, Strategy, Stream]: Copy, Debug, Default, Eq;
    [Tag]: Copy, Debug, Default, Eq, Hash;
    [PoolEvent, Verdict]: Copy, Debug, Eq;
    [Holder]: Copy, Debug, Display, Eq;
    [DeviceInfo]: Clone, Debug, Eq;
    [OutOfMemory]: Clone, Debug, Display;
    [DriverError]: Clone, Eq, std::error::Error;
    [Error]: std::error::Error;
}
