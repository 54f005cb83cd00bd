//! Tracks every test of a suite, and every attempt at it, across all passes.
//!
//! A pass is one start of the test runner. Retries and serial tests each need another one.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::protocol::{Answer, Question, Test};
use super::renamed::{self, Absent, Renamed};
use super::rules::{Rules, TestSelection};
use crate::record::evidence::{Checksum, Split};
use crate::record::results::{TestOutcome, TestResult};
use crate::run::test_events::{self, Attempt, NOT_RUN, Status, TestLog};

/// The decision about one test, and its attempts so far.
pub struct Entry {
    pub selection: TestSelection,
    /// The capabilities that the test needs.
    pub needs: Vec<String>,
    /// The number of the list that first had the test.
    list: usize,
    attempts: Vec<Attempt>,
}

/// What the runners of the current pass have listed so far.
#[derive(Default)]
struct Listed {
    /// Every listed name, and the old names of the tests that were listed under new ones.
    names: HashSet<String>,
    /// The renamed tests that this pass should run.
    renamed: Vec<Renamed>,
}

/// One run of the step's command, and the tests that it should run.
pub struct Pass {
    /// The tests to run. This is `None` in the first pass, which runs every test that is selected
    /// and is not serial.
    pub names: Option<HashSet<String>>,
    pub serial: bool,
    /// The number of the attempt, starting at 1.
    pub attempt: usize,
}

/// The counts of one finished pass.
pub struct PassSummary {
    pub failures: usize,
    /// How many of the tests that the pass should run have a result.
    pub results: usize,
    /// Whether the runner stopped early because of failures, as pytest does with `-x`.
    pub stopped: bool,
}

/// The tests of one suite, and the attempts at them.
pub struct TestAttempts<'a> {
    pub rules: Rules<'a>,
    pub tests: IndexMap<String, Entry>,
    /// Failures outside any selected test, and files that were skipped as a whole.
    pub outside_tests: IndexMap<String, Attempt>,
    /// Whether a runner has sent its list of tests.
    pub has_test_list: bool,
    listed: Listed,
}

impl<'a> TestAttempts<'a> {
    pub fn new(rules: Rules<'a>) -> Self {
        Self {
            rules,
            tests: IndexMap::new(),
            outside_tests: IndexMap::new(),
            has_test_list: false,
            listed: Listed::default(),
        }
    }

    /// Tells the runner which of its tests to run in this pass. The same list always gets the same
    /// answer, which matters because each xdist worker asks separately.
    pub fn answer(&mut self, question: &Question, pass: &Pass) -> Answer {
        self.has_test_list = true;
        self.add_new_tests(question, pass);
        let renamed = self.listed.renamed.iter();
        let stand_ins: HashSet<&String> = renamed.flat_map(|renamed| &renamed.new).collect();
        let mut answer = Answer::default();
        for (index, test) in question.tests.iter().enumerate() {
            let selection = self.tests.get(&test.name).map(|entry| &entry.selection);
            match (&pass.names, selection) {
                _ if stand_ins.contains(&test.name) => answer.run.push(index),
                (Some(names), _) if names.contains(&test.name) => answer.run.push(index),
                (None, Some(TestSelection::Run)) => answer.run.push(index),
                (None, Some(TestSelection::Skipped(reason))) => {
                    answer.skip.push((index, reason.clone()))
                }
                _ => {}
            }
        }
        answer
    }

    /// Decides about the tests that no runner has listed before, unless they are known tests with
    /// new ids.
    fn add_new_tests(&mut self, question: &Question, pass: &Pass) {
        let is_new = |test: &&Test| {
            !self.tests.contains_key(&test.name) && !self.listed.names.contains(&test.name)
        };
        let mut new: IndexMap<&str, &Test> = question
            .tests
            .iter()
            .filter(is_new)
            .map(|test| (test.name.as_str(), test))
            .collect();
        let names = question.tests.iter().map(|test| test.name.clone());
        self.listed.names.extend(names);
        if new.is_empty() {
            return;
        }
        self.rules.adapt_to(question);
        let absent: Vec<Absent<'_>> = self
            .tests
            .iter()
            .filter(|(name, _)| !self.listed.names.contains(*name))
            .map(|(name, entry)| Absent {
                name,
                list: entry.list,
            })
            .collect();
        for mut renamed in renamed::find(&Vec::from_iter(new.keys().copied()), &absent) {
            // If cases have disappeared, the one that failed may be among them.
            let has_every_case = renamed.new.len() >= renamed.old.len();
            self.listed.names.extend(renamed.old.iter().cloned());
            renamed.new.retain(|name| {
                new.swap_remove(name.as_str())
                    .is_some_and(|test| self.rules.allows(test))
            });
            renamed.old.retain(|name| {
                pass.names
                    .as_ref()
                    .is_some_and(|names| names.contains(name))
            });
            if has_every_case && !renamed.old.is_empty() {
                self.listed.renamed.push(renamed);
            }
        }
        let (new, list) = (Vec::from_iter(new.into_values()), self.tests.len());
        for (test, selection) in new.iter().zip(self.rules.decide(&new)) {
            let entry = Entry {
                selection,
                needs: self.rules.needs(test).into_iter().cloned().collect(),
                list,
                attempts: Vec::new(),
            };
            self.tests.insert(test.name.clone(), entry);
        }
    }

    /// Returns the earlier result of each selected test for which `find_result` has one.
    pub fn list_reusable<'r>(
        &self,
        find_result: impl Fn(&str) -> Option<&'r Attempt>,
    ) -> BTreeMap<String, Attempt> {
        let waiting = self.waiting(&TestSelection::Run).into_iter();
        waiting
            .filter_map(|name| Some((name.clone(), find_result(&name)?.clone())))
            .collect()
    }

    /// Returns how this shard divided the tests, or `None` if the run has no shards.
    pub fn split(&self) -> Option<Split> {
        use TestSelection::{Disabled, NotRequested, OtherShard};

        let without = |excluded: &[TestSelection]| {
            let names = self.names(|entry| !excluded.contains(&entry.selection));
            Checksum::of(names.iter().map(String::as_str))
        };
        self.rules.shard.map(|_| Split {
            collected: without(&[Disabled, NotRequested]),
            taken: without(&[Disabled, NotRequested, OtherShard]),
        })
    }

    /// Records the results of a pass.
    pub fn record_pass(&mut self, log: TestLog, pass: &Pass) -> PassSummary {
        let (mut results, stopped) = (log.attempts, log.is_stopped);
        self.outside_tests.extend(log.outside_tests);
        for renamed in std::mem::take(&mut self.listed).renamed {
            renamed.move_results(&mut results);
        }
        let mut summary = PassSummary {
            failures: 0,
            results: 0,
            stopped,
        };
        for (name, attempt) in results {
            // xdist's `loadgroup` mode appends `@` and the name of a group to the test's name.
            let base_name = name
                .rsplit_once('@')
                .map(|(base_name, _)| base_name)
                .filter(|_| !self.tests.contains_key(&name))
                .unwrap_or(&name);
            // pytest does not list the tests of a file in which every result is reused.
            if attempt.is_reused && pass.names.is_none() {
                let list = self.tests.len();
                self.tests.entry(base_name.to_owned()).or_insert(Entry {
                    selection: TestSelection::Run,
                    needs: Vec::new(),
                    list,
                    attempts: Vec::new(),
                });
            }
            let entry = self
                .tests
                .get_mut(base_name)
                .filter(|entry| match &pass.names {
                    Some(names) => names.contains(base_name),
                    None => entry.selection == TestSelection::Run,
                });
            summary.failures += usize::from(attempt.status == Status::Failed);
            match entry {
                Some(entry) => {
                    summary.results += 1;
                    entry.attempts.push(attempt);
                }
                // The runner added this test by itself, as ctest does with fixtures.
                None if attempt.status == Status::Failed => {
                    drop(self.outside_tests.insert(name, attempt))
                }
                None => {}
            }
        }
        summary
    }

    /// Returns the tests with this selection that have not been attempted yet.
    pub fn waiting(&self, selection: &TestSelection) -> HashSet<String> {
        self.names(|entry| entry.selection == *selection && entry.attempts.is_empty())
    }

    /// Returns the tests with this selection whose next attempt is number `attempt`. A test is
    /// retried until it stops failing. With `min-pass-rate`, it gets all its retries.
    pub fn to_retry(&self, selection: &TestSelection, attempt: usize) -> HashSet<String> {
        let runs_all = self.rules.suite.min_pass_rate.is_some();
        self.names(|entry| {
            let needs_retry = runs_all
                || entry
                    .attempts
                    .iter()
                    .all(|earlier| earlier.status == Status::Failed);
            entry.selection == *selection
                && entry.attempts.len() + 1 == attempt
                && entry.failed_first_attempt()
                && !entry.has_final_failure()
                && needs_retry
        })
    }

    /// Returns whether a test that `pass` leaves out still has to run, or to be retried.
    pub fn has_tests_outside(&self, pass: &Pass) -> bool {
        self.tests.iter().any(|(name, entry)| {
            let is_in_pass = match &pass.names {
                Some(names) => names.contains(name),
                None => entry.selection == TestSelection::Run,
            };
            let is_selected = matches!(
                entry.selection,
                TestSelection::Run | TestSelection::RunAlone
            );
            let is_settled =
                !entry.attempts.is_empty() && self.outcome(entry) != TestOutcome::Failed;
            is_selected && !is_in_pass && !is_settled
        })
    }

    pub fn has_unrequested_tests(&self) -> bool {
        let mut entries = self.tests.values();
        entries.any(|entry| entry.selection == TestSelection::NotRequested)
    }

    /// Returns how many tests failed their first attempt.
    pub fn first_failures(&self) -> usize {
        self.tests
            .values()
            .filter(|entry| entry.failed_first_attempt())
            .count()
    }

    /// Returns whether any test still counts as failed after the retries so far.
    pub fn has_failures(&self) -> bool {
        self.tests
            .values()
            .any(|entry| entry.failed_first_attempt() && self.outcome(entry) == TestOutcome::Failed)
    }

    fn names(&self, predicate: impl Fn(&Entry) -> bool) -> HashSet<String> {
        self.tests
            .iter()
            .filter(|(_, entry)| predicate(entry))
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn outcome(&self, entry: &Entry) -> TestOutcome {
        let Some((first, retries)) = entry.attempts.split_first() else {
            return TestOutcome::Skipped;
        };
        let passes = retries
            .iter()
            .filter(|retry| retry.status == Status::Passed)
            .count();
        let rate = self
            .rules
            .suite
            .min_pass_rate
            .as_ref()
            .map_or(0.0, |rate| **rate);
        match first.status {
            Status::Passed => TestOutcome::Passed,
            Status::Skipped => TestOutcome::Skipped,
            Status::Failed if entry.has_final_failure() => TestOutcome::Failed,
            Status::Failed if passes > 0 && passes as f64 / retries.len() as f64 >= rate => {
                TestOutcome::Flaky
            }
            Status::Failed => TestOutcome::Failed,
        }
    }

    /// Returns the results for the record, with the failures outside tests first.
    pub fn results(&self, step: &str) -> Vec<TestResult> {
        let result = |name: &String, outcome, attempts: &[Attempt], reason: Option<&str>| {
            test_events::build_result((step, name), outcome, attempts, reason)
        };
        let tests = self
            .tests
            .iter()
            .filter(|(name, _)| !self.outside_tests.contains_key(*name))
            .filter_map(|(name, entry)| {
                let (outcome, reason) = match &entry.selection {
                    TestSelection::NotRequested | TestSelection::OtherShard => return None,
                    TestSelection::Disabled => (TestOutcome::Disabled, None),
                    TestSelection::Deselected(reason) => {
                        (TestOutcome::Deselected, Some(reason.as_str()))
                    }
                    TestSelection::Skipped(reason) => (TestOutcome::Skipped, Some(reason.as_str())),
                    TestSelection::Failed(reason) => (TestOutcome::Failed, Some(reason.as_str())),
                    TestSelection::Run | TestSelection::RunAlone => (
                        self.outcome(entry),
                        entry.attempts.is_empty().then_some(NOT_RUN),
                    ),
                };
                Some(result(name, outcome, &entry.attempts, reason))
            });
        let outside_tests = self.outside_tests.iter().map(|(name, attempt)| {
            let outcome = if attempt.status == Status::Failed {
                TestOutcome::Failed
            } else {
                TestOutcome::Skipped
            };
            result(name, outcome, std::slice::from_ref(attempt), None)
        });
        outside_tests.chain(tests).collect()
    }
}

impl Entry {
    fn has_final_failure(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.is_final)
    }

    fn failed_first_attempt(&self) -> bool {
        self.attempts
            .first()
            .is_some_and(|first| first.status == Status::Failed)
    }
}
