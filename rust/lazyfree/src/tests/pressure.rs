//! Limits, headroom, the cap on idle bytes, and what an out-of-memory error says.

use std::sync::Arc;

use super::{Rig, out_of_memory, variants};
use crate::device::simulated::SimulatedDevice;
use crate::units::{GIB, MIB};
use crate::{Pool, Request, Tag, Verdict};

#[test]
fn at_the_limit_the_report_names_the_holders() {
    for builder in variants() {
        let rig = Rig::new(builder.limit(64 * MIB));
        for (name, size) in [("gradients", 20 * MIB), ("activations", 40 * MIB)] {
            rig.allocate_with(Request::new(size).tagged(Tag::named(name).unwrap())).unwrap();
        }
        let report = out_of_memory(rig.allocate(10 * MIB));
        assert_eq!((report.verdict, report.live_bytes), (Verdict::LimitReached, 60 * MIB));
        assert!((6 * MIB..=10 * MIB).contains(&report.needed_bytes));
        let text = report.to_string();
        assert!(
            text.starts_with("out of GPU memory, limit reached: requested 10 MiB, live 60 MiB"),
            "{text}"
        );
        assert!(text.ends_with("activations 40 MiB in 1 block, gradients 20 MiB in 1 block"), "{text}");
        rig.finish();
    }
}

#[test]
fn a_device_taken_by_others_is_named_as_the_cause() {
    let rig = Rig::new(Pool::builder());
    rig.gpu.let_others_hold(79 * GIB);
    let report = out_of_memory(rig.allocate(GIB));
    assert_eq!(
        (report.verdict, report.device_free_bytes, report.needed_bytes),
        (Verdict::DeviceTaken, GIB, 256 * MIB)
    );
    rig.allocate(GIB - 256 * MIB).unwrap();
    rig.finish();
}

#[test]
fn pages_pinned_by_small_blocks_are_named_as_the_cause() {
    let rig = Rig::limited(16 * MIB);
    let blocks: Vec<_> = (0..32).map(|_| rig.allocate(MIB / 2).unwrap()).collect();
    blocks.chunks(4).flat_map(|page| &page[1..]).for_each(|&address| rig.free(address).unwrap());
    let report = out_of_memory(rig.allocate(4 * MIB));
    assert_eq!((report.verdict, report.idle_bytes), (Verdict::PagesPinned, 12 * MIB));
    rig.finish();
}

#[test]
fn injected_failures_run_out() {
    let rig = Rig::new(Pool::builder());
    rig.free(rig.allocate(256).unwrap()).unwrap();
    rig.inject_out_of_memory(2);
    assert!((0..2).all(|_| out_of_memory(rig.allocate(256)).verdict == Verdict::Injected));
    rig.allocate(256).unwrap();
    rig.finish();
}

#[test]
fn frees_keep_idle_memory_under_the_cap() {
    let rig = Rig::new(Pool::builder().max_idle(20 * MIB));
    for size in [8 * MIB, 64 << 10] {
        let blocks: Vec<_> = (0..200 * MIB / size).map(|_| rig.allocate(size).unwrap()).collect();
        for address in blocks {
            rig.free(address).unwrap();
            let stats = rig.stats();
            assert!(stats.reserved_bytes - stats.live_bytes <= 22 * MIB, "{stats:?}");
        }
        assert!((12 * MIB..=20 * MIB).contains(&rig.stats().reserved_bytes));
    }
    rig.finish();
}

#[test]
fn shares_are_of_the_memory_that_is_free() {
    let gpu = Arc::new(SimulatedDevice::new(16 * GIB));
    gpu.let_others_hold(8 * GIB);
    let pool = Pool::builder().limit_share(0.5).initial_share(0.125).build_on(gpu).unwrap();
    assert_eq!((pool.limit(), pool.stats().reserved_bytes), (Some(4 * GIB), GIB));
}

#[test]
fn pages_are_large_only_while_there_is_ample_room() {
    let pool = Pool::builder;
    for (builder, size, largest) in [
        (pool().limit(GIB), GIB, 2 * MIB),
        (pool().limit(32 * GIB), 4 * GIB, 32 * MIB),
        (pool().max_idle(GIB), 4 * GIB, 32 * MIB),
        (pool(), 256 * MIB, 16 * MIB),
        (pool(), 2 * GIB, 128 * MIB),
        (pool(), 16 * GIB, 128 * MIB),
        (pool().limit_share(0.9), 4 * GIB, 32 * MIB),
        (pool(), 40 * GIB, 32 * MIB),
    ] {
        let rig = Rig::new(builder);
        rig.allocate(size).unwrap();
        assert_eq!(rig.check().iter().map(|page| page.end - page.start).max(), Some(largest));
        rig.finish();
    }
}

#[test]
fn a_pool_reaches_many_gibibytes_in_few_pages_and_overshoots_little() {
    let (rig, mut rng) = (Rig::new(Pool::builder()), fastrand::Rng::with_seed(1));
    while rig.stats().live_bytes < 16 * GIB {
        rig.allocate(rng.u64(2 * MIB..100 * MIB)).unwrap();
        let stats = rig.stats();
        assert!(
            stats.reserved_bytes <= stats.live_bytes + (stats.live_bytes / 60).max(16 * MIB),
            "{stats:?}"
        );
    }
    let pages = rig.check().len() as u64;
    assert!(16 * GIB / pages > 16 * MIB, "{pages} pages");
    rig.finish();
}

#[test]
fn growth_is_kept_as_an_event_on_request() {
    let rig = Rig::new(Pool::builder().keep_events(true));
    rig.allocate(6 * MIB).unwrap();
    assert!(rig.has_events());
    assert_eq!(rig.take_event().map(|event| (event.grown_bytes, event.remapped_bytes)), Some((6 * MIB, 0)));
    assert!(!rig.has_events() && rig.take_event().is_none());
    rig.finish();
}

#[test]
fn a_full_pool_names_its_limit_whatever_that_leaves_of_a_page() {
    for builder in variants() {
        for (limit, size) in
            [(101 * MIB, MIB / 2), (5 * MIB + 1, 600 << 10), (9 * MIB, 3 * MIB + 1), (2 * MIB, 1)]
        {
            let rig = Rig::new(builder.clone().limit(limit));
            rig.gpu.let_others_hold(40 * GIB);
            let report =
                out_of_memory(std::iter::repeat_with(|| rig.allocate(size)).find(Result::is_err).unwrap());
            assert_eq!(report.verdict, Verdict::LimitReached, "{report}");
            assert!(report.to_string().contains("limit reached: "), "{report}");
        }
    }
}
