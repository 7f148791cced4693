//! Which calls may take an arena's warm paths. Each gate holds the name of the stream that it is open to.

use super::{ColdState, List};
use crate::placement::Class;
use crate::settings::Settings;

/// No stream has this name, which is another handle of the default one.
const SHUT: u64 = 1;
/// Sets the id of an unregistered stream apart from every token.
const RAW: u64 = 1 << 62;

/// The stream that a warm call names.
#[derive(Clone, Copy)]
pub enum Named {
    Not,
    Token(u64),
    /// The id of an unregistered one, which is not being captured.
    Raw(u64),
}

impl Named {
    #[inline(always)]
    fn passes(self, gate: u64) -> bool {
        match self {
            Self::Not => gate != SHUT && gate & RAW == 0,
            Self::Token(token) => gate == token,
            Self::Raw(id) => gate == RAW | id,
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

    /// `enlisted` has a bit for each list of `IdleArenas` that the arena is on.
    pub(super) fn of(settings: &Settings, cold: &ColdState, enlisted: u8) -> Self {
        let binding = &cold.binding;
        let (stream_ref, registered) = (binding.stream_ref(), binding.registered().is_some());
        // A warm call would not note that an unregistered stream is still there.
        let settled = registered || (cold.seen && !cold.departing);
        let plain = settings.reuses_in_stream_order() && !(settings.delay_reuse || settings.poison);
        let awaits_call = !cold.holds.is_empty() || !cold.deferred.blocks().is_empty();
        if !(plain && settled) || awaits_call || binding.scope().is_some() {
            return Self::SHUT;
        }
        let name = if registered { binding.token() } else { RAW | stream_ref.id };
        // The warm free does not enlist, nor mark the fence of a registered stream, so both must have been done.
        let capped = settings.max_idle.map_or(0, |_| List::Capped.bit());
        let done = |lists| (!registered || binding.is_touched()) && enlisted & lists == lists;
        Self {
            // A reset of the GPU frees plain allocations, which only the slow path would notice.
            allocate: if binding.owed().is_empty() && settings.has_pages { name } else { SHUT },
            free: Class::BOTH.map(|class| if done(List::of(class).bit() | capped) { name } else { SHUT }),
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
