//! What a capture may reuse of the memory that it frees, and what it may not.

use fastrand::Rng;

use super::{Rig, S1, S2, out_of_memory};
use crate::units::{GRANULE, MIB};
use crate::{CaptureScope, Error, MemoryKind, Pool, Request, Stream};

const SIZE: u64 = 4 * MIB;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Scope,
    Registered,
    Raw,
    /// Its frees name no stream.
    RawUnnamed,
}

const WAYS: [Way; 4] = [Way::Scope, Way::Registered, Way::Raw, Way::RawUnnamed];

/// A pool with one stream that is captured in one of those ways.
struct Engine {
    rig: Rig,
    way: Way,
    stream: Stream,
}

struct Graph {
    id: u64,
    scope: Option<CaptureScope>,
}

impl Engine {
    fn new(rig: Rig, way: Way) -> Self {
        println!("{way:?}");
        let stream = rig.stream(S1, matches!(way, Way::Scope | Way::Registered));
        Self { rig, way, stream }
    }

    fn capture<T>(&self, work: impl FnOnce(u64) -> T) -> (Graph, T) {
        let scope = (self.way == Way::Scope).then(|| self.rig.begin_capture(&[self.stream]).unwrap());
        let id = self.rig.gpu.begin_capture(S1);
        // So that a registered stream's first block is not taken for an older one.
        self.take(0);
        let result = work(id);
        self.rig.gpu.end_capture(S1);
        // And so that what was freed without naming a raw stream is not held for the next graph too.
        self.take(0);
        scope.iter().for_each(|scope| self.rig.end_capture(scope));
        (Graph { id, scope }, result)
    }

    fn destroy(&self, graph: Graph) {
        self.rig.gpu.destroy_graph(graph.id);
        graph.scope.iter().for_each(|scope| self.rig.release_capture(scope));
    }

    fn take(&self, size: u64) -> u64 {
        self.rig.take(size, self.stream)
    }

    fn free(&self, address: u64) {
        let rig = &self.rig;
        if self.way == Way::RawUnnamed { rig.free(address) } else { rig.free_on(address, self.stream) }
            .unwrap();
        rig.check();
    }

    fn temporary(&self, size: u64) -> u64 {
        let address = self.take(size);
        self.free(address);
        address
    }

    fn finish(self) {
        self.rig.trim().unwrap();
        assert_eq!((self.rig.stats().reserved_bytes, self.rig.stats().live_bytes), (0, 0));
        self.rig.finish();
    }
}

fn engines() -> impl Iterator<Item = Engine> {
    WAYS.into_iter().map(|way| Engine::new(Rig::new(Pool::builder()), way))
}

fn reserved_after_a_trim(rig: &Rig) -> u64 {
    rig.trim().unwrap();
    rig.stats().reserved_bytes
}

#[test]
fn each_graph_needs_the_scratch_of_one_layer() {
    for engine in engines() {
        let layers = |_| (0..32).map(|_| engine.temporary(SIZE)).collect::<Vec<_>>();
        let graphs = [(); 4].map(|()| engine.capture(layers));
        assert!(graphs.iter().all(|(_, scratch)| scratch.iter().all(|&it| it == scratch[0])));
        let stats = engine.rig.stats();
        assert_eq!((stats.peak_reserved_bytes, stats.peak_live_bytes), (4 * SIZE, SIZE));
        for (left, (graph, _)) in (0..4).rev().zip(graphs) {
            engine.destroy(graph);
            assert_eq!(reserved_after_a_trim(&engine.rig), left * SIZE);
        }
        engine.finish();
    }
}

#[test]
fn layers_of_any_sizes_fit_in_the_room_of_the_largest() {
    let mut rng = Rng::with_seed(1);
    for largest in [MIB, 64 * MIB] {
        let rising: Vec<_> = (2..=64).map(|step| largest / 64 * step - 100).collect();
        let (falling, mut ragged) = (rising.iter().rev().copied().collect(), rising.clone());
        rng.shuffle(&mut ragged);
        for (sizes, way) in [&rising, &falling, &ragged].into_iter().flat_map(|it| WAYS.map(|way| (it, way)))
        {
            for builder in [Pool::builder(), Pool::builder().limit(largest.max(GRANULE))] {
                let engine = Engine::new(Rig::new(builder), way);
                let (graph, ()) =
                    engine.capture(|_| sizes.iter().for_each(|&size| _ = engine.temporary(size)));
                assert_eq!(engine.rig.stats().peak_reserved_bytes, largest.max(GRANULE));
                engine.destroy(graph);
                engine.finish();
            }
        }
    }
}

#[test]
fn freed_blocks_are_merged_and_split() {
    for engine in engines() {
        let (graph, ()) = engine.capture(|_| {
            let parts = [(); 4].map(|()| engine.take(SIZE));
            [1, 3, 0, 2].into_iter().for_each(|index| engine.free(parts[index]));
            assert_eq!(engine.temporary(4 * SIZE), parts[0]);
            [(); 8].map(|()| engine.take(SIZE / 2)).into_iter().for_each(|it| engine.free(it));
        });
        assert_eq!(engine.rig.stats().peak_reserved_bytes, 4 * SIZE);
        engine.destroy(graph);
        engine.finish();
    }
}

#[test]
fn scratch_grows_into_the_holes_on_both_sides() {
    for engine in engines() {
        let [below, middle, above, fence] = [(); 4].map(|()| engine.take(SIZE));
        engine.rig.free_on(middle, engine.stream).unwrap();
        for address in [below, above] {
            engine.rig.gpu.launch(S2, address, SIZE, address);
            engine.rig.free_on(address, Stream(S2)).unwrap();
        }
        let (graph, ()) = engine.capture(|_| {
            assert_eq!(engine.temporary(SIZE), middle);
            engine.rig.gpu.complete(S2);
            // This request takes the two back, and fits neither.
            let other = engine.take(4 * SIZE);
            assert_eq!(engine.temporary(SIZE + MIB), middle - MIB);
            assert_eq!(engine.temporary(3 * SIZE - MIB), below);
            engine.free(other);
        });
        engine.destroy(graph);
        engine.free(fence);
        engine.finish();
    }
}

#[test]
fn an_older_block_is_not_reused_since_each_launch_reads_it() {
    for engine in engines() {
        let (earlier, output) = engine.capture(|_| engine.take(SIZE));
        let input = engine.take(SIZE);
        let (graph, ()) = engine.capture(|_| {
            [input, output].into_iter().for_each(|it| engine.rig.free_on(it, engine.stream).unwrap());
            assert!(![input, output].contains(&engine.temporary(SIZE)));
        });
        engine.destroy(earlier);
        assert_eq!(reserved_after_a_trim(&engine.rig), 3 * SIZE);
        engine.destroy(graph);
        engine.finish();
    }
}

#[test]
fn a_scope_reuses_nothing_from_before_or_after_a_capture_or_from_another_one() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let scope = rig.begin_capture(&[stream]).unwrap();
    let temporary = || rig.free(rig.take(SIZE, stream)).unwrap();
    for round in 1..=2 {
        let input = rig.take(SIZE, stream);
        rig.gpu.begin_capture(S1);
        rig.free(input).unwrap();
        (0..3).for_each(|_| temporary());
        rig.gpu.end_capture(S1);
        temporary();
        assert_eq!(rig.stats().reserved_bytes, round * 3 * SIZE);
    }
    rig.release_capture(&scope);
    assert_eq!(reserved_after_a_trim(&rig), 0);
    rig.finish();
}

#[test]
fn each_stream_of_a_capture_reuses_only_what_it_alone_has_had() {
    for engine in engines() {
        let (rig, side) = (&engine.rig, Stream(S2));
        let (graph, ()) = engine.capture(|id| {
            rig.gpu.join_capture(S2, id);
            let on_side =
                || Some(rig.take(SIZE, side)).inspect(|&it| rig.free_on(it, side).unwrap()).unwrap();
            let (declared, crossing) = (engine.take(SIZE), engine.take(SIZE));
            rig.use_on(declared, side).and(rig.free_on(crossing, side)).unwrap();
            engine.free(declared);
            let own = engine.take(SIZE);
            rig.use_on(own, engine.stream).unwrap();
            engine.free(own);
            let other = on_side();
            assert_eq!((engine.temporary(SIZE), on_side()), (own, other));
            rig.gpu.end_capture(S2);
        });
        assert_eq!(reserved_after_a_trim(rig), 4 * SIZE);
        engine.destroy(graph);
        engine.finish();
    }
}

#[test]
fn a_reused_block_that_outlives_the_capture_is_held_with_the_rest() {
    for way in WAYS {
        let engine = Engine::new(Rig::limited(4 * SIZE), way);
        let (graph, (scratch, output)) = engine.capture(|_| (engine.temporary(3 * SIZE), engine.take(SIZE)));
        assert!((scratch..scratch + 3 * SIZE).contains(&output));
        engine.rig.gpu.launch(S1, output, SIZE, 1);
        engine.free(output);
        let (later, other) = engine.capture(|_| engine.temporary(SIZE));
        assert!(!(scratch..scratch + 3 * SIZE).contains(&other));
        engine.destroy(later);

        let report = out_of_memory(engine.rig.allocate_with(Request::new(2 * SIZE).on(engine.stream)));
        assert_eq!((report.live_bytes, engine.rig.largest_block().unwrap()), (3 * SIZE, SIZE));
        engine.destroy(graph);
        let all = engine.rig.take(4 * SIZE, Stream(S2));
        engine.rig.gpu.launch(S2, all, 4 * SIZE, 2);
        engine.rig.free(all).unwrap();
        engine.finish();
    }
}

#[test]
fn scratch_waits_for_work_from_before_its_capture() {
    for way in WAYS {
        let engine = Engine::new(Rig::limited(SIZE), way);
        let earlier = engine.take(SIZE);
        engine.rig.gpu.launch(S1, earlier, SIZE, 1);
        engine.rig.free_on(earlier, engine.stream).unwrap();
        let (graph, _) = engine.capture(|_| [(); 2].map(|()| engine.temporary(SIZE)));
        engine.destroy(graph);
        engine.rig.gpu.launch(S2, engine.rig.take(SIZE, Stream(S2)), SIZE, 2);
        engine.rig.finish();
    }
}

#[test]
fn a_free_that_names_no_raw_stream_may_be_in_the_next_capture() {
    let engine = Engine::new(Rig::new(Pool::builder()), Way::RawUnnamed);
    let (first, output) = (engine.rig.gpu.begin_capture(S1), engine.take(SIZE));
    engine.rig.gpu.end_capture(S1);
    let second = engine.rig.gpu.begin_capture(S1);
    engine.free(output);
    assert_ne!(engine.temporary(SIZE), output);
    engine.rig.gpu.end_capture(S1);
    engine.rig.gpu.destroy_graph(first);
    assert_eq!(reserved_after_a_trim(&engine.rig), 2 * SIZE);
    engine.rig.gpu.destroy_graph(second);
    engine.finish();
}

#[test]
fn memory_counts_as_idle_once_its_graph_is_gone_though_it_waits_for_an_event() {
    let rig = Rig::new(Pool::builder().max_idle(0));
    let older = rig.take(SIZE, Stream(S1));
    let graph = rig.gpu.begin_capture(S1);
    rig.free_on(older, Stream(S1)).and(rig.free(rig.take(SIZE, Stream(S1)))).unwrap();
    rig.take(0, Stream(S1));
    rig.gpu.end_capture(S1);
    rig.gpu.destroy_graph(graph);
    rig.free(rig.allocate(SIZE).unwrap()).unwrap();
    assert_eq!(rig.stats().reserved_bytes, 0);
    rig.finish();
}

#[test]
fn a_second_free_is_refused() {
    for engine in engines() {
        let (graph, ()) = engine.capture(|_| {
            for address in [256, SIZE].map(|size| engine.temporary(size)) {
                assert!(matches!(engine.rig.free(address), Err(Error::DoubleFree(_))));
                assert!(matches!(engine.rig.size_of(address), Err(Error::InvalidPointer { .. })));
            }
        });
        engine.destroy(graph);
        engine.finish();
    }
}

#[test]
fn nothing_is_reused_that_the_host_can_write_or_that_debugging_holds_back() {
    let pool = Pool::builder;
    for builder in
        [pool().memory(MemoryKind::PinnedHost), pool().memory(MemoryKind::Managed), pool().delay_reuse(true)]
    {
        for way in WAYS {
            let engine = Engine::new(Rig::new(builder.clone()), way);
            let (graph, ()) = engine.capture(|_| assert_ne!(engine.temporary(SIZE), engine.temporary(SIZE)));
            engine.destroy(graph);
            engine.finish();
        }
    }
}

#[test]
fn the_graphs_of_a_shared_scope_share_their_memory_stream_by_stream() {
    let rig = Rig::new(Pool::builder());
    let (origin, side) = (rig.stream(S1, true), Stream(S2));
    let (mut scope, _) = rig.begin_shared_capture(origin).unwrap();
    let mut capture = |size| {
        assert!(!rig.share_capture(&mut scope, origin).unwrap());
        let graph = rig.gpu.begin_capture(S1);
        rig.gpu.join_capture(S2, graph);
        assert!(!rig.share_capture(&mut scope, side).unwrap());
        rig.free(rig.take(size, side)).and(rig.free(rig.take(size, origin))).unwrap();
        let outputs = [origin, side].map(|stream| rig.take(size, stream));
        [S1, S2].into_iter().for_each(|handle| rig.gpu.end_capture(handle));
        rig.end_capture(&scope);
        outputs.into_iter().for_each(|output| rig.free(output).unwrap());
        rig.gpu.destroy_graph(graph);
    };
    (1..=15).rev().for_each(|batch| capture(batch * SIZE));
    let host = allocation_counter::measure(|| (0..2000).for_each(|_| capture(SIZE)));
    assert!(host.bytes_current < 4096, "{host:?}");
    assert_eq!(reserved_after_a_trim(&rig), 2 * 15 * SIZE);
    rig.release_capture(&scope);
    assert!(matches!(rig.share_capture(&mut scope, origin), Err(Error::InvalidArgument(_))));
    assert_eq!(reserved_after_a_trim(&rig), 0);
    rig.finish();
}

#[test]
fn a_side_stream_shares_its_scratch_though_it_is_warmed_up_between_the_captures() {
    for registered in [false, true] {
        let rig = Rig::new(Pool::builder());
        let (origin, side) = (rig.stream(S1, true), Stream(S2));
        let (mut scope, _) = rig.begin_shared_capture(origin).unwrap();
        for _ in 0..6 {
            let eager = rig.stream(S2, registered);
            rig.free_on(rig.take(SIZE, eager), eager).unwrap();
            registered.then(|| rig.unregister(eager).unwrap());
            rig.trim().unwrap();
            rig.share_capture(&mut scope, origin).unwrap();
            rig.gpu.join_capture(S2, rig.gpu.begin_capture(S1));
            rig.share_capture(&mut scope, side).unwrap();
            rig.free(rig.take(SIZE, side)).unwrap();
            [S1, S2].into_iter().for_each(|handle| rig.gpu.end_capture(handle));
            rig.end_capture(&scope);
            assert_eq!(reserved_after_a_trim(&rig), SIZE);
        }
        rig.release_capture(&scope);
        rig.finish();
    }
}

#[test]
fn a_shared_scope_shares_nothing_with_work_outside_its_captures() {
    let rig = Rig::new(Pool::builder());
    let stream = rig.stream(S1, true);
    let (scope, _) = rig.begin_shared_capture(stream).unwrap();
    let temporary = |size| Some(rig.take(size, stream)).inspect(|&it| rig.free(it).unwrap());
    let captured = |size| {
        rig.gpu.begin_capture(S1);
        temporary(size).inspect(|_| rig.gpu.end_capture(S1))
    };
    let scratch = captured(SIZE);
    assert_ne!(temporary(SIZE), scratch);
    let eager = temporary(2 * SIZE);
    assert_ne!(captured(2 * SIZE), eager);
    rig.release_capture(&scope);
    rig.finish();
}

#[test]
fn a_watch_lasts_as_long_as_the_graph_that_holds_a_freed_block() {
    for way in [Way::Scope, Way::Registered, Way::RawUnnamed] {
        let engine = Engine::new(Rig::new(Pool::builder()), way);
        let rig = &engine.rig;
        let take_and_free = || {
            let block = rig.allocate_with(Request::new(SIZE).on(engine.stream).guarded()).unwrap();
            rig.free_guarded_and_watch(block).unwrap()
        };
        assert_eq!(take_and_free(), None);
        let (graph, watch) = engine.capture(|_| {
            let watch = take_and_free().unwrap();
            assert_eq!(take_and_free(), Some(watch));
            assert!(rig.fits_in_scratch(SIZE, engine.stream).unwrap());
            assert!(!rig.fits_in_scratch(4 * SIZE, engine.stream).unwrap());
            watch
        });
        assert!(!rig.fits_in_scratch(SIZE, engine.stream).unwrap());
        assert_eq!(rig.open_watches(), [watch]);
        engine.destroy(graph);
        assert_eq!(rig.open_watches(), []);
    }
}
