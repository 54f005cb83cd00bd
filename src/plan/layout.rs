//! Names the files in a cell's directory.

use std::ops::Deref;
use std::path::{Path, PathBuf};

/// The directory with the logs of a cell, relative to the cell's own.
pub const LOGS: &str = "logs";

/// The directory of one cell, such as `.envgrid/py3.12-latest`. `docs/reference/formats.md` describes
/// its entries.
#[derive(Debug, Clone, PartialEq)]
pub struct CellLayout(PathBuf);

impl CellLayout {
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }

    /// Returns the path of the virtual environment, which is usually a link into the cache.
    pub fn environment(&self) -> PathBuf {
        self.0.join("env")
    }

    /// Returns the directory of `{{ cell.build }}`.
    pub fn build(&self) -> PathBuf {
        self.0.join("build")
    }

    /// Returns the directory of `{{ cell.tmp }}`, which each run starts without.
    pub fn temporary(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// Returns the copy of the checkout for `project.workdir = "copy"`.
    pub fn sources(&self) -> PathBuf {
        self.0.join("src")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join(LOGS)
    }

    pub fn junit_file(&self) -> PathBuf {
        self.0.join("junit.xml")
    }

    /// Returns the file that a process locks while it prepares the cell or runs its steps.
    pub fn lock_file(&self) -> PathBuf {
        self.0.join(".lock")
    }

    /// Returns the file that describes the environment. It is removed first and written last, so an
    /// environment that has one is complete.
    pub fn state_file(&self) -> PathBuf {
        self.0.join("state-v3.json")
    }

    /// Returns the file with the inputs of each project's last build. It is valid only together with
    /// the state file.
    pub fn build_records_file(&self) -> PathBuf {
        self.0.join("projects-v2.json")
    }

    /// Returns the file with the settings for which [`Self::build`] was filled.
    pub fn build_settings_file(&self) -> PathBuf {
        self.0.join("build-v2.json")
    }

    /// Returns the file with the cell's duration and its failed tests.
    pub fn history_file(&self) -> PathBuf {
        self.0.join("history-v1.json")
    }

    /// Returns the file with the digests of the files that the tests may depend on.
    pub fn digests_file(&self) -> PathBuf {
        self.0.join("digests-v1.json")
    }

    /// Returns the file whose presence gives the cell copies of its packages, and no hard links.
    pub fn copy_marker(&self) -> PathBuf {
        self.0.join("copies-v1")
    }
}

impl Deref for CellLayout {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}
