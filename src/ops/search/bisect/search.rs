//! Decides which trials a bisection runs, and what their results prove.

use std::collections::BTreeMap;
use std::fmt::Display;

use indexmap::IndexSet;
use serde::Serialize;

use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::{Note, Reporter};
use crate::base::text;
use crate::ops::search::check::{self, Failed, Run, Scope};
use crate::ops::search::journal::Journal;
use crate::ops::search::oracle::{self, TrialOracle, TrialResult};
use crate::ops::search::space::{self, Point};
use crate::python::{Name, Version};

/// If more tests than this fail at the bad end, the trials run only a few for each cause.
const MAX_TESTS: usize = 50;

/// For each package that differs between the ends, its releases from the good one to the bad one.
pub type Releases = BTreeMap<Name, Vec<Version>>;

/// A package whose change of version makes the steps fail.
#[derive(Debug, Clone, Serialize)]
pub struct Culprit {
    pub name: Name,
    /// The last release that passes.
    pub good: Version,
    /// The first release that fails.
    pub bad: Version,
    /// The version at the bad end.
    pub latest: Version,
    /// The other culprits that must change too before the steps fail.
    pub with: Vec<Name>,
    /// The line of output that best describes the failure.
    pub failure: String,
    /// The tests that fail, as far as they are known.
    pub tests: Vec<String>,
    /// The releases from `bad` to `latest`.
    #[serde(skip)]
    pub since_bad: Vec<Version>,
}

/// The result of a bisection.
#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub culprits: Vec<Culprit>,
    /// The number of times that the steps ran.
    pub runs: usize,
    /// The explanation, if no culprit was found.
    pub reason: Option<String>,
    /// Whether the steps fail at the good end too, so that an earlier one may still help.
    #[serde(skip)]
    pub has_no_good_end: bool,
}

/// The packages of a trial.
pub enum Packages {
    GoodEnd,
    BadEnd,
    /// The good end, with these changes.
    Upgraded(Point),
}

/// A trial at one end of the search.
#[derive(Clone, Copy, Serialize)]
enum EndTrial {
    Good,
    Bad,
    BadWithScope,
}

pub struct Search<'a> {
    oracle: &'a dyn TrialOracle<Packages = Packages>,
    releases: &'a Releases,
    /// The finished trials. The `failure` of each is the one that counts as evidence, if any does.
    journal: Journal,
    report: &'a Reporter,
    /// The part of the steps that the trials run, or `None` if they run everything.
    scope: Option<Scope>,
    /// Whether the steps have been flaky. If so, a failure counts only if it happens twice.
    is_flaky: bool,
    /// Whether any trial between the two ends has failed. That shows that the bad end did not fail by
    /// chance.
    has_seen_failure: bool,
    passed_trials: usize,
    has_no_good_end: bool,
}

fn create_no_culprit_error(reason: impl Display) -> Error {
    Error::new(Exit::Failed, format!("no dependency is to blame: {reason}"))
}

fn create_flaky_error() -> Error {
    create_no_culprit_error("the steps are flaky, and fail only now and then")
}

impl<'a> Search<'a> {
    pub fn new(
        oracle: &'a dyn TrialOracle<Packages = Packages>,
        releases: &'a Releases,
        journal: Journal,
        report: &'a Reporter,
    ) -> Self {
        Self {
            oracle,
            releases,
            journal,
            report,
            scope: None,
            is_flaky: false,
            has_seen_failure: false,
            passed_trials: 0,
            has_no_good_end: false,
        }
    }

    /// Runs the search to its end, and deletes its journal.
    pub fn finish(mut self) -> Result<Findings> {
        let mut findings = Findings::default();
        match self.find_culprits() {
            Ok(culprits) => findings.culprits = culprits,
            Err(error) if error.exit() == Exit::Failed => {
                findings.reason = Some(error.message().to_owned())
            }
            Err(error) => return Err(error),
        }
        findings.has_no_good_end = self.has_no_good_end;
        self.journal.delete()?;
        Ok(findings)
    }

    fn find_culprits(&mut self) -> Result<Vec<Culprit>> {
        let mut suspects: Point = self
            .releases
            .iter()
            .map(|(name, releases)| (name.clone(), releases.len() - 1))
            .collect();
        self.report.info(format!(
            "the two ends differ in {}",
            text::count(suspects.len(), "package")
        ));
        let bad = self.run_end(EndTrial::Bad, false)?;
        let bad_failure = bad
            .failure
            .ok_or_else(|| create_no_culprit_error("the steps pass at the bad end"))?;
        self.choose_scope(&bad.steps)?;
        self.check_good_end()?;
        if suspects.is_empty() {
            return Err(create_no_culprit_error(
                "no package changed its version; `envgrid diff` shows what else differs",
            ));
        }
        let mut order: IndexSet<Name> = bad_failure.suspects.into_iter().collect();
        order.extend(suspects.keys().cloned());
        let order = Vec::from_iter(order);
        let mut culprits = Vec::new();
        loop {
            let Some((smallest, message)) = self.find_smallest_failure(&suspects, &order)? else {
                continue;
            };
            let failures = self.get_result(&smallest)?.steps.failures();
            let tests = failures.iter().filter_map(|failed| failed.check.test());
            let tests: Vec<String> = tests.map(str::to_owned).collect();
            for (name, &offset) in &smallest {
                let releases = &self.releases[name];
                let others = smallest.keys().filter(|other| *other != name);
                culprits.push(Culprit {
                    name: name.clone(),
                    good: releases[offset - 1].clone(),
                    bad: releases[offset].clone(),
                    latest: releases[releases.len() - 1].clone(),
                    with: others.cloned().collect(),
                    failure: message.clone(),
                    tests: tests.clone(),
                    since_bad: releases[offset..].to_vec(),
                });
                suspects.remove(name);
            }
            // One of the remaining upgrades may also break the cell by itself.
            let remaining = self.get_result(&suspects)?;
            let reached = self.find_reached_point(&suspects)?;
            let pulls_in_a_culprit = reached.keys().any(|name| !suspects.contains_key(name));
            if suspects.is_empty()
                || pulls_in_a_culprit
                || remaining.failure.is_none()
                || !self.fails_again(&suspects)?
            {
                return Ok(culprits);
            }
        }
    }

    /// Narrows the trials to the tests that failed at the bad end, if those also fail by themselves.
    fn choose_scope(&mut self, bad: &Run) -> Result<()> {
        let mut failures = bad.failures();
        failures.retain(|failed| !failed.cause.is_inconclusive());
        if failures.len() > MAX_TESTS {
            failures = check::representatives(&failures);
        }
        let base = Scope {
            test_steps: bad.test_steps().collect(),
            ..Scope::default()
        };
        let scope = base.of(&failures);
        if failures.is_empty() || !scope.is_short() {
            return Ok(());
        }
        self.scope = Some(scope.clone());
        let repeated = scope.failures(&self.run_end(EndTrial::BadWithScope, false)?.steps);
        self.scope = (!repeated.is_empty()).then(|| base.of(&repeated));
        Ok(())
    }

    /// Stops checking the tests that also fail at the good end. It is an error if all of them do.
    fn check_good_end(&mut self) -> Result<()> {
        let good = self.run_end(EndTrial::Good, true)?;
        let Some(failure) = good.failure else {
            return Ok(());
        };
        if let Some(scope) = &mut self.scope {
            let failures = scope.failures(&good.steps);
            if (1..scope.checks.len()).contains(&failures.len()) {
                for failed in &failures {
                    scope.checks.remove(&failed.check);
                }
                let message = format!(
                    "ignoring {} that the good versions fail too ({})",
                    text::count(failures.len(), "test"),
                    failure.message
                );
                self.report.note(Note::new("no-evidence", message));
                return Ok(());
            }
        }
        self.has_no_good_end = true;
        Err(create_no_culprit_error(format!(
            "the steps fail with the good versions too ({})",
            failure.message
        )))
    }

    /// Returns the smallest part of `point` that fails, and its error message.
    ///
    /// Returns `None` if the steps turn out to be flaky. The caller must then call it again.
    fn find_smallest_failure(
        &mut self,
        point: &Point,
        order: &[Name],
    ) -> Result<Option<(Point, String)>> {
        let mut smallest = space::shrink(point, order, |point| self.is_failing(point))?;
        // A package may fail only because it requires a bad release of another package.
        let mut pulled_in = self.find_reached_point(&smallest)?;
        pulled_in.retain(|name, _| !smallest.contains_key(name) && point.contains_key(name));
        if !pulled_in.is_empty() && self.is_failing(&pulled_in)? {
            smallest = space::shrink(&pulled_in, order, |point| self.is_failing(point))?;
        }
        // A single package with its version from the bad end has already failed twice: once with
        // the other upgrades, and once by itself.
        let has_failed_twice = smallest.len() == 1
            && point.len() > 1
            && smallest.iter().all(|(name, offset)| point[name] == *offset);
        match self.get_result(&smallest)?.failure {
            Some(failure) if has_failed_twice || self.fails_again(&smallest)? => {
                Ok(Some((smallest, failure.message)))
            }
            _ if self.is_flaky => Err(create_flaky_error()),
            _ => {
                self.report.note(Note::new(
                    "flaky",
                    "the steps are flaky, so a failure now counts only if it happens twice",
                ));
                self.is_flaky = true;
                match self.run_end(EndTrial::Bad, true)?.failure {
                    Some(_) => Ok(None),
                    None => Err(create_flaky_error()),
                }
            }
        }
    }

    /// Returns the result of a trial at one end. With `retry`, a failure has to happen twice.
    fn run_end(&mut self, end: EndTrial, retry: bool) -> Result<TrialResult> {
        let key = (end, retry);
        if let Some(saved) = self.journal.get(&key) {
            return Ok(saved);
        }
        let (packages, label) = match end {
            EndTrial::Good => (Packages::GoodEnd, "the good end"),
            EndTrial::Bad => (Packages::BadEnd, "the bad end"),
            EndTrial::BadWithScope => (Packages::BadEnd, "the bad end, with only the failures"),
        };
        let result = self.run_trial(&packages, label, retry)?;
        self.journal.save(&key, &result)?;
        Ok(result)
    }

    /// Returns whether the steps fail at `point`.
    fn is_failing(&mut self, point: &Point) -> Result<bool> {
        let fails = self.get_result(point)?.failure.is_some();
        self.has_seen_failure |= fails;
        self.passed_trials += usize::from(!fails);
        // If a whole bisection's worth of trials has passed and none has failed, the failure at
        // the bad end may have been flaky, so it is checked again.
        let bisection_depth = self.releases.len().next_power_of_two().ilog2() as usize;
        let is_suspicious = !self.has_seen_failure && self.passed_trials > bisection_depth;
        if is_suspicious && self.run_end(EndTrial::Bad, true)?.failure.is_none() {
            return Err(create_flaky_error());
        }
        Ok(fails)
    }

    /// Returns whether the steps also fail in a second trial of `point`.
    fn fails_again(&mut self, point: &Point) -> Result<bool> {
        Ok(self.load_or_run_trial(point, true)?.failure.is_some())
    }

    /// Returns the result of the first trial of `point`.
    fn get_result(&mut self, point: &Point) -> Result<TrialResult> {
        self.load_or_run_trial(point, false)
    }

    /// Returns the result of a trial from the journal, or runs the trial if it is new. The journal
    /// saves a repeated trial separately from the first one.
    fn load_or_run_trial(&mut self, point: &Point, is_repeat: bool) -> Result<TrialResult> {
        if point.is_empty() {
            return Ok(TrialResult::default());
        }
        if self.is_bad_end(point) && !is_repeat {
            return self.run_end(EndTrial::Bad, self.is_flaky);
        }
        let key = (point, is_repeat, self.is_flaky);
        // Only failures have to be confirmed, so a point that passed its first trial is not rerun.
        let earlier_pass = || {
            self.journal
                .get(&(point, false, false))
                .filter(|saved| saved.failure.is_none())
        };
        if let Some(saved) = self.journal.get(&key).or_else(earlier_pass) {
            return Ok(saved);
        }
        let packages = Packages::Upgraded(point.clone());
        let result = self.run_trial(&packages, &self.describe_point(point), self.is_flaky)?;
        self.journal.save(&key, &result)?;
        Ok(result)
    }

    /// Describes `point` for a progress line.
    fn describe_point(&self, point: &Point) -> String {
        if point.len() > 3 {
            return format!("{} upgrades", point.len());
        }
        let packages = point
            .iter()
            .map(|(name, offset)| format!("{name} {}", self.releases[name][*offset]));
        text::join(packages, ", ")
    }

    /// Returns how far each package has really moved in the trial of `point`. Moving one package can
    /// force others to move with it.
    fn find_reached_point(&mut self, point: &Point) -> Result<Point> {
        if point.is_empty() || self.is_bad_end(point) {
            return Ok(point.clone());
        }
        let versions = self.get_result(point)?.versions;
        let mut reached = Point::new();
        for (name, releases) in self.releases {
            let offset = releases
                .iter()
                .position(|release| Some(release) == versions.get(name));
            if let Some(offset @ 1..) = offset {
                reached.insert(name.clone(), offset);
            }
        }
        Ok(reached)
    }

    fn is_bad_end(&self, point: &Point) -> bool {
        let mut releases = self.releases.iter();
        releases.all(|(name, releases)| point.get(name) == Some(&(releases.len() - 1)))
    }

    /// Runs a new trial. With `retry`, a failure has to happen twice.
    fn run_trial(&self, packages: &Packages, label: &str, retry: bool) -> Result<TrialResult> {
        self.report.progress(format!("trying {label}"));
        let mut result = self.oracle.run_trial(packages, self.scope.as_ref())?;
        if result.failure.is_none() {
            let mut failures = self.list_failures(&result.steps);
            let is_inconclusive = |failed: &Failed| failed.cause.is_inconclusive();
            if !failures.is_empty() && (retry || failures.iter().all(is_inconclusive)) {
                let second = self.oracle.run_trial(packages, self.scope.as_ref())?;
                failures = oracle::confirm_failures(
                    &failures,
                    self.list_failures(&second.steps),
                    self.report,
                )?;
            }
            let evidence = failures.into_iter().find(|failed| !is_inconclusive(failed));
            result.failure = evidence.map(|failed| failed.cause);
        }
        let outcome = match &result.failure {
            Some(cause) => &cause.message,
            None if result.steps.is_empty() => "does not resolve",
            None => "passes",
        };
        self.report.info(format!("{label}: {outcome}"));
        Ok(result)
    }

    fn list_failures(&self, run: &Run) -> Vec<Failed> {
        match &self.scope {
            Some(scope) => scope.failures(run),
            None => run.failures(),
        }
    }
}
