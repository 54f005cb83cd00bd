//! Runs a cell whose steps install their own packages: a CI job or a nox session.
//!
//! Nothing here predicts what a step does. Shims see its installers and uploaders, and the supervisor
//! sees its tests. Versions that envgrid chooses, as in a minimal cell, are installed in the cell's own
//! environment, which the test process puts before the job's.

mod checkpoint;
mod directory;
pub mod nox;
mod protocol;
mod requirements;
mod runner;
mod session;
pub mod shims;
mod state;
mod variables;
mod verdict;
mod workspace;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

pub use self::requirements::Observed;
pub use self::runner::run_needed;
use self::runner::{JobResult, JobRunner, Role};
use super::services::Services;
use super::suite::Request;
use super::supervisor::ProcessReport;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Event, Reporter};
use crate::base::paths;
use crate::cache::context::Context;
use crate::cell::inputs::CellInputs;
use crate::cell::load;
use crate::cell::variables::{TemplateValues, UV_NO_SYNC, UV_PROJECT_ENVIRONMENT};
use crate::deps::requirements::{self as declared, DepsEntries, FetchedInputs};
use crate::job::{Job, JobStep, RunAs, StepKind, TextMap};
use crate::manifest::step::On;
use crate::plan::Plan;
use crate::python::{Name, Version, venv};
use crate::record::StepRecord;
use crate::resolve::Resolution;
use crate::resolve::solver::Solver;
use crate::tools::activation::Activation;

/// The prefixes of a job's variables that a command of the user's does not get.
const PRIVATE_PREFIXES: [&str; 13] = [
    "_",
    "CI",
    "COVERAGE_PROCESS",
    "ENVGRID_",
    "GITHUB_",
    "GIT_CEILING",
    "HOME",
    "OLDPWD",
    "PWD",
    "RUNNER_",
    "SHLVL",
    "USERPROFILE",
    "XDG_",
];

/// Runs the job of a prepared cell, and returns a record for each step.
pub fn run(
    values: &TemplateValues<'_>,
    request: &Request,
    report: &Reporter,
    logs: &str,
) -> Result<Vec<StepRecord>> {
    Ok(run_as_role(values, request, report, logs, Role::Cell)?.records)
}

fn run_as_role(
    values: &TemplateValues<'_>,
    request: &Request,
    report: &Reporter,
    logs: &str,
    role: Role,
) -> Result<JobResult> {
    let plan = values.cell.plan;
    let job = plan.settings.job.clone();
    let runner = JobRunner {
        values,
        job: &job.unwrap_or_else(|| Arc::new(describe_manifest_job(plan))),
        request,
        report,
        state_directory: &plan.dir,
        logs,
        role,
    };
    runner.run()
}

/// Returns the job that stands for the steps of a manifest with `run-as`.
fn describe_manifest_job(plan: &Plan) -> Job {
    let run_as = plan.settings.run_as.unwrap_or(RunAs::Github);
    let steps = plan.steps.iter().map(|step| {
        let text = plan.preview_command(step);
        let shell = step.shell.as_deref().cloned();
        let span = plan.span(&step.run.range);
        JobStep {
            condition: match (step.on, run_as) {
                (On::Success, _) => None,
                (On::Failure, RunAs::Azure) => Some("failed()".into()),
                (On::Failure, _) => Some("failure()".into()),
                (On::Always, _) => Some("always()".into()),
            },
            timeout_minutes: (step.timeout).map(|limit| (limit.0.as_secs_f64() / 60.0).to_string()),
            continue_on_error: Some(step.allow_failure.to_string()),
            ..JobStep::new(
                step.name.to_string(),
                span,
                StepKind::Script { text, shell },
            )
        }
    });
    Job {
        name: plan.cell.declared_id().to_string(),
        run_as,
        context: json!({ "github": { "event_name": "push" } }),
        env: Vec::new(),
        steps: steps.collect(),
        needs: Vec::new(),
        outputs: TextMap::new(),
    }
}

/// Runs the job until its tests start, and returns the process that would have run them.
fn probe(values: &TemplateValues<'_>) -> Result<(JobResult, ProcessReport)> {
    let cell = values.cell;
    cell.plan.check_supported()?;
    cell.lock_directory()?;
    cell.report.progress("running the job up to its tests");
    let report = cell.report.muted();
    let result = run_as_role(
        values,
        &Request::default(),
        &report,
        "logs/probe",
        Role::Probe,
    );
    cell.report.emit(Event::Idle);
    let mut result = result?;
    let tested = result.tested.take();
    // Without a runner, the step that failed may be the test itself.
    let has_tested = tested.as_ref().is_some_and(|process| process.is_runner())
        || tested.is_some() && result.records.last().is_some_and(StepRecord::fails_cell);
    if !has_tested {
        runner::check_success(&result.records, &cell.plan.dir)?;
    }
    let tested = tested
        .ok_or_else(|| Error::setup("the job starts no Python in an environment of its own"))?;
    Ok((result, tested))
}

/// Runs the job of `plan` until its tests start, and returns what they had installed.
pub fn observe(context: &Context, plan: &Plan) -> Result<Observed> {
    let mut plan = Plan {
        pinned_directories: None,
        ..plan.clone()
    };
    plan.select_test_steps();
    let cell = load::for_running(
        context,
        &plan,
        context.report.for_cell(plan.cell.id.as_str()),
    )?;
    plan.state_directory()?;
    cell.lock_directory()?;
    let values = TemplateValues::new(&cell).with_assets(&Default::default())?;
    let mut services = Services::install(&values, "logs/probe")?;
    let (result, tested) = probe(&services.start(&values)?)?;
    requirements::derive(&result, &tested, &cell)
}

/// Returns the resolution of a job's observed requirements that has these `versions`.
pub fn resolve_versions(
    cell: &CellInputs<'_>,
    versions: BTreeMap<Name, Version>,
) -> Result<Resolution> {
    let solver = Solver::new(cell, None);
    let problem = solver
        .problem_for(None)
        .with_exact(versions)
        .without_cutoff();
    solver.solve(problem).map_err(|failure| {
        (solver.explain(failure, None))
            .context("cannot install the versions that the job's tests had")
    })
}

impl Observed {
    /// Gives `plan` these requirements, so that envgrid chooses the versions of the job's tests. With
    /// `caps_tools`, a tool is never newer than the job's own.
    pub fn apply_to(&self, plan: &mut Plan, caps_tools: bool, context: &Context) -> Result<()> {
        let span = plan.span(&(0..0));
        let tools = self.tools.iter().map(|name| match caps_tools {
            true => format!("{name}<={}", self.versions[name]),
            false => name.to_string(),
        });
        let entries = DepsEntries {
            runtime: Some(Vec::from_iter(
                self.runtime.iter().map(|line| (line.clone(), span.clone())),
            )),
            tools: Some(Vec::from_iter(tools.map(|line| (line, span.clone())))),
            ..DepsEntries::default()
        };
        let vars = &context.host.vars;
        plan.inputs = Arc::new(declared::read(
            &entries,
            plan.root(),
            vars,
            &FetchedInputs::default(),
        )?);
        plan.entries = Arc::new(entries);
        plan.pinned_directories = Some(self.site_directories.clone());
        Ok(())
    }
}

/// Runs the job until its tests start, and returns the variables with which a command gets their
/// environment.
pub fn activate(values: &TemplateValues<'_>) -> Result<Activation> {
    let (result, tested) = probe(values)?;
    let mut activation = Activation::new(values.cell.context);
    let mut variables = tested.variables.clone();
    if variables.is_empty() {
        let all = result.vars.iter();
        variables.extend(all.map(|(name, value)| (name.into(), value.to_string_lossy().into())));
    }
    for (name, value) in variables {
        let is_private = PRIVATE_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix));
        if !is_private && activation.vars.get(&name) != Some(&value) {
            activation.set(&name, Some(value));
        }
    }
    activation.remove_directory("PATH", &result.directory.get_shims());
    activation.set("ENVGRID_CELL", Some(values.cell.plan.cell.id.as_str()));
    if tested.prefix.is_dir() {
        activation.surround(
            "PATH",
            &[paths::text(&venv::scripts_dir(&tested.prefix))],
            &[],
        );
        activation.set(UV_PROJECT_ENVIRONMENT, Some(&tested.prefix));
        activation.set("VIRTUAL_ENV", Some(&tested.prefix));
    } else {
        // `uv run --with` has removed the environment that joined these directories.
        let directories = verdict::list_site_directories(&tested);
        let directories = Vec::from_iter(directories.iter().map(|path| paths::text(path)));
        activation.surround("PYTHONPATH", &[], &directories);
    }
    activation.set(UV_NO_SYNC, Some("1"));
    activation.check().map_err(Error::setup)?;
    Ok(activation)
}
