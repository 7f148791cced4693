//! Checking what C passes in, and writing what it gets back.

use std::ffi::c_void;
use std::ptr::NonNull;

use lazyfree::{Error, Pool, PoolBuilder, Result, Strategy, Stream};

/// No structure will grow beyond this, so a larger size is a mistake.
const LARGEST_STRUCTURE: usize = 4096;

/// Where a result goes. It is checked before the work, so that a refused call has done nothing.
pub struct Output<T>(NonNull<T>);

impl<T> Output<T> {
    /// # Safety
    /// The pointer is null, or stays writable until the output is set.
    #[inline]
    pub unsafe fn new(pointer: *mut T, name: &str) -> Result<Self> {
        NonNull::new(pointer).map(Self).ok_or_else(|| null(name))
    }

    #[inline]
    pub fn set(self, value: T) {
        // SAFETY: the condition of `new`.
        unsafe { self.0.write_unaligned(value) }
    }
}

#[cold]
pub fn null(name: &str) -> Error {
    Error::InvalidArgument(format!("the argument `{name}` is NULL"))
}

pub fn ordinal(device: i32) -> Result<u32> {
    u32::try_from(device)
        .map_err(|_| Error::InvalidArgument(format!("the device must not be negative, but is {device}")))
}

/// # Safety
/// The stream exists for as long as the result is used.
#[inline]
pub unsafe fn stream(handle: *mut c_void) -> Result<Stream> {
    // The pool would take such a value for the token of a registered stream.
    if (handle as isize) < 0 {
        return Err(Error::InvalidArgument(format!("{handle:p} is not a CUDA stream handle")));
    }
    // SAFETY: the caller's condition.
    Ok(unsafe { Stream::from_raw(handle as u64) })
}

fn check_size(name: &str, size: usize, least: usize) -> Result<()> {
    if (least..=LARGEST_STRUCTURE).contains(&size) {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!(
        "`{name}_size` is {size}, but must be the sizeof the structure, from {least} to {LARGEST_STRUCTURE}"
    )))
}

/// Fills a structure of counters, which an older or newer header may have declared shorter or longer.
/// The first header to have it declared `first_fields` of them.
///
/// # Safety
/// `stats` is null, or writable for `size` bytes.
pub unsafe fn write_stats(
    stats: *mut c_void,
    size: usize,
    first_fields: usize,
    fields: &[u64],
) -> Result<()> {
    let stats = NonNull::new(stats.cast::<u8>()).ok_or_else(|| null("stats"))?;
    check_size("stats", size, first_fields * size_of::<u64>())?;
    // SAFETY: the caller's condition, and neither write goes beyond `size`.
    unsafe {
        stats.write_bytes(0, size);
        stats.as_ptr().copy_from_nonoverlapping(fields.as_ptr().cast(), size.min(size_of_val(fields)));
    }
    Ok(())
}

/// `lazyfree_pool_options`.
#[repr(C)]
struct Options {
    device: i32,
    strategy: i32,
    limit_bytes: u64,
    initial_bytes: u64,
    simulated_bytes: u64,
}

/// # Safety
/// `options` is null, or readable for `size` bytes.
pub unsafe fn read_options(options: *const c_void, size: usize) -> Result<PoolBuilder> {
    if options.is_null() {
        return if size == 0 { Ok(Pool::builder()) } else { Err(null("options")) };
    }
    check_size("options", size, size_of::<Options>())?;
    // SAFETY: the caller's condition. The size covers the structure, which any bytes are valid for.
    let (known, bytes) = unsafe {
        (options.cast::<Options>().read_unaligned(), std::slice::from_raw_parts(options.cast::<u8>(), size))
    };
    if let Some(offset) = (size_of::<Options>()..size).find(|&offset| bytes[offset] != 0) {
        let version = env!("CARGO_PKG_VERSION");
        return Err(Error::Unsupported(format!(
            "the option at byte {offset} is set, but is newer than this library, lazyfree {version}"
        )));
    }
    known.builder()
}

impl Options {
    fn builder(&self) -> Result<PoolBuilder> {
        let strategy = match self.strategy {
            0 => Strategy::Pool,
            1 => Strategy::DriverPool,
            2 => Strategy::Eager,
            other => {
                return Err(Error::InvalidArgument(format!(
                    "the strategy must be a LAZYFREE_STRATEGY_ constant, 0 to 2, but is {other}"
                )));
            }
        };
        let mut builder = Pool::builder().device(ordinal(self.device)?).strategy(strategy);
        if self.simulated_bytes != 0 {
            builder = builder.simulated(self.simulated_bytes);
        }
        if self.limit_bytes != 0 {
            builder = builder.limit(self.limit_bytes);
        }
        Ok(builder.initial_size(self.initial_bytes))
    }
}
