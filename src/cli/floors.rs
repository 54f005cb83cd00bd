//! `envgrid floors`, which checks the declared floors or searches for the lowest versions that
//! pass.

use serde::Serialize;

use super::{App, Cells};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::text;
use crate::cell::environment::ImportCheck;
use crate::cell::load;
use crate::deps::resolution::Floor;
use crate::deps::rewrite::{Refusal, Rewrite};
use crate::manifest::matrix::CellId;
use crate::ops::search::bounds::Bounds;
use crate::ops::search::floors::{self, FoundFloor, OtherPackage};
use crate::plan::Plan;
use crate::project_lock;
use crate::report::table;
use crate::{record, resolve};

/// Compare the declared lower bounds (floors) with the tested versions, or search for the lowest
/// versions that pass
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid floors --find --write")]
pub struct Floors {
    #[command(flatten)]
    cells: Cells,
    /// Exit with 1 if a floor is missing, or was raised for a reason other than `no-release` or
    /// `forced`
    #[arg(long, conflicts_with = "find")]
    strict: bool,
    /// Run the steps to find the lowest versions that pass
    #[arg(long, conflicts_with = "locked")]
    find: bool,
    /// Also try versions below the declared floors
    #[arg(long, requires = "find")]
    lower: bool,
    /// Write the floors that were found to the files that declare the requirements
    #[arg(long, requires = "find")]
    write: bool,
}

#[derive(Serialize)]
struct Row<'a, T> {
    id: &'a CellId,
    floors: &'a [T],
    #[serde(skip_serializing_if = "Option::is_none")]
    others: Option<&'a [OtherPackage]>,
}

impl Floors {
    pub fn run(mut self, app: &App) -> Result<Exit> {
        self.cells.selection.push("requires=minimal".to_owned());
        let mut plans = if self.find {
            app.host_plans(&self.cells)?
        } else {
            app.plans_with_requirements(&self.cells)?
        };
        plans
            .iter_mut()
            .try_for_each(|plan| app.observe_job(plan))?;
        if self.find {
            self.search(&plans, app)
        } else {
            self.compare(&plans, app)
        }
    }

    fn compare(&self, plans: &[Plan], app: &App) -> Result<Exit> {
        let (cells, exit) = app.for_each_cell(plans, |plan, report| {
            let cell = load::for_resolving(&app.context, plan, report)?;
            let resolution = resolve::resolve(&cell, ImportCheck::new(&cell))?;
            let records = record::read::all(&plan.dir.join(record::FILE_NAME)).unwrap_or_default();
            let floors = match records.first() {
                Some(record) => record.apply_observed_floors(resolution),
                None => resolution.floors,
            };
            Ok((&plan.cell.id, floors))
        });
        let rows: Vec<_> = cells
            .iter()
            .map(|(id, floors)| Row {
                id,
                floors,
                others: None,
            })
            .collect();
        let columns = |floor: &Floor| {
            let why = floor
                .reason
                .iter()
                .map(ToString::to_string)
                .chain(floor.detail.clone());
            [common_columns(floor), vec![text::join(why, ": ")]].concat()
        };
        app.show(&rows, || render(&rows, &["why"], columns))?;
        let untested = rows
            .iter()
            .flat_map(|row| row.floors)
            .filter(|floor| floor.is_untested())
            .count();
        if self.strict && untested > 0 {
            let error = Error::new(
                Exit::Failed,
                format!(
                    "{} not tested as declared (--strict)",
                    text::count(untested, "floor")
                ),
            );
            return Ok(exit.max(app.report_error(&app.context.report, &error)));
        }
        Ok(exit)
    }

    /// Searches for the floors of one cell at a time. As in a run, the steps of different cells may
    /// not be able to share the checkout.
    fn search(&self, plans: &[Plan], app: &App) -> Result<Exit> {
        let (mut cells, mut exit) = (Vec::new(), Exit::Success);
        for plan in plans {
            let (found, cell_exit) =
                app.for_each_cell(std::slice::from_ref(plan), |plan, report| {
                    floors::find(&load::for_running(&app.context, plan, report)?, self.lower)
                });
            cells.extend(found);
            exit = exit.max(cell_exit);
        }
        let rows: Vec<_> = cells
            .iter()
            .map(|cell| Row {
                id: cell.id,
                floors: &cell.floors,
                others: Some(&cell.others),
            })
            .collect();
        let columns = |found: &FoundFloor| {
            let why = found.why();
            [
                common_columns(&found.floor),
                vec![found.found.to_string(), why.unwrap_or_default()],
            ]
            .concat()
        };
        app.show(&rows, || render(&rows, &["found", "why"], columns))?;
        if exit != Exit::Success {
            if self.write {
                app.context
                    .report
                    .info("nothing was written, since the search did not succeed in every cell");
            }
            return Ok(exit);
        }
        let report = &app.context.report;
        let bounds = Bounds::combine(&cells, report);
        bounds.offer_floors(report);
        let exit = if self.write {
            write(&Rewrite::new(&bounds.changes()), &plans[0], app)?
        } else {
            bounds.check(report)
        };
        let of_tools = bounds.tool_errors();
        Ok(of_tools
            .iter()
            .map(|error| app.report_error(report, error))
            .fold(exit, Exit::max))
    }
}

/// Writes the changes that can be made safely, and tells the user about those and about the others.
pub(super) fn write(rewrite: &Rewrite, plan: &Plan, app: &App) -> Result<Exit> {
    rewrite.write()?;
    for edit in &rewrite.edits {
        app.terminal.print(&match edit.before.as_str() {
            "" => format!("{}: added {}", edit.origin, edit.after),
            before => format!("{}: {before} -> {}", edit.origin, edit.after),
        });
    }
    if let Some(lock) = project_lock::locate(plan)
        .ok()
        .filter(|_| !rewrite.edits.is_empty())
    {
        let message = format!("{} records your requirements, so update it too", lock.name);
        app.context.report.info(message);
    }
    let report = |Refusal { error, line, .. }: &Refusal| {
        let error = error.clone().hint(format!("write `{line}` there yourself"));
        app.report_error(&app.context.report, &error)
    };
    Ok(rewrite
        .refusals
        .iter()
        .map(report)
        .fold(Exit::Success, Exit::max))
}

fn common_columns(floor: &Floor) -> Vec<String> {
    let declared = floor
        .declared
        .as_ref()
        .map_or("-".to_owned(), ToString::to_string);
    vec![
        format!("  {}", floor.name),
        declared,
        floor.tested.to_string(),
    ]
}

/// Renders a table for each cell. `extra_headers` names the columns after the common ones.
fn render<T>(
    rows: &[Row<'_, T>],
    extra_headers: &[&str],
    columns: impl Fn(&T) -> Vec<String>,
) -> String {
    let table = |row: &Row<'_, T>| {
        let header = [row.id.as_str(), "declared", "tested"]
            .iter()
            .chain(extra_headers)
            .map(ToString::to_string)
            .collect();
        table::render(
            &std::iter::once(header)
                .chain(row.floors.iter().map(&columns))
                .collect::<Vec<_>>(),
        )
    };
    text::join(rows.iter().map(table), "\n\n")
}
