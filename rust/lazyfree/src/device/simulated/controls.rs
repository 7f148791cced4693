//! What a test can do to the simulated device: play the engine, the other processes and bad luck.

use std::ops::Range;

use super::SimulatedDevice;
use super::memory::Extent;
use super::timeline::{History, Work};

fn share_memory(a: &[Extent], b: &[Extent]) -> bool {
    a.iter().any(|a| {
        b.iter().any(|b| a.backing == b.backing && a.range.start < b.range.end && b.range.start < a.range.end)
    })
}

impl SimulatedDevice {
    /// A device without virtual memory management, whose allocations may start anywhere.
    pub fn without_virtual_memory(mut self, misaligned: bool) -> Self {
        self.info.virtual_memory = false;
        self.state.get_mut().space.misaligned = misaligned;
        self
    }

    pub fn without_stream_ordered_allocation(mut self) -> Self {
        self.info.stream_ordered = false;
        self
    }

    /// Queues a kernel on behalf of one allocation. It stays pending until it is completed or waited for.
    pub fn launch(&self, stream: u64, address: u64, size: u64, owner: u64) {
        let history = self.state.lock().timeline.stream(stream).unwrap().history.clone();
        let extents = self.assert_no_race(address, size, owner, &history);
        let timeline = &mut self.state.lock().timeline;
        let id = timeline.next_id();
        timeline.pending.insert(id, Work { addresses: address..address + size, extents, owner });
        timeline.stream(stream).unwrap().history.insert(id);
    }

    /// Writes from the host, which no stream orders.
    pub fn touch_from_host(&self, address: u64, size: u64, owner: u64) {
        self.assert_no_race(address, size, owner, &History::new());
    }

    fn assert_no_race(&self, address: u64, size: u64, owner: u64, after: &History) -> Vec<Extent> {
        let state = self.state.lock();
        let extents = state.space.resolve(address, size).unwrap();
        for (id, work) in &state.timeline.pending {
            let races = work.owner != owner && !after.contains(id) && share_memory(&work.extents, &extents);
            assert!(!races, "{address:#x} was reused ahead of pending work on {:#x?}", work.addresses);
        }
        extents
    }

    /// Makes `stream` wait for what is queued on `other`.
    pub fn order_after(&self, stream: u64, other: u64) {
        let timeline = &mut self.state.lock().timeline;
        let history = timeline.stream(other).unwrap().history.clone();
        timeline.stream(stream).unwrap().history.extend(history);
    }

    pub fn complete(&self, stream: u64) {
        let timeline = &mut self.state.lock().timeline;
        let history = timeline.stream(stream).unwrap().history.clone();
        timeline.finish(&history);
    }

    /// Destroys a stream. Its work stays pending.
    pub fn destroy_stream(&self, handle: u64) {
        let timeline = &mut self.state.lock().timeline;
        timeline.streams.remove(&(handle, None));
        timeline.destroyed.insert(handle);
    }

    /// Gives a destroyed stream's handle to a new stream.
    pub fn reissue_handle(&self, handle: u64) {
        self.state.lock().timeline.destroyed.remove(&handle);
    }

    pub fn set_capturing(&self, stream: u64, capturing: bool) {
        self.state.lock().timeline.stream(stream).unwrap().capturing = capturing;
    }

    /// Lets another process hold this much of the device.
    pub fn let_others_hold(&self, bytes: u64) {
        self.state.lock().space.capacity = self.info.total_bytes - bytes;
    }

    /// Fails the calls with these numbers, counting the next call as 0.
    pub fn fail_calls(&self, calls: Range<u64>, code: u32) {
        let mut state = self.state.lock();
        let next = state.calls + 1;
        state.fault = Some((next + calls.start..next.saturating_add(calls.end), code));
    }

    pub fn calls(&self) -> u64 {
        self.state.lock().calls
    }

    pub fn pending_work(&self) -> usize {
        self.state.lock().timeline.pending.len()
    }

    pub fn used_bytes(&self) -> u64 {
        self.state.lock().space.used
    }

    pub fn assert_no_violation(&self) {
        assert_eq!(self.state.lock().violations, Vec::<String>::new());
    }

    pub fn assert_nothing_leaked(&self) {
        self.assert_no_violation();
        let state = self.state.lock();
        let held = (state.space.used, state.space.reservations.len(), state.timeline.events.len());
        assert_eq!(held, (0, 0, 0), "bytes, address ranges and events still held");
    }
}
