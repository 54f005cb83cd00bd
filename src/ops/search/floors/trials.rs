//! Tells the search what happens with a set of versions, and runs no trial twice.
//!
//! The search is deterministic, and the journal holds every finished trial. After an interruption,
//! the search therefore starts again from the beginning and quickly reaches the same place.

use std::collections::{BTreeMap, BTreeSet};

use super::oracle::{FloorOracle, Packages};
use crate::base::bisection::Method;
use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::base::{schedule, text};
use crate::deps::resolution::{Floor, Resolution};
use crate::ops::search::check::{Check, Failed, Reach, Run, Scope, Target};
use crate::ops::search::journal::Journal;
use crate::ops::search::oracle::{self, TrialResult, Versions};
use crate::python::{Name, Version};
use crate::record::diagnosis::Cause;
use crate::resolve::candidates::Candidate;

/// What a trial showed.
#[derive(Clone, Default)]
pub struct Observation {
    /// The versions that were asked for, and the floors that had to rise with them.
    pub point: Versions,
    /// The versions of all packages, or none if they could not be resolved.
    pub versions: Versions,
    pub failures: Vec<Failed>,
}

impl Observation {
    pub fn passes(&self) -> bool {
        self.failures.is_empty()
    }

    pub fn passes_all(&self, checks: &BTreeSet<Check>) -> bool {
        self.failures
            .iter()
            .all(|failed| !checks.contains(&failed.check))
            && !self.versions.is_empty()
    }
}

/// Runs the trials of one search. A point is a set of versions that differ from the cell's own.
pub struct Trials<'a> {
    /// One oracle for each environment. The first has the cell's own.
    oracles: Vec<&'a dyn FloorOracle>,
    pub journal: Journal,
    pub report: &'a Reporter,
    /// The names of the cell's steps, in order.
    step_names: Vec<&'a str>,
    /// The cell as it is declared.
    pub resolution: &'a Resolution,
    pub start: Versions,
    scope: Scope,
    /// Whether the tests have been flaky. If so, a failure counts only if it happens twice.
    is_flaky: bool,
    /// What has been seen with the current scope.
    known: BTreeMap<Versions, Observation>,
    /// The number of times that each set of packages has been tried again on purpose.
    repeats: BTreeMap<Packages, usize>,
    /// The trials that this process has run, apart from the runs of the whole suite.
    pub count: usize,
    /// The time that the last trial took, or zero if it came from the journal.
    pub seconds: f64,
}

impl<'a> Trials<'a> {
    pub fn new(
        oracles: Vec<&'a dyn FloorOracle>,
        resolution: &'a Resolution,
        step_names: Vec<&'a str>,
        journal: Journal,
        report: &'a Reporter,
    ) -> Self {
        let start = resolution.lock.versions().into_iter();
        Self {
            oracles,
            journal,
            report,
            step_names,
            resolution,
            start: start
                .map(|(name, version)| (name, version.without_local()))
                .collect(),
            scope: Scope::default(),
            is_flaky: false,
            known: BTreeMap::new(),
            repeats: BTreeMap::new(),
            count: 0,
            seconds: 0.0,
        }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn change_scope(&mut self, change: impl FnOnce(&mut Scope)) {
        change(&mut self.scope);
        self.known.clear();
    }

    /// Returns the direct runtime requirement for `name`, if the search may move it.
    pub fn floor(&self, name: &Name) -> Option<&'a Floor> {
        let is_pinned = self.oracles[0].is_pinned(name);
        let mut floors = self.resolution.floors.iter();
        floors.find(|floor| floor.name == *name && !is_pinned)
    }

    pub fn has_floor(&self, name: &Name) -> bool {
        self.floor(name)
            .is_some_and(|floor| floor.declared.is_some())
    }

    /// Returns the releases of a package that the project allows, with the oldest first. With
    /// `below_floor`, its floor is ignored.
    pub fn releases(&self, name: &Name, below_floor: bool) -> Result<Vec<Candidate>> {
        self.oracles[0].list_releases(name, below_floor)
    }

    /// Returns the version that `point` gives to a package of the cell.
    pub fn version<'p>(&'p self, point: &'p Versions, name: &Name) -> Option<&'p Version> {
        point.get(name).or(self.start.get(name))
    }

    /// Returns a copy of `point` with another version of one package.
    pub fn with(&self, point: &Versions, name: &Name, version: &Version) -> Versions {
        let mut point = point.clone();
        if self.has_floor(name) && self.start.get(name) == Some(version) {
            point.remove(name);
        } else {
            point.insert(name.clone(), version.clone());
        }
        point
    }

    /// Returns what the checks do at `point`. A floor that conflicts with the point is raised.
    pub fn observe(&mut self, point: &Versions) -> Result<Observation> {
        if let Some(known) = self.known.get(point) {
            return Ok(known.clone());
        }
        let packages = Packages::Minimal(point.clone());
        let scope = self.scope.clone();
        let result = self.load_or_run_trial(&packages, Some(&scope), false)?;
        let mut failures = failures(&result, &scope);
        let is_inconclusive = failures.iter().any(|failed| failed.cause.is_inconclusive());
        if !result.steps.is_empty() && (is_inconclusive || !failures.is_empty() && self.is_strict())
        {
            let second = self.load_or_run_trial(&packages, Some(&scope), true)?;
            failures =
                oracle::confirm_failures(&failures, scope.failures(&second.steps), self.report)?;
        }
        let mut reached = point.clone();
        for (name, version) in &result.versions {
            if self.has_floor(name) || point.contains_key(name) {
                reached = self.with(&reached, name, version);
            }
        }
        let observation = Observation {
            point: reached.clone(),
            versions: result.versions,
            failures,
        };
        self.known.insert(point.clone(), observation.clone());
        self.known.entry(reached).or_insert(observation.clone());
        Ok(observation)
    }

    /// Does the same as [`Self::observe`], but resolves a conflict by lowering the packages that
    /// need more than `point` gives them.
    pub fn observe_at_most(&mut self, point: &Versions) -> Result<Observation> {
        let mut observation = self.observe(point)?;
        if observation.point == *point && !observation.versions.is_empty() {
            return Ok(observation);
        }
        if let Some(fitted) = self.find_highest_compatible(point)? {
            observation = self.observe(&fitted)?;
        }
        let mut reached = observation.point.iter();
        if reached.any(|(name, version)| Some(version) > self.version(point, name)) {
            observation = Observation {
                failures: vec![create_installation_failure(
                    "another package needs a higher version",
                )],
                ..Observation::default()
            };
        }
        Ok(observation)
    }

    /// Returns the highest floors between the cell's own and `point` that agree with each other.
    fn find_highest_compatible(&self, point: &Versions) -> Result<Option<Versions>> {
        let mut constraints = Vec::new();
        for (name, start) in &self.start {
            let range = match (self.has_floor(name), point.get(name)) {
                (true, limit) => format!(">={start},<={}", limit.unwrap_or(start)),
                (false, Some(version)) => format!("=={version}"),
                (false, None) => continue,
            };
            constraints.push(format!("{name}{range}"));
        }
        let Some(solved) = self.oracles[0].resolve_highest(constraints)? else {
            return Ok(None);
        };
        let moved = solved
            .into_iter()
            .filter(|(name, _)| point.contains_key(name));
        let fit = |fitted, (name, version): (Name, Version)| {
            self.with(&fitted, &name, &version.without_local())
        };
        Ok(Some(moved.fold(Versions::new(), fit)))
    }

    /// Finds the first of `points` for which `predicate` is true. The points that the search is
    /// likely to need next are tried at the same time.
    pub fn find(
        &mut self,
        points: &[Versions],
        method: Method,
        mut predicate: impl FnMut(&mut Self, &Versions) -> Result<bool>,
    ) -> Result<Option<usize>> {
        let mut answers = BTreeMap::new();
        method.find(points.len(), |index| {
            let upcoming = method.upcoming(points.len(), &answers).into_iter();
            self.run_speculatively(&Vec::from_iter(upcoming.map(|index| &points[index])))?;
            let answer = predicate(self, &points[index])?;
            answers.insert(index, answer);
            Ok(answer)
        })
    }

    /// If the first of `points` needs a trial, runs it together with the next ones. Errors are left
    /// for the time when a result is needed.
    pub fn run_speculatively(&mut self, points: &[&Versions]) -> Result<()> {
        let packages = |point: &&Versions| Packages::Minimal((*point).clone());
        let is_new = |point: &&&Versions| {
            !self.known.contains_key(**point)
                && self
                    .load_result(&packages(point), Some(&self.scope), false)
                    .is_none()
        };
        if !self.can_share_checkout() || !points.first().is_some_and(|point| is_new(&point)) {
            return Ok(());
        }
        let new = points.iter().filter(is_new).map(packages);
        let jobs: Vec<_> = new.zip(self.oracles.clone()).collect();
        if jobs.len() < 2 {
            return Ok(());
        }
        let labels = jobs.iter().map(|(packages, _)| describe_packages(packages));
        self.report
            .progress(format!("trying {}", text::join(labels, "; ")));
        let scope = self.scope.clone();
        let results = schedule::parallel(&jobs, |(packages, oracle)| {
            oracle.run_trial(packages, Some(&scope))
        });
        for ((packages, _), result) in jobs.iter().zip(results) {
            if let Ok(result) = result {
                self.save(packages, Some(&scope), false, &result)?;
            }
        }
        Ok(())
    }

    /// Returns whether trials run nothing but tests. Other steps often write to the checkout.
    fn can_share_checkout(&self) -> bool {
        let Scope {
            checks, test_steps, ..
        } = &self.scope;
        let steps = self.step_names.iter().copied();
        let needed = steps
            .rev()
            .skip_while(|name| checks.iter().all(|check| check.step != *name));
        !self.is_strict() && needed.into_iter().all(|name| test_steps.contains(name))
    }

    /// Returns whether every failure has to happen twice. Otherwise only those are repeated on which
    /// the answer rests.
    fn is_strict(&self) -> bool {
        self.is_flaky || !self.scope.is_short()
    }

    /// Returns whether a failure at `point` happens again when nothing else is running. If it does
    /// not, no earlier failure counts any longer until it has happened twice.
    pub fn fails_again(&mut self, point: &Versions) -> Result<bool> {
        if self.is_strict() || self.observe(point)?.versions.is_empty() {
            return Ok(true);
        }
        let scope = self.scope.clone();
        let second =
            self.load_or_run_trial(&Packages::Minimal(point.clone()), Some(&scope), true)?;
        let has_evidence = |failed: &Failed| !failed.cause.is_inconclusive();
        self.is_flaky = !failures(&second, &scope).iter().any(has_evidence);
        if self.is_flaky {
            self.known.clear();
        }
        Ok(!self.is_flaky)
    }

    /// Runs the checks of `scope`, even if these packages have been tried before.
    pub fn run_uncached_trial(
        &mut self,
        packages: &Packages,
        scope: &Scope,
    ) -> Result<Observation> {
        *self.repeats.entry(packages.clone()).or_default() += 1;
        self.known.clear();
        let result = self.load_or_run_trial(packages, Some(scope), false)?;
        Ok(Observation {
            point: Versions::new(),
            failures: failures(&result, scope),
            versions: result.versions,
        })
    }

    /// Runs all the steps at `point`. If `may_run` is false, it only looks in the journal.
    pub fn run_everything(
        &mut self,
        point: &Versions,
        may_run: bool,
    ) -> Result<Option<TrialResult>> {
        let packages = Packages::Minimal(point.clone());
        *self.repeats.entry(packages.clone()).or_default() += 1;
        // The failures that do not count must not keep other tests and steps from running.
        let scope = Scope {
            reach: Reach::Everything,
            ..self.scope.of([])
        };
        let scope = Some(&scope).filter(|scope| !scope.ignored.is_empty());
        if !may_run {
            return Ok(self.load_result(&packages, scope, false));
        }
        self.load_or_run_trial(&packages, scope, false).map(Some)
    }

    /// Returns the result of a trial from the journal, or runs the trial in the cell's environment.
    fn load_or_run_trial(
        &mut self,
        packages: &Packages,
        scope: Option<&Scope>,
        is_second: bool,
    ) -> Result<TrialResult> {
        self.seconds = 0.0;
        if let Some(saved) = self.load_result(packages, scope, is_second) {
            return Ok(saved);
        }
        self.report
            .progress(format!("trying {}", describe_packages(packages)));
        let result = self.oracles[0].run_trial(packages, scope)?;
        self.save(packages, scope, is_second, &result)?;
        Ok(result)
    }

    fn key(
        &self,
        packages: &Packages,
        scope: Option<&Scope>,
        is_second: bool,
    ) -> serde_json::Value {
        serde_json::json!((packages, scope, self.repeats.get(packages), is_second))
    }

    fn load_result(
        &self,
        packages: &Packages,
        scope: Option<&Scope>,
        is_second: bool,
    ) -> Option<TrialResult> {
        let saved = self.journal.get(&self.key(packages, scope, is_second))?;
        Some(TrialResult {
            seconds: 0.0,
            ..saved
        })
    }

    /// Reports a finished trial, and saves it unless it should run again after an interruption.
    fn save(
        &mut self,
        packages: &Packages,
        scope: Option<&Scope>,
        is_second: bool,
        result: &TrialResult,
    ) -> Result<()> {
        let checked = scope.filter(|scope| !scope.checks.is_empty() || scope.is_empty());
        let failures = checked.map_or_else(
            || list_all_failures(result),
            |scope| failures(result, scope),
        );
        let outcome = failures
            .first()
            .map_or("passes", |failed| &failed.cause.message);
        let how = match checked {
            None => ", with the whole suite",
            Some(_) if is_second => ", again",
            Some(_) => "",
        };
        self.report
            .info(format!("{}{how}: {outcome}", describe_packages(packages)));
        self.count += usize::from(checked.is_some());
        self.seconds = result.seconds;
        let is_inconclusive = |failed: &Failed| failed.cause.is_inconclusive();
        if !failures.is_empty() && failures.iter().all(is_inconclusive) {
            return Ok(());
        }
        self.journal
            .save(&self.key(packages, scope, is_second), result)
    }
}

/// Returns the checks of `scope` that failed. If the steps could not run, all of them did.
fn failures(result: &TrialResult, scope: &Scope) -> Vec<Failed> {
    let Some(failure) = &result.failure else {
        return scope.failures(&result.steps);
    };
    let checks = scope.checks.iter().cloned();
    let checks = checks.chain(
        scope
            .checks
            .is_empty()
            .then(|| create_installation_failure("").check),
    );
    let failed = |check| Failed {
        check,
        cause: failure.clone(),
    };
    checks.map(failed).collect()
}

/// Returns everything that failed in a run of all the steps.
pub fn list_all_failures(result: &TrialResult) -> Vec<Failed> {
    match result.failure {
        Some(_) => failures(result, &Scope::default()),
        None => Run::failures(&result.steps),
    }
}

/// Returns a failure that happened before any step could run.
fn create_installation_failure(message: &str) -> Failed {
    Failed {
        check: Check {
            step: String::new(),
            target: Target::Start,
        },
        cause: Cause::new(message),
    }
}

/// Describes the packages for a line of progress.
fn describe_packages(packages: &Packages) -> String {
    const MAX_PACKAGES: usize = 4;
    match packages {
        Packages::Latest => "the latest versions".to_owned(),
        Packages::Minimal(point) if point.is_empty() => "the declared floors".to_owned(),
        Packages::Minimal(point) => {
            let versions = point
                .iter()
                .map(|(name, version)| format!("{name} {version}"));
            let more = point
                .len()
                .checked_sub(MAX_PACKAGES)
                .filter(|more| *more > 0);
            let more = more.map(|more| format!("and {more} more"));
            text::join(versions.take(MAX_PACKAGES).chain(more), ", ")
        }
    }
}
