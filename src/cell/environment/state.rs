//! Compares what an environment should contain with what it contained when it was last prepared.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_tuple::Serialize_tuple;

use super::contents::{Contents, Depth};
use super::project::{BUILD_SETTINGS_ENTRY, METADATA_ENTRY, Project};
use crate::base::compare::Change;
use crate::base::digest::Digest;
use crate::base::fingerprint::Fingerprint;
use crate::base::{compare, paths, text};
use crate::deps::pylock::{Package, ResolvedPackages};
use crate::python::{Name, Version};
use crate::tools::interpreter::Interpreter;
use crate::tools::uv::BuildSettings;

/// Everything that an environment should contain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DesiredState {
    /// The path of the environment.
    path: String,
    /// The directory that the path leads to, if `project.env-dir` is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stored_in: Option<String>,
    interpreter: Digest,
    /// The conda prefix that the packages are built against.
    #[serde(default)]
    prefix: Option<String>,
    /// For each package, its version and a digest of its candidate files and its build settings.
    packages: BTreeMap<Name, (String, Digest)>,
    projects: BTreeMap<Name, Fingerprint>,
}

/// The inputs of an environment's packages. They do not depend on the environment's location.
#[derive(Serialize_tuple)]
pub struct PackagesKey<'a> {
    conda_prefix: Option<&'a str>,
    packages: &'a BTreeMap<Name, (String, Digest)>,
}

#[derive(Serialize_tuple)]
struct PackageKey<'a> {
    package: &'a Package,
    build_variables: Option<&'a BTreeMap<String, String>>,
    built_with: Option<&'a Vec<(Name, Option<Version>)>>,
}

/// The content of the state file, which describes an environment as envgrid left it.
#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    desired: DesiredState,
    /// The contents at [`Depth::Packages`].
    packages: Contents,
    /// The contents at [`Depth::Files`].
    files: Contents,
    /// Whether a trial prepared the environment. If so, the next update is expected, and envgrid
    /// does not print a reason for it.
    #[serde(default)]
    is_trial: bool,
    /// Whether the environment may share files with the cache, through hard links.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_linked: bool,
}

impl State {
    pub fn has_package(&self, name: &Name) -> bool {
        self.desired.packages.contains_key(name)
    }
}

/// The work that brings an environment to its desired state.
#[derive(Debug)]
pub enum Update {
    /// The environment is up to date.
    None,
    /// The environment must be created from scratch, for this reason. There is no reason if it does
    /// not exist yet.
    Rebuild(Option<String>),
    /// These packages and projects must be replaced, and the others can stay.
    Partial {
        names: Vec<Name>,
        reason: Option<String>,
    },
}

impl DesiredState {
    pub fn new(
        env: &Path,
        stored_in: Option<&Path>,
        python: &Interpreter,
        lock: &ResolvedPackages,
        builds: &BuildSettings,
        projects: &[Project],
    ) -> Self {
        let entry = |package: &Package| {
            let name = &package.name;
            let version = package.version.as_ref().map(ToString::to_string);
            let key = PackageKey {
                package,
                build_variables: builds.variables.get(name),
                built_with: builds.extra_dependencies.get(name),
            };
            (
                name.clone(),
                (version.unwrap_or_default(), Digest::of(&key)),
            )
        };
        Self {
            path: paths::text(env),
            stored_in: stored_in.map(paths::text),
            interpreter: python.fingerprint(),
            prefix: builds.prefix.clone(),
            packages: lock.packages.iter().map(entry).collect(),
            projects: projects
                .iter()
                .map(|project| (project.name.clone(), project.sources.clone()))
                .collect(),
        }
    }

    pub fn packages(&self) -> PackagesKey<'_> {
        PackagesKey {
            conda_prefix: self.prefix.as_deref(),
            packages: &self.packages,
        }
    }

    /// Takes the projects from `state`, so that an update leaves them as they are.
    pub fn copy_projects_from(&mut self, state: &State) {
        self.projects = state.desired.projects.clone();
    }

    pub fn project_names(&self) -> Vec<&Name> {
        self.projects.keys().collect()
    }

    pub fn retain_projects(&mut self, keep: impl Fn(&Name) -> bool) {
        self.projects.retain(|name, _| keep(name));
    }

    /// Reads the finished environment, and returns the state to store for it.
    pub fn into_state(self, env: &Path, is_trial: bool, is_linked: bool) -> State {
        State {
            is_trial,
            is_linked,
            desired: self,
            packages: Contents::read(env, Depth::Packages),
            files: Contents::read(env, Depth::Files),
        }
    }

    /// Returns the work that the environment in `env` needs. `state` is its state file, if it has
    /// one. `outdated` returns the projects whose builds are out of date, each with the reason.
    pub fn required_update(
        &self,
        state: Option<&State>,
        env: &Path,
        depth: Depth,
        outdated: impl FnOnce() -> BTreeMap<Name, String>,
    ) -> Update {
        let rebuild = |reason: &str| Update::Rebuild(Some(reason.to_owned()));
        let Some(state) = state else {
            return Update::Rebuild(
                env.exists()
                    .then(|| "the last attempt to prepare it did not finish".to_owned()),
            );
        };
        let old = &state.desired;
        if old.path != self.path {
            return rebuild("the checkout has moved");
        }
        if old.stored_in != self.stored_in {
            return rebuild("`project.env-dir` has changed");
        }
        if old.interpreter != self.interpreter {
            return rebuild("the interpreter has changed");
        }
        if old.prefix != self.prefix {
            return rebuild("its packages from conda-forge have changed");
        }
        if !env.join("pyvenv.cfg").exists() {
            return rebuild("it was removed");
        }
        // An update records the current files as correct, so every file is checked before one.
        let mut outdated = outdated();
        let depth = if old == self && outdated.is_empty() {
            depth
        } else {
            Depth::Files
        };
        let contents = if depth == Depth::Files {
            &state.files
        } else {
            &state.packages
        };
        if let Some(change) = contents.describe_change(&Contents::read(env, depth)) {
            return rebuild(&change);
        }
        let packages = compare::changes(&old.packages, &self.packages).map(|(name, change)| {
            let reason = match change {
                Change::Replaced((was, _), (now, _)) if was != now => {
                    format!("{name} {was} -> {now}")
                }
                Change::Replaced(..) => format!("the files or build settings of {name} changed"),
                Change::Added((now, _)) => format!("{name} {now} is now required"),
                Change::Removed(_) => format!("{name} is no longer required"),
            };
            (name.clone(), reason)
        });
        let projects = compare::changes(&old.projects, &self.projects).map(|(name, change)| {
            let reason = match change {
                Change::Replaced(was, now) => describe_project_change(name, was, now),
                Change::Added(_) => format!("{name} is now required"),
                Change::Removed(_) => format!("{name} is no longer required"),
            };
            (name.clone(), reason)
        });
        let changed: Vec<_> = packages.chain(projects).collect();
        outdated.retain(|name, _| changed.iter().all(|(other, _)| other != name));
        let (names, mut reasons): (Vec<Name>, Vec<String>) =
            changed.into_iter().chain(outdated).unzip();
        reasons.dedup();
        const MAX_REASONS: usize = 5;
        if reasons.len() > MAX_REASONS {
            reasons[MAX_REASONS] = format!("and {} more", reasons.len() - MAX_REASONS);
            reasons.truncate(MAX_REASONS + 1);
        }
        if names.is_empty() {
            Update::None
        } else {
            Update::Partial {
                names,
                reason: (!state.is_trial).then(|| reasons.join("; ")),
            }
        }
    }
}

/// Describes why a project has to be built again: first the files that changed, then the settings.
fn describe_project_change(name: &Name, was: &Fingerprint, now: &Fingerprint) -> String {
    const MAX_FILES: usize = 3;
    let mut files = Vec::new();
    let mut reasons = Vec::new();
    for (entry, _) in was.changes(now) {
        match entry {
            METADATA_ENTRY => reasons.push(format!("the metadata of {name} changed")),
            BUILD_SETTINGS_ENTRY => reasons.push(format!("the build settings of {name} changed")),
            file => files.push(file.to_owned()),
        }
    }
    if files.len() > MAX_FILES {
        let others = files.split_off(MAX_FILES);
        files.push(text::count(others.len(), "other file"));
    }
    match files.as_slice() {
        [] => {}
        [file] => reasons.insert(0, format!("{file} changed")),
        [first @ .., last] => reasons.insert(0, format!("{} and {last} changed", first.join(", "))),
    }
    reasons.join("; ")
}

#[test]
fn a_project_change_names_files_before_settings() {
    let describe = |entries: &[&str]| {
        let now = entries
            .iter()
            .map(|entry| (entry.to_string(), None))
            .collect();
        describe_project_change(&"demo".parse().unwrap(), &Fingerprint::default(), &now)
    };
    assert_eq!(
        describe(&[METADATA_ENTRY, "pyproject.toml"]),
        "pyproject.toml changed; the metadata of demo changed"
    );
    assert_eq!(
        describe(&["a.c", "b.c", "c.c", "d.c", "e.c"]),
        "a.c, b.c, c.c and 2 other files changed"
    );
}
