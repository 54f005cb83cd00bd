//! Gathers what a reader needs to understand a failed cell. Each format of the report shows this.

use crate::base::command_line::CommandLine;
use crate::base::text;
use crate::deps::resolution::Floor;
use crate::manifest::matrix::Requires;
use crate::record::diagnosis::{Cause, Diagnosis};
use crate::record::diff::{Change, Diff};
use crate::record::{Outcome, Record, StepRecord};

const MAX_CAUSES: usize = 5;
const MAX_TESTS: usize = 3;
const MAX_PACKAGES: usize = 15;
/// The number of failed cells that are explained. It keeps a report of a large matrix readable.
const MAX_CELLS: usize = 10;

/// The explanation of one failed cell.
pub struct Explanation<'a> {
    pub record: &'a Record,
    pub step: &'a StepRecord,
    diagnosis: &'a Diagnosis,
    /// The most similar cell that passed, and the packages in which it differs.
    nearest_green: Option<(&'a Record, Vec<Change>)>,
    /// Whether a cell that is not minimal fails with all of the same causes.
    fails_without_floors: bool,
}

/// Explains the failed cells among `records`. A passing cell to compare with may also come from
/// `earlier`.
pub fn of_failed<'a>(
    records: impl Iterator<Item = &'a Record> + Clone,
    earlier: &'a [Record],
) -> Vec<Explanation<'a>> {
    let all = records.clone().chain(earlier);
    let green = all.filter(|other| other.outcome == Outcome::Passed && other.is_whole());
    let explain = |record: &'a Record| {
        let step = record.steps.iter().find(|step| step.fails_cell())?;
        let diagnosis = step.diagnosis.as_ref()?;
        let mut others = records
            .clone()
            .filter(|other| other.requires != Requires::Minimal);
        Some(Explanation {
            record,
            step,
            diagnosis,
            fails_without_floors: others.any(|other| has_same_causes(other, diagnosis)),
            nearest_green: nearest(record, step, green.clone()),
        })
    };
    records
        .clone()
        .filter_map(explain)
        .take(MAX_CELLS)
        .collect()
}

/// Returns whether each cause in `diagnosis` also fails the same tests in `record`.
fn has_same_causes(record: &Record, diagnosis: &Diagnosis) -> bool {
    let diagnoses = record
        .steps
        .iter()
        .filter_map(|step| step.diagnosis.as_ref());
    let causes: Vec<&Cause> = diagnoses.flat_map(|other| &other.causes).collect();
    diagnosis.causes.iter().all(|cause| {
        causes
            .iter()
            .any(|other| other.is_same(cause) && other.tests == cause.tests)
    })
}

/// Among the cells that passed the same step, finds the one with the fewest other matrix values.
fn nearest<'a>(
    red: &Record,
    step: &StepRecord,
    green: impl Iterator<Item = &'a Record>,
) -> Option<(&'a Record, Vec<Change>)> {
    let has_passed =
        |other: &StepRecord| other.name == step.name && other.outcome == Outcome::Passed;
    let distance = |other: &&Record| {
        let values = red.matrix.iter();
        let differing = values.filter(|(key, value)| other.matrix.get(*key) != Some(value));
        (differing.count(), other.interpreter != red.interpreter)
    };
    let nearest = green
        .filter(|other| other.id != red.id && other.steps.iter().any(has_passed))
        .min_by_key(distance)?;
    Some((nearest, Diff::packages_between(nearest, red)))
}

impl Explanation<'_> {
    /// Returns each of the main causes, with the tests that it fails.
    pub fn causes(&self) -> Vec<(String, Vec<String>)> {
        let describe = |cause: &Cause| {
            let tests = with_remainder(cause.tests.iter().cloned(), MAX_TESTS, "test");
            (cause.message.clone(), tests)
        };
        let causes = &self.diagnosis.causes;
        let mut shown: Vec<_> = causes.iter().take(MAX_CAUSES).map(describe).collect();
        if causes.len() > MAX_CAUSES {
            let others = text::count(causes.len() - MAX_CAUSES, "other cause");
            shown.push((format!("and {others}"), Vec::new()));
        }
        shown
    }

    pub fn end_of_log(&self) -> &str {
        &self.diagnosis.output
    }

    /// Returns a title that names the nearest passing cell, and a line for each package that
    /// differs from it. The suspects come first.
    pub fn differences(&self) -> Option<(String, Vec<String>)> {
        let (green, changes) = self.nearest_green.as_ref()?;
        let green = &green.id;
        let suspects = || {
            self.diagnosis
                .causes
                .iter()
                .flat_map(|cause| &cause.suspects)
        };
        let mut changes: Vec<&Change> = changes.iter().collect();
        changes.sort_by_key(|change| {
            let rank = suspects().position(|name| name.as_str() == change.name);
            rank.unwrap_or(usize::MAX)
        });
        let line = |Change { name, a, b }: &Change| {
            let [there, here] = [a, b].map(|version| version.as_deref().unwrap_or("none"));
            format!("{name}: {here} here, {there} there")
        };
        let title = if changes.is_empty() {
            format!("{green} passed with the same packages")
        } else {
            format!("packages that differ from {green}, which passed")
        };
        let lines = with_remainder(changes.into_iter().map(line), MAX_PACKAGES, "package");
        Some((title, lines))
    }

    /// For a minimal cell, returns what its failure suggests, and the command that settles it.
    pub fn likely_floor(&self) -> Option<(String, CommandLine)> {
        let (record, causes) = (self.record, &self.diagnosis.causes);
        if record.requires != Requires::Minimal
            || record.floors.is_empty()
            || self.fails_without_floors
            || causes.iter().all(Cause::is_inconclusive)
        {
            return None;
        }
        let guess = match self.find_implicated_floor() {
            Some(floor) => format!("the likely cause is {} {}", floor.name, floor.tested),
            None => "a floor may be too low".to_owned(),
        };
        Some((guess, record.find_floors_command()))
    }

    /// Returns the floor to which there is evidence: its package lacks the missing name, raised the
    /// error, or is the only difference from a cell that passed. Being imported is no evidence.
    fn find_implicated_floor(&self) -> Option<&Floor> {
        let in_errors = self.diagnosis.causes.iter().flat_map(|cause| {
            // An assertion helper, as in `numpy.testing`, raises on behalf of the test.
            let is_assertion = cause.message.to_lowercase().starts_with("assert");
            let raised_in = if is_assertion {
                &None
            } else {
                &cause.raised_in
            };
            cause
                .lacking
                .iter()
                .chain(raised_in)
                .map(|name| name.as_str())
        });
        let changes = self.nearest_green.as_ref().and_then(|(green, changes)| {
            let mut values = self.record.matrix.iter();
            let is_comparable = green.interpreter == self.record.interpreter
                && values
                    .all(|(key, value)| key == "requires" || green.matrix.get(key) == Some(value));
            is_comparable.then_some(changes.as_slice())
        });
        let only_change = match changes {
            Some([change]) => Some(change.name.as_str()),
            _ => None,
        };
        let differs = |name: &&str| {
            changes.is_none_or(|changes| changes.iter().any(|change| change.name == *name))
        };
        let mut names = in_errors.filter(differs).chain(only_change);
        names.find_map(|name| {
            self.record
                .floors
                .iter()
                .find(|floor| floor.name.as_str() == name)
        })
    }
}

/// Returns the first `limit` lines, and then one that counts the others.
fn with_remainder(
    lines: impl ExactSizeIterator<Item = String>,
    limit: usize,
    noun: &str,
) -> Vec<String> {
    let more = lines.len().checked_sub(limit).filter(|more| *more > 0);
    let more = more.map(|more| format!("and {}", text::count(more, &format!("more {noun}"))));
    lines.take(limit).chain(more).collect()
}
