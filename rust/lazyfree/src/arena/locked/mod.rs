//! What slow paths do to an arena. Letting go of it opens or closes the warm paths.

mod backlog;
mod capture;
mod reuse;

use std::ops::Range;
use std::sync::Arc;

pub use backlog::{RECLAIMED_AT_ONCE, Reach};

use super::parking::Weight;
use super::{Arena, Binding, Context, Gates, LOCK_MARK, List, Pin, State, Users};
use crate::device::{DriverResult, LEGACY};
use crate::order::{Fence, Fences, Hold, Next, Order, Scope, StreamRef};
use crate::placement::{self, Blocks, Class, Found, NodeId, Record, flag};
use crate::settings::Strategy;
use crate::sync::BiasedLockGuard;
use crate::{Error, Result};

/// Mapped memory that no heap has.
#[must_use = "it ends in an arena or in the shared free list"]
#[derive(Default)]
pub struct FreeRanges {
    pub ranges: Vec<Range<u64>>,
    pub fences: Fences,
}

/// A freed block whose users have yet to be turned into fences.
#[must_use]
pub struct Departure {
    pub users: Users,
    pub weight: Weight,
}

pub struct Locked<'a> {
    arena: &'a Arena,
    state: BiasedLockGuard<'a, State, LOCK_MARK>,
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.refresh();
    }
}

impl<'a> Locked<'a> {
    pub(super) fn new(arena: &'a Arena, mut state: BiasedLockGuard<'a, State, LOCK_MARK>) -> Self {
        state.cold.binding.drop_ended_scope();
        Self { arena, state }
    }

    fn refresh(&mut self) {
        self.state.gates = Gates::of(&self.context().settings, &self.state.cold, self.state.enlisted);
        self.state.registered = self.binding().registered().map_or(LEGACY, |stream_ref| stream_ref.handle);
    }

    fn context(&self) -> &'a Context {
        &self.arena.context
    }

    fn order(&self) -> &'a Order {
        &self.context().order
    }

    pub fn arena(&self) -> &'a Arena {
        self.arena
    }

    pub fn binding(&self) -> &Binding {
        &self.state.cold.binding
    }

    pub fn blocks(&self) -> &Blocks {
        &self.state.blocks
    }

    pub fn open(self) -> Result<Self> {
        if self.state.closed { Err(Error::Closed) } else { Ok(self) }
    }

    pub fn enlist(&mut self, list: List) {
        if self.state.enlisted & list.bit() == 0 {
            self.state.enlisted |= list.bit();
            self.context().idle_arenas.push(list, self.arena.index);
        }
    }

    /// Follows the arena's removal from a list.
    pub fn delist(&mut self, list: List) {
        self.state.enlisted &= !list.bit();
    }

    fn note_idle(&mut self, list: List) {
        self.enlist(list);
        if self.context().settings.max_idle.is_some() {
            self.enlist(List::Capped);
        }
        self.note_if_departed();
    }

    fn note_if_departed(&mut self) {
        if self.is_departed() {
            self.enlist(List::Departed);
        }
    }

    // The stream.

    /// Gives the arena to a stream. What the last one had queued is `owed`, and its blocks become orphans.
    pub fn bind(&mut self, stream_ref: StreamRef, owed: Fences) {
        self.stop_asking();
        self.state.blocks.flag_all(flag::ORPHANED);
        let cold = &mut self.state.cold;
        (cold.binding, cold.holds) = (Binding::to(stream_ref, owed), Default::default());
        cold.departing = false;
    }

    pub fn register(&mut self, handle: u64, token: u64) {
        self.state.cold.binding.register(handle, token);
    }

    /// Returns once no call in flight has the stream's handle.
    pub fn unregister(&mut self) {
        let (order, id) = (self.order(), self.binding().stream_ref().id);
        self.catch_up();
        self.fence_deferred();
        self.state.cold.binding.unregister(order);
        self.await_pins();
        if self.binding().stream_ref().id == id && self.binding().registered().is_none() {
            self.depart();
        }
    }

    /// Returns once no call is in flight that does not know of the scope.
    pub fn attach(&mut self, scope: &Arc<Scope>) {
        self.fence_deferred();
        self.state.cold.binding.attach(scope);
        self.state.cold.holds.forget_graph();
        self.await_pins();
    }

    fn await_pins(&mut self) {
        self.refresh();
        BiasedLockGuard::unlocked(&mut self.state, || self.arena.pins.await_none());
    }

    pub fn pin(&self, stream_ref: StreamRef) -> Pin<'a> {
        Pin::new(self.arena, stream_ref)
    }

    /// Whether nothing but a raw handle ties the arena to its stream.
    pub fn is_unclaimed(&self) -> bool {
        let binding = self.binding();
        !binding.is_vacant()
            && binding.registered().is_none()
            && binding.scope().is_none()
            && !self.arena.pins.any()
    }

    pub fn note_call(&mut self) {
        (self.state.cold.seen, self.state.cold.departing) = (true, false);
    }

    /// Whether the stream has called since the last time this was asked.
    pub fn take_seen(&mut self) -> bool {
        std::mem::take(&mut self.state.cold.seen)
    }

    /// Takes the stream to be gone, so that the arena goes with its last block.
    pub fn depart(&mut self) {
        self.state.cold.departing = true;
        self.note_if_departed();
    }

    pub fn is_departed(&self) -> bool {
        self.state.cold.departing && self.arena.counters.live_bytes() == 0
    }

    /// Empties a departed arena, unless a graph, a call in flight or a long backlog still needs it.
    pub fn vacate(&mut self) -> Option<FreeRanges> {
        if !(self.is_departed() && self.is_unclaimed()) {
            return None;
        }
        self.stop_asking();
        if !self.state.cold.graph_memory.is_empty() {
            return None;
        }
        let (in_use, parking) = (self.blocks().in_use(), &self.state.cold.parking);
        if in_use > RECLAIMED_AT_ONCE || in_use != parking.len() || !parking.ensure_recorded() {
            return None;
        }
        self.reclaim(Reach::All, |_, _, _| false).ok()?;
        let ranges: Vec<_> =
            Class::BOTH.iter().flat_map(|&class| self.blocks().heap(class).spans()).collect();
        let fences = if ranges.is_empty() { Fences::default() } else { self.fences_for_others().ok()?? };
        (self.state.blocks, *self.state.cold) = Default::default();
        Some(FreeRanges { ranges, fences })
    }

    /// Ends all service, and returns the blocks that the arena had.
    pub fn close(&mut self) -> Blocks {
        let order = self.order();
        self.state.cold.holds.pass_on(order, || Next::Nothing);
        (*self.state.cold, self.state.closed) = (Default::default(), true);
        std::mem::take(&mut self.state.blocks)
    }

    // Order.

    pub fn fences_for_others(&mut self) -> DriverResult<Option<Fences>> {
        let order = self.order();
        self.state.cold.binding.fences_for_others(order)
    }

    /// Asks a registered stream whether its work has finished. If so, the memory freed on it needs no event.
    pub fn query_stream(&mut self) -> DriverResult<()> {
        let (order, cold) = (self.order(), &mut *self.state.cold);
        if let Some(stream_ref) = cold.binding.registered().filter(|_| cold.binding.scope().is_none())
            && (cold.binding.is_stale() || cold.binding.has_lazy_waiters() || cold.holds.awaits_event())
            && order.if_uncaptured(stream_ref, || order.device().is_finished(stream_ref.handle))?
                == Some(true)
        {
            cold.binding.note_finished();
            cold.holds.pass_on(order, || Next::Nothing);
        }
        Ok(())
    }

    pub fn fence_for_block(&mut self, named: Option<StreamRef>) -> Option<Fence> {
        let order = self.order();
        self.state.cold.binding.fence_for_block(order, named)
    }

    pub fn count_sharer(&mut self, weight: Weight) {
        self.state.cold.binding.count_sharer(weight);
    }

    /// Brings the fence up to date, with the handle that the call brought.
    pub fn refresh_fence(&mut self, stream_ref: StreamRef) -> DriverResult<()> {
        self.fence_deferred();
        let order = self.order();
        self.state.cold.binding.refresh_fence(order, stream_ref)
    }

    /// Notes that free memory may have seen the stream's newest work, or is safe only because the stream waits.
    pub fn touch(&mut self, at_hand: Option<StreamRef>) {
        let order = self.order();
        self.state.cold.binding.touch(order, at_hand);
    }

    /// Makes the stream, or the host, wait for what is owed. The lock is let go meanwhile.
    fn settle(&mut self, stream_ref: StreamRef) -> Result<()> {
        while !self.binding().owed().is_empty() {
            let (order, owed) = (self.order(), self.binding().owed().clone());
            let (for_graph, debts) = (self.is_captured(), self.binding().debts());
            self.refresh();
            let _pin = self.pin(stream_ref);
            let pending =
                BiasedLockGuard::unlocked(&mut self.state, || order.follow(&owed, stream_ref, for_graph));
            if self.state.closed {
                return Err(Error::Closed);
            }
            if pending? {
                self.touch(Some(stream_ref));
            }
            self.state.cold.binding.clear_owed(debts);
        }
        Ok(())
    }

    // Blocks.

    /// Places a block in the arena's own memory, parked blocks whose work has finished included.
    pub fn place(&mut self, stream_ref: StreamRef, record: Record) -> Result<Option<u64>> {
        self.settle(stream_ref)?;
        let placed = self.place_in_scratch(record).or_else(|| self.state.blocks.place(record));
        if placed.is_some() || !self.has_waiting() {
            return Ok(placed);
        }
        self.look()?;
        Ok(self.state.blocks.place_anywhere(record))
    }

    /// Like `place`, but leaves no stone unturned.
    pub fn place_anywhere(&mut self, stream_ref: StreamRef, record: Record) -> Result<Option<u64>> {
        self.settle(stream_ref)?;
        Ok(self.place_in_scratch(record).or_else(|| self.state.blocks.place_anywhere(record)))
    }

    pub fn plant(&mut self, address: u64, record: Record, origin: u64) {
        self.state.blocks.plant(address, record, origin);
    }

    /// Records a block that the driver has placed.
    pub fn enter(&mut self, address: u64, record: Record) {
        self.state.blocks.enter(address, record);
    }

    /// Counts a block that a slow path has placed. The counters must not be due.
    pub fn admit(&mut self, address: u64, size: u64) {
        self.arena.counters.count_allocation(size);
        if let Some(hold) = self.hold()
            && let Some(block) = self.find_live(address, Class::of(size))
        {
            self.add_user(&block, None, Some(&hold));
            // A capture has waited for the work on the free memory, unless no event marked that.
            let origin = (!self.binding().is_stale() && self.binding().scope().is_none()).then_some(hold);
            let captured_on = self.captured_stream();
            let users = self.state.cold.users.entry(address).or_default();
            (users.origin, users.captured_on) = (origin, captured_on);
        }
    }

    pub fn find_live(&mut self, address: u64, class: Class) -> Option<Found> {
        self.state.blocks.find(address, class).filter(|block| block.record.state == placement::State::Live)
    }

    pub fn add_user(&mut self, block: &Found, stream_id: Option<u64>, hold: Option<&Hold>) {
        self.state.blocks.record_mut(block).flags |= flag::SHARED;
        let users = self.state.cold.users.entry(block.address).or_default();
        stream_id.into_iter().for_each(|id| users.add_stream(id));
        users.origin.take_if(|origin| stream_id.is_some() && hold != Some(origin));
        users.add_hold(hold);
    }

    pub fn users(&self, address: u64) -> Option<&Users> {
        self.state.cold.users.get(&address)
    }

    /// Takes a hold off a block, if the block is still live.
    pub fn remove_hold(&mut self, address: u64, class: Class, hold: &Hold) {
        let Some(block) = self.find_live(address, class) else { return };
        let Some(users) = self.state.cold.users.get_mut(&address) else { return };
        users.holds.retain(|other| other != hold);
        if users.is_empty() {
            self.state.cold.users.remove(&address);
            self.state.blocks.record_mut(&block).flags &= !flag::SHARED;
        }
    }

    /// Notes work that the pool itself has queued on a live block, on the arena's stream, so that reuse
    /// follows it whichever stream frees the block.
    pub fn note_own_work(&mut self, address: u64, class: Class, at_hand: Option<StreamRef>) {
        if self.context().settings.reuses_in_stream_order() {
            self.touch(at_hand);
        } else if let Some(block) = self.find_live(address, class) {
            self.add_user(&block, Some(self.binding().stream_ref().id), None);
        }
    }

    /// Notes that a failed call may have left work queued on a live block, on any stream.
    pub fn note_unknown_work(&mut self, address: u64, class: Class) {
        if let Some(block) = self.find_live(address, class) {
            self.add_user(&block, None, None);
            self.state.cold.users.entry(address).or_default().unknown_work = true;
        }
    }

    /// Takes back a live block, for reuse at once if only the arena's stream has used it. `freeing` is the
    /// id of the stream that frees, if that is known. The counters must not be due.
    pub fn take_back(
        &mut self,
        block: &Found,
        freeing: Option<u64>,
        at_hand: Option<StreamRef>,
    ) -> Option<Departure> {
        let (settings, own) = (&self.context().settings, self.binding().stream_ref().id);
        let still_live = self.arena.counters.count_free(block.record.size);
        let shared = block.record.flags & flag::SHARED != 0;
        let mut users =
            shared.then(|| self.state.cold.users.remove(&block.address)).flatten().unwrap_or_default();
        users.add_hold(self.binding().scope().map(|scope| scope.hold()));
        users.drop_ended_holds();
        let is_own = freeing == Some(own) && users.holds.is_empty() && !self.is_captured();
        let is_asked = at_hand.is_some() || self.binding().registered().is_some();
        if freeing == Some(own) && self.keep_as_scratch(block, &users, is_asked) {
            return None;
        }
        let in_order = is_own && is_asked && settings.reuses_in_stream_order();
        if in_order {
            users.streams.retain(|&id| id != own);
            self.touch(at_hand);
        } else if is_own && users.is_empty() && self.defers(at_hand) {
            self.defer(block);
            return None;
        } else {
            freeing.into_iter().for_each(|id| users.add_stream(id));
        }
        if settings.strategy != Strategy::Pool {
            self.state.blocks.forget(block);
            self.note_if_departed();
        } else if in_order && users.is_empty() && !settings.delay_reuse {
            self.state.blocks.release(block);
            if still_live == 0 {
                self.state.blocks.start_afresh();
            }
            self.note_idle(List::of(Class::of(block.record.size)));
            return None;
        } else {
            self.state.blocks.record_mut(block).state = placement::State::Parked;
        }
        let weight = self.weight(block.record.size);
        users.unknown_work |= freeing.is_none();
        Some(Departure { users, weight })
    }

    // Memory.

    /// The bytes that the idle timeout wants back. Unless that is 0, no allocation is warm.
    pub fn surplus_mut(&mut self) -> &mut u64 {
        &mut self.state.cold.surplus
    }

    pub fn drain_cache(&mut self) {
        self.state.blocks.drain_cache();
    }

    pub fn clear_loosened(&mut self) {
        self.state.blocks.clear_loosened();
    }

    /// Gives up ranges of free blocks, each given with its block's node. `None`, with nothing changed,
    /// if the work on them cannot be waited for now.
    pub fn donate(
        &mut self,
        class: Class,
        mut cuts: Vec<(NodeId, Range<u64>)>,
    ) -> DriverResult<Option<FreeRanges>> {
        if cuts.is_empty() {
            return Ok(Some(FreeRanges::default()));
        }
        let Some(fences) = self.fences_for_others()? else { return Ok(None) };
        // From the top down, because a cut leaves the block's node with what lies below it.
        cuts.sort_unstable_by_key(|(_, range)| std::cmp::Reverse(range.start));
        cuts.iter().for_each(|(node, range)| self.state.blocks.remove(class, *node, range.clone()));
        Ok(Some(FreeRanges { ranges: cuts.into_iter().map(|(_, range)| range).collect(), fences }))
    }

    pub fn limit_remainders(&mut self, largest: u64) {
        self.state.blocks.limit_remainders(largest);
    }

    /// Adds memory that is safe for the stream.
    pub fn adopt(&mut self, class: Class, range: Range<u64>, origin: u64, extend: bool) {
        self.state.blocks.add(class, range, origin, extend);
        self.note_idle(List::of(class));
    }

    /// Gives back the host memory that a past crowd of blocks left behind.
    pub fn shrink(&mut self) {
        self.state.blocks.shrink();
        self.state.cold.parking.shrink();
        self.state.cold.graph_memory.shrink();
        self.state.cold.users.shrink_to_fit();
    }

    /// Like `check`, where that is cheap enough to follow every slow path.
    #[cfg(debug_assertions)]
    pub fn check_if_small(&mut self) {
        const FEW_BLOCKS: usize = 32;
        if self.blocks().in_use() <= FEW_BLOCKS {
            self.check();
        }
    }

    /// Panics unless the arena is consistent.
    #[cfg(any(test, debug_assertions))]
    pub fn check(&mut self) {
        let live = || self.blocks().records().filter(|(_, record)| record.state == placement::State::Live);
        let counters = &self.arena.counters;
        assert_eq!(live().count() as u64, counters.allocations() - counters.frees());
        assert_eq!(live().map(|(_, record)| record.size).sum::<u64>(), counters.live_bytes());
        let shared = live().filter(|(_, record)| record.flags & flag::SHARED != 0);
        assert_eq!(shared.count(), self.state.cold.users.len());
        let parked = self.blocks().records().filter(|(_, record)| record.state == placement::State::Parked);
        let parked: std::collections::HashSet<_> = parked.map(|(address, _)| address).collect();
        assert!(self.state.cold.parking.addresses().all(|address| parked.contains(&address)));
        assert!(!self.has_parked() || self.state.enlisted & List::Parked.bit() != 0);
        if self.context().settings.strategy == Strategy::Pool {
            self.blocks().check(self.scratch().map(|(_, range)| range));
        }
    }
}
