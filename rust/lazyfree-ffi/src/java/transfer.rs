//! Copies between Java's memory and live blocks. Java has checked the ranges on its side.

use jni::EnvUnowned;
use jni::objects::{JByteArray, JByteBuffer, JClass};
use jni::sys::{jboolean, jbyte, jint, jlong};

use super::boundary::{quickly, with_env};
use super::pool::pool;

/// An array is copied in pieces of this size. Pinning it instead would hold up the garbage
/// collector for as long as the GPU is busy.
const PIECE: usize = 4 << 20;

pub extern "system" fn fill(env: EnvUnowned, _: JClass, handle: jlong, address: jlong, value: jbyte) {
    quickly(env, || pool(handle).fill(address as u64, 0, pool(handle).size_of(address as u64)?, value as u8));
}

pub extern "system" fn copy_array(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    offset: jlong,
    array: JByteArray,
    start: jint,
    length: jint,
    to_device: jboolean,
) {
    with_env(env, |env| {
        let mut staging = vec![0i8; PIECE.min(length as usize)];
        for done in (0..length as usize).step_by(PIECE) {
            let piece = &mut staging[..PIECE.min(length as usize - done)];
            let (index, offset) = (start + done as jint, offset as u64 + done as u64);
            if to_device {
                array.get_region(env, index, piece)?;
                pool(handle).write(address as u64, offset, unsigned(piece))?;
            } else {
                pool(handle).read(address as u64, offset, unsigned(piece))?;
                array.set_region(env, index, piece)?;
            }
        }
        Ok(())
    });
}

fn unsigned(bytes: &mut [i8]) -> &mut [u8] {
    // SAFETY: the two types have the same layout, and every bit pattern is valid in both.
    unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) }
}

/// Copies the whole of a direct buffer, which is not empty.
pub extern "system" fn copy_direct(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    offset: jlong,
    buffer: JByteBuffer,
    to_device: jboolean,
) {
    with_env(env, |env| {
        let (start, length) =
            (env.get_direct_buffer_address(&buffer)?, env.get_direct_buffer_capacity(&buffer)?);
        let (address, offset) = (address as u64, offset as u64);
        if to_device {
            // SAFETY: the JVM vouches for the range, and the reference keeps the buffer alive during the call.
            Ok(pool(handle).write(address, offset, unsafe { std::slice::from_raw_parts(start, length) })?)
        } else {
            // SAFETY: as above, and Java has checked that the buffer is writable.
            Ok(pool(handle)
                .read(address, offset, unsafe { std::slice::from_raw_parts_mut(start, length) })?)
        }
    });
}
