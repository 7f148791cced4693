//! Turning errors and panics into Java exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use jni::objects::{JLongArray, JThrowable, JValue};
use jni::sys::jlong;
use jni::{Env, EnvUnowned, jni_sig, jni_str};
use lazyfree::{Error, Holder, Verdict};

use crate::describe_panic;

pub enum Failure {
    Core(Error),
    Jni(jni::errors::Error),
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

pub fn with_env<'a, T: Default>(mut env: EnvUnowned<'a>, work: impl FnOnce(&mut Env<'a>) -> Outcome<T>) -> T {
    match env.with_env(work).into_outcome() {
        jni::Outcome::Ok(value) => return value,
        jni::Outcome::Err(failure) => throw(env, &failure),
        jni::Outcome::Panic(payload) => throw(env, &Failure::Panic(describe_panic(&*payload))),
    }
    T::default()
}

pub fn long_array<'a>(env: &mut Env<'a>, numbers: &[u64]) -> jni::errors::Result<JLongArray<'a>> {
    let array = env.new_long_array(numbers.len())?;
    array.set_region(env, 0, &numbers.iter().map(|&number| number as jlong).collect::<Vec<_>>())?;
    Ok(array)
}

pub fn holder_numbers(holders: &[Holder]) -> impl Iterator<Item = u64> + '_ {
    holders.iter().flat_map(|holder| [holder.tag.to_bits().into(), holder.bytes, holder.blocks])
}

/// The arguments of `Failures.create`: the kind of exception, its message, a name, and numbers.
fn encode(failure: &Failure) -> (i32, String, &str, Vec<u64>) {
    let error = match failure {
        Failure::Core(error) => error,
        Failure::Jni(error) => return (0, format!("JNI call failed: {error}"), "", Vec::new()),
        Failure::Panic(text) => return (0, text.clone(), "", Vec::new()),
    };
    let (kind, name, numbers) = match error {
        Error::InvalidArgument(_) => (1, "", Vec::new()),
        Error::Unsupported(_) => (2, "", Vec::new()),
        Error::DoubleFree(address) => (3, "", vec![*address]),
        Error::InvalidPointer { address, .. } => (4, "", vec![*address]),
        Error::Driver(error) => (5, error.name.as_str(), vec![error.code.into(), error.is_fatal().into()]),
        Error::OutOfMemory(report) => {
            let verdict = match report.verdict {
                Verdict::DeviceTaken => "DEVICE_TAKEN",
                Verdict::PagesPinned => "PAGES_PINNED",
                Verdict::Injected => "INJECTED",
                _ => "LIMIT_REACHED",
            };
            let limit = report.limit_bytes.unwrap_or(i64::MAX as u64);
            let (live, idle) = (report.live_bytes, report.idle_bytes);
            let figures =
                [report.requested_bytes, report.needed_bytes, live, idle, limit, report.device_free_bytes];
            (6, verdict, figures.into_iter().chain(holder_numbers(&report.holders)).collect())
        }
        _ => (0, "", Vec::new()),
    };
    (kind, error.to_string(), name, numbers)
}

/// If throwing fails, the JVM has raised an exception of its own, such as `OutOfMemoryError`.
#[cold]
#[inline(never)]
fn throw(mut env: EnvUnowned, failure: &Failure) {
    let _ = env.with_env(|env| -> jni::errors::Result<()> {
        if env.exception_check() {
            return Ok(());
        }
        let (kind, message, name, numbers) = encode(failure);
        let (message, name, numbers) =
            (env.new_string(message)?, env.new_string(name)?, long_array(env, &numbers)?);
        let exception = env.call_static_method(
            jni_str!("io/lazyfree/Failures"),
            jni_str!("create"),
            jni_sig!("(ILjava/lang/String;Ljava/lang/String;[J)Ljava/lang/RuntimeException;"),
            &[JValue::Int(kind), JValue::Object(&message), JValue::Object(&name), JValue::Object(&numbers)],
        )?;
        let exception = env.cast_local::<JThrowable>(exception.l()?)?;
        env.throw(exception)
    });
}
