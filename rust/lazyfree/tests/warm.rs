//! A warm call asks the host's allocator for nothing. Counting needs a test program of its own.

use fastrand::Rng;
use lazyfree::{LazyFreeCache, Pool};

#[test]
fn a_warm_pool_allocates_nothing_on_the_host() {
    // With this much, no request needs a page moved.
    let pool = Pool::builder().simulated(80 << 30).initial_size(1 << 30).build().unwrap();
    let pass = || {
        let (mut rng, mut live) = (Rng::with_seed(1), [0; 300]);
        for step in 0..20_000 {
            let block = &mut live[rng.usize(..300)];
            pool.free(*block).unwrap();
            *block = pool.allocate(rng.u64(1..1 << (8 + step % 17))).unwrap();
        }
        live.into_iter().for_each(|address| pool.free(address).unwrap());
    };
    pass();
    pass();
    assert_eq!(allocation_counter::measure(pass).count_total, 0);
}

#[test]
fn a_cache_does_not_grow_with_the_addresses_and_sizes_that_it_has_seen() {
    let mut cache = LazyFreeCache::new(u64::MAX);
    let bytes = allocation_counter::measure(|| {
        for index in 1..500_000 {
            cache.add(index << 8, index).unwrap();
            assert_eq!(cache.take_exact(index), Some(index << 8));
        }
    });
    assert!(bytes.bytes_max < 2 << 20, "{bytes:?}");
}

#[test]
fn a_warm_cache_allocates_nothing_on_the_host() {
    let mut cache = LazyFreeCache::new(u64::MAX);
    let mut pass = || {
        (1..2000).for_each(|index| cache.add(index << 8, index % 500).unwrap());
        (1..2000).for_each(|index| assert!(cache.take_exact(index % 500).is_some()));
    };
    pass();
    assert_eq!(allocation_counter::measure(pass).count_total, 0);
}
