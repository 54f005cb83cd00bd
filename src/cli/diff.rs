//! `envgrid diff`, which compares two records, dates or cells.

use super::app::single_plan;
use super::{App, Cells};
use crate::base::diagnostic::{Exit, Result};
use crate::ops::endpoint::{self, Endpoint};
use crate::report::table;

/// Compare two records, two cells, or the versions that a cell resolves to at two dates
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid diff 2025-06-02 2025-06-09 py3.12-latest")]
pub struct ShowDiff {
    /// The record, date or cell to compare from
    a: String,
    /// The record, date or cell to compare to
    b: String,
    #[command(flatten)]
    cells: Cells,
}

impl ShowDiff {
    pub fn run(self, app: &App) -> Result<Exit> {
        let context = &app.context;
        let a = Endpoint::parse(&self.a, context, || app.manifest_with(&self.a, &[]))?;
        let b = Endpoint::parse(&self.b, context, || app.manifest_with(&self.b, &[]))?;
        let plan = || {
            let cells = self.cells.or_cell_of([&b, &a]);
            // Two cells are only resolved, so they may be for another host.
            let mut plans = match (&a, &b) {
                (Endpoint::Cell(_), Endpoint::Cell(_)) => app.plans(&cells)?,
                _ => app.host_plans(&cells)?,
            };
            endpoint::narrow(&mut plans, &a);
            endpoint::narrow(&mut plans, &b);
            single_plan(plans)
        };
        let diff = endpoint::diff(&a, &b, context, plan)?;
        let rows = diff.rows();
        if rows.is_empty() {
            app.context.report.info("nothing differs");
        }
        app.show(&diff, || app.terminal.for_stdout(&table::render(&rows)))?;
        Ok(Exit::Success)
    }
}
