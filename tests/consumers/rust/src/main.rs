//! The main job, on a simulated device unless the argument is a GPU's number.

use lazyfree::{LazyFreeCache, Pool};

const MIB: u64 = 1 << 20;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = match std::env::args().nth(1) {
        Some(ordinal) => Pool::builder().device(ordinal.parse()?),
        None => Pool::builder().simulated(1024 * MIB),
    }
    .build()?;

    let sent = *b"there and back";
    let mut received = sent.map(|_| 0);
    let address = pool.allocate(MIB)?;
    pool.write(address, 0, &sent)?;
    pool.read(address, 0, &mut received)?;
    pool.free(address)?;
    assert_eq!(sent, received, "the bytes come back");

    let driver_calls = pool.stats().driver_calls;
    let address = pool.allocate(MIB)?;
    assert_eq!(pool.stats().driver_calls, driver_calls, "reuse needs no driver call");

    let mut cache = LazyFreeCache::new(16 * MIB);
    cache.add(address, MIB)?;
    assert_eq!(cache.take_exact(MIB), Some(address), "the cache returns the block");
    pool.free(address)?;

    let stats = pool.stats();
    assert_eq!((stats.allocations, stats.frees, stats.live_bytes), (2, 2, 0), "the counters balance");
    println!("Rust on {}: {stats:?}", pool.device().name);
    Ok(())
}
