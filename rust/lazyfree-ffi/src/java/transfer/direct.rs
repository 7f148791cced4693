//! Tells a direct `ByteBuffer` whose memory lasts as long as it does from one whose memory can go away.

use std::sync::OnceLock;

use jni::objects::{JByteBuffer, JFieldID, JValue};
use jni::signature::JavaType;
use jni::{Env, jni_sig, jni_str};

/// The JDK's fields that are set if a buffer is of an arena, which can close, or of a file, which can shrink.
/// A JDK that has no such fields has no plain buffers either, as far as this can tell.
static TIES: OnceLock<Option<[JFieldID; 2]>> = OnceLock::new();

/// Where a direct buffer starts, though the memory may be gone. A heap buffer has no address.
pub fn address(env: &Env, buffer: &JByteBuffer) -> Option<u64> {
    // SAFETY: the environment is this thread's, and the reference is valid. A heap buffer gives null.
    let address = unsafe { ((**env.get_raw()).v1_4.GetDirectBufferAddress)(env.get_raw(), buffer.as_raw()) };
    (!address.is_null()).then_some(address as u64)
}

/// Whether a buffer has neither tie.
///
/// # Safety
/// The buffer is direct.
pub unsafe fn is_plain(env: &mut Env, buffer: &JByteBuffer) -> jni::errors::Result<bool> {
    let ties = TIES.get_or_init(|| find_ties(env).inspect_err(|_| env.exception_clear()).ok());
    let Some(ties) = ties else { return Ok(false) };
    for &tie in ties {
        // SAFETY: every direct buffer is a `MappedByteBuffer`, so it has both fields, and they hold objects.
        if !unsafe { env.get_field_unchecked(buffer, tie, JavaType::Object) }?.l()?.is_null() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn find_ties(env: &mut Env) -> jni::errors::Result<[JFieldID; 2]> {
    // The type of `segment` differs between JDKs, so it is found by reflection.
    let (class, name) = (env.find_class(jni_str!("java/nio/Buffer"))?, env.new_string("segment")?);
    let signature = jni_sig!("(Ljava/lang/String;)Ljava/lang/reflect/Field;");
    let field =
        env.call_method(&class, jni_str!("getDeclaredField"), signature, &[JValue::Object(&name)])?.l()?;
    // SAFETY: the environment is this thread's, and `field` is a `Field` of a class that is never unloaded.
    let segment = unsafe {
        JFieldID::from_raw(((**env.get_raw()).v1_2.FromReflectedField)(env.get_raw(), field.as_raw()))
    };
    let mapped = env.find_class(jni_str!("java/nio/MappedByteBuffer"))?;
    Ok([segment, env.get_field_id(&mapped, jni_str!("fd"), jni_sig!("Ljava/io/FileDescriptor;"))?])
}
