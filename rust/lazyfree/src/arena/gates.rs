//! Which calls may take an arena's warm paths. Each gate holds the name of the stream that it is open to.

use super::{List, Tenancy};
use crate::device::PER_THREAD;
use crate::placement::Class;
use crate::settings::Settings;

/// No stream has this name, which is another handle of the default one.
const SHUT: u64 = 1;
/// Nor this one. It lets only a free that names no stream through.
const UNNAMED: u64 = 3;
/// Sets the id or the handle of an unregistered stream apart from every token.
const RAW: u64 = 1 << 62;

/// The stream that a warm call names.
#[derive(Clone, Copy)]
pub enum Named {
    Not,
    Token(u64),
    /// An unregistered one: by its id in an allocation, and by its handle in a free. If the handle has passed
    /// to a new stream, the arena's is gone and cannot reuse the block, and anyone else waits for the device.
    Raw(u64),
}

impl Named {
    #[inline(always)]
    fn passes(self, gate: u64) -> bool {
        match self {
            Self::Not => gate != SHUT,
            Self::Token(token) => gate == token,
            Self::Raw(name) => gate == RAW | name,
        }
    }
}

pub struct Gates {
    /// Open while an allocation needs nothing but a block.
    allocate: u64,
    /// For each class, open while a free needs nothing but to release the block.
    free: [u64; 2],
}

impl Gates {
    pub const SHUT: Self = Self { allocate: SHUT, free: [SHUT; 2] };

    /// `enlisted` has a bit for each list of the roster that the arena is on.
    pub(super) fn of(settings: &Settings, tenancy: &Tenancy, enlisted: u8) -> Self {
        let binding = &tenancy.binding;
        let (lane, registered) = (binding.lane(), binding.registered().is_some());
        // A warm call would not note that an unregistered stream is still there.
        let settled = registered || (tenancy.seen && !tenancy.departing);
        let plain = settings.reuses_in_stream_order() && !(settings.delay_reuse || settings.poison);
        if !(plain && settled && binding.capture().is_none()) {
            return Self::SHUT;
        }
        let (allocating, freeing) = match registered {
            true => (binding.token(), binding.token()),
            false if binding.is_lagging() && lane.handle != PER_THREAD => (RAW | lane.id, RAW | lane.handle),
            false => (RAW | lane.id, UNNAMED),
        };
        // The warm free neither marks the fence nor enlists, so both must have been done.
        let capped = settings.max_idle.map_or(0, |_| List::Capped.bit());
        let done = |lists| binding.is_stale() && enlisted & lists == lists;
        Self {
            // A reset of the GPU frees plain allocations, which only the slow path would notice.
            allocate: if binding.owed().is_empty() && settings.can_remap { allocating } else { SHUT },
            free: Class::BOTH.map(|class| if done(List::of(class).bit() | capped) { freeing } else { SHUT }),
        }
    }

    #[inline(always)]
    pub fn let_allocate(&self, named: Named) -> bool {
        named.passes(self.allocate)
    }

    #[inline(always)]
    pub fn let_free(&self, named: Named, class: Class) -> bool {
        named.passes(self.free[class as usize])
    }
}
