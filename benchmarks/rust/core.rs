//! The core without JNI, on the simulated device, which a warm call never reaches.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use fastrand::Rng;
use lazyfree::{LazyFreeCache, Pool};

/// Replaces a block chosen at random by one of a random size.
fn pool(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pool free + allocate");
    for (name, sizes, blocks) in [
        ("small", 1..16 << 10, 10_000),
        ("small", 1..16 << 10, 1_000_000),
        ("large", 2 << 20..64 << 20, 10),
        ("large", 2 << 20..64 << 20, 1000),
    ] {
        let (pool, mut rng) =
            (Pool::builder().simulated(80 << 30).build().expect("a pool"), Rng::with_seed(1));
        let allocate = |rng: &mut Rng| pool.allocate(rng.u64(sizes.clone())).expect("room");
        let mut live: Vec<_> = (0..blocks).map(|_| allocate(&mut rng)).collect();
        group.bench_function(BenchmarkId::new(name, blocks), |bencher| {
            bencher.iter(|| {
                let block = &mut live[rng.usize(..blocks)];
                pool.free(*block).expect("a live block");
                *block = allocate(&mut rng);
            });
        });
    }
}

fn cache(criterion: &mut Criterion) {
    let (mut cache, mut rng) = (LazyFreeCache::new(u64::MAX), Rng::with_seed(1));
    (1..=1024).for_each(|index| cache.add(index << 24, index * 4000).expect("a new address"));
    criterion.bench_function("cache exact + add", |bencher| {
        bencher.iter(|| {
            let size = rng.u64(1..=1024) * 4000;
            cache.take_exact(size).map(|address| cache.add(address, size))
        });
    });
    criterion.bench_function("cache min-size + add", |bencher| {
        bencher.iter(|| {
            cache.take_at_least(rng.u64(1..1024 * 4000)).map(|block| cache.add(block.address, block.size))
        });
    });
}

criterion_group!(benches, pool, cache);
criterion_main!(benches);
