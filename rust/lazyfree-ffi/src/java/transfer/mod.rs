//! Fills and copies. Java has checked the ranges on its side.

mod array;
mod direct;
mod helpers;
mod mapped;
mod workers;

use std::ops::ControlFlow;
use std::sync::Arc;

use array::Array;
use jni::objects::{JByteBuffer, JClass, JLongArray, JObject, JValue};
use jni::sys::{jboolean, jbyte, jchar, jint, jlong};
use jni::{Env, EnvUnowned, jni_sig, jni_str};
use lazyfree::transfer::{Direction, HostMemory, Place, Source, Staging, Ticket, Tickets, Transfers};
use lazyfree::{Pool, Stream};

use super::boundary::{quickly, unless_closed, with_env};
use super::pool::{pool, shared_pool, stream};

/// In place of a stream: none, or that of the block.
const NO_STREAM: jlong = -1;

/// The native side of `NativeTransfers`.
struct Link {
    pool: Arc<Pool>,
    staging: Staging,
    tickets: Tickets,
}

impl Link {
    fn transfers(&self) -> Transfers<'_> {
        self.pool.transfers()
    }

    fn place(&self, address: jlong, offset: jlong, own: jlong) -> Place<'_> {
        Place { stream: optional(own), ..self.transfers().place(address as u64, offset as u64) }
    }
}

fn link<'a>(handle: jlong) -> &'a Link {
    // SAFETY: the handle came from `create`, and Java disposes of it only when no call can follow.
    unsafe { &*(handle as *const Link) }
}

fn optional(bits: jlong) -> Option<Stream> {
    (bits != NO_STREAM).then(|| stream(bits))
}

fn direction(to_device: jboolean) -> Direction {
    if to_device { Direction::ToDevice } else { Direction::ToHost }
}

pub extern "system" fn create(_: EnvUnowned, _: JClass, handle: jlong) -> jlong {
    let pool = shared_pool(handle);
    Box::into_raw(Box::new(Link { pool, staging: Staging::default(), tickets: Tickets::default() })) as jlong
}

/// Follows the closing of the pool.
pub extern "system" fn close(env: EnvUnowned, _: JClass, handle: jlong) {
    quickly(env, || {
        link(handle).tickets.clear(link(handle).transfers());
        link(handle).staging.clear();
        Ok(())
    });
}

/// # Safety
/// The handle came from `create`, and is not used again.
pub unsafe fn dispose(handle: jlong) {
    // SAFETY: the caller's condition.
    drop(unsafe { Box::from_raw(handle as *mut Link) });
}

pub extern "system" fn stop_idle_helpers(_: EnvUnowned, _: JClass) {
    helpers::stop_idle();
}

pub extern "system" fn fill(env: EnvUnowned, _: JClass, handle: jlong, address: jlong, value: jbyte) {
    quickly(env, || pool(handle).fill(address as u64, 0, pool(handle).size_of(address as u64)?, value as u8));
}

/// `element` is the letter that JNI has for the array's type.
pub extern "system" fn copy_array(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    offset: jlong,
    own: jlong,
    array: JObject,
    element: jchar,
    index: jint,
    count: jint,
    to_device: jboolean,
) {
    let (raw, link, direction) = (env.as_raw(), link(handle), direction(to_device));
    quickly(env, || {
        // SAFETY: `raw` is this thread's environment, and Java has checked the array's type and the range.
        let array = unsafe { Array::new(raw, array.as_raw(), element as u8, index, direction) };
        let size = count as u64 * array.element_size();
        array.lend(size, |threads, host| {
            link.place(address, offset, own).exchange(&link.staging, size, direction, threads, host)
        })
    });
}

/// Unless the buffer is plain, it leaves that side to the JDK, which alone knows whether the memory is still
/// there and may be used by this thread, and keeps it so during the access.
pub extern "system" fn copy_buffer(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    offset: jlong,
    own: jlong,
    buffer: JByteBuffer,
    position: jint,
    length: jint,
    to_device: jboolean,
) {
    let put = |env: &mut Env, at: u64, piece: *mut [u8]| -> jni::errors::Result<()> {
        // SAFETY: the piece is valid until this returns, and no code but the JDK's sees the buffer around it.
        let staged = unsafe { env.new_direct_byte_buffer(piece.cast(), piece.len()) }?;
        let (staged, buffer) = ((&staged, 0), (&buffer, position + at as jint));
        let (to, from) = if to_device { (staged, buffer) } else { (buffer, staged) };
        let arguments = [
            JValue::Int(to.1),
            JValue::Object(from.0),
            JValue::Int(from.1),
            JValue::Int(piece.len() as jint),
        ];
        let signature = jni_sig!("(ILjava/nio/ByteBuffer;II)Ljava/nio/ByteBuffer;");
        env.call_method(to.0, jni_str!("put"), signature, &arguments).map(drop)
    };
    with_env(env, |env| {
        let (link, mut outcome) = (link(handle), Ok(()));
        let place = link.place(address, offset, own);
        if let Some(start) = direct::address(env, &buffer).map(|first| first + position as u64) {
            // SAFETY: only a direct buffer has an address.
            if unsafe { direct::is_plain(env, &buffer) }? {
                // SAFETY: the reference keeps a plain buffer's memory, and Java has checked the range and the access.
                return Ok(unsafe { copy_raw(place, start, length as u64, to_device) }?);
            }
            place.require_apart(start, length as u64)?;
        }
        let mut host = |at, piece| {
            outcome = env.with_local_frame(4, |env| put(env, at, piece));
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        place.exchange(&link.staging, length as u64, direction(to_device), 1, &mut host)?;
        Ok(outcome?)
    });
}

pub extern "system" fn copy_address(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    address: jlong,
    offset: jlong,
    own: jlong,
    host: jlong,
    size: jlong,
    to_device: jboolean,
) {
    quickly(env, || {
        mapped::require(host as u64, size as u64, !to_device)?;
        // SAFETY: the range is mapped, and the caller keeps it so.
        unsafe { copy_raw(link(handle).place(address, offset, own), host as u64, size as u64, to_device) }
    });
}

/// The driver stages such memory as fast as one thread can, and knows if it is pinned already.
///
/// # Safety
/// The host's range can be read, or written, throughout the call.
unsafe fn copy_raw(place: Place<'_>, host: u64, size: u64, to_device: bool) -> lazyfree::Result<()> {
    let bytes = std::ptr::slice_from_raw_parts_mut(host as *mut u8, size as usize);
    if size == 0 {
        return place.write(&[]);
    }
    // SAFETY: the caller's promise.
    unsafe { if to_device { place.write(&*bytes) } else { place.read(&mut *bytes) } }
}

/// `owner` is the pool that knows the stream `on`. Returns the ticket as `Transfer.java` reads it.
fn queue(
    owner: jlong,
    on: jlong,
    handle: jlong,
    target: Place<'_>,
    source: Source<'_>,
    size: jlong,
) -> lazyfree::Result<jlong> {
    let ticket =
        link(owner).transfers().queue(stream(on), target, source, size as u64, &link(handle).tickets)?;
    Ok(match ticket {
        Ticket::Done => 0,
        Ticket::Queued(number) => number as jlong,
        Ticket::Captured => -1,
    })
}

pub extern "system" fn queue_fill(
    env: EnvUnowned,
    _: JClass,
    owner: jlong,
    on: jlong,
    handle: jlong,
    address: jlong,
    offset: jlong,
    own: jlong,
    value: jbyte,
    size: jlong,
) -> jlong {
    let (target, source) = (link(handle).place(address, offset, own), Source::Byte(value as u8));
    quickly(env, || queue(owner, on, handle, target, source, size))
}

pub extern "system" fn queue_copy(
    env: EnvUnowned,
    _: JClass,
    owner: jlong,
    on: jlong,
    handle: jlong,
    address: jlong,
    offset: jlong,
    own: jlong,
    source_handle: jlong,
    source_address: jlong,
    source_offset: jlong,
    source_own: jlong,
    size: jlong,
) -> jlong {
    let target = link(handle).place(address, offset, own);
    let source = Source::Block(link(source_handle).place(source_address, source_offset, source_own));
    quickly(env, || queue(owner, on, handle, target, source, size))
}

pub extern "system" fn is_done(env: EnvUnowned, _: JClass, handle: jlong, ticket: jlong) -> jboolean {
    quickly(env, || link(handle).tickets.is_done(link(handle).transfers(), ticket as u64))
}

pub extern "system" fn wait(env: EnvUnowned, _: JClass, handle: jlong, ticket: jlong) {
    quickly(env, || link(handle).tickets.wait(link(handle).transfers(), ticket as u64));
}

pub extern "system" fn wait_on(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    ticket: jlong,
    owner: jlong,
    on: jlong,
) {
    let (link, owner) = (link(handle), link(owner).transfers());
    quickly(env, || link.tickets.wait_on(link.transfers(), ticket as u64, owner, stream(on)));
}

pub extern "system" fn follow_uses(env: EnvUnowned, _: JClass, handle: jlong, address: jlong, on: jlong) {
    quickly(env, || link(handle).transfers().follow_uses(address as u64, optional(on)));
}

pub extern "system" fn use_anywhere(env: EnvUnowned, _: JClass, handle: jlong, address: jlong) {
    unless_closed(env, || link(handle).transfers().use_anywhere(address as u64));
}

/// Puts in `lease` a handle that keeps the memory addressable. If this throws, there is none.
pub extern "system" fn create_view<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    handle: jlong,
    address: jlong,
    offset: jlong,
    size: jint,
    lease: JLongArray,
) -> JByteBuffer<'a> {
    with_env(env, |env| {
        let memory = link(handle).transfers().view(address as u64, offset as u64, size as u64)?;
        // SAFETY: the range lies in `memory`, and Java gives up the lease only once the buffer is unreachable.
        let view = unsafe { env.new_direct_byte_buffer((address + offset) as *mut u8, size as usize) }?;
        lease.set_region(env, 0, &[Arc::into_raw(memory) as jlong])?;
        Ok(view)
    })
}

/// # Safety
/// The lease came from `create_view`, and is given up once.
pub unsafe fn dispose_view(lease: jlong) {
    // SAFETY: the caller's condition.
    drop(unsafe { Arc::from_raw(lease as *const HostMemory) });
}
