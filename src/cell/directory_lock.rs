//! Keeps two envgrid processes from working in one cell's directory at the same time.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::base::file_lock::FileLock;
use crate::plan::Plan;

/// The lock on a cell's directory. The first code that needs the lock takes it, and it is held until
/// the last clone is dropped.
#[derive(Clone, Default)]
pub struct CellDirectoryLock {
    directory: Arc<OnceLock<FileLock>>,
    /// The shared lock on the cell's environment in the cache.
    environment: Arc<Mutex<Option<FileLock>>>,
}

impl CellDirectoryLock {
    /// Takes the lock, after waiting for any other envgrid process that is working in the cell.
    /// Does nothing if the lock is already held.
    pub fn acquire(&self, plan: &Plan, report: &Reporter) -> Result<()> {
        if !self.is_held() {
            plan.state_directory()?;
            let lock = FileLock::exclusive(&plan.dir.lock_file(), "the cell", report)?;
            self.directory.get_or_init(|| lock);
        }
        Ok(())
    }

    /// Holds `lock`, which keeps the cell's environment in the cache, until the last clone is dropped.
    pub fn keep_environment(&self, lock: FileLock) {
        *self
            .environment
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(lock);
    }

    pub fn is_held(&self) -> bool {
        self.directory.get().is_some()
    }
}
