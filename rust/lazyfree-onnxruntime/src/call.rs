//! The call into ONNX Runtime that a thread is making, and what that tells about the blocks which it frees.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr;

use lazyfree_adapter::{Handle, Outcome};

use crate::memory::Memory;

/// How a block that is being freed was allocated.
#[derive(Clone, Copy)]
enum Origin {
    Plain,
    /// In this call.
    On(Handle),
    /// On a stream that may be gone.
    EarlierCall,
}

/// Blocks that ONNX Runtime has freed, and that the pool has yet to hear of.
#[derive(Default)]
pub struct Deferred(Vec<(&'static Memory, usize, Origin)>);

impl Deferred {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits once for each GPU.
    pub fn free(mut self) {
        while let Some(&(memory, ..)) = self.0.first() {
            let of_gpu = self.0.extract_if(.., |it| ptr::eq(it.0, memory));
            memory.free_after_all_work(&of_gpu.map(|it| it.1).collect::<Vec<_>>());
        }
    }
}

#[derive(Default)]
pub struct Call {
    /// The streams that it has named, which last until it returns.
    streams: Vec<(&'static Memory, Handle)>,
    /// The stream of each live block that it has allocated on one.
    blocks: HashMap<usize, Handle>,
    /// What it freed before it had named a stream.
    deferred: Deferred,
}

thread_local!(static CURRENT: RefCell<Option<Call>> = const { RefCell::new(None) });

/// `None` outside a call. A thread's last destructors, which still free, count as outside.
fn in_call<T>(work: impl FnOnce(&mut Call) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(work)).ok().flatten()
}

impl Call {
    /// Makes a call, which a spill handler or an operator may do within another.
    pub fn make<T>(work: impl FnOnce() -> T) -> (T, Self) {
        let swap = |call| CURRENT.try_with(|current| current.replace(call)).ok().flatten();
        let outer = swap(Some(Self::default()));
        let result = work();
        (result, swap(outer).unwrap_or_default())
    }

    /// Frees what the call's streams cover, and returns the rest.
    pub fn finish(mut self) -> Deferred {
        let mut rest = std::mem::take(&mut self.deferred);
        rest.0.retain(|&(memory, block, origin)| !self.free_behind_streams(memory, block, origin));
        rest
    }

    /// An operator on any of the streams may have read the block. Returns false if there is no stream.
    fn free_behind_streams(&self, memory: &Memory, block: usize, origin: Origin) -> bool {
        let of_gpu = || self.streams.iter().filter(|it| ptr::eq(it.0, memory)).map(|it| it.1);
        let Some(first) = of_gpu().next() else { return false };
        let named = match origin {
            Origin::Plain => Some(first),
            Origin::On(stream) => Some(stream),
            Origin::EarlierCall => None,
        };
        let pool = memory.pool();
        // A block that cannot be ordered is better lost than reused.
        if of_gpu().filter(|&stream| Some(stream) != named).all(|stream| pool.use_on(block, stream).is_ok()) {
            match named {
                Some(stream) => drop(pool.free_on(block, stream)),
                None => pool.free(block),
            }
        }
        true
    }
}

/// The default stream's handle, 0, counts as none: ONNX Runtime also gives it for a stream that is only a placeholder.
pub fn allocate(memory: &'static Memory, bytes: usize, stream: Handle) -> Outcome<usize> {
    if stream == 0 {
        return memory.allocate_plain(bytes);
    }
    in_call(|call| {
        if !call.streams.iter().any(|it| it.1 == stream) {
            call.streams.push((memory, stream));
        }
    });
    let block = memory.allocate_on(bytes, stream)?;
    in_call(|call| call.blocks.insert(block, stream));
    Ok(block)
}

pub fn free(memory: &'static Memory, block: usize) -> Outcome<()> {
    let is_plain = memory.forget_plain(block);
    let handled = in_call(|call| {
        let on_stream = call.blocks.remove(&block).map_or(Origin::EarlierCall, Origin::On);
        let origin = if is_plain { Origin::Plain } else { on_stream };
        if !call.free_behind_streams(memory, block, origin) {
            call.deferred.0.push((memory, block, origin));
        }
    });
    match handled {
        Some(()) => {}
        None if is_plain => memory.free_after_all_work(&[block]),
        // It is an output, whose stream may be gone. The pool reuses it once a later run has named that stream.
        None => memory.pool().free(block),
    }
    Ok(())
}
