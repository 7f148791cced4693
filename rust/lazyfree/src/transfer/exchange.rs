//! Copies between a block and the caller's memory, which return when the bytes have arrived.
//!
//! Memory that only the caller can reach, such as a Java array, goes in pieces. The caller is handed a
//! piece only when the GPU has done with it, and so never waits for a kernel in the middle of its work.

use std::ops::ControlFlow;

use super::staging::{SLOT, Stage};
use super::{HostMemory, Place, Staging, Work, overlapping};
use crate::device::{Device, DriverResult};
use crate::units::MIB;
use crate::{MemoryKind, Result};

/// Below this there is too little to overlap.
const LEAST_STAGED: u64 = MIB;

/// A copy that is too short for whole slots is cut into about this many pieces.
const FEWEST_PIECES: u64 = 4;

/// One thread is fastest with pieces that stay in its cache. Several need long ones, as each wakes them.
const CACHED_PIECE: u64 = MIB / 2;

/// Pieces start at multiples of this, so that none splits an element.
const PIECE_UNIT: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
}

/// Fills or empties a piece, given its position in the copy. The piece is valid until it returns.
pub type HostSide<'a> = &'a mut dyn FnMut(u64, *mut [u8]) -> ControlFlow<()>;

struct Exchange<'a> {
    device: &'a dyn Device,
    start: u64,
    size: u64,
    stream: u64,
    direction: Direction,
}

impl Place<'_> {
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.require_apart(bytes.as_ptr().addr() as u64, bytes.len() as u64)?;
        let device = self.pool.device();
        self.pool.run(Work::Copy, *self, bytes.len() as u64, |at, stream| device.write(at, bytes, stream))
    }

    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        self.require_apart(bytes.as_ptr().addr() as u64, bytes.len() as u64)?;
        let device = self.pool.device();
        self.pool.run(Work::Copy, *self, bytes.len() as u64, |at, stream| device.read(at, bytes, stream))
    }

    /// The caller's memory may be a view of the block, and the driver does not say what an overlap gives.
    pub fn require_apart(&self, host: u64, size: u64) -> Result<()> {
        let start = self.address.wrapping_add(self.offset);
        let is_near = start.abs_diff(host) < size;
        if is_near && self.pool.device().host_memory(start).is_some() { Err(overlapping()) } else { Ok(()) }
    }

    /// Copies in pieces, until `host` breaks off. It spreads each over so many threads.
    pub fn exchange(
        &self,
        staging: &Staging,
        size: u64,
        direction: Direction,
        threads: usize,
        host: HostSide<'_>,
    ) -> Result<()> {
        let pool = self.pool;
        pool.run(Work::Copy, *self, size, |start, stream| {
            let exchange = Exchange { device: pool.device(), start, size, stream, direction };
            // Managed pages would move to the host if it touched them.
            match pool.device().host_memory(start).filter(|memory| memory.kind() == MemoryKind::PinnedHost) {
                Some(memory) => exchange.in_place(&memory, host),
                None if size < LEAST_STAGED => exchange.unstaged(host),
                None => staging.lend(pool.arenas.order(), |stage| match stage {
                    Some(stage) => exchange.staged(stage, threads, host),
                    None => exchange.unstaged(host),
                }),
            }
        })
    }
}

impl Exchange<'_> {
    /// Each piece's position and size.
    fn pieces(&self, most: u64) -> impl Iterator<Item = (u64, u64)> {
        (0..self.size).step_by(most as usize).map(move |at| (at, most.min(self.size - at)))
    }

    fn in_place(&self, memory: &HostMemory, host: HostSide<'_>) -> DriverResult<()> {
        self.device.synchronize_stream(self.stream)?;
        let _ = self.pieces(SLOT).try_for_each(|(at, size)| host(at, memory.bytes(self.start + at, size)));
        Ok(())
    }

    fn unstaged(&self, host: HostSide<'_>) -> DriverResult<()> {
        let mut scratch = vec![0; self.size.min(SLOT) as usize];
        for (at, size) in self.pieces(SLOT) {
            let piece = &mut scratch[..size as usize];
            if self.direction == Direction::ToHost {
                self.device.read(self.start + at, piece, self.stream)?;
            }
            if host(at, piece).is_break() {
                break;
            }
            if self.direction == Direction::ToDevice {
                self.device.write(self.start + at, piece, self.stream)?;
            }
        }
        Ok(())
    }

    /// The stream is waited for between the two halves of a step, so one piece at most is on its way.
    fn staged(&self, stage: &Stage, threads: usize, host: HostSide<'_>) -> DriverResult<()> {
        let most = if threads == 1 { CACHED_PIECE } else { SLOT };
        let most = (self.size / FEWEST_PIECES).next_multiple_of(PIECE_UNIT).min(most);
        let (device, stream) = (self.device, self.stream);
        let mut arriving = None;
        for (number, (at, size)) in (0..).zip(self.pieces(most)) {
            let slot = stage.slot(number, size);
            let staged = slot.addr() as u64;
            if self.direction == Direction::ToDevice {
                if host(at, slot).is_break() {
                    break;
                }
                device.synchronize_stream(stream)?;
                device.copy(self.start + at, staged, size, stream)?;
            } else {
                device.synchronize_stream(stream)?;
                device.copy(staged, self.start + at, size, stream)?;
                if arriving.replace((at, slot)).is_some_and(|(at, slot)| host(at, slot).is_break()) {
                    arriving = None;
                    break;
                }
            }
        }
        device.synchronize_stream(stream)?;
        let _ = arriving.map(|(at, slot)| host(at, slot));
        Ok(())
    }
}
