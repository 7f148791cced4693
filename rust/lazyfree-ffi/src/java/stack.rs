//! Tells one Java call stack from another without making a Java object, through the JVM's tool interface.

use std::ffi::c_void;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::null_mut;
use std::sync::OnceLock;

use jni::EnvUnowned;
use jni::objects::JClass;
use jni::sys::{JNI_OK, jint, jlong, jobject};

const JVMTI_VERSION_1_0: jint = 0x3001_0000;
/// `GetStackTrace` is function 104 of `jvmti.h`, which counts from 1.
const GET_STACK_TRACE: usize = 103;
/// As many as a `Throwable` keeps by default.
const MOST_FRAMES: usize = 1024;

#[repr(C)]
#[derive(Hash)]
struct Frame {
    method: usize,
    location: jlong,
}

type GetStackTrace =
    unsafe extern "system" fn(*mut c_void, jobject, jint, jint, *mut Frame, *mut jint) -> jint;

/// Null in a JVM that was built without the interface.
fn tool_interface(env: &EnvUnowned) -> *mut c_void {
    static INTERFACE: OnceLock<usize> = OnceLock::new();
    *INTERFACE.get_or_init(|| {
        let (raw, mut vm, mut interface) = (env.as_raw(), null_mut(), null_mut());
        // SAFETY: `raw` is this thread's environment, and `vm` is used only once it has been filled.
        let found = unsafe {
            ((**raw).v1_1.GetJavaVM)(raw, &mut vm) == JNI_OK
                && ((**vm).v1_2.GetEnv)(vm, &mut interface, JVMTI_VERSION_1_0) == JNI_OK
        };
        if found { interface as usize } else { 0 }
    }) as *mut c_void
}

/// A hash of the calling thread's methods and positions in them, or 0 if the JVM does not say.
pub extern "system" fn fingerprint(env: EnvUnowned, _: JClass) -> jlong {
    let interface = tool_interface(&env);
    if interface.is_null() {
        return 0;
    }
    let (mut frames, mut count) = (Vec::with_capacity(MOST_FRAMES), 0);
    // SAFETY: the interface begins with its table of functions and is never disposed of. A null thread means
    // this one, and on success the JVM has written `count` frames, within the room that it was told of.
    unsafe {
        let get_stack_trace = *(*interface.cast::<*const GetStackTrace>()).add(GET_STACK_TRACE);
        if get_stack_trace(interface, null_mut(), 0, MOST_FRAMES as jint, frames.as_mut_ptr(), &mut count)
            != 0
        {
            return 0;
        }
        frames.set_len(count as usize);
    }
    let mut hasher = DefaultHasher::new();
    frames.hash(&mut hasher);
    hasher.finish() as jlong
}
