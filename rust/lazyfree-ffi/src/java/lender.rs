//! Calls from native code up to `Lender.java`, on any thread.
//!
//! Only a weak reference is kept, and no class, so a loan keeps neither its pool nor a class loader alive. JNI is
//! used raw, since the `jni` crate attaches no thread as a daemon, and a JVM would wait for any other at its exit.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use jni::sys::{
    JNI_EDETACHED, JNI_OK, JNI_VERSION_1_8, JNIEnv, JavaVM, JavaVMAttachArgs, jint, jlong, jobject, jvalue,
};
use lazyfree::{Error, Shortage};
use parking_lot::RwLock;

use super::pool::{GUARDED, shortage_bits, shortage_from_bits};
use crate::c::{Goal, Lender, Recovery, Wanted};

/// Set in a shortage that Java gives back, if it is a task's.
const LEFT_TO_TASK: jlong = 1;

/// Calls a function of the environment, or of the JVM.
macro_rules! jni {
    ($table:expr, $version:ident.$name:ident($($argument:expr),*)) => {
        ((**$table).$version.$name)($table, $($argument),*)
    };
}

/// The loan, an exception that was pending, one that is thrown, their classes and a string.
const LOCAL_REFERENCES: jint = 8;

pub struct JavaLender {
    vm: *mut JavaVM,
    /// Weak, and null once forgotten. It is locked only to be copied or deleted.
    loan: RwLock<jobject>,
}

// SAFETY: a JVM and a weak global reference are valid on every thread.
unsafe impl Send for JavaLender {}
// SAFETY: as above.
unsafe impl Sync for JavaLender {}

impl JavaLender {
    /// # Safety
    /// `env` is this thread's environment, and `loan` refers to a `Lender`.
    pub unsafe fn new(env: *mut JNIEnv, loan: jobject) -> lazyfree::Result<Self> {
        let mut vm = null_mut();
        // SAFETY: the caller's condition.
        let (status, loan) =
            unsafe { (jni!(env, v1_1.GetJavaVM(&mut vm)), jni!(env, v1_2.NewWeakGlobalRef(loan))) };
        if status != JNI_OK || loan.is_null() {
            return Err(Error::InvalidState("the JVM has no room for a reference to the pool".to_owned()));
        }
        Ok(Self { vm, loan: RwLock::new(loan) })
    }

    /// Leaves the thread as it found it: one that belongs to another library must not stay attached.
    fn attached<T>(&self, work: impl FnOnce(*mut JNIEnv) -> Result<T, String>) -> Result<T, String> {
        let mut env: *mut c_void = null_mut();
        let mut arguments = JavaVMAttachArgs {
            version: JNI_VERSION_1_8,
            name: c"lazyfree-native-caller".as_ptr().cast_mut(),
            group: null_mut(),
        };
        // SAFETY: the invocation interface takes any thread, and answers with an error once the JVM is gone.
        unsafe {
            let mut status = jni!(self.vm, v1_2.GetEnv(&mut env, JNI_VERSION_1_8));
            let is_stranger = status == JNI_EDETACHED;
            if is_stranger {
                status =
                    jni!(self.vm, v1_4.AttachCurrentThreadAsDaemon(&mut env, (&raw mut arguments).cast()));
            }
            if status != JNI_OK {
                return Err(format!("this thread cannot be attached to the JVM (JNI error {status})"));
            }
            let outcome = work(env.cast());
            if is_stranger {
                jni!(self.vm, v1_1.DetachCurrentThread());
            }
            outcome
        }
    }

    /// Calls a method of the loan that takes these `long`s and returns one.
    fn call(&self, name: &CStr, arguments: &[jlong]) -> Result<jlong, String> {
        let signature = format!("({})J\0", "J".repeat(arguments.len()));
        let arguments: Vec<_> = arguments.iter().map(|&j| jvalue { j }).collect();
        // SAFETY: `env` is this thread's, the signature is that of the arguments, each reference is tested
        // before its use, and no call but those that JNI allows is made while an exception is pending.
        self.attached(|env| unsafe {
            if jni!(env, v1_2.PushLocalFrame(LOCAL_REFERENCES)) != JNI_OK {
                return Err("the JVM has no room for a call".to_owned());
            }
            // The caller may be a native method that has thrown already.
            let pending = take_exception(env);
            let loan = jni!(env, v1_2.NewLocalRef(*self.loan.read()));
            let result = (!loan.is_null())
                .then(|| jni!(env, v1_1.GetObjectClass(loan)))
                .map(|class| jni!(env, v1_1.GetMethodID(class, name.as_ptr(), signature.as_ptr().cast())))
                .filter(|method| !method.is_null())
                .map(|method| jni!(env, v1_1.CallLongMethodA(loan, method, arguments.as_ptr())));
            let outcome = match take_exception(env) {
                Some(thrown) => Err(describe(env, thrown).unwrap_or_else(|| "an exception".to_owned())),
                None => result.ok_or_else(|| "the Java pool has been collected".to_owned()),
            };
            pending.inspect(|&pending| _ = jni!(env, v1_1.Throw(pending)));
            jni!(env, v1_2.PopLocalFrame(null_mut()));
            outcome
        })
    }
}

/// # Safety
/// `env` is this thread's environment.
unsafe fn take_exception(env: *mut JNIEnv) -> Option<jobject> {
    // SAFETY: the caller's condition.
    unsafe {
        let thrown = jni!(env, v1_1.ExceptionOccurred());
        jni!(env, v1_1.ExceptionClear());
        (!thrown.is_null()).then_some(thrown)
    }
}

/// # Safety
/// `env` is this thread's environment, with no exception pending, and `thrown` refers to an object.
unsafe fn describe(env: *mut JNIEnv, thrown: jobject) -> Option<String> {
    // SAFETY: the caller's condition. Each step is taken only if the last has thrown nothing.
    unsafe {
        let checked =
            |value: *mut c_void| (take_exception(env).is_none() && !value.is_null()).then_some(value);
        let (class, signature) = (jni!(env, v1_1.GetObjectClass(thrown)), c"()Ljava/lang/String;");
        let method =
            checked(jni!(env, v1_1.GetMethodID(class, c"toString".as_ptr(), signature.as_ptr())).cast())?;
        let string =
            checked(jni!(env, v1_1.CallObjectMethodA(thrown, method.cast(), null_mut())).cast())?.cast();
        let mut units = vec![0; jni!(env, v1_1.GetStringLength(string)) as usize];
        jni!(env, v1_2.GetStringRegion(string, 0, units.len() as jint, units.as_mut_ptr()));
        Some(String::from_utf16_lossy(&units))
    }
}

impl Lender for JavaLender {
    fn recover(&self, wanted: Wanted, shortage: Shortage) -> Result<Recovery, String> {
        let tag =
            jint::from(wanted.tag.to_bits()) | if wanted.goal == Goal::GuardedBlock { GUARDED } else { 0 };
        let (growable, size) = match wanted.goal {
            Goal::Growth { address, size } => (address as jlong, size as jlong),
            _ => (0, 0),
        };
        let (bytes, stream) = (wanted.bytes as jlong, wanted.stream.to_bits() as jlong);
        let arguments = [bytes, stream, tag.into(), growable, size, shortage_bits(shortage)];
        Ok(match self.call(c"recover", &arguments)? {
            address @ 0.. => Recovery::Served(address as u64),
            bits if bits & LEFT_TO_TASK != 0 => Recovery::LeftToTask(shortage_from_bits(bits)),
            bits => Recovery::Failed(shortage_from_bits(bits)),
        })
    }

    fn failed(&self, wanted: Wanted, shortage: Shortage) -> Result<(), String> {
        self.call(c"failed", &[wanted.bytes as jlong, shortage_bits(shortage)]).map(drop)
    }

    fn list_handler(&self, number: u64, listed: bool) -> Result<(), String> {
        self.call(if listed { c"addHandler" } else { c"removeHandler" }, &[number as jlong]).map(drop)
    }

    fn guarded(&self, mut work: &mut dyn FnMut()) -> Result<(), String> {
        self.call(c"guarded", &[(&raw mut work) as jlong]).map(drop)
    }

    fn forget(&self) {
        let loan = std::mem::replace(&mut *self.loan.write(), null_mut());
        // SAFETY: nobody else has the reference any more. Java's cleaner calls this, so the JVM can be reached.
        let _ = self.attached(|env| unsafe {
            jni!(env, v1_2.DeleteWeakGlobalRef(loan));
            Ok(())
        });
    }
}
