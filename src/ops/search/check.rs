//! Describes the parts of a cell's steps that a trial runs, and judges a run by them.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::manifest::step::On;
use crate::manifest::suite::Runner;
use crate::plan::Plan;
use crate::record::diagnosis::Cause;
use crate::record::{Outcome, StepRecord};
use crate::run::suite::{Focus, Request};

/// The number of causes, and of tests for each cause, that stand for all the failures of a run.
const MAX_CAUSES: usize = 8;
const MAX_TESTS_PER_CAUSE: usize = 2;

/// One thing that passes or fails in a trial.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Check {
    pub step: String,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Target {
    /// A test, or a file that pytest has to collect.
    Test(String),
    /// The test runner starts and ends. For a step without one, the step passes.
    Start,
    /// pytest collects every file.
    Collection,
    /// The step passes.
    Step,
}

impl Check {
    pub fn test(&self) -> Option<&str> {
        match &self.target {
            Target::Test(name) => Some(name),
            _ => None,
        }
    }
}

/// A check that failed, and why.
#[derive(Debug, Clone)]
pub struct Failed {
    pub check: Check,
    pub cause: Cause,
}

impl Failed {
    fn new(step: &str, target: Target, cause: &Cause) -> Self {
        let step = step.to_owned();
        Self {
            check: Check { step, target },
            cause: Cause {
                message: cause.message.clone(),
                suspects: cause.suspects.clone(),
                raised_in: cause.raised_in.clone(),
                lacking: cause.lacking.clone(),
                tests: Vec::new(),
            },
        }
    }
}

/// Chooses a few failures that stand for all. Tests in different files are preferred.
pub fn representatives(failures: &[Failed]) -> Vec<Failed> {
    let mut by_cause = IndexMap::<String, IndexMap<Option<&str>, &Failed>>::new();
    for failed in failures {
        let file = failed.check.test().and_then(|name| name.split("::").next());
        let files = by_cause.entry(failed.cause.signature()).or_default();
        files.entry(file).or_insert(failed);
    }
    let causes = by_cause.into_values().take(MAX_CAUSES);
    let tests = causes.flat_map(|files| files.into_values().take(MAX_TESTS_PER_CAUSE));
    tests.cloned().collect()
}

/// What one step did in one run, as a journal stores it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepRun {
    name: String,
    has_run: bool,
    /// Whether the step runs tests that envgrid can choose among.
    has_tests: bool,
    /// Whether its test runner reached the end of its run.
    has_finished: bool,
    /// The causes of its failure. There are none if it did not fail the cell.
    causes: Vec<Cause>,
}

/// What all the steps did in one run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Run(Vec<StepRun>);

impl Run {
    pub fn of(records: &[StepRecord], plan: &Plan) -> Self {
        let step_run = |record: &StepRecord| {
            let step = plan.steps.iter().find(|step| *step.name == record.name);
            let is_suite = step.is_some_and(|step| step.suite.is_some());
            let is_reported = is_suite || record.reports_tests();
            let mut causes = match &record.diagnosis {
                Some(diagnosis) if record.fails_cell() => diagnosis.causes.clone(),
                _ => Vec::new(),
            };
            if !is_reported {
                // Names that were read from the output cannot be used to choose tests.
                causes.iter_mut().for_each(|cause| cause.tests.clear());
            }
            let names_pytest =
                step.is_some_and(|step| plan.preview_command(step).contains("pytest"));
            StepRun {
                name: record.name.clone(),
                has_run: record.outcome != Outcome::Skipped,
                // pytest reports nothing if it fails while it starts.
                has_tests: is_reported || names_pytest && record.fails_cell(),
                has_finished: record.evidence.has_finished,
                causes,
            }
        };
        Self(records.iter().map(step_run).collect())
    }

    /// Returns a run of the step `tests`, in which each of these tests failed with its message.
    #[cfg(test)]
    pub fn example(failures: &[(&str, &str)]) -> Self {
        let causes = failures.iter().map(|(test, message)| Cause {
            tests: vec![(*test).to_owned()],
            ..Cause::new(message)
        });
        Self(vec![StepRun {
            name: "tests".into(),
            has_run: true,
            has_tests: true,
            has_finished: true,
            causes: causes.collect(),
        }])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the steps that run tests which envgrid can choose among.
    pub fn test_steps(&self) -> impl Iterator<Item = String> {
        let steps = self.0.iter().filter(|step| step.has_tests);
        steps.map(|step| step.name.clone())
    }

    /// Returns whether a failure kept tests or steps from running.
    pub fn has_stopped_early(&self) -> bool {
        let mut steps = self.0.iter().skip_while(|step| step.causes.is_empty());
        steps.any(|step| !step.has_run || !step.causes.is_empty() && !step.has_finished)
    }

    /// Returns everything that failed.
    pub fn failures(&self) -> Vec<Failed> {
        let mut failures = Vec::new();
        for step in &self.0 {
            for cause in &step.causes {
                let tests = cause.tests.iter().map(|test| Target::Test(test.clone()));
                let other = if step.has_finished {
                    Target::Step
                } else {
                    Target::Start
                };
                let targets = tests.chain(cause.tests.is_empty().then_some(other));
                failures.extend(targets.map(|target| Failed::new(&step.name, target, cause)));
            }
        }
        failures
    }
}

/// How much runs along with the tests that are checked. It grows if a test fails only after others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum Reach {
    #[default]
    Tests,
    Files,
    Everything,
}

/// The checks of a trial, and what it has to run for them.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Scope {
    pub checks: BTreeSet<Check>,
    pub reach: Reach,
    /// The steps that run tests. Those without a check are skipped.
    pub test_steps: BTreeSet<String>,
    /// The tests whose failures do not count.
    #[serde(skip)]
    pub ignored: BTreeSet<Check>,
}

impl Scope {
    /// Returns the same scope with other checks.
    pub fn of<'a>(&self, failures: impl IntoIterator<Item = &'a Failed>) -> Self {
        let checks = failures.into_iter().map(|failed| failed.check.clone());
        Self {
            checks: checks.collect(),
            ..self.clone()
        }
    }

    /// Returns whether a trial has nothing to run.
    pub fn is_empty(&self) -> bool {
        self.checks.is_empty() && self.reach != Reach::Everything
    }

    /// Returns whether a trial runs only some tests, and not a whole step.
    pub fn is_short(&self) -> bool {
        let is_test_step = |check: &Check| self.test_steps.contains(&check.step);
        self.reach != Reach::Everything && self.checks.iter().all(is_test_step)
    }

    /// Narrows `request` to this scope. Earlier steps without tests still run, because they may
    /// prepare something.
    pub fn narrow(&self, request: &mut Request, plan: &Plan) {
        let mut focus = Focus::default();
        let mut is_before_a_check = false;
        let steps = if self.reach == Reach::Everything {
            &[][..]
        } else {
            &plan.steps
        };
        for step in steps.iter().rev() {
            let name = step.name.to_string();
            let checks: Vec<&Check> = self
                .checks
                .iter()
                .filter(|check| check.step == name)
                .collect();
            let is_needed = is_before_a_check || step.on == On::Always;
            is_before_a_check |= !checks.is_empty();
            if checks.is_empty() {
                if !is_needed || self.test_steps.contains(&name) {
                    focus.skipped_steps.insert(name);
                }
            } else if step
                .suite
                .as_ref()
                .is_some_and(|suite| suite.runner == Runner::Ctest)
            {
                let tests = checks
                    .into_iter()
                    .filter_map(Check::test)
                    .map(str::to_owned);
                request.failed.insert(name, tests.collect());
            } else {
                let entries = checks.into_iter().filter_map(|check| self.entry(check));
                focus.tests.insert(name, entries.collect());
            }
        }
        request.focus = Some(focus);
    }

    /// Returns the entry of [`Focus::tests`] for a check.
    fn entry(&self, check: &Check) -> Option<String> {
        match (&check.target, self.reach) {
            (Target::Test(name), Reach::Files) => Some(format!("{}::", name.split("::").next()?)),
            (Target::Test(name), _) if name != UNNAMED_COLLECTOR => Some(name.clone()),
            (Target::Test(_) | Target::Collection, _) => Some("*".to_owned()),
            (Target::Start | Target::Step, _) => None,
        }
    }

    /// Returns the checks that failed in `run`.
    pub fn failures(&self, run: &Run) -> Vec<Failed> {
        let mut by_test = BTreeMap::new();
        for step in &run.0 {
            for cause in &step.causes {
                by_test.extend(
                    cause
                        .tests
                        .iter()
                        .map(|test| ((&step.name, test.as_str()), cause)),
                );
            }
        }
        let failure = |check: &Check| {
            let exact = check
                .test()
                .and_then(|test| by_test.get(&(&check.step, test)));
            let cause = exact.copied().or_else(|| self.indirect_cause(check, run))?;
            Some(Failed::new(&check.step, check.target.clone(), cause))
        };
        self.checks.iter().filter_map(failure).collect()
    }

    /// Returns the cause if `check` failed through something other than a test of the same name.
    fn indirect_cause<'r>(&self, check: &Check, run: &'r Run) -> Option<&'r Cause> {
        let step = run.0.iter().find(|step| step.name == check.step)?;
        if !step.has_run {
            return run.0.iter().find_map(|step| step.causes.first());
        }
        let as_check = |test: &str| Check {
            step: step.name.clone(),
            target: Target::Test(test.to_owned()),
        };
        let function = |id: &'_ str| id.split('[').next().map(str::to_owned);
        let is_relevant = |failed: &String| match &check.target {
            Target::Start => false,
            Target::Step => !self.ignored.contains(&as_check(failed)),
            Target::Collection => {
                !failed.contains("::") && !self.ignored.contains(&as_check(failed))
            }
            Target::Test(name) => {
                let inner = name.strip_prefix(failed.as_str());
                let stands_in = self.reach == Reach::Tests
                    && function(name) == function(failed)
                    && !self.checks.contains(&as_check(failed));
                inner.is_some_and(|inner| inner.starts_with([':', '/']))
                    || failed == UNNAMED_COLLECTOR
                    || stands_in
            }
        };
        let counts = |cause: &&Cause| {
            let fails_step = cause.tests.is_empty() && check.target == Target::Step;
            fails_step || cause.tests.iter().any(is_relevant)
        };
        match step.causes.iter().find(counts) {
            None if !step.has_finished => step.causes.last(),
            cause => cause,
        }
    }
}

/// The name under which the pytest plugin reports a failure to collect that belongs to no file.
const UNNAMED_COLLECTOR: &str = "(collecting)";

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether `target` fails in a step in which these tests failed.
    fn fails(target: Target, failed: &[&str], has_finished: bool) -> bool {
        let cause = Cause {
            tests: failed.iter().map(ToString::to_string).collect(),
            ..Cause::new("no")
        };
        let run = Run(vec![StepRun {
            name: "t".into(),
            has_run: true,
            has_tests: true,
            has_finished,
            causes: vec![cause],
        }]);
        let scope = Scope {
            checks: [Check {
                step: "t".into(),
                target,
            }]
            .into(),
            ..Scope::default()
        };
        !scope.failures(&run).is_empty()
    }

    #[test]
    fn a_test_fails_with_its_file_its_renamed_case_or_its_runner() {
        let test = || Target::Test("a/b.py::t[1]".into());
        for failed in [
            "a/b.py::t[1]",
            "a/b.py::t[one]",
            "a/b.py",
            "a",
            "(collecting)",
        ] {
            assert!(fails(test(), &[failed], true), "{failed}");
        }
        assert!(fails(test(), &[], false));
        assert!(!fails(test(), &["a/b.py::u", "a/b", "c.py"], true));
    }

    #[test]
    fn a_coverage_goal_fails_only_the_step() {
        assert!(fails(Target::Step, &[], true));
        assert!(!fails(Target::Start, &[], true));
        assert!(!fails(Target::Collection, &["a.py::t"], true));
        assert!(fails(Target::Collection, &["a.py"], true));
    }
}
