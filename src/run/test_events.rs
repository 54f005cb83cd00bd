//! The events that a test runner reports, and the results that follow from them.
//!
//! A runner appends one line to `events-ID.jsonl` for each event, so that a crash loses nothing.

use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

use crate::base::process::Termination;
use crate::record::results::{Failure, TestOutcome, TestResult};

/// The message of a test that was collected, and never started.
pub const NOT_RUN: &str = "not run: the runner stopped before it";
const MAX_MESSAGE_LENGTH: usize = 500;

/// One line of `events-ID.jsonl`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Message {
    /// The tests that the runner is about to run.
    Collected(Vec<String>),
    /// A test has started. If no result follows, the runner died during this test.
    Start(String),
    Result(String, Attempt),
    /// Something other than a test failed or was skipped, such as the collection of a file. It is
    /// never retried.
    Broken(String, Attempt),
    /// The runner ended normally. The value is `true` if it stopped early because of failures.
    Done(bool),
}

/// Reads one file of events. A file that does not exist has none.
pub fn read_messages(file: &Path) -> std::io::Result<Vec<Message>> {
    let bytes = match fs_err::read(file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        result => result?,
    };
    // The last line may be cut off by a crash.
    let lines = bytes.split(|byte| *byte == b'\n');
    Ok(lines
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect())
}

/// The result of one attempt at a test.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Passed,
    #[default]
    Failed,
    Skipped,
}

impl From<Status> for TestOutcome {
    fn from(status: Status) -> Self {
        match status {
            Status::Passed => Self::Passed,
            Status::Failed => Self::Failed,
            Status::Skipped => Self::Skipped,
        }
    }
}

/// One run of one test.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub status: Status,
    pub seconds: f64,
    /// One line that says why the test failed or was skipped.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The traceback and output of a failure.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// Whether the test ran and failed as it is marked to. Its status is [`Status::Skipped`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_expected_failure: bool,
    /// Whether the failure belongs to a fixture that tests share, so that no retry can clear it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    /// Whether this is the result of an earlier run.
    pub is_reused: bool,
}

impl Attempt {
    /// Returns `result` as a later run reports it, unless the test has to run again.
    pub fn for_reuse(result: &TestResult) -> Option<Self> {
        let status = match result.outcome {
            TestOutcome::Passed => Status::Passed,
            TestOutcome::Skipped if !result.not_reached => Status::Skipped,
            _ => return None,
        };
        Some(Self {
            status,
            seconds: result.seconds,
            message: result.message.clone(),
            is_expected_failure: result.is_expected_failure,
            is_reused: true,
            ..Self::default()
        })
    }
}

/// What runners have reported about their tests during one start of a step's command.
#[derive(Default)]
pub struct TestLog {
    pub collected: IndexSet<String>,
    pub attempts: IndexMap<String, Attempt>,
    /// The failures and skips of things that are not tests.
    pub outside_tests: IndexMap<String, Attempt>,
    /// Whether a runner stopped early because of failures, as pytest does with `-x`.
    pub is_stopped: bool,
}

impl TestLog {
    /// Folds the messages. A test that started and never ended counts as failed, unless the user
    /// interrupted the run.
    pub fn new(messages: Vec<Message>, termination: Termination) -> Self {
        let mut log = Self::default();
        let mut running = IndexSet::new();
        for message in messages {
            match message {
                Message::Collected(names) => log.collected.extend(names),
                Message::Start(name) => drop(running.insert(name)),
                Message::Result(name, attempt) => {
                    running.swap_remove(&name);
                    // A test that is reported more than once has failed if any report says so.
                    let previous = log.attempts.get(&name);
                    if previous.is_none_or(|previous| previous.status != Status::Failed) {
                        log.attempts.insert(name, attempt);
                    }
                }
                Message::Broken(name, attempt) => drop(log.outside_tests.insert(name, attempt)),
                Message::Done(is_stopped) => log.is_stopped |= is_stopped,
            }
        }
        let message = match termination {
            Termination::Interrupted => return log,
            Termination::TimedOut => "the step timed out during this test".to_owned(),
            termination => format!("the runner ended during this test ({termination})"),
        };
        let attempt = Attempt {
            status: Status::Failed,
            message,
            ..Attempt::default()
        };
        log.attempts
            .extend(running.into_iter().map(|name| (name, attempt.clone())));
        log
    }
}

/// Returns the result of a test for the record. `reason` replaces the message of the first attempt.
pub fn build_result(
    (step, name): (&str, &str),
    outcome: TestOutcome,
    attempts: &[Attempt],
    reason: Option<&str>,
) -> TestResult {
    let message = reason.or(attempts.first().map(|attempt| attempt.message.as_str()));
    let failures = attempts
        .iter()
        .filter(|attempt| attempt.status == Status::Failed);
    TestResult {
        step: step.to_owned(),
        name: name.to_owned(),
        outcome,
        not_reached: reason == Some(NOT_RUN),
        reused: !attempts.is_empty() && attempts.iter().all(|attempt| attempt.is_reused),
        selection_reason: None,
        is_expected_failure: attempts.iter().any(|attempt| attempt.is_expected_failure),
        seconds: attempts
            .last()
            .map_or(0.0, |attempt| (attempt.seconds * 1e4).round() / 1e4),
        message: (message.unwrap_or_default().chars())
            .take(MAX_MESSAGE_LENGTH)
            .collect(),
        failures: failures
            .map(|attempt| Failure {
                message: attempt.message.clone(),
                output: attempt.output.clone(),
            })
            .collect(),
    }
}

/// Returns one result for each test in the `logs` of a step's runners, which are in the order in
/// which the runners started. A test that the step's command itself repeated until it passed is
/// flaky, if the command succeeded.
pub fn combine_logs(step: &str, logs: Vec<TestLog>, termination: Termination) -> Vec<TestResult> {
    let mut tests = IndexMap::<String, Vec<Attempt>>::new();
    let mut not_reached = IndexSet::new();
    for log in logs {
        for (name, attempt) in log.outside_tests.into_iter().chain(log.attempts) {
            tests.entry(name).or_default().push(attempt);
        }
        if log.is_stopped {
            not_reached.extend(log.collected);
        }
    }
    let mut results = Vec::with_capacity(tests.len());
    for (name, attempts) in &tests {
        let find = |status| attempts.iter().find(|attempt| attempt.status == status);
        let has_recovered = termination.success()
            && attempts.last().map(|last| last.status) == Some(Status::Passed);
        let (outcome, decisive) = match (find(Status::Failed), find(Status::Passed)) {
            (failed @ Some(_), _) if has_recovered => (TestOutcome::Flaky, failed),
            (failed @ Some(_), _) => (TestOutcome::Failed, failed),
            (None, passed @ Some(_)) => (TestOutcome::Passed, passed),
            (None, None) => (TestOutcome::Skipped, None),
        };
        let reason = decisive.map(|attempt| attempt.message.as_str());
        results.push(build_result((step, name), outcome, attempts, reason));
    }
    for name in not_reached.iter().filter(|name| !tests.contains_key(*name)) {
        let outcome = TestOutcome::Skipped;
        results.push(build_result((step, name), outcome, &[], Some(NOT_RUN)));
    }
    results
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// The runner dies after any number of events.
        #[test]
        fn a_crash_loses_no_test_and_passes_none(count in 1..8_usize, cut in 0..16_usize) {
            let names: Vec<String> = (0..count).map(|index| format!("a.py::t{index}")).collect();
            let passed = Attempt { status: Status::Passed, ..Attempt::default() };
            let events = names.iter().flat_map(|name| {
                [Message::Start(name.clone()), Message::Result(name.clone(), passed.clone())]
            });
            let messages = std::iter::once(Message::Collected(names.clone())).chain(events.take(cut));
            let termination = Termination::Exited(0);
            let log = TestLog { is_stopped: true, ..TestLog::new(messages.collect(), termination) };
            let results = combine_logs("t", vec![log], termination);
            prop_assert_eq!(results.len(), count);
            let has_passed = |test: &&TestResult| test.outcome == TestOutcome::Passed;
            prop_assert_eq!(results.iter().filter(has_passed).count(), count.min(cut / 2));
            let has_failed = results.iter().any(|test| test.outcome == TestOutcome::Failed);
            prop_assert_eq!(has_failed, cut % 2 == 1 && cut < 2 * count);
        }
    }
}
