//! The bytes of one simulated allocation, stored only where they were written.

use std::collections::HashMap;

use super::real::RealMemory;

const CHUNK: u64 = 64 << 10;

/// Fresh memory is not zero, so that code which relies on zeros is found out.
const FRESH: Chunk = Chunk::Uniform(0xCD);

#[derive(Clone)]
enum Chunk {
    Uniform(u8),
    Mixed(Vec<u8>),
}

pub enum Contents {
    Sparse(Chunks),
    /// What the host can address.
    Real(RealMemory),
}

impl Default for Contents {
    fn default() -> Self {
        Self::Sparse(Chunks::default())
    }
}

impl Contents {
    pub fn fill(&mut self, offset: u64, size: u64, byte: u8) {
        match self {
            Self::Sparse(chunks) => chunks.fill(offset, size, byte),
            Self::Real(memory) => memory.fill(offset, size as usize, byte),
        }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        match self {
            Self::Sparse(chunks) => chunks.write(offset, bytes),
            Self::Real(memory) => memory.write(offset, bytes),
        }
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        match self {
            Self::Sparse(chunks) => chunks.read(offset, bytes),
            Self::Real(memory) => memory.read(offset, bytes),
        }
    }
}

#[derive(Clone, Default)]
pub struct Chunks(HashMap<u64, Chunk>);

/// Splits a range into (chunk, offset in the chunk, offset in the range, length).
fn parts(offset: u64, size: u64) -> impl Iterator<Item = (u64, usize, usize, usize)> {
    (offset / CHUNK..(offset + size).div_ceil(CHUNK)).map(move |chunk| {
        let (start, end) = (offset.max(chunk * CHUNK), (offset + size).min((chunk + 1) * CHUNK));
        (chunk, (start % CHUNK) as usize, (start - offset) as usize, (end - start) as usize)
    })
}

impl Chunks {
    fn fill(&mut self, offset: u64, size: u64, byte: u8) {
        for (chunk, within, _, length) in parts(offset, size) {
            if length == CHUNK as usize {
                self.0.insert(chunk, Chunk::Uniform(byte));
            } else {
                self.bytes_of(chunk)[within..within + length].fill(byte);
            }
        }
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        for (chunk, within, at, length) in parts(offset, bytes.len() as u64) {
            let part = &bytes[at..at + length];
            if length == CHUNK as usize && part[1..] == part[..length - 1] {
                self.0.insert(chunk, Chunk::Uniform(part[0]));
            } else {
                self.bytes_of(chunk)[within..within + length].copy_from_slice(part);
            }
        }
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) {
        for (chunk, within, at, length) in parts(offset, bytes.len() as u64) {
            match self.0.get(&chunk).unwrap_or(&FRESH) {
                Chunk::Uniform(byte) => bytes[at..at + length].fill(*byte),
                Chunk::Mixed(stored) => {
                    bytes[at..at + length].copy_from_slice(&stored[within..within + length])
                }
            }
        }
    }

    fn bytes_of(&mut self, chunk: u64) -> &mut [u8] {
        let chunk = self.0.entry(chunk).or_insert(FRESH);
        if let Chunk::Uniform(byte) = *chunk {
            *chunk = Chunk::Mixed(vec![byte; CHUNK as usize]);
        }
        match chunk {
            Chunk::Mixed(bytes) => bytes,
            Chunk::Uniform(_) => unreachable!("expanded above"),
        }
    }
}
