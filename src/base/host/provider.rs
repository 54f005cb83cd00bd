//! The CI providers that envgrid supports.

use std::fmt;
use std::path::PathBuf;

use crate::base::host::Vars;

/// A CI service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Provider {
    /// GitHub Actions
    Github,
    /// Azure Pipelines
    Azure,
    /// GitLab CI
    Gitlab,
}

impl Provider {
    /// Returns the provider whose job envgrid is running in, if any.
    pub fn detect(vars: &Vars) -> Option<Self> {
        let variables = [
            ("GITHUB_ACTIONS", Self::Github),
            ("TF_BUILD", Self::Azure),
            ("GITLAB_CI", Self::Gitlab),
        ];
        variables
            .into_iter()
            .find(|(name, _)| vars.flag(name))
            .map(|(_, provider)| provider)
    }

    /// Returns the directory in which the job has checked out the repository.
    pub fn workspace(self, vars: &Vars) -> Option<PathBuf> {
        vars.path(match self {
            Self::Github => "GITHUB_WORKSPACE",
            Self::Azure => "BUILD_SOURCESDIRECTORY",
            Self::Gitlab => "CI_PROJECT_DIR",
        })
    }
}

/// Formats the provider as it is written on the command line.
impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
