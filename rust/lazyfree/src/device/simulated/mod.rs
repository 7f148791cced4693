//! A GPU made of host memory, for machines without one. It is stricter than the driver: whatever
//! could corrupt memory on a real card is an error here, and is remembered as a violation.

mod contents;
#[cfg(test)]
mod controls;
mod memory;
mod real;
#[cfg(test)]
mod stalls;
mod timeline;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memory::Space;
use parking_lot::{Mutex, MutexGuard};
use timeline::Timeline;

use super::host_memory::HostMemory;
use super::{
    Capture, Device, DeviceInfo, DeviceShared, DriverError, DriverResult, LEGACY, Memory, MemoryKind,
};

const ILLEGAL_STATE: u32 = 401;

/// The calls that still work after a reset.
const OUTLAST_RESET: [&str; 4] = ["unmap", "release_page", "free_addresses", "swap_release_threshold"];

fn violation(what: &str) -> DriverError {
    DriverError::new(
        ILLEGAL_STATE,
        "CUDA_ERROR_ILLEGAL_STATE",
        format!("the simulated device refuses {what}"),
    )
}

fn require(condition: bool, otherwise: &str) -> DriverResult<()> {
    if condition { Ok(()) } else { Err(violation(otherwise)) }
}

/// A block that the simulated driver's own pool keeps: for the stream that freed it, until its work is done.
struct Pooled {
    address: u64,
    size: u64,
    stream: u64,
}

#[derive(Default)]
struct State {
    /// Free bytes that the figure for free memory leaves out.
    unreported: u64,
    space: Space,
    timeline: Timeline,
    pooled: Vec<Pooled>,
    /// The addresses of all that the pool has, whether in use or not, and their bytes.
    from_pool: BTreeSet<u64>,
    pool_bytes: u64,
    release_threshold: u64,
    calls: u64,
    device_waits: u64,
    records: u64,
    /// If set, the handles that may take an event or tell their graph, besides the default stream's.
    used_streams: Option<Vec<u64>>,
    stream_queries: u64,
    /// Which calls fail, by number, and with what code.
    fault: Option<(Range<u64>, u32)>,
    violations: Vec<String>,
}

impl State {
    fn is_used(&self, stream: u64) -> bool {
        stream == LEGACY || self.used_streams.as_ref().is_none_or(|it| it.contains(&stream))
    }

    #[cold]
    fn note_failure(&mut self, error: &DriverError) {
        if error.code == ILLEGAL_STATE {
            self.violations.push(error.context.clone());
        }
    }

    fn require_unused(&self, address: u64, size: u64) -> DriverResult<()> {
        require(self.timeline.users(address, size).next().is_none(), "releasing memory under pending work")
    }

    /// The bytes change at once, which only a host view can tell, and the work on these ranges stays pending.
    fn queue(
        &mut self,
        stream: u64,
        starts: &[u64],
        size: u64,
        change: impl FnOnce(&mut Space) -> DriverResult<()>,
    ) -> DriverResult<()> {
        let id =
            if stream == LEGACY { self.timeline.uncaptured(stream) } else { self.timeline.stream(stream) }?;
        change(&mut self.space)?;
        if !self.timeline.is_capturing(id) {
            for &start in starts {
                self.timeline.queue(id, start..start + size, self.space.resolve(start, size)?, None);
            }
        }
        Ok(())
    }

    fn trim_pool(&mut self, keep: u64) -> DriverResult<()> {
        for block in std::mem::take(&mut self.pooled) {
            if self.pool_bytes > keep && self.require_unused(block.address, block.size).is_ok() {
                self.space.free(block.address)?;
                self.from_pool.remove(&block.address);
                self.pool_bytes -= block.size;
            } else {
                self.pooled.push(block);
            }
        }
        Ok(())
    }
}

pub struct SimulatedDevice {
    info: DeviceInfo,
    has_host_pages: bool,
    device_shared: DeviceShared,
    state: Mutex<State>,
    reset: AtomicBool,
    #[cfg(test)]
    stalls: stalls::Stalls,
}

impl SimulatedDevice {
    pub fn new(capacity: u64) -> Self {
        let info = DeviceInfo {
            ordinal: 0,
            uuid: [0; 16],
            name: "simulated device".to_owned(),
            total_bytes: capacity,
            driver_version: 0,
            virtual_memory: true,
            stream_ordered: true,
        };
        let state = Mutex::new(State { space: Space::new(capacity), ..State::default() });
        Self {
            info,
            has_host_pages: true,
            device_shared: DeviceShared::default(),
            state,
            reset: AtomicBool::new(false),
            #[cfg(test)]
            stalls: stalls::Stalls::default(),
        }
    }

    /// Lets another process hold this much of the device.
    pub fn let_others_hold(&self, bytes: u64) {
        self.state.lock().space.capacity = self.info.total_bytes.saturating_sub(bytes);
    }

    /// Counts a driver call, and blocks or fails it if a test asked for that.
    fn call<T>(&self, name: &str, work: impl FnOnce(&mut State) -> DriverResult<T>) -> DriverResult<T> {
        let mut state = self.admit(name)?;
        work(&mut state).inspect_err(|error| state.note_failure(error))
    }

    #[inline(never)]
    fn admit(&self, name: &str) -> DriverResult<MutexGuard<'_, State>> {
        #[cfg(test)]
        self.stalls.pass(name);
        if self.was_reset() && !OUTLAST_RESET.contains(&name) {
            return Err(DriverError::reset());
        }
        let mut state = self.state.lock();
        state.calls += 1;
        if let Some((_, code)) = state.fault.as_ref().filter(|(calls, _)| calls.contains(&state.calls)) {
            return Err(DriverError::new(*code, "injected", "a simulated call failed"));
        }
        Ok(state)
    }
}

impl Device for SimulatedDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn is_simulated(&self) -> bool {
        true
    }

    fn device_shared(&self) -> &DeviceShared {
        &self.device_shared
    }

    fn was_reset(&self) -> bool {
        self.reset.load(Relaxed)
    }

    /// Nothing else would show that time has passed, in which the fills and copies have finished.
    fn prepare_tick(&self) -> DriverResult<()> {
        self.admit("prepare_tick").map(|mut state| state.timeline.finish_fills(0))
    }

    fn memory(&self, _: MemoryKind) -> DriverResult<Memory> {
        let total = self.info.total_bytes;
        self.call("memory", |state| {
            Ok(Memory {
                free: state.space.capacity.saturating_sub(state.space.used + state.unreported),
                total,
            })
        })
    }

    fn has_host_pages(&self) -> bool {
        self.has_host_pages && self.info.virtual_memory
    }

    fn memory_for_host_pages(&self) -> DriverResult<Memory> {
        self.call("memory_for_host_pages", |State { space, .. }| {
            Ok(Memory {
                free: space.host_capacity.saturating_sub(space.host_used),
                total: space.host_capacity,
            })
        })
    }

    fn reserve_addresses(&self, size: u64) -> DriverResult<u64> {
        self.call("reserve_addresses", |state| state.space.reserve(size))
    }

    fn free_addresses(&self, address: u64, size: u64) -> DriverResult<()> {
        self.call("free_addresses", |state| state.space.unreserve(address, size))
    }

    fn create_page(&self, size: u64) -> DriverResult<u64> {
        self.call("create_page", |state| state.space.create(size))
    }

    fn create_host_page(&self, size: u64) -> DriverResult<u64> {
        self.call("create_host_page", |state| state.space.create_on_host(size))
    }

    fn release_page(&self, page: u64) -> DriverResult<()> {
        self.call("release_page", |state| state.space.release(page))
    }

    fn map(&self, address: u64, size: u64, page: u64) -> DriverResult<()> {
        self.call("map", |state| state.space.map(address, size, page))
    }

    fn grant_access(&self, address: u64, size: u64) -> DriverResult<()> {
        self.call("grant_access", |state| state.space.grant_access(address, size))
    }

    fn unmap(&self, address: u64, size: u64) -> DriverResult<()> {
        self.call("unmap", |state| {
            state.require_unused(address, size)?;
            state.space.unmap(address, size)
        })
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        self.call("allocate", |state| match kind {
            MemoryKind::Device => state.space.allocate(size),
            MemoryKind::Managed | MemoryKind::PinnedHost => state.space.allocate_on_host(kind, size, size),
        })
    }

    fn allocate_staging(&self, size: u64) -> DriverResult<u64> {
        self.call("allocate_staging", |state| state.space.allocate_on_host(MemoryKind::PinnedHost, size, 0))
    }

    fn host_memory(&self, address: u64) -> Option<Arc<HostMemory>> {
        self.state.lock().space.host_memory(address)
    }

    fn shares_managed_memory(&self) -> bool {
        true
    }

    fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        self.call("free", |state| {
            state.require_unused(address, state.space.size_at(address)?)?;
            if !state.from_pool.contains(&address) {
                return state.space.free(address);
            }
            state.pooled.push(Pooled { address, size: state.space.size_at(address)?, stream: LEGACY });
            Ok(())
        })
    }

    fn allocate_async(&self, size: u64, stream: u64) -> DriverResult<u64> {
        self.call("allocate_async", |state| {
            let stream = state.timeline.uncaptured(stream)?;
            let is_safe =
                |block: &Pooled| block.stream == stream || state.require_unused(block.address, size).is_ok();
            if let Some(at) = state.pooled.iter().rposition(|block| block.size == size && is_safe(block)) {
                return Ok(state.pooled.swap_remove(at).address);
            }
            let address = state.space.allocate(size).or_else(|_| {
                state.trim_pool(0)?;
                state.space.allocate(size)
            })?;
            state.from_pool.insert(address);
            state.pool_bytes += size;
            Ok(address)
        })
    }

    fn free_async(&self, address: u64, stream: u64) -> DriverResult<()> {
        self.call("free_async", |state| {
            let size = state.space.size_at(address)?;
            let stream = state.timeline.uncaptured(stream)?;
            let history = state.timeline.history(stream);
            let in_order = state.timeline.users(address, size).all(|work| history.covers(work));
            require(in_order, "a stream-ordered free that overtakes pending work")?;
            state.pooled.push(Pooled { address, size, stream });
            Ok(())
        })
    }

    fn swap_release_threshold(&self, bytes: u64) -> DriverResult<u64> {
        self.call("swap_release_threshold", |state| {
            Ok(std::mem::replace(&mut state.release_threshold, bytes))
        })
    }

    fn driver_pool_bytes(&self) -> DriverResult<u64> {
        self.call("driver_pool_bytes", |state| Ok(state.pool_bytes))
    }

    fn trim_driver_pool(&self, keep: u64) -> DriverResult<()> {
        self.call("trim_driver_pool", |state| state.trim_pool(keep))
    }

    fn stream_id(&self, stream: u64) -> DriverResult<u64> {
        self.call("stream_id", |state| state.timeline.uncaptured(stream))
    }

    fn owns_stream(&self, stream: u64) -> DriverResult<bool> {
        self.call("owns_stream", |state| state.timeline.stream(stream).map(|_| true))
    }

    fn is_blocking(&self, stream: u64) -> DriverResult<bool> {
        self.call("is_blocking", |state| Ok(state.timeline.is_blocking(state.timeline.uncaptured(stream)?)))
    }

    fn is_capturing(&self, stream: u64) -> DriverResult<bool> {
        self.call("is_capturing", |state| Ok(state.timeline.is_capturing(state.timeline.stream(stream)?)))
    }

    fn is_finished(&self, stream: u64) -> DriverResult<bool> {
        self.call("is_finished", |State { timeline, stream_queries, .. }| {
            *stream_queries += 1;
            Ok(timeline.history(timeline.uncaptured(stream)?).is_empty())
        })
    }

    fn may_be_capturing(&self, stream: u64) -> bool {
        // Only a test can begin a capture, and the device's lock would be most of a warm call.
        cfg!(test) && self.is_capturing(stream) != Ok(false)
    }

    fn capture_of(&self, stream: u64) -> DriverResult<Option<Capture>> {
        self.call("capture_of", |state| {
            require(state.is_used(stream), "asking for the graph of a stream that the call does not use")?;
            Ok(state.timeline.capture_of(state.timeline.stream(stream)?))
        })
    }

    fn when_graph_is_gone(&self, graph: u64, notify: Box<dyn FnOnce() + Send>) -> DriverResult<()> {
        self.call("when_graph_is_gone", |state| state.timeline.watch_graph(graph, notify))
    }

    fn create_event(&self) -> DriverResult<u64> {
        self.call("create_event", |state| Ok(state.timeline.create_event()))
    }

    fn destroy_event(&self, event: u64) {
        let mut state = self.state.lock();
        if !state.timeline.destroy_event(event) && !self.was_reset() {
            state.violations.push("destroying an event twice".to_owned());
        }
    }

    fn record(&self, event: u64, stream: u64) -> DriverResult<()> {
        self.call("record", |state| {
            state.records += 1;
            require(state.is_used(stream), "an event on a stream that the call does not use")?;
            state.timeline.record(event, stream)
        })
    }

    fn is_done(&self, event: u64) -> DriverResult<bool> {
        self.call("is_done", |State { timeline, .. }| Ok(timeline.pending_before(event)?.is_empty()))
    }

    fn wait_on_stream(&self, event: u64, stream: u64) -> DriverResult<()> {
        self.call("wait_on_stream", |State { timeline, .. }| {
            let (history, stream) = (timeline.pending_before(event)?, timeline.uncaptured(stream)?);
            timeline.follow(stream, &history);
            Ok(())
        })
    }

    fn wait_on_host(&self, event: u64) -> DriverResult<()> {
        self.call("wait_on_host", |State { timeline, .. }| {
            timeline.pending_before(event).map(|it| timeline.finish(&it))
        })
    }

    fn synchronize(&self) -> DriverResult<()> {
        self.call("synchronize", |state| {
            let history = state.timeline.everything();
            state.device_waits += 1;
            state.timeline.finish(&history);
            state.trim_pool(state.release_threshold)
        })
    }

    fn synchronize_stream(&self, stream: u64) -> DriverResult<()> {
        self.call("synchronize_stream", |state| state.timeline.finish_stream(stream))
    }

    fn fill(&self, address: u64, size: u64, byte: u8, stream: u64) -> DriverResult<()> {
        self.call("fill", |state| {
            state.queue(stream, &[address], size, |space| {
                space.access(address, size, |contents, offset, part| {
                    contents.fill(offset, part.len() as u64, byte)
                })
            })
        })
    }

    fn copy(&self, to: u64, from: u64, size: u64, stream: u64) -> DriverResult<()> {
        self.call("copy", |state| state.queue(stream, &[to, from], size, |space| space.copy(to, from, size)))
    }

    fn write(&self, address: u64, bytes: &[u8], stream: u64) -> DriverResult<()> {
        self.call("write", |state| {
            state.timeline.finish_stream(stream)?;
            state.space.access(address, bytes.len() as u64, |contents, offset, part| {
                contents.write(offset, &bytes[part])
            })
        })
    }

    fn read(&self, address: u64, bytes: &mut [u8], stream: u64) -> DriverResult<()> {
        self.call("read", |state| {
            state.timeline.finish_stream(stream)?;
            let size = bytes.len() as u64;
            state
                .space
                .access(address, size, |contents, offset, part| contents.read(offset, &mut bytes[part]))
        })
    }
}
