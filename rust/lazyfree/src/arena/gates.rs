//! Which calls may take an arena's warm paths. Each gate holds the name of the stream that it is open to.

use super::{ColdState, List};
use crate::placement::Class;
use crate::settings::{Settings, Strategy};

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
    /// In place of `allocate` for segments, which a reset of the GPU frees, and for a registered stream that records.
    allocate_with_checks: u64,
    /// Open while a free on a registered stream needs nothing but an event, or to park the block behind that stream.
    park: u64,
}

impl Gates {
    pub const SHUT: Self = Self { allocate: SHUT, free: [SHUT; 2], allocate_with_checks: SHUT, park: SHUT };

    /// `enlisted` has a bit for each list of `IdleArenas` that the arena is on.
    pub(super) fn of(settings: &Settings, cold: &ColdState, enlisted: u8) -> Self {
        let binding = &cold.binding;
        let (stream_ref, registered) = (binding.stream_ref(), binding.registered().is_some());
        // A warm call would not note that an unregistered stream is still there.
        let settled = registered || (cold.seen && !cold.departing);
        let plain = settings.strategy == Strategy::Pool && !(settings.delay_reuse || settings.poison);
        let awaits_call = !cold.holds.is_empty() || cold.awaits_record(settings);
        if !(plain && settled) || awaits_call || binding.scope().is_some() {
            return Self::SHUT;
        }
        let name = if registered { binding.token() } else { RAW | stream_ref.id };
        let records = registered && binding.records_frees();
        // The warm free does not enlist, nor mark the fence of a registered stream, so both must have been done.
        let is_marked = !registered || (binding.is_touched() && !records);
        let owes = !binding.owed().is_empty() || cold.surplus > 0;
        let gate = |is_open| if is_open { name } else { SHUT };
        Self {
            allocate: gate(!owes && settings.has_pages && !records),
            free: Class::BOTH.map(|class| {
                gate(!settings.host_visible() && is_marked && List::of(class).has(settings, enlisted))
            }),
            allocate_with_checks: gate(!owes),
            park: gate(registered),
        }
    }

    #[inline(always)]
    pub fn let_allocate(&self, named: Named) -> bool {
        named.passes(self.allocate)
    }

    #[inline(always)]
    pub fn let_allocate_with_checks(&self, named: Named) -> bool {
        named.passes(self.allocate_with_checks)
    }

    #[inline(always)]
    pub fn let_park(&self, named: Named) -> bool {
        named.passes(self.park)
    }

    #[inline(always)]
    pub fn let_free(&self, named: Named, class: Class) -> bool {
        named.passes(self.free[class as usize])
    }
}
