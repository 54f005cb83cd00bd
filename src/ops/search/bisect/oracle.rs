//! Runs the trials of a bisection in the cell's environment.

use std::collections::BTreeMap;

use super::search::{Packages, Releases};
use crate::base::diagnostic::{Error, Result};
use crate::deps::resolution::Resolution;
use crate::ops::search::check::Scope;
use crate::ops::search::oracle::{TrialOracle, TrialResult, create_cause};
use crate::ops::search::space::Point;
use crate::ops::search::trial::TrialRunner;
use crate::python::{Name, Requirement, Version};
use crate::resolve::candidates::{self, BuildPolicy};
use crate::resolve::solver::Solver;
use crate::tools::uv::Failure;

pub struct CellOracle<'a> {
    pub solver: Solver<'a>,
    pub runner: TrialRunner<'a>,
    pub good: &'a Resolution,
    pub bad: &'a Resolution,
    pub releases: Releases,
}

impl TrialOracle for CellOracle<'_> {
    type Packages = Packages;

    fn run_trial(&self, packages: &Packages, scope: Option<&Scope>) -> Result<TrialResult> {
        let resolution = match packages {
            Packages::GoodEnd => self.good,
            Packages::BadEnd => self.bad,
            Packages::Upgraded(point) => &match self.resolve_point(point) {
                Err(Failure::Unsolvable(_) | Failure::Build(..)) => {
                    return Ok(TrialResult::default());
                }
                resolution => resolution?,
            },
        };
        let mut result = TrialResult {
            versions: resolution.lock.versions(),
            ..TrialResult::default()
        };
        match self.runner.install(resolution) {
            Ok(()) => result.steps = self.runner.run(scope)?,
            Err(failure @ Failure::Build(..)) => {
                result.failure = Some(create_cause(Error::from(failure).message(), Vec::new()));
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok(result)
    }
}

impl CellOracle<'_> {
    /// Resolves the good versions with the changes in `point`. A package that conflicts with those
    /// changes moves as little as possible.
    fn resolve_point(&self, point: &Point) -> Result<Resolution, Failure> {
        let mut problem = self.solver.problem_for(None).without_cutoff().all_at_once();
        problem.versions.preferred = self.bad.lock.versions();
        problem.versions.exact = self.good.lock.versions();
        problem.versions.exact.extend(
            point
                .iter()
                .map(|(name, offset)| (name.clone(), self.releases[name][*offset].clone())),
        );
        loop {
            let conflict = match self.solver.solve(problem.clone()) {
                Ok(solved) => {
                    return Ok(Resolution {
                        lock: solved.lock,
                        ..self.bad.clone()
                    });
                }
                Err(conflict @ Failure::Unsolvable(_)) => conflict,
                Err(error) => return Err(error),
            };
            // Unpin the conflicting packages, and let each take any version between the two ends.
            let unpinned: Vec<Name> = conflict
                .mentioned_packages()
                .into_iter()
                .filter(|name| !point.contains_key(name) && self.releases.contains_key(name))
                .filter(|name| problem.versions.exact.remove(name).is_some())
                .collect();
            if unpinned.is_empty() {
                return Err(conflict);
            }
            for name in unpinned {
                let releases = &self.releases[&name];
                let (from, to) = (&releases[0], &releases[releases.len() - 1]);
                let low = Ord::min(from, to).clone().without_local();
                let high = Ord::max(from, to).clone().without_local();
                problem
                    .packages
                    .requirements
                    .extend(format!("{name}>={low},<={high}").parse::<Requirement>());
                problem.versions.preferred.remove(&name);
                problem.versions.lowest.extend((from < to).then_some(name));
            }
        }
    }
}

/// Lists the releases to try for each package that has different versions at the two ends. Each
/// list starts with the good version and ends with the bad one, even for a downgrade.
pub fn list_releases_between(
    solver: &Solver<'_>,
    good: &Resolution,
    bad: &Resolution,
) -> Result<Releases> {
    let bad_versions = bad.lock.versions();
    let mut changed = good.lock.versions();
    changed.retain(|name, version| bad_versions.get(name).is_some_and(|bad| bad != version));
    let catalog = solver.catalog()?;
    catalog.prefetch(changed.keys());

    let mut releases = BTreeMap::new();
    for (name, from) in changed {
        let to = &bad_versions[&name];
        let candidates = candidates::classify_releases(
            &*catalog.releases(&name)?,
            &solver.cell.target,
            BuildPolicy::Impossible,
        );
        let low = Ord::min(&from, to).clone().without_local();
        let high = Ord::max(&from, to).clone().without_local();
        let mut between: Vec<Version> = candidates
            .into_iter()
            .filter(|candidate| candidate.is_installable())
            .map(|candidate| candidate.version)
            .filter(|version| version.is_stable() || to.any_prerelease())
            .filter(|version| low < *version && *version < high)
            .collect();
        if from > *to {
            between.reverse();
        }
        releases.insert(name, [vec![from], between, vec![to.clone()]].concat());
    }
    Ok(releases)
}
