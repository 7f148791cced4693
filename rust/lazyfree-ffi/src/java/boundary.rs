//! What every native method needs: to be registered, and to turn errors and panics into Java exceptions.

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::objects::{JClass, JObject, JThrowable, JValue};
use jni::strings::JNIStr;
use jni::sys::{jint, jlong};
use jni::{Env, EnvUnowned, jni_sig, jni_str};
use lazyfree::{DriverError, Error, OutOfMemory, Verdict};

use super::tables::{row, rows};
use crate::panics::describe_panic;

/// A list of native methods to register: the name, the signature and the function of each.
macro_rules! methods {
    ($($name:literal $signature:literal $function:path,)*) => {
        [$(($name, $signature, $function as *mut _),)*]
    };
}
pub(super) use methods;

pub enum Failure {
    Core(Error),
    Jni(jni::errors::Error),
    Io(std::io::Error),
    Panic(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::Jni(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Io(error)
    }
}

pub type Outcome<T> = Result<T, Failure>;

/// Runs work that needs no JNI environment. Entering jni's costs several times a warm allocation,
/// so it is entered only to throw.
#[inline(always)]
pub fn quickly<T: Default>(env: EnvUnowned, work: impl FnOnce() -> lazyfree::Result<T>) -> T {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => throw(env, &Failure::Core(error)),
        Err(payload) => throw(env, &Failure::Panic(describe_panic(&*payload))),
    }
    T::default()
}

/// Like `quickly`, for work that closing the pool has made needless.
pub fn unless_closed(env: EnvUnowned, work: impl FnOnce() -> lazyfree::Result<()>) {
    quickly(env, || match work() {
        Err(Error::Closed) => Ok(()),
        outcome => outcome,
    });
}

pub fn with_env<'a, T: Default>(mut env: EnvUnowned<'a>, work: impl FnOnce(&mut Env<'a>) -> Outcome<T>) -> T {
    match env.with_env(work).into_outcome() {
        jni::Outcome::Ok(value) => return value,
        jni::Outcome::Err(failure) => throw(env, &failure),
        jni::Outcome::Panic(payload) => throw(env, &Failure::Panic(describe_panic(&*payload))),
    }
    T::default()
}

/// A class of `io.lazyfree`, wherever that has been moved to, from the class loader of the native method.
/// Given only a name, `jni` would ask the thread's context class loader, which may have another of that name.
pub fn class<'a>(env: &mut Env<'a>, name: &str) -> jni::errors::Result<JClass<'a>> {
    let package = lazyfree_resident::beside_served_class("").into_bytes();
    let root = package.strip_suffix(b"internal/jni/").unwrap_or(&package);
    let name = CString::new([root, name.as_bytes()].concat()).unwrap_or_default();
    // SAFETY: the package's name came from the JVM, in its encoding, and the rest is ASCII.
    env.find_class(unsafe { JNIStr::from_cstr_unchecked(&name) })
}

/// Makes the exception for a failure, by the name of its class.
pub fn exception<'a>(env: &mut Env<'a>, failure: &Failure) -> jni::errors::Result<JObject<'a>> {
    let message = env.new_string(match failure {
        Failure::Core(error) => error.to_string(),
        Failure::Jni(error) => format!("JNI call failed: {error}"),
        Failure::Io(error) => error.to_string(),
        Failure::Panic(text) => text.clone(),
    })?;
    let message = JValue::Object(&message);
    let plain = |env: &mut Env<'a>, class: &JNIStr| {
        env.new_object(class, jni_sig!("(Ljava/lang/String;)V"), &[message])
    };
    let refusal = |env: &mut Env<'a>, name, address: u64| {
        let class = class(env, name)?;
        env.new_object(class, jni_sig!("(Ljava/lang/String;J)V"), &[message, JValue::Long(address as jlong)])
    };
    match failure {
        Failure::Core(Error::InvalidArgument(_)) => {
            plain(env, jni_str!("java/lang/IllegalArgumentException"))
        }
        Failure::Core(Error::Unsupported(_)) => {
            plain(env, jni_str!("java/lang/UnsupportedOperationException"))
        }
        Failure::Core(Error::DoubleFree(address)) => refusal(env, "DoubleFreeException", *address),
        Failure::Core(Error::InvalidPointer { address, .. }) => {
            refusal(env, "InvalidPointerException", *address)
        }
        Failure::Core(Error::Driver(error)) => driver_exception(env, message, error),
        Failure::Core(Error::OutOfMemory(report)) => out_of_memory_exception(env, message, report),
        Failure::Io(_) => plain(env, jni_str!("java/io/IOException")),
        _ => plain(env, jni_str!("java/lang/IllegalStateException")),
    }
}

fn driver_exception<'a>(
    env: &mut Env<'a>,
    message: JValue,
    error: &DriverError,
) -> jni::errors::Result<JObject<'a>> {
    let name = env.new_string(&error.name)?;
    let class = class(env, "GpuDriverException")?;
    env.new_object(
        class,
        jni_sig!("(Ljava/lang/String;ILjava/lang/String;Z)V"),
        &[message, JValue::Int(error.code as jint), JValue::Object(&name), JValue::Bool(error.is_fatal())],
    )
}

fn out_of_memory_exception<'a>(
    env: &mut Env<'a>,
    message: JValue,
    report: &OutOfMemory,
) -> jni::errors::Result<JObject<'a>> {
    let verdict = env.new_string(match report.verdict {
        Verdict::DeviceTaken => "DEVICE_TAKEN",
        Verdict::PagesPinned => "PAGES_PINNED",
        Verdict::Injected => "INJECTED",
        _ => "LIMIT_REACHED",
    })?;
    let (figures, holders) = (row(env, report)?, rows(env, &report.holders)?);
    let class = class(env, "GpuOutOfMemoryException")?;
    env.new_object(
        class,
        jni_sig!("(Ljava/lang/String;Ljava/lang/String;[J[J)V"),
        &[message, JValue::Object(&verdict), JValue::Object(&figures), JValue::Object(&holders)],
    )
}

/// If throwing fails, the JVM has raised an exception of its own, such as `OutOfMemoryError`.
#[cold]
#[inline(never)]
fn throw(mut env: EnvUnowned, failure: &Failure) {
    let _ = env.with_env(|env| -> jni::errors::Result<()> {
        if env.exception_check() {
            return Ok(());
        }
        let exception = exception(env, failure)?;
        let exception = env.cast_local::<JThrowable>(exception)?;
        env.throw(exception)
    });
}
