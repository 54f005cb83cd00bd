//! What a record says about the causes of a failed step.

use serde::{Deserialize, Serialize};

use crate::python::Name;

/// These messages show that the network or the disk failed, or that a time limit was reached.
const OUTSIDE_TROUBLE: [&str; 11] = [
    "Temporary failure in name resolution",
    "Name or service not known",
    "nodename nor servname provided",
    "Network is unreachable",
    "Connection reset by peer",
    "Connection refused",
    "Max retries exceeded with url",
    "No space left on device",
    "timed out",
    "Failed: Timeout",
    "***Timeout",
];
/// The ends of the names of the exceptions that show the same.
const OUTSIDE_EXCEPTIONS: [&str; 6] = [
    "Timeout",
    "TimeoutError",
    "TimeoutExpired",
    "ConnectionError",
    "ConnectError",
    "URLError",
];

/// The explanation of one failed step.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// The distinct causes. The one that fails the most tests is first.
    pub causes: Vec<Cause>,
    /// The last lines of the step's output.
    pub output: String,
}

impl Diagnosis {
    /// Returns a diagnosis whose only cause is `message`.
    pub fn from_message(message: &str) -> Self {
        Self {
            causes: vec![Cause::new(message)],
            output: String::new(),
        }
    }
}

/// One reason why a step failed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    /// The line of output that best describes the failure.
    pub message: String,
    /// The packages that may have caused the failure, with the most likely one first.
    pub suspects: Vec<Name>,
    /// The package in whose code the error was raised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raised_in: Option<Name>,
    /// The package that lacks the name which the error says is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacking: Option<Name>,
    /// The tests that failed for this reason. A file that cannot be collected counts as a test.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<String>,
}

impl Cause {
    /// Creates a cause from the first 300 characters of `message`, which must already be masked.
    pub fn new(message: &str) -> Self {
        Self {
            message: message.chars().take(300).collect(),
            ..Self::default()
        }
    }

    /// Returns the name of the exception, if the message starts with one.
    fn exception(&self) -> &str {
        self.message.split([':', ' ']).next().unwrap_or_default()
    }

    /// Returns the top-level module that could not be imported, if no installed package has it.
    pub fn find_missing_module(&self) -> Option<&str> {
        let (_, rest) = self.message.split_once("No module named '")?;
        match self.lacking {
            Some(_) => None,
            None => rest.split(['.', '\'']).next(),
        }
    }

    /// Returns whether the failure is a warning that the tests turn into an error.
    pub fn is_warning(&self) -> bool {
        self.exception().ends_with("Warning")
    }

    /// Returns whether the network, the disk or a time limit caused the failure. That says nothing
    /// about any version.
    pub fn is_inconclusive(&self) -> bool {
        let exception = self.exception();
        // A test that compares messages may quote any of the words.
        let is_comparison = matches!(exception, "assert" | "AssertionError");
        !is_comparison
            && OUTSIDE_TROUBLE
                .iter()
                .any(|words| self.message.contains(words))
            || OUTSIDE_EXCEPTIONS
                .iter()
                .any(|end| exception.ends_with(end))
    }

    /// Returns the message without the words that contain digits, because addresses, times and
    /// versions differ from run to run.
    pub fn signature(&self) -> String {
        let words = self.message.split_whitespace();
        words
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
            .collect()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.signature() == other.signature()
    }
}

#[test]
fn only_trouble_outside_the_packages_is_inconclusive() {
    for (message, expected) in [
        ("requests.exceptions.ReadTimeout: the server is slow", true),
        ("Failed: Timeout (>3.0s) from pytest-timeout.", true),
        ("OSError: [Errno 101] Network is unreachable", true),
        ("tests: timed out", true),
        ("TypeError: Timeout() takes no arguments", false),
        ("assert 'late' == 'timed out'", false),
    ] {
        assert_eq!(Cause::new(message).is_inconclusive(), expected, "{message}");
    }
}
