//! `envgrid lock`, which writes and checks the cells' locks.

use serde::Serialize;

use super::{App, Cells};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::cell::load;
use crate::manifest::matrix::CellId;
use crate::resolve::lockfile::{self, Status};

/// Write each cell's versions and hashes to a pylock.toml file, even for other platforms
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid lock requires=minimal")]
#[command(mut_arg("here", |arg| arg.hide(true)), mut_arg("locked", |arg| arg.hide(true)))]
pub struct LockCells {
    #[command(flatten)]
    cells: Cells,
    /// Do not write any lock, and fail if one is missing or stale
    #[arg(long)]
    check: bool,
    /// Resolve again, and ignore the versions that are already locked
    #[arg(long, conflicts_with_all = ["check", "locked"])]
    upgrade: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    id: &'a CellId,
    path: String,
    status: Status,
}

impl LockCells {
    pub fn run(self, app: &App) -> Result<Exit> {
        if self.cells.here {
            return Err(Error::usage(
                "cannot lock with --here, because a lock is for its cell's own platform",
            )
            .hint("leave out --here: any host can lock any cell"));
        }
        let plans = app.plans_with_requirements(&self.cells)?;
        let (rows, exit) = app.for_each_cell(&plans, |plan, report| {
            if plan.cell.platform.is_none() {
                return Err(
                    Error::setup("cannot lock a cell whose `os` is an unknown label")
                        .hint("set the cell's `platform`"),
                );
            }
            let cell = load::for_resolving(&app.context, plan, report)?;
            if let Some((path, status)) = lockfile::check_project_lock(&cell)? {
                let id = &plan.cell.id;
                return Ok(Row { id, path, status });
            }
            let status = if self.check || plan.locked {
                lockfile::check(&cell)?
            } else {
                lockfile::write(&cell, self.upgrade)?
            };
            Ok(Row {
                id: &plan.cell.id,
                path: lockfile::name(plan),
                status,
            })
        });
        app.show(&rows, String::new)?;
        let failed = rows
            .iter()
            .any(|row| matches!(row.status, Status::Missing | Status::Stale));
        Ok(exit.max(if failed { Exit::Failed } else { Exit::Success }))
    }
}
