//! The streams, graphs and copies that use an arena's live blocks.

use crate::arena::Users;
use crate::order::{Hold, StreamRef};
use crate::placement::{Class, Found, flag};

view!(BlockUsers, users);

impl BlockUsers<'_, '_> {
    pub fn of(&self, address: u64) -> Option<&Users> {
        self.state.cold.users.get(&address)
    }

    pub fn add_user(&mut self, block: &Found, stream_id: Option<u64>, hold: Option<&Hold>) {
        self.state.blocks.record_mut(block).flags |= flag::SHARED;
        let users = self.state.cold.users.entry(block.address).or_default();
        stream_id.into_iter().for_each(|id| users.add_stream(id));
        users.origin.take_if(|origin| stream_id.is_some() && hold != Some(origin));
        users.add_hold(hold);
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
            self.stream().touch(at_hand);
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
}
