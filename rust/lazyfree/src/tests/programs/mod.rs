//! Random programs on several streams, checked against a plain model after every step.
//!
//! The simulated device fails a launch that could race with an earlier block's pending work, and an
//! unmapping under any. It also fails an event on a stream that the step does not name.

mod settings;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;

use super::Rig;
use crate::device::simulated::SimulatedDevice;
use crate::placement::padded;
use crate::supply::RECORDED_FREES;
use crate::units::{GIB, GRANULE, MIB};
use crate::{CaptureScope, Error, Pool, PoolBuilder, Request, Stream};

const LIMIT: u64 = 64 * MIB;
const STREAMS: usize = 5;

/// A stream of the program. `life` counts how often its handle has been issued.
#[derive(Clone, Copy)]
struct ProgramStream {
    handle: u64,
    stream: Stream,
    life: u32,
}

#[derive(Clone, Copy)]
struct Live {
    size: u64,
    owner: u64,
    stream_index: usize,
    life: u32,
    /// The graph in whose capture it was allocated, until that is gone.
    graph: Option<u64>,
    is_growable: bool,
}

/// Freed memory that a graph saw.
#[derive(Clone, Copy)]
struct Held {
    address: u64,
    block: Live,
    graph: u64,
    /// Whether the graph's capture has both allocated and freed it.
    is_scratch: bool,
}

struct Graph {
    id: u64,
    scope: Option<CaptureScope>,
}

struct Program {
    rig: Rig,
    rng: Rng,
    streams: [ProgramStream; STREAMS],
    live: BTreeMap<u64, Live>,
    graphs: Vec<Graph>,
    held: Vec<Held>,
    /// The stream that is being captured, and its graph.
    capturing: Option<(usize, u64)>,
    allocations: u64,
    frees: u64,
    host_visible: bool,
    /// Whether even a free that names no stream queues work on one, as with the driver's pool.
    frees_use_the_stream: bool,
    keeps_page_promise: bool,
    limit: u64,
    /// Sizes are shifted up by one of these.
    scales: &'static [u32],
    /// What the pool may hold beyond twice the peak of live bytes, if the bound is checked.
    leeway: Option<u64>,
    peak: u64,
    max_idle: Option<u64>,
    /// Whether driver calls are being failed.
    faulty: bool,
    /// Whether it also has growable buffers, and sleeps.
    changes_pages: bool,
}

impl Program {
    fn new(gpu: SimulatedDevice, builder: PoolBuilder, seed: u64) -> Self {
        Self::limited(gpu, builder, seed, LIMIT)
    }

    /// With a limit that allows pages of every size, and blocks to match.
    fn large(builder: PoolBuilder, seed: u64, leeway: u64) -> Self {
        let limited = Self::limited(SimulatedDevice::new(80 * GIB), builder, seed, 16 * GIB);
        let scales: [&[u32]; 3] = [&[0], &[0, 3], &[0, 4, 9]];
        Self { scales: scales[seed as usize % 3], leeway: Some(leeway), keeps_page_promise: true, ..limited }
    }

    fn limited(gpu: SimulatedDevice, builder: PoolBuilder, seed: u64, limit: u64) -> Self {
        let streams = [0, 0x1000, 0x2000, 0x3000, 2].map(|handle| ProgramStream {
            handle,
            stream: Stream(handle),
            life: 0,
        });
        Self {
            rig: Rig::on(
                gpu,
                builder.clone().limit(limit).recorded_frees([1, 3, RECORDED_FREES][seed as usize / 2 % 3]),
            ),
            rng: Rng::with_seed(seed),
            streams,
            live: BTreeMap::new(),
            graphs: Vec::new(),
            held: Vec::new(),
            capturing: None,
            allocations: 0,
            frees: 0,
            host_visible: false,
            frees_use_the_stream: format!("{builder:?}").contains("DriverPool"),
            keeps_page_promise: false,
            limit,
            scales: &[0],
            leeway: None,
            peak: 0,
            max_idle: None,
            faulty: false,
            changes_pages: false,
        }
    }

    fn accept<T>(&self, result: crate::Result<T>) -> Option<T> {
        result.inspect_err(|error| assert!(self.faulty && matches!(error, Error::Driver(_)), "{error}")).ok()
    }

    /// Makes calls that may record events on this stream alone.
    fn on<T>(&self, index: usize, calls: impl FnOnce() -> T) -> T {
        self.rig.gpu.using(&[self.streams[index].handle], calls)
    }

    fn allocate(&mut self, index: usize) -> Option<u64> {
        let bits = *self.rng.choice(&[9, 14, 20, 21, 22, 23, 25]).unwrap();
        let scale = *self.rng.choice(self.scales).unwrap();
        let (size, reserved) = (self.rng.u64(1..=1 << (bits + scale)), self.rig.stats().reserved_bytes);
        let request = Request::new(size).on(self.streams[index].stream);
        let address = match self.on(index, || self.rig.allocate_with(request)) {
            Err(Error::OutOfMemory(report)) => {
                assert!(
                    !self.keeps_page_promise || size.next_multiple_of(GRANULE) + self.pinned() > self.limit,
                    "{report}"
                );
                return None;
            }
            other => self.accept(other)?,
        };
        assert_eq!(address % 256, 0);
        let graph = self.capturing.filter(|&(captured, _)| captured == index).map(|(_, graph)| graph);
        if let Some(graph) = graph.filter(|_| !self.host_visible) {
            self.reuse_scratch(graph, address..address + padded(size));
        }
        assert!(
            self.occupied().all(|(at, length)| at + length <= address || address + size <= at),
            "blocks overlap"
        );
        self.allocations += 1;
        self.live.insert(
            address,
            Live {
                size,
                owner: self.allocations,
                stream_index: index,
                life: self.streams[index].life,
                graph,
                is_growable: false,
            },
        );
        self.peak = self.peak.max(self.live.values().map(|block| block.size).sum());
        let peak = self.peak.max(self.occupied().map(|(_, size)| size).sum());
        if let Some(leeway) = self.leeway {
            let (now, bound) = (self.rig.stats().reserved_bytes, 2 * peak + leeway);
            assert!(
                now <= reserved.max(bound) || now == self.pinned(),
                "{now} bytes exceed the bound, {bound}"
            );
        }
        if self.host_visible {
            self.rig.gpu.touch_from_host(address, size, self.allocations);
        }
        Some(address)
    }

    fn occupied(&self) -> impl Iterator<Item = (u64, u64)> + '_ {
        let held = self.held.iter().map(|held| (held.address, held.block.size));
        self.live.iter().map(|(&address, block)| (address, block.size)).chain(held)
    }

    /// Bytes in pages that lie under a live or held block.
    fn pinned(&self) -> u64 {
        let pages = self.rig.check().into_iter();
        let pinned =
            pages.filter(|page| self.occupied().any(|(at, size)| at < page.end && page.start < at + size));
        pinned.map(|page| page.end - page.start).sum()
    }

    fn launch(&self, index: usize, address: u64, block: Live) {
        self.rig.gpu.launch(self.streams[index].handle, address, block.size, block.owner);
    }

    /// Orders a stream after the block's allocation, as a correct engine does before using it there.
    fn follow(&self, index: usize, block: Live) -> bool {
        let home = self.streams[block.stream_index];
        self.rig.gpu.order_after(self.streams[index].handle, home.handle);
        home.life == block.life
    }

    fn free(&mut self, address: u64, index: usize) {
        let block = self.live.remove(&address).unwrap();
        self.frees += 1;
        self.held.extend(block.graph.map(|graph| Held { address, block, graph, is_scratch: false }));
        if block.is_growable && self.rng.bool() {
            self.on(index, || self.rig.close_growable(address, self.streams[index].stream)).unwrap();
        } else if block.is_growable {
            self.on(block.stream_index, || self.rig.free_guarded(address)).unwrap();
        } else if self.rng.bool() && self.follow(index, block) {
            self.launch(index, address, block);
            self.on(index, || self.rig.free_on(address, self.streams[index].stream)).unwrap();
        } else if self.frees.is_multiple_of(4) && !self.frees_use_the_stream {
            // On a thread that knows nothing of the block's stream.
            let free = || std::thread::scope(|scope| scope.spawn(|| self.rig.free(address)).join());
            self.rig.gpu.using(&[], free).unwrap().unwrap();
        } else {
            self.on(block.stream_index, || self.rig.free(address)).unwrap();
        }
        let stats = self.rig.stats();
        let capped = |cap| {
            stats.reserved_bytes - self.occupied().map(|(_, size)| size).sum::<u64>() <= cap
                || stats.reserved_bytes == self.pinned()
        };
        assert!(self.max_idle.is_none_or(capped), "a whole page is idle above the cap: {stats:?}");
    }

    /// Captures a graph that allocates and frees a few blocks, older ones too, while another stream allocates.
    fn capture(&mut self, index: usize) {
        let ProgramStream { handle, stream, life } = self.streams[index];
        // Without a scope, a failed driver call could hide the capture.
        let has_scope = self.faulty || (stream.0 != handle && self.rng.bool());
        let Some(scope) = self.accept(has_scope.then(|| self.rig.begin_capture(&[stream])).transpose())
        else {
            return;
        };
        // A raw stream's graph also holds what is freed unnamed between the capture and the calls around it.
        let call = |it: &Self| has_scope || it.rig.take(0, stream) == 0;
        call(self);
        let id = self.rig.gpu.begin_capture(handle);
        call(self);
        self.graphs.push(Graph { id, scope });
        self.capturing = Some((index, id));
        for _ in 0..self.rng.usize(1..12) {
            let own = self
                .live
                .iter()
                .filter(|(_, it)| (it.stream_index, it.life) == (index, life) && !it.is_growable);
            let own: Vec<_> =
                own.filter(|(_, it)| it.graph.is_none_or(|it| it == id)).map(|(&at, _)| at).collect();
            match (self.rng.u8(0..10), self.rng.choice(own)) {
                (0, _) => _ = self.allocate((index + 1) % STREAMS),
                (1..6, Some(address)) => {
                    let block = self.live.remove(&address).unwrap();
                    self.frees += 1;
                    self.held.push(Held { address, block, graph: id, is_scratch: block.graph == Some(id) });
                    if self.rng.bool() { self.rig.free(address) } else { self.rig.free_on(address, stream) }
                        .unwrap();
                }
                _ => _ = self.allocate(index),
            }
            self.rig.check();
        }
        self.capturing = None;
        self.rig.gpu.end_capture(handle);
        call(self);
        self.graphs.last().unwrap().scope.iter().for_each(|scope| self.rig.end_capture(scope));
    }

    /// Takes a new block's memory out of what its capture has freed.
    fn reuse_scratch(&mut self, graph: u64, taken: Range<u64>) {
        let rest = |held: Held| {
            let end = held.address + padded(held.block.size);
            let parts =
                match held.is_scratch && held.graph == graph && held.address < taken.end && taken.start < end
                {
                    true => [held.address..end.min(taken.start), held.address.max(taken.end)..end],
                    false => return vec![held],
                };
            let part = |it: Range<u64>| Held {
                address: it.start,
                block: Live { size: it.end - it.start, ..held.block },
                ..held
            };
            parts.into_iter().filter(|it| !it.is_empty()).map(part).collect()
        };
        self.held = std::mem::take(&mut self.held).into_iter().flat_map(rest).collect();
    }

    fn release(&self, graph: &Graph) {
        self.rig.gpu.destroy_graph(graph.id);
        graph.scope.iter().for_each(|scope| self.rig.release_capture(scope));
    }

    /// Registers or unregisters a stream, or destroys it and gives its handle to a new stream.
    fn change_stream(&mut self, index: usize) {
        let ProgramStream { handle, stream, life } = self.streams[index];
        if stream.0 != handle {
            self.rig.unregister(stream).unwrap();
            self.streams[index].stream = Stream(handle);
        } else if self.rng.bool() {
            self.streams[index].stream = self.accept(self.rig.register(stream)).unwrap_or(stream);
        } else {
            self.rig.gpu.destroy_stream(handle);
            self.rig.gpu.reissue_handle(handle);
            self.streams[index].life = life + 1;
        }
    }

    fn step(&mut self) {
        let (index, gpu) = (self.rng.usize(..STREAMS), Arc::clone(&self.rig.gpu));
        gpu.using(&[self.streams[index].handle], || self.act(index));
        self.rig.check();
        self.rig.gpu.assert_no_violation();
        let stats = self.rig.stats();
        assert_eq!((stats.allocations, stats.frees), (self.allocations, self.frees));
        assert_eq!(stats.live_bytes, self.live.values().map(|block| block.size).sum());
        assert!(stats.peak_live_bytes == self.peak && stats.reuses <= stats.allocations);
    }

    /// Opens a growable buffer, or resizes one on any stream and uses it there.
    fn resize(&mut self, index: usize) {
        let ProgramStream { stream, life, .. } = self.streams[index];
        let growables: Vec<_> =
            self.live.iter().filter(|(_, it)| it.is_growable).map(|(&at, _)| at).collect();
        let Some(address) = self.rng.choice(growables).filter(|_| self.rng.u8(0..8) > 0) else {
            if let Some(address) = self.accept(self.rig.create_growable(Request::new(self.limit).on(stream)))
            {
                self.allocations += 1;
                let block = Live {
                    size: 0,
                    owner: self.allocations,
                    stream_index: index,
                    life,
                    graph: None,
                    is_growable: true,
                };
                self.live.insert(address, block);
            }
            return;
        };
        let bits = *self.rng.choice(&[0, 12, 22, 24, 25]).unwrap() + *self.rng.choice(self.scales).unwrap();
        let size = self.rng.u64(0..1 << bits).min(self.limit);
        let resized = match self.rig.resize(address, size, stream) {
            Err(Error::OutOfMemory(_)) => None,
            outcome => self.accept(outcome),
        };
        if resized.is_some() {
            // Whoever uses it next follows the stream on which it grew.
            let block = Live { size, ..self.live[&address] };
            if size > self.live[&address].size {
                self.rig.gpu.order_after(self.streams[block.stream_index].handle, self.streams[index].handle);
            }
            self.follow(index, block);
            self.live.insert(address, block);
            if self.streams[block.stream_index].life == block.life {
                self.launch(index, address, block);
            }
            self.peak = self.peak.max(self.live.values().map(|block| block.size).sum());
        }
    }

    fn act(&mut self, index: usize) {
        match self.changes_pages.then(|| self.rng.u8(0..100)) {
            Some(0) => {
                let swap = if self.rig.is_asleep() { Pool::wake } else { Pool::sleep };
                self.accept(self.rig.gpu.using(&[], || swap(&self.rig)));
                return;
            }
            Some(1..25) => return self.resize(index),
            _ => {}
        }
        let ProgramStream { handle, stream, .. } = self.streams[index];
        let some_block = self.rng.choice(&self.live).map(|(&address, &block)| (address, block));
        match (self.rng.u8(0..100), some_block) {
            (0..36, Some((address, _))) => self.free(address, index),
            (36..42, Some((address, block))) => {
                if self.follow(index, block) && self.accept(self.rig.use_on(address, stream)).is_some() {
                    self.launch(index, address, block);
                }
            }
            (42..45, _) => self.rig.gpu.complete(handle),
            (45, _) => drop(self.accept(self.rig.gpu.using(&[], || self.rig.trim()))),
            (46..56, _) if (1..4).contains(&index) => self.change_stream(index),
            (56..58, _) if stream.0 != handle || (index > 0 && !self.faulty) => self.capture(index),
            (58..60, _) if !self.graphs.is_empty() => {
                let graph = self.graphs.swap_remove(0);
                for Held { address, block, .. } in
                    self.held.extract_if(.., |it| it.graph == graph.id).collect::<Vec<_>>()
                {
                    if self.follow(index, block) {
                        self.launch(index, address, block);
                    }
                }
                self.live.values_mut().for_each(|block| _ = block.graph.take_if(|it| *it == graph.id));
                // The driver tells of a graph's end only after its launches.
                graph.scope.is_none().then(|| self.rig.gpu.complete(handle));
                self.release(&graph);
            }
            (60, _) => {
                let before = (self.rig.gpu.records(), self.rig.gpu.device_waits());
                (0..self.rng.u8(1..12)).for_each(|_| _ = self.accept(self.rig.tick()));
                assert_eq!((self.rig.gpu.records(), self.rig.gpu.device_waits()), before);
            }
            _ => {
                if let Some(address) = self.allocate(index) {
                    self.launch(index, address, self.live[&address]);
                }
            }
        }
    }

    /// Frees all, and shows that every byte can be had in one piece and then returned.
    fn finish(self) {
        self.rig.gpu.fail_calls(0..0, 0);
        for (&address, block) in &self.live {
            if block.is_growable { self.rig.free_guarded(address) } else { self.rig.free(address) }.unwrap();
        }
        self.graphs.iter().for_each(|graph| self.release(graph));
        self.rig.free(self.rig.allocate(self.limit - GRANULE).unwrap()).unwrap();
        self.rig.trim().unwrap();
        assert_eq!((self.rig.stats().reserved_bytes, self.rig.gpu.used_bytes()), (0, 0));
        assert_eq!((self.rig.stats().host_bytes, self.rig.gpu.host_bytes()), (0, 0));
        self.rig.finish();
    }
}
