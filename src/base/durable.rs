//! Writes files so that they survive a loss of power.
//!
//! Waiting for the disk is slow. Use this only for files that envgrid cannot create again, or that
//! it does not check when it uses them.

use std::fs::Metadata;
use std::io::{self, Write};
use std::path::Path;

use crate::base::{files, interruptible};

/// Writes a file like [`files::write`], but its content is on the disk before it is renamed.
///
/// An existing file keeps its owner, group, permissions, extended attributes and links. If a rename
/// cannot preserve them, or is not possible, the file is overwritten in place.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ResourceBusy};
    let content = content.as_ref();
    let Ok(metadata) = path.metadata() else {
        if path.is_symlink() {
            return overwrite(path, content);
        }
        return replace(path, content, None);
    };
    if !survives_rename(path, &metadata) {
        return overwrite_with_backup(path, content);
    }
    match replace(path, content, Some(&metadata)) {
        // The owner cannot be set, the directory is read-only, or the file is a mount point.
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | ResourceBusy) => {
            overwrite_with_backup(path, content)
        }
        result => result,
    }
}

/// Replaces `path` atomically by a new file that has the owner and permissions of `original`.
fn replace(path: &Path, content: &[u8], original: Option<&Metadata>) -> io::Result<()> {
    files::write_with(path, |temporary| {
        if let Some(original) = original {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let (owner, current) = ((original.uid(), original.gid()), temporary.metadata()?);
                if owner != (current.uid(), current.gid()) {
                    fchown(temporary.file(), Some(owner.0), Some(owner.1))?;
                }
            }
            temporary.set_permissions(original.permissions())?;
        }
        temporary.write_all(content)?;
        sync_file(temporary)
    })
}

/// Returns whether a new file can have everything that the file at `path` has.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn survives_rename(path: &Path, metadata: &Metadata) -> bool {
    use std::os::unix::ffi::OsStrExt;
    let Ok(name) = std::ffi::CString::new(path.as_os_str().as_bytes()) else {
        return false;
    };
    // SAFETY: `name` ends with a null byte, and a size of 0 only queries the length of the list.
    let attributes_length = unsafe {
        cfg_select! {
            target_os = "macos" => libc::listxattr(name.as_ptr(), std::ptr::null_mut(), 0, 0),
            _ => libc::listxattr(name.as_ptr(), std::ptr::null_mut(), 0),
        }
    };
    files::link_count(metadata) == 1 && attributes_length <= 0
}

/// On Windows, a new file would lose the owner, the access control list and the hard links.
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn survives_rename(_: &Path, _: &Metadata) -> bool {
    false
}

/// Overwrites `path` in place. An error restores the old content. After a crash, the old content is
/// in an `.envgrid-backup-*` file beside it, if the directory is writable.
fn overwrite_with_backup(path: &Path, content: &[u8]) -> io::Result<()> {
    let original = fs_err::read(path)?;
    let directory = std::path::absolute(path)?.with_file_name("");
    let mut backup = tempfile::Builder::new()
        .prefix(".envgrid-backup-")
        .tempfile_in(directory)
        .ok();
    if let Some(backup) = &mut backup {
        backup.write_all(&original)?;
        unless_unsupported(backup.as_file().sync_all())?;
    }
    overwrite(path, content).inspect_err(|_| {
        let is_intact = overwrite(path, &original).is_ok()
            || std::fs::read(path).is_ok_and(|current| current == original);
        if let Some(backup) = &mut backup {
            backup.disable_cleanup(!is_intact);
        }
    })
}

/// Truncates only after writing, so that a full disk cannot take the blocks of the old content.
fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = fs_err::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)?;
    sync_file(&file)
}

/// Waits until the content of an open file is on the disk.
pub fn sync_file(file: &fs_err::File) -> io::Result<()> {
    unless_unsupported(file.file().sync_all())
}

/// Waits until everything below `directory` is on the disk.
fn sync_tree(directory: &Path) -> io::Result<()> {
    let directory = directory.to_owned();
    unless_unsupported(interruptible::call(move || sync_all_below(&directory))?)
}

/// Syncs the directory's whole file system, which is much faster than one call for each file.
#[cfg(target_os = "linux")]
fn sync_all_below(directory: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let directory = fs_err::File::open(directory)?;
    // SAFETY: the descriptor is open, and `syncfs` touches no memory.
    match unsafe { libc::syncfs(directory.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(target_os = "linux"))]
fn sync_all_below(directory: &Path) -> io::Result<()> {
    let walk = crate::base::walk::Walk::new(directory);
    let paths: Vec<_> = walk.files().filter(|path| !path.is_symlink()).collect();
    let sync = |path: &std::path::PathBuf| {
        // Windows can sync only a file that is open for writing. A file that is read-only or in use
        // cannot be opened that way, and is skipped.
        let mut options = std::fs::File::options();
        let Ok(file) = options.read(true).write(cfg!(windows)).open(path) else {
            return Ok(());
        };
        // On macOS, `sync_all` also empties the drive's own cache, which is too slow to do for each
        // file. Writing the stamp file does it once for all of them.
        #[cfg(unix)]
        // SAFETY: the descriptor is open, and `fsync` touches no memory.
        return match unsafe { libc::fsync(std::os::fd::AsRawFd::as_raw_fd(&file)) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        };
        #[cfg(not(unix))]
        return file.sync_all();
    };
    crate::base::schedule::parallel(&paths, sync)
        .into_iter()
        .collect()
}

/// Writes the file that marks `directory` as complete, after everything in the directory is on the disk.
pub fn write_stamp(directory: &Path, name: &str, stamp: &impl serde::Serialize) -> io::Result<()> {
    sync_tree(directory)?;
    write(&directory.join(name), serde_json::to_vec(stamp)?)
}

/// Ignores the error of a file system that cannot sync, as some network drives cannot.
fn unless_unsupported(result: io::Result<()>) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match result {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        // macOS reports ENOTSUP or ENOTTY for such a drive, and Rust has no kind for them.
        #[cfg(target_os = "macos")]
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTSUP | libc::ENOTTY)) => Ok(()),
        result => result,
    }
}
