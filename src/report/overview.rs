//! Combines the records of many runs or jobs into the report that `envgrid report` shows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::merge::{self, Row};
use super::{html, junit, markdown, summary};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::{Note, Reporter};
use crate::base::host::Host;
use crate::base::{secret, text};
use crate::manifest::Manifest;
use crate::manifest::matrix::CellId;
use crate::manifest::step::On;
use crate::plan::{Planner, STATE_DIRECTORY};
use crate::record::{Outcome, Record, read};

/// The merged records of many runs or jobs.
pub struct Overview {
    pub rows: Vec<Row>,
    /// The cells that have no record, or whose records cover only a part of them.
    pub missing: Vec<String>,
    /// Whether a missing record is a failure.
    must_be_complete: bool,
}

/// Returns the directory that holds this checkout's records. It is an error if there is no such
/// directory, unless `must_be_complete` is set, because the report then lists the missing cells.
pub fn checkout_records(manifest: &Manifest, must_be_complete: bool) -> Result<Vec<PathBuf>> {
    match manifest.root.join(STATE_DIRECTORY) {
        directory if directory.exists() => Ok(vec![directory]),
        _ if must_be_complete => Ok(Vec::new()),
        _ => Err(
            Error::usage("this checkout has no record yet").hint(format!(
                "run `{}` first, or give the paths of the records to show",
                CommandLine::new("run")
            )),
        ),
    }
}

impl Overview {
    /// Reads the records at `paths`. If `complete_for` is given, each cell of that manifest must
    /// have a record.
    pub fn read(
        paths: &[PathBuf],
        complete_for: Option<&Arc<Manifest>>,
        host: &Host,
        report: &Reporter,
    ) -> Result<Self> {
        let records = paths
            .iter()
            .map(|path| read::all(path))
            .collect::<Result<Vec<_>>>()?;
        let mut rows = merge::rows(records.into_iter().flatten());
        let mut missing = Vec::new();
        let mut expected = IndexMap::new();
        if let Some(manifest) = complete_for {
            expected = expected_steps(manifest, host);
            let order: IndexSet<_> = manifest.cells.iter().map(|cell| &cell.id).collect();
            rows.sort_by_key(|row| order.get_index_of(&row.record.id).unwrap_or(usize::MAX));
            let have_run: IndexSet<_> = rows
                .iter()
                .filter(|row| has_run(row))
                .map(|row| &row.record.id)
                .collect();
            let absent = expected.keys().filter(|id| !have_run.contains(*id));
            missing.extend(absent.map(ToString::to_string));
        }
        for row in rows.iter().filter(|row| has_run(row)) {
            let mut gaps = row.gaps();
            if let Some(steps) = expected.get(&row.record.id).filter(|_| gaps.is_empty()) {
                gaps.extend(missing_steps(row, steps));
            }
            if !gaps.is_empty() {
                missing.push(format!("{} ({})", row.record.id, gaps.join("; ")));
            }
            if row.replaced > 0 {
                let message = format!(
                    "only one of its runs counts; left out: {}",
                    text::count(row.replaced, "record")
                );
                report
                    .for_cell(row.record.id.as_str())
                    .note(Note::new("rerun", message));
            }
        }
        Ok(Self {
            rows,
            missing,
            must_be_complete: complete_for.is_some(),
        })
    }

    /// Lists each cell that has reused a result as missing.
    pub fn refuse_reused_results(&mut self) {
        for record in self.rows.iter().map(|row| &row.record) {
            if record.tests.reused > 0 {
                let count = text::count(record.tests.reused, "reused result");
                let gap = format!("{} (with {count}; --allow-reused accepts them)", record.id);
                self.missing.push(gap);
            }
        }
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        self.rows.iter().map(|row| &row.record)
    }

    /// Renders the report, in pieces if it can be large. `with_timings` adds the time of each phase
    /// to the terminal format.
    pub fn render(
        &self,
        format: Format,
        with_timings: bool,
    ) -> Box<dyn Iterator<Item = Result<String>> + '_> {
        let Self { rows, missing, .. } = self;
        let whole = match format {
            Format::Terminal => {
                let table = summary::render_rows(rows, missing);
                let grid = summary::grid(rows)
                    .map(|grid| format!("\n\n{grid}"))
                    .unwrap_or_default();
                let timings =
                    with_timings.then(|| format!("\n{}", summary::timings(self.records())));
                let text = format!(
                    "{}{grid}{}\n",
                    table.trim_start_matches('\n'),
                    timings.unwrap_or_default()
                );
                secret::mask_data(&text).into_owned()
            }
            Format::Markdown => markdown::render(rows, missing),
            // An error in a JUnit file fails a CI build, so missing records are listed only when
            // they also fail the report.
            Format::Junit => {
                let errors = if self.must_be_complete {
                    &missing[..]
                } else {
                    &[]
                };
                return Box::new(junit::render(self.records(), errors));
            }
            Format::Html => html::render(rows, missing),
        };
        Box::new(std::iter::once(Ok(format!("{}\n", whole.trim_end()))))
    }

    /// Returns the exit code of the report, or an error if no cell ran.
    pub fn verdict(&self) -> Result<Exit> {
        if self.rows.iter().any(Row::is_fatal)
            || (self.must_be_complete && !self.missing.is_empty())
        {
            Ok(Exit::Failed)
        } else if self.rows.iter().any(has_run) {
            Ok(Exit::Success)
        } else {
            Err(Error::setup("no cell ran in these records"))
        }
    }
}

fn has_run(row: &Row) -> bool {
    row.record.outcome != Outcome::Skipped
}

/// A format in which the report can be written.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Terminal,
    Markdown,
    Junit,
    Html,
}

impl Format {
    /// Returns the format that matches a file's extension.
    pub fn of(file: &Path) -> Option<Self> {
        match file.extension()?.to_ascii_lowercase().to_str()? {
            "md" => Some(Self::Markdown),
            "xml" => Some(Self::Junit),
            "html" | "htm" => Some(Self::Html),
            _ => None,
        }
    }
}

/// Returns the cells that should have a record, which are those that have a step. If no cell has a
/// step, it returns all the cells.
///
/// Each cell comes with the steps that its record must list. A step with a condition is not among
/// them, because the condition may depend on the variables of the job.
fn expected_steps<'a>(
    manifest: &'a Arc<Manifest>,
    host: &Host,
) -> IndexMap<&'a CellId, Vec<String>> {
    let mut planner = Planner::new(manifest, host, None);
    let mut expected = IndexMap::new();
    let cells = manifest.cells.iter().filter(|cell| cell.is_default);
    for cell in cells.clone() {
        let steps = match planner.plan(cell, false) {
            Ok(plan) if plan.steps.is_empty() => continue,
            Ok(plan) => plan.steps,
            Err(_) => Vec::new(),
        };
        let required = steps
            .iter()
            .filter(|step| step.when.is_none() && step.unless.is_none() && step.on != On::Failure);
        expected.insert(
            &cell.id,
            required.map(|step| step.name.to_string()).collect(),
        );
    }
    if expected.is_empty() {
        expected.extend(cells.map(|cell| (&cell.id, Vec::new())));
    }
    expected
}

/// Names the `steps` that a passing part does not list. Such a record comes from another manifest,
/// or from an envgrid that did not mark partial runs.
fn missing_steps(row: &Row, steps: &[String]) -> Option<String> {
    let lacks = |part: &Record, name: &String| {
        // With `--here`, a cell gets the steps of another platform.
        part.outcome == Outcome::Passed
            && !part.here
            && part.steps.iter().all(|step| step.name != *name)
    };
    let absent = steps
        .iter()
        .filter(|name| row.parts.iter().any(|part| lacks(part, name)));
    let names = text::join(absent.map(|name| format!("`{name}`")), ", ");
    (!names.is_empty()).then(|| format!("without {names}"))
}
