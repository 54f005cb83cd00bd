//! Decides what to do with each test that a runner lists.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::patterns::Patterns;
use super::protocol::{Question, Test};
use super::spelling::{Reading, Spelling};
use crate::base::{glob, text};
use crate::manifest::suite::{MissingCapability, Suite};
use crate::plan::Plan;
use crate::record::results::Shard;

impl Shard {
    /// Returns the names that belong to this shard.
    ///
    /// Starting with the slowest test, each test goes to the shard with the least total time so
    /// far. The result therefore depends only on the names and the times, and not on their order.
    fn select<'n>(
        self,
        names: impl Iterator<Item = &'n str>,
        seconds: &HashMap<String, f64>,
    ) -> HashSet<&'n str> {
        let micros = |seconds: &f64| (seconds.clamp(0.001, 1e6) * 1e6) as u64;
        // A test without a recorded time is assumed to take the average time.
        let average = seconds
            .values()
            .map(micros)
            .sum::<u64>()
            .checked_div(seconds.len() as u64)
            .unwrap_or(1);
        let timed: BTreeSet<_> = names
            .map(|name| (Reverse(seconds.get(name).map_or(average, micros)), name))
            .collect();
        let mut loads: BTreeSet<(u64, usize)> = (1..=self.count).map(|index| (0, index)).collect();
        let is_in_this_shard = |&(time, _): &(Reverse<u64>, &str)| {
            let (load, index) = loads.pop_first().unwrap_or_default();
            loads.insert((load + time.0, index));
            index == self.index
        };
        timed
            .into_iter()
            .filter(is_in_this_shard)
            .map(|(_, name)| name)
            .collect()
    }
}

/// The decision about one test. The variants with a string carry the reason.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TestSelection {
    Run,
    /// The test runs in a serial pass.
    RunAlone,
    /// The test is not on a list of the tests to run.
    NotRequested,
    OtherShard,
    Disabled,
    Deselected(String),
    Skipped(String),
    Failed(String),
}

/// Everything that decides which tests of a suite run.
pub struct Rules<'a> {
    pub suite: &'a Suite,
    pub plan: &'a Plan,
    /// The directory in which envgrid was started.
    pub caller: &'a Path,
    pub serial: Patterns,
    pub disabled: Patterns,
    pub removed: Patterns,
    /// The tests to run, or no pattern if all tests run.
    pub only: Patterns,
    /// The tests from an earlier run that are to run again, or no pattern if all tests run.
    pub rerun: Patterns,
    pub shard: Option<Shard>,
    /// The time that each test took in the baseline, which is used to balance the shards.
    pub seconds: HashMap<String, f64>,
    /// The capabilities that the suite mentions and that this host has.
    pub capabilities: HashSet<&'a str>,
    /// The capabilities whose hardware this host has and cannot use, each with the reason.
    pub broken_capabilities: HashMap<&'a str, String>,
}

impl Rules<'_> {
    /// Makes the patterns match the ids of this runner, however they were written.
    pub fn adapt_to(&mut self, question: &Question) {
        let Some(layout) = &question.layout else {
            return;
        };
        let mut spelling = Spelling::new(layout, self.plan, self.caller);
        for patterns in [&mut self.serial, &mut self.disabled, &mut self.removed] {
            patterns.add_spellings(|pattern| spelling.translate(pattern, Reading::First));
        }
        self.only
            .add_spellings(|pattern| spelling.translate(pattern, Reading::All));
        self.rerun
            .widen_to_functions(question.tests.iter().map(|test| test.name.as_str()));
    }

    /// Returns the decision for each test, in the same order.
    pub fn decide(&self, tests: &[&Test]) -> Vec<TestSelection> {
        // Tests are divided into shards before capabilities are considered, because the hosts of
        // the shards may have different capabilities.
        let eligible = tests
            .iter()
            .map(|test| test.name.as_str())
            .filter(|name| self.is_asked_for(name) && !self.disabled.matches(name));
        let in_shard = self
            .shard
            .map(|shard| shard.select(eligible, &self.seconds));
        let decide_one = |test: &&Test| match test.name.as_str() {
            name if self.disabled.matches(name) => TestSelection::Disabled,
            name if !self.is_asked_for(name) => TestSelection::NotRequested,
            name if in_shard
                .as_ref()
                .is_some_and(|in_shard| !in_shard.contains(name)) =>
            {
                TestSelection::OtherShard
            }
            name => self
                .by_capability(test)
                .unwrap_or(if self.serial.matches(name) {
                    TestSelection::RunAlone
                } else {
                    TestSelection::Run
                }),
        };
        tests.iter().map(decide_one).collect()
    }

    /// Returns whether a test may run in place of another that had a different id.
    pub fn allows(&self, test: &Test) -> bool {
        !self.disabled.matches(&test.name) && self.by_capability(test).is_none()
    }

    fn is_asked_for(&self, name: &str) -> bool {
        [&self.only, &self.rerun]
            .iter()
            .all(|list| list.is_empty() || list.matches(name))
    }

    /// Returns the capabilities that the test's labels say it needs.
    pub fn needs(&self, test: &Test) -> Vec<&String> {
        let is_marked = |label: &str| test.labels.iter().any(|own| glob::matches_name(label, own));
        let needs = self.suite.needs.iter();
        needs
            .filter(|(label, _)| is_marked(label))
            .map(|(_, capability)| capability)
            .collect()
    }

    /// Returns the decision for a test that capabilities keep from running, or `None` if it may
    /// run.
    fn by_capability(&self, test: &Test) -> Option<TestSelection> {
        let needed = self.needs(test);
        let has = |capability: &&String| self.capabilities.contains(capability.as_str());
        let find_error = |capability: &&String| self.broken_capabilities.get(capability.as_str());
        if let Some(error) = needed.iter().find_map(find_error) {
            return Some(TestSelection::Failed(error.clone()));
        }
        if let Some(missing) = needed.iter().find(|capability| !has(capability)) {
            let reason = format!("needs {missing}, which this host does not have");
            return Some(match self.suite.unmet {
                MissingCapability::Skip => TestSelection::Skipped(reason),
                MissingCapability::Deselect => TestSelection::Deselected(reason),
                MissingCapability::Fail => TestSelection::Failed(reason),
            });
        }
        let reserved: Vec<&String> = self.suite.only_needing.iter().filter(has).collect();
        let needs_none_of_them = !reserved.is_empty()
            && !reserved
                .iter()
                .any(|capability| needed.contains(capability));
        needs_none_of_them.then(|| {
            TestSelection::Deselected(format!(
                "does not need {} (only-needing)",
                text::join(reserved, " or ")
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn shards_are_an_exact_and_even_partition(
            seconds in prop::collection::hash_map("[a-z]{1,4}", 0.01..9.0, 1..40),
            count in 1..6_usize,
        ) {
            let names = || seconds.keys().map(String::as_str);
            let shards: Vec<_> = (1..=count)
                .map(|index| Shard { index, count }.select(names(), &seconds))
                .collect();
            for name in names() {
                prop_assert_eq!(shards.iter().filter(|shard| shard.contains(name)).count(), 1);
            }
            let loads: Vec<f64> = shards
                .iter()
                .map(|shard| shard.iter().map(|name| seconds[*name]).sum())
                .collect();
            prop_assert!(loads.iter().all(|a| loads.iter().all(|b| a - b < 9.001)));
        }
    }
}
