//! Runs the steps of a prepared cell, in order.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::outside_tools::Stubs;
use super::services::Services;
use super::step_log::{StepDirectories, StepLog, limit_time};
use super::step_result::StepResult;
use super::suite::{Request, SuiteRunner};
use super::supervisor::{self, Deviation, Supervisor};
use super::tool_data::ToolData;
use super::{job, pass_env, project_managers, unchanged};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Event, Reporter};
use crate::base::host::Vars;
use crate::base::process::interrupt;
use crate::base::{files, paths};
use crate::cell::variables::{HASH_SEED, TemplateValues};
use crate::cell::{environment, script};
use crate::manifest::matrix::CellId;
use crate::manifest::step::{On, Step};
use crate::manifest::suite::Runner;
use crate::record::{Outcome, StepRecord};

/// Runs the cell's steps, and returns a record for each. Their logs and scripts are written to the
/// directory `logs`, which is relative to the cell's directory. The services stop when the steps end.
pub fn run(
    values: &TemplateValues<'_>,
    mut services: Services,
    request: &Request,
    report: &Reporter,
    logs: &str,
) -> Result<Vec<StepRecord>> {
    values.cell.plan.check_supported()?;
    files::remove(&values.dir.temporary())?;
    let values = &services.start(values)?;
    if values.cell.plan.is_job() {
        let records = job::run(values, request, report, logs)?;
        return services.check_running().map(|()| records);
    }
    let isolation = Isolation {
        stubs: Stubs::new(values)?,
        supervisor: Supervisor::new(values, request)?,
        tool_data: ToolData::choose(values, request)?,
    };
    report.emit(Event::Idle);
    let records = environment::with_bytecode_caching(values.cell, || {
        run_each(values, &isolation, &mut services, request, report, logs)
    });
    drop(services);
    drop(isolation);
    records
}

/// What keeps a cell's steps apart from the caller's tools and from other cells.
struct Isolation<'a> {
    stubs: Stubs,
    supervisor: Supervisor<'a>,
    tool_data: ToolData,
}

fn run_each<'a>(
    values: &'a TemplateValues<'a>,
    isolation: &'a Isolation<'a>,
    services: &mut Services,
    request: &Request,
    report: &Reporter,
    logs: &str,
) -> Result<Vec<StepRecord>> {
    let started = Instant::now();
    let mut records: Vec<StepRecord> = Vec::new();
    for (number, step) in values.cell.plan.steps.iter().enumerate() {
        let focus = request.focus.as_ref();
        // The tests of one step do not hide those of the next from a search.
        let is_fatal = |record: &StepRecord| {
            record.fails_cell() && !(focus.is_some() && record.reports_tests())
        };
        let failed = records.iter().any(is_fatal);
        let mut record = StepRecord::new(&step.name, step.allow_failure);
        match (step.on, failed) {
            _ if interrupt::count() > 0 => record.outcome = Outcome::Interrupted,
            _ if focus.is_some_and(|focus| focus.skipped_steps.contains(&record.name)) => {}
            (On::Success, true) => record.reason = Some("an earlier step failed".into()),
            (On::Failure, false) => record.reason = Some("no earlier step failed".into()),
            _ => {
                let step_timeout = step.timeout.map(|limit| limit.0);
                let limit = limit_time(values.cell.plan, started, failed, step_timeout);
                let file_stem = format!("{logs}/{}-{}", number + 1, CellId::from_name(&step.name));
                let deviation = StepRunner {
                    follows_tests: records.iter().any(StepRecord::has_executed_tests),
                    step,
                    values,
                    isolation,
                    request,
                    report,
                    limit,
                    file_stem,
                }
                .run(&mut record);
                if let Some(deviation) = deviation {
                    let error = Error::setup(deviation);
                    // Such a trial says nothing about its versions.
                    if request.is_trial && record.fails_cell() {
                        return Err(error);
                    }
                    report.emit(Event::Error(&error));
                }
                match services.check_running() {
                    Ok(()) => {}
                    // The trial then says nothing about its versions.
                    Err(error) if request.is_trial => return Err(error),
                    Err(error) => {
                        report.emit(Event::Error(&error));
                        record.outcome = Outcome::Failed;
                        record.reason = Some(error.message().to_owned());
                        record.allow_failure = false;
                    }
                }
            }
        }
        records.push(record);
    }
    isolation.supervisor.judge_empty_runs(&mut records, report);
    Ok(records)
}

/// One step, with everything that is needed to run it.
struct StepRunner<'a> {
    step: &'a Step,
    values: &'a TemplateValues<'a>,
    isolation: &'a Isolation<'a>,
    request: &'a Request,
    report: &'a Reporter,
    limit: Option<Duration>,
    /// Whether an earlier step has executed tests.
    follows_tests: bool,
    /// The path of the step's log and script, relative to the cell's directory and without an
    /// extension.
    file_stem: String,
}

impl StepRunner<'_> {
    /// Runs the step, reports its start, output and end, and fills in its record. Returns the
    /// deviation, if the step did not test the cell.
    fn run(&self, record: &mut StepRecord) -> Option<Deviation> {
        let Self {
            step,
            values,
            report,
            ..
        } = *self;
        let mut shown = values.clone();
        if shown.args.is_empty() {
            let defaults = step.default_args.iter();
            shown.args = defaults.map(|arg| values.cell.plan.preview(arg)).collect();
        }
        let command = shown.show_command(step);
        let log = StepLog::start(&step.name, &command, (&values.dir, &self.file_stem), report);
        let (result, deviation) = match self.execute(&mut |lines| log.write(lines)) {
            Ok((result, deviation)) => (Ok(result), deviation),
            Err(error) => (Err(error), None),
        };
        let project = values.cell.plan.workdir();
        let directories = StepDirectories {
            environment: values.env(),
            cwd: self.cwd(&shown).unwrap_or_else(|_| project.clone()),
            project,
        };
        log.finish(record, result, deviation.as_ref(), &directories);
        deviation
    }

    /// Returns the directory in which the step runs.
    fn cwd(&self, values: &TemplateValues<'_>) -> Result<PathBuf> {
        let cwd = self.step.cwd.as_ref().map(|cwd| values.render(cwd));
        Ok(values
            .cell
            .plan
            .workdir()
            .join(cwd.transpose()?.unwrap_or_default()))
    }

    /// Returns the step's variables. Those that the manifest sets always have the manifest's value.
    fn variables(&self, values: &TemplateValues<'_>, cwd: &Path) -> Result<Vars> {
        let mut activation = values.activate()?;
        values.apply(&self.step.env, &mut activation)?;
        let mut vars = match &values.cell.plan.settings.pass_env {
            Some(patterns) => pass_env::filter(activation, patterns),
            None => activation.vars,
        };
        // envgrid removes the caller's `PYTHONPATH`, unless the manifest asks for it by name.
        let mut passed = values.cell.plan.settings.pass_env.iter().flatten();
        if passed.any(|name| name == "PYTHONPATH")
            && vars.get("PYTHONPATH").is_none()
            && let Some(path) = values.cell.context.host.vars.path("PYTHONPATH")
        {
            vars.set("PYTHONPATH", path);
        }
        let tables = [&values.cell.plan.settings.env, &self.step.env];
        let is_declared = |name: &str| tables.iter().any(|env| env.contains_key(name));
        for (name, value) in self.isolation.tool_data.prepare_step(values, cwd, &vars)? {
            if !is_declared(name) {
                vars.set(name, value);
            }
        }
        if let Some(seed) = self.request.hash_seed
            && !is_declared(HASH_SEED)
        {
            vars.set(HASH_SEED, seed.to_string());
        }
        // bash runs this file before every script, and it often activates the caller's environment.
        if !is_declared("BASH_ENV") {
            vars.remove("BASH_ENV");
        }
        Ok(vars)
    }

    /// Runs the step's command or suite, and then checks the files that must stay unchanged.
    fn execute(&self, on_lines: &mut dyn FnMut(&str)) -> Result<(StepResult, Option<Deviation>)> {
        let Self {
            step,
            request,
            report,
            ..
        } = *self;
        let mut values = self.values.clone();
        let plan = values.cell.plan;
        for arg in values.args.iter_mut().filter(|_| step.args_are_paths) {
            let path = paths::normalize(&values.cell.context.host.cwd.join(&*arg));
            if !arg.is_empty() && path.exists() {
                *arg = paths::text(&plan.in_workdir(&path));
            }
        }
        if values.args.is_empty() {
            values.args = step
                .default_args
                .iter()
                .map(|arg| values.render(arg))
                .collect::<Result<_>>()?;
        }
        let cwd = self.cwd(&values)?;
        let mut vars = self.variables(&values, &cwd)?;
        let _shims = project_managers::install_shims(&values, &mut vars)?;
        let suite = step.suite.as_ref();
        let mut selector = match step.unchanged {
            // Any test may be the one that changes a file.
            Some(_) => None,
            None => request.create_selector(&values, &step.name, suite, &plan.workdir())?,
        };
        let ctest_selector =
            selector.take_if(|_| suite.is_some_and(|suite| suite.runner == Runner::Ctest));
        let launch_facts = (selector.as_ref())
            .and_then(|selector| selector.describe_launch(step, &values, &cwd, &vars));
        if let (Some(selector), Some(facts)) = (&selector, &launch_facts)
            && let Some(result) = selector.reuse_step(facts)
        {
            on_lines("envgrid: no test is affected, so the step does not start");
            return Ok((result, None));
        }
        let selector = (selector.map(|selector| selector.start(&values, &mut vars))).transpose()?;
        let mut lacks_plugin = false;
        let started = Instant::now();
        let mut launch = |vars: &Vars| {
            let vars = &self.isolation.stubs.add_to(vars)?;
            let shell = step.shell.as_deref().map(String::as_str);
            let command = script::command(
                &step.run,
                shell,
                &values,
                vars,
                &values.dir.join(&self.file_stem),
            );
            let mut command = command.map_err(|error| error.at(&plan.span(&step.run.range)))?;
            command
                .cwd(&cwd)
                .timeout(
                    self.limit
                        .map(|limit| limit.saturating_sub(started.elapsed())),
                )
                .stream(|lines| {
                    lacks_plugin |= supervisor::reports_missing_plugin(lines);
                    on_lines(lines);
                })
        };
        let fingerprint = || {
            step.unchanged
                .as_ref()
                .map(|rule| unchanged::fingerprint(rule, plan))
                .transpose()
        };
        let before = fingerprint()?;
        let observation = (self.isolation.supervisor).observe(
            &step.name,
            step.suite.as_ref().map(|suite| suite.runner),
            &mut vars,
        )?;
        let mut result = match &step.suite {
            Some(suite) => SuiteRunner {
                step: &step.name,
                suite,
                request,
                values: &values,
                vars,
                report,
                selector: ctest_selector,
            }
            .run(&mut launch)?,
            None => StepResult::from_termination(launch(&vars)?),
        };
        let deviation = observation
            .finish(&mut result, self.follows_tests)?
            .or(lacks_plugin.then_some(Deviation::UnsupervisedPytest));
        if let Some(selector) = selector.filter(|_| deviation.is_none()) {
            selector.finish(&mut result, launch_facts.as_ref());
        }
        let changes = before
            .zip(fingerprint()?)
            .map(|(before, after)| unchanged::changes(&before, &after))
            .unwrap_or_default();
        if let ([first, more @ ..], None) = (changes.as_slice(), &result.failure) {
            changes.iter().for_each(|change| on_lines(change));
            let more = if more.is_empty() {
                String::new()
            } else {
                format!(", and {} more", more.len())
            };
            result.failure = Some(format!("files must stay unchanged: {first}{more}"));
        }
        Ok((result, deviation))
    }
}
