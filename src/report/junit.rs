//! Renders records as JUnit XML, with one test case for each test. Retries use the same elements as
//! Maven's Surefire plugin.

use std::time::Duration;

use quick_junit::{
    NonSuccessKind, Report, TestCase, TestCaseStatus, TestRerun, TestSuite, XmlString,
};

use crate::base::diagnostic::{Error, Result};
use crate::base::secret;
use crate::record::results::{Failure, TestOutcome, TestResult};
use crate::record::{Outcome, Record};

/// The class name of the test cases that represent a whole cell.
const CELL_CLASS: &str = "envgrid";
const END_TAG: &str = "\n</testsuites>\n";

/// Renders one test suite for each record. `missing` names the cells and shards that have no
/// record, and each of those is reported as an error.
///
/// The document comes in pieces, so that only one suite is in memory at a time.
pub fn render<'a>(
    records: impl Iterator<Item = &'a Record> + Clone + 'a,
    missing: &'a [String],
) -> impl Iterator<Item = Result<String>> + 'a {
    let suites = records
        .map(suite)
        .chain(missing.iter().map(|name| missing_suite(name)));
    let mut totals = Report::unnamed();
    for suite in suites.clone() {
        totals.add_test_suite(suite).test_suites.clear();
    }
    let start = without_end_tag(&totals);
    let elements = suites.map(|suite| {
        let document = without_end_tag(Report::unnamed().add_test_suite(suite))?;
        // The first two lines are the XML declaration and the start tag.
        let element = document.splitn(3, '\n').last();
        Ok(format!("\n{}", element.unwrap_or_default()))
    });
    std::iter::once(start)
        .chain(elements)
        .chain([Ok(END_TAG.to_owned())])
}

fn without_end_tag(report: &Report) -> Result<String> {
    let document = report
        .to_string()
        .map_err(|error| Error::setup(format!("cannot write the JUnit file: {error}")))?;
    Ok(document.trim_end_matches(END_TAG).to_owned())
}

fn missing_suite(name: &str) -> TestSuite {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
    status.set_message("it has no complete record");
    let mut suite = TestSuite::new(xml(name));
    suite.add_test_case(case(CELL_CLASS, name, status, 0.0));
    suite
}

fn suite(record: &Record) -> TestSuite {
    let mut suite = TestSuite::new(record.id.as_str());
    suite.set_time(duration(record.seconds));
    suite.add_test_cases(
        record
            .results
            .iter()
            .filter(|test| test.was_selected())
            .map(test_case),
    );

    // Add a test case for the cell itself if it ran no tests, or if it is red although no test
    // failed. Otherwise a red cell would look green.
    if suite.test_cases.is_empty() || record.is_red() && record.tests.failed == 0 {
        let mut status = match record.outcome {
            Outcome::Passed => TestCaseStatus::success(),
            Outcome::Skipped => TestCaseStatus::skipped(),
            _ => TestCaseStatus::non_success(NonSuccessKind::Failure),
        };
        status.set_message(text(
            record
                .reason
                .as_ref()
                .unwrap_or(&record.outcome.to_string()),
        ));
        suite.add_test_case(case(CELL_CLASS, record.id.as_str(), status, record.seconds));
    }
    suite
}

fn test_case(test: &TestResult) -> TestCase {
    // Split the test's id at the last `::` before its parameters, into a class name and a name.
    let id = secret::mask_data(&test.name);
    let split = id.split('[').next().and_then(|base| base.rfind("::"));
    let (class, name) = split.map_or((test.step.as_str(), &*id), |index| {
        (&id[..index], &id[index + 2..])
    });
    let mut case = case(class, name, status(test), test.seconds);
    if test.reused {
        case.add_property(("envgrid.reused", "true"));
    }
    case
}

fn status(test: &TestResult) -> TestCaseStatus {
    let without_output = [Failure {
        message: test.message.clone(),
        output: String::new(),
    }];
    let failures = if test.failures.is_empty() {
        &without_output
    } else {
        test.failures.as_slice()
    };
    let mut status = match test.outcome {
        TestOutcome::Passed | TestOutcome::Flaky => TestCaseStatus::success(),
        TestOutcome::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        _ => TestCaseStatus::skipped(),
    };
    match (test.outcome, failures) {
        (TestOutcome::Flaky, _) => status.add_reruns(failures.iter().map(rerun)),
        (TestOutcome::Failed, [first, later @ ..]) => status
            .set_message(text(&first.message))
            .set_type("failure")
            .set_description(text(&first.output))
            .add_reruns(later.iter().map(rerun)),
        _ => status.set_message(text(&test.message)),
    };
    status
}

fn rerun(failure: &Failure) -> TestRerun {
    let mut rerun = TestRerun::new(NonSuccessKind::Failure);
    rerun
        .set_message(text(&failure.message))
        .set_type("failure")
        .set_stack_trace(text(&failure.output));
    rerun
}

fn case(class: &str, name: &str, status: TestCaseStatus, seconds: f64) -> TestCase {
    let mut case = TestCase::new(xml(name), status);
    case.set_classname(xml(class)).set_time(duration(seconds));
    case
}

/// Converts seconds to a duration. A record from another machine may hold any number, so an invalid
/// one, such as a negative number, becomes zero.
fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

/// Masks the secrets in free text, and makes it safe for XML.
fn text(text: &str) -> XmlString {
    xml(&secret::mask(text))
}

/// Makes text safe for XML. `XmlString` removes colour codes and control characters, but not U+FFFE
/// and U+FFFF, which XML also forbids.
fn xml(text: &str) -> XmlString {
    XmlString::new(text.replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}"))
}
