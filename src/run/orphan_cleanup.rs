//! Tracks the data directories, servers and containers of running cells, so that a later command can
//! remove those of a process that was killed.
//!
//! Each of them belongs to a numbered slot in the cache. A slot that has a directory, and that nobody
//! has locked, was left behind.

use std::path::{Path, PathBuf};

use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::{files, paths, process};
use crate::cache::context::Context;
use crate::tools::engine::Engine;

const DIRECTORY: &str = "running-v1";
/// The file that says that the slot may have a container.
const CONTAINER_FILE: &str = "container";
/// The variable that marks the processes of a slot.
pub const MARK_VARIABLE: &str = "ENVGRID_SERVICE_DIR";

/// An empty directory, and the right to one container. Both are removed when this value is dropped.
pub struct Slot {
    directory: PathBuf,
    engine: Option<Engine>,
    _lock: FileLock,
}

impl Slot {
    pub fn take(context: &Context) -> Result<Self> {
        let mut number = 0_u64;
        loop {
            let directory = context
                .store
                .root()
                .join(DIRECTORY)
                .join(number.to_string());
            if let Some(slot) = Self::lock(directory, context)?.filter(Self::clear) {
                fs_err::create_dir_all(slot.data())?;
                return Ok(slot);
            }
            number += 1;
        }
    }

    fn lock(directory: PathBuf, context: &Context) -> Result<Option<Self>> {
        let lock = context.store.try_lock_unused(&directory)?;
        Ok(lock.map(|_lock| Self {
            directory,
            engine: Engine::find(context).ok(),
            _lock,
        }))
    }

    /// Returns the slot's own directory, for files that are not the server's data.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn data(&self) -> PathBuf {
        self.directory.join("data")
    }

    /// Returns the name that the slot's container must have, and records that it may exist.
    pub fn claim_container(&self) -> Result<String> {
        files::write(&self.directory.join(CONTAINER_FILE), "")?;
        Ok(self.container())
    }

    pub fn container(&self) -> String {
        format!(
            "envgrid-{}",
            Digest::of(&paths::text(&self.directory)).short()
        )
    }

    /// Removes everything that belongs to the slot, and returns whether that worked.
    fn clear(&self) -> bool {
        if !self.directory.exists() {
            return true;
        }
        process::kill_marked(MARK_VARIABLE, &paths::text(&self.data()));
        let remove_container = |engine: &Engine| engine.remove(&self.container());
        let is_gone = !self.directory.join(CONTAINER_FILE).exists()
            || self.engine.as_ref().is_some_and(remove_container);
        // A server that has just been killed may still create a file.
        is_gone && (0..3).any(|_| files::remove(&self.directory).is_ok())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Removes what killed processes have left behind.
pub fn remove(context: &Context) {
    for directory in files::list(&context.store.root().join(DIRECTORY)) {
        drop(Slot::lock(directory, context));
    }
}
