//! The programs, under each kind of pool.

use std::sync::Arc;

use super::{LIMIT, Program};
use crate::device::simulated::SimulatedDevice;
use crate::tests::variants;
use crate::units::{GIB, MIB};
use crate::{MemoryKind, Pool, Strategy};

/// `LAZYFREE_SEEDS` makes a longer run.
fn run(steps: usize, start: impl Fn(u64) -> Program) {
    let seeds = std::env::var("LAZYFREE_SEEDS").map_or(12, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut program = start(seed);
        (0..steps).for_each(|_| program.step());
        program.finish();
    }
}

fn gpu() -> SimulatedDevice {
    SimulatedDevice::new(GIB)
}

#[test]
fn with_virtual_memory_a_request_fails_only_when_its_pages_do_not_fit() {
    run(2500, |seed| Program { keeps_page_promise: true, ..Program::new(gpu(), Pool::builder(), seed) });
}

#[test]
fn with_delayed_reuse_an_idle_cap_or_initial_memory() {
    for builder in [
        Pool::builder().delay_reuse(true),
        Pool::builder().max_idle(4 * MIB),
        Pool::builder().initial_size(LIMIT),
    ] {
        run(500, |seed| Program { keeps_page_promise: true, ..Program::new(gpu(), builder.clone(), seed) });
    }
}

#[test]
fn with_pages_of_every_size_the_pool_grows_only_within_its_bound() {
    run(1200, |seed| Program::large(Pool::builder(), seed, GIB));
    run(400, |seed| Program::large(Pool::builder().delay_reuse(true), seed, GIB));
}

#[test]
fn with_pages_of_every_size_no_free_leaves_one_idle_above_the_cap() {
    run(600, |seed| {
        let builder = Pool::builder().max_idle(seed % 4 * 8 * MIB).delay_reuse(seed % 5 == 0);
        Program { max_idle: Some(seed % 4 * 8 * MIB), ..Program::large(builder, seed, GIB) }
    });
}

#[test]
fn when_frugal() {
    run(500, |seed| Program::large(Pool::builder().frugal(true), seed, GIB));
    run(300, |seed| Program::new(gpu().without_virtual_memory(false), Pool::builder().frugal(true), seed));
}

#[test]
fn with_pages_that_peers_reach() {
    let builder = || Pool::builder().peer_access(true);
    run(400, |seed| Program { keeps_page_promise: true, ..Program::new(gpu(), builder(), seed) });
    run(200, |seed| Program::large(builder(), seed, GIB));
}

#[test]
fn with_growable_buffers_sleep_and_overflow() {
    let builders = [Pool::builder(), Pool::builder().peer_access(true), Pool::builder().max_idle(4 * MIB)];
    for builder in builders.into_iter().chain([Pool::builder().delay_reuse(true).poison(true)]) {
        run(600, |seed| {
            let builder = builder.clone().overflow(seed % 3 * 24 * MIB);
            Program { changes_pages: true, ..Program::new(gpu(), builder, seed) }
        });
    }
    run(400, |seed| {
        let large = Program::large(Pool::builder().overflow(seed % 2 * 4 * GIB), seed, GIB);
        Program { changes_pages: true, leeway: None, keeps_page_promise: false, ..large }
    });
}

#[test]
fn without_virtual_memory() {
    run(1000, |seed| Program::new(gpu().without_virtual_memory(seed % 2 == 0), Pool::builder(), seed));
}

#[test]
fn with_memory_that_the_host_can_write() {
    for kind in [MemoryKind::PinnedHost, MemoryKind::Managed] {
        run(600, |seed| Program {
            host_visible: true,
            ..Program::new(gpu(), Pool::builder().memory(kind), seed)
        });
    }
}

#[test]
fn with_the_other_strategies() {
    for strategy in [Strategy::DriverPool, Strategy::Eager] {
        run(600, |seed| Program::new(gpu(), Pool::builder().strategy(strategy), seed));
    }
}

#[test]
fn with_every_driver_call_failed_in_turn() {
    for builder in variants() {
        for code in [2, 999] {
            for call in 0.. {
                let mut program = Program { faulty: true, ..Program::new(gpu(), builder.clone(), 3) };
                let gpu = Arc::clone(&program.rig.gpu);
                let first = gpu.calls();
                gpu.fail_calls(call..call + 1, code);
                // Each run goes a little past its failure, and the last one never reaches it.
                let steps =
                    (0..60).take_while(|_| gpu.calls() < first + call + 40).map(|_| program.step()).count();
                let reached = gpu.calls() > first + call;
                program.finish();
                if !reached {
                    assert!(steps == 60 && call > 200);
                    break;
                }
            }
        }
    }
}
