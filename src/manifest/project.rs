//! The `[project]` table, which says how the project itself is built.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::env::Env;
use super::one_or_many::OneOrMany;
use super::template::Template;
use super::toml_tree::Located;
use crate::base::diagnostic::{Result, Source};

/// How the project itself is built.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all(deserialize = "kebab-case"))]
pub struct Project {
    /// Environment variables that apply only to the project's build.
    pub build_env: Env,
    /// A script, or a list of scripts, to run before each build, in the copy of the sources that is built.
    pub before_build: Option<Located<OneOrMany<Template>>>,
    /// Globs for the files that a compiler reads, so that a change to them triggers a new build.
    /// Default: every file that it may have read.
    pub rebuild_on: Option<Vec<Located<String>>>,
    /// Globs for the files that a dynamic `setup.py` depends on, but that another program reads.
    pub metadata_from: Vec<Located<String>>,
    /// Where the steps run: in your own directory (`checkout`), or in the cell's own copy of the sources
    /// (`copy`).
    pub workdir: Workdir,
    /// Whether to build an sdist first, and the wheel from that, so that a file that is missing from
    /// the sdist is noticed. It does not apply to an editable install.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub via_sdist: bool,
    /// A directory below the manifest's own, such as `.tox`. The cell's environment is stored there as
    /// `<cell id>.envgrid`, for tools that expect it in that directory. Default: the cache.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env_dir: Option<Located<String>>,
}

impl Project {
    /// Checks that `env-dir` is a directory of the checkout that nothing else moves or empties.
    pub(super) fn check_env_dir(&self, source: &Arc<Source>) -> Result<()> {
        let Some(directory) = &self.env_dir else {
            return Ok(());
        };
        let parts = || {
            directory
                .split('/')
                .filter(|part| !["", "."].contains(part))
        };
        let is_outside = directory.starts_with(['/', '~'])
            || directory.contains(['\\', ':', '\0'])
            || parts().any(|part| part == "..");
        let problem = match parts().next() {
            Some(top @ (".envgrid" | ".git" | "build")) if !is_outside => {
                format!("`env-dir` cannot be in `{top}`, which has another use")
            }
            Some(_) if !is_outside => return Ok(()),
            _ => "`env-dir` must be a directory below the manifest's own".to_owned(),
        };
        Err(source
            .span(directory.range.clone())
            .error(problem)
            .hint("write a relative path with forward slashes, such as `.tox`"))
    }
}

/// The directory in which the steps run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Workdir {
    /// Use your own directory.
    #[default]
    Checkout,
    /// Use a copy of the sources that belongs to the cell.
    Copy,
}
