//! Jobs that resize, sleep and overflow lose no byte: in any order, on any thread, and whichever driver call fails.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;

use super::Rig;
use crate::units::MIB;
use crate::{Error, Pool, Request, Result, Stream};

/// A block whose bytes all have one value.
struct Painted {
    address: u64,
    size: u64,
    byte: u8,
    is_growable: bool,
}

struct Job<'a> {
    rig: &'a Rig,
    rng: Rng,
    stream: Stream,
    blocks: Vec<Painted>,
    /// Runs the job's own copies, which no injected failure is meant for.
    unfailing: &'a dyn Fn(&dyn Fn()),
}

impl Job<'_> {
    fn size(&mut self) -> u64 {
        let bits = self.rng.u32(10..25);
        self.rng.u64(1..1 << bits)
    }

    fn paint(&self, block: &Painted, from: u64) {
        let fill = || self.rig.fill(block.address, from, block.size - from, block.byte).unwrap();
        (self.unfailing)(&fill);
    }

    fn verify(&self) {
        (self.unfailing)(&|| {
            self.blocks.iter().for_each(|it| self.rig.assert_painted(it.address, it.size, it.byte))
        });
    }

    fn step(&mut self, may_sleep: bool) -> Result<()> {
        let (size, byte, stream) = (self.size(), self.rng.u8(..), self.stream);
        let growable = self.blocks.iter().rposition(|block| block.is_growable);
        match (self.rng.u8(0..20), growable) {
            (0, _) if may_sleep => self.rig.sleep()?,
            (1, _) if may_sleep => self.rig.wake()?,
            (2..7, _) if !self.blocks.is_empty() => self.free(),
            (7..13, Some(index)) => {
                self.rig.resize(self.blocks[index].address, size, stream)?;
                let old = std::mem::replace(&mut self.blocks[index].size, size);
                self.paint(&self.blocks[index], old.min(size));
            }
            (7..14, _) => {
                let address = self.rig.create_growable(Request::new(64 * MIB).on(stream))?;
                self.blocks.push(Painted { address, size: 0, byte, is_growable: true });
            }
            _ => {
                let address = self.rig.allocate_with(Request::new(size).on(stream))?;
                let block = Painted { address, size, byte, is_growable: false };
                self.paint(&block, 0);
                self.blocks.push(block);
            }
        }
        Ok(())
    }

    fn free(&mut self) {
        let Painted { address, is_growable, .. } = self.blocks.remove(self.rng.usize(..self.blocks.len()));
        if is_growable { self.rig.close_growable(address, self.stream) } else { self.rig.free(address) }
            .unwrap();
    }

    fn finish(mut self) {
        self.verify();
        while !self.blocks.is_empty() {
            self.free();
        }
    }
}

fn rig() -> Rig {
    Rig::new(Pool::builder().limit(8 * MIB).overflow(24 * MIB))
}

fn assert_all_goes_back(rig: Rig) {
    rig.trim().unwrap();
    assert_eq!((rig.gpu.used_bytes(), rig.gpu.host_bytes()), (0, 0));
    assert!(rig.gpu.reservations() <= 2, "only the heaps and the overflow keep addresses");
    rig.finish();
}

#[test]
fn whichever_driver_call_fails() {
    for code in [2, 999] {
        for call in 0.. {
            let rig = rig();
            let due = std::cell::Cell::new(rig.gpu.calls() + call);
            let arm = || {
                rig.gpu.fail_calls(due.get().checked_sub(rig.gpu.calls()).map_or(0..0, |it| it..it + 1), code)
            };
            let unfailing = |calls: &dyn Fn()| {
                let before = rig.gpu.calls();
                rig.gpu.fail_calls(0..0, 0);
                calls();
                due.set(if due.get() < before { 0 } else { due.get() + rig.gpu.calls() - before });
                arm();
            };
            let stream = Stream::DEFAULT;
            let mut job =
                Job { rig: &rig, rng: Rng::with_seed(11), stream, blocks: Vec::new(), unfailing: &unfailing };
            arm();
            for _ in 0..70 {
                if let Err(error) = job.step(true) {
                    assert!(matches!(error, Error::Driver(_) | Error::OutOfMemory(_)), "{error}");
                    job.verify();
                }
                rig.check();
            }
            let was_reached = rig.gpu.calls() > due.replace(0);
            rig.gpu.fail_calls(0..0, 0);
            job.finish();
            let stats = rig.stats();
            assert_all_goes_back(rig);
            if !was_reached {
                assert!(
                    call > 200 && stats.peak_host_bytes > 8 * MIB && stats.remaps > 0,
                    "{call}: {stats:?}"
                );
                break;
            }
        }
    }
}

#[test]
fn on_threads_that_go_on_while_another_sleeps_and_wakes() {
    let (rig, is_over) = (rig(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                rig.sleep().and_then(|()| rig.tick()).and_then(|()| rig.wake()).unwrap();
            }
        });
        let workers = [1, 2, 3].map(|seed| {
            let (rig, stream) = (&rig, rig.stream(seed << 12, true));
            scope.spawn(move || {
                let unfailing = &|calls: &dyn Fn()| calls();
                let mut job = Job { rig, rng: Rng::with_seed(seed), stream, blocks: Vec::new(), unfailing };
                for _ in 0..400 {
                    assert!(matches!(job.step(false), Ok(()) | Err(Error::OutOfMemory(_))));
                    job.verify();
                }
                job.finish();
            })
        });
        let outcomes = workers.map(|worker| worker.join());
        is_over.store(true, Relaxed);
        outcomes.into_iter().chain([sleeper.join()]).for_each(|outcome| outcome.unwrap());
    });
    assert_all_goes_back(rig);
}
