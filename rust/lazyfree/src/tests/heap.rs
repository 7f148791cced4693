//! Placement and the address table, with no device.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;

use crate::placement::{Cut, Heap, Table};
use crate::units::{ALIGNMENT, GRANULE};

#[test]
fn places_whatever_fits_and_ends_as_one_block() {
    const GRANULES: u64 = 32;
    for seed in 0..60 {
        let (mut rng, mut heap) = (Rng::with_seed(seed), Heap::default());
        let mut absent: Vec<_> = (1..=GRANULES).map(|index| index * GRANULE).collect();
        let mut used = BTreeMap::new();
        for _ in 0..600 {
            match rng.u8(0..10) {
                0 if !absent.is_empty() => {
                    let start = absent.swap_remove(rng.usize(..absent.len()));
                    (if rng.bool() { Heap::add } else { Heap::extend })(&mut heap, start..start + GRANULE, 1);
                }
                1 if rng.bool() => {
                    if let Some((node, range)) = rng.choice(heap.parts(Cut::Granules, GRANULE)) {
                        let start = rng.u64(range.start / GRANULE..range.end / GRANULE) * GRANULE;
                        heap.remove(node, start..start + GRANULE);
                        absent.push(start);
                    }
                }
                2..6 => {
                    if let Some(&address) = rng.choice(used.keys()) {
                        let (node, _) = used.remove(&address).unwrap();
                        heap.release(node);
                    }
                }
                _ => {
                    let bits = rng.u32(0..15);
                    let size = rng.u64(1..=1 << bits) * ALIGNMENT;
                    let fits = heap.spans().any(|span| {
                        let mut start = span.start;
                        let blocks = used.range(span.clone()).map(|(&at, &(_, size))| (at, size));
                        blocks
                            .chain([(span.end, 0)])
                            .any(|(at, length)| at - std::mem::replace(&mut start, at + length) >= size)
                    });
                    assert_eq!(heap.can_place(size), fits);
                    let placed = heap.place_anywhere(size);
                    assert_eq!(placed.is_some(), fits, "seed {seed}");
                    used.extend(placed.map(|(node, address)| (address, (node, size))));
                }
            }
            assert!(heap.check().into_iter().eq(used.iter().map(|(&at, &(_, size))| at..at + size)));
        }
        for (node, _) in used.into_values() {
            heap.release(node);
        }
        absent.into_iter().for_each(|start| heap.add(start..start + GRANULE, 1));
        let free: Vec<_> = heap
            .parts(Cut::Granules, GRANULE)
            .into_iter()
            .map(|(_, range)| (range.start, range.end))
            .collect();
        assert_eq!(free, [(GRANULE, (GRANULES + 1) * GRANULE)]);
    }
}

#[test]
fn ranges_of_different_origin_do_not_merge() {
    let mut heap = Heap::default();
    heap.add(GRANULE..2 * GRANULE, 1);
    heap.add(2 * GRANULE..3 * GRANULE, 2);
    assert!(heap.can_place(GRANULE) && !heap.can_place(GRANULE + ALIGNMENT));
}

#[test]
fn the_table_behaves_like_a_hash_map() {
    let (mut rng, mut table, mut model) = (Rng::with_seed(1), Table::<u64>::default(), HashMap::new());
    for step in 0..200_000 {
        let key = rng.u64(1..6000) << 12;
        assert_eq!(table.get(key), model.get(&key).copied());
        if let Some(value) = model.remove(&key) {
            assert_eq!(table.remove(key), Some(value));
        } else {
            table.insert(key, step);
            model.insert(key, step);
        }
    }
    assert_eq!(table.iter().collect::<HashMap<_, _>>(), model);
}

#[test]
fn a_table_finds_every_key_while_it_grows_in_steps() {
    let (mut rng, mut table, mut keys) = (Rng::with_seed(2), Table::<u64>::coarse(20), Vec::new());
    for number in 1..100_000 {
        let key = number << 20 | rng.u64(..1 << 20);
        table.insert(key, number);
        keys.push(key);
        let earlier = keys[rng.usize(..keys.len())];
        assert_eq!(table.near(earlier >> 20 << 20), Some((earlier, earlier >> 20)));
        if number % 3 == 0 {
            let gone = keys.swap_remove(rng.usize(..keys.len()));
            assert_eq!((table.remove(gone), table.get(gone)), (Some(gone >> 20), None));
        }
    }
    assert!(table.iter().count() == keys.len() && keys.iter().all(|&key| table.get(key).is_some()));
}
