//! What a test can do to the simulated device: play the engine, the other processes and bad luck.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::memory::Extent;
use super::stalls::Stall;
use super::timeline::History;
use super::{SimulatedDevice, State};

fn share_memory(a: &[Extent], b: &[Extent]) -> bool {
    a.iter().any(|a| {
        b.iter().any(|b| a.backing == b.backing && a.range.start < b.range.end && b.range.start < a.range.end)
    })
}

fn assert_no_race(state: &State, address: u64, size: u64, owner: u64, after: &History) -> Vec<Extent> {
    let extents = state.space.resolve(address, size).unwrap();
    for work in state.timeline.pending() {
        let races = work.owner != Some(owner) && !after.covers(work) && share_memory(&work.extents, &extents);
        assert!(!races, "{address:#x} was reused ahead of pending work on {:#x?}", work.addresses);
    }
    extents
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

    pub fn without_host_pages(self) -> Self {
        Self { has_host_pages: false, ..self }
    }

    /// Gives the host this much memory for pages.
    pub fn limit_host(&self, bytes: u64) {
        self.state.lock().space.host_capacity = bytes;
    }

    pub fn is_on_host(&self, address: u64) -> bool {
        self.state.lock().space.is_on_host(address)
    }

    pub fn host_bytes(&self) -> u64 {
        self.state.lock().space.host_used
    }

    pub fn reservations(&self) -> usize {
        self.state.lock().space.reservations.len()
    }

    /// Queues a kernel on behalf of one allocation. It stays pending until it is completed or waited for.
    pub fn launch(&self, stream: u64, address: u64, size: u64, owner: u64) {
        let mut state = self.state.lock();
        let stream = state.timeline.stream(stream).unwrap();
        let extents = assert_no_race(&state, address, size, owner, &state.timeline.history(stream));
        state.timeline.queue(stream, address..address + size, extents, Some(owner));
    }

    /// Writes from the host, which no stream orders.
    pub fn touch_from_host(&self, address: u64, size: u64, owner: u64) {
        assert_no_race(&self.state.lock(), address, size, owner, &History::default());
    }

    /// Makes `stream` wait for what is queued on `other`.
    pub fn order_after(&self, stream: u64, other: u64) {
        let timeline = &mut self.state.lock().timeline;
        let history = timeline.history(timeline.stream(other).unwrap());
        timeline.follow(timeline.stream(stream).unwrap(), &history);
    }

    pub fn complete(&self, stream: u64) {
        let timeline = &mut self.state.lock().timeline;
        timeline.finish(&timeline.history(timeline.stream(stream).unwrap()));
    }

    /// Destroys a stream. Its work stays pending.
    pub fn destroy_stream(&self, handle: u64) {
        self.state.lock().timeline.destroy(handle);
    }

    /// Gives a destroyed stream's handle to a new stream.
    pub fn reissue_handle(&self, handle: u64) {
        self.state.lock().timeline.reissue(handle);
    }

    /// Returns the graph.
    pub fn begin_capture(&self, stream: u64) -> u64 {
        self.state.lock().timeline.begin_capture(stream, None)
    }

    pub fn join_capture(&self, stream: u64, graph: u64) {
        self.state.lock().timeline.begin_capture(stream, Some(graph));
    }

    pub fn end_capture(&self, stream: u64) {
        self.state.lock().timeline.end_capture(stream);
    }

    /// Stands for the end of a graph, its executables and its launches. During the capture, that fails.
    pub fn destroy_graph(&self, graph: u64) {
        self.state.lock().timeline.destroy_graph(graph);
    }

    /// How often the host has waited for the whole device.
    pub fn device_waits(&self) -> u64 {
        self.state.lock().device_waits
    }

    /// Runs calls that use no streams but these and the default one. An event on any other, or asking for its graph, is a
    /// violation, since its own thread may be ending a capture.
    pub fn using<T>(&self, streams: &[u64], calls: impl FnOnce() -> T) -> T {
        let outer = self.state.lock().used_streams.replace(streams.to_vec());
        let outcome = calls();
        self.state.lock().used_streams = outer;
        outcome
    }

    /// How often an event has been recorded.
    pub fn records(&self) -> u64 {
        self.state.lock().records
    }

    /// How often a stream has been asked whether its work has finished.
    pub fn stream_queries(&self) -> u64 {
        self.state.lock().stream_queries
    }

    /// Makes a stream one whose capture any work on the default stream would break.
    pub fn set_blocking(&self, stream: u64) {
        self.state.lock().timeline.set_blocking(stream);
    }

    /// Whether a stream's next work would come after pending work of another.
    pub fn waits_for_another_stream(&self, stream: u64) -> bool {
        self.state.lock().timeline.waits_for_another_stream(stream)
    }

    /// Makes the next call of this method of `Device` block, until the result is dropped.
    pub fn stall(&self, call: &'static str) -> Stall<'_> {
        self.stalls.add(call)
    }

    /// Does what `cudaDeviceReset` does: work, events and plain allocations go, and pages stay.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        (state.timeline, state.pooled, state.from_pool, state.pool_bytes) = Default::default();
        state.space.free_plain_allocations();
        self.reset.store(true, Relaxed);
    }

    pub fn events(&self) -> usize {
        self.state.lock().timeline.events()
    }

    /// Leaves this much out of the figure for free memory, as a driver does that can reclaim some.
    pub fn understate_free_memory(&self, bytes: u64) {
        self.state.lock().unreported = bytes;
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
        self.state.lock().timeline.pending().count()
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
        let held = (state.space.allocations(), state.space.reservations.len(), state.timeline.events());
        assert_eq!(held, (0, 0, 0), "allocations, address ranges and events still held");
    }
}
