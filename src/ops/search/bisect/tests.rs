//! Tests the bisection against an oracle that installs nothing.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Findings;
use super::search::{Packages, Releases, Search};
use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::ops::search::check::{Run, Scope};
use crate::ops::search::journal::Journal;
use crate::ops::search::oracle::{TrialOracle, TrialResult, Versions};
use crate::python::Name;

/// Eight packages, `p0` to `p7`, whose versions go from 1 at the good end to 9 at the bad end.
struct FakeOracle<F> {
    releases: Releases,
    /// Returns whether the test fails, from the version of each package and the trial's number.
    fails: F,
    trial_count: AtomicUsize,
}

impl<F: Fn(&[u64], usize) -> bool + Sync> TrialOracle for FakeOracle<F> {
    type Packages = Packages;

    fn run_trial(&self, packages: &Packages, _: Option<&Scope>) -> Result<TrialResult> {
        let select = |name: &Name| match packages {
            Packages::GoodEnd => 0,
            Packages::BadEnd => 8,
            Packages::Upgraded(point) => point.get(name).copied().unwrap_or(0),
        };
        let releases = self.releases.iter();
        let versions: Versions = releases
            .map(|(name, list)| (name.clone(), list[select(name)].clone()))
            .collect();
        let numbers = Vec::from_iter(versions.values().map(|version| version.release()[0]));
        let fails = (self.fails)(&numbers, self.trial_count.fetch_add(1, Ordering::SeqCst));
        Ok(TrialResult {
            versions,
            steps: Run::example(fails.then_some(("a.py::test", "no")).as_slice()),
            ..TrialResult::default()
        })
    }
}

/// Returns the findings of a bisection, and its number of trials.
fn run_search(fails: impl Fn(&[u64], usize) -> bool + Sync) -> (Findings, usize) {
    let versions = Vec::from_iter((1..=9).map(|number| number.to_string().parse().unwrap()));
    let names = (0..8).map(|index| format!("p{index}").parse().unwrap());
    let oracle = FakeOracle {
        releases: names.map(|name| (name, versions.clone())).collect(),
        fails,
        trial_count: AtomicUsize::new(0),
    };
    let (directory, report) = (tempfile::tempdir().unwrap(), Reporter::silent());
    let journal = Journal::example(directory.path());
    let findings = Search::new(&oracle, &oracle.releases, journal, &report).finish();
    (findings.unwrap(), oracle.trial_count.into_inner())
}

fn list_culprits(findings: &Findings) -> Vec<String> {
    let culprits = findings.culprits.iter();
    culprits
        .map(|culprit| format!("{} {} +{}", culprit.name, culprit.bad, culprit.with.len()))
        .collect()
}

#[test]
fn one_culprit_takes_a_logarithmic_number_of_trials() {
    for package in 0..8 {
        for first_bad in 2..=9 {
            let (findings, trial_count) = run_search(|versions, _| versions[package] >= first_bad);
            assert_eq!(
                list_culprits(&findings),
                [format!("p{package} {first_bad} +0")]
            );
            assert!(trial_count <= 13, "{trial_count}");
        }
    }
}

#[test]
fn culprits_that_act_together_are_told_from_independent_ones() {
    let (together, _) = run_search(|versions, _| versions[1] >= 3 && versions[6] >= 7);
    assert_eq!(list_culprits(&together), ["p1 3 +1", "p6 7 +1"]);
    let (independent, _) = run_search(|versions, _| versions[1] >= 3 || versions[6] >= 7);
    assert_eq!(list_culprits(&independent), ["p1 3 +0", "p6 7 +0"]);
}

#[test]
fn no_package_is_blamed_for_a_failure_that_is_constant_or_flaky() {
    let (constant, _) = run_search(|_, _| true);
    assert!(constant.culprits.is_empty() && constant.has_no_good_end);
    let (flaky, _) = run_search(|_, trial| trial == 0);
    assert!(flaky.culprits.is_empty() && flaky.reason.unwrap().contains("flaky"));
}
