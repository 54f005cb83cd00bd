//! Lowers packages for as long as the checks pass.

use std::collections::BTreeMap;

use super::trials::Trials;
use crate::base::bisection::Method;
use crate::base::diagnostic::Result;
use crate::deps::resolution::Reason;
use crate::ops::search::oracle::Versions;
use crate::python::{Name, Version};

/// Undoes every raise in `point` that is not needed. A package that requires the one that is
/// lowered goes down with it.
pub fn undo_needless_raises(trials: &mut Trials<'_>, mut point: Versions) -> Result<Versions> {
    loop {
        let before = point.clone();
        for name in before.keys() {
            if let Some(lower) = lower_one(trials, &point, name)? {
                point = lower;
            }
        }
        // Lowering one package can make room for another.
        if point == before {
            return Ok(point);
        }
    }
}

/// Returns `point` with each release of one package that lies below it, starting at the cell's own.
pub fn list_points_below(
    trials: &Trials<'_>,
    point: &Versions,
    name: &Name,
) -> Result<Vec<Versions>> {
    let (Some(start), Some(current)) = (trials.start.get(name), point.get(name)) else {
        return Ok(Vec::new());
    };
    let releases = trials
        .releases(name, false)?
        .into_iter()
        .map(|release| release.version);
    let versions = std::iter::once(start.clone()).chain(releases.filter(|version| version > start));
    let below = versions.filter(|version| version < current);
    Ok(below
        .map(|version| trials.with(point, name, &version))
        .collect())
}

fn lower_one(trials: &mut Trials<'_>, point: &Versions, name: &Name) -> Result<Option<Versions>> {
    // A package without a floor needs no version if the cell's own will do.
    if point.contains_key(name) && point.get(name) == trials.start.get(name) {
        let mut free = point.clone();
        free.remove(name);
        return Ok(trials.observe_at_most(&free)?.passes().then_some(free));
    }
    let points = list_points_below(trials, point, name)?;
    let (Some(lowest), Some(next)) = (points.first(), points.last()) else {
        return Ok(None);
    };
    if points.len() > 1 {
        trials.run_speculatively(&[lowest, next])?;
    }
    let mut passes = |point: &Versions| {
        Ok::<_, crate::base::diagnostic::Error>(trials.observe_at_most(point)?.passes())
    };
    // A floor must be true for all later releases too, so a failure just below it settles it.
    let index = if passes(lowest)? {
        Some(0)
    } else if passes(next)? {
        trials.find(&points, Method::Bisect, |trials, point| {
            Ok(trials.observe_at_most(point)?.passes())
        })?
    } else {
        None
    };
    index
        .map(|index| Ok(trials.observe_at_most(&points[index])?.point))
        .transpose()
}

/// The result of looking below the declared floors.
#[derive(Default)]
pub struct Lowered {
    pub point: Versions,
    /// For each package that was tried, the error of the release below the lowest that passes.
    pub evidence: BTreeMap<Name, Option<String>>,
}

/// Lowers each package that `passing` has not raised, below the version that the cell tests.
pub fn search_below_floors(trials: &mut Trials<'_>, passing: &Versions) -> Result<Lowered> {
    let mut lowered = Lowered {
        point: passing.clone(),
        ..Lowered::default()
    };
    for floor in &trials.resolution.floors {
        let name = &floor.name;
        let is_free = matches!(
            floor.reason,
            None | Some(Reason::NoRelease | Reason::NoFloor)
        );
        if !is_free || passing.contains_key(name) {
            continue;
        }
        let releases = trials.releases(name, true)?.into_iter().rev();
        let is_older = |version: &Version| Some(version) < trials.start.get(name);
        let older = releases.map(|release| release.version).filter(is_older);
        let points: Vec<_> = older
            .map(|version| trials.with(&lowered.point, name, &version))
            .collect();
        let first_bad = loop {
            // A release is also bad if it raises any package that has a declared floor.
            let first_bad = trials.find(&points, Method::Gallop, |trials, point| {
                let observed = trials.observe(point)?;
                Ok(!observed.passes() || observed.point != *point)
            })?;
            match first_bad.map(|index| &points[index]) {
                Some(bad) if !trials.observe(bad)?.passes() && !trials.fails_again(bad)? => {}
                _ => break first_bad,
            }
        };
        let failures = first_bad
            .map(|index| trials.observe(&points[index]))
            .transpose()?;
        let failed = failures.and_then(|observed| observed.failures.into_iter().next());
        lowered
            .evidence
            .insert(name.clone(), failed.map(|failed| failed.cause.message));
        if let Some(lowest) = points[..first_bad.unwrap_or(points.len())].last() {
            lowered.point = lowest.clone();
        }
    }
    Ok(lowered)
}
