//! The results of individual tests, as a record stores them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::base::diagnostic::Diagnostic;
use crate::base::serde_text::serde_as_text;
use crate::base::{secret, text};

/// The outcome of one test, after all its attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TestOutcome {
    Passed,
    Failed,
    /// The test failed, and then passed when it was retried.
    Flaky,
    Skipped,
    /// The test did not run, because it is on a list of disabled tests.
    Disabled,
    /// The test did not run, because of a capability that this host has or lacks.
    Deselected,
}

/// The result of one test.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TestResult {
    pub step: String,
    pub name: String,
    pub outcome: TestOutcome,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether the test should have run, but the runner stopped before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_reached: bool,
    /// Whether the test did not run, and this is the result of an earlier run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reused: bool,
    /// Why the test ran or was reused, if the run had `--explain`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection_reason: Option<String>,
    /// Whether the test ran and failed as it is marked to. Its outcome is `skipped`.
    #[serde(skip)]
    pub is_expected_failure: bool,
    /// Each attempt that failed, in order. A stored record keeps only the first.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "serialize_first_failure"
    )]
    pub failures: Vec<Failure>,
}

/// One failed attempt of a test.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub output: String,
}

fn serialize_first_failure<S: Serializer>(
    failures: &[Failure],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let shorten = |failure: &Failure| Failure {
        message: shorten_middle(&failure.message),
        output: shorten_middle(&failure.output),
    };
    serializer.collect_seq(failures.first().map(shorten))
}

/// Masks the secrets in `text`. If it is long, keeps only its start and its end.
fn shorten_middle(text: &str) -> String {
    const HEAD: usize = 1000;
    const TAIL: usize = 3000;
    const GAP: &str = "\n[...]\n";
    // Secrets are masked first, because a secret that is cut in two would not be recognized.
    let text = secret::mask(text);
    if text.len() <= HEAD + GAP.len() + TAIL {
        return text.into_owned();
    }
    let head = text.floor_char_boundary(HEAD);
    let tail = text.ceil_char_boundary(text.len() - TAIL);
    [&text[..head], GAP, &text[tail..]].concat()
}

impl TestResult {
    /// Returns whether the test's own code ran.
    pub fn was_executed(&self) -> bool {
        use TestOutcome::{Failed, Flaky, Passed};
        matches!(self.outcome, Passed | Failed | Flaky) || self.is_expected_failure
    }

    /// Returns whether the test failed or was flaky.
    pub fn has_failed_attempt(&self) -> bool {
        matches!(self.outcome, TestOutcome::Failed | TestOutcome::Flaky)
    }

    /// Returns whether the test was selected to run. That includes tests that the runner skipped.
    pub fn was_selected(&self) -> bool {
        !matches!(
            self.outcome,
            TestOutcome::Disabled | TestOutcome::Deselected
        )
    }
}

/// The number of tests with each outcome. Disabled and deselected tests are not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestCounts {
    pub passed: usize,
    pub failed: usize,
    pub flaky: usize,
    pub skipped: usize,
    /// How many of the passed and the skipped tests have the result of an earlier run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reused: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl TestCounts {
    pub fn of<'a>(results: impl IntoIterator<Item = &'a TestResult>) -> Self {
        let mut counts = Self::default();
        for result in results {
            counts.reused += usize::from(result.reused);
            match result.outcome {
                TestOutcome::Passed => counts.passed += 1,
                TestOutcome::Failed => counts.failed += 1,
                TestOutcome::Flaky => counts.flaky += 1,
                TestOutcome::Skipped => counts.skipped += 1,
                TestOutcome::Disabled | TestOutcome::Deselected => {}
            }
        }
        counts
    }
}

/// Writes the counts like `12 passed, 1 flaky`. Writes nothing if there are no tests.
impl fmt::Display for TestCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.passed, "passed"),
            (self.failed, "failed"),
            (self.flaky, "flaky"),
            (self.skipped, "skipped"),
        ];
        let parts = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, label)| format!("{count} {label}"));
        f.write_str(&text::join(parts, ", "))?;
        match self.reused {
            0 => Ok(()),
            count => write!(f, " ({count} reused)"),
        }
    }
}

/// One of the `count` parts of a suite. `index` starts at 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}
serde_as_text!(Shard);

const MAX_SHARDS: usize = 1_000;

/// The error for text that does not describe a [`Shard`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("a shard must be I/N, such as 2/4, with I from 1 to N and N up to {MAX_SHARDS}")]
pub struct InvalidShard;

impl Diagnostic for InvalidShard {}

impl FromStr for Shard {
    type Err = InvalidShard;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('/').and_then(|(index, count)| {
            Some(Self {
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        });
        let is_valid =
            |shard: &Self| (1..=shard.count).contains(&shard.index) && shard.count <= MAX_SHARDS;
        parsed.filter(is_valid).ok_or(InvalidShard)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
