//! File locks between processes. The operating system releases a lock when its holder exits.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::base::diagnostic::{Error, Result};
use crate::base::event::Reporter;
use crate::base::process::interrupt;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The number of failed attempts after which the user is told about the wait.
const POLLS_BEFORE_MESSAGE: u32 = 30;

/// A shared or exclusive lock on a file. It is released when it is dropped.
#[derive(Debug)]
pub struct FileLock {
    file: File,
    path: PathBuf,
}

/// The paths that this process has locked. A path appears once for each [`FileLock`] on it.
static LOCKED_PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn locked_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    LOCKED_PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FileLock {
    fn new(file: File, path: &Path) -> Self {
        locked_paths().push(path.to_owned());
        Self {
            file,
            path: path.to_owned(),
        }
    }

    /// Takes an exclusive lock, and waits for it if necessary. `resource` describes the locked
    /// thing in the message about the wait.
    pub fn exclusive(path: &Path, resource: &str, report: &Reporter) -> Result<Self> {
        Self::wait(path, resource, report, File::try_lock)
    }

    /// Takes a shared lock, and waits for it if necessary. It also updates the lock file's
    /// modification time, which records the last use.
    pub fn shared(path: &Path, resource: &str, report: &Reporter) -> Result<Self> {
        let lock = Self::wait(path, resource, report, File::try_lock_shared)?;
        lock.file.set_modified(std::time::SystemTime::now()).ok();
        Ok(lock)
    }

    /// Takes a shared lock without a message about the wait. Use it only for a file that is never
    /// locked exclusively for long.
    pub fn shared_silently(path: &Path) -> Result<Self> {
        Self::wait(path, "", &Reporter::silent(), File::try_lock_shared)
    }

    /// Takes an exclusive lock without waiting. Returns `None` if the file is already locked.
    pub fn try_exclusive(path: &Path) -> Result<Option<Self>> {
        let file = open(path)?;
        Ok(file.try_lock().is_ok().then(|| Self::new(file, path)))
    }

    /// Returns whether another process holds an exclusive lock on the file.
    pub fn is_held_elsewhere(path: &Path) -> bool {
        let is_blocked = |file: File| match file.try_lock_shared() {
            Ok(()) => file.unlock().is_err(),
            Err(error) => matches!(error, TryLockError::WouldBlock),
        };
        let is_ours = locked_paths().iter().any(|locked| locked == path);
        !is_ours && File::open(path).is_ok_and(is_blocked)
    }

    fn wait(
        path: &Path,
        resource: &str,
        report: &Reporter,
        try_lock: fn(&File) -> Result<(), TryLockError>,
    ) -> Result<Self> {
        let file = open(path)?;
        let mut polls = 0;
        loop {
            match try_lock(&file) {
                Ok(()) => return Ok(Self::new(file, path)),
                Err(TryLockError::WouldBlock) => interrupt::sleep(POLL_INTERVAL)?,
                Err(TryLockError::Error(error)) => {
                    return Err(Error::setup(format!(
                        "cannot lock {}: {error}",
                        path.display()
                    )));
                }
            }
            // One cell often waits for work that another cell of the same run does for both.
            // That is ordinary progress, so only a wait for another process is announced.
            if !locked_paths().iter().any(|locked| locked == path) {
                polls += 1;
                if polls == POLLS_BEFORE_MESSAGE {
                    report.progress(format!(
                        "waiting for {resource}, which another envgrid process is using"
                    ));
                }
            }
        }
    }
}

impl Drop for FileLock {
    /// Unlocks the file explicitly. Closing it may not be enough, because a child process shares
    /// the descriptor between fork and exec.
    fn drop(&mut self) {
        self.file.unlock().ok();
        let mut locked = locked_paths();
        if let Some(index) = locked.iter().position(|path| *path == self.path) {
            locked.swap_remove(index);
        }
    }
}

/// Opens or creates a lock file. A file that is not writable is opened for reading.
fn open(path: &Path) -> Result<File> {
    if let Some(directory) = path.parent() {
        fs_err::create_dir_all(directory)?;
    }
    let writable = fs_err::OpenOptions::new()
        .create(true)
        .truncate(false)
        .write(true)
        .open(path);
    Ok(writable
        .map(fs_err::File::into_file)
        .or_else(|error| File::open(path).map_err(|_| error))?)
}
