//! Reads ctest's JUnit report, which marks several kinds of failed tests as skipped.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::base::diagnostic::{Error, Result};
use crate::run::test_events::{Attempt, Status};

#[derive(Deserialize)]
struct Report {
    #[serde(default)]
    testcase: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@time", default)]
    seconds: f64,
    #[serde(rename = "@status")]
    status: String,
    failure: Option<Reason>,
    skipped: Option<Reason>,
    #[serde(rename = "system-out", default)]
    output: String,
}

#[derive(Deserialize)]
struct Reason {
    #[serde(rename = "@message", default)]
    message: String,
}

/// Returns one attempt for each test name. If several tests share a name, the worst result counts.
///
/// `failure_reasons` holds the reason that ctest printed for each failed test.
pub fn read(
    xml: &str,
    failure_reasons: &HashMap<String, String>,
) -> Result<IndexMap<String, Attempt>> {
    let report: Report = quick_xml::de::from_str(xml)
        .map_err(|error| Error::setup(format!("cannot read ctest's report: {error}")))?;
    let mut results = IndexMap::<String, Attempt>::new();
    for case in report.testcase {
        let (status, message) = case.outcome(failure_reasons.get(&case.name));
        let replaces = |old: &Attempt| old.status == Status::Skipped || status == Status::Failed;
        if results.get(&case.name).is_none_or(replaces) {
            let output = if status == Status::Failed {
                case.output
            } else {
                String::new()
            };
            results.insert(
                case.name,
                Attempt {
                    status,
                    seconds: case.seconds,
                    message,
                    output,
                    ..Attempt::default()
                },
            );
        }
    }
    Ok(results)
}

impl Case {
    /// Returns the test's status, and one line that explains it.
    fn outcome(&self, printed_reason: Option<&String>) -> (Status, String) {
        let reason = self
            .failure
            .as_ref()
            .or(self.skipped.as_ref())
            .map_or("", |reason| reason.message.as_str());
        let mut lines = self
            .output
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        match self.status.as_str() {
            "run" => (Status::Passed, String::new()),
            "disabled" => (Status::Skipped, "DISABLED in CMake".to_owned()),
            "notrun" if reason.starts_with("SKIP_") => (Status::Skipped, reason.to_owned()),
            // An executable or a file is missing, or a fixture failed. The output comes from ctest,
            // and names the cause.
            "notrun" => (Status::Failed, lines.next().unwrap_or(reason).to_owned()),
            _ => {
                let cause = printed_reason.map_or(reason, String::as_str);
                let message = match (cause, lines.next_back()) {
                    ("" | "Failed", Some(last)) => shorten(last).to_owned(),
                    ("", None) => "Failed".to_owned(),
                    _ => cause.to_owned(),
                };
                (Status::Failed, message)
            }
        }
    }
}

/// Shortens a long line. It is cut between words, because half of a secret could not be masked.
fn shorten(line: &str) -> &str {
    const MAX_LENGTH: usize = 200;
    if line.len() <= MAX_LENGTH {
        return line;
    }
    let start = &line[..line.floor_char_boundary(MAX_LENGTH)];
    start.rsplit_once(' ').map_or("Failed", |(words, _)| words)
}
