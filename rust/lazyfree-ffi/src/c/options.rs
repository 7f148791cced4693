//! `lazyfree_pool_options`, as any release of the header declares it.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use lazyfree::{Error, MemoryKind, Pool, PoolBuilder, Result, Strategy};

use super::arguments::{check_size, null, optional_text, ordinal};

/// `LAZYFREE_ZERO_BYTES`.
const ZERO_BYTES: u64 = u64::MAX;

/// `LAZYFREE_NO_TIMEOUT`.
const NO_TIMEOUT: u64 = u64::MAX;

/// The `LAZYFREE_FLAG_` constants, from the lowest bit.
const FLAGS: [fn(PoolBuilder, bool) -> PoolBuilder; 5] = [
    PoolBuilder::frugal,
    PoolBuilder::delay_reuse,
    PoolBuilder::poison,
    PoolBuilder::plain_segments,
    PoolBuilder::peer_access,
];

#[repr(C)]
struct Options {
    device: i32,
    strategy: i32,
    limit_bytes: u64,
    initial_bytes: u64,
    simulated_bytes: u64,
    /// The first release's structure ends here.
    memory: i32,
    flags: u32,
    limit_share: f64,
    initial_share: f64,
    headroom_bytes: u64,
    max_idle_bytes: u64,
    trace_path: *const c_char,
    flight_recorder_path: *const c_char,
    name: *const c_char,
    idle_timeout_ms: u64,
    overflow_bytes: u64,
}

/// # Safety
/// `options` is null, or readable for `size` bytes. Its strings are null or terminated.
pub unsafe fn read(options: *const c_void, size: usize) -> Result<PoolBuilder> {
    if options.is_null() {
        return if size == 0 { Ok(Pool::builder()) } else { Err(null("options")) };
    }
    check_size("options", size, std::mem::offset_of!(Options, memory))?;
    if size < size_of::<Options>() && !size.is_multiple_of(align_of::<Options>()) {
        return Err(Error::InvalidArgument(format!("`options_size` is {size}, which ends inside a field")));
    }
    // SAFETY: the caller's condition.
    let mut bytes = unsafe { std::slice::from_raw_parts(options.cast::<u8>(), size) }.to_vec();
    if let Some(offset) = (size_of::<Options>()..size).find(|&offset| bytes[offset] != 0) {
        let version = env!("CARGO_PKG_VERSION");
        return Err(Error::Unsupported(format!(
            "the option at byte {offset} is set, but is newer than this library, lazyfree {version}"
        )));
    }
    bytes.resize(size_of::<Options>(), 0);
    // SAFETY: the bytes cover the structure, which any bytes are valid for; the caller vouches for its strings.
    unsafe {
        let options = bytes.as_ptr().cast::<Options>().read_unaligned();
        let mut builder = options.builder()?;
        if let Some(path) = optional_text(options.trace_path, "trace_path")? {
            builder = builder.record_trace(path);
        }
        if let Some(path) = optional_text(options.flight_recorder_path, "flight_recorder_path")? {
            builder = builder.flight_recorder(path);
        }
        if let Some(name) = optional_text(options.name, "name")? {
            builder = builder.name(name);
        }
        Ok(builder)
    }
}

fn choose<T: Copy>(field: &str, value: i32, choices: &[T]) -> Result<T> {
    usize::try_from(value).ok().and_then(|index| choices.get(index).copied()).ok_or_else(|| {
        let (prefix, last) = (field.to_uppercase(), choices.len() - 1);
        Error::InvalidArgument(format!(
            "the {field} must be a LAZYFREE_{prefix}_ constant, 0 to {last}, but is {value}"
        ))
    })
}

fn both(name: &str) -> Error {
    Error::InvalidArgument(format!("set `{name}_bytes` or `{name}_share`, and not both"))
}

fn unless_default(bytes: u64) -> Option<u64> {
    (bytes != 0).then_some(if bytes == ZERO_BYTES { 0 } else { bytes })
}

impl Options {
    fn builder(&self) -> Result<PoolBuilder> {
        let strategies = [Strategy::Pool, Strategy::DriverPool, Strategy::Eager];
        let kinds = [MemoryKind::Device, MemoryKind::Managed, MemoryKind::PinnedHost];
        let mut builder = Pool::builder()
            .overflow(self.overflow_bytes)
            .device(ordinal(self.device)?)
            .strategy(choose("strategy", self.strategy, &strategies)?)
            .memory(choose("memory", self.memory, &kinds)?);
        let newer = self.flags >> FLAGS.len() << FLAGS.len();
        if newer != 0 {
            let version = env!("CARGO_PKG_VERSION");
            return Err(Error::Unsupported(format!(
                "the flags {newer:#x} are set, but are newer than this library, lazyfree {version}"
            )));
        }
        for (bit, set) in FLAGS.iter().enumerate() {
            builder = set(builder, self.flags >> bit & 1 != 0);
        }
        builder = match (self.limit_bytes, self.limit_share) {
            (0, 0.0) => builder,
            (bytes, 0.0) => builder.limit(bytes),
            (0, share) => builder.limit_share(share),
            _ => return Err(both("limit")),
        };
        builder = match (self.initial_bytes, self.initial_share) {
            (bytes, 0.0) => builder.initial_size(bytes),
            (0, share) => builder.initial_share(share),
            _ => return Err(both("initial")),
        };
        if self.simulated_bytes != 0 {
            builder = builder.simulated(self.simulated_bytes);
        }
        if let Some(bytes) = unless_default(self.headroom_bytes) {
            builder = builder.headroom(bytes);
        }
        if let Some(bytes) = unless_default(self.max_idle_bytes) {
            builder = builder.max_idle(bytes);
        }
        Ok(match self.idle_timeout_ms {
            0 => builder,
            NO_TIMEOUT => builder.idle_timeout(Duration::ZERO),
            millis => builder.idle_timeout(Duration::from_millis(millis)),
        })
    }
}
