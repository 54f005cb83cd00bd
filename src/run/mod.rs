//! Prepares cells, runs their steps, and writes their records.

mod affected;
mod cell_dependencies;
pub mod concurrency;
pub mod container;
mod diagnose;
mod history;
pub mod job;
pub mod orphan_cleanup;
mod outcome;
pub mod outside_tools;
mod partial;
mod pass_env;
pub mod preflight;
mod prepare;
pub mod project_managers;
pub mod services;
mod shim;
mod step_log;
mod step_result;
pub mod steps;
pub mod suite;
mod supervisor;
mod test_events;
mod tool_data;
mod unchanged;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use indexmap::IndexSet;

use self::container::Container;
use self::history::History;
use self::outcome::{CellOutcome, NO_STEP, classify_outcome};
use self::prepare::{Preparation, reporter};
pub use self::prepare::{WithServices, describe, prepare_for_command, sync};
use self::services::Services;
use self::suite::Request;
use crate::base::command_line::CommandLine;
use crate::base::compare::Change;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::{Event, Note, Reporter};
use crate::base::process::interrupt;
use crate::base::{compare, files, host, schedule};
use crate::cache::context::Context;
use crate::cell::checkout::revision::Revision;
use crate::cell::compiler::IdleCores;
use crate::cell::directory_lock::CellDirectoryLock;
use crate::cell::environment;
use crate::cell::inputs::CellInputs;
use crate::cell::variables::{HASH_SEED, TemplateValues};
use crate::deps::resolution::Resolution;
use crate::manifest::matrix::CellId;
use crate::plan::{LOGS, Plan};
use crate::python::venv;
use crate::record::invocation::Invocation;
use crate::record::phase::{Clock, Phase, WAITING};
use crate::record::results::TestCounts;
use crate::record::{Outcome, Record};
use crate::report::junit;
use crate::tools::provision;

const FAIL_FAST: &str = "an earlier cell failed (--fail-fast)";

/// The command-line options of a run.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The arguments after `--`, which steps get as `{{ args }}`.
    pub args: Vec<String>,
    /// How many cells run their steps at once.
    pub jobs: usize,
    pub fail_fast: bool,
    pub suites: Request,
    /// Earlier records. In a cell that has one, the steps run only the tests that failed in it.
    pub rerun: Vec<Record>,
    /// The options as the user wrote them, as far as the other fields and the plans do not say.
    pub invocation: Invocation,
}

/// The record and the exit status of a cell that has finished.
struct FinishedCell {
    record: Record,
    exit: Exit,
}

/// The result of running some cells.
pub struct RunResult {
    /// One record for each plan, in the plans' order.
    pub records: Vec<Record>,
    /// The worst exit status of any cell.
    pub exit: Exit,
}

impl RunResult {
    /// Returns the command's exit status. A run in which no step ran is an error.
    pub fn exit_status(&self) -> Result<Exit> {
        let mut steps = self.records.iter().flat_map(|record| &record.steps);
        if self.exit != Exit::Success || steps.any(|step| step.outcome != Outcome::Skipped) {
            return Ok(self.exit);
        }
        let hint = if self
            .records
            .iter()
            .any(|record| record.outcome == Outcome::Error)
        {
            "a cell may be allowed to fail, but a run that tested nothing does not pass".to_owned()
        } else {
            format!(
                "run `{}` to see the steps of each cell, or add a [[step]] to the manifest",
                CommandLine::new("plan")
            )
        };
        Err(Error::setup("no step ran").hint(hint))
    }
}

/// Runs cells. It prepares later cells while the steps of earlier ones are running.
pub struct Runner<'a> {
    context: &'a Context,
    options: &'a Options,
    revision: Revision,
    clock: Clock,
    /// Whether a cell has failed under `--fail-fast`, so that the remaining cells are skipped.
    stop: AtomicBool,
}

/// A cell that has been prepared, or has failed to be, and whose steps have not run yet.
struct PreparedCell<'a> {
    plan: &'a Plan,
    report: Reporter,
    record: Record,
    /// The lock on the cell's directory. The record may be written only while it is held.
    directory_lock: CellDirectoryLock,
    state: CellState<'a>,
}

/// How the preparation of a cell has ended.
enum CellState<'a> {
    /// The cell does not run, for this reason.
    Skipped(String),
    Failed(Error),
    Ready(Box<(CellInputs<'a>, Resolution, Services)>),
    /// Another envgrid process prepares the cell and runs its steps.
    InContainer(Box<Container<'a>>),
}

impl<'a> Runner<'a> {
    pub fn new(context: &'a Context, options: &'a Options, root: &Path) -> Self {
        let revision = Revision::read(root, &context.host);
        Self {
            context,
            options,
            revision,
            clock: Clock::start(),
            stop: AtomicBool::new(false),
        }
    }

    pub fn run(&self, plans: &'a [Plan]) -> RunResult {
        let runnable = plans
            .iter()
            .filter(|plan| plan.host_mismatch(&self.context.host).is_none());
        let concurrent_cells = self.options.jobs.min(runnable.count()).max(1);
        orphan_cleanup::remove(self.context);
        let idle_cores = IdleCores::new(host::cores().saturating_sub(concurrent_cells));
        let ordered = match plans.first() {
            Some(plan) if concurrent_cells > 1 && !plan.manifest.has_order => {
                concurrency::sort_longest_first(plans)
            }
            _ => Vec::from_iter(plans),
        };
        let earlier = cell_dependencies::Finished::default();
        let finish = |mut cell: PreparedCell<'a>| {
            let mut running = earlier.wait_to_start(cell.plan, &ordered);
            if let Some(needed) = running.failed_need
                && matches!(cell.state, CellState::Ready(_) | CellState::InContainer(_))
            {
                cell.state = CellState::Skipped(format!("it needs {needed}, which did not pass"));
            }
            let finished = self.finish(cell, concurrent_cells, &running.awaited);
            running.has_passed = finished.exit == Exit::Success && running.failed_need.is_none();
            finished
        };
        let mut finished = schedule::pipeline(
            &ordered,
            (schedule::preparers(), |plan| self.begin(plan, &idle_cores)),
            (concurrent_cells, finish),
        );
        let ids: IndexSet<_> = plans.iter().map(|plan| &plan.cell.id).collect();
        finished.sort_by_cached_key(|cell| ids.get_index_of(&cell.record.id));
        RunResult {
            exit: finished
                .iter()
                .map(|cell| cell.exit)
                .max()
                .unwrap_or(Exit::Success),
            records: finished.into_iter().map(|cell| cell.record).collect(),
        }
    }

    /// Starts the cell's record, and prepares the cell unless it is skipped.
    fn begin(&self, plan: &'a Plan, idle_cores: &IdleCores) -> PreparedCell<'a> {
        let started = Instant::now();
        let invocation = partial::invocation(plan, self.options, self.context);
        let (report, directory_lock) = (reporter(self.context, plan), CellDirectoryLock::default());
        let mut record = Record {
            shard: self.options.suites.shard,
            partial: partial::reasons(plan, &invocation, &self.context.host.vars),
            invocation: Some(invocation),
            ..Record::begin(plan, &self.context.host, &self.revision)
        };
        let state = match plan.host_mismatch(&self.context.host) {
            Some(reason) => CellState::Skipped(reason),
            None if plan.steps.is_empty() && plan.check_supported().is_ok() => {
                CellState::Skipped(NO_STEP.to_owned())
            }
            None => self
                .prepare(plan, &report, &directory_lock, idle_cores, &mut record)
                .unwrap_or_else(CellState::Failed),
        };
        record.seconds = started.elapsed().as_secs_f64();
        report.emit(Event::Idle);
        PreparedCell {
            plan,
            report,
            record,
            directory_lock,
            state,
        }
    }

    fn prepare(
        &self,
        plan: &'a Plan,
        report: &Reporter,
        directory_lock: &CellDirectoryLock,
        idle_cores: &IdleCores,
        record: &mut Record,
    ) -> Result<CellState<'a>> {
        directory_lock.acquire(plan, report)?;
        // The unfinished record replaces the old one now, so that an earlier run's result cannot be
        // taken for this run's if envgrid is killed.
        record.write(&plan.dir)?;
        files::remove(&plan.dir.logs())?;
        files::remove(&plan.dir.junit_file())?;
        interrupt::check()?;
        if self.stop.load(Ordering::SeqCst) {
            return Ok(CellState::Skipped(FAIL_FAST.to_owned()));
        }
        plan.check_supported()?;
        if !plan.containers.is_empty() {
            let container = Container::new(
                &plan.containers,
                &plan.cell.arch,
                plan,
                self.context,
                report,
            )?;
            if let Some(invocation) = &mut record.invocation {
                invocation.container = Some(container.image.name.clone());
            }
            return Ok(CellState::InContainer(Box::new(container)));
        }
        if plan.settings.skip_missing_python
            && let Err(error) = provision::python(&plan.python(), plan.root(), self.context, report)
        {
            interrupt::check()?;
            report.detail(error.to_string());
            return Ok(CellState::Skipped(error.message().to_owned()));
        }
        let mut preparation = Preparation::new(
            self.context,
            plan,
            report.clone(),
            directory_lock.clone(),
            self.clock,
        )
        .with_idle_cores(idle_cores.clone());
        let prepared = preparation.run_with_assets();
        let (resolution, services) = preparation.add_to(record);
        let (cell, assets) = prepared?;
        if plan.has_environment() {
            record.packages = venv::versions(&plan.dir.environment());
        }
        record.assets = assets;
        Ok(CellState::Ready(Box::new((cell, resolution, services))))
    }

    /// Runs the cell's steps if it was prepared, and writes its record and its JUnit report.
    fn finish(
        &self,
        cell: PreparedCell<'a>,
        concurrent_cells: usize,
        awaited_cells: &[CellId],
    ) -> FinishedCell {
        let PreparedCell {
            plan,
            report,
            mut record,
            directory_lock,
            state,
        } = cell;
        let started = Instant::now();
        let state = match state {
            CellState::Failed(error) if error.exit() == Exit::Interrupted => {
                CellState::Failed(error)
            }
            CellState::Skipped(reason) => CellState::Skipped(reason),
            _ if self.stop.load(Ordering::SeqCst) => CellState::Skipped(FAIL_FAST.to_owned()),
            state => state,
        };
        let mut exit = match state {
            CellState::Skipped(reason) => {
                record.end(Outcome::Skipped, reason);
                Exit::Success
            }
            CellState::Failed(error) => record_error(error, &report, &mut record),
            CellState::InContainer(container) => {
                let exit = container.run_cell(&mut record, &report);
                // The time of this process already includes that of the container.
                record.seconds = 0.0;
                exit.unwrap_or_else(|error| record_error(error, &report, &mut record))
            }
            CellState::Ready(ready) => {
                let (cell, resolution, services) = *ready;
                report.info(describe(&cell, record.packages.len()));
                let values = TemplateValues {
                    args: self.options.args.clone(),
                    jobs: (host::cores() / concurrent_cells).max(1),
                    is_concurrent: concurrent_cells > 1,
                    ..TemplateValues::new(&cell)
                };
                // The assets are checked only now, because an earlier cell's steps may have changed
                // them.
                match values
                    .with_assets(&record.assets)
                    .and_then(TemplateValues::with_development_files)
                {
                    Ok(values) => {
                        let request = self.build_request(&plan.cell.id, awaited_cells);
                        self.run_steps(&values, &request, &resolution, services, &mut record)
                    }
                    Err(error) => record_error(error, &report, &mut record),
                }
            }
        };
        if plan.cell.allow_failure && matches!(exit, Exit::Failed | Exit::Setup) {
            exit = Exit::Success;
        }
        record.seconds += started.elapsed().as_secs_f64();
        record.notes.extend(report.notes());
        record.mask();
        let write = || {
            if plan.has_suite() || !record.results.is_empty() {
                let xml = junit::render(std::iter::once(&record), &[]);
                files::write(&plan.dir.junit_file(), xml.collect::<Result<String>>()?)?;
            }
            History::update(&plan.dir, &record)?;
            record.write(&plan.dir)
        };
        if directory_lock.is_held()
            && let Err(error) = write()
        {
            report.emit(Event::Error(&error));
            exit = exit.max(Exit::Setup);
        }
        self.stop.fetch_or(
            self.options.fail_fast && exit != Exit::Success,
            Ordering::SeqCst,
        );
        FinishedCell { record, exit }
    }

    /// Adds a phase for each step that ran, and one for the wait before the first step.
    fn add_step_phases(&self, record: &mut Record) {
        let steps = record.steps.iter();
        let mut steps = steps
            .filter_map(|step| Some(self.clock.phase(&step.name, step.started?, step.seconds)))
            .peekable();
        if let Some((ready, first)) = record.phases.last().map(Phase::end).zip(steps.peek()) {
            record
                .phases
                .push(Phase::between(WAITING, ready, first.start));
        }
        record.phases.extend(steps);
    }

    /// Returns the options for the tests of the cell `id`.
    fn build_request(&self, id: &CellId, awaited_cells: &[CellId]) -> Request {
        let Options { suites, rerun, .. } = self.options;
        let request = match rerun.iter().find(|previous| previous.id == *id) {
            Some(previous) => suites.for_failures_of(previous),
            None => suites.clone(),
        };
        Request {
            awaited_cells: awaited_cells.to_vec(),
            ..request
        }
    }

    /// Runs the steps, and fills in the record with their results and the cell's outcome.
    fn run_steps(
        &self,
        values: &TemplateValues<'_>,
        request: &Request,
        resolution: &Resolution,
        services: Services,
        record: &mut Record,
    ) -> Exit {
        if !values.cell.plan.settings.env.contains_key(HASH_SEED) {
            record.hash_seed = request.hash_seed.or(Some(values.choose_hash_seed()));
        }
        let mut services = Some(services);
        let mut run = || {
            let services = services
                .take()
                .map_or_else(|| Services::install(values, LOGS), Ok)?;
            steps::run(values, services, request, &values.cell.report, LOGS)
        };
        let steps = match values.cell.plan.has_environment() {
            true => {
                environment::run_and_repair_shared_files(values.cell, resolution, run).flatten()
            }
            false => run(),
        };
        record.steps = match steps {
            Ok(steps) => steps,
            Err(error) => return record_error(error, &values.cell.report, record),
        };
        self.add_step_phases(record);
        record.results = record
            .steps
            .iter_mut()
            .flat_map(|step| std::mem::take(&mut step.results))
            .collect();
        record.tests = TestCounts::of(&record.results);
        for reason in record.steps.iter().flat_map(|step| &step.evidence.partial) {
            if !record.partial.contains(reason) {
                record.partial.push(reason.clone());
            }
        }
        if !record.partial.is_empty() {
            let message = format!("this run is partial: {}", record.partial.join("; "));
            values.cell.report.note(Note::new("partial", message));
        }
        let after = match values.cell.plan.has_environment() {
            true => venv::versions(&values.env()),
            false => Default::default(),
        };
        for (name, change) in compare::changes(&record.packages, &after) {
            let message = match change {
                Change::Replaced(was, now) => format!("a step changed {name} from {was} to {now}"),
                Change::Removed(was) => format!("a step removed {name} {was}"),
                Change::Added(now) => format!("a step installed {name} {now}"),
            };
            values.cell.report.note(Note::new("changed-pin", message));
        }
        record.set_observed_versions();
        if values.cell.plan.is_job() {
            record.set_observed_interpreter();
        }
        let is_strict = values.cell.plan.settings.deps.strict_floors;
        match classify_outcome(&record.steps, if is_strict { &record.floors } else { &[] }) {
            CellOutcome::Interrupted => Exit::Interrupted,
            CellOutcome::Failed(reason, exit) => {
                record.end(Outcome::Failed, reason);
                exit
            }
            CellOutcome::Skipped(reason) => {
                record.end(Outcome::Skipped, reason);
                Exit::Success
            }
            CellOutcome::Passed => {
                record.outcome = Outcome::Passed;
                Exit::Success
            }
        }
    }
}

/// Records and reports an error that kept a cell from running, unless it is an interruption.
/// Returns the error's exit status.
fn record_error(error: Error, report: &Reporter, record: &mut Record) -> Exit {
    if error.exit() != Exit::Interrupted {
        record.end(Outcome::Error, error.message());
        report.emit(Event::Error(&report.with_log_hint(error.clone())));
    }
    error.exit()
}
