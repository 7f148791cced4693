//! Reads the settings that `GpuPoolBuilder` has checked and written: names and values, each ended by a NUL.

use std::time::Duration;

use lazyfree::{Error, MemoryKind, Pool, PoolBuilder, Result, Strategy};

pub fn read(text: &str) -> Result<PoolBuilder> {
    let mut words = text.split_terminator('\0');
    let mut builder = Pool::builder().keep_events(true);
    while let (Some(name), Some(value)) = (words.next(), words.next()) {
        builder = apply(builder, name, value).ok_or_else(|| {
            Error::Unsupported(format!(
                "the native library cannot set {name} to {value}: it is from another build"
            ))
        })?;
    }
    Ok(builder)
}

fn apply(builder: PoolBuilder, name: &str, value: &str) -> Option<PoolBuilder> {
    let number = || value.parse::<u64>().ok();
    let share = value.strip_prefix("share ").and_then(|share| share.parse().ok());
    Some(match (name, value, share) {
        ("device", ..) => builder.device(value.parse().ok()?),
        ("simulated", ..) => builder.simulated(number()?),
        ("strategy", "POOL", _) => builder.strategy(Strategy::Pool),
        ("strategy", "DRIVER_POOL", _) => builder.strategy(Strategy::DriverPool),
        ("strategy", "EAGER", _) => builder.strategy(Strategy::Eager),
        ("memory", "DEVICE", _) => builder.memory(MemoryKind::Device),
        ("memory", "MANAGED", _) => builder.memory(MemoryKind::Managed),
        ("memory", "PINNED_HOST", _) => builder.memory(MemoryKind::PinnedHost),
        ("limit", _, Some(share)) => builder.limit_share(share),
        ("limit", ..) => builder.limit(number()?),
        ("initialSize", _, Some(share)) => builder.initial_share(share),
        ("initialSize", ..) => builder.initial_size(number()?),
        ("headroom", ..) => builder.headroom(number()?),
        ("overflow", ..) => builder.overflow(number()?),
        ("maxIdle", ..) => builder.max_idle(number()?),
        ("idleTimeout", ..) => builder.idle_timeout(Duration::from_nanos(number()?)),
        ("frugal", ..) => builder.frugal(value.parse().ok()?),
        ("plainSegments", ..) => builder.plain_segments(value.parse().ok()?),
        ("peerAccess", ..) => builder.peer_access(value.parse().ok()?),
        ("delayReuse", ..) => builder.delay_reuse(value.parse().ok()?),
        ("poison", ..) => builder.poison(value.parse().ok()?),
        ("trace", ..) => builder.record_trace(value),
        ("flightRecorder", ..) => builder.flight_recorder(value),
        ("name", ..) => builder.name(value),
        _ => return None,
    })
}
