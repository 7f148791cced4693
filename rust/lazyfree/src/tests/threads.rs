//! Several threads in one pool.

use std::sync::Barrier;
use std::thread;

use fastrand::Rng;

use super::{Rig, variants};
use crate::units::MIB;
use crate::{Error, Request, Stream};

#[test]
fn threads_that_take_each_others_memory_never_race() {
    for builder in variants() {
        let rig = Rig::new(builder.limit(48 * MIB));
        let streams: Vec<_> =
            (1..=3).map(|index| (index << 12, rig.stream(index << 12, index < 3))).collect();
        let work = |thread: u64| {
            let (mut rng, mut live) = (Rng::with_seed(thread), Vec::new());
            let (handle, stream) = streams[thread as usize % streams.len()];
            for step in 0..1000 {
                let size = rng.u64(1..8 * MIB) >> (rng.u8(0..3) * 5);
                match rig.allocate_with(Request::new(size + 1).on(stream)) {
                    Ok(address) => {
                        rig.gpu.launch(handle, address, size + 1, thread << 32 | step);
                        live.push(address);
                    }
                    Err(error) => assert!(matches!(error, Error::OutOfMemory(_)), "{error}"),
                }
                while live.len() > rng.usize(0..6) {
                    rig.free_on(live.swap_remove(0), stream).unwrap();
                }
                match step % 100 {
                    0 => drop(rig.trim().unwrap()),
                    30 | 70 => rig.gpu.complete(handle),
                    _ => {}
                }
            }
            live.into_iter().for_each(|address| rig.free(address).unwrap());
        };
        thread::scope(|scope| (0..6).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        let stats = rig.stats();
        assert!(stats.live_bytes == 0 && stats.allocations == stats.frees && stats.allocations > 3000);
        rig.finish();
    }
}

#[test]
fn each_call_that_races_with_close_completes_or_says_closed() {
    for builder in variants().into_iter().cycle().take(70) {
        let (rig, started) = (Rig::new(builder), Barrier::new(4));
        let churn = |stream| -> crate::Result<()> {
            started.wait();
            for size in (1..).map(|step| step % 40 * 100_000 + 1) {
                let address = rig.allocate_with(Request::new(size).on(stream))?;
                rig.fill(address, 0, 1, 0)?;
                rig.free_on(address, Stream::DEFAULT)?;
            }
            Ok(())
        };
        thread::scope(|scope| {
            let threads = [0, 2, 0x1000].map(|handle| scope.spawn(move || churn(Stream(handle))));
            started.wait();
            while rig.stats().allocations < 20 {
                thread::yield_now();
            }
            rig.close();
            threads
                .into_iter()
                .for_each(|thread| assert!(matches!(thread.join().unwrap(), Err(Error::Closed))));
        });
        rig.gpu.assert_nothing_leaked();
    }
}

#[test]
fn of_two_racing_frees_one_is_a_double_free() {
    for builder in variants() {
        let rig = Rig::new(builder);
        let blocks: Vec<_> = (0..500).map(|_| rig.allocate(512).unwrap()).collect();
        let both_ready = Barrier::new(2);
        let wins = |&&address: &&u64| {
            both_ready.wait();
            rig.free(address).is_ok()
        };
        let free_all = || blocks.iter().filter(wins).count();
        let won = thread::scope(|scope| {
            [scope.spawn(free_all), scope.spawn(free_all)].map(|it| it.join().unwrap())
        });
        assert_eq!(won[0] + won[1], 500);
        assert_eq!(rig.stats().double_frees, 500);
        rig.finish();
    }
}

#[test]
fn threads_whose_blocks_fit_together_are_never_refused() {
    let rig = Rig::limited(6 * 12 * MIB);
    let work = |(handle, stream)| {
        let mut rng = Rng::with_seed(handle);
        for step in 0..1500 {
            let address = rig.take(rng.u64(1..10 * MIB) >> (rng.u8(0..2) * 6) | 1, stream);
            rig.fill(address, 0, 1, 0).and(rig.free(address)).unwrap();
            (step % 50 == 0).then(|| rig.trim().unwrap());
        }
    };
    thread::scope(|scope| {
        rig.streams(6, true).into_iter().for_each(|it| drop(scope.spawn(move || work(it))))
    });
    rig.finish();
}
