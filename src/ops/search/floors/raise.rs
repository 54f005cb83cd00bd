//! Raises packages until the checks pass. The result may be higher than it has to be.

use std::collections::BTreeSet;

use super::trials::{Observation, Trials};
use crate::base::bisection::Method;
use crate::base::diagnostic::Result;
use crate::ops::search::check::{Check, Failed};
use crate::ops::search::oracle::Versions;
use crate::python::{Name, Version};

/// The number of dates between the floors and the snapshot to try, if the latest versions fail too.
const DATES_TO_TRY: usize = 8;
/// The number of suspects that are tried one by one, before all packages are raised together.
const SUSPECTS_TO_TRY: usize = 4;

/// Raises packages from `point`, for one cause after the other. `latest` is what the checks do with
/// the latest versions. The error holds the failures that no versions fix.
pub fn raise_until_passing(
    trials: &mut Trials<'_>,
    point: &Versions,
    latest: &Observation,
) -> Result<Result<Versions, Vec<Failed>>> {
    let mut current = trials.observe(point)?;
    let mut observed = BTreeSet::new();
    while let Some(first) = current.failures.first().cloned() {
        observed.insert(first.cause.signature());
        let (same, later): (Vec<_>, Vec<_>) = (current.failures.iter().cloned())
            .partition(|failed| failed.cause.is_same(&first.cause));
        let mut goal = trials.scope().checks.clone();
        goal.retain(|check| later.iter().all(|failed| failed.check != *check));
        let mut raiser = Raiser {
            trials,
            from: &current.point,
            goal,
        };
        let mut names = first.cause.suspects.clone();
        names.retain(|name| raiser.trials.floor(name).is_some());
        let mut raised = match names.first() {
            Some(_) if latest.passes_all(&raiser.goal) => {
                raiser.raise_one_suspect(&names, latest)?
            }
            Some(suspect) => raiser.raise_package(suspect, |_| false)?,
            None => None,
        };
        if raised.is_none() {
            raised = raiser.raise_by_date(latest)?;
        }
        // This is the last resort. It helps if one package is too old, and the later releases of
        // another are too new. A failure that has not been seen before counts as progress.
        names.extend(
            raiser
                .trials
                .resolution
                .floors
                .iter()
                .map(|floor| floor.name.clone()),
        );
        let is_new = |failed: &Failed| {
            failed.check == first.check && !observed.contains(&failed.cause.signature())
        };
        for name in &names {
            if raised.is_none() && raiser.trials.floor(name).is_some() {
                raised = raiser.raise_package(name, is_new)?;
            }
        }
        match raised {
            Some(point) => current = trials.observe(&point)?,
            None => return Ok(Err(same)),
        }
    }
    Ok(Ok(current.point))
}

/// The search for versions that fix one cause.
struct Raiser<'t, 'a> {
    trials: &'t mut Trials<'a>,
    from: &'t Versions,
    /// The checks that have to pass.
    goal: BTreeSet<Check>,
}

impl Raiser<'_, '_> {
    /// Finds the first of `suspects` whose latest version reaches the goal, and bisects its releases.
    fn raise_one_suspect(
        &mut self,
        suspects: &[Name],
        latest: &Observation,
    ) -> Result<Option<Versions>> {
        let mut ranges = Vec::new();
        for name in suspects.iter().take(SUSPECTS_TO_TRY) {
            let mut points = self.list_points_above(name)?;
            points.retain(|point| point.get(name) <= latest.versions.get(name));
            ranges.extend((!points.is_empty()).then_some(points));
        }
        let Self { trials, goal, .. } = self;
        let passes =
            |trials: &mut Trials<'_>, point: &Versions| Ok(trials.observe(point)?.passes_all(goal));
        let newest: Vec<&Versions> = ranges.iter().filter_map(|points| points.last()).collect();
        for (index, points) in ranges.iter().enumerate() {
            trials.run_speculatively(&newest[index..])?;
            if passes(trials, newest[index])? {
                let found = trials.find(points, Method::Bisect, passes)?;
                return Ok(found.map(|index| points[index].clone()));
            }
        }
        Ok(None)
    }

    /// Returns the starting point with each newer release of one package, with the oldest first.
    fn list_points_above(&self, name: &Name) -> Result<Vec<Versions>> {
        let Self { trials, from, .. } = self;
        let releases = trials.releases(name, false)?.into_iter();
        let newer = releases.filter(|release| Some(&release.version) > trials.version(from, name));
        Ok(newer
            .map(|release| trials.with(from, name, &release.version))
            .collect())
    }

    /// Raises one package until the goal is reached, or until a failure `is_progress`.
    fn raise_package(
        &mut self,
        name: &Name,
        is_progress: impl Fn(&Failed) -> bool,
    ) -> Result<Option<Versions>> {
        let points = self.list_points_above(name)?;
        let Self { trials, goal, .. } = self;
        let found = trials.find(&points, Method::Gallop, |trials, point| {
            let observed = trials.observe(point)?;
            let has_progressed =
                !observed.versions.is_empty() && observed.failures.iter().any(&is_progress);
            Ok(observed.passes_all(goal) || has_progressed)
        })?;
        Ok(found.map(|index| points[index].clone()))
    }

    /// Raises all packages together, in the order in which their releases came out. Packages from
    /// the same time usually work together, and the release that fixes the failure names its cause.
    fn raise_by_date(&mut self, latest: &Observation) -> Result<Option<Versions>> {
        let mut releases = self.list_releases_by_date(latest)?;
        let is_latest_good = latest.passes_all(&self.goal);
        let dates = if is_latest_good { 1 } else { DATES_TO_TRY };
        let date_count = if releases.is_empty() { 0 } else { dates };
        let mut passing = None;
        for date in 1..=date_count {
            let count = (releases.len() * date).div_ceil(dates);
            let observed = self
                .trials
                .observe_at_most(&apply_releases(self.from, &releases[..count]))?;
            if observed.passes_all(&self.goal) {
                passing = Some((observed.point, count));
                break;
            }
        }
        let Some((mut passing, count)) = passing else {
            return if is_latest_good {
                self.raise_to_latest(latest)
            } else {
                Ok(None)
            };
        };
        releases.truncate(count);
        let mut needed = self.from.clone();
        while !releases.is_empty() {
            let points: Vec<_> = (1..=releases.len())
                .map(|count| apply_releases(&needed, &releases[..count]))
                .collect();
            let goal = &self.goal;
            let found = self.trials.find(&points, Method::Bisect, |trials, point| {
                let observed = trials.observe_at_most(point)?;
                let passes = observed.passes_all(goal);
                if passes {
                    passing = observed.point;
                }
                Ok(passes)
            })?;
            let last = found.unwrap_or_default();
            let (name, version) = releases[last].clone();
            releases.truncate(last);
            releases.retain(|(other, _)| *other != name);
            needed.insert(name, version);
            let observed = self.trials.observe(&needed)?;
            if observed.passes_all(goal) {
                return Ok(Some(observed.point));
            }
        }
        Ok(Some(passing))
    }

    /// Lists the releases of the direct requirements up to the latest versions, by upload time.
    fn list_releases_by_date(&self, latest: &Observation) -> Result<Vec<(Name, Version)>> {
        let mut dated = Vec::new();
        let floors = self
            .trials
            .resolution
            .floors
            .iter()
            .map(|floor| &floor.name);
        for name in floors.filter(|name| self.trials.floor(name).is_some()) {
            let mut releases = self.trials.releases(name, false)?;
            releases.retain(|release| {
                Some(&release.version) > self.trials.version(self.from, name)
                    && latest
                        .versions
                        .get(name)
                        .is_none_or(|latest| release.version <= *latest)
            });
            // A fix for an old series may come out after the next series has begun.
            let mut time = None;
            for (index, release) in releases.iter().enumerate().rev() {
                time = time.into_iter().chain(release.uploaded).min();
                // Without upload times, every package moves through its releases at the same rate.
                let progress = (index + 1) * 1000 / releases.len();
                dated.push(((time, progress), name.clone(), release.version.clone()));
            }
        }
        dated.sort();
        Ok(dated
            .into_iter()
            .map(|(_, name, version)| (name, version))
            .collect())
    }

    /// Gives every package of the cell its latest version. This helps if the cause is a package that
    /// the project does not require itself.
    fn raise_to_latest(&mut self, latest: &Observation) -> Result<Option<Versions>> {
        let mut point = latest.versions.clone();
        point.retain(|name, version| {
            self.trials
                .start
                .get(name)
                .is_some_and(|start| start < version)
        });
        let observed = self.trials.observe(&point)?;
        Ok(observed.passes_all(&self.goal).then_some(observed.point))
    }
}

/// Returns `point` with each package at the last of its `releases`.
fn apply_releases(point: &Versions, releases: &[(Name, Version)]) -> Versions {
    let mut point = point.clone();
    point.extend(releases.iter().cloned());
    point
}
