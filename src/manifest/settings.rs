//! The settings of one cell, after its overrides have been applied.
//!
//! The doc comments on manifest keys are written for users. They become the descriptions in the
//! JSON Schema and in `docs/reference/manifest-keys.md`.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::affected::Affected;
use super::asset::Asset;
use super::cache::Cache;
use super::env::Env;
use super::project::Project;
use super::service;
use super::step::Step;
use super::system::System;
use super::template::Template;
use super::toml_tree::Located;
use crate::base::serde_text::serde_as_text;
use crate::base::time::AsOf;
use crate::job::{Job, RunAs};
use crate::python::{Name, NamePattern, ParseError, Specifier};

/// The settings of a cell.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Settings {
    /// Whether the cell runs if no cell is named. With `false`, only its id or one of its labels
    /// selects it. Default: `true`.
    pub default: Option<bool>,
    /// Other names that select the cell on the command line. Several cells can share a label.
    pub labels: Vec<String>,
    /// The cells that must finish before this one starts, if they are selected too. Each entry is
    /// an id or a glob.
    pub after: Vec<String>,
    /// The cells that must pass before this one starts. `run` selects them too. Each entry is an id
    /// or a glob.
    pub needs: Vec<String>,
    /// Other cells that `run` selects together with this one. Their own `after` can make them wait
    /// for it. Each entry is an id or a glob.
    pub then: Vec<String>,
    /// The reasons why the cell must not run. `import` lists here what it could not carry over, if
    /// that could change the cell's verdict.
    pub unsupported: Vec<String>,
    /// Whether the cell is skipped, instead of failing, if its Python is missing and cannot be
    /// installed.
    pub skip_missing_python: bool,
    /// The caller's variables that steps get, in addition to basic ones such as `PATH` and `HOME`.
    /// Each entry is a name or a glob. One that starts with `!` excludes variables. Default: all
    /// variables.
    pub pass_env: Option<Vec<String>>,
    /// Runs the steps as a job of `github`, `azure` or `gitlab` would, or as `nox` does. They then
    /// install their own packages, and the cell has no `[deps]`.
    pub run_as: Option<RunAs>,
    /// The job whose steps the cell runs, if it was read from a CI file. `steps` only describes them.
    #[serde(skip)]
    pub job: Option<Arc<Job>>,
    /// The Python packages to install in a cell.
    pub deps: Deps,
    /// Environment variables for steps. They do not apply to builds.
    pub env: Env,
    /// How long cached data is used, and where it is shared between machines.
    pub cache: Cache,
    /// How `run --affected` selects tests.
    pub affected: Affected,
    /// Capabilities that tests may need, such as `cuda`. Each name maps to a script that succeeds
    /// if the host has the capability.
    pub capability: IndexMap<String, String>,
    /// How the project itself is built.
    pub project: Project,
    /// The system packages and libraries that cells need, in addition to Python packages.
    pub system: System,
    /// Files that steps need but that are not in the repository, such as datasets. Each asset has a
    /// name.
    #[serde(rename = "asset")]
    pub assets: IndexMap<String, Asset>,
    /// The servers that run while the steps do, by name. For a server that envgrid knows, the value
    /// can be just a version or `true`. `false` leaves a service out.
    #[serde(rename = "service")]
    pub services: IndexMap<String, Located<service::Entry>>,
    /// The container image in which the cell runs. An empty string means none.
    pub image: Option<Located<Template>>,
    /// The commands that a cell runs, in order.
    #[serde(rename = "step")]
    pub steps: Vec<Step>,
}

impl Settings {
    /// Returns the ids and globs of the cells that must finish before this one starts.
    pub fn awaited(&self) -> Vec<String> {
        [&self.after[..], &self.needs].concat()
    }

    /// The keys that overrides and named cells can change. They can also change `step`, which is
    /// merged differently.
    pub const KEYS: &[&str] = &[
        "default",
        "labels",
        "after",
        "needs",
        "then",
        "unsupported",
        "skip-missing-python",
        "pass-env",
        "run-as",
        "deps",
        "env",
        "cache",
        "affected",
        "asset",
        "project",
        "system",
        "capability",
        "service",
        "image",
    ];
}

/// The Python packages to install in a cell, and how their versions are chosen.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Deps {
    /// The requirements that the project needs to run. Minimal cells get their lowest versions.
    /// Each entry is a line of a pip requirements file, `--group NAME`, or a glob that matches one
    /// wheel. Default: `["-e ."]`.
    pub runtime: Option<Vec<Located<Template>>>,
    /// The requirements that only the tests need. Minimal cells do not lower their versions.
    /// Default: the project's default dependency groups, if `runtime` is not set either.
    pub tools: Option<Vec<Located<Template>>>,
    /// Packages to leave out, whether they are direct or transitive dependencies. Each entry is a
    /// name or a glob.
    pub prune: Vec<NamePattern>,
    /// Versions to force, even if another requirement asks for a different version.
    pub pin: Vec<Located<Template>>,
    /// The packages that may get pre-releases in a cell with `release = "pre"`. Default: all
    /// packages.
    pub pre: Vec<NamePattern>,
    /// Packages that ignore the snapshot, so that their newest uploads can be chosen.
    pub fresh: Vec<NamePattern>,
    /// The snapshot, after which new uploads are ignored: `daily`, `weekly`, `monthly`, `now` or a
    /// date. Default: `cache.period`, or `daily` in a cell with `release = "pre"`.
    pub as_of: Option<AsOf>,
    /// Additional package indexes. They are searched before any other index.
    pub index: Vec<Index>,
    /// The directory that holds the cells' locks. Default: `locks`.
    pub lock_dir: Option<String>,
    /// Settings for individual packages, by package name.
    pub package: IndexMap<Name, PackageSettings>,
    /// Whether a minimal cell fails if a floor is missing or had to be raised.
    pub strict_floors: bool,
    /// The maximum number of environments that a minimal cell tries while it looks for versions
    /// that work. Default: `100`.
    max_tries: Option<NonZeroUsize>,
}

impl Deps {
    pub fn max_tries(&self) -> usize {
        self.max_tries.map_or(100, NonZeroUsize::get)
    }
}

/// Settings for one package.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct PackageSettings {
    /// Environment variables that apply only to this package's build.
    pub build_env: Env,
    /// Packages to build this package against. The build uses the cell's own versions of them.
    pub build_with: Vec<Name>,
    /// A script to run after the package is installed. If it fails, the package is built once more,
    /// without the cache.
    pub check: Option<String>,
    /// Another package whose version is chosen first. This package then gets a version that is
    /// compatible with it.
    pub follows: Option<Located<Name>>,
    /// The compatible versions, for use with `follows`. Each key is a glob for the followed
    /// package's version, and its value is a version range for this package.
    pub versions: IndexMap<String, Located<VersionRange>>,
    /// The module that a minimal cell imports to check that the package works, or `false` to skip
    /// the import.
    pub import: Option<Import>,
}

/// The form of [`PackageSettings`] that is hashed into a lock's digest and into CI cache keys. When
/// a key is added to the manifest, the hash must stay the same for manifests that do not use it.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct PackageSettingsV1<'a> {
    build_env: &'a Env,
    build_with: &'a [Name],
    check: Option<&'a str>,
    follows: Option<&'a Name>,
    versions: &'a IndexMap<String, Located<VersionRange>>,
    import: Option<&'a Import>,
}

impl PackageSettings {
    pub fn key_v1(&self) -> PackageSettingsV1<'_> {
        let Self {
            build_env,
            build_with,
            check,
            follows,
            versions,
            import,
        } = self;
        PackageSettingsV1 {
            build_env,
            build_with,
            check: check.as_deref(),
            follows: follows.as_deref(),
            versions,
            import: import.as_ref(),
        }
    }

    /// Returns whether the settings imply that the package is built from source.
    pub fn is_built_from_source(&self) -> bool {
        !self.build_env.is_empty() || !self.build_with.is_empty() || self.check.is_some()
    }
}

/// The name of a module to import, or `false` to import nothing.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a module name, or false")]
pub enum Import {
    Module(String),
    Probe(bool),
}

/// A version range in which the operator is optional, so `0.10.*` means `==0.10.*`.
#[derive(Debug)]
pub struct VersionRange(pub Specifier);
serde_as_text!(VersionRange);

impl FromStr for VersionRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let operator = if text.starts_with(|c: char| c.is_ascii_digit()) {
            "=="
        } else {
            ""
        };
        format!("{operator}{text}").parse().map(Self)
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A package index.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Index {
    /// The URL or directory of the index.
    pub url: Located<Template>,
    /// The packages to take from this index. If any are listed, they come only from this index, and
    /// no other package comes from it.
    #[serde(default)]
    pub packages: Vec<Name>,
    /// Whether the index is a plain list of files, as for pip's `--find-links`.
    #[serde(default)]
    pub flat: bool,
    /// Whether this index replaces the default index.
    #[serde(default)]
    pub default: bool,
}
