//! The directories in the cache that hold the environments of cells.
//!
//! Each directory belongs to one link in a checkout, and names that link in its `owner` file. While
//! the link exists, the directory is not a cache entry: pruning leaves it alone. Once the link is gone,
//! the directory is an orphan, and can be removed.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Bucket, Store};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;
use crate::base::{files, paths};

const OWNER_FILE: &str = "owner";
const ENV: &str = "env";

/// How long an orphan stays after its last use, unless the user prunes the cache. Another container
/// that shares the cache may still use it, through a link that this one cannot see.
const ORPHAN_LIFETIME: Duration = Duration::from_secs(60 * 60);

impl Store {
    /// Creates an empty directory for an environment, and makes `link` point to it. The lock keeps the
    /// directory from being removed.
    pub fn create_cell_directory(&self, link: &Path, report: &Reporter) -> Result<FileLock> {
        if let Err(error) = self.remove_old_orphans() {
            report.detail(format!(
                "cannot remove an unused environment: {}",
                error.message()
            ));
        }
        let owner = paths::text(link);
        let unique = Digest::of(&(&owner, SystemTime::now(), std::process::id()));
        let directory = self.path(Bucket::Cells, &unique);
        let lock = self.lock_shared(&directory, "the environment", report)?;
        fs_err::create_dir_all(directory.join(ENV))
            .and_then(|()| fs_err::write(directory.join(OWNER_FILE), owner))
            .map_err(|error| self.write_error(&error))?;
        files::link_directory(&directory.join(ENV), link)?;
        Ok(lock)
    }

    /// Returns the directory that holds the environment of `link`. Returns `None` if `link` is not a
    /// link, or is a copy of another checkout's link.
    pub fn cell_directory(link: &Path) -> Option<PathBuf> {
        let directory = files::directory_link_target(link)?.parent()?.to_owned();
        (owner(&directory)? == link).then_some(directory)
    }

    pub(super) fn is_orphan(directory: &Path) -> bool {
        owner(directory)
            .and_then(|link| Self::cell_directory(&link))
            .is_none_or(|linked| linked.file_name() != directory.file_name())
    }

    /// Removes the environments of deleted checkouts that have not been used for a while.
    fn remove_old_orphans(&self) -> Result<()> {
        for directory in files::list(&self.bucket(Bucket::Cells)) {
            let is_old = self
                .last_use(&directory)
                .elapsed()
                .is_ok_and(|age| age > ORPHAN_LIFETIME);
            if is_old && Self::is_orphan(&directory) {
                self.evict(&directory)?;
            }
        }
        Ok(())
    }
}

fn owner(directory: &Path) -> Option<PathBuf> {
    std::fs::read_to_string(directory.join(OWNER_FILE))
        .ok()
        .map(PathBuf::from)
}
