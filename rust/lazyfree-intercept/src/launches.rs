//! Holds back the calls that queue work on a GPU, while a pool swaps the pages under its blocks.

use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use lazyfree_adapter::{Code, Failure, Library, Outcome};
use parking_lot::{RwLock, RwLockReadGuard};

use crate::callers::{self, Kind};

/// Each may have any of the [`VERSIONS`] and [`STREAM_MODES`].
const NAMES: &str = "cuGraphLaunch cuLaunch cuLaunchCooperativeKernel cuLaunchCooperativeKernelMultiDevice cuLaunchGrid \
    cuLaunchGridAsync cuLaunchKernel cuLaunchKernelEx cuMemBatchDecompressAsync cuMemcpy cuMemcpy2D cuMemcpy2DAsync \
    cuMemcpy2DUnaligned cuMemcpy3D cuMemcpy3DAsync cuMemcpy3DBatchAsync cuMemcpy3DPeer cuMemcpy3DPeerAsync cuMemcpyAsync \
    cuMemcpyAtoD cuMemcpyBatchAsync cuMemcpyDtoA cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync \
    cuMemcpyHtoD cuMemcpyHtoDAsync cuMemcpyPeer cuMemcpyPeerAsync cuMemsetD8 cuMemsetD8Async cuMemsetD16 \
    cuMemsetD16Async cuMemsetD32 cuMemsetD32Async cuMemsetD2D8 cuMemsetD2D8Async cuMemsetD2D16 cuMemsetD2D16Async \
    cuMemsetD2D32 cuMemsetD2D32Async cuStreamBatchMemOp cuStreamWaitValue32 cuStreamWaitValue64 cuStreamWriteValue32 \
    cuStreamWriteValue64";
const VERSIONS: [&str; 2] = ["", "_v2"];
const STREAM_MODES: [&str; 3] = ["", "_ptds", "_ptsz"];

/// No entry point has more arguments than `cuLaunchKernel`'s eleven, and each is a word. A wrapper passes on that many,
/// and the driver ignores those that it does not have.
type Function =
    unsafe extern "C" fn(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word) -> Code;
type Word = usize;

const ROW: usize = 16;
static ORIGINALS: [[AtomicUsize; ROW]; 12] = [const { [const { AtomicUsize::new(0) }; ROW] }; 12];

macro_rules! wrappers {
    ($($row:literal)*) => { [$(wrappers!(@row $row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
    (@row $row:literal: $($column:literal)*) => { [$(wrapper::<$row, $column>),*] };
}

static WRAPPERS: [[Function; ROW]; 12] = wrappers!(0 1 2 3 4 5 6 7 8 9 10 11);

/// Read during each call, and written during a swap.
static GATE: RwLock<()> = RwLock::new(());

/// Waits until no swap is under way, and keeps any from beginning.
pub fn enter() -> RwLockReadGuard<'static, ()> {
    GATE.read()
}

/// Waits for the calls in flight, and holds back all others until [`release`].
pub fn hold() {
    std::mem::forget(GATE.write());
}

/// # Safety
/// It follows a [`hold`], once.
pub unsafe fn release() {
    // SAFETY: the caller's condition.
    unsafe { GATE.force_unlock_write() };
}

/// lazyfree's own calls pass: they make the swap, or it waits for them.
#[inline(never)]
fn enter_unless_lazyfree() -> Option<RwLockReadGuard<'static, ()>> {
    GATE.try_read().or_else(|| (callers::of_hook().kind != Kind::Lazyfree).then(enter))
}

#[rustfmt::skip]
unsafe extern "C" fn wrapper<const ROW: usize, const COLUMN: usize>(
    a: Word, b: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, i: Word, j: Word, k: Word,
) -> Code {
    let _gate = enter_unless_lazyfree();
    // SAFETY: the arguments are those of the library, and `install` has set the address.
    unsafe { std::mem::transmute::<usize, Function>(ORIGINALS[ROW][COLUMN].load(SeqCst))(a, b, c, d, e, f, g, h, i, j, k) }
}

fn slots() -> impl Iterator<Item = (&'static AtomicUsize, usize)> {
    ORIGINALS.iter().flatten().zip(WRAPPERS.iter().flatten().map(|&wrapper| wrapper as usize))
}

/// Wraps those of the entry points that the driver has. Call it once.
pub fn install(driver: &Library) -> Outcome<()> {
    let mut slots = slots();
    for name in NAMES.split_whitespace() {
        for suffix in VERSIONS.iter().flat_map(|version| STREAM_MODES.map(|mode| format!("{version}{mode}")))
        {
            let symbol = CString::new(format!("{name}{suffix}")).unwrap_or_default();
            let Ok(address) = driver.address(&symbol) else { continue };
            let too_many =
                || Failure::Unsupported("the driver has more entry points than lazyfree knows".to_owned());
            let (original, wrapper) = slots.next().ok_or_else(too_many)?;
            original.store(address, SeqCst);
            // SAFETY: this library is never unloaded, and the wrapper can now pass its calls on.
            unsafe { driver.redirect(&symbol, wrapper) }?;
        }
    }
    Ok(())
}

/// What stands in for one of the driver's addresses, if anything does.
pub fn wrapper_of(address: usize) -> Option<usize> {
    slots().find(|slot| slot.0.load(SeqCst) == address).map(|slot| slot.1)
}
