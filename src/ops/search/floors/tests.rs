//! Tests the search for floors against an oracle that installs nothing.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Kind;
use super::oracle::{FloorOracle, Packages};
use super::rounds::Search;
use super::trials::Trials;
use crate::base::diagnostic::Result;
use crate::base::event::Reporter;
use crate::deps::resolution::{Floor, Resolution};
use crate::ops::search::check::{Run, Scope};
use crate::ops::search::journal::Journal;
use crate::ops::search::oracle::{TrialOracle, TrialResult, Versions};
use crate::python::Name;
use crate::resolve::candidates::Candidate;

const NAMES: [&str; 3] = ["alpha", "beta", "gamma"];
const DECLARED_FLOOR: u64 = 3;
const LATEST: u64 = 20;

/// A project that requires each of [`NAMES`], and has a test for each.
struct FakeOracle {
    /// The lowest version of each package with which its test passes.
    true_floors: [u64; 3],
    whole_run_count: AtomicUsize,
}

fn create_versions(number: u64) -> Versions {
    NAMES
        .map(|name| (name.parse().unwrap(), number.to_string().parse().unwrap()))
        .into()
}

impl TrialOracle for FakeOracle {
    type Packages = Packages;

    fn run_trial(&self, packages: &Packages, scope: Option<&Scope>) -> Result<TrialResult> {
        self.whole_run_count
            .fetch_add(usize::from(scope.is_none()), Ordering::SeqCst);
        let versions: Versions = match packages {
            Packages::Latest => create_versions(LATEST),
            Packages::Minimal(point) => create_versions(DECLARED_FLOOR)
                .into_iter()
                .chain(point.clone())
                .collect(),
        };
        let tests = ["a.py::test", "b.py::test", "c.py::test"]
            .into_iter()
            .zip(NAMES);
        let is_too_old = |((version, floor), _): &((&crate::python::Version, u64), _)| {
            version.release()[0] < *floor
        };
        let failures = versions
            .values()
            .zip(self.true_floors)
            .zip(tests)
            .filter(is_too_old);
        let steps = Run::example(&Vec::from_iter(failures.map(|(_, test)| test)));
        Ok(TrialResult {
            versions,
            steps,
            failure: None,
            seconds: 1.0,
        })
    }
}

impl FloorOracle for FakeOracle {
    fn list_releases(&self, _: &Name, below_floor: bool) -> Result<Vec<Candidate>> {
        let first = if below_floor { 1 } else { DECLARED_FLOOR };
        Ok((first..=LATEST)
            .map(|number| Candidate::example(&number.to_string()))
            .collect())
    }

    fn is_pinned(&self, _: &Name) -> bool {
        false
    }

    fn resolve_highest(&self, _: Vec<String>) -> Result<Option<Versions>> {
        Ok(None)
    }
}

/// Returns the version that the search finds for each package, and its number of whole runs.
fn run_search(true_floors: [u64; 3], lower: bool) -> Result<(Vec<u64>, usize)> {
    let oracle = FakeOracle {
        true_floors,
        whole_run_count: AtomicUsize::new(0),
    };
    let start = create_versions(DECLARED_FLOOR);
    let floors = start.iter().map(|(name, version)| Floor {
        name: name.clone(),
        declared: Some(version.clone()),
        tested: version.clone(),
        reason: None,
        detail: None,
        is_raised_for_tools: false,
    });
    let resolution = Resolution {
        floors: floors.collect(),
        ..Resolution::default()
    };
    let (directory, report) = (tempfile::tempdir()?, Reporter::silent());
    let journal = Journal::example(directory.path());
    let mut trials = Trials::new(vec![&oracle], &resolution, vec!["tests"], journal, &report);
    trials.start = start;
    let mut search = Search::new(trials, "envgrid run".into());
    let mut versions = search.raise_floors(None)?;
    assert!(
        search
            .findings
            .values()
            .all(|finding| finding.kind == Kind::FalseFloor)
    );
    if lower {
        versions = search.lower_floors()?;
    }
    let numbers = versions
        .values()
        .map(|version| version.release()[0])
        .collect();
    Ok((numbers, oracle.whole_run_count.load(Ordering::SeqCst)))
}

#[test]
fn true_floors_take_one_run_of_the_whole_suite() {
    assert_eq!(run_search([1, 2, 3], false).unwrap(), (vec![3, 3, 3], 1));
}

#[test]
fn a_floor_that_no_version_satisfies_is_not_blamed() {
    let error = run_search([3, LATEST + 1, 3], false).unwrap_err();
    assert!(
        error.message().contains("probably not the cause"),
        "{error}"
    );
}

#[test]
fn a_floor_can_be_lowered_until_its_test_fails() {
    assert_eq!(run_search([2, 7, 1], true).unwrap().0, [2, 7, 1]);
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 32, ..crate::testing::seeded() })]

    #[test]
    fn false_floors_are_found_exactly_with_two_whole_runs(floors in proptest::array::uniform3(DECLARED_FLOOR..=LATEST)) {
        let (found, whole_run_count) = run_search(floors, false).unwrap();
        assert_eq!(found, floors);
        assert!(whole_run_count <= 2);
    }
}
