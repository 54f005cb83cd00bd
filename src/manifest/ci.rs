//! The `[ci]` table. It applies to the whole pipeline, so overrides cannot change it.

use std::num::NonZeroUsize;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::one_or_many::OneOrMany;
use super::toml_tree::Located;

/// How CI pipelines are generated.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Ci {
    /// The script that installs envgrid in a job, or in a container that cannot run the host's own.
    /// It must leave `envgrid` on `PATH`. Default: install the wheel of this version from the directory
    /// `ci`, or from `PIP_FIND_LINKS`.
    pub install: Option<String>,
    /// A script that each cell's job runs before it runs the cell.
    pub before: Option<String>,
    /// The number of jobs that each cell with a suite is split into.
    pub shards: Option<Located<NonZeroUsize>>,
    /// Whether the jobs run their cells with `--locked`.
    pub locked: bool,
    /// Whether the jobs of a pull request run only the affected tests. Other jobs run all tests, and
    /// save their inputs in the provider's cache.
    pub affected: bool,
    /// Whether the weekly job opens a pull request with its patch.
    pub pull_request: bool,
    /// The container image for Linux jobs on GitLab. Default: the runner's own image.
    pub image: Option<String>,
    /// The actions that a GitHub workflow uses.
    pub actions: Actions,
    /// Settings for GitHub Actions.
    pub github: Service,
    /// Settings for Azure Pipelines, with the same keys as `ci.github`.
    pub azure: Service,
    /// Settings for GitLab CI, with the same keys as `ci.github`.
    pub gitlab: Service,
}

/// The directory, in the home directory, in which [`default_install`] leaves the program.
pub const DEFAULT_PROGRAMS: &str = ".envgrid-wheel/bin";

/// Returns the script that installs this version of envgrid. It asks no index, because envgrid is not
/// published on one, and anyone could take its name there.
pub fn default_install() -> String {
    format!(
        "\"$(command -v python3 || command -v python)\" -m pip install --quiet --upgrade --no-index --no-deps \
         --find-links ci --target \"$HOME/{}\" envgrid=={}",
        DEFAULT_PROGRAMS.trim_end_matches("/bin"),
        env!("CARGO_PKG_VERSION")
    )
}

impl Ci {
    pub fn shard_count(&self) -> usize {
        self.shards.as_ref().map_or(1, |shards| shards.get())
    }
}

/// The settings for one CI provider.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Service {
    /// The path of the pipeline file, relative to the root of the repository.
    pub file: Option<String>,
    /// The script that installs envgrid on this provider. It replaces `ci.install`.
    pub install: Option<String>,
    /// The runner label, or list of labels, for the plan job, the report job and cells that name no
    /// machine.
    pub runner: Option<OneOrMany<String>>,
    /// The runners for cells. Each key is a cell's `os` or platform, and its value is the
    /// provider's label or list of labels.
    pub runners: IndexMap<String, OneOrMany<String>>,
}

/// The actions that a GitHub workflow uses. Each is a version such as `v7`, a commit, or a full
/// `owner/name@version`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Actions {
    /// The action that checks out the code. Give a version such as `v7`, a commit, or a full
    /// `owner/name@version`.
    pub checkout: Option<String>,
    /// The action that saves and restores caches, in the same format as `checkout`.
    pub cache: Option<String>,
    /// The action that uploads artifacts, in the same format as `checkout`.
    pub upload_artifact: Option<String>,
    /// The action that downloads artifacts, in the same format as `checkout`.
    pub download_artifact: Option<String>,
}
