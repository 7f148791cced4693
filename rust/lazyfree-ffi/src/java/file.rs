//! The native side of `NativeFile`: a file without a name, which the system deletes when the process ends.
//!
//! The JDK has none that an interrupt does not close, and no way to give back space in the middle of a file.

use std::fs::File;
use std::io;

use jni::EnvUnowned;
use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jint, jlong};
use system::{punch_hole, read_at, write_at};

use super::boundary::with_env;

fn file<'a>(handle: jlong) -> &'a File {
    // SAFETY: the handle came from `create`, and Java disposes of it only when no call can follow.
    unsafe { &*(handle as *const File) }
}

pub extern "system" fn create(env: EnvUnowned, _: JClass, directory: JString) -> jlong {
    with_env(env, |env| {
        let file = tempfile::tempfile_in(directory.try_to_string(env)?)?;
        #[cfg(unix)]
        system::make_private(&file);
        Ok(Box::into_raw(Box::new(file)) as jlong)
    })
}

/// # Safety
/// The handle came from `create`, and is not used again.
pub unsafe fn dispose(handle: jlong) {
    // SAFETY: the caller's condition.
    drop(unsafe { Box::from_raw(handle as *mut File) });
}

pub extern "system" fn close(_: EnvUnowned, _: JClass, handle: jlong) {
    // SAFETY: Java has revoked the file's cleanup, which succeeds once, and makes no other call from then on.
    unsafe { dispose(handle) }
}

pub extern "system" fn write(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    at: jlong,
    from: JByteArray,
    size: jint,
) {
    with_env(env, |env| {
        let mut bytes = vec![0u8; size as usize];
        from.get_region(env, 0, signed(&mut bytes))?;
        Ok(repeat(bytes.len(), |done| write_at(file(handle), &bytes[done..], at as u64 + done as u64))?)
    });
}

pub extern "system" fn read(
    env: EnvUnowned,
    _: JClass,
    handle: jlong,
    at: jlong,
    to: JByteArray,
    size: jint,
) {
    with_env(env, |env| {
        let mut bytes = vec![0u8; size as usize];
        repeat(bytes.len(), |done| read_at(file(handle), &mut bytes[done..], at as u64 + done as u64))?;
        Ok(to.set_region(env, 0, signed(&mut bytes))?)
    });
}

fn signed(bytes: &mut [u8]) -> &mut [i8] {
    // SAFETY: the two types have one layout, and every value of one is a value of the other.
    unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [i8]) }
}

/// Goes on with a read or a write, given how much is done, until all of it is.
fn repeat(size: usize, mut step: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < size {
        match step(done) {
            Ok(0) => return Err(io::Error::other("it is damaged: it ends too soon")),
            Ok(more) => done += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// If the file system refuses, the space stays with the file, which uses it again.
pub extern "system" fn discard(_: EnvUnowned, _: JClass, handle: jlong, at: jlong, size: jlong) {
    punch_hole(file(handle), at, size);
}

/// Likewise.
pub extern "system" fn truncate(_: EnvUnowned, _: JClass, handle: jlong, size: jlong) {
    let _ = file(handle).set_len(size as u64);
}

#[cfg(unix)]
mod system {
    use std::fs::{File, Permissions};
    use std::io;
    use std::os::unix::fs::{FileExt, PermissionsExt};

    pub fn read_at(file: &File, bytes: &mut [u8], at: u64) -> io::Result<usize> {
        file.read_at(bytes, at)
    }

    pub fn write_at(file: &File, bytes: &[u8], at: u64) -> io::Result<usize> {
        file.write_at(bytes, at)
    }

    /// Only `/proc` leads to the file. A file system that has no modes may refuse to set one.
    pub fn make_private(file: &File) {
        let _ = file.set_permissions(Permissions::from_mode(0o600));
    }

    #[cfg(target_os = "linux")]
    pub fn punch_hole(file: &File, at: i64, size: i64) {
        use std::os::fd::AsRawFd;
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe {
            libc::fallocate(
                file.as_raw_fd(),
                libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE,
                at,
                size,
            )
        };
    }

    #[cfg(not(target_os = "linux"))]
    pub fn punch_hole(_: &File, _: i64, _: i64) {}
}

/// Here the file is opened for no sharing, and to be deleted with its last handle.
#[cfg(windows)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::windows::fs::FileExt;
    use std::os::windows::io::AsRawHandle;
    use std::ptr::null_mut;

    use windows_sys::Win32::System::IO::DeviceIoControl;
    use windows_sys::Win32::System::Ioctl::{FSCTL_SET_SPARSE, FSCTL_SET_ZERO_DATA};

    pub fn read_at(file: &File, bytes: &mut [u8], at: u64) -> io::Result<usize> {
        file.seek_read(bytes, at)
    }

    pub fn write_at(file: &File, bytes: &[u8], at: u64) -> io::Result<usize> {
        file.seek_write(bytes, at)
    }

    /// In a file that is not sparse, the zeros would be written.
    pub fn punch_hole(file: &File, at: i64, size: i64) {
        if control(file, FSCTL_SET_SPARSE, &[]) {
            control(file, FSCTL_SET_ZERO_DATA, &[at, at + size]);
        }
    }

    fn control(file: &File, code: u32, input: &[i64]) -> bool {
        let start = input.first().map_or(std::ptr::null(), |_| input.as_ptr().cast());
        let (size, mut returned) = (size_of_val(input) as u32, 0);
        // SAFETY: the handle is open and not overlapped, the input has the size given, and neither code has output.
        unsafe {
            DeviceIoControl(file.as_raw_handle(), code, start, size, null_mut(), 0, &mut returned, null_mut())
                != 0
        }
    }
}
