//! Checking what C passes in, and writing what it gets back.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

use lazyfree::{Error, Result, Stream};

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
#[inline(never)]
pub fn null(name: &str) -> Error {
    Error::InvalidArgument(format!("the argument `{name}` is NULL"))
}

pub fn ordinal(device: i32) -> Result<u32> {
    u32::try_from(device)
        .map_err(|_| Error::InvalidArgument(format!("the device must not be negative, but is {device}")))
}

/// # Safety
/// The stream exists for as long as the result is used.
pub unsafe fn stream(handle: *mut c_void) -> Result<Stream> {
    // SAFETY: the caller's condition.
    unsafe { valid_stream(handle) }
        .ok_or_else(|| Error::InvalidArgument(format!("{handle:p} is not a CUDA stream handle")))
}

/// # Safety
/// As for [`stream`].
#[inline(always)]
pub unsafe fn valid_stream(handle: *mut c_void) -> Option<Stream> {
    // SAFETY: the caller's condition. The pool would take a negative value for the token of a registered stream.
    (handle as isize >= 0).then(|| unsafe { Stream::from_raw(handle as u64) })
}

/// # Safety
/// `handles` is null or readable for `count` handles, whose streams exist for as long as the result is used.
pub unsafe fn streams(handles: *const *mut c_void, count: usize) -> Result<Vec<Stream>> {
    if handles.is_null() && count > 0 {
        return Err(null("streams"));
    }
    // SAFETY: the caller's condition.
    (0..count).map(|index| unsafe { stream(handles.add(index).read_unaligned()) }).collect()
}

/// # Safety
/// `string` is null, or terminated and unchanged for as long as the result is used.
pub unsafe fn optional_text<'a>(string: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: the caller's condition.
    let text = (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_str());
    text.transpose().map_err(|error| Error::InvalidArgument(format!("`{name}` is not UTF-8: {error}")))
}

/// Writes a terminated string, cut to fit.
///
/// # Safety
/// `output` is writable for `size` bytes.
pub unsafe fn write_text(output: *mut c_char, size: usize, text: &str) {
    if let Some(length) = (0..size.min(text.len() + 1)).rfind(|&end| text.is_char_boundary(end)) {
        // SAFETY: the caller's condition, and `length` is below `size`.
        unsafe {
            output.copy_from_nonoverlapping(text.as_ptr().cast(), length);
            output.add(length).write(0);
        }
    }
}

pub fn check_size(name: &str, size: usize, least: usize) -> Result<()> {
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
