//! Claims that keep freed blocks out of use: a graph's, or that of a copy in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::device::Device;
use crate::sync::ThreadKey;

/// A freed block that waits for its holds.
pub struct Held {
    /// The index of its arena.
    pub home: usize,
    pub address: u64,
    pub size: u64,
    pub holds: Vec<Hold>,
}

impl Held {
    /// Leaves the block with a hold that is still active. Gives it back if there is none.
    pub fn lodge(mut self) -> Option<Self> {
        while let Some(hold) = self.holds.pop() {
            if let Some(blocks) = &mut *hold.0.lock() {
                blocks.push(self);
                return None;
            }
        }
        Some(self)
    }
}

/// While it is active, it has the freed blocks that wait for it first.
#[derive(Clone)]
pub struct Hold(Arc<Mutex<Option<Vec<Held>>>>);

impl Default for Hold {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Some(Vec::new()))))
    }
}

impl Hold {
    pub fn is_active(&self) -> bool {
        self.0.lock().is_some()
    }

    /// Ends the claim, and returns the freed blocks that nothing else holds.
    #[must_use]
    pub fn release(&self) -> Vec<Held> {
        let blocks = self.0.lock().take();
        blocks.into_iter().flatten().filter_map(Held::lodge).collect()
    }
}

impl PartialEq for Hold {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// One capture scope: its place in the device's gates until it ends, and its hold.
pub struct Capture {
    device: Arc<dyn Device>,
    hold: Hold,
    opener: ThreadKey,
    blocking: bool,
    open: AtomicBool,
}

impl Capture {
    /// Waits for the calls in flight that a capture would not survive.
    pub fn open(device: &Arc<dyn Device>, blocking: bool) -> Self {
        let opener = ThreadKey::current();
        device.commons().captures().open(opener);
        if blocking {
            device.commons().blocking_captures().open(opener);
        }
        Self {
            device: Arc::clone(device),
            hold: Hold::default(),
            opener,
            blocking,
            open: AtomicBool::new(true),
        }
    }

    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Ordering::Acquire)
    }

    pub fn was_opened_here(&self) -> bool {
        self.opener == ThreadKey::current()
    }

    /// A second call does nothing.
    pub fn end(&self) {
        if self.open.swap(false, Ordering::AcqRel) {
            let commons = self.device.commons();
            commons.captures().end(self.opener);
            if self.blocking {
                commons.blocking_captures().end(self.opener);
            }
            commons.clean_up();
        }
    }
}
