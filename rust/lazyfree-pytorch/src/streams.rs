//! Which of libtorch's streams are registered with a pool.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use lazyfree_adapter::{Handle, Pool};

#[derive(Clone, Copy)]
pub struct Stream {
    pub handle: Handle,
    /// Whether it is one of the few that libtorch makes for itself, and never destroys.
    pub permanent: bool,
}

/// The permanent streams that have been met since the last capture began, and whether each was registered.
#[derive(Default)]
pub struct Streams(BTreeMap<Handle, bool>);

impl Streams {
    /// A registered stream allocates and frees with no driver call.
    pub fn meet(&mut self, pool: &Pool, stream: Stream) {
        if stream.permanent {
            self.0.entry(stream.handle).or_insert_with(|| pool.register(stream.handle));
        }
    }

    pub fn leave_unregistered(&mut self, stream: Stream) {
        if stream.permanent {
            self.0.entry(stream.handle).or_insert(false);
        }
    }

    /// Any stream may join a capture unannounced, and the idle timeout may query a registered one from its
    /// thread. So none stays registered while a capture is open.
    pub fn unregister_all(&mut self, pool: &Pool) {
        for (handle, registered) in std::mem::take(&mut self.0) {
            if registered {
                pool.unregister(handle);
            }
        }
    }
}
