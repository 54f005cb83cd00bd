//! Lists the contents of a cached directory, and copies the directory from that list.
//!
//! With the list, a copy does not have to walk the directory. The copy is also correct if an archive
//! has lost the directory's links and permissions.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::walk::Walk;
use crate::base::{files, interruptible, paths, schedule};

/// The way in which a cell gets a file from the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LinkMode {
    /// The cell gets a copy. If the file system supports it, the two files share their blocks until
    /// one of them changes.
    Copy,
    /// The cell gets a hard link, or a copy if the cache is on another file system.
    Hardlink,
}

impl LinkMode {
    /// Reads the mode from `ENVGRID_LINK_MODE`, if that is set.
    pub fn from_vars(vars: &Vars) -> Result<Option<Self>> {
        let mode = vars.non_empty("ENVGRID_LINK_MODE");
        match mode.map(str::to_ascii_lowercase).as_deref() {
            None => Ok(None),
            Some("copy") => Ok(Some(Self::Copy)),
            Some("hardlink") => Ok(Some(Self::Hardlink)),
            Some(other) => Err(Error::usage(format!(
                "ENVGRID_LINK_MODE is `{other}`, which is not a link mode"
            ))
            .hint("set it to copy or hardlink")),
        }
    }

    /// Returns the mode that takes the least space in `directory`, with a preference for copies.
    #[cfg(target_os = "linux")]
    pub fn best_for(directory: &Path) -> Self {
        use std::os::fd::AsRawFd;
        let can_clone = || {
            let [from, to] = [(); 2].map(|()| tempfile::tempfile_in(directory).ok());
            let (from, to) = from.zip(to)?;
            // SAFETY: FICLONE takes two open file descriptors, and no pointer.
            Some(unsafe { libc::ioctl(to.as_raw_fd(), libc::FICLONE, from.as_raw_fd()) } == 0)
        };
        if can_clone() == Some(false) {
            Self::Hardlink
        } else {
            Self::Copy
        }
    }

    /// On macOS, a copy shares its blocks. On Windows, a write through a link cannot always be noticed.
    #[cfg(not(target_os = "linux"))]
    pub fn best_for(_: &Path) -> Self {
        Self::Copy
    }
}

/// The directories, files and symbolic links below a directory, with relative paths.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    /// The directories, with each parent before its children.
    directories: Vec<String>,
    files: Vec<File>,
    /// The path and the target of each symbolic link.
    links: Vec<(String, PathBuf)>,
}

#[derive(Serialize, Deserialize)]
struct File {
    path: String,
    size: u64,
    is_executable: bool,
}

/// The reason why a directory could not be copied.
pub enum Failure {
    /// The cached directory does not match its listing.
    Damaged,
    Io(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

const FILES_PER_THREAD: usize = 1024;

impl Listing {
    pub fn of(root: &Path) -> io::Result<Self> {
        let mut listing = Self::default();
        for entry in Walk::new(root).try_entries() {
            let entry = entry?;
            let path = paths::relative(entry.path(), root);
            let metadata = entry.path().symlink_metadata()?;
            if metadata.is_symlink() {
                listing.links.push((path, fs_err::read_link(entry.path())?));
            } else if metadata.is_dir() {
                listing.directories.push(path);
            } else {
                listing.files.push(File {
                    path,
                    size: metadata.len(),
                    is_executable: files::is_executable(&metadata),
                });
            }
        }
        Ok(listing)
    }

    /// Copies the listed directory `from` to `to`, which must be empty or absent. The files in `from`
    /// for which `should_link` is true get a hard link, where that is possible.
    pub fn copy_directory(
        &self,
        from: &Path,
        to: &Path,
        should_link: impl Fn(&Path) -> bool + Sync,
    ) -> Result<(), Failure> {
        fs_err::create_dir_all(to)?;
        for directory in &self.directories {
            fs_err::create_dir(to.join(directory))?;
        }
        for (path, target) in &self.links {
            files::link(target, &to.join(path))?;
        }
        let batches: Vec<&[File]> = self.files.chunks(FILES_PER_THREAD).collect();
        let install = |batch: &&[File]| {
            batch
                .iter()
                .try_for_each(|file| file.install(from, to, &should_link))
        };
        schedule::parallel(&batches, install).into_iter().collect()
    }
}

impl File {
    /// Links or copies this file from the directory `from` to the directory `to`, and checks its size.
    fn install(
        &self,
        from: &Path,
        to: &Path,
        should_link: impl Fn(&Path) -> bool,
    ) -> Result<(), Failure> {
        interruptible::check()?;
        let (from, to) = (from.join(&self.path), to.join(&self.path));
        let matches_listing = |metadata: std::fs::Metadata| {
            metadata.len() == self.size
                && files::is_executable(&metadata) == self.is_executable
                && !metadata.permissions().readonly()
        };
        if should_link(&from)
            && from.metadata().is_ok_and(matches_listing)
            && std::fs::hard_link(&from, &to).is_ok()
        {
            return Ok(());
        }
        match self.copy(&from, &to) {
            Ok(size) if size == self.size => Ok(()),
            Err(error) if from.is_file() => Err(io::Error::new(
                error.kind(),
                format!("cannot write {}: {error}", to.display()),
            )
            .into()),
            _ => Err(Failure::Damaged),
        }
    }

    /// Copies the file and returns its size. Between two files, `io::copy` lets the kernel do the
    /// work, and the kernel clones the blocks if it can.
    #[cfg(target_os = "linux")]
    fn copy(&self, from: &Path, to: &Path) -> io::Result<u64> {
        use std::os::unix::fs::OpenOptionsExt;
        let mode = if self.is_executable { 0o777 } else { 0o666 };
        let mut copy = std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(to)?;
        io::copy(&mut std::fs::File::open(from)?, &mut copy)
    }

    /// Copies the file and returns its size. APFS and ReFS clone the blocks only if the file is
    /// copied by its path.
    #[cfg(not(target_os = "linux"))]
    fn copy(&self, from: &Path, to: &Path) -> io::Result<u64> {
        std::fs::copy(from, to)?;
        if self.is_executable {
            files::make_executable(to)?;
        }
        // The size is read separately, because `fs::copy` does not report it under Wine.
        Ok(to.metadata()?.len())
    }
}
