//! Where arenas live. One never moves or goes while its pool exists, so finding it takes no lock.

use std::array;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::arena::Arena;

pub const MAX_ARENAS: usize = 4096;

/// So many slots are part of the pool. The rest are made when one of them is needed.
const NEAR: usize = 32;

type Slot = OnceLock<Box<Arena>>;

/// The sums of the arenas' counters.
#[derive(Default)]
pub struct Traffic {
    pub live_bytes: u64,
    pub peak_live_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
}

pub struct Slots {
    /// That of the default stream, which is found without a load. Its slot stays empty.
    default: Arena,
    near: [Slot; NEAR],
    far: OnceLock<Box<[Slot]>>,
    /// A bit for each arena that has a stream.
    occupied: [AtomicU64; MAX_ARENAS / 64],
    /// The blocks that came and went in arenas which have none, and the highest peak that those saw.
    past_blocks: AtomicU64,
    past_peak: AtomicU64,
    /// Odd while an arena is changing sides.
    version: AtomicU64,
}

impl Slots {
    pub fn new(default: Arena) -> Self {
        Self {
            default,
            near: array::from_fn(|_| Slot::new()),
            far: OnceLock::new(),
            occupied: array::from_fn(|_| AtomicU64::new(0)),
            past_blocks: AtomicU64::new(0),
            past_peak: AtomicU64::new(0),
            version: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Arena> {
        if index == 0 {
            return Some(&self.default);
        }
        let slot = match self.near.get(index) {
            Some(slot) => slot,
            None => self.far.get()?.get(index - NEAR)?,
        };
        slot.get().map(|arena| &**arena)
    }

    #[inline(always)]
    pub fn only_ever_default(&self) -> bool {
        self.near[1].get().is_none()
    }

    /// The lowest arena that has no stream.
    pub fn first_vacant(&self, create: impl FnOnce(usize) -> Arena) -> Option<&Arena> {
        let mut words = self.occupied.iter().map(|word| word.load(SeqCst)).enumerate();
        let (word, bits) = words.find(|&(_, bits)| bits != u64::MAX)?;
        let index = word * 64 + bits.trailing_ones() as usize;
        let far =
            || &self.far.get_or_init(|| (NEAR..MAX_ARENAS).map(|_| Slot::new()).collect())[index - NEAR];
        self.get(index).or_else(|| {
            Some(self.near.get(index).unwrap_or_else(far).get_or_init(|| Box::new(create(index))))
        })
    }

    /// Marks an arena without live blocks. One thread at a time may, under the arena's lock.
    pub fn set_occupied(&self, arena: &Arena, occupied: bool) {
        let blocks = arena.counters().allocations();
        self.version.fetch_add(1, SeqCst);
        self.occupied[arena.index() / 64].fetch_xor(1 << (arena.index() % 64), SeqCst);
        self.past_blocks.fetch_add(if occupied { blocks.wrapping_neg() } else { blocks }, SeqCst);
        self.past_peak.fetch_max(arena.counters().peak(), SeqCst);
        self.version.fetch_add(1, SeqCst);
    }

    pub fn occupied(&self) -> impl Iterator<Item = &Arena> {
        let indices = self.occupied.iter().enumerate().flat_map(|(word, bits)| {
            let rest = |&bits: &u64| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
            let all = std::iter::successors(Some(bits.load(SeqCst)).filter(|&bits| bits != 0), rest);
            all.map(move |bits| word * 64 + bits.trailing_zeros() as usize)
        });
        indices.filter_map(|index| self.get(index))
    }

    /// Every arena that has had a stream.
    pub fn all(&self) -> impl Iterator<Item = &Arena> {
        (0..).map_while(|index| self.get(index))
    }

    pub fn traffic(&self) -> Traffic {
        let sum = |arenas: &mut dyn Iterator<Item = &Arena>, past_blocks, peak_live_bytes| {
            let start =
                Traffic { live_bytes: 0, peak_live_bytes, allocations: past_blocks, frees: past_blocks };
            arenas.map(Arena::counters).fold(start, |sum, counters| Traffic {
                frees: sum.frees + counters.frees(),
                live_bytes: sum.live_bytes + counters.live_bytes(),
                peak_live_bytes: sum.peak_live_bytes.max(counters.peak()),
                allocations: sum.allocations + counters.allocations(),
            })
        };
        let version = self.version.load(SeqCst);
        let traffic = sum(&mut self.occupied(), self.past_blocks.load(SeqCst), self.past_peak.load(SeqCst));
        std::sync::atomic::fence(SeqCst);
        let undisturbed = version.is_multiple_of(2) && version == self.version.load(SeqCst);
        if undisturbed { traffic } else { sum(&mut self.all(), 0, 0) }
    }
}
