//! The native side of `Scene.java`.

use jni::EnvUnowned;
use jni::objects::{JClass, JLongArray, JObject, JString};
use jni::sys::jlong;
use lazyfree::{Request, Scene, Tag};

use super::boundary::{exception, with_env};
use super::settings;

/// Returns the exception that the request meets, without throwing it, or null.
pub extern "system" fn reenact<'a>(
    env: EnvUnowned<'a>,
    _: JClass,
    settings: JString,
    capacity: jlong,
    taken: jlong,
    parts: JLongArray,
    size: jlong,
    stream: jlong,
) -> JObject<'a> {
    with_env(env, |env| {
        let (mut numbers, mut scene) = (vec![0; parts.len(env)?], Scene::new(taken as u64));
        parts.get_region(env, 0, &mut numbers)?;
        for part in numbers.as_chunks::<4>().0 {
            let [address, size, stream, tag] = part.map(|number| number as u64);
            match u16::try_from(tag) {
                Ok(tag) => scene.add_block(address, size, stream, Tag::from_bits(tag)),
                Err(_) => scene.add_page(address, size),
            }
        }
        let request = Request::new(size as u64).on(scene.stream(stream as u64));
        match settings::read(&settings.try_to_string(env)?)?.reenact(capacity as u64, &scene, request)? {
            Some(error) => Ok(exception(env, &error.into())?),
            None => Ok(JObject::null()),
        }
    })
}
