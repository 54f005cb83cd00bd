//! Merges the records from many jobs into one row for each cell.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use crate::base::text;
use crate::record::evidence::{Checksum, Split};
use crate::record::results::{Shard, TestCounts, TestOutcome, TestResult};
use crate::record::{Outcome, Record};

/// The merged result of the one run of a cell that counts.
pub struct Row {
    /// All the parts combined. It has the worst outcome, every test and the longest time. It is
    /// partial unless the parts cover the whole cell.
    pub record: Record,
    /// The record of each shard, in order. A cell without shards has one part. The results of the
    /// tests are only in `record`, because they take most of the memory.
    pub parts: Vec<Record>,
    /// The number of records that were ignored because another run of the cell counts instead.
    pub replaced: usize,
}

/// Merges the records into one row for each cell, in the order in which the cells first appear.
pub fn rows(records: impl IntoIterator<Item = Record>) -> Vec<Row> {
    let mut cells: IndexMap<_, Vec<Record>> = IndexMap::new();
    for record in records {
        cells.entry(record.id.clone()).or_default().push(record);
    }
    cells.into_values().filter_map(Row::of).collect()
}

impl Row {
    fn of(mut records: Vec<Record>) -> Option<Self> {
        // Each host records the cells of other hosts as skipped, so prefer the records that ran.
        if records.iter().any(|part| part.outcome != Outcome::Skipped) {
            records.retain(|part| part.outcome != Outcome::Skipped);
        }
        let found = records.len();
        records
            .sort_by_key(|part| Reverse((part.started, severity(part), part.partial.is_empty())));
        // Shards can be combined only if they split the suites into the same number of parts.
        let mut runs = IndexMap::<_, BTreeMap<_, Vec<Self>>>::new();
        for mut record in records {
            let shards = runs
                .entry(record.shard.map(|shard| shard.count))
                .or_default();
            shards.entry(record.shard).or_default().push(Self {
                parts: vec![without_results(&mut record)],
                record,
                replaced: 0,
            });
        }
        let runs = runs.into_values().filter_map(|shards| {
            let chosen = shards.into_values().filter_map(Self::choose);
            Self::combine(chosen.map(|row| row.record).collect())
        });
        let mut runs: Vec<Self> = runs.collect();
        runs.sort_by_key(|run| Reverse(run.parts.iter().map(|part| part.started).max()));
        let row = Self::choose(runs)?;
        Some(Self {
            replaced: found - row.parts.len(),
            ..row
        })
    }

    /// Chooses the run that counts. `runs` starts with the newest.
    ///
    /// A run replaces the older ones only if it covers what they covered. A partial run that passed
    /// therefore hides neither an earlier failure nor a whole run of the same commit.
    fn choose(mut runs: Vec<Self>) -> Option<Self> {
        if let Some(whole) = runs.iter().position(|run| run.record.partial.is_empty()) {
            runs.truncate(whole + 1);
        }
        let is_repeated = |index: usize| {
            let Self { record, .. } = &runs[index];
            runs[..index].iter().any(|newer| {
                newer.record.partial == record.partial
                    && newer
                        .record
                        .invocation()
                        .selects_same_as(&record.invocation())
            })
        };
        let commit = &runs.first()?.record.commit;
        let red = (0..runs.len()).find(|&index| runs[index].record.is_red() && !is_repeated(index));
        let unnarrowed = runs.iter().position(|run| {
            run.record.commit == *commit && run.parts.iter().all(|part| part.partial.is_empty())
        });
        Some(runs.swap_remove(red.or(unnarrowed).unwrap_or(0)))
    }

    /// Combines the shards of one run.
    fn combine(mut parts: Vec<Record>) -> Option<Self> {
        let mut results: Vec<_> = (parts.iter_mut())
            .map(|part| std::mem::take(&mut part.results))
            .collect();
        let mut record = parts
            .iter()
            .rev()
            .max_by_key(|part| severity(part))?
            .clone();
        if let Some((shard, reason)) = record.shard.take().zip(record.reason.as_mut()) {
            *reason = format!("shard {shard}: {reason}");
        }
        record.seconds = parts.iter().map(|part| part.seconds).fold(0.0, f64::max);
        if parts.len() > 1 {
            record.results = distinct_results(&results);
            record.tests = TestCounts::of(&record.results);
        } else {
            record.results = results.pop()?;
        }
        for note in parts.iter().flat_map(|part| &part.notes) {
            if !record.notes.contains(note) {
                record.notes.push(note.clone());
            }
        }
        let mut row = Self {
            record,
            parts,
            replaced: 0,
        };
        let missing = row
            .missing_shards()
            .map(|shards| format!("without {shards}"));
        row.record.partial = missing.into_iter().chain(row.other_gaps()).collect();
        Some(row)
    }

    /// Returns whether a part is red and is not allowed to fail.
    pub fn is_fatal(&self) -> bool {
        self.parts
            .iter()
            .any(|part| part.is_red() && !part.allow_failure)
    }

    /// Returns a command for each red part, which runs it again with the same versions.
    pub fn reproductions(&self) -> impl Iterator<Item = String> {
        self.parts
            .iter()
            .filter(|part| part.is_red())
            .map(|part| part.reproduce_command().to_string())
    }

    /// Lists everything that keeps the parts from covering the whole cell.
    pub fn gaps(&self) -> Vec<String> {
        let missing = self.missing_shards();
        missing.into_iter().chain(self.other_gaps()).collect()
    }

    /// Lists the shards that have no record, such as `shard 2/3, 3/3`.
    fn missing_shards(&self) -> Option<String> {
        const MAX_LISTED: usize = 32;
        let count = self.parts.first()?.shard?.count;
        let is_missing = |shard: &Shard| {
            self.parts
                .binary_search_by_key(&Some(*shard), |part| part.shard)
                .is_err()
        };
        let mut missing = (1..=count)
            .map(|index| Shard { index, count })
            .filter(is_missing);
        let shown = text::join(missing.by_ref().take(MAX_LISTED), ", ");
        (!shown.is_empty()).then(|| {
            format!(
                "shard {shown}{}",
                missing.next().map_or("", |_| " and more")
            )
        })
    }

    /// Lists the reasons why the parts are partial, or do not fit together.
    fn other_gaps(&self) -> IndexSet<String> {
        let parts = || self.parts.iter();
        let mut gaps: IndexSet<String> = parts().flat_map(|part| part.partial.clone()).collect();
        let commits: IndexSet<_> = parts().filter_map(|part| part.commit.as_ref()).collect();
        if commits.len() > 1 {
            gaps.insert("the shards tested different commits".to_owned());
        }
        let seeds: IndexSet<_> = parts().filter_map(|part| part.hash_seed).collect();
        if seeds.len() > 1 {
            gaps.insert(
                "the shards had different hash seeds, so some tests may not have run; give every \
                 shard the same --as-of and the same PYTHONHASHSEED"
                    .to_owned(),
            );
        }
        if gaps.is_empty() && self.missing_shards().is_none() {
            let steps = self.record.steps.iter();
            gaps.extend(steps.filter_map(|step| self.check_split(&step.name)));
        }
        gaps
    }

    /// Checks that the shards together took exactly the tests that each of them collected. Nothing
    /// is checked if the step failed in a shard, or if a record is too old to say.
    fn check_split(&self, name: &str) -> Option<String> {
        let split_of = |part: &Record| {
            let step = part.steps.iter().find(|step| step.name == name)?;
            step.evidence
                .split
                .filter(|_| step.outcome == Outcome::Passed)
        };
        let splits: Vec<Split> = self.parts.iter().map(split_of).collect::<Option<_>>()?;
        let collected = splits.first()?.collected;
        if splits.iter().any(|split| split.collected != collected) {
            return Some(format!(
                "the shards of `{name}` collected different tests, so some may not have run; \
                 give each test the same id in every job"
            ));
        }
        (Checksum::total(splits.iter().map(|split| split.taken)) != collected).then(|| {
            format!(
                "the shards of `{name}` divided {} tests in different ways, so some may not have \
                 run; give every shard the same --baseline",
                collected.count
            )
        })
    }
}

/// Returns a copy of `record` that lacks the results of the tests.
fn without_results(record: &mut Record) -> Record {
    let results = std::mem::take(&mut record.results);
    let copy = record.clone();
    record.results = results;
    copy
}

/// Returns one result for each test, which is its worst. Every shard lists the disabled tests, and
/// the files that were skipped or could not be collected.
fn distinct_results(shards: &[Vec<TestResult>]) -> Vec<TestResult> {
    let rank = |test: &TestResult| match test.outcome {
        TestOutcome::Disabled | TestOutcome::Deselected => 0,
        TestOutcome::Skipped => 1,
        TestOutcome::Passed => 2,
        TestOutcome::Flaky => 3,
        TestOutcome::Failed => 4,
    };
    let mut results = IndexMap::new();
    for test in shards.iter().flatten() {
        let kept = results.entry((&test.step, &test.name)).or_insert(test);
        if rank(test) > rank(kept) {
            *kept = test;
        }
    }
    results.into_values().cloned().collect()
}

fn severity(record: &Record) -> u8 {
    match record.outcome {
        Outcome::Skipped => 0,
        Outcome::Passed => 1,
        Outcome::Interrupted => 2,
        Outcome::Failed => 3,
        Outcome::Error => 4,
    }
}
