//! Checks that a step used the cell's interpreter, and the versions that the cell must test.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use super::origins::format_path;
use super::protocol::{ProcessKind, ProcessReport};
use crate::base::diagnostic::Diagnostic;
use crate::base::event::Note;
use crate::base::files::resolve_links;
use crate::base::{files, paths};
use crate::cell::variables::TemplateValues;
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::manifest::matrix::Requires;
use crate::python::{Name, Version, venv};

/// The packages that a step may upgrade in a locked cell, because they only install others.
const INSTALLERS: [&str; 2] = ["pip", "uv"];

/// A reason why the result of a step says nothing about the cell.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Deviation {
    #[error("the cell's environment was deleted or created again while the step ran")]
    EnvironmentReplaced,
    #[error("{runner} ran on {executable} (Python {version}), which is not the cell's interpreter")]
    OtherInterpreter {
        runner: ProcessKind,
        executable: String,
        version: String,
    },
    #[error(
        "pytest could not load envgrid's plugin, because its Python is not the cell's interpreter"
    )]
    UnsupervisedPytest,
    #[error("the cell is for Python {expected}, but the job's tests ran on Python {actual}")]
    OtherPython { expected: String, actual: String },
    #[error(
        "the tests did not get the cell's versions, because their Python did not load envgrid's"
    )]
    PinsIgnored,
    #[error("the cell must test {name} {expected}, but a step replaced it with {actual}")]
    OtherVersion {
        name: Name,
        expected: String,
        actual: String,
    },
}

impl Diagnostic for Deviation {
    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::EnvironmentReplaced => "run the cell again, and keep its steps from doing that",
            Self::OtherInterpreter { .. } | Self::UnsupervisedPytest => {
                "call `python` or the runner by its bare name; to allow another interpreter, add \
                 \"pytest\" or \"unittest\" to system.outside-tools"
            }
            Self::OtherPython { .. } => "check which Python the job's installer or runner selects",
            Self::PinsIgnored => "run the tests without `python -I`, and keep `PYTHONPATH`",
            Self::OtherVersion { .. } => {
                "declare the step's requirements in [deps], so that envgrid installs them"
            }
        };
        vec![hint.to_owned()]
    }
}

/// The cell's environment as it was before the first step.
pub struct Baseline<'a> {
    values: &'a TemplateValues<'a>,
    environment: PathBuf,
    configuration_stamp: Option<files::Stamp>,
    start: SystemTime,
    versions: BTreeMap<Name, String>,
    /// The packages whose versions are the purpose of the cell.
    pinned: BTreeSet<Name>,
}

impl<'a> Baseline<'a> {
    pub fn read(values: &'a TemplateValues<'a>) -> Self {
        let (cell, environment) = (values.cell, resolve_links(&values.env()));
        let versions = venv::versions(&environment);
        let requires = cell.plan.cell.requires;
        let has_floor = |declared: &&DeclaredRequirement| {
            requires == Requires::Minimal
                && declared.role == Role::Runtime
                && !declared.local
                && declared.requirement.specifier.floor().is_some()
                && declared.conditions.are_met(&cell.target)
        };
        let declared = cell.inputs.requirements.iter().filter(has_floor);
        let mut pinned: BTreeSet<Name> = declared
            .chain(&cell.inputs.pins)
            .filter_map(|declared| declared.requirement.name.clone())
            .collect();
        if cell.plan.locked || requires == Requires::Locked {
            let projects = cell.inputs.projects(&cell.target);
            let is_locked = |name: &&Name| {
                !INSTALLERS.contains(&name.as_str())
                    && projects.iter().all(|project| {
                        project
                            .metadata
                            .as_ref()
                            .is_none_or(|metadata| metadata.name != **name)
                    })
            };
            pinned.extend(versions.keys().filter(is_locked).cloned());
        }
        Self {
            values,
            configuration_stamp: files::stamp_of(&environment.join("pyvenv.cfg")),
            environment,
            start: SystemTime::now(),
            versions,
            pinned,
        }
    }

    /// Checks that the environment is still the one that envgrid prepared. Without it, `python` in a
    /// step is the next one on `PATH`.
    pub fn check_environment(&self) -> Result<(), Deviation> {
        let stamp = files::stamp_of(&self.environment.join("pyvenv.cfg"));
        if stamp == self.configuration_stamp && venv::python(&self.environment).exists() {
            return Ok(());
        }
        Err(Deviation::EnvironmentReplaced)
    }

    /// Returns the versions in `actual` that the environment did not have before the first step.
    pub fn find_changed_versions(
        &self,
        mut actual: BTreeMap<Name, String>,
    ) -> BTreeMap<Name, String> {
        actual.retain(|name, version| {
            let expected = self.versions.get(name);
            expected.is_none_or(|expected| !is_same_version(expected, version))
        });
        actual
    }

    /// Returns the versions that `process` saw and the cell did not install. Other distributions on
    /// its search path, such as those that setuptools vendors, are left out.
    pub fn find_observed_changes(&self, process: &ProcessReport) -> BTreeMap<Name, String> {
        let installed = venv::installed(&self.environment);
        let mut changed = self.find_changed_versions(process.versions());
        changed.retain(|name, _| self.versions.contains_key(name) || installed.contains_key(name));
        changed
    }

    /// Checks that none of the `changed` versions replaces one that the cell must test.
    pub fn check_versions(&self, changed: &BTreeMap<Name, String>) -> Result<(), Deviation> {
        for (name, actual) in changed {
            if let Some(expected) = self.versions.get(name)
                && self.pinned.contains(name)
            {
                return Err(Deviation::OtherVersion {
                    name: name.clone(),
                    expected: expected.clone(),
                    actual: actual.clone(),
                });
            }
        }
        Ok(())
    }

    /// Checks that `process` ran in the cell's environment, or in one that stands for it: an
    /// environment of the same interpreter that extends the cell's, or that a step has created.
    pub fn check_interpreter(&self, step: &str, process: &ProcessReport) -> Result<(), Deviation> {
        let cell = self.values.cell;
        if resolve_links(&process.prefix) == self.environment {
            return Ok(());
        }
        if process.kind == ProcessKind::Script && !self.is_project_script(process) {
            return Ok(());
        }
        let is_same_python = resolve_links(&process.base_prefix)
            == resolve_links(&cell.python.prefix)
            && is_same_version(&process.version, &cell.target.version.to_string());
        let site_packages = resolve_links(&venv::site_packages(&self.environment));
        let is_extension =
            (process.search_path.iter()).any(|path| resolve_links(path) == site_packages);
        let start = self.start.duration_since(UNIX_EPOCH).unwrap_or_default();
        let is_new = process.created >= Some(start.as_secs_f64());
        let executable = format_path(&process.executable, self.values);
        if !(is_same_python && (is_extension || is_new)) && !self.is_allowed(process) {
            return Err(Deviation::OtherInterpreter {
                runner: process.kind,
                executable,
                version: process.version.clone(),
            });
        }
        let message = format!(
            "{step}: {} ran in another environment than the cell's, on Python {}",
            process.kind, process.version
        );
        cell.report.note(Note::new("other-environment", message));
        Ok(())
    }

    /// Returns whether `system.outside-tools` names the runner or the interpreter of `process`.
    fn is_allowed(&self, process: &ProcessReport) -> bool {
        let executable = paths::file_name(&process.executable);
        let allowed = &self.values.cell.plan.settings.system.outside_tools;
        let names = [&process.kind.to_string(), executable.trim_suffix(".exe")];
        allowed.iter().any(|name| names.contains(&name.as_str()))
    }

    /// Returns whether `process` ran one of the project's own files. An outside tool may import a
    /// module of the same name as the project's.
    fn is_project_script(&self, process: &ProcessReport) -> bool {
        process
            .script
            .as_deref()
            .map(resolve_links)
            .is_some_and(|script| {
                script.starts_with(resolve_links(&self.values.cell.plan.workdir()))
                    && !script.starts_with(resolve_links(&process.prefix))
            })
    }
}

/// Compares two versions, which the name of a metadata directory may spell in another way.
pub fn is_same_version(first: &str, second: &str) -> bool {
    let parse = |text: &str| {
        text.trim_suffix('+')
            .replace('_', "+")
            .parse::<Version>()
            .ok()
    };
    first == second || parse(first).is_some_and(|version| Some(version) == parse(second))
}
