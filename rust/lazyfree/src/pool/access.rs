//! Reading and writing live blocks from the host.

use super::Pool;
use super::blocks::flag;
use crate::device::LEGACY;
use crate::{Error, Result};

impl Pool {
    /// The size that a live block was requested with.
    pub fn size_of(&self, address: u64) -> Result<u64> {
        if address == 0 {
            return self.lock_registered(crate::Stream::DEFAULT).map(|_| 0);
        }
        self.lock_live(address).map(|(mut arena, slot)| arena.blocks.records.at(slot).size)
    }

    /// Queues the setting of `size` bytes, from `offset` into a live block, on the stream of its allocation.
    pub fn fill(&self, address: u64, offset: u64, size: u64, byte: u8) -> Result<()> {
        self.transfer(address, offset, size, |at, stream| {
            // Another stream can capture a fill, but the default one can only break a capture.
            if self.commons().endangers_capture(stream) {
                self.uncaptured(stream)?;
            }
            Ok(self.device.fill(at, size, byte, stream)?)
        })
    }

    /// Copies into a live block, after the work queued on the stream of its allocation, and waits.
    pub fn write(&self, address: u64, offset: u64, bytes: &[u8]) -> Result<()> {
        self.transfer(address, offset, bytes.len() as u64, |at, stream| {
            Ok(self.device.write(at, bytes, self.uncaptured(stream)?)?)
        })
    }

    /// Copies out of a live block, after the work queued on the stream of its allocation, and waits.
    pub fn read(&self, address: u64, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.transfer(address, offset, bytes.len() as u64, |at, stream| {
            Ok(self.device.read(at, bytes, self.uncaptured(stream)?)?)
        })
    }

    fn uncaptured(&self, stream: u64) -> Result<u64> {
        let why = "using the block's stream for this would break the graph capture in progress";
        if self.device.is_capturing(stream)? { Err(Error::InvalidState(why.to_owned())) } else { Ok(stream) }
    }

    fn transfer(
        &self,
        address: u64,
        offset: u64,
        size: u64,
        work: impl FnOnce(u64, u64) -> Result<()>,
    ) -> Result<()> {
        let _pool_and_stream_stay = self.transfers.read();
        let (length, stream) = if address == 0 {
            (self.size_of(0)?, None)
        } else {
            let (mut arena, slot) = self.lock_live(address)?;
            let record = *arena.blocks.records.at(slot);
            (record.size, arena.registered_handle().filter(|_| record.flags & flag::ORPHANED == 0))
        };
        if offset.checked_add(size).is_none_or(|end| end > length) {
            return Err(Error::InvalidArgument(format!(
                "{size} bytes at offset {offset} do not fit in a block of {length} bytes"
            )));
        }
        match stream {
            _ if size == 0 => Ok(()),
            Some(stream) => work(address + offset, stream),
            None => {
                // An unregistered stream may be gone, so the whole device stands in for it.
                let _no_capture_begins = self.open_ledger()?;
                if self.commons().any_capture() {
                    let why =
                        "a block of an unregistered stream cannot be copied while a capture scope is open";
                    return Err(Error::InvalidState(why.to_owned()));
                }
                self.device.synchronize()?;
                work(address + offset, LEGACY)?;
                Ok(self.device.synchronize()?)
            }
        }
    }
}
