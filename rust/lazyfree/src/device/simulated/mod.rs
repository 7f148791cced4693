//! A GPU made of host memory, for machines without one. It is stricter than the driver: whatever
//! could corrupt memory on a real card is an error here, and is remembered as a violation.

mod contents;
#[cfg(test)]
mod controls;
mod memory;
mod timeline;

use std::ops::Range;

use memory::Space;
use parking_lot::Mutex;
use timeline::{History, Timeline};

use super::{Commons, Device, DeviceInfo, DriverError, DriverResult, Memory, MemoryKind};

const ILLEGAL_STATE: u32 = 401;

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

/// A block that the simulated driver's own pool keeps for the stream that freed it.
struct Pooled {
    address: u64,
    size: u64,
    stream: u64,
}

#[derive(Default)]
struct State {
    space: Space,
    timeline: Timeline,
    pooled: Vec<Pooled>,
    pool_bytes: u64,
    release_threshold: u64,
    calls: u64,
    /// Which calls fail, by number, and with what code.
    fault: Option<(Range<u64>, u32)>,
    violations: Vec<String>,
}

impl State {
    fn require_unused(&self, address: u64, size: u64) -> DriverResult<()> {
        require(self.timeline.users(address, size).is_empty(), "releasing memory under pending work")
    }

    fn trim_pool(&mut self, keep: u64) -> DriverResult<()> {
        for block in std::mem::take(&mut self.pooled) {
            if self.pool_bytes > keep && self.require_unused(block.address, block.size).is_ok() {
                self.space.free(block.address)?;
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
    commons: Commons,
    state: Mutex<State>,
}

impl SimulatedDevice {
    pub fn new(capacity: u64) -> Self {
        let info = DeviceInfo {
            name: "simulated device".to_owned(),
            total_bytes: capacity,
            driver_version: 0,
            virtual_memory: true,
            stream_ordered: true,
        };
        let state = Mutex::new(State { space: Space::new(capacity), ..State::default() });
        Self { info, commons: Commons::default(), state }
    }

    /// Counts a driver call, and fails it if a test asked for that.
    fn call<T>(&self, work: impl FnOnce(&mut State) -> DriverResult<T>) -> DriverResult<T> {
        let mut state = self.state.lock();
        state.calls += 1;
        if let Some((_, code)) = state.fault.as_ref().filter(|(calls, _)| calls.contains(&state.calls)) {
            return Err(DriverError::new(*code, "injected", "a simulated call failed"));
        }
        work(&mut state).inspect_err(|error| {
            if error.code == ILLEGAL_STATE {
                state.violations.push(error.context.clone());
            }
        })
    }
}

impl Device for SimulatedDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn commons(&self) -> &Commons {
        &self.commons
    }

    fn memory(&self, _: MemoryKind) -> DriverResult<Memory> {
        let total = self.info.total_bytes;
        self.call(|state| Ok(Memory { free: state.space.capacity.saturating_sub(state.space.used), total }))
    }

    fn reserve_addresses(&self, size: u64) -> DriverResult<u64> {
        self.call(|state| state.space.reserve(size))
    }

    fn free_addresses(&self, address: u64, size: u64) -> DriverResult<()> {
        self.call(|state| state.space.unreserve(address, size))
    }

    fn create_page(&self, size: u64) -> DriverResult<u64> {
        self.call(|state| state.space.create(size))
    }

    fn release_page(&self, page: u64) -> DriverResult<()> {
        self.call(|state| state.space.release(page))
    }

    fn map(&self, address: u64, size: u64, page: u64) -> DriverResult<()> {
        self.call(|state| state.space.map(address, size, page))
    }

    fn grant_access(&self, address: u64, size: u64) -> DriverResult<()> {
        self.call(|state| state.space.grant_access(address, size))
    }

    fn unmap(&self, address: u64, size: u64) -> DriverResult<()> {
        self.call(|state| {
            state.require_unused(address, size)?;
            state.space.unmap(address, size)
        })
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        self.call(|state| state.space.allocate(size))
    }

    fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        self.call(|state| {
            state.require_unused(address, state.space.size_at(address)?)?;
            state.space.free(address)
        })
    }

    fn allocate_async(&self, size: u64, stream: u64) -> DriverResult<u64> {
        self.call(|state| {
            let stream = state.timeline.uncaptured(stream)?.id;
            if let Some(at) =
                state.pooled.iter().rposition(|block| (block.size, block.stream) == (size, stream))
            {
                return Ok(state.pooled.swap_remove(at).address);
            }
            let address = state.space.allocate(size).or_else(|_| {
                state.trim_pool(0)?;
                state.space.allocate(size)
            })?;
            state.pool_bytes += size;
            Ok(address)
        })
    }

    fn free_async(&self, address: u64, stream: u64) -> DriverResult<()> {
        self.call(|state| {
            let size = state.space.size_at(address)?;
            let users = state.timeline.users(address, size);
            let stream = state.timeline.uncaptured(stream)?;
            require(users.is_subset(&stream.history), "a stream-ordered free that overtakes pending work")?;
            state.pooled.push(Pooled { address, size, stream: stream.id });
            Ok(())
        })
    }

    fn swap_release_threshold(&self, bytes: u64) -> DriverResult<u64> {
        self.call(|state| Ok(std::mem::replace(&mut state.release_threshold, bytes)))
    }

    fn driver_pool_bytes(&self) -> DriverResult<u64> {
        self.call(|state| Ok(state.pool_bytes))
    }

    fn trim_driver_pool(&self) -> DriverResult<()> {
        self.call(|state| state.trim_pool(0))
    }

    fn stream_id(&self, stream: u64) -> DriverResult<u64> {
        self.call(|state| Ok(state.timeline.uncaptured(stream)?.id))
    }

    fn owns_stream(&self, stream: u64) -> DriverResult<bool> {
        self.call(|state| state.timeline.stream(stream).map(|_| true))
    }

    fn is_capturing(&self, stream: u64) -> DriverResult<bool> {
        self.call(|state| Ok(state.timeline.stream(stream)?.capturing))
    }

    fn create_event(&self) -> DriverResult<u64> {
        self.call(|state| {
            let event = state.timeline.next_id();
            state.timeline.events.insert(event, History::new());
            Ok(event)
        })
    }

    fn destroy_event(&self, event: u64) {
        self.state.lock().timeline.events.remove(&event);
    }

    fn record(&self, event: u64, stream: u64) -> DriverResult<()> {
        self.call(|state| {
            *state.timeline.event(event)? = state.timeline.uncaptured(stream)?.history.clone();
            Ok(())
        })
    }

    fn record_all(&self, event: u64) -> DriverResult<()> {
        self.call(|state| {
            *state.timeline.event(event)? = state.timeline.everything()?;
            Ok(())
        })
    }

    fn is_done(&self, event: u64) -> DriverResult<bool> {
        self.call(|state| Ok(state.timeline.event(event)?.is_empty()))
    }

    fn wait_on_stream(&self, event: u64, stream: u64) -> DriverResult<()> {
        self.call(|state| {
            let history = state.timeline.event(event)?.clone();
            state.timeline.uncaptured(stream)?.history.extend(history);
            Ok(())
        })
    }

    fn wait_on_host(&self, event: u64) -> DriverResult<()> {
        self.call(|state| {
            let history = state.timeline.event(event)?.clone();
            state.timeline.finish(&history);
            Ok(())
        })
    }

    fn synchronize(&self) -> DriverResult<()> {
        self.call(|state| {
            let history = state.timeline.everything()?;
            state.timeline.finish(&history);
            state.trim_pool(state.release_threshold)
        })
    }

    fn fill(&self, address: u64, size: u64, byte: u8, stream: u64) -> DriverResult<()> {
        self.call(|state| {
            state.timeline.stream(stream)?;
            state.space.access(address, size, |contents, offset, part| {
                contents.fill(offset, part.len() as u64, byte)
            })
        })
    }

    fn write(&self, address: u64, bytes: &[u8], stream: u64) -> DriverResult<()> {
        self.call(|state| {
            state.timeline.finish_stream(stream)?;
            state.space.access(address, bytes.len() as u64, |contents, offset, part| {
                contents.write(offset, &bytes[part])
            })
        })
    }

    fn read(&self, address: u64, bytes: &mut [u8], stream: u64) -> DriverResult<()> {
        self.call(|state| {
            state.timeline.finish_stream(stream)?;
            let size = bytes.len() as u64;
            state
                .space
                .access(address, size, |contents, offset, part| contents.read(offset, &mut bytes[part]))
        })
    }
}
