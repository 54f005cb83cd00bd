//! Finds out why each package had to move, and whether another package is the real cause.

use std::collections::BTreeMap;

use serde::Serialize;

use super::lower;
use super::trials::{Observation, Trials};
use crate::base::bisection::Method;
use crate::base::diagnostic::Result;
use crate::base::text;
use crate::ops::search::check::Failed;
use crate::ops::search::oracle::Versions;
use crate::ops::search::space::{self, Point};
use crate::python::{Name, Version};
use crate::resolve::candidates::Candidate;

/// The kind of reason for which a package had to move.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The project needs more than it declares.
    FalseFloor,
    /// Older releases give a warning, which the tests turn into an error.
    Warning,
    /// The project needs a recent release of a package for which it declares no floor.
    NoFloor,
    /// Older releases fail with a later release of their own dependency, and do not exclude it.
    UpperBound,
    /// Only a test tool needs the higher version.
    Tool,
    /// Another raised package requires the higher version.
    Conflict,
}

/// Why one package had to move.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    /// A sentence that gives the reason, with the error that showed it.
    pub why: String,
    /// The tests that showed the error.
    pub tests: Vec<String>,
    #[serde(skip)]
    pub error: String,
}

pub type Findings = BTreeMap<Name, Finding>;

/// Lowers `point` as far as possible, and adds the reason for each package that stays moved.
pub fn minimize_and_explain(
    trials: &mut Trials<'_>,
    mut point: Versions,
    findings: &mut Findings,
) -> Result<Versions> {
    'again: loop {
        point = lower::undo_needless_raises(trials, point)?;
        for name in point.clone().keys() {
            let Some(below) = lower::list_points_below(trials, &point, name)?.pop() else {
                continue;
            };
            let failing = trials.observe_at_most(&below)?;
            if !failing.versions.is_empty() && !trials.fails_again(&failing.point)? {
                continue 'again;
            }
            let mut analysis = CauseAnalysis {
                passing: trials.observe(&point)?,
                version: trials.version(&below, name).cloned(),
                trials,
                name,
                failing,
                findings,
            };
            if let Some(better) = analysis.explain()? {
                point = better;
                continue 'again;
            }
        }
        findings.retain(|name, _| point.contains_key(name));
        return Ok(point);
    }
}

/// The question why one package fails with the release just below the one that was found.
struct CauseAnalysis<'t, 'a> {
    trials: &'t mut Trials<'a>,
    name: &'t Name,
    /// The release that fails.
    version: Option<Version>,
    passing: Observation,
    failing: Observation,
    findings: &'t mut Findings,
}

impl CauseAnalysis<'_, '_> {
    /// Adds the finding for the package. If it is not the real cause, returns a passing point at
    /// which it is lower.
    fn explain(&mut self) -> Result<Option<Versions>> {
        let name = self.name.clone();
        let release = format!("{name} {}", text::join(&self.version, ""));
        let Some(Failed { cause, .. }) = self.failing.failures.first().cloned() else {
            return Ok(None);
        };
        let mut dependents = self.passing.point.iter().filter(|(other, version)| {
            **other != name && self.trials.version(&self.failing.point, other) < Some(version)
        });
        if let Some((other, version)) = dependents.next()
            && !self.failing.versions.is_empty()
        {
            self.add(
                &name,
                Kind::Conflict,
                format!("{other} {version} requires it"),
            );
            return Ok(None);
        }

        let is_indirect = |other: &&Name| {
            **other != name
                && self.trials.floor(other).is_none()
                && self.failing.versions.contains_key(*other)
        };
        let tool = cause.raised_in.as_ref().filter(is_indirect);
        let tool = tool.filter(|tool| !self.trials.resolution.runtime.contains(*tool));
        let mut further_down = cause
            .lacking
            .iter()
            .chain(&cause.raised_in)
            .filter(is_indirect);
        let further_down =
            further_down.find(|other| self.trials.resolution.runtime.contains(*other));
        if let Some(tool) = tool {
            let newest = &self.failing.versions[tool];
            let why = format!(
                "the test tool {tool} {newest} fails with {release}: {}",
                cause.message
            );
            if let Some(point) = self.find_older_release(tool)? {
                self.add(tool, Kind::Tool, why);
                return Ok(Some(point));
            } else if cause.lacking.as_ref() == Some(&name) {
                self.add(&name, Kind::Tool, why);
                return Ok(None);
            }
        } else if let Some(other) = further_down
            && let Some(point) = self.find_older_release(other)?
        {
            let why = format!(
                "{release} works with {other} {}, but does not exclude {}: {}",
                point[other], self.failing.versions[other], cause.message
            );
            self.add(&name, Kind::UpperBound, why);
            return Ok(None);
        }

        let mut why = format!("{release} fails: {}", cause.message);
        if let Some(helpers) = self.find_fixing_upgrades()? {
            if !self.are_required(&helpers)? {
                return Ok(Some(
                    self.failing
                        .point
                        .clone()
                        .into_iter()
                        .chain(helpers)
                        .collect(),
                ));
            }
            let helpers = text::join(helpers.keys(), " and ");
            why = format!(
                "{release} allows a release of {helpers} that is too old: {}",
                cause.message
            );
        }
        let kind = if !self.trials.has_floor(&name) {
            Kind::NoFloor
        } else if cause.is_warning() {
            why = format!(
                "{release} gives a warning that the tests turn into an error: {}",
                cause.message
            );
            Kind::Warning
        } else {
            Kind::FalseFloor
        };
        self.add(&name, kind, why);
        Ok(None)
    }

    fn add(&mut self, name: &Name, kind: Kind, why: String) {
        let failures = &self.failing.failures;
        let tests = failures.iter().filter_map(|failed| failed.check.test());
        let finding = Finding {
            kind,
            why,
            tests: tests.map(str::to_owned).collect(),
            error: text::join(failures.first().map(|failed| &failed.cause.message), ""),
        };
        self.findings.insert(name.clone(), finding);
    }

    /// Returns the failing point with the newest older release of `other` that makes it pass. No
    /// release is tried that was already outdated when the failing release came out.
    fn find_older_release(&mut self, other: &Name) -> Result<Option<Versions>> {
        let own = self.trials.releases(self.name, false)?;
        let own = own
            .iter()
            .find(|release| Some(&release.version) == self.version.as_ref());
        let released = own.and_then(|release| release.uploaded);
        let mut releases = self.trials.releases(other, false)?;
        let current = releases
            .iter()
            .rposition(|release| release.uploaded < released);
        releases.drain(..current.unwrap_or_default());
        releases.retain(|release| Some(&release.version) < self.failing.versions.get(other));
        let with = |release: &Candidate| {
            self.trials
                .with(&self.failing.point, other, &release.version)
        };
        let points: Vec<Versions> = releases.iter().rev().map(with).collect();
        let found = self.trials.find(&points, Method::Gallop, |trials, point| {
            let observed = trials.observe(point)?;
            Ok(observed.passes() && observed.point == *point)
        })?;
        Ok(found.map(|index| points[index].clone()))
    }

    /// A higher floor also moves the era, and with it the packages that have no floor. Returns those
    /// whose newer versions fix the failure by themselves, if there are any.
    fn find_fixing_upgrades(&mut self) -> Result<Option<Versions>> {
        let Self {
            trials, failing, ..
        } = self;
        let mut moved = self.passing.versions.clone();
        moved.retain(|name, version| {
            !trials.has_floor(name)
                && !failing.point.contains_key(name)
                && failing.versions.get(name).is_some_and(|old| old < version)
        });
        let versions = |chosen: &Point| -> Versions {
            chosen
                .keys()
                .map(|name| (name.clone(), moved[name].clone()))
                .collect()
        };
        let mut passes = |chosen: &Point| {
            let point: Versions = failing
                .point
                .clone()
                .into_iter()
                .chain(versions(chosen))
                .collect();
            let observed = trials.observe(&point)?;
            Ok(observed.passes() && observed.point == point)
        };
        let all: Point = moved.keys().map(|name| (name.clone(), 1)).collect();
        if all.is_empty() || !passes(&all)? {
            return Ok(None);
        }
        let suspects = failing
            .failures
            .iter()
            .flat_map(|failed| &failed.cause.suspects);
        let order: indexmap::IndexSet<&Name> = suspects.chain(moved.keys()).collect();
        let order: Vec<Name> = order.into_iter().cloned().collect();
        Ok(Some(versions(&space::shrink(&all, &order, passes)?)))
    }

    /// Returns whether the release that was found rules out the failing versions of `helpers`, which
    /// the project does not require itself. Raising its floor is then a true remedy.
    fn are_required(&mut self, helpers: &Versions) -> Result<bool> {
        for name in helpers.keys() {
            let point = self
                .trials
                .with(&self.passing.point, name, &self.failing.versions[name]);
            if self.trials.floor(name).is_some()
                || !self.trials.observe(&point)?.versions.is_empty()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
