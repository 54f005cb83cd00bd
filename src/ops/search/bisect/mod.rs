//! Implements `bisect`, which finds the upgrades that make a passing cell fail.
//!
//! The search has two ends. The good end is a resolution that passes, and the bad end is one that
//! fails.

mod oracle;
mod search;
#[cfg(test)]
mod tests;

use serde_json::json;

use self::oracle::CellOracle;
use self::search::Search;
pub use self::search::{Culprit, Findings};
use super::journal::Journal;
use super::trial::TrialRunner;
use crate::base::diagnostic::Result;
use crate::cell::inputs::CellInputs;
use crate::cell::variables::TemplateValues;
use crate::deps::resolution::Resolution;
use crate::resolve::solver::Solver;
use crate::run::Options;

/// Finds the packages whose changes from `good` to `bad` make the cell's steps fail.
pub fn bisect<'a>(
    cell: &'a CellInputs<'a>,
    good: &'a Resolution,
    bad: &'a Resolution,
    options: Options,
) -> Result<Findings> {
    let Options { args, suites, .. } = options;
    let question = json!([
        good.lock.versions(),
        bad.lock.versions(),
        args,
        suites.with,
        suites.without
    ]);
    cell.lock_directory()?;
    let solver = Solver::new(cell, None);
    let values = TemplateValues {
        args,
        ..TemplateValues::new(cell)
    };
    let oracle = CellOracle {
        releases: oracle::list_releases_between(&solver, good, bad)?,
        runner: TrialRunner::new(values.with_assets(&Default::default())?, suites),
        solver,
        good,
        bad,
    };
    let journal = Journal::open("bisect", &question, cell);
    let findings = Search::new(&oracle, &oracle.releases, journal, &cell.report).finish()?;
    Ok(Findings {
        runs: oracle.runner.runs(),
        ..findings
    })
}
