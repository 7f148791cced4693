//! The entries of `OrtApi` that run and release a session, wrapped so that each is a [`Call`].

use std::collections::BTreeMap;
use std::sync::OnceLock;

use lazyfree_adapter::{Failure, Outcome, overwrite, without_panic};
use parking_lot::Mutex;

use crate::api::{Api, Entry, Status};
use crate::call::{Call, Deferred};

/// Each of the entries takes at most these words, and ignores those that it does not have.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> Status;

const ENTRIES: [Entry; 3] = [Entry::Run, Entry::RunWithBinding, Entry::ReleaseSession];

struct Original {
    api: Api,
    functions: [usize; ENTRIES.len()],
}

/// Class loaders usually share one copy of ONNX Runtime, since the linker knows it by its soname. Each further copy
/// needs wrappers of its own, as no argument tells which copy is being called.
static COPIES: [OnceLock<Original>; 4] = [const { OnceLock::new() }; 4];
const WRAPPERS: [[Function; ENTRIES.len()]; 4] =
    [wrappers::<0>(), wrappers::<1>(), wrappers::<2>(), wrappers::<3>()];

/// By session and graph id, what the first run left unordered. See [`after_run`].
static KEPT: Mutex<BTreeMap<usize, BTreeMap<Vec<u8>, Deferred>>> = Mutex::new(BTreeMap::new());

const fn wrappers<const COPY: usize>() -> [Function; ENTRIES.len()] {
    [wrapper::<COPY, 0>, wrapper::<COPY, 1>, wrapper::<COPY, 2>]
}

/// # Safety
/// No other thread is in this function.
pub unsafe fn wrap_calls(api: Api) -> Outcome<()> {
    let too_many = || Failure::Unsupported("the process has too many copies of ONNX Runtime".to_owned());
    let copy = COPIES.iter().position(|it| it.get().is_none_or(|it| it.api == api)).ok_or_else(too_many)?;
    // SAFETY: the table has these entries, and each wrapper behaves as the function that it calls.
    unsafe {
        COPIES[copy].get_or_init(|| Original { api, functions: ENTRIES.map(|entry| api.slot(entry).read()) });
        ENTRIES
            .into_iter()
            .zip(WRAPPERS[copy])
            .try_for_each(|(entry, it)| overwrite(api.slot(entry), it as usize))
    }
}

unsafe extern "C" fn wrapper<const COPY: usize, const ENTRY: usize>(
    session: usize,
    options: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    h: usize,
) -> Status {
    let Some(original) = COPIES[COPY].get() else { unreachable!("it is set before a wrapper is installed") };
    // The address of a session may be issued again as soon as it is released.
    let kept =
        matches!(ENTRIES[ENTRY], Entry::ReleaseSession).then(|| KEPT.lock().remove(&session)).flatten();
    // SAFETY: the arguments are passed on as they came. No exception leaves the C API.
    let (status, call) = Call::make(|| unsafe {
        std::mem::transmute::<usize, Function>(original.functions[ENTRY])(session, options, c, d, e, f, g, h)
    });
    drop(without_panic(|| {
        let unordered = call.finish();
        match ENTRIES[ENTRY] {
            Entry::Run | Entry::RunWithBinding if status == 0 && !unordered.is_empty() => {
                // SAFETY: the second argument of both is their options.
                after_run(session, unsafe { original.api.graph_id(options) }, unordered);
            }
            _ => unordered.free(),
        }
        kept.into_iter().flat_map(BTreeMap::into_values).for_each(Deferred::free);
        Ok(())
    }));
    status
}

/// A run that names no stream may have captured a graph unseen, which goes on using the blocks that it freed.
/// Only the first run with a graph id captures, so its blocks stay until the session is released.
fn after_run(session: usize, graph_id: Vec<u8>, mut unordered: Deferred) {
    KEPT.lock().entry(session).or_default().entry(graph_id).or_insert_with(|| std::mem::take(&mut unordered));
    unordered.free();
}
