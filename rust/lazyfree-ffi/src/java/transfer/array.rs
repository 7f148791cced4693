//! A Java array's side of a copy.
//!
//! It is read and written by regions and never pinned, so the garbage collector waits for one part at most.
//! Pinning would double one thread's speed, but before JDK 22 it can make another thread's allocation fail.

use std::ops::ControlFlow;
use std::ptr::null_mut;

use jni::sys::{JNI_OK, JNI_VERSION_1_2, JNIEnv, JavaVM, JavaVMAttachArgs, jint, jobject};
use lazyfree::transfer::{Direction, HostSide};

use super::crew::Crew;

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

/// An array that other threads can use, once they have joined the JVM.
struct Shared {
    vm: *mut JavaVM,
    /// With a global reference, and the environment of the thread that made it.
    array: Array,
}

// SAFETY: any thread may use the JVM's pointer and a global reference, and helpers bring their own environment.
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
        match Crew::hire(size).and_then(|crew| Some((crew, Shared::new(self)?))) {
            Some((crew, shared)) => crew.run(&|| shared.help(&crew), &own, copy),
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
    fn new(array: &Array) -> Option<Self> {
        let (env, mut vm) = (array.env, null_mut());
        // SAFETY: the environment is this thread's, and the reference is valid.
        let global = unsafe {
            (((**env).v1_1.GetJavaVM)(env, &mut vm) == JNI_OK)
                .then(|| ((**env).v1_1.NewGlobalRef)(env, array.array))
        };
        Some(Self { vm, array: Array { array: global.filter(|global| !global.is_null())?, ..*array } })
    }

    fn help(&self, crew: &Crew) {
        let mut env = null_mut();
        let mut arguments = JavaVMAttachArgs {
            version: JNI_VERSION_1_2,
            name: c"lazyfree-copy".as_ptr().cast_mut(),
            group: null_mut(),
        };
        // SAFETY: the thread is new, and uses the environment that it is given only until it leaves the JVM.
        unsafe {
            let functions = &(**self.vm).v1_4;
            if (functions.AttachCurrentThreadAsDaemon)(self.vm, &mut env, (&raw mut arguments).cast())
                == JNI_OK
            {
                let array = Array { env: env.cast(), ..self.array };
                crew.serve(&|position, part| array.exchange(position, part));
                (functions.DetachCurrentThread)(self.vm);
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Array { env, array, .. } = self.array;
        // SAFETY: this is the thread that made the reference, and the helpers have ended.
        unsafe { ((**env).v1_1.DeleteGlobalRef)(env, array) }
    }
}
