//! Decides which tests run, from the recordings of an invocation and the changes since then.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use indexmap::IndexSet;

use super::changes::{Changes, Reason, find_changes};
use super::observer::Observer;
use super::protocol::{Answer, Guard, Reusable};
use super::recording::{Input, Recording, RecordingFile};
use super::roots::Roots;
use crate::cell::checkout::Globs;
use crate::run::test_events::Attempt;

pub const NO_RESULT: &str = "it has no earlier result";
const FAILED: &str = "it failed or was flaky";

#[derive(Default)]
pub struct Selection {
    /// The recording whose results are reused. It is empty if every test runs.
    pub base: Recording,
    /// Why every test runs, if it does.
    pub full_reason: Option<Reason>,
    /// The tests of `base` that run.
    pub affected: HashMap<String, Reason>,
    pub failed: BTreeSet<String>,
    pub changes: Changes,
}

/// What the inputs of one set say about the tests that have it.
#[derive(Default)]
struct SetStatus<'a> {
    changed: Option<&'a Reason>,
    moved: Option<&'a Reason>,
    uses_line_numbers: bool,
}

impl Selection {
    pub fn of_all_tests(reason: Reason, failed: BTreeSet<String>) -> Self {
        Self {
            full_reason: Some(reason),
            failed,
            ..Self::default()
        }
    }

    /// Chooses the recording from which most results can be reused. The `failed` tests always run.
    pub fn choose(
        file: &RecordingFile,
        mut failed: BTreeSet<String>,
        observer: &mut Observer,
        ignored: &Globs,
    ) -> Self {
        let mut best: Option<Self> = None;
        for mut recording in file.parse::<Recording>() {
            if best.is_none() {
                failed.append(&mut recording.failed);
            }
            let selection = match find_changes(&recording, observer, ignored) {
                Ok(changes) => Self::new(recording, changes, failed.clone()),
                Err(reason) => Self::of_all_tests(reason, failed.clone()),
            };
            let is_current = selection.full_reason.is_none() && selection.count_edited_tests() == 0;
            if best
                .as_ref()
                .is_none_or(|best| selection.count_reusable() > best.count_reusable())
            {
                best = Some(selection);
            }
            if is_current {
                break;
            }
        }
        best.unwrap_or_else(|| Self::of_all_tests("there are no earlier results".into(), failed))
    }

    fn new(base: Recording, changes: Changes, failed: BTreeSet<String>) -> Self {
        let test_files: HashSet<&str> = base.tests.values().map(|test| &*test.file).collect();
        let get_status = |set: &Vec<usize>| {
            let mut status = SetStatus::default();
            for index in set {
                status.changed = status.changed.or(changes.inputs.get(index));
                if !changes.moved.is_empty()
                    && let Input::Function(file, name) = &base.inputs[*index]
                {
                    let moved = changes.moved.get(index);
                    let function = base
                        .outlines
                        .get(file)
                        .and_then(|one| one.functions.get(name));
                    status.moved = status.moved.or(moved);
                    // A test may compare its own position with a literal, by any means.
                    status.uses_line_numbers |= moved.is_some() && test_files.contains(&**file)
                        || function.is_some_and(|function| function.uses_line_numbers);
                }
            }
            status
        };
        let statuses = Vec::from_iter(base.sets.iter().map(get_status));
        let mut affected = HashMap::new();
        for (name, test) in &base.tests {
            let statuses = || test.sets.iter().map(|index| &statuses[*index]);
            let reason = if failed.contains(name) {
                Some(FAILED.into())
            } else if let Some(reason) = statuses().find_map(|status| status.changed) {
                Some(reason.clone())
            } else if test.attempt.is_none() {
                Some(NO_RESULT.into())
            } else if statuses().any(|status| status.uses_line_numbers) {
                statuses().find_map(|status| status.moved).cloned()
            } else {
                None
            };
            affected.extend(reason.map(|reason| (name.clone(), reason)));
        }
        Self {
            base,
            full_reason: None,
            affected,
            failed,
            changes,
        }
    }

    fn count_reusable(&self) -> usize {
        self.base.tests.len() - self.affected.len()
    }

    /// Counts the tests that run, without those that would run after any recording.
    fn count_edited_tests(&self) -> usize {
        let runs_always = |reason: &&Reason| {
            ***reason == *FAILED
                || self
                    .base
                    .inputs
                    .contains(&Input::Untraced(reason.to_string()))
        };
        self.affected
            .values()
            .filter(|reason| !runs_always(reason))
            .count()
    }

    /// Returns the earlier result of the test `name`, unless it has to run.
    pub fn find_reusable(&self, name: &str) -> Option<&Attempt> {
        let attempt = self.base.tests.get(name)?.attempt.as_ref();
        attempt.filter(|_| !self.affected.contains_key(name))
    }

    /// Returns whether pytest would only report the earlier results.
    pub fn is_empty(&self) -> bool {
        self.full_reason.is_none()
            && self.affected.is_empty()
            && !self.changes.must_collect
            && !self.base.must_start
    }

    /// Returns the test files that pytest need not import, because nothing else depends on that.
    pub fn list_skippable_files(&self) -> BTreeSet<&str> {
        let Self { base, changes, .. } = self;
        if !changes.restructured_tests.is_empty() {
            return BTreeSet::new();
        }
        let mut files: BTreeSet<&str> = base.tests.values().map(|test| &*test.file).collect();
        for name in self.affected.keys() {
            files.remove(&*base.tests[name].file);
        }
        files.retain(|file| {
            base.outlines
                .get(*file)
                .is_some_and(|outline| !outline.has_effects)
                // Before version 8, pytest collects a whole package under this file.
                && !file.ends_with("__init__.py")
                && !base.calling_files.contains(*file)
                && !base.importing_files.contains(*file)
        });
        files
    }

    /// Returns the answer for pytest, which leaves out the `skipped_files`.
    pub fn to_answer(&self, skipped_files: &BTreeSet<&str>, roots: &Roots) -> Answer<'_> {
        let base = &self.base;
        let is_measured = |index: &&usize| matches!(base.inputs[**index], Input::Lines(..));
        let lines_by_set = base
            .sets
            .iter()
            .map(|set| Vec::from_iter(set.iter().filter(is_measured)));
        let lines_by_set = Vec::from_iter(lines_by_set);
        let (mut reusable, mut lines) = (BTreeMap::new(), IndexSet::new());
        let mut uncollected_tests = Vec::new();
        for (name, test) in &base.tests {
            let Some(attempt) = self.find_reusable(name).cloned() else {
                continue;
            };
            let own_lines = test.sets.iter().flat_map(|set| &lines_by_set[*set]);
            let own_lines = own_lines
                .map(|index| lines.insert_full(**index).0)
                .collect();
            reusable.insert(
                &**name,
                Reusable {
                    attempt,
                    lines: own_lines,
                },
            );
            if skipped_files.contains(&*test.file) {
                uncollected_tests.push(&**name);
            }
        }
        let describe_lines = |index: usize| match &base.inputs[index] {
            Input::Lines(file, json) => (
                roots.to_path(file),
                serde_json::from_str(json).unwrap_or_default(),
            ),
            _ => Default::default(),
        };
        let restructured = &self.changes.restructured_tests;
        let modules = base.collected_modules.difference(restructured);
        Answer {
            reusable,
            skipped_files: skipped_files
                .iter()
                .map(|file| roots.to_path(file))
                .collect(),
            uncollected_tests,
            failed: self.failed.iter().map(String::as_str).collect(),
            lines: lines.into_iter().map(describe_lines).collect(),
            guard: (!restructured.is_empty()).then(|| Guard {
                files: restructured
                    .iter()
                    .map(|file| roots.to_path(file))
                    .collect(),
                modules: modules.map(|file| roots.to_path(file)).collect(),
            }),
        }
    }
}
