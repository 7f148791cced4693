//! Plain allocations of device, managed or pinned memory. Each is one page, at an address of the driver's choice.

use std::ops::Range;
use std::sync::Arc;

use super::{Backing, Mobility, beyond_reach};
use crate::MemoryKind;
use crate::device::{DriverError, DriverResult};
use crate::supply::Source;
use crate::supply::heap::pages::{Fresh, Growth, Page};
use crate::units::{ADDRESS_LIMIT, GRANULE};

pub struct Segments {
    source: Arc<Source>,
    kind: MemoryKind,
}

impl Segments {
    pub fn new(source: Arc<Source>, kind: MemoryKind) -> Self {
        Self { source, kind }
    }
}

impl Backing for Segments {
    fn mobility(&self) -> Mobility {
        Mobility::ExchangeSegments
    }

    /// Allocates the fresh bytes, or down to the least if aligning them would cost too much.
    fn provide(&self, growth: &mut Growth) -> DriverResult<()> {
        let Fresh { bytes, least, most_cost, location, .. } = growth.fresh;
        let allocate = |size| self.source.driver().allocate(self.kind, size);
        let mut page = Page { size: bytes, handle: allocate(bytes)?, cost: bytes, location };
        if !page.handle.is_multiple_of(GRANULE) {
            growth.unmaps.discarded.push(page.handle);
            self.sweep(&mut growth.unmaps)?;
            if most_cost - GRANULE < least {
                let why = "no room to align a segment";
                return Err(DriverError::new(DriverError::OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", why));
            }
            page =
                Page { size: most_cost - GRANULE, handle: allocate(most_cost)?, cost: most_cost, location };
        }
        growth.pages.push(page);
        if page.handle + page.cost > ADDRESS_LIMIT {
            return Err(beyond_reach());
        }
        let start = page.handle.next_multiple_of(GRANULE);
        growth.addresses = start..start + page.size;
        Ok(())
    }

    fn unmap(&self, _range: &Range<u64>) -> DriverResult<()> {
        Ok(())
    }

    fn release(&self, handle: u64) -> DriverResult<()> {
        // A reset has freed the segment, and its address may be another's by now.
        if self.source.device().was_reset() { Ok(()) } else { self.source.driver().free(self.kind, handle) }
    }
}
