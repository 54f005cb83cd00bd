//! What the settings of uv, Poetry and PDM add to a cell, besides its requirements and constraints.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{Conditions, DeclaredRequirement};
use crate::base::diagnostic::{Error, Span};
use crate::base::digest::Digest;
use crate::base::{paths, secret};
use crate::deps::exclude_newer::ExcludeNewer;
use crate::deps::installer_settings::IndexSetting;
use crate::deps::pyproject::Manager;
use crate::deps::pyproject::uv::Scoped;
use crate::python::requirement::has_scheme;
use crate::python::{Name, NamePattern, Requirement, Specifier, Target};

/// The settings of the project's own tool. They come from the root of its workspace.
#[derive(Debug, Clone, Default)]
pub struct ToolSettings {
    /// The directory whose settings apply. Without a project, this is the manifest's directory.
    pub directory: PathBuf,
    pub manager: Option<Manager>,
    /// The members of the workspace, if the project is in one.
    pub members: BTreeSet<Name>,
    /// The requirements that replace every other requirement on their packages.
    pub overrides: Vec<DeclaredRequirement>,
    pub excludes: BTreeSet<Name>,
    pub scoped_overrides: Vec<Scoped<Requirement>>,
    pub scoped_excludes: Vec<Scoped<Name>>,
    /// The locations of packages that are not direct requirements, in case another package needs them.
    pub locations: Vec<DeclaredRequirement>,
    /// Unions of ranges. The package's version must be in one of the ranges.
    pub unions: Vec<(Name, Vec<Specifier>, Conditions)>,
    /// The packages that may get a pre-release in any cell.
    pub prereleases: BTreeSet<Name>,
    pub exclude_newer: ExcludeNewer,
    /// The settings that uv gets as they are.
    pub uv_config: toml::Table,
    pub indexes: ProjectIndexes,
    pub builds: BuildRules,
    /// The errors for cells that the project's own tool would refuse to install.
    pub refusals: Vec<(Conditions, Error)>,
}

/// The indexes of Poetry and PDM, and the packages that any tool ties to an index.
#[derive(Debug, Clone, Default)]
pub struct ProjectIndexes {
    /// The indexes that are searched before the default index.
    pub before: Vec<IndexSetting>,
    /// The indexes that are searched after it.
    pub after: Vec<IndexSetting>,
    pub without_default: bool,
    /// Whether the best version from all indexes is chosen.
    pub best_match: bool,
    pub trusted_hosts: Vec<String>,
    pub assigned: Vec<(Name, IndexSetting, Conditions)>,
    /// Globs for packages that must come from one index. They have been applied to the direct
    /// requirements only.
    pub patterns: Vec<(NamePattern, Span)>,
}

impl ProjectIndexes {
    /// Returns each index that has packages tied to it on `target`, with those packages.
    pub fn assigned_on(&self, target: &Target) -> Vec<(IndexSetting, Vec<Name>)> {
        let mut indexes: Vec<(IndexSetting, Vec<Name>)> = Vec::new();
        let mut seen = BTreeSet::new();
        for (name, index, conditions) in &self.assigned {
            if !conditions.are_met(target) || !seen.insert(name) {
                continue;
            }
            match indexes.iter_mut().find(|(known, _)| known == index) {
                Some((_, names)) => names.push(name.clone()),
                None => indexes.push((index.clone(), vec![name.clone()])),
            }
        }
        indexes
    }
}

/// How packages are built from source. The rules apply to local projects too.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct BuildRules {
    pub constraints: Vec<Requirement>,
    /// The build requirements that are tied to an index.
    pub from_own_index: BTreeSet<Name>,
    pub packages: BTreeMap<Name, PackageBuild>,
    pub all_without_isolation: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct PackageBuild {
    pub requirements: Vec<Requirement>,
    /// The extra build requirements that get the same version as in the cell.
    pub match_runtime: Vec<Name>,
    pub variables: BTreeMap<String, String>,
    pub without_isolation: bool,
}

impl BuildRules {
    /// Returns whether `name` is built with the cell's own packages, and not with build requirements.
    pub fn is_without_isolation(&self, name: &Name) -> bool {
        self.all_without_isolation
            || self
                .packages
                .get(name)
                .is_some_and(|build| build.without_isolation)
    }

    /// Returns a digest of the rules for the build of `name`, if there are any. `installed` stands
    /// for the cell's packages, which count only if the build can see some of them.
    pub fn digest(&self, name: &Name, installed: &impl Serialize) -> Option<Digest> {
        let own = self.packages.get(name);
        let sees_cell = self.is_without_isolation(name)
            || own.is_some_and(|build| !build.match_runtime.is_empty());
        let rules = (
            &self.constraints,
            &self.from_own_index,
            own,
            sees_cell.then_some(installed),
        );
        let applies = sees_cell
            || own.is_some()
            || !self.constraints.is_empty()
            || !self.from_own_index.is_empty();
        applies.then(|| Digest::of_kind("build rules", &rules))
    }
}

/// Returns `requirement` with its path, which is relative to `root`, as an absolute URL.
pub fn with_absolute_url(requirement: &Requirement, root: &Path) -> Requirement {
    let absolute = |url: &String| match url {
        url if has_scheme(url) => url.clone(),
        path => paths::file_url(&paths::normalize(&root.join(path))),
    };
    Requirement {
        url: requirement.url.as_ref().map(absolute),
        ..requirement.clone()
    }
}

impl ToolSettings {
    /// Returns the packages that are left out on `target`. This includes a package whose overrides
    /// all have a false marker.
    pub fn excluded_on(&self, target: &Target) -> BTreeSet<Name> {
        let names = |only_active: bool| -> BTreeSet<Name> {
            let overrides = self
                .overrides
                .iter()
                .filter(|line| !only_active || line.conditions.are_met(target));
            overrides
                .filter_map(DeclaredRequirement::name)
                .cloned()
                .collect()
        };
        &self.excludes | &(&names(false) - &names(true))
    }

    /// Returns whether the packages depend on the machine's graphics card.
    pub fn depends_on_hardware(&self) -> bool {
        self.uv_config
            .get("torch-backend")
            .and_then(toml::Value::as_str)
            == Some("auto")
    }

    /// Returns a digest of the settings, or `None` if there are none. It is the same in every
    /// checkout, and covers no credentials. `portable` turns a location into such a form.
    ///
    /// The digest is stored in users' locks, so a setting is covered only if it is present.
    pub fn digest(&self, portable: impl Fn(&String) -> String) -> Option<Digest> {
        let markers = |conditions: &Conditions| -> Vec<String> {
            conditions
                .0
                .iter()
                .map(|(marker, _)| marker.to_string())
                .collect()
        };
        let lines = |lines: &[DeclaredRequirement]| -> Value {
            let line = |line: &DeclaredRequirement| {
                let url = line.requirement.url.as_ref().map(&portable);
                json!([
                    Requirement {
                        url,
                        ..line.requirement.clone()
                    },
                    markers(&line.conditions)
                ])
            };
            lines.iter().map(line).collect()
        };
        let index = |index: &IndexSetting| {
            json!([
                portable(&index.url),
                index.flat,
                index.options.selection_key()
            ])
        };
        let indexes = &self.indexes;
        let assigned = indexes
            .assigned
            .iter()
            .map(|(name, setting, conditions)| json!([name, index(setting), markers(conditions)]));
        let unions = self
            .unions
            .iter()
            .map(|(name, ranges, conditions)| json!([name, ranges, markers(conditions)]));
        let entries = [
            ("overrides", lines(&self.overrides)),
            ("excludes", json!(self.excludes)),
            ("scoped-overrides", json!(self.scoped_overrides)),
            ("scoped-excludes", json!(self.scoped_excludes)),
            ("locations", lines(&self.locations)),
            ("unions", unions.collect()),
            ("prereleases", json!(self.prereleases)),
            (
                "exclude-newer",
                json!(
                    (self.exclude_newer != ExcludeNewer::default()).then_some(&self.exclude_newer)
                ),
            ),
            (
                "uv",
                json!((!self.uv_config.is_empty()).then_some(&self.uv_config)),
            ),
            ("indexes-before", indexes.before.iter().map(index).collect()),
            ("indexes-after", indexes.after.iter().map(index).collect()),
            (
                "without-default",
                json!(indexes.without_default.then_some(true)),
            ),
            ("best-match", json!(indexes.best_match.then_some(true))),
            ("assigned", assigned.collect()),
            (
                "builds",
                json!((self.builds != BuildRules::default()).then_some(&self.builds)),
            ),
        ];
        let present = entries.into_iter().filter(|(_, value)| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        });
        let present: Map<String, Value> = present
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        (!present.is_empty()).then(|| {
            let mut present = Value::from(present);
            secret::mask_json(&mut present);
            Digest::of(&present)
        })
    }
}
