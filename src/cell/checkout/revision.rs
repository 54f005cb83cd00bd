//! Reads the state of the project's git repository.

use std::path::Path;

use super::git::run_git;
use crate::base::host::Host;

/// The commit that is checked out, and whether any file differs from it.
#[derive(Debug, Clone, Default)]
pub struct Revision {
    pub commit: Option<String>,
    pub dirty: Option<bool>,
}

impl Revision {
    /// Asks git for the revision. Both fields are `None` if git fails, as it does outside a
    /// repository.
    pub fn read(root: &Path, host: &Host) -> Self {
        let arguments = ["status", "--porcelain=v2", "--branch", "--no-ahead-behind"];
        let Some(status) = run_git(root, &arguments, &host.vars) else {
            return Self::default();
        };
        let commit = status
            .lines()
            .find_map(|line| line.strip_prefix("# branch.oid "))
            .filter(|id| *id != "(initial)");
        Self {
            commit: commit.map(str::to_owned),
            dirty: Some(status.lines().any(|line| !line.starts_with('#'))),
        }
    }
}
