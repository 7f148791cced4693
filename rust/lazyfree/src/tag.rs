//! Names for allocations, interned so that an allocation carries only a number.

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::{Error, Result};

/// Says who an allocation is for, in out-of-memory and leak reports. Tags last as long as the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag(u16);

#[derive(Default)]
struct Names {
    by_name: HashMap<&'static str, Tag>,
    in_order: Vec<&'static str>,
}

static NAMES: LazyLock<Mutex<Names>> = LazyLock::new(Mutex::default);

impl Tag {
    /// The tag of allocations that name none.
    pub const NONE: Self = Self(0);

    /// The tag with this name, created on first use. A process can have 65,535.
    pub fn named(name: &str) -> Result<Self> {
        let mut names = NAMES.lock();
        if let Some(&tag) = names.by_name.get(name) {
            return Ok(tag);
        }
        let id = u16::try_from(names.in_order.len() + 1).map_err(|_| {
            Error::InvalidArgument(format!(
                "no room for tag \"{name}\": a process can have 65,535 tags, so name kinds of allocation, \
                 not single ones"
            ))
        })?;
        let name = String::leak(name.to_owned());
        names.in_order.push(name);
        names.by_name.insert(name, Self(id));
        Ok(Self(id))
    }

    /// The name that the tag was created with.
    pub fn name(self) -> &'static str {
        let index = usize::from(self.0).checked_sub(1);
        index.and_then(|index| NAMES.lock().in_order.get(index).copied()).unwrap_or("untagged")
    }

    /// The tag as a number, for language bindings.
    pub const fn to_bits(self) -> u16 {
        self.0
    }

    /// The inverse of [`Tag::to_bits`].
    pub const fn from_bits(bits: u16) -> Self {
        Self(bits)
    }
}
