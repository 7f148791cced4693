//! A Java array's side of a copy.
//!
//! It is read and written by regions and never pinned, so the garbage collector waits for one part at most.
//! Pinning would double one thread's speed, but before JDK 22 it can make another thread's allocation fail.

use std::ops::ControlFlow;

use jni::sys::{JNIEnv, jint, jobject};
use lazyfree::transfer::{Direction, HostSide};

use super::helpers::Jvm;
use super::workers::CopyWorkers;

#[derive(Clone, Copy)]
pub struct Array {
    env: *mut JNIEnv,
    array: jobject,
    /// JNI's letter for the type.
    element: u8,
    /// Where the copy starts.
    index: jint,
    direction: Direction,
}

/// Owns a global reference, with the environment of the thread that made it.
struct Global(Array);

/// A [`Global`]'s array, which other threads can use while that lasts.
#[derive(Clone, Copy)]
struct Shared(Array);

// SAFETY: any thread may use a global reference, and helpers bring their own environment.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

impl Array {
    /// # Safety
    /// `env` is this thread's, and `array` has elements of that type throughout the range that is copied.
    pub unsafe fn new(
        env: *mut JNIEnv,
        array: jobject,
        element: u8,
        index: jint,
        direction: Direction,
    ) -> Self {
        Self { env, array, element, index, direction }
    }

    pub fn element_size(&self) -> u64 {
        match self.element {
            b'J' | b'D' => 8,
            b'I' | b'F' => 4,
            b'S' | b'C' => 2,
            _ => 1,
        }
    }

    /// Runs a copy, which is told how many threads work on the array.
    pub fn lend<T>(&self, size: u64, copy: impl FnOnce(usize, HostSide<'_>) -> T) -> T {
        let own = |position, part| self.exchange(position, part);
        // SAFETY: the environment is this thread's.
        let jvm = || unsafe { Jvm::of(self.env) };
        match CopyWorkers::wanted(size).and_then(|wanted| Some((wanted, jvm()?, Global::new(self)?))) {
            Some((wanted, jvm, global)) => {
                let shared = Shared(global.0);
                CopyWorkers::run(
                    jvm,
                    wanted,
                    move |env, position, part| shared.with(env).exchange(position, part),
                    &own,
                    copy,
                )
            }
            None => copy(1, &mut |position, piece| {
                own(position, piece);
                ControlFlow::Continue(())
            }),
        }
    }

    fn exchange(&self, position: u64, part: *mut [u8]) {
        let index = self.index + (position / self.element_size()) as jint;
        let count = (part.len() as u64 / self.element_size()) as jint;
        macro_rules! region {
            ($get:ident, $set:ident) => {
                // SAFETY: `new` was promised the array's side, and the part is valid and `count` elements long.
                unsafe {
                    let functions = &(**self.env).v1_1;
                    match self.direction {
                        Direction::ToDevice => (functions.$get)(self.env, self.array, index, count, part.cast()),
                        Direction::ToHost => (functions.$set)(self.env, self.array, index, count, part.cast()),
                    }
                }
            };
        }
        match self.element {
            b'Z' if self.direction == Direction::ToHost => self.set_booleans(index, part),
            b'Z' => region!(GetBooleanArrayRegion, SetBooleanArrayRegion),
            b'S' => region!(GetShortArrayRegion, SetShortArrayRegion),
            b'C' => region!(GetCharArrayRegion, SetCharArrayRegion),
            b'I' => region!(GetIntArrayRegion, SetIntArrayRegion),
            b'J' => region!(GetLongArrayRegion, SetLongArrayRegion),
            b'F' => region!(GetFloatArrayRegion, SetFloatArrayRegion),
            b'D' => region!(GetDoubleArrayRegion, SetDoubleArrayRegion),
            _ => region!(GetByteArrayRegion, SetByteArrayRegion),
        }
        // SAFETY: the environment is this thread's. No region is out of range, but JNI wants to be asked.
        unsafe { ((**self.env).v1_2.ExceptionCheck)(self.env) };
    }

    /// The JVM assumes that a boolean is 0 or 1, and the device may have any byte.
    fn set_booleans(&self, index: jint, part: *mut [u8]) {
        let mut values = [false; 4096];
        for done in (0..part.len()).step_by(values.len()) {
            let count = values.len().min(part.len() - done);
            // SAFETY: as in `exchange`.
            unsafe {
                for (at, value) in values[..count].iter_mut().enumerate() {
                    *value = part.cast::<u8>().add(done + at).read() != 0;
                }
                let set = (**self.env).v1_1.SetBooleanArrayRegion;
                set(self.env, self.array, index + done as jint, count as jint, values.as_ptr());
            }
        }
    }
}

impl Shared {
    fn with(self, env: *mut JNIEnv) -> Array {
        Array { env, ..self.0 }
    }
}

impl Global {
    fn new(array: &Array) -> Option<Self> {
        // SAFETY: the environment is this thread's, and the reference is valid.
        let global = unsafe { ((**array.env).v1_1.NewGlobalRef)(array.env, array.array) };
        (!global.is_null()).then(|| Self(Array { array: global, ..*array }))
    }
}

impl Drop for Global {
    fn drop(&mut self) {
        let Array { env, array, .. } = self.0;
        // SAFETY: this is the thread that made the reference, and the helpers have done with it.
        unsafe { ((**env).v1_1.DeleteGlobalRef)(env, array) }
    }
}
