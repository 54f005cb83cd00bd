//! Observes every step from inside its Python processes, and judges it by what they report.
//!
//! Nothing here reads a step's command. Whatever starts pytest or unittest, the runner itself says
//! which interpreter and versions it has, how each test ends, and whether it finishes.

mod addopts;
mod baseline;
mod code;
mod origins;
mod protocol;

use tempfile::TempDir;

use self::baseline::Baseline;
pub use self::baseline::{Deviation, is_same_version};
use self::code::SupervisorCode;
pub use self::code::{add_to_python_path, install_loader};
use self::origins::ProjectModules;
pub use self::protocol::{JobRequest, ProcessKind, ProcessReport};
use self::protocol::{RunnerRequest, RunnerState};
use super::step_result::StepResult;
use super::suite::Request;
use super::test_events::{self, TestLog};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Event, Note, Reporter};
use crate::base::host::Vars;
use crate::base::process::Termination;
use crate::base::{files, text};
use crate::cell::variables::TemplateValues;
use crate::manifest::suite::Runner;
use crate::python::venv;
use crate::record::diagnosis::Diagnosis;
use crate::record::evidence::{Evidence, UsedInterpreter};
use crate::record::results::{TestCounts, TestOutcome, TestResult};
use crate::record::{Outcome, StepRecord};

/// Supervises the steps of one cell.
pub struct Supervisor<'a> {
    values: &'a TemplateValues<'a>,
    request: &'a Request,
    code: SupervisorCode,
    modules: ProjectModules,
    /// A job has none, because its steps install its packages.
    baseline: Option<Baseline<'a>>,
    job_request: JobRequest,
}

/// One step under supervision.
pub struct Observation<'a> {
    supervisor: &'a Supervisor<'a>,
    step: String,
    /// The runner of the step's suite, if it has one.
    suite_runner: Option<Runner>,
    /// The directory to which the step's processes report.
    directory: TempDir,
    /// Why the caller's `PYTEST_ADDOPTS` makes a run of pytest partial.
    partial_reason: Option<String>,
}

impl<'a> Supervisor<'a> {
    pub fn new(values: &'a TemplateValues<'a>, request: &'a Request) -> Result<Self> {
        Ok(Self {
            values,
            request,
            code: SupervisorCode::install(values)?,
            modules: ProjectModules::read(values),
            baseline: Some(Baseline::read(values)),
            job_request: JobRequest::default(),
        })
    }

    pub fn for_job(
        values: &'a TemplateValues<'a>,
        request: &'a Request,
        job_request: JobRequest,
    ) -> Result<Self> {
        Ok(Self {
            values,
            request,
            code: SupervisorCode::install(values)?,
            modules: ProjectModules::of_every_process(),
            baseline: None,
            job_request,
        })
    }

    /// Makes the processes that get `vars` report on `step`.
    pub fn observe(
        &'a self,
        name: &str,
        runner: Option<Runner>,
        vars: &mut Vars,
    ) -> Result<Observation<'a>> {
        let context = self.values.cell.context;
        // The reports hold the output of failed tests, in which no secret is masked yet.
        let directory = self.values.create_private_directory()?;
        let focus = self.request.focus.as_ref();
        let request = RunnerRequest {
            job: &self.job_request,
            is_suite: runner == Some(Runner::Pytest),
            is_trial: self.request.is_trial,
            keep_going: focus.is_some(),
            focus: focus
                .and_then(|focus| focus.tests.get(name))
                .map(Vec::as_slice),
            rerun: match runner {
                // A suite selects these tests itself.
                Some(_) => None,
                None => self.request.failed.get(name).map(Vec::as_slice),
            },
        };
        files::write_json(&directory.path().join(protocol::REQUEST_FILE), &request)?;
        fs_err::write(
            directory.path().join(protocol::MODULES_FILE),
            text::join(self.modules.names(), "\n"),
        )?;
        vars.set(protocol::DIRECTORY_VARIABLE, directory.path());
        self.code.add_to(vars)?;
        if self.baseline.is_some() {
            code::require_plugin(vars);
        }
        Ok(Observation {
            supervisor: self,
            step: name.to_owned(),
            suite_runner: runner,
            directory,
            partial_reason: addopts::partial_reason(&context.host.vars, vars),
        })
    }

    /// Judges the runners that executed no test, once all `steps` have run. They fail their step,
    /// unless another runner of the cell executed one.
    pub fn judge_empty_runs(&self, steps: &mut [StepRecord], report: &Reporter) {
        // A search chooses its own tests, and may choose none.
        if self.request.focus.is_some() || steps.iter().any(StepRecord::fails_cell) {
            return;
        }
        let has_executed_tests = steps.iter().any(StepRecord::has_executed_tests);
        for step in steps {
            if step.outcome != Outcome::Passed
                || step.evidence.runners.is_empty()
                || step.has_executed_tests()
            {
                continue;
            }
            let reason = match TestCounts::of(&step.results).skipped {
                0 => "no tests ran".to_owned(),
                count => format!("no tests ran: all {count} were skipped"),
            };
            let message = format!("{}: {reason}", step.name);
            if has_executed_tests || step.allow_failure {
                self.values.cell.report.note(Note::new("no-tests", message));
                continue;
            }
            let hint = "check the paths and options that select the tests";
            report.emit(Event::Error(&Error::setup(&message).hint(hint)));
            (step.outcome, step.reason) = (Outcome::Failed, Some(reason));
            step.diagnosis = Some(Diagnosis::from_message(&message));
            return;
        }
    }
}

/// Returns whether these lines of a step's output come from a pytest that lacks the plugin.
pub fn reports_missing_plugin(lines: &str) -> bool {
    lines.contains("importing plugin") && lines.contains(venv::PYTEST_PLUGIN)
}

impl Observation<'_> {
    /// Adds what the step's processes have reported to `result`, and fails it if a runner did not
    /// finish. Returns the deviation, if the step did not test the cell.
    ///
    /// `follows_tests` says whether an earlier step has executed tests.
    pub fn finish(self, result: &mut StepResult, follows_tests: bool) -> Result<Option<Deviation>> {
        let processes = self.collect_reports(result)?;
        Ok(self.check_cell(&processes, follows_tests).err())
    }

    /// Works like [`Self::finish`], but returns the reports instead of checking them against the cell.
    pub fn collect_reports(&self, result: &mut StepResult) -> Result<Vec<ProcessReport>> {
        let processes = ProcessReport::read_all(self.directory.path());
        self.add_evidence(&processes, &mut result.evidence);
        let runner = self.suite_runner;
        // A suite judges its own runner, and retries the tests that a crash left over.
        let runners: Vec<&ProcessReport> = processes
            .iter()
            .filter(|process| process.is_runner() && process.state != RunnerState::Listed)
            .filter(|process| process.kind != ProcessKind::Pytest || runner != Some(Runner::Pytest))
            .collect();
        let results = self.read_results(&runners, result.termination)?;
        let has_retried = (result.results.iter()).any(|test| test.outcome == TestOutcome::Flaky);
        if result.failure.is_none() && !has_retried {
            result.failure = self.judge_runners(&runners, &results);
        }
        // Under ctest, each runner is one of ctest's own tests.
        if runner != Some(Runner::Ctest) {
            result.results.extend(results);
        }
        Ok(processes)
    }

    fn add_evidence(&self, processes: &[ProcessReport], evidence: &mut Evidence) {
        let Supervisor {
            values,
            modules,
            baseline,
            ..
        } = self.supervisor;
        let step = self.step.as_str();
        evidence.imports = modules.collect_imports(step, processes, values);
        for process in processes {
            if process.kind == ProcessKind::Script {
                continue;
            }
            evidence.interpreters.insert(UsedInterpreter {
                executable: origins::format_path(&process.executable, values),
                version: process.version.clone(),
            });
            if let Some(baseline) = baseline {
                (evidence.packages).extend(baseline.find_observed_changes(process));
            }
            if process.is_runner() && process.state != RunnerState::Listed {
                evidence.runners.insert(process.kind.to_string());
                evidence.has_finished |= process.state == RunnerState::Finished;
            }
        }
        if processes.iter().any(|process| process.is_narrowed) {
            let reason = format!("`{step}` with only some tests of an earlier run");
            evidence.partial.push(reason);
        }
        if processes
            .iter()
            .any(|process| process.kind == ProcessKind::Pytest)
        {
            evidence.partial.extend(self.partial_reason.clone());
        }
        if let Some(baseline) = baseline
            && evidence.interpreters.is_empty()
        {
            let installed = venv::versions(&values.env());
            evidence.packages = baseline.find_changed_versions(installed);
        }
    }

    fn read_results(
        &self,
        runners: &[&ProcessReport],
        termination: Termination,
    ) -> Result<Vec<TestResult>> {
        let mut logs = Vec::new();
        for runner in runners {
            let mut log = TestLog::new(
                test_events::read_messages(&runner.events_file)?,
                termination,
            );
            log.is_stopped |= runner.state != RunnerState::Finished;
            logs.push(log);
        }
        Ok(test_events::combine_logs(&self.step, logs, termination))
    }

    /// Returns the reason to fail a step whose command has succeeded.
    fn judge_runners(&self, runners: &[&ProcessReport], results: &[TestResult]) -> Option<String> {
        let failed_count = TestCounts::of(results).failed;
        if let Some(runner) = runners
            .iter()
            .find(|runner| runner.state != RunnerState::Finished)
        {
            return Some(format!(
                "{} ended before it had run its tests, although the command exited with code 0",
                runner.kind
            ));
        }
        if let Some(test) = results.iter().find(|test| test.not_reached) {
            return Some(format!("the runner stopped before {}", test.name));
        }
        // A command may ignore the runner's exit code on purpose, as `pytest || true` does.
        if failed_count > 0 && self.suite_runner.is_none() {
            let message = format!(
                "{}: {} failed, but the command exited with code 0",
                self.step,
                text::count(failed_count, "test")
            );
            let report = &self.supervisor.values.cell.report;
            report.note(Note::new("ignored-failure", message));
        }
        None
    }

    fn check_cell(
        &self,
        processes: &[ProcessReport],
        follows_tests: bool,
    ) -> Result<(), Deviation> {
        let Supervisor {
            values,
            baseline: Some(baseline),
            ..
        } = self.supervisor
        else {
            return Ok(());
        };
        baseline.check_environment()?;
        let mut has_runner = false;
        for process in processes {
            baseline.check_interpreter(&self.step, process)?;
            if process.kind != ProcessKind::Script && process.state != RunnerState::Listed {
                has_runner = true;
                baseline.check_versions(&baseline.find_observed_changes(process))?;
            }
        }
        // Without a runner, any command may be the test. A step after the tests may change the
        // environment, because a later runner reports its own versions.
        if has_runner || follows_tests {
            return Ok(());
        }
        let installed = venv::versions(&values.env());
        baseline.check_versions(&baseline.find_changed_versions(installed))
    }
}
