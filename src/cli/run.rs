//! `envgrid run`, which prepares cells and runs their steps.

use std::path::PathBuf;

use super::container::ContainerOption;
use super::{App, Cells};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Exit, Result};
use crate::base::event::Note;
use crate::base::serde_text::parse;
use crate::base::{host, paths, process, time};
use crate::ci::job_summary;
use crate::import::init;
use crate::manifest::concurrency::Concurrency;
use crate::ops::watch;
use crate::plan::Plan;
use crate::record::invocation::{Invocation, Reuse};
use crate::record::results::Shard;
use crate::record::{Record, read};
use crate::report::{changes, merge, summary};
use crate::run::concurrency::estimate_saving;
use crate::run::suite::{self, Request};
use crate::run::{Options, Runner, preflight};

/// Prepare cells and run their steps
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("reuse").multiple(true))]
#[command(after_help = "Example:\n  envgrid run python=3.12 requires=minimal -- -k test_parse")]
pub struct Run {
    #[command(flatten)]
    cells: Cells,
    /// Run only this step. Repeat the option to run several steps
    #[arg(long = "step", value_name = "NAME")]
    steps: Vec<String>,
    /// Run only the steps up to the tests, without lint and reports
    #[arg(long)]
    tests_only: bool,
    /// Run the steps of this many cells at once, or of one on each core with `auto` [default: the
    /// manifest's `jobs`, or 1]
    #[arg(short, long, value_name = "N", value_parser = parse::<Concurrency>)]
    jobs: Option<Concurrency>,
    /// Do not start any more cells after one has failed
    #[arg(long)]
    fail_fast: bool,
    /// Print the time that each cell spent in each phase
    #[arg(long)]
    timings: bool,
    /// Split each suite into N parts, and run only part I
    #[arg(long, value_name = "I/N", value_parser = parse::<Shard>)]
    shard: Option<Shard>,
    /// Fail if a test in this record no longer exists, and use the record's times to balance shards
    #[arg(long, value_name = "RECORD")]
    baseline: Vec<PathBuf>,
    /// Run only the tests that this file lists, or all tests if the list is empty
    #[arg(long, value_name = "FILE")]
    only_from: Option<PathBuf>,
    /// Run only the cells and tests that failed in their last run
    #[arg(long, conflicts_with = "shard")]
    last_failed: bool,
    /// Run only the tests that a change can affect, and reuse the earlier results of the others
    #[arg(long, group = "reuse", conflicts_with = "last_failed")]
    affected: bool,
    /// Run the affected tests again whenever a file is saved, until Ctrl-C
    #[arg(long, group = "reuse", conflicts_with_all = ["last_failed", "json"])]
    watch: bool,
    /// Run all tests, record them for --affected, and report the results that it would have missed
    #[arg(long, conflicts_with = "last_failed")]
    audit: bool,
    /// With --affected, say why each test ran or did not
    #[arg(long, requires = "reuse")]
    explain: bool,
    /// Assume that this machine has this capability
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    with: Vec<String>,
    /// Assume that this machine does not have this capability
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<String>,
    #[command(flatten)]
    container: ContainerOption,
    /// The arguments that replace `{{ args }}` in the steps. In a CI job, pytest gets them
    #[arg(last = true, value_name = "ARGS")]
    args: Vec<String>,
}

impl Run {
    pub fn run(mut self, app: &App) -> Result<Exit> {
        self.cells.run_args = Some(self.args.clone());
        if !self.watch {
            return self.run_once(app);
        }
        let root = self.container.plans(app, &self.cells)?[0].root().to_owned();
        let Err(error) = watch::repeat_on_changes(&root, &app.context.report, || {
            match app.with_current_time() {
                Ok(app) => app.finish(self.run_once(&app)),
                Err(error) => app.report_error(&app.context.report, &error),
            };
        });
        Err(error)
    }

    fn run_once(&self, app: &App) -> Result<Exit> {
        let mut plans = self.container.plans(app, &self.cells)?;
        if app.context.host.is_own_container() {
            // The envgrid outside runs the cells that this one needs, each in its own place.
            plans.retain(|plan| self.cells.selection.contains(&plan.cell.id.to_string()));
        }
        let rerun = if self.last_failed {
            preflight::select_failed_cells(&mut plans)?
        } else {
            Vec::new()
        };
        let reuse = match (self.audit, self.affected || self.watch) {
            (true, _) => Some(Reuse::Audit),
            (_, true) => Some(Reuse::Affected),
            _ => None,
        };
        let invocation = Invocation {
            reuse,
            explain: self.explain,
            steps: self.steps.clone(),
            tests_only: self.tests_only,
            baseline: self.baseline.iter().map(|path| paths::text(path)).collect(),
            only_from: self.only_from.as_deref().map(paths::text),
            last_failed: self.last_failed,
            ..Invocation::default()
        };
        let suites = Request {
            reuse,
            explains: self.explain,
            shard: self.shard,
            baseline: self
                .baseline
                .iter()
                .map(|path| read::all(path))
                .collect::<Result<Vec<_>>>()?
                .concat(),
            only: self
                .only_from
                .as_deref()
                .map(|path| suite::read_list(path, &paths::text(path)))
                .transpose()?,
            with: self.with.clone(),
            without: self.without.clone(),
            ..Request::default()
        };
        let concurrency = self.jobs.or(plans[0].manifest.jobs);
        let options = Options {
            args: self.args.clone(),
            jobs: concurrency.map_or(1, Concurrency::get_count),
            fail_fast: self.fail_fast,
            suites,
            rerun,
            invocation,
        };
        preflight::select_steps(&mut plans, &self.steps, &options, &app.context.host)?;
        preflight::check_suites(&plans, &options.suites, &app.context.host)?;
        app.terminal
            .set_parallel(options.jobs > 1 && plans.len() > 1);
        let result = Runner::new(&app.context, &options, plans[0].root()).run(&plans);
        let records = &result.records;

        if app.context.host.is_own_container() {
            // The envgrid outside shows the results.
            return Ok(result.exit);
        }
        if self.watch && result.exit == Exit::Interrupted {
            return Ok(result.exit);
        }
        self.print_summary(app, &plans, records);
        if concurrency.is_none()
            && let Some(seconds) =
                estimate_saving(records, process::get_children_time(), host::cores())
        {
            let saving = time::show_seconds(seconds);
            (app.context.report).info(format!(
                "`-j auto` runs cells at once, and would save about {saving}"
            ));
        }
        app.show(&records, String::new)?;
        result.exit_status()
    }

    fn print_summary(&self, app: &App, plans: &[Plan], records: &[Record]) {
        if self.timings {
            app.terminal.print(&summary::timings(records));
        }
        for (plan, record) in plans.iter().zip(records) {
            if let Some(text) = changes::since_last_green(plan, record, &app.context.host.cwd) {
                app.terminal.print(&text);
            }
        }
        let declared_records = plans.iter().zip(records);
        let declared_records = declared_records
            .filter(|(plan, _)| plan.settings.run_as.is_none())
            .map(|(_, record)| record);
        for mut hint in init::describe_missing_modules(plans[0].root(), declared_records) {
            if plans[0].manifest.made_from.is_some() {
                hint += &format!(
                    ", in the manifest that `{}` writes",
                    CommandLine::new("init")
                );
            }
            app.context.report.note(Note::new("missing-module", hint));
        }
        if app.terminal.provider().is_some() {
            let rows = merge::rows(records.iter().cloned());
            app.terminal.print(&summary::render_rows(&rows, &[]));
            for (plan, record) in plans.iter().zip(records) {
                job_summary::annotate(&app.terminal, &app.context, plan, record);
            }
            job_summary::summarize(&app.terminal, &app.context, &rows, &[]);
        } else {
            let earlier = changes::other_green_cells(&plans[0], records);
            app.terminal.print(&summary::render(records, &earlier));
        }
    }
}
