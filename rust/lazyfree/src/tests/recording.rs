//! Traces, the flight recorder, and failures that come back from what those wrote.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Rig, S1, S2, out_of_memory, variants};
use crate::device::Device;
use crate::device::simulated::SimulatedDevice;
use crate::report::OPERATIONS;
use crate::units::{GIB, MIB};
use crate::{Error, Failure, OutOfMemory, Pool, PoolBuilder, Request, Scene, Stream, Tag, Verdict};

/// A directory that goes with the test.
struct Folder(PathBuf);

impl Folder {
    fn new(name: &str) -> Self {
        let path = std::env::temp_dir().join(format!("lazyfree-{name}-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

/// Rows without their thread and time, and comments without what differs from run to run.
fn lines(file: &Path) -> Vec<String> {
    let steady = |word: &&str| !word.starts_with("began=") && !word.starts_with("thread=");
    let tidy = |line: &str| {
        line.splitn(3, ',').last().unwrap().split(' ').filter(steady).collect::<Vec<_>>().join(" ")
    };
    fs::read_to_string(file)
        .unwrap()
        .lines()
        .filter(|it| !it.starts_with("#lazyfree day"))
        .map(tidy)
        .collect()
}

fn number(text: &str) -> u64 {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap()
}

/// Reads a dump strictly, and tries its failure again.
fn reenact(file: &Path, builder: &PoolBuilder, capacity: u64) -> Option<OutOfMemory> {
    let lines = lines(file);
    let failed = lines.iter().find(|line| line.starts_with("#lazyfree failed")).unwrap();
    let field = |key| number(failed.split(' ').find_map(|word| word.strip_prefix(key)).unwrap());
    let mut scene = Scene::new(capacity.saturating_sub(field("freeBytes=") + field("reservedBytes=")));
    let (mut live, mut held, mut tag) = (HashMap::new(), Vec::new(), Tag::NONE);
    for line in &lines {
        match line.split([' ', ',']).collect::<Vec<_>>()[..] {
            ["allocate", "failure", ..] => {}
            ["allocate", at, size, stream] => {
                assert!(live.insert(number(at), (number(size), number(stream), tag)).is_none(), "{line}");
            }
            ["free", at, size, _] => assert_eq!(live.remove(&number(at)).expect(line).0, number(size)),
            ["#lazyfree", "tag"] => tag = Tag::NONE,
            ["#lazyfree", "tag", name] => tag = Tag::named(name).unwrap(),
            ["#lazyfree", "held", at, size] => held.push((number(at), number(size))),
            ["#lazyfree", "pages", at, ref groups @ ..] => {
                let sizes = groups.iter().map(|it| it.split_once('*').unwrap());
                let sizes = sizes.flat_map(|(size, count)| vec![number(size); number(count) as usize]);
                sizes.fold(number(at), |at, size| {
                    scene.add_page(at, size);
                    at + size
                });
            }
            _ => {}
        }
    }
    live.into_iter().for_each(|(at, (size, stream, tag))| scene.add_block(at, size, stream, tag));
    held.into_iter().for_each(|(at, size)| scene.add_block(at, size, 0, Tag::NONE));
    let request = Request::new(field("requestedBytes=")).on(scene.stream(field("stream=")));
    builder.reenact(capacity, &scene, request).unwrap().map(|error| out_of_memory::<u64>(Err(error)))
}

fn assert_comes_back(report: &OutOfMemory, builder: &PoolBuilder, capacity: u64) {
    let again = reenact(report.dump.as_ref().unwrap(), builder, capacity).expect("the request fails again");
    let figures = |it: &OutOfMemory| (it.verdict, it.live_bytes, it.idle_bytes, it.device_free_bytes);
    assert_eq!(figures(&again), figures(report));
}

#[test]
fn a_trace_has_six_columns_and_says_the_rest_in_comments() {
    let folder = Folder::new("trace");
    let path = folder.0.join("job.csv");
    let rig = Rig::new(Pool::builder().name("a \"job\"").limit(4 * MIB).record_trace(&path));
    let odd = Tag::named("=1,é\n").unwrap();
    let first = rig.allocate(100).unwrap();
    let second = rig.allocate_with(Request::new(200).on(Stream(S1)).tagged(odd)).unwrap();
    rig.try_allocate(Request::new(6 * MIB).tagged(odd)).unwrap().unwrap_err();
    let free = out_of_memory(rig.allocate(8 * MIB)).device_free_bytes;
    let on_disk_at_the_failure = lines(&path);
    rig.free(second).and(rig.free(first)).unwrap();
    rig.free(first).unwrap_err();
    assert_eq!((rig.stats().out_of_memory_errors, rig.stats().failures), (2, 1));
    rig.trim().unwrap();
    rig.finish();

    let expected = format!(
        "Action,Pointer,Size,Stream
#lazyfree format 2
#lazyfree pool name=a%20%22job%22
#lazyfree options strategy=pool memory=device limit=4194304 initialSize=0 headroom=268435456 frugal=false \
plainSegments=false delayReuse=false
#lazyfree device name=simulated%20device totalBytes=85899345920 freeBytes=85899345920
allocate,{first:#x},100,0x0
#lazyfree tag %3D1%2C%C3%A9%0A
allocate,{second:#x},200,0x1000
allocate failure,0x0,6291456,0x0
#lazyfree tag
allocate failure,0x0,8388608,0x0
#lazyfree pages {second:#x} 2097152*1
#lazyfree pages {first:#x} 2097152*1
#lazyfree failed requestedBytes=8388608 stream=0x0 verdict=LIMIT_REACHED liveBytes=300 reservedBytes=4194304 \
freeBytes={free}
free,{second:#x},200,0x1000
free,{first:#x},100,0x0
#lazyfree trim
#lazyfree end"
    );
    assert_eq!(lines(&path).join("\n"), expected);
    assert_eq!(on_disk_at_the_failure, lines(&path)[..14]);
}

#[test]
fn a_restart_writes_beside_its_trace_and_takes_an_empty_file() {
    let folder = Folder::new("restart");
    let path = folder.0.join("job.csv");
    fs::write(&path, "").unwrap();
    let builder = Pool::builder().record_trace(&path);
    Rig::new(builder.clone()).finish();
    let first = fs::read(&path).unwrap();
    let together = [Rig::new(builder.clone()), Rig::new(builder)];
    together.into_iter().for_each(Rig::finish);

    assert_eq!((folder.files(), fs::read(&path).unwrap()), (3, first));
    for file in fs::read_dir(&folder.0).unwrap().map(|entry| entry.unwrap().path()) {
        assert!(file.extension().unwrap() == "csv" && lines(&file).last().unwrap() == "#lazyfree end");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_stops_the_recording_and_not_the_job() {
    let rig = Rig::new(Pool::builder().record_trace("/dev/full"));
    (0..1000).for_each(|_| rig.free(rig.allocate(100).unwrap()).unwrap());
    assert_eq!(rig.stats().frees, 1000);
    rig.finish();
}

#[test]
fn a_place_that_cannot_be_written_is_refused_at_once_and_a_lost_one_costs_only_the_dump() {
    let folder = Folder::new("unwritable");
    let (missing, simulated) = (folder.0.join("missing"), Pool::builder().simulated(GIB));
    for path in [missing.join("dump.csv"), folder.0.join("dump.csv.gz")] {
        let refusal = simulated.clone().flight_recorder(&path).build().err().unwrap();
        assert!(matches!(refusal, Error::InvalidArgument(why) if why.contains(path.to_str().unwrap())));
    }
    fs::create_dir(&missing).unwrap();
    let pool = simulated.flight_recorder(&missing).build().unwrap();
    fs::remove_dir(&missing).unwrap();
    assert_eq!((out_of_memory(pool.allocate(2 * GIB)).dump, pool.stats().failures), (None, 1));
}

#[test]
fn a_missing_directory_that_is_written_as_one_is_made() {
    let folder = Folder::new("made");
    for (written, made) in [("job/", "job"), ("logs/job/.", "logs/job")] {
        let pool = Pool::builder().simulated(GIB).flight_recorder(folder.0.join(written)).build().unwrap();
        out_of_memory(pool.allocate(2 * GIB));
        assert!(folder.0.join(made).join("lazyfree.csv").is_file());
    }
}

#[test]
fn failures_leave_the_first_dump_and_the_latest_four() {
    let folder = Folder::new("retention");
    let rig = Rig::new(Pool::builder().limit(4 * MIB).flight_recorder(&folder.0));
    rig.try_allocate(Request::new(GIB)).unwrap().unwrap_err();
    assert_eq!(folder.files(), 0);
    let on_demand = rig.dump(None).unwrap();
    let dumps: Vec<_> = (0..9).map(|_| out_of_memory(rig.allocate(GIB)).dump.unwrap()).collect();
    let there: Vec<_> = (0..9).filter(|&index| dumps[index].exists()).collect();
    assert_eq!((there, on_demand.exists(), folder.files()), (vec![0, 5, 6, 7, 8], true, 6));
}

#[test]
fn a_dump_has_the_latest_operations_and_the_blocks_before_them() {
    let folder = Folder::new("ring");
    let rig = Rig::new(Pool::builder().flight_recorder(&folder.0));
    let old = rig.allocate_with(Request::new(300).tagged(Tag::named("old").unwrap())).unwrap();
    (0..10 * OPERATIONS).for_each(|_| rig.free(rig.take(100, Stream(S1))).unwrap());
    rig.free(old).unwrap();

    let lines = lines(&rig.dump(None).unwrap());
    let (before, recent) = lines.split_at(lines.iter().position(|it| it == "#lazyfree recent").unwrap());
    assert_eq!(before[5], format!("#lazyfree before operations={}", 19 * OPERATIONS + 2));
    assert!(
        before
            .windows(2)
            .any(|it| it == ["#lazyfree tag old".to_owned(), format!("allocate,{old:#x},300,0x0")])
    );
    assert_eq!(recent.iter().filter(|line| !line.starts_with('#')).count(), OPERATIONS);
    assert_eq!(recent[recent.len() - 2], format!("free,{old:#x},300,0x0"));
}

#[test]
fn rows_keep_their_order_across_streams_however_long_each_has_the_ring() {
    let (folder, mut rng) = (Folder::new("order"), fastrand::Rng::with_seed(1));
    let rig = Rig::new(Pool::builder().flight_recorder(&folder.0));
    let (streams, mut sizes) = (rig.streams(3, true), Vec::new());
    for _ in 0..100 {
        let (_, stream) = streams[rng.usize(..3)];
        for _ in 0..rng.usize(1..150) {
            sizes.push(rng.u64(1..256));
            rig.free(rig.take(sizes[sizes.len() - 1], stream)).unwrap();
        }
        let dump = lines(&rig.dump(None).unwrap());
        let frees = dump.iter().filter(|line| line.starts_with("free"));
        let recorded: Vec<_> = frees.map(|line| number(line.split(',').nth(2).unwrap())).collect();
        assert_eq!(recorded, sizes[sizes.len().saturating_sub(OPERATIONS / 2)..]);
    }
}

#[test]
fn without_a_recorder_a_dump_needs_a_file_and_has_the_live_blocks() {
    let (folder, rig) = (Folder::new("bare"), Rig::limited(GIB));
    let block = rig.take(100, Stream(S2));
    assert!(matches!(rig.dump(None), Err(Error::InvalidState(_))));
    let lines = lines(&rig.dump(Some(&folder.0)).unwrap());
    assert_eq!(lines[6..], [&format!("allocate,{block:#x},100,0x2000"), "#lazyfree recent", "#lazyfree end"]);
    rig.close();
    assert!(matches!(rig.dump(Some(&folder.0)), Err(Error::Closed)) && folder.files() == 1);
}

#[test]
fn pages_that_were_pinned_long_before_the_ring_still_fail_the_request() {
    let (folder, builder) = (Folder::new("pinned"), Pool::builder().limit(64 * MIB));
    let rig = Rig::new(builder.clone().flight_recorder(&folder.0));
    let blocks: Vec<_> = (0..62).map(|_| rig.take(MIB, Stream(S1))).collect();
    blocks.iter().step_by(2).for_each(|&block| rig.free(block).unwrap());
    (0..2 * OPERATIONS).for_each(|_| rig.free(rig.take(MIB, Stream(S1))).unwrap());
    let report = out_of_memory(rig.allocate(16 * MIB));

    assert_eq!(report.verdict, Verdict::PagesPinned);
    assert_comes_back(&report, &builder, 80 * GIB);
    assert!(reenact(report.dump.as_ref().unwrap(), &builder.limit(80 * MIB), 80 * GIB).is_none());
}

#[test]
fn so_do_another_process_and_a_graph() {
    let (folder, builder) = (Folder::new("taken"), Pool::builder());
    let rig = Rig::on(SimulatedDevice::new(GIB), builder.clone().flight_recorder(&folder.0));
    let stream = rig.stream(S1, true);
    let scope = rig.begin_capture(&[stream]).unwrap();
    rig.free(rig.take(300 * MIB, stream)).unwrap();
    rig.end_capture(&scope);
    rig.gpu.let_others_hold(600 * MIB);
    let report = out_of_memory(rig.allocate(200 * MIB));

    assert_eq!((report.verdict, report.live_bytes), (Verdict::DeviceTaken, 300 * MIB));
    assert_comes_back(&report, &builder, GIB);
}

#[test]
fn with_every_strategy_a_block_that_was_freed_during_a_capture_stands_in_the_way_again() {
    let folder = Folder::new("captured");
    for (builder, ended) in variants().into_iter().flat_map(|it| [(it.clone(), false), (it, true)]) {
        let builder = builder.limit(64 * MIB);
        let rig = Rig::new(builder.clone().flight_recorder(&folder.0));
        let stream = rig.stream(S1, true);
        rig.take(2 * MIB, stream);
        let scope = rig.begin_capture(&[stream]).unwrap();
        rig.free(rig.take(40 * MIB, stream)).unwrap();
        ended.then(|| rig.end_capture(&scope));
        let report = out_of_memory(rig.allocate_with(Request::new(30 * MIB).on(Stream(S2))));

        let again = reenact(report.dump.as_ref().unwrap(), &builder, 80 * GIB);
        assert_eq!(again.map(|it| it.live_bytes), Some(42 * MIB), "{builder:?}");
        rig.release_capture(&scope);
    }
}

#[test]
fn so_does_the_scratch_that_a_capture_has_merged_and_split() {
    let (folder, builder) = (Folder::new("scratch"), Pool::builder().limit(64 * MIB));
    let rig = Rig::new(builder.clone().flight_recorder(&folder.0));
    rig.gpu.begin_capture(S1);
    let blocks = [20 * MIB, 20 * MIB, MIB, MIB].map(|size| rig.take(size, Stream(S1)));
    blocks.into_iter().for_each(|address| rig.free(address).unwrap());
    rig.take(10 * MIB, Stream(S1));
    rig.gpu.end_capture(S1);
    let report = out_of_memory(rig.allocate(30 * MIB));

    assert_eq!(report.live_bytes, 42 * MIB);
    assert_comes_back(&report, &builder, 80 * GIB);
}

#[test]
fn a_failure_that_is_recorded_long_after_its_report_shows_the_pool_as_it_was() {
    let (folder, builder) = (Folder::new("late"), Pool::builder().limit(64 * MIB));
    let rig = Rig::new(builder.clone().flight_recorder(&folder.0));
    let request = Request::new(30 * MIB);
    let reports = [40, 50].map(|size| {
        let block = rig.allocate(size * MIB).unwrap();
        let shortage = rig.try_allocate(request).unwrap().unwrap_err();
        let report = out_of_memory::<u64>(Err(rig.explain(30 * MIB, shortage)));
        rig.free(block).and_then(|()| rig.trim()).unwrap();
        report
    });
    (0..2 * OPERATIONS).for_each(|_| rig.free(rig.take(100, Stream(S1))).unwrap());

    for mut report in reports {
        let OutOfMemory { verdict, live_bytes, idle_bytes, device_free_bytes, .. } = report;
        let failure =
            Failure { verdict, live_bytes, idle_bytes, device_free_bytes, budget: None, message: "" };
        report.dump = rig.fail_as_explained(request, &failure);
        assert_comes_back(&report, &builder, 80 * GIB);
    }
}

#[test]
fn the_limit_is_still_the_cause_if_memory_has_gone_back_to_the_driver_since_the_attempt() {
    for builder in variants() {
        let rig = Rig::new(builder.limit(64 * MIB));
        let block = rig.allocate(40 * MIB).unwrap();
        let shortage = rig.try_allocate(Request::new(30 * MIB)).unwrap().unwrap_err();
        rig.free(block).and_then(|()| rig.trim()).unwrap();
        assert_eq!(out_of_memory::<u64>(Err(rig.explain(30 * MIB, shortage))).verdict, Verdict::LimitReached);
    }
}

#[test]
fn every_failure_of_a_seeded_job_comes_back_from_its_dump() {
    let (folder, tags) = (Folder::new("seeded"), ["a", "b"].map(|name| Tag::named(name).unwrap()));
    let pool = Pool::builder;
    let builders = variants().into_iter().chain([
        pool().frugal(true),
        pool().plain_segments(true),
        pool().peer_access(true),
    ]);
    for (seed, builder) in builders.map(|builder| builder.limit(48 * MIB)).enumerate() {
        let rig = Rig::new(builder.clone().flight_recorder(&folder.0));
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let streams = [Stream::DEFAULT, rig.stream(S1, true), Stream(S2)];
        let mut live = Vec::new();
        while rig.stats().failures < 25 {
            let (most, stream) = (1 << rng.u32(9..24), streams[rng.usize(..3)]);
            match rig.allocate_with(Request::new(rng.u64(1..most)).on(stream).tagged(tags[rng.usize(..2)])) {
                Ok(block) => live.push(block),
                failed => {
                    let report = out_of_memory(failed);
                    let again = reenact(report.dump.as_ref().unwrap(), &builder, 80 * GIB);
                    assert_eq!(
                        again.map(|it| (it.verdict, it.holders)),
                        Some((report.verdict, report.holders)),
                        "{seed}"
                    );
                    for _ in 0..live.len() / 3 {
                        rig.free_on(live.swap_remove(rng.usize(..live.len())), stream).unwrap();
                    }
                }
            }
        }
    }
}

#[test]
fn a_dump_is_whole_while_other_threads_go_on() {
    let (folder, builder) = (Folder::new("threads"), Pool::builder().limit(GIB));
    let rig = Rig::new(builder.clone().flight_recorder(&folder.0));
    std::thread::scope(|threads| {
        for (seed, stream) in rig.streams(3, true) {
            let (rig, mut rng, mut live) = (&rig, fastrand::Rng::with_seed(seed), Vec::new());
            threads.spawn(move || {
                while rig.stats().failures < 20 {
                    live.push(rig.take(rng.u64(1..3 * MIB), stream));
                    if live.len() > 8 {
                        rig.free(live.swap_remove(rng.usize(..9))).unwrap();
                    }
                }
            });
        }
        let reports: Vec<_> =
            (0..20).map(|_| lines(&out_of_memory(rig.allocate(2 * GIB)).dump.unwrap())).collect();
        for dump in reports {
            let file = folder.0.join("copy");
            fs::write(&file, dump.iter().map(|line| format!(",,{line}\n")).collect::<String>()).unwrap();
            assert!(reenact(&file, &builder, 80 * GIB).is_some());
        }
    });
}

#[test]
fn a_scene_that_no_pool_could_have_had_is_refused_or_mended() {
    let builder = Pool::builder().limit(8 * MIB);
    let play = |pages: &[(u64, u64)], blocks: &[(u64, u64)]| {
        let mut scene = Scene::new(0);
        pages.iter().for_each(|&(at, size)| scene.add_page(at, size));
        blocks.iter().for_each(|&(at, size)| scene.add_block(at, size, at, Tag::NONE));
        builder.reenact(GIB, &scene, Request::new(6 * MIB)).map(|failure| failure.is_some())
    };
    for (page, block) in [((1, MIB), (0, 1)), ((0, u64::MAX), (0, 1)), ((0, 0), (1, 1)), ((0, 0), (0, GIB))] {
        assert!(matches!(play(&[page], &[block]), Err(Error::InvalidArgument(_))));
    }
    assert!(!play(&[(0, GIB), (2 * MIB, 2 * MIB)], &[(2 * GIB, 100), (2 * GIB, MIB), (2 * GIB, 0)]).unwrap());
    assert!(play(&[], &[(0, 256), (256, 3 * MIB), (GIB, 100)]).unwrap());
}

#[test]
fn a_failure_and_memory_that_the_driver_will_not_take_back_are_logged_under_the_pools_name() {
    // Other tests' pools must not use up the warnings that the process may log.
    thread_local!(static IS_THIS_TEST: Cell<bool> = const { Cell::new(false) });
    IS_THIS_TEST.set(true);
    struct Warnings(Mutex<Vec<String>>);
    impl log::Log for Warnings {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            IS_THIS_TEST.get()
        }
        fn log(&self, record: &log::Record<'_>) {
            let line = record.args().to_string();
            self.0.lock().extend(line.strip_prefix("night\\nshift: ").map(str::to_owned));
        }
        fn flush(&self) {}
    }
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    log::set_logger(&WARNINGS).map(|()| log::set_max_level(log::LevelFilter::Warn)).ok().unwrap();

    let rig = Rig::new(Pool::builder().name("night\nshift").limit(4 * MIB));
    rig.free(rig.allocate(MIB).unwrap()).unwrap();
    let failure = rig.allocate(GIB).unwrap_err().to_string();
    rig.gpu.fail_calls(0..u64::MAX, 999);
    rig.close();
    // Another pool's turn to try.
    rig.gpu.device_shared().clean_up();
    let lines = WARNINGS.0.lock().clone();
    assert_eq!((lines.len(), &lines[0]), (3, &failure), "{lines:?}");
    assert!(lines[1..].iter().all(|line| line.starts_with("could not return memory")), "{lines:?}");
}
