//! Runs a step's command as often as its suite needs. Each run is called a pass.
//!
//! Later passes run the tests that a crash left over, the serial tests, and the retries.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, SystemTime};

use super::attempts::{Pass, PassSummary, TestAttempts};
use super::coverage;
use super::protocol::{self, Question};
use super::rules::TestSelection;
use crate::base::diagnostic::Result;
use crate::base::event::{Note, Reporter};
use crate::base::host::Vars;
use crate::base::process::Termination;
use crate::base::{files, glob, paths, text};
use crate::run::affected::CtestSelector;
use crate::run::test_events::{self, Status, TestLog};

/// How often envgrid looks for a new list of tests from the runner.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A function that runs the step's command once, with the given variables.
pub type Launch<'a> = dyn FnMut(&Vars) -> Result<Termination> + 'a;

/// The state of one suite across its passes.
pub struct Passes<'a, 'l, 'r> {
    pub attempts: TestAttempts<'r>,
    /// The directory for the protocol's files.
    pub directory: &'a Path,
    pub vars: &'a Vars,
    pub launch: &'a mut Launch<'l>,
    pub report: &'a Reporter,
    /// The time at which the first pass started.
    pub start: SystemTime,
    /// How the command ended in the first pass that failed although no test in it failed.
    pub unexplained_failure: Option<Termination>,
    pub selector: Option<&'a mut CtestSelector>,
}

impl Passes<'_, '_, '_> {
    /// Runs passes until no test is waiting or due for a retry. Returns how the last pass ended.
    pub fn run(&mut self) -> Result<Termination> {
        let suite = self.attempts.rules.suite;
        let (mut termination, mut summary) = self.run_pass(&Pass {
            names: None,
            serial: false,
            attempt: 1,
        })?;
        // A pass that gave no result is not repeated, or this loop would never end.
        let mut fruitless = Vec::new();
        loop {
            let failed_outside_tests = self
                .attempts
                .outside_tests
                .values()
                .any(|attempt| attempt.status == Status::Failed);
            if matches!(
                termination,
                Termination::Interrupted | Termination::TimedOut
            ) || failed_outside_tests && summary.results == 0
            {
                return Ok(termination);
            }
            let over_limit = self.attempts.first_failures() >= suite.retry_limit;
            // After `-x` has stopped the runner, the remaining tests run only if the failed tests
            // pass when they are retried.
            let is_blocked = summary.stopped && self.attempts.has_failures();
            let first_attempts = [TestSelection::Run, TestSelection::RunAlone]
                .into_iter()
                .filter(|_| !is_blocked)
                .map(|selection| (self.attempts.waiting(&selection), selection, 1));
            let retries = (2..=suite.retries + 1)
                .filter(|_| !over_limit)
                .flat_map(|attempt| {
                    [
                        (TestSelection::Run, attempt),
                        (TestSelection::RunAlone, attempt),
                    ]
                });
            let retries = retries.map(|(selection, attempt)| {
                (
                    self.attempts.to_retry(&selection, attempt),
                    selection,
                    attempt,
                )
            });
            let is_due = |(names, selection, attempt): &(HashSet<String>, TestSelection, usize)| {
                !names.is_empty() && !fruitless.contains(&(selection.clone(), *attempt))
            };
            let Some((names, selection, attempt)) = first_attempts.chain(retries).find(is_due)
            else {
                if over_limit && suite.retries > 0 && self.attempts.has_failures() {
                    let message = format!(
                        "{} failed, and retry-limit is {}, so no test is retried",
                        text::count(self.attempts.first_failures(), "test"),
                        suite.retry_limit
                    );
                    self.report.note(Note::new("retry-limit", message));
                }
                return Ok(termination);
            };
            let count = text::count(names.len(), "test");
            self.report.info(match (attempt, &selection) {
                (1, TestSelection::Run) => format!("running the remaining {count}"),
                (1, _) => format!("running {count} serially"),
                _ => format!("retrying {count} ({} of {})", attempt - 1, suite.retries),
            });
            let was_stopped = summary.stopped && attempt > 1;
            (termination, summary) = self.run_pass(&Pass {
                names: Some(names),
                serial: selection == TestSelection::RunAlone,
                attempt,
            })?;
            summary.stopped |= was_stopped;
            if summary.results == 0 {
                fruitless.push((selection, attempt));
            }
        }
    }

    /// Runs the command once while another thread answers the runner, and then reads the results.
    fn run_pass(&mut self, pass: &Pass) -> Result<(Termination, PassSummary)> {
        let mut vars = self.vars.clone();
        vars.set(protocol::DIRECTORY, self.directory);
        vars.set("ENVGRID_ATTEMPT", pass.attempt.to_string());
        if pass.serial {
            vars.set(protocol::SERIAL, "1");
        }
        let (attempts, directory) = (&mut self.attempts, self.directory);
        // Only the first pass reuses results.
        let mut selector = self.selector.take();
        if pass.names.is_some() {
            coverage::save_data(directory, self.start)?;
        }
        let (end_sender, end_receiver) = mpsc::channel::<()>();
        let termination = std::thread::scope(|scope| {
            scope.spawn(move || {
                while end_receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    answer_all(attempts, directory, pass, &mut selector);
                }
            });
            let termination = (self.launch)(&vars);
            drop(end_sender);
            termination
        })?;
        let files_named = |glob: &'static str| {
            let is_match = move |file: &PathBuf| glob::matches_name(glob, &paths::file_name(file));
            files::list(directory).into_iter().filter(is_match)
        };
        let mut messages = Vec::new();
        for file in files_named("events-*.jsonl") {
            messages.extend(test_events::read_messages(&file)?);
        }
        // `coverage report` fails with code 2 if the data of this pass alone is below its threshold.
        let lacks_coverage = termination == Termination::Exited(2)
            && coverage::is_measured(directory)
            && self.attempts.has_tests_outside(pass);
        for file in ["events-*", "ask-*", "answer-*", protocol::INCOMPLETE_FILE]
            .into_iter()
            .flat_map(files_named)
        {
            files::remove(&file)?;
        }
        let summary = self
            .attempts
            .record_pass(TestLog::new(messages, termination), pass);
        if !termination.success() && summary.failures == 0 && !lacks_coverage {
            self.unexplained_failure.get_or_insert(termination);
        }
        Ok((termination, summary))
    }
}

/// Answers each list of tests in `directory` that has no answer yet.
fn answer_all(
    attempts: &mut TestAttempts<'_>,
    directory: &Path,
    pass: &Pass,
    selector: &mut Option<&mut CtestSelector>,
) {
    for file in files::list(directory) {
        let name = paths::file_name(&file);
        let Some(answer) = name
            .strip_prefix("ask-")
            .filter(|id| id.ends_with(".json"))
            .map(|id| directory.join(format!("answer-{id}")))
        else {
            continue;
        };
        if !answer.exists() {
            let written = files::read_json::<Question>(&file).map(|question| {
                let mut selection = attempts.answer(&question, pass);
                // A later call of ctest in the same step may give the same names to other tests.
                if let Some(selector) = selector.take() {
                    let tests = question.tests.iter();
                    selector.select(&Vec::from_iter(
                        tests.map(|test| (&*test.name, test.command.as_ref())),
                    ));
                    selection.reused = attempts.list_reusable(|name| selector.find_reusable(name));
                    selection.run.retain(|index| {
                        !selection.reused.contains_key(&question.tests[*index].name)
                    });
                }
                // The tests of an earlier run cannot reach a threshold either.
                if attempts.has_tests_outside(pass)
                    || !attempts.rules.rerun.is_empty() && attempts.has_unrequested_tests()
                {
                    files::write(&directory.join(protocol::INCOMPLETE_FILE), "")?;
                }
                files::write_json(&answer, &selection)
            });
            // If the answer cannot be written, the question is removed. The runner then fails
            // instead of waiting forever.
            if !matches!(written, Some(Ok(()))) {
                files::remove(&file).ok();
            }
        }
    }
}
