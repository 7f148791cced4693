//! The lazy-free cache against a list.

use fastrand::Rng;

use crate::{Block, CacheStats, Error, LazyFreeCache};

/// Blocks in the order of eviction.
#[derive(Default)]
struct Model {
    blocks: Vec<Block>,
    stats: CacheStats,
}

impl Model {
    fn take_newest(&mut self, size: Option<u64>) -> Option<Block> {
        let position = self.blocks.iter().rposition(|block| Some(block.size) == size);
        self.stats.misses += u64::from(position.is_none());
        position.map(|position| self.blocks.remove(position))
    }

    fn bytes(&self) -> u64 {
        self.blocks.iter().map(|block| block.size).sum()
    }
}

#[test]
fn behaves_like_a_list_of_blocks() {
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let (budget, sizes) = (rng.u64(2000..50_000), rng.u64(2..2000));
        let (mut cache, mut model) = (LazyFreeCache::new(budget), Model::default());
        for _ in 0..2000 {
            let (address, size) = (rng.u64(1..300) << 8, rng.u64(0..sizes));
            let held = model.blocks.iter().position(|block| block.address == address);
            match rng.u8(0..10) {
                0..5 if held.is_some() => {
                    assert!(matches!(cache.add(address, size), Err(Error::DoubleFree(at)) if at == address));
                    model.stats.double_frees += 1;
                }
                0..5 => {
                    cache.add(address, size).unwrap();
                    model.blocks.push(Block { address, size });
                }
                5 | 6 => {
                    let expected = model.take_newest(Some(size));
                    model.stats.exact_hits += u64::from(expected.is_some());
                    assert_eq!(cache.take_exact(size), expected.map(|block| block.address));
                }
                7 => {
                    let expected = model
                        .take_newest(model.blocks.iter().map(|it| it.size).filter(|&it| it >= size).min());
                    model.stats.min_size_hits += u64::from(expected.is_some());
                    assert_eq!(cache.take_at_least(size), expected);
                }
                _ => assert_eq!(cache.remove(address), held.map(|position| model.blocks.remove(position))),
            }
            while model.bytes() > budget {
                assert_eq!(cache.evict_excess(), Some(model.blocks.remove(0)));
                model.stats.evictions += 1;
            }
            assert_eq!(cache.evict_excess(), None);
            assert_eq!(cache.blocks().collect::<Vec<_>>(), model.blocks, "seed {seed}");
            let held = CacheStats {
                bytes_held: model.bytes(),
                pointers_held: model.blocks.len() as u64,
                ..model.stats
            };
            assert_eq!(cache.stats(), held);
        }
    }
}

#[test]
fn a_block_larger_than_the_budget_is_evicted_alone() {
    let mut cache = LazyFreeCache::new(100);
    cache.add(0x100, 60).unwrap();
    cache.add(0x200, 101).unwrap();
    assert_eq!(cache.evict_excess(), Some(Block { address: 0x200, size: 101 }));
    assert_eq!(cache.evict_excess(), None);
}

#[test]
fn blocks_survive_the_clearing_out_of_sizes_that_never_came_back() {
    let mut cache = LazyFreeCache::new(u64::MAX);
    cache.add(0x100, 77).unwrap();
    for size in 100..20_000 {
        cache.add(0x200, size).unwrap();
        assert_eq!(cache.take_exact(size), Some(0x200));
    }
    assert_eq!(cache.take_at_least(78), None);
    assert_eq!(cache.take_at_least(0), Some(Block { address: 0x100, size: 77 }));
}

#[test]
fn blocks_survive_the_clearing_out_of_addresses_that_never_came_back() {
    let mut cache = LazyFreeCache::new(u64::MAX);
    let kept: Vec<_> = (1..30).map(|index| Block { address: (index * 1000) << 8, size: 77 }).collect();
    for address in (1..30_000).map(|index| index << 8) {
        if kept.iter().any(|block| block.address == address) {
            cache.add(address, 77).unwrap();
        } else {
            cache.add(address, 8).unwrap();
            assert_eq!((cache.take_exact(8), cache.remove(address)), (Some(address), None));
        }
    }
    assert_eq!(cache.blocks().collect::<Vec<_>>(), kept);
    assert!(kept.iter().all(|block| matches!(cache.add(block.address, 1), Err(Error::DoubleFree(_)))));
    assert_eq!(cache.size_of(1 << 8), None);
    cache.add(1 << 8, 5).unwrap();
}

#[test]
fn ignores_address_zero_and_refuses_absurd_sizes() {
    let mut cache = LazyFreeCache::new(u64::MAX);
    cache.add(0, 8).unwrap();
    assert!(matches!(cache.add(0x100, u64::MAX), Err(Error::InvalidArgument(_))));
    assert_eq!((cache.take_exact(u64::MAX), cache.remove(0)), (None, None));
    assert_eq!(cache.stats().pointers_held, 0);
}
