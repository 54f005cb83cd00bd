//! File operations that work on every platform, including atomic writes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::paths;

/// Writes a file atomically. An existing file keeps its permissions, and a symbolic link to it
/// stays a link.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    write_with(path, |temporary| temporary.write_all(content.as_ref()))
}

/// Writes a file atomically like [`write()`], with content that `fill` streams into it.
pub fn write_with(
    path: &Path,
    fill: impl FnOnce(&mut fs_err::File) -> io::Result<()>,
) -> io::Result<()> {
    let path = &std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let directory = path
        .parent()
        .filter(|directory| !directory.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    fs_err::create_dir_all(directory)?;
    let create = |path: &Path| {
        fs_err::OpenOptions::new()
            .write(true)
            .create_new(true)
            .open(path)
    };
    let mut temporary = tempfile::Builder::new()
        .prefix(".envgrid-")
        .make_in(directory, create)?;
    fill(temporary.as_file_mut())?;
    if let Ok(old) = path.metadata() {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    rename(&temporary.into_temp_path(), path)
}

/// Returns whether a write failed because this process may not change the file or its directory.
pub fn is_read_only_error(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem)
}

/// Writes a value atomically as compact JSON.
pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    write(path, serde_json::to_vec(value)?)
}

/// Reads a JSON file that envgrid wrote. Returns `None` if the file is missing or damaged, because
/// envgrid can create it again in both cases.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

/// Runs `operation`, and retries it on Windows if access is denied. Virus scanners there keep new
/// files open for a short time.
fn retry_if_denied(operation: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let mut pause = Duration::from_millis(10);
    loop {
        match operation() {
            Err(error)
                if cfg!(windows)
                    && error.kind() == io::ErrorKind::PermissionDenied
                    && pause < Duration::from_secs(3) =>
            {
                std::thread::sleep(pause);
                pause *= 2;
            }
            result => return result,
        }
    }
}

/// Renames a file or directory, with retries on Windows.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    retry_if_denied(|| fs_err::rename(from, to))
}

/// Removes a file, a link or a whole directory. It is not an error if the path does not exist.
pub fn remove(path: &Path) -> io::Result<()> {
    // Windows treats a link to a directory as a directory. Neither call follows the link.
    let result = retry_if_denied(|| match fs_err::symlink_metadata(path)? {
        metadata if metadata.is_dir() || metadata.is_symlink() && path.is_dir() => {
            fs_err::remove_dir_all(path)
        }
        _ => fs_err::remove_file(path),
    });
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Returns the sorted paths in a directory. A directory that cannot be read counts as empty.
pub fn list(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Sets the permissions to `rwxr-xr-x` on Unix. Elsewhere, it only checks that the path exists.
pub fn make_executable(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    return fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755));
    #[cfg(not(unix))]
    return fs_err::metadata(path).map(drop);
}

/// Creates a symbolic link to `target`.
#[cfg(unix)]
pub fn link(target: &Path, at: &Path) -> io::Result<()> {
    fs_err::os::unix::fs::symlink(target, at)
}

/// Creates a symbolic link to `target`. Windows requires a privilege for that. Without the
/// privilege, a file gets a hard link instead.
#[cfg(windows)]
pub fn link(target: &Path, at: &Path) -> io::Result<()> {
    use fs_err::os::windows::fs::{symlink_dir, symlink_file};
    let target: PathBuf = target.components().collect();
    let original = at.with_file_name("").join(&target);
    if original.is_dir() {
        return symlink_dir(&target, at);
    }
    symlink_file(&target, at).or_else(|error| fs_err::hard_link(&original, at).map_err(|_| error))
}

/// Returns whether the owner has the permission to execute.
pub fn is_executable(metadata: &std::fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0;
    #[cfg(not(unix))]
    return metadata.is_dir(); // Windows has no execute permission for files.
}

/// Returns the number of hard links to a file. Windows does not tell, and gives 1.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn link_count(metadata: &std::fs::Metadata) -> u64 {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::nlink(metadata).max(1);
    #[cfg(not(unix))]
    return 1;
}

/// Returns the time when a file last changed. On Unix, this is the status change time, so setting
/// the modification time back does not hide a change.
pub fn last_change(metadata: &std::fs::Metadata) -> SystemTime {
    #[cfg(unix)]
    return {
        use std::os::unix::fs::MetadataExt;
        let nanoseconds = u32::try_from(metadata.ctime_nsec()).unwrap_or_default();
        SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), nanoseconds)
    };
    #[cfg(not(unix))]
    return metadata.modified().unwrap_or_else(|_| SystemTime::now());
}

/// A file's size, and its modification time in nanoseconds. Comparing stamps is a cheap way to
/// notice a change.
pub type Stamp = (u64, u128);

pub fn stamp(metadata: &std::fs::Metadata) -> Stamp {
    let modified = metadata
        .modified()
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    (metadata.len(), modified.unwrap_or_default().as_nanos())
}

/// Returns the stamp of `path` after following links, or `None` if the file does not exist.
pub fn stamp_of(path: &Path) -> Option<Stamp> {
    path.metadata().ok().as_ref().map(stamp)
}

/// Returns the stamp of `path` without following a link, or `None` if it does not exist.
pub fn symlink_stamp(path: &Path) -> Option<Stamp> {
    path.symlink_metadata().ok().as_ref().map(stamp)
}

/// Returns the path with its symbolic links resolved, as other programs see their working directory.
/// On Windows, programs keep the path as it was given, and so does this function.
pub fn real_path(path: &Path) -> PathBuf {
    let real = path.canonicalize().ok().filter(|_| !cfg!(windows));
    real.unwrap_or_else(|| path.to_owned())
}

/// Returns the path with its symbolic links resolved. A file that is gone keeps its name.
pub fn resolve_links(path: &Path) -> PathBuf {
    let path = paths::normalize(path);
    let resolved = path.ancestors().find_map(|existing| {
        let rest = path.strip_prefix(existing).ok()?;
        Some(paths::normalize(&existing.canonicalize().ok()?.join(rest)))
    });
    resolved.unwrap_or(path)
}

/// Links `at` to a directory. On Windows the link is a junction, which needs no privilege.
pub fn link_directory(target: &Path, at: &Path) -> io::Result<()> {
    #[cfg(windows)]
    return junction::create(target, at);
    #[cfg(not(windows))]
    return link(target, at);
}

/// Returns the target of a link that [`link_directory`] made.
pub fn directory_link_target(link: &Path) -> Option<PathBuf> {
    #[cfg(windows)]
    return junction::get_target(link).ok();
    #[cfg(not(windows))]
    return std::fs::read_link(link).ok();
}

/// Returns the root of the git repository that contains `directory`.
pub fn repository_root(directory: &Path) -> Option<&Path> {
    directory
        .ancestors()
        .find(|ancestor| ancestor.join(".git").exists())
}
