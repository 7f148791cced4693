//! One capture scope: its hold, and its place in the device's gate until its capture ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Hold;
use crate::device::Device;
use crate::sync::Caller;

pub struct Scope {
    device: Arc<dyn Device>,
    hold: Hold,
    opener: Caller,
    /// Whether one of its streams is a blocking one.
    blocking: bool,
    /// Whether its graphs share what they free.
    shared: bool,
    open: AtomicBool,
}

impl Scope {
    /// Waits for the calls in flight that a capture would not survive. A shared scope is given its hold.
    pub fn open(device: &Arc<dyn Device>, blocking: bool, shared: Option<Hold>) -> Self {
        let opener = Caller::current();
        if blocking {
            device.device_shared().blocking_captures().open(opener);
        }
        Self {
            device: Arc::clone(device),
            shared: shared.is_some(),
            hold: shared.unwrap_or_else(Hold::for_graph),
            opener,
            blocking,
            open: AtomicBool::new(true),
        }
    }

    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    pub fn is_shared(&self) -> bool {
        self.shared
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Ordering::Acquire)
    }

    pub fn was_opened_here(&self) -> bool {
        self.opener.is_current()
    }

    /// A second call does nothing.
    pub fn end(&self) {
        if self.open.swap(false, Ordering::AcqRel) && self.blocking {
            self.device.device_shared().blocking_captures().end(self.opener);
        }
    }
}
