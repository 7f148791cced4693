//! Making a file without losing one that is there.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::format::now_micros;

/// Creates `job.csv`, or if that exists `job.1798235308123456.csv`. The time sorts such files, and spares a
/// search however many there are.
pub fn create_beside(path: &Path) -> io::Result<(File, PathBuf)> {
    if path.extension().is_some_and(|extension| extension == "gz") {
        let why = "it is written as plain text, so leave out .gz and compress it afterwards";
        return Err(io::Error::new(ErrorKind::InvalidInput, why));
    }
    if path.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    let (mut candidate, mut number) = (path.to_owned(), now_micros());
    loop {
        match File::create_new(&candidate) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok((created?, candidate)),
        }
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!(".{number}"));
        if let Some(extension) = path.extension() {
            name.push(".");
            name.push(extension);
        }
        (candidate, number) = (path.with_file_name(name), number + 1);
    }
}
