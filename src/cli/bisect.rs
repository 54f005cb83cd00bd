//! `envgrid bisect`, which finds the upgrade that broke a cell.

use super::app::single_plan;
use super::{App, Cells};
use crate::base::diagnostic::{Exit, Result};
use crate::base::event::Event;
use crate::base::text;
use crate::cell::inputs::CellInputs;
use crate::cell::load;
use crate::ops::endpoint::{self, Endpoint};
use crate::ops::search::bisect::{self, Culprit, Findings};
use crate::record::invocation::Invocation;
use crate::run::suite::Request;
use crate::run::{Options, job, preflight};

/// Find the dependency upgrade that broke a cell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid bisect py3.12-latest --good 2025-06-02")]
pub struct Bisect {
    #[command(flatten)]
    cells: Cells,
    /// A record in which the cell passed, a date at which it passes, or a cell whose versions pass.
    /// `locked` stands for the versions in the project's lock
    #[arg(long, value_name = "RECORD|DATE|CELL")]
    good: String,
    /// A record in which the cell failed, a date at which it fails, or a cell whose versions fail
    /// [default: the cell's snapshot]
    #[arg(long, value_name = "RECORD|DATE|CELL")]
    bad: Option<String>,
    /// Run only this step. Repeat the option to run several steps
    #[arg(long = "step", value_name = "NAME")]
    steps: Vec<String>,
    /// Run only the steps up to the tests, without lint and reports
    #[arg(long)]
    tests_only: bool,
    /// Assume that this machine has this capability
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    with: Vec<String>,
    /// Assume that this machine does not have this capability
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<String>,
    /// The arguments that replace `{{ args }}` in the steps
    #[arg(last = true, value_name = "ARGS")]
    args: Vec<String>,
}

impl Bisect {
    pub fn run(self, app: &App) -> Result<Exit> {
        let context = &app.context;
        let good = Endpoint::parse(&self.good, context, || app.manifest_with(&self.good, &[]))?;
        let bad = self
            .bad
            .map(|bad| Endpoint::parse(&bad, context, || app.manifest_with(&bad, &[])))
            .transpose()?;
        // A good record is of the cell to search in, but a good cell is another one.
        let own_record = matches!(good, Endpoint::Records(_)).then_some(&good);
        let mut plans = app.host_plans(&self.cells.or_cell_of(bad.iter().chain(own_record)))?;
        endpoint::narrow(&mut plans, &good);
        let mut plan = single_plan(plans)?;
        let options = Options {
            args: self.args,
            invocation: Invocation {
                tests_only: self.tests_only,
                ..Invocation::default()
            },
            suites: Request {
                with: self.with,
                without: self.without,
                ..Request::default()
            },
            ..Options::default()
        };
        let plans = std::slice::from_mut(&mut plan);
        preflight::select_steps(plans, &self.steps, &options, &context.host)?;
        preflight::check_suites(plans, &options.suites, &context.host)?;
        if plan.is_job() {
            job::observe(context, &plan)?.apply_to(&mut plan, false, context)?;
        }
        let good = good.resolution(&plan, context)?;
        let bad = bad
            .unwrap_or(Endpoint::Date(plan.snapshot))
            .resolution(&plan, context)?;

        let report = app.context.report.for_cell(plan.cell.id.as_str());
        let cell = load::for_running(&app.context, &plan, report.clone())?;
        let findings = bisect::bisect(&cell, &good, &bad, options);
        report.emit(Event::Idle);
        let findings = findings?;
        if let Some(reason) = &findings.reason {
            app.terminal.print(reason);
        }
        app.show(&findings, || {
            app.terminal.for_stdout(&render(&findings, &cell))
        })?;
        Ok(if findings.culprits.is_empty() {
            Exit::Failed
        } else {
            Exit::Success
        })
    }
}

fn render(findings: &Findings, cell: &CellInputs<'_>) -> String {
    let machine = format!(
        "{} on {} {}",
        cell.python.describe(),
        cell.target.platform,
        cell.target.arch
    );
    let describe = |culprit: &Culprit| {
        let Culprit {
            name,
            good,
            bad,
            latest,
            with,
            failure,
            ..
        } = culprit;
        let others = findings
            .culprits
            .iter()
            .filter(|other| with.contains(&other.name));
        let together: String = others
            .map(|other| format!(", together with {} {},", other.name, other.bad))
            .collect();
        let upper_bound = if bad < latest {
            format!("    (or {name}<{bad}, since {latest} fails too)")
        } else {
            String::new()
        };
        format!(
            "{name} {bad}{together} is to blame; {good} is the last good release.\n  \
             Add to your requirements:  {name}!={bad}{upper_bound}\n  \
             For a report upstream:\n    \
             With {machine}, upgrading {name} from {good} to {bad}{together} breaks our tests:\n    {failure}\n\n"
        )
    };
    let runs = format!("The search took {}.", text::count(findings.runs, "run"));
    findings.culprits.iter().map(describe).collect::<String>() + &runs
}
