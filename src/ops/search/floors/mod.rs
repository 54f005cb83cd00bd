//! Implements `floors --find`, which finds the lowest versions with which a cell's steps pass.
//!
//! `rounds` runs the whole suite, and picks the failures to work on. `raise` finds versions that fix
//! them, `lower` undoes what was not needed, and `finding` gives the reason for the rest. All of them
//! get their facts from `trials`.

mod finding;
mod lower;
mod oracle;
mod raise;
mod rounds;
#[cfg(test)]
mod tests;
mod trials;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::finding::{Finding, Kind};
use self::oracle::{CellOracle, FloorOracle};
use self::rounds::{RecordedRun, Search};
use self::trials::Trials;
use super::check::Run;
use super::journal::Journal;
use super::oracle::Versions;
use crate::base::diagnostic::Result;
use crate::base::text;
use crate::cell::environment::ImportCheck;
use crate::cell::inputs::CellInputs;
use crate::cell::load;
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::deps::resolution::{Floor, Reason, Resolution};
use crate::manifest::matrix::CellId;
use crate::plan::Plan;
use crate::python::{Name, Version};
use crate::record::{self, read};
use crate::resolve;
use crate::resolve::minimal::MinimalResolver;
use crate::resolve::solver::Solver;

/// The result of the search for one direct requirement in one cell.
#[derive(Debug, Clone, Serialize)]
pub struct FoundFloor {
    #[serde(flatten)]
    pub floor: Floor,
    /// The lowest version with which the steps pass.
    pub found: Version,
    /// The error of the release below `found`, if a trial showed one.
    pub evidence: Option<String>,
    /// Why the search had to raise the package, if it did.
    pub cause: Option<Finding>,
    /// Whether the search has looked below the version that the cell tests.
    #[serde(skip)]
    is_lowered: bool,
}

impl FoundFloor {
    /// Returns the floor that this cell proves to be true, if it proves one.
    ///
    /// A floor that cannot be installed in this cell proves nothing, since it may work in another.
    pub fn proven(&self) -> Option<&Version> {
        let is_untried = matches!(
            self.floor.reason,
            Some(
                Reason::NoWheel
                    | Reason::Python
                    | Reason::Yanked
                    | Reason::Forced
                    | Reason::NoFloor
            )
        );
        let conflicts_with_tools =
            self.floor.reason == Some(Reason::Conflict) && self.floor.is_raised_for_tools;
        match (self.found == self.floor.tested, self.floor.reason) {
            _ if self.is_for_tools() => None,
            (true, None | Some(Reason::NoRelease)) => self.floor.declared.as_ref(),
            (true, _) if is_untried && !self.is_lowered || conflicts_with_tools => None,
            _ => Some(&self.found),
        }
    }

    /// Returns whether the search raised the package only because a test tool needs that.
    pub fn is_for_tools(&self) -> bool {
        self.cause
            .as_ref()
            .is_some_and(|cause| cause.kind == Kind::Tool)
    }

    /// Returns the reason why `found` differs from the declared floor, or why it cannot be lower.
    pub fn why(&self) -> Option<String> {
        let older = self
            .evidence
            .iter()
            .map(|error| format!("older versions fail: {error}"));
        let cause = self.cause.iter().map(|cause| cause.why.clone());
        cause.chain(older).chain(self.floor.detail.clone()).next()
    }
}

/// A package that had to move, although the project does not require it itself.
#[derive(Debug, Clone, Serialize)]
pub struct OtherPackage {
    pub name: Name,
    pub tested: Version,
    /// The nearest version with which the steps pass. It is lower for a tool, and otherwise higher.
    pub found: Version,
    pub cause: Finding,
}

/// The results of the search in one cell.
pub struct CellFloors<'a> {
    pub id: &'a CellId,
    pub floors: Vec<FoundFloor>,
    pub others: Vec<OtherPackage>,
    /// For each package, the runtime requirements that name it.
    pub lines: BTreeMap<Name, Vec<DeclaredRequirement>>,
    /// All the runtime requirements, in the order in which they were read.
    pub runtime: Vec<DeclaredRequirement>,
}

/// Finds the true floors of a minimal cell. With `lower`, it also looks below the declared ones.
pub fn find<'a>(cell: &CellInputs<'a>, lower: bool) -> Result<CellFloors<'a>> {
    cell.lock_directory()?;
    let plans = oracle::plan_extra_environments(cell.plan);
    let found = find_with(cell, &plans, lower);
    plans.iter().try_for_each(oracle::remove_environment)?;
    found
}

/// Does the search, with a further environment for each of `plans`.
fn find_with<'a>(cell: &CellInputs<'a>, plans: &[Plan], lower: bool) -> Result<CellFloors<'a>> {
    let load = |plan| load::for_running(cell.context, plan, cell.report.muted());
    let further = plans.iter().map(load).collect::<Result<Vec<_>>>()?;
    let solvers = std::iter::once(cell)
        .chain(&further)
        .map(|cell| Solver::new(cell, None));
    let solvers: Vec<_> = solvers.collect();
    let solver = &solvers[0];
    let minimal = MinimalResolver::new(solver, ImportCheck::new(cell))?;
    let (resolution, choices) = resolve::resolve_minimal(&minimal, solver)?;
    let oracles = solvers
        .iter()
        .map(|solver| CellOracle::new(solver, &choices));
    let oracles = oracles.collect::<Result<Vec<_>>>()?;
    let trials = Trials::new(
        oracles
            .iter()
            .map(|oracle| oracle as &dyn FloorOracle)
            .collect(),
        &resolution,
        cell.plan
            .steps
            .iter()
            .map(|step| step.name.as_str())
            .collect(),
        Journal::open("floors", &(&choices, cell.plan.snapshot), cell),
        &cell.report,
    );
    let mut search = Search::new(trials, cell.plan.command("run").to_string());
    let mut confirmed = search.raise_floors(read_last_run(cell.plan, &resolution))?;
    if lower {
        confirmed = search.lower_floors()?;
    }
    search.trials.journal.delete()?;
    cell.report.info(format!(
        "the search took {} of the whole suite, and {}",
        text::count(search.whole_runs, "run"),
        text::count(search.trials.count, "other trial")
    ));

    let lines = minimal.requirements.iter().map(|(name, demand)| {
        let lines = demand.lines.iter().copied().cloned().collect();
        (name.clone(), lines)
    });
    let other = |(name, cause): (&Name, &Finding)| {
        Some(OtherPackage {
            name: name.clone(),
            tested: search.trials.start.get(name)?.clone(),
            found: search.point.get(name)?.clone(),
            cause: cause.clone(),
        })
    };
    let others = search
        .findings
        .iter()
        .filter(|(name, _)| !minimal.requirements.contains_key(name));
    Ok(CellFloors {
        id: &cell.plan.cell.id,
        floors: resolution
            .floors
            .iter()
            .map(|floor| summarize_floor(floor, &search, &confirmed))
            .collect(),
        others: others.filter_map(other).collect(),
        lines: lines.collect(),
        runtime: solver
            .direct()
            .filter(|line| line.role == Role::Runtime)
            .cloned()
            .collect(),
    })
}

fn read_last_run(plan: &Plan, resolution: &Resolution) -> Option<RecordedRun> {
    let record = read::all(&plan.dir.join(record::FILE_NAME))
        .ok()?
        .into_iter()
        .next()?;
    Some(RecordedRun {
        run: Run::of(&record.steps, plan),
        seconds: record.steps.iter().map(|step| step.seconds).sum(),
        has_same_packages: record.lock.versions() == resolution.lock.versions(),
    })
}

fn summarize_floor(floor: &Floor, search: &Search<'_>, confirmed: &Versions) -> FoundFloor {
    let name = &floor.name;
    let cause = search.findings.get(name).cloned();
    let lowered = search.lowered.evidence.get(name);
    // A package without a floor changes its version when the era changes. That is not a result of
    // the search, unless the search moved the package itself.
    let found = confirmed
        .get(name)
        .filter(|_| search.point.contains_key(name));
    FoundFloor {
        floor: floor.clone(),
        found: found.unwrap_or(&floor.tested).clone(),
        evidence: cause
            .as_ref()
            .map(|cause| cause.error.clone())
            .or(lowered.cloned().flatten()),
        cause,
        is_lowered: lowered.is_some(),
    }
}
