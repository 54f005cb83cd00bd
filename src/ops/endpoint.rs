//! Reads the two sides that `diff` and `bisect` compare. Each side is a record, a date or a cell.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use crate::base::diagnostic::{Error, Result};
use crate::base::text;
use crate::base::time::AsOf;
use crate::cache::context::Context;
use crate::cell::checkout::revision::Revision;
use crate::cell::environment::ImportCheck;
use crate::cell::inputs::CellInputs;
use crate::cell::load;
use crate::deps::resolution::Resolution;
use crate::manifest::Manifest;
use crate::manifest::matrix::{self, Cell, CellId, Requires};
use crate::plan::{Plan, Planner};
use crate::record::diff::Diff;
use crate::record::{Outcome, Record, read};
use crate::report::merge;
use crate::resolve;
use crate::resolve::solver::Solver;
use crate::run::job;

/// One side of a comparison.
pub enum Endpoint {
    /// The records from a file, a directory or a zip archive.
    Records(Vec<Record>),
    /// The date at which the cell is resolved.
    Date(Timestamp),
    /// The id of a cell of the manifest.
    Cell(CellId),
    /// A matrix value, such as `locked`. It stands for the selected cell with that value instead of
    /// its own.
    Value(String),
}

impl Endpoint {
    /// Reads the records at the path `text`. If there is no such path, `text` is a date, or else a
    /// cell or a value of the manifest, which is read only in that case.
    pub fn parse(
        text: &str,
        context: &Context,
        manifest: impl FnOnce() -> Result<Arc<Manifest>>,
    ) -> Result<Self> {
        let path = Path::new(text);
        let records = path.exists().then(|| read::all(path));
        let unreadable = match (records, text.parse::<AsOf>()) {
            (Some(Ok(records)), _) => return Ok(Self::Records(records)),
            (Some(Err(error)), _) => Some(error),
            (None, Ok(as_of)) => return Ok(Self::Date(as_of.snapshot(context.host.now))),
            (None, Err(_)) => None,
        };
        let manifest = manifest();
        let cells = manifest
            .as_ref()
            .map_or(&[][..], |manifest| &manifest.cells);
        let has_value = |cell: &Cell| cell.values.values().any(|value| value.to_string() == text);
        if let Some(cell) = cells.iter().find(|cell| cell.id.as_str() == text) {
            Ok(Self::Cell(cell.id.clone()))
        } else if cells.iter().any(has_value) || text.parse::<Requires>().is_ok() {
            manifest.map(|_| Self::Value(text.to_owned()))
        } else {
            Err(unreadable.unwrap_or_else(|| {
                Error::usage(format!(
                    "`{text}` is neither a record nor a date, nor a cell"
                ))
                .suggest(text, cells.iter().map(|cell| cell.id.as_str()))
                .hint("write a date like 2025-06-30")
            }))
        }
    }

    /// Returns the cell that the endpoint stands for beside `selected`, if it stands for one.
    pub fn cell(&self, selected: &Plan) -> Result<Option<Cell>> {
        let mut cells = selected.manifest.cells.iter();
        let value = match self {
            Self::Records(_) | Self::Date(_) => return Ok(None),
            Self::Cell(id) => return Ok(cells.find(|cell| cell.id == *id).cloned()),
            Self::Value(value) => value,
        };
        // The manifest's own use of the value comes first, under whichever key it has it.
        let own = &selected.cell;
        let has_only_that_change = |cell: &&Cell| {
            let mut keys = cell
                .values
                .iter()
                .filter(|(_, other)| other.to_string() == *value);
            keys.any(|(key, _)| matrix::differ_only_in(key, &cell.values, &own.values))
        };
        if let Some(sibling) = cells.find(has_only_that_change) {
            return Ok(Some(sibling.clone()));
        }
        let requires = value.parse().map_err(|_| {
            Error::usage(format!(
                "no cell differs from {} only by having `{value}`",
                own.id
            ))
            .hint("name the other cell by its id")
        })?;
        Ok(Some(Cell {
            requires,
            ..own.clone()
        }))
    }

    /// Returns the plan of the endpoint's cell, with the options that `selected` was planned with.
    fn plan(&self, selected: &Plan, context: &Context) -> Result<Option<Plan>> {
        let Some(cell) = self.cell(selected)? else {
            return Ok(None);
        };
        let as_of = selected.has_as_of.then_some(AsOf::At(selected.snapshot));
        let plan =
            Planner::new(&selected.manifest, &context.host, as_of).plan(&cell, selected.moved)?;
        Ok(Some(Plan {
            locked: selected.locked,
            ..plan
        }))
    }

    /// Returns the cell's id, if the endpoint is a cell, or if all its records belong to one cell.
    pub fn id(&self) -> Option<&CellId> {
        let records = match self {
            Self::Records(records) => records,
            Self::Cell(id) => return Some(id),
            Self::Date(_) | Self::Value(_) => return None,
        };
        records
            .first()
            .map(|first| &first.id)
            .filter(|id| records.iter().all(|record| record.id == **id))
    }

    /// Returns the record of the plan's cell. Without records, only the packages are filled in.
    pub fn record(&self, plan: &Plan, context: &Context) -> Result<Record> {
        match self {
            Self::Records(records) => record_of_cell(records, &plan.cell.id),
            _ => Ok(Record {
                lock: match self.plan(plan, context)? {
                    Some(own) => resolve_cell(&own, context)?.lock,
                    None => self.resolution(plan, context)?.lock,
                },
                ..Record::begin(plan, &context.host, &Revision::default())
            }),
        }
    }

    /// Resolves the cell at the date, or with the versions from the record. Another cell is resolved
    /// for the plan's interpreter and platform, so that its files can be installed there.
    ///
    /// A record may come from anywhere, so only its versions are used. The files come from the
    /// cell's own indexes.
    pub fn resolution(&self, plan: &Plan, context: &Context) -> Result<Resolution> {
        let (record, snapshot) = match self {
            Self::Records(records) => {
                let record = record_of_cell(records, &plan.cell.id)?;
                let snapshot = record.snapshot;
                (Some(record), snapshot)
            }
            Self::Date(date) => (None, *date),
            Self::Cell(_) | Self::Value(_) => {
                let mut other = self.plan(plan, context)?.unwrap_or_else(|| plan.clone());
                other.cell.python = Some(plan.python());
                other.cell.platform = plan.cell.platform;
                other.cell.arch = plan.cell.arch.clone();
                return resolve_cell(&other, context);
            }
        };
        let plan = Plan {
            snapshot,
            ..plan.clone()
        };
        let cell = load::for_resolving(
            context,
            &plan,
            context.report.for_cell(plan.cell.id.as_str()),
        )?;
        if plan.is_job() && plan.cell.copy_of.is_none() {
            return resolve_job(&cell, record.as_ref());
        }
        let Some(record) = record else {
            return resolve::resolve_without_lock(&cell, None, ImportCheck::new(&cell));
        };
        if record.interpreter.is_none()
            || (record.lock.packages.is_empty() && record.outcome == Outcome::Error)
        {
            return Err(Error::usage(format!(
                "the record of {} has no versions: that cell was never resolved",
                record.id
            )));
        }
        let solver = Solver::new(&cell, None);
        let problem = solver
            .problem_for(None)
            .with_exact(record.lock.versions())
            .without_cutoff();
        let solved = solver.solve(problem).map_err(|failure| {
            solver
                .explain(failure, None)
                .context("the record's versions do not meet the current requirements")
        })?;
        Ok(Resolution {
            lock: solved.lock,
            ..record.resolution()
        })
    }
}

/// Returns the resolution with the versions that a job's tests had in `record`, or else have at the
/// cell's snapshot.
fn resolve_job(cell: &CellInputs<'_>, record: Option<&Record>) -> Result<Resolution> {
    let mut plan = cell.plan.clone();
    let observed = job::observe(cell.context, &plan)?;
    observed.apply_to(&mut plan, false, cell.context)?;
    let versions = record.map_or(observed.versions, Record::list_tested_versions);
    job::resolve_versions(
        &load::for_resolving(cell.context, &plan, cell.report.clone())?,
        versions,
    )
}

fn resolve_cell(plan: &Plan, context: &Context) -> Result<Resolution> {
    let report = context.report.for_cell(plan.cell.id.as_str());
    let cell = load::for_resolving(context, plan, report)?;
    resolve::resolve(&cell, ImportCheck::new(&cell))
}

/// Narrows `plans` to the cell that is compared with `good`, if that is a cell or a value. It is the
/// latest cell, among those that differ from the good one only in `requires`.
pub fn narrow(plans: &mut Vec<Plan>, good: &Endpoint) {
    let is_counterpart = |plan: &Plan| {
        plan.cell.requires == Requires::Latest
            && matches!(good.cell(plan), Ok(Some(other))
                if (&other.id, other.requires) != (&plan.cell.id, plan.cell.requires)
                    && (matches!(good, Endpoint::Value(_))
                        || matrix::differ_only_in("requires", &other.values, &plan.cell.values)))
    };
    if plans.iter().any(is_counterpart) {
        plans.retain(is_counterpart);
    }
}

/// Returns the record of the cell `id`, with its shards combined. If there is only one record, its
/// id does not matter.
fn record_of_cell(records: &[Record], id: &CellId) -> Result<Record> {
    if let [only] = records {
        return Ok(only.clone());
    }
    merge::rows(records.iter().filter(|record| record.id == *id).cloned())
        .pop()
        .map(|row| row.record)
        .ok_or_else(|| {
            Error::usage(format!("there is no record of the cell {id}")).hint(format!(
                "there are records of these cells: {}",
                text::join(records.iter().map(|record| &record.id), ", ")
            ))
        })
}

/// Compares the records of two endpoints.
///
/// `plan` is called only if the cell has to be known. That is the case for a date or a cell, and for an
/// endpoint that holds several records.
pub fn diff(
    a: &Endpoint,
    b: &Endpoint,
    context: &Context,
    plan: impl FnOnce() -> Result<Plan>,
) -> Result<Diff> {
    if let (Endpoint::Records(a), Endpoint::Records(b)) = (a, b)
        && let ([a], [b]) = (a.as_slice(), b.as_slice())
    {
        return Ok(Diff::between(a, b));
    }
    let plan = plan()?;
    let mut first = a.record(&plan, context)?;
    let mut second = b.record(&plan, context)?;
    if matches!((a, b), (Endpoint::Records(_), Endpoint::Records(_))) {
        return Ok(Diff::between(&first, &second));
    }
    // A date or a cell gives only the versions of dependencies, so nothing else can be compared.
    first.packages.clear();
    second.packages.clear();
    Ok(Diff {
        packages: Diff::between(&first, &second).packages,
        ..Diff::default()
    })
}
