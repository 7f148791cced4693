//! Keeps one copy of a JNI library in the process, for all class loaders.
//!
//! The JVM gives a file to one class loader only, so each loads a copy of its own. The first becomes the
//! *resident*, and is never unloaded. A later one is a *visitor*: it has the resident bind the native methods,
//! and then refuses to load, so that the JVM unloads it at once. A visitor must leave nothing behind, so
//! nothing here touches a thread-local or keeps memory for it.
//!
//! `NativeLoader.java` is the other half. It lets one thread load at a time, and says what it wants in that
//! thread's name, since `JNI_OnLoad` takes no argument and a relocated class has no name that is known here.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jni_sys::{JNI_ERR, JNI_OK, JNI_VERSION_1_8, JNINativeMethod, jclass};
pub use jni_sys::{JNIEnv, JavaVM, jint};

/// A request is this, the class as JNI writes its name, a space, and a checksum of the library.
const ASKING: &[u8] = b"lazyfree binds ";
/// `NativeLoader` knows these texts.
const BOUND: &CStr = c"bound to the resident copy";
const TAKEN: &CStr = c"already loaded in another classloader";
/// In signatures, it stands for the package of the class that is bound.
const HOME: &str = "io/lazyfree/";

/// What [`entry_points`] exports beside `JNI_OnLoad`. Copies of every release call each other's.
const BIND: &CStr = c"LazyfreeBindIfResident";
type Bind = unsafe extern "C" fn(*mut JNIEnv, *const c_char) -> bool;

/// The one request that this copy serves, once it is a resident.
static SERVED: OnceLock<CString> = OnceLock::new();

/// A native method's name, signature and function.
pub type Method = (&'static CStr, &'static CStr, *mut c_void);

/// Exports what the JVM and other copies call. Each of the methods must have the signature beside it.
#[macro_export]
macro_rules! entry_points {
    ($methods:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "system" fn JNI_OnLoad(vm: *mut $crate::JavaVM, _: usize) -> $crate::jint {
            // SAFETY: the JVM passes itself.
            unsafe { $crate::on_load(vm, $methods) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn LazyfreeBindIfResident(
            env: *mut $crate::JNIEnv,
            request: *const std::ffi::c_char,
        ) -> bool {
            // SAFETY: `on_load` passes its environment and a terminated text.
            unsafe { $crate::bind_if_resident(env, std::ffi::CStr::from_ptr(request), $methods) }
        }
    };
}

/// Keeps this copy loaded for good. Call it before anything that outlasts a call can point into the copy.
pub fn pin() {
    // Not a `Once`: its waiter might be a library's initialiser, which holds the linker's lock.
    static PINNED: AtomicBool = AtomicBool::new(false);
    if !PINNED.load(Relaxed) {
        system::pin((&raw const SERVED).cast());
        PINNED.store(true, Relaxed);
    }
}

/// The name that JNI has for a class in the package of the one that this copy serves.
pub fn beside_served_class(name: &str) -> CString {
    let package = SERVED.get().map_or(HOME.as_bytes(), |request| package_in(request));
    terminated([package, name.as_bytes()].concat())
}

/// # Safety
/// The JVM is loading this library on this thread, and the methods have their signatures.
pub unsafe fn on_load(vm: *mut JavaVM, methods: &[Method]) -> jint {
    let mut env = null_mut();
    // SAFETY: the caller's conditions. Any symbol named `BIND` is that of `entry_points`.
    unsafe {
        if ((**vm).v1_2.GetEnv)(vm, &mut env, JNI_VERSION_1_8) != JNI_OK {
            return JNI_ERR;
        }
        let env = env.cast::<JNIEnv>();
        // Without a request it is loaded for its C API, perhaps under a JNI library that has no `JNI_OnLoad`.
        let Some(request) = thread_name(env).filter(|name| name.to_bytes().starts_with(ASKING)) else {
            return JNI_VERSION_1_8;
        };
        let binds = |symbol| std::mem::transmute::<*mut c_void, Bind>(symbol)(env, request.as_ptr());
        if system::any_export(BIND, binds) {
            return refuse(env, BOUND);
        }
        if SERVED.get().is_some() {
            return refuse(env, TAKEN);
        }
        if !bind(env, &request, methods) {
            return JNI_ERR;
        }
        pin();
        SERVED.get_or_init(|| request);
    }
    JNI_VERSION_1_8
}

/// Returns whether this copy serves the request. If binding fails, an exception is pending.
///
/// # Safety
/// As for [`on_load`], of a visitor or of this copy, and `env` is this thread's.
pub unsafe fn bind_if_resident(env: *mut JNIEnv, request: &CStr, methods: &[Method]) -> bool {
    let serves = SERVED.get().is_some_and(|served| **served == *request);
    if serves {
        // SAFETY: the caller's conditions.
        unsafe { bind(env, request, methods) };
    }
    serves
}

/// Binds methods whose signatures name no class of ours. If it fails, an exception is pending.
///
/// # Safety
/// `env` is this thread's, `class` refers to a class, and the methods have their signatures.
pub unsafe fn register(env: *mut JNIEnv, class: jclass, methods: &[Method]) -> bool {
    // SAFETY: the caller's conditions.
    unsafe { register_in(HOME.as_bytes(), env, class, methods) }
}

/// # Safety
/// As for [`bind_if_resident`].
unsafe fn bind(env: *mut JNIEnv, request: &CStr, methods: &[Method]) -> bool {
    // SAFETY: the caller's conditions. While a library loads, `FindClass` asks the class loader that wants it.
    unsafe {
        let class = ((**env).v1_1.FindClass)(env, terminated(class_in(request).to_vec()).as_ptr());
        !class.is_null() && register_in(package_in(request), env, class, methods)
    }
}

/// # Safety
/// As for [`register`].
unsafe fn register_in(package: &[u8], env: *mut JNIEnv, class: jclass, methods: &[Method]) -> bool {
    methods.iter().all(|&(name, signature, function)| {
        let signature = signature.to_string_lossy();
        let parts: Vec<_> = signature.split(HOME).map(str::as_bytes).collect();
        let signature = terminated(parts.join(package));
        let (name, signature) = (name.as_ptr().cast_mut(), signature.as_ptr().cast_mut());
        let method = JNINativeMethod { name, signature, fnPtr: function };
        // SAFETY: the caller's conditions, and the texts outlast the call.
        unsafe { ((**env).v1_1.RegisterNatives)(env, class, &method, 1) == JNI_OK }
    })
}

fn class_in(request: &CStr) -> &[u8] {
    request.to_bytes()[ASKING.len()..].split(|&byte| byte == b' ').next().unwrap_or_default()
}

/// With its last slash.
fn package_in(request: &CStr) -> &[u8] {
    let class = class_in(request);
    &class[..class.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)]
}

/// JNI's texts have no zero byte.
fn terminated(text: Vec<u8>) -> CString {
    CString::new(text).unwrap_or_default()
}

/// # Safety
/// `env` is this thread's, with no exception pending. There may be one after `None`.
unsafe fn thread_name(env: *mut JNIEnv) -> Option<CString> {
    // SAFETY: the caller's condition. Each step is taken only if the last has thrown nothing.
    unsafe {
        let jni = &(**env).v1_2;
        let sound = || (!(jni.ExceptionCheck)(env)).then_some(());
        let class = (jni.FindClass)(env, c"java/lang/Thread".as_ptr());
        sound()?;
        let current =
            (jni.GetStaticMethodID)(env, class, c"currentThread".as_ptr(), c"()Ljava/lang/Thread;".as_ptr());
        sound()?;
        let get_name = (jni.GetMethodID)(env, class, c"getName".as_ptr(), c"()Ljava/lang/String;".as_ptr());
        sound()?;
        let thread = (jni.CallStaticObjectMethodA)(env, class, current, null_mut());
        sound()?;
        let name = (jni.CallObjectMethodA)(env, thread, get_name, null_mut());
        sound()?;
        let text = (jni.GetStringUTFChars)(env, name, null_mut());
        let copy = (!text.is_null()).then(|| CStr::from_ptr(text).to_owned())?;
        (jni.ReleaseStringUTFChars)(env, name, text);
        Some(copy)
    }
}

/// Has the JVM unload this copy, and throw the reason unless an exception is pending already.
///
/// # Safety
/// `env` is this thread's.
unsafe fn refuse(env: *mut JNIEnv, reason: &CStr) -> jint {
    // SAFETY: the caller's condition.
    unsafe {
        let jni = &(**env).v1_2;
        if !(jni.ExceptionCheck)(env) {
            let class = (jni.FindClass)(env, c"java/lang/UnsatisfiedLinkError".as_ptr());
            if !class.is_null() {
                (jni.ThrowNew)(env, class, reason.as_ptr());
            }
        }
    }
    JNI_ERR
}
