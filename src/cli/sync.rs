//! `envgrid sync`, which prepares cells without running their steps.

use serde_json::json;

use super::{App, Cells};
use crate::base::diagnostic::{Exit, Result};
use crate::base::paths;
use crate::python::venv;
use crate::run;

/// Prepare cells without running their steps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid sync requires=latest")]
pub struct SyncCells {
    #[command(flatten)]
    cells: Cells,
}

impl SyncCells {
    pub fn run(self, app: &App) -> Result<Exit> {
        let plans = app.host_plans(&self.cells)?;
        let (rows, exit) = app.for_each_cell(&plans, |plan, report| {
            let (cell, env) = run::sync(&app.context, plan)?;
            let packages = venv::versions(&env);
            report.info(format!("ready: {}", run::describe(&cell, packages.len())));
            Ok(json!({ "id": plan.cell.id, "env": paths::text(&env), "packages": packages }))
        });
        app.show(&rows, String::new)?;
        Ok(exit)
    }
}
