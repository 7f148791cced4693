//! The native side of `SpillLoop.java`. A step is the place of a handler in the list, or one of two negative numbers.

use jni::EnvUnowned;
use jni::objects::JClass;
use jni::sys::{jboolean, jint, jlong};

use super::boundary::quickly;
use super::pool::{pool, shortage_from_bits};
use crate::spill_loop::{SpillLoop, Step};

fn of<'a>(handle: jlong) -> &'a mut SpillLoop {
    // SAFETY: the handle came from `begin`, and one Java thread uses it until it calls `end`.
    unsafe { &mut *(handle as *mut SpillLoop) }
}

fn number(step: Step) -> jint {
    match step {
        Step::Ask(place) => place as jint,
        Step::Retry => -1,
        Step::GiveUp => -2,
    }
}

pub extern "system" fn begin(_: EnvUnowned, _: JClass, handlers: jint, shortage: jlong) -> jlong {
    Box::into_raw(Box::new(SpillLoop::new(handlers as usize, shortage_from_bits(shortage)))) as jlong
}

pub extern "system" fn first(_: EnvUnowned, _: JClass, handle: jlong) -> jint {
    number(of(handle).first())
}

pub extern "system" fn answered(
    _: EnvUnowned,
    _: JClass,
    handle: jlong,
    claimed: jboolean,
    freed: jlong,
) -> jint {
    number(of(handle).answered(claimed, freed))
}

pub extern "system" fn refused(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    owner: jlong,
    shortage: jlong,
) -> jint {
    quickly(env, || of(handle).refused(shortage_from_bits(shortage), || Ok(pool(owner).stats())).map(number))
}

/// Returns how often a handler was seen to free something.
pub extern "system" fn end(_: EnvUnowned, _: JClass, handle: jlong, served: jboolean) -> jlong {
    // SAFETY: the handle came from `begin`, and Java forgets it with this call.
    unsafe { Box::from_raw(handle as *mut SpillLoop) }.spills(served) as jlong
}
