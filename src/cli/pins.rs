//! `envgrid pins`, which prints the versions that cells resolve to.

use std::collections::BTreeMap;

use serde::Serialize;

use super::app::single_plan;
use super::{App, Cells};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::{text, time};
use crate::cell::environment::ImportCheck;
use crate::cell::load;
use crate::manifest::matrix::CellId;
use crate::python::Name;
use crate::resolve;
use crate::resolve::export::{self, Format};

/// Print the package versions that cells resolve to, even for other platforms
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid pins python=3.12 requires=minimal")]
pub struct Pins {
    #[command(flatten)]
    cells: Cells,
    /// Print one cell's versions in a file format that pip can read
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a CellId,
    snapshot: jiff::Timestamp,
    packages: BTreeMap<Name, String>,
}

impl Pins {
    pub fn run(self, app: &App) -> Result<Exit> {
        let plans = app.plans_with_requirements(&self.cells)?;
        if let Some(format) = self.format {
            if app.json {
                return Err(Error::usage("--format and --json cannot be used together"));
            }
            let (files, exit) = app.for_each_cell(&[single_plan(plans)?], |plan, report| {
                let cell = load::for_resolving(&app.context, plan, report)?;
                export::render(
                    format,
                    &cell,
                    resolve::resolve(&cell, ImportCheck::new(&cell))?.lock,
                )
            });
            return app.show(&(), || files.concat()).map(|()| exit);
        }
        let (rows, exit) = app.for_each_cell(&plans, |plan, report| {
            let cell = load::for_resolving(&app.context, plan, report)?;
            Ok(Row {
                id: &plan.cell.id,
                snapshot: plan.snapshot,
                packages: resolve::versions_with_projects(&cell)?,
            })
        });
        let render = |row: &Row<'_>| {
            let lines: String = row
                .packages
                .iter()
                .map(|(name, version)| format!("{name}=={version}\n"))
                .collect();
            format!(
                "# {}, snapshot {}\n{lines}",
                row.id,
                time::show(row.snapshot)
            )
        };
        app.show(&rows, || text::join(rows.iter().map(render), "\n"))?;
        Ok(exit)
    }
}
