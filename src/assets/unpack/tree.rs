//! Writes an archive's directories and files. Symbolic links are created only afterwards, so a link
//! cannot redirect a write to another place.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use fs_err::{File, OpenOptions};

use super::limits::Limits;
use super::{damaged, quoted};
use crate::base::diagnostic::{Error, Result};
use crate::base::process::interrupt;

/// The directory that an archive is unpacked into. Several threads can use it at once. The paths that
/// its methods take are relative, and must come from a `Selection`.
pub struct Destination<'a> {
    pub root: &'a Path,
    limits: &'a Limits,
    written: AtomicU64,
}

/// The size, mode and modification time that an archive gives for a file.
#[derive(Default)]
pub struct MemberMetadata {
    pub size: Option<u64>,
    pub mode: Option<u32>,
    pub modified: Option<SystemTime>,
}

impl<'a> Destination<'a> {
    pub fn new(root: &'a Path, limits: &'a Limits) -> Self {
        Self {
            root,
            limits,
            written: AtomicU64::new(0),
        }
    }

    pub fn create_directory(&self, path: &Path) -> Result<()> {
        Ok(fs_err::create_dir_all(self.root.join(path))?)
    }

    /// Writes `content` to `path`, and fails if its size differs from the size in `metadata`.
    pub fn write_file(
        &self,
        path: &Path,
        metadata: &MemberMetadata,
        mut content: impl Read,
        buffer: &mut [u8],
    ) -> Result<()> {
        let mut file = self.create(path, |full_path| open_new(full_path, metadata.mode))?;
        let mut size = 0;
        loop {
            interrupt::check()?;
            let filled = fill(&mut content, buffer)
                .map_err(|error| damaged(format!("{}: {error}", quoted(path))))?;
            size += filled as u64;
            self.limits.check_size(
                self.written.fetch_add(filled as u64, Ordering::Relaxed) + filled as u64,
            )?;
            file.write_all(&buffer[..filled])?;
            if filled < buffer.len() {
                break;
            }
        }
        if let Some(expected) = metadata.size.filter(|&expected| expected != size) {
            return Err(damaged(format!(
                "{} has {size} of its {expected} bytes",
                quoted(path)
            )));
        }
        if let Some(time) = metadata.modified {
            // Keep the time, because build tools compare modification times. If the file system
            // cannot store it, that is not an error.
            let _ = file.file().set_modified(time);
        }
        Ok(())
    }

    pub fn hard_link(&self, path: &Path, original: &Path) -> Result<()> {
        if path == original {
            return Ok(());
        }
        self.create(path, |full_path| {
            fs_err::hard_link(self.root.join(original), full_path)
        })
    }

    /// Calls `make` to create `path`. If the parent directories are missing or a file is in the way,
    /// this fixes that and calls `make` again.
    fn create<T>(&self, path: &Path, make: impl Fn(&Path) -> io::Result<T>) -> Result<T> {
        let full_path = self.root.join(path);
        match make(&full_path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs_err::create_dir_all(full_path.parent().unwrap_or(self.root))?;
            }
            Err(_) if full_path.is_dir() => {
                return Err(Error::setup(format!(
                    "the archive has {} as a file and as a directory",
                    quoted(path)
                )));
            }
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                fs_err::remove_file(&full_path)?
            }
            result => return Ok(result?),
        }
        Ok(make(&full_path)?)
    }
}

/// Creates a file. Only the executable bit of `mode` is kept, so that the cache can always read and
/// remove its files.
#[cfg_attr(not(unix), allow(unused_variables))]
fn open_new(path: &Path, mode: Option<u32>) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    if mode.is_some_and(|mode| mode & 0o111 != 0) {
        fs_err::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o777);
    }
    options.write(true).create_new(true).open(path)
}

/// Reads until the buffer is full or the input ends, and returns the number of bytes read.
pub fn fill(reader: &mut (impl Read + ?Sized), buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..])? {
            0 => break,
            size => filled += size,
        }
    }
    Ok(filled)
}
