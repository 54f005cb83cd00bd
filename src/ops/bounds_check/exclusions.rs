//! Finds the releases that broke a latest cell, and the changes that keep them out.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde::Serialize;

use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::Event;
use crate::base::{text, time};
use crate::cache::context::Context;
use crate::cell::load;
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::deps::rewrite::Change;
use crate::manifest::matrix::CellId;
use crate::ops::endpoint::Endpoint;
use crate::ops::search::bisect::{self, Culprit};
use crate::ops::search::bounds::first_unconditional;
use crate::plan::Plan;
use crate::python::{Name, Version};
use crate::record::{self, read};
use crate::resolve::solver::Solver;
use crate::run::Options;

/// How many days ago the cell may have passed. These are tried in turn if it has no passing record.
const DAYS_BACK: [i32; 3] = [8, 36, 183];
/// If more releases than this have come out since the first bad one, all later ones are excluded.
const MAX_EXCLUDED_RELEASES: usize = 3;

/// A package whose new releases break a cell.
#[derive(Debug, Serialize)]
pub struct Exclusion {
    pub id: CellId,
    #[serde(flatten)]
    pub culprit: Culprit,
    /// The requirements that name the package, or else the one that a new requirement can go next to.
    #[serde(skip)]
    lines: Vec<DeclaredRequirement>,
}

/// Bisects a red cell against `good`, or else against its last passing run or an earlier date.
pub fn find(plan: &Plan, good: Option<&Endpoint>, context: &Context) -> Result<Vec<Exclusion>> {
    let last_green = read::all(&plan.dir.join(record::LAST_GREEN))
        .ok()
        .map(Endpoint::Records);
    let dates = DAYS_BACK.into_iter().filter_map(|days| {
        let date = plan
            .snapshot
            .checked_sub(SignedDuration::from_hours(24) * days);
        date.ok().map(Endpoint::Date)
    });
    let defaults: Vec<Endpoint> = last_green
        .into_iter()
        .chain(dates)
        .filter(|_| good.is_none())
        .collect();

    let report = context.report.for_cell(plan.cell.id.as_str());
    let bad = Endpoint::Date(plan.snapshot).resolution(plan, context)?;
    let cell = load::for_running(context, plan, report.clone())?;
    let mut error = None;
    for end in good.into_iter().chain(&defaults) {
        if let Endpoint::Date(date) = end {
            report.info(format!(
                "comparing with the versions of {}",
                time::date(*date)
            ));
        }
        // A record no longer resolves if the requirements have changed since.
        let good = match end.resolution(plan, context) {
            Ok(good) => good,
            Err(failure) => {
                error.get_or_insert(failure);
                continue;
            }
        };
        let findings = bisect::bisect(&cell, &good, &bad, Options::default());
        report.emit(Event::Idle);
        let findings = findings?;
        if let Some(reason) = findings.reason {
            error = Some(Error::new(Exit::Failed, reason));
            if findings.has_no_good_end {
                continue;
            }
            break;
        }
        return with_lines(findings.culprits, &Solver::new(&cell, None));
    }
    Err(error
        .unwrap_or_else(|| Error::new(Exit::Failed, "there is no earlier date to compare with")))
}

/// Finds the place in the project's requirements at which each culprit can be excluded.
fn with_lines(culprits: Vec<Culprit>, solver: &Solver<'_>) -> Result<Vec<Exclusion>> {
    let runtime = solver.solve(solver.problem_for(Some(Role::Runtime)))?.lock;
    let mut exclusions: Vec<Exclusion> = Vec::new();
    for culprit in culprits {
        // Of the packages that fail only together, it is enough to exclude one.
        if exclusions
            .iter()
            .any(|other| culprit.with.contains(&other.culprit.name))
        {
            continue;
        }
        // Users get a runtime package too, so excluding it among the tools would only hide the fault.
        let role = if runtime.get(&culprit.name).is_some() {
            Role::Runtime
        } else {
            Role::Tools
        };
        let of_role: Vec<_> = solver
            .direct()
            .filter(|line| line.role == role)
            .cloned()
            .collect();
        let mut lines = of_role.clone();
        lines.retain(|line| line.name() == Some(&culprit.name));
        if lines.is_empty() {
            lines.extend(first_unconditional(&of_role).cloned());
        }
        exclusions.push(Exclusion {
            id: solver.cell.plan.cell.id.clone(),
            culprit,
            lines,
        });
    }
    Ok(exclusions)
}

/// Returns the changes that exclude the releases which broke any cell.
pub fn changes(exclusions: &[Exclusion]) -> Vec<(&DeclaredRequirement, Change)> {
    let mut releases = BTreeMap::<&Name, BTreeSet<Version>>::new();
    for Exclusion { culprit, .. } in exclusions {
        let bad = culprit
            .since_bad
            .iter()
            .cloned()
            .map(Version::without_local);
        releases.entry(&culprit.name).or_default().extend(bad);
    }
    let mut changes = Vec::new();
    for Exclusion { culprit, lines, .. } in exclusions {
        let bad = &releases[&culprit.name];
        let clauses = match bad.first() {
            Some(first) if bad.len() > MAX_EXCLUDED_RELEASES && culprit.good < *first => {
                format!("<{}", first.only_release())
            }
            _ => text::join(bad.iter().map(|version| format!("!={version}")), ","),
        };
        for line in lines {
            changes.push(match line.name() {
                Some(name) if *name == culprit.name => (line, Change::Restrict(clauses.clone())),
                _ => (line, Change::Add(culprit.name.clone(), clauses.clone())),
            });
        }
    }
    changes
}
