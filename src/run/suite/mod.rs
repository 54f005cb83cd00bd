//! Runs suites, which are steps in which envgrid selects, retries and judges the individual tests.

mod attempts;
mod capability;
mod coverage;
pub mod ctest;
mod passes;
mod patterns;
mod protocol;
mod renamed;
mod rules;
mod spelling;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::time::SystemTime;

use indexmap::IndexSet;

use self::attempts::TestAttempts;
use self::capability::Availability;
use self::passes::{Launch, Passes};
use self::patterns::Patterns;
use self::rules::{Rules, TestSelection};
use super::affected::{CtestSelector, Selector, StepFacts};
use super::step_result::StepResult;
use crate::base::diagnostic::Result;
use crate::base::event::{Note, Reporter};
use crate::base::host::Vars;
use crate::base::process::Termination;
use crate::base::text;
use crate::cell::variables::TemplateValues;
use crate::manifest::matrix::CellId;
use crate::manifest::suite::{Runner, Suite};
use crate::record::Record;
use crate::record::evidence::Evidence;
use crate::record::invocation::Reuse;
use crate::record::results::{Shard, TestCounts, TestOutcome, TestResult};
use crate::report::merge;

/// The command-line options that apply to the tests of every step.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub shard: Option<Shard>,
    pub baseline: Vec<Record>,
    /// The tests from `--only-from`, which replace the suite's `only-from`.
    pub only: Option<Vec<String>>,
    /// The only tests to run, keyed by the step's name. A step that is not listed runs all its
    /// tests.
    pub failed: BTreeMap<String, Vec<String>>,
    /// The capabilities that the host is declared to have.
    pub with: Vec<String>,
    /// The capabilities that the host is declared to lack.
    pub without: Vec<String>,
    /// Whether a search runs the steps. pytest then goes on after a failure, even with `-x`.
    pub is_trial: bool,
    /// The part of the steps that a search wants to run.
    pub focus: Option<Focus>,
    /// The `PYTHONHASHSEED` of a recorded run.
    pub hash_seed: Option<u32>,
    /// The cells that have finished because this one waits for them.
    pub awaited_cells: Vec<CellId>,
    pub reuse: Option<Reuse>,
    /// Whether each test gets the reason why it ran or was reused.
    pub explains: bool,
}

/// The few tests that a trial runs instead of all the steps.
#[derive(Debug, Clone, Default)]
pub struct Focus {
    /// The tests of each step that has a runner. An entry is the id of a test, `FILE::` for all the
    /// tests in a file, `FILE` to only collect that file, or `*` to only collect all files.
    pub tests: BTreeMap<String, Vec<String>>,
    pub skipped_steps: BTreeSet<String>,
}

impl Request {
    /// Returns the selector for the step `name`, if this request reuses results.
    pub fn create_selector(
        &self,
        values: &TemplateValues<'_>,
        name: &str,
        suite: Option<&Suite>,
        workdir: &Path,
    ) -> Result<Option<Selector>> {
        let lists_tests = self.shard.is_some() || self.only.is_some() || !self.baseline.is_empty();
        let facts = StepFacts {
            name,
            workdir,
            needs_all_tests_listed: lists_tests || suite.is_some_and(Suite::filters_tests),
            shard: self.shard,
            reuse: self.reuse,
            explains: self.explains,
        };
        Selector::new(values, &facts)
    }

    /// Returns this request, narrowed to the tests that failed in `record`.
    pub fn for_failures_of(&self, record: &Record) -> Self {
        let mut failed = BTreeMap::<String, Vec<String>>::new();
        // Tests that the runner never reached are included, because they are not known to pass.
        for test in record
            .results
            .iter()
            .filter(|test| test.outcome == TestOutcome::Failed || test.not_reached)
        {
            failed
                .entry(test.step.clone())
                .or_default()
                .push(test.name.clone());
        }
        Self {
            failed,
            ..self.clone()
        }
    }
}

/// Runs one suite in a prepared cell. The step must be supervised.
pub struct SuiteRunner<'a> {
    pub step: &'a str,
    pub suite: &'a Suite,
    pub request: &'a Request,
    pub values: &'a TemplateValues<'a>,
    pub vars: Vars,
    pub report: &'a Reporter,
    /// The selector of a ctest suite. pytest asks its own.
    pub selector: Option<Selector>,
}

/// Reads the names from a list of tests. Blank lines and lines that start with `# ` are ignored.
pub fn read_list(path: &Path, name: &str) -> Result<Vec<String>> {
    let file = text::read(path, name)?;
    let lines = file.text.split(['\n', '\r']).map(str::trim);
    Ok(lines
        .filter(|line| !line.is_empty() && *line != "#" && !line.starts_with("# "))
        .map(str::to_owned)
        .collect())
}

impl SuiteRunner<'_> {
    /// Runs all the passes of the suite. Each pass calls `launch` once.
    pub fn run(mut self, launch: &mut Launch<'_>) -> Result<StepResult> {
        let directory = self.values.cell.context.store.temp_dir()?;
        if self.suite.runner == Runner::Ctest {
            ctest::inject(directory.path(), &mut self.vars)?;
        }
        let directories = (self.values.env(), self.values.dir.build());
        let selector = self.selector.take();
        let mut selector = selector
            .map(|selector| CtestSelector::new(selector, &self.vars, directories.0, directories.1));
        self.note_partial_baseline();
        let rules = self.rules()?;
        let attempts = TestAttempts::new(rules);
        let mut passes = Passes {
            attempts,
            directory: directory.path(),
            vars: &self.vars,
            launch,
            start: SystemTime::now(),
            report: self.report,
            unexplained_failure: None,
            selector: selector.as_mut(),
        };
        let termination = passes.run()?;
        let Passes {
            attempts,
            unexplained_failure,
            ..
        } = passes;
        let mut results = attempts.results(self.step);
        if let Some(selector) = selector
            && matches!(termination, Termination::Exited(_))
        {
            selector.finish(&mut results)?;
        }
        self.note_left_out_tests(&attempts, &results);
        Ok(StepResult {
            termination,
            failure: self.failure_reason(&attempts, &results, unexplained_failure),
            results,
            evidence: Evidence {
                split: attempts.split(),
                partial: self.partial_reasons(&attempts),
                has_finished: self.suite.runner == Runner::Ctest && attempts.has_test_list,
                ..Evidence::default()
            },
        })
    }

    /// Returns the ways in which the command line kept tests from running. What the manifest leaves
    /// out does not make a run partial.
    fn partial_reasons(&self, attempts: &TestAttempts<'_>) -> Vec<String> {
        let Self {
            request,
            suite,
            step,
            ..
        } = *self;
        let rules = &attempts.rules;
        let excludes = |list: &Patterns, name: &str| !list.is_empty() && !list.matches(name);
        let reason = |(name, entry): (&String, &attempts::Entry)| match entry.selection {
            TestSelection::NotRequested
                if request.only.is_some() && excludes(&rules.only, name) =>
            {
                Some("with only the tests of --only-from")
            }
            TestSelection::NotRequested if !excludes(&rules.only, name) => {
                Some("with only some tests of an earlier run")
            }
            TestSelection::Skipped(_) | TestSelection::Deselected(_) => {
                let is_declared_absent = entry
                    .needs
                    .iter()
                    .any(|name| request.without.contains(name));
                let is_reserved = |name| request.with.contains(name) && !entry.needs.contains(name);
                (is_declared_absent || suite.only_needing.iter().any(is_reserved))
                    .then_some("without the tests that --with or --without left out")
            }
            _ => None,
        };
        let reasons: IndexSet<&str> = attempts.tests.iter().filter_map(reason).collect();
        reasons
            .iter()
            .map(|reason| format!("`{step}` {reason}"))
            .collect()
    }

    /// Warns if the baseline does not list all the tests, so that some could disappear unnoticed.
    fn note_partial_baseline(&self) {
        let rows = merge::rows(self.baseline_records().cloned());
        if let Some(row) = rows
            .first()
            .filter(|_| rows.iter().all(|row| row.record.describe_part().is_some()))
        {
            let message = format!(
                "{}: warning: the baseline is partial ({}), so only its own tests are checked",
                self.step,
                row.record.partial.join("; ")
            );
            self.report.note(Note::new("partial-baseline", message));
        }
    }

    /// Reads the lists of tests and checks the capabilities, to get the rules that select tests.
    fn rules(&self) -> Result<Rules<'_>> {
        let Self {
            suite,
            request,
            values,
            ..
        } = *self;
        let plan = values.cell.plan;
        let patterns = |list: Vec<String>| Patterns::new(list, suite.runner);
        let read_names = |template, range| {
            let name = values.render(template)?;
            read_list(&plan.root().join(&name), &name).map_err(|error| error.at(&plan.span(range)))
        };
        let mut disabled = suite.disabled.clone();
        for lists in suite.disabled_from.iter() {
            for template in lists.as_slice() {
                disabled.extend(read_names(template, &lists.range)?);
            }
        }
        let only = match (&request.only, &suite.only_from) {
            (None, Some(list)) => Some(read_names(list, &list.range)?),
            (given, _) => given.clone(),
        };
        let rerun = request.failed.get(self.step).cloned().unwrap_or_default();
        let (mut capabilities, mut broken_capabilities) = (HashSet::new(), HashMap::new());
        for name in suite.capabilities().collect::<HashSet<_>>() {
            match capability::check(name, request, values, &self.vars)? {
                Availability::Present => drop(capabilities.insert(name.as_str())),
                Availability::Broken(error) => {
                    let message = format!("{name} is present, but does not work: {error}");
                    self.report.note(Note::new("broken-capability", &message));
                    broken_capabilities.insert(name.as_str(), message);
                }
                Availability::Absent => {}
            }
        }
        Ok(Rules {
            suite,
            serial: patterns(suite.serial.clone()),
            disabled: patterns(disabled),
            removed: patterns(suite.removed.clone()),
            only: patterns(only.unwrap_or_default()),
            rerun: Patterns::literal(rerun, suite.runner),
            plan,
            caller: &values.cell.context.host.cwd,
            shard: request.shard,
            seconds: self
                .baseline()
                .map(|test| (test.name.clone(), test.seconds))
                .collect(),
            capabilities,
            broken_capabilities,
        })
    }

    /// Returns the baseline's records of the same cell, or all its records if it lacks that cell.
    fn baseline_records(&self) -> impl Iterator<Item = &Record> {
        let (records, id) = (&self.request.baseline, &self.values.cell.plan.cell.id);
        let has_this_cell = records.iter().any(|record| record.id == *id);
        records
            .iter()
            .filter(move |record| !has_this_cell || record.id == *id)
    }

    /// Returns this step's tests in the baseline.
    fn baseline(&self) -> impl Iterator<Item = &TestResult> {
        self.baseline_records()
            .flat_map(|record| &record.results)
            .filter(|test| test.step == self.step && test.outcome != TestOutcome::Disabled)
    }

    /// Adds notes about the tests that were left out, and about the patterns that match no test.
    fn note_left_out_tests(&self, attempts: &TestAttempts<'_>, results: &[TestResult]) {
        let note = |kind, message: String| {
            self.report
                .note(Note::new(kind, format!("{}: {message}", self.step)))
        };
        let mut left_out = BTreeMap::<&str, Vec<&str>>::new();
        for result in results {
            match attempts
                .tests
                .get(&result.name)
                .map(|entry| &entry.selection)
            {
                Some(TestSelection::Disabled) => {
                    left_out.entry("disabled").or_default().push(&result.name)
                }
                Some(TestSelection::Deselected(reason) | TestSelection::Skipped(reason)) => {
                    left_out.entry(reason).or_default().push(&result.name)
                }
                _ => {}
            }
        }
        for (reason, names) in left_out {
            note(
                "left-out",
                format!(
                    "{} left out ({reason}): {}",
                    text::count(names.len(), "test"),
                    summarize_names(&names)
                ),
            );
        }
        let not_requested = attempts
            .tests
            .values()
            .filter(|entry| {
                matches!(
                    entry.selection,
                    TestSelection::NotRequested | TestSelection::OtherShard
                )
            })
            .count();
        if not_requested > 0 {
            let reason = self
                .request
                .shard
                .map_or("only some tests were selected".to_owned(), |shard| {
                    format!("this is shard {shard}")
                });
            note(
                "left-out",
                format!("{} left out ({reason})", text::count(not_requested, "test")),
            );
        }
        let Rules {
            serial,
            disabled,
            only,
            rerun,
            ..
        } = &attempts.rules;
        for (list_name, patterns) in [
            ("serial", serial),
            ("disabled", disabled),
            ("the tests to run", only),
            ("the tests to run again", rerun),
        ] {
            let unmatched = Vec::from_iter(
                patterns.unmatched(attempts.tests.keys().chain(attempts.outside_tests.keys())),
            );
            if !unmatched.is_empty() && attempts.has_test_list {
                note(
                    "unmatched",
                    format!(
                        "warning: in {list_name}, no test matches {}",
                        summarize_names(&unmatched)
                    ),
                );
            }
        }
    }

    /// Returns the reason why the suite failed, or `None` if it passed.
    fn failure_reason(
        &self,
        attempts: &TestAttempts<'_>,
        results: &[TestResult],
        unexplained_failure: Option<Termination>,
    ) -> Option<String> {
        let counts = TestCounts::of(results);
        let has_executed_tests = results.iter().any(TestResult::was_executed);
        let failed: Vec<&TestResult> = results
            .iter()
            .filter(|test| test.outcome == TestOutcome::Failed)
            .collect();
        let not_reached: Vec<&str> = results
            .iter()
            .filter(|test| test.not_reached)
            .map(|test| test.name.as_str())
            .collect();
        let removed = &attempts.rules.removed;
        let is_present = |name: &String| {
            attempts.outside_tests.contains_key(name)
                || attempts
                    .tests
                    .get(name)
                    .is_some_and(|entry| entry.selection != TestSelection::Disabled)
        };
        let missing: IndexSet<&str> = self
            .baseline()
            .filter(|test| !is_present(&test.name) && !removed.matches(&test.name))
            .map(|test| test.name.as_str())
            .collect();
        let program = if self.suite.runner == Runner::Pytest {
            "the cell's pytest"
        } else {
            "`ctest` from PATH"
        };
        Some(match (failed.as_slice(), unexplained_failure) {
            ([only], _) => format!("{} failed: {}", only.name, only.message),
            ([_, ..], _) => format!(
                "{} failed: {}",
                text::count(failed.len(), "test"),
                summarize_names(
                    &failed
                        .iter()
                        .map(|test| test.name.as_str())
                        .collect::<Vec<_>>()
                )
            ),
            (_, Some(termination)) if !attempts.has_test_list => {
                format!("no tests ran: {termination}")
            }
            _ if !attempts.has_test_list => {
                format!("no tests ran: the command never started {program}")
            }
            _ if !not_reached.is_empty() => format!(
                "the runner stopped before {}",
                summarize_names(&not_reached)
            ),
            _ if !has_executed_tests && counts.skipped > 0 => {
                format!("no tests ran: all {} were skipped", counts.skipped)
            }
            _ if !has_executed_tests => "no tests ran".to_owned(),
            (_, Some(termination)) => format!("{termination}, although no test failed"),
            _ if !missing.is_empty() => format!(
                "tests from the baseline are gone or disabled, and are not listed in `removed`: {}",
                summarize_names(&Vec::from_iter(missing))
            ),
            _ if !self.request.baseline.is_empty() && self.baseline().next().is_none() => {
                "the baseline has no tests of this step".to_owned()
            }
            _ => return None,
        })
    }
}

/// Joins the first few names, and says how many more there are.
fn summarize_names(names: &[&str]) -> String {
    const MAX_NAMES: usize = 5;
    let more = if names.len() > MAX_NAMES {
        format!(", and {} more", names.len() - MAX_NAMES)
    } else {
        String::new()
    };
    text::join(names.iter().take(MAX_NAMES), ", ") + &more
}
