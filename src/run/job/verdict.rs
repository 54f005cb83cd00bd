//! Finds the process that ran a job's tests, and checks that it tested what the cell stands for.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::directory::JobDirectory;
use super::state::JobState;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Note, Reporter};
use crate::base::files::resolve_links;
use crate::base::host::Vars;
use crate::cell::variables::TemplateValues;
use crate::job::JobStep;
use crate::job::purpose::{self, Purpose};
use crate::python::{Name, Version, venv};
use crate::record::evidence::Evidence;
use crate::record::{Outcome, StepRecord};
use crate::run::supervisor::{Deviation, ProcessKind, ProcessReport, is_same_version};

/// The contexts whose values differ between a run on this machine and one in CI.
const EVENT_CONTEXTS: [&str; 3] = ["github.", "secrets.", "vars."];

/// Collects what the Python processes of a job report.
pub struct Witness<'a> {
    values: &'a TemplateValues<'a>,
    /// The directory of the versions that replace the job's own, and those versions.
    pins: Option<(PathBuf, BTreeMap<Name, String>)>,
    /// The first test runner on the cell's Python, or else the first on any.
    runner: Option<ProcessReport>,
    /// The process that is most likely the test of a job without a runner, with its rank and its step.
    script: Option<((Purpose, bool), String, ProcessReport)>,
    has_pytest: bool,
}

/// Returns the `site-packages` directories from which `process` could import.
pub fn list_site_directories(process: &ProcessReport) -> Vec<PathBuf> {
    let directories = process.search_path.iter();
    let directories = directories.filter(|path| path.ends_with("site-packages"));
    directories.map(|path| resolve_links(path)).collect()
}

/// Returns the versions that `process` saw, without those that a package vendors.
pub fn list_versions(process: &ProcessReport) -> BTreeMap<Name, String> {
    let mut versions = process.versions();
    for path in process
        .search_path
        .iter()
        .filter(|path| path.ends_with("_vendor"))
    {
        let vendored = venv::list_distributions(path);
        let installed = list_site_directories(process);
        let installed = Vec::from_iter(installed.iter().map(|path| venv::list_distributions(path)));
        versions.retain(|name, _| {
            !vendored.contains_key(name) || installed.iter().any(|found| found.contains_key(name))
        });
    }
    versions
}

impl<'a> Witness<'a> {
    pub fn new(values: &'a TemplateValues<'a>, is_cell_job: bool) -> Self {
        let is_pinned = is_cell_job && values.cell.plan.pinned_directories.is_some();
        let environment = resolve_links(&values.env());
        Self {
            values,
            pins: is_pinned.then(|| {
                (
                    venv::site_packages(&environment),
                    venv::versions(&environment),
                )
            }),
            runner: None,
            script: None,
            has_pytest: false,
        }
    }

    pub fn has_runner(&self) -> bool {
        self.runner.is_some()
    }

    pub fn get_tested(&self) -> Option<&ProcessReport> {
        (self.runner.as_ref()).or(self.script.as_ref().map(|(.., process)| process))
    }

    pub fn into_tested(self) -> Option<ProcessReport> {
        self.get_tested().cloned()
    }

    /// Adds the variables that give the tests the pinned versions.
    pub fn add_pins(&self, vars: &mut Vars) -> Result<()> {
        if let Some((pins, _)) = &self.pins {
            let tested = self.values.cell.plan.pinned_directories.iter().flatten();
            let tested = std::env::join_paths(tested).map_err(Error::setup)?;
            vars.set("ENVGRID_SUPERVISOR_PINS", pins);
            vars.set("ENVGRID_SUPERVISOR_TESTED", tested);
        }
        Ok(())
    }

    fn is_cell_python(&self, process: &ProcessReport) -> bool {
        let cell = self.values.cell;
        let minor = process.version.split('.').nth(1);
        cell.plan.cell.python.as_ref().is_none_or(|request| {
            minor == Some(&cell.target.minor().to_string())
                || (process.version.parse::<Version>())
                    .is_ok_and(|version| request.allows_version(&version))
        })
    }

    fn has_pins(&self, process: &ProcessReport) -> bool {
        (self.pins.as_ref()).is_none_or(|(pins, _)| process.search_path.contains(pins))
    }

    /// Returns the versions of `process` that are not the pinned ones.
    fn list_own_versions(&self, process: &ProcessReport) -> BTreeMap<Name, String> {
        let mut versions = list_versions(process);
        if let Some((_, pinned)) = &self.pins {
            versions.retain(|name, version| {
                pinned
                    .get(name)
                    .is_none_or(|pin| !is_same_version(pin, version))
            });
        }
        versions
    }

    /// Takes in the `processes` of one step, and adds their versions to its `evidence`.
    pub fn add_step(
        &mut self,
        step: &JobStep,
        processes: &[ProcessReport],
        directory: &JobDirectory,
        evidence: &mut Evidence,
    ) -> Option<Deviation> {
        let purpose = purpose::classify_step(&step.name, &step.describe_command());
        for process in processes {
            if process.kind == ProcessKind::Script {
                let is_project_script = (process.script.as_ref()).is_some_and(|script| {
                    resolve_links(script).starts_with(resolve_links(&directory.workspace))
                        && !script.starts_with(&process.prefix)
                        && !script.ends_with("setup.py")
                });
                let rank = (
                    if purpose == Purpose::Test {
                        purpose
                    } else {
                        Purpose::Other
                    },
                    is_project_script,
                );
                let is_tool = process.prefix.starts_with(directory.path.join("tools"));
                if directory.contains(&process.executable)
                    && !is_tool
                    && self.script.as_ref().is_none_or(|(best, ..)| rank >= *best)
                {
                    self.script = Some((rank, step.name.clone(), process.clone()));
                }
            } else if process.is_runner()
                && (!process.is_listing() || !process.variables.is_empty())
            {
                self.has_pytest |= process.kind == ProcessKind::Pytest;
                if (self.runner.as_ref())
                    .is_none_or(|first| !self.is_cell_python(first) && self.is_cell_python(process))
                {
                    self.runner = Some(process.clone());
                    if !self.has_pins(process) {
                        return Some(Deviation::PinsIgnored);
                    }
                } else if !self.has_pins(process) {
                    let message = format!(
                        "{}: {} ran without the cell's versions",
                        step.name, process.kind
                    );
                    self.values
                        .cell
                        .report
                        .note(Note::new("other-environment", message));
                    continue;
                }
                if self.is_cell_python(process) {
                    evidence.packages.extend(self.list_own_versions(process));
                }
            }
        }
        None
    }

    /// Reports a job in which no test ran because of a condition. That is an error unless the matrix
    /// decides the condition, as it does for a row that only lints.
    pub fn check_skipped_tests(
        &self,
        steps: &[JobStep],
        records: &[StepRecord],
        report: &Reporter,
    ) -> Result<()> {
        if self.has_runner() || records.iter().any(StepRecord::fails_cell) {
            return Ok(());
        }
        let mut skipped = None;
        for step in steps {
            let record = records.iter().find(|record| record.name == step.name);
            let (Some(record), Purpose::Test) = (
                record,
                purpose::classify_step(&step.name, &step.describe_command()),
            ) else {
                continue;
            };
            match (&step.condition, record.outcome) {
                (Some(condition), Outcome::Skipped) => {
                    skipped = skipped.or(Some((step, condition)))
                }
                _ => return Ok(()),
            }
        }
        let Some((step, condition)) = skipped else {
            return Ok(());
        };
        let message = format!(
            "no test ran, because the condition `{}` of the step `{}` is false",
            condition.trim(),
            step.name
        );
        if EVENT_CONTEXTS
            .iter()
            .any(|context| condition.contains(context))
        {
            return Err(step
                .span
                .error(message)
                .hint("--config can name a changed copy of the file"));
        }
        report.note(Note::new("no-tests", message));
        Ok(())
    }

    /// Checks the job as a whole, after its last step.
    pub fn judge_job(
        &self,
        records: &mut [StepRecord],
        state: &JobState,
        has_arguments: bool,
        report: &Reporter,
    ) -> Result<()> {
        if let (None, Some((_, step, process))) = (&self.runner, &self.script)
            && let Some(record) = records.iter_mut().find(|record| record.name == *step)
        {
            record.evidence.packages = self.list_own_versions(process);
        }
        if let Some(runner) = &self.runner
            && !self.is_cell_python(runner)
        {
            return Err(Error::setup(Deviation::OtherPython {
                expected: self.values.cell.plan.python().to_string(),
                actual: runner.version.clone(),
            }));
        }
        let is_unfinished =
            |record: &StepRecord| record.fails_cell() || record.outcome == Outcome::Interrupted;
        if records.iter().any(is_unfinished) {
            return Ok(());
        }
        if self.pins.is_some()
            && !self
                .get_tested()
                .is_some_and(|process| self.has_pins(process))
        {
            return Err(Error::setup(Deviation::PinsIgnored));
        }
        if let (None, Some(command)) = (&self.runner, &state.skipped_command) {
            let message = format!("no test runner started, and `{command}` was skipped");
            return Err(Error::setup(message).hint("run the tests without sudo"));
        }
        if has_arguments && !self.has_pytest {
            let message = "the arguments after `--` had no effect, because no step ran pytest";
            report.note(Note::new("arguments", message));
        }
        Ok(())
    }
}
