//! `envgrid bounds`, which checks both ends of the declared ranges and proposes a patch.

use serde_json::json;

use super::{App, Cells, floors};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::host::Provider;
use crate::base::process::interrupt;
use crate::base::time::AsOf;
use crate::ci::pull_request;
use crate::manifest::matrix::Requires;
use crate::ops::bounds_check::{self, Findings};
use crate::ops::endpoint::Endpoint;
use crate::plan::Plan;
use crate::report::summary;
use crate::run::{Options, Runner};

/// Test the newest releases and the floors, and propose a patch for the bounds that are wrong
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid bounds --write")]
pub struct CheckBounds {
    #[command(flatten)]
    cells: Cells,
    /// A record or a date at which the latest cells passed [default: their last passing runs]
    #[arg(long, value_name = "RECORD|DATE")]
    good: Option<String>,
    /// Also make the changes in your files
    #[arg(long)]
    write: bool,
    /// Also open a pull request with the patch, or update the open one
    #[arg(long, value_name = "PROVIDER")]
    pull_request: Option<Provider>,
}

impl CheckBounds {
    pub fn run(mut self, app: &App) -> Result<Exit> {
        let context = &app.context;
        let good = self
            .good
            .as_deref()
            .map(|good| Endpoint::parse(good, context, || app.manifest()));
        let good = good.transpose()?;
        let (latest, minimal) = self.plans(app)?;
        let first = latest.iter().chain(&minimal).next();
        let first = first.ok_or_else(|| Error::usage("no latest or minimal cell is selected"))?;
        bounds_check::clear(first)?;

        let mut findings = Findings::default();
        if !latest.is_empty() {
            let options = Options::default();
            let result = Runner::new(context, &options, first.root()).run(&latest);
            interrupt::check()?;
            app.terminal.print(&summary::render(&result.records, &[]));
            result.exit_status()?;
            for (plan, record) in latest.iter().zip(&result.records) {
                if record.is_red() && plan.cell.requires == Requires::Latest {
                    findings.add_red_cell(plan, record, good.as_ref(), context)?;
                }
            }
        }
        for plan in &minimal {
            findings.add_minimal_cell(plan, context)?;
        }

        let proposal = findings.propose(first, context)?;
        let result = json!({
            "patch": proposal.patch,
            "account": proposal.account,
            "exclusions": findings.exclusions,
            "problems": findings.problems,
        });
        let Some(account) = &proposal.account else {
            context
                .report
                .info("all is well: the tests pass at both ends of the declared ranges");
            return app.show(&result, String::new).map(|()| Exit::Success);
        };
        let text = fs_err::read_to_string(context.host.cwd.join(account))?;
        app.show(&result, || text)?;
        let files = proposal.patch.iter().chain([account]);
        context
            .report
            .info(format!("wrote {}", crate::base::text::join(files, " and ")));
        if let Some(provider) = self.pull_request {
            pull_request::propose(&bounds_check::directory(first), provider, context)?;
        }
        if self.write {
            floors::write(&proposal.rewrite, first, app)?;
        }
        Ok(findings.exit.unwrap_or(Exit::Failed))
    }

    /// Returns the latest cells with those that they need, and the minimal cells.
    fn plans(&mut self, app: &App) -> Result<(Vec<Plan>, Vec<Plan>)> {
        // A release should be found before it reaches the snapshot of the other jobs.
        self.cells
            .as_of
            .get_or_insert(AsOf::At(app.context.host.now));
        self.cells.run_args = Some(Vec::new());
        let mut latest = app.host_plans(&self.cells)?;
        let mut minimal: Vec<Plan> = latest
            .extract_if(.., |plan| plan.cell.requires == Requires::Minimal)
            .collect();
        latest.retain(|plan| plan.cell.requires == Requires::Latest);
        if minimal.is_empty() {
            self.cells.run_args = None;
            self.cells.selection.push("requires=minimal".to_owned());
            match app.host_plans(&self.cells) {
                Ok(derived) => minimal = derived,
                Err(error) => app
                    .context
                    .report
                    .info(format!("the floors are not checked: {}", error.message())),
            }
        }
        Ok((latest, minimal))
    }
}
