//! Renders the explanations of failed cells, and the failed and the flaky tests.

use indexmap::IndexMap;
use maud::{Html, html};

use super::widgets::{Sanitized, render_chips, render_collapsible_chips};
use crate::base::text;
use crate::record::Record;
use crate::record::results::{TestOutcome, TestResult};
use crate::report::explanation;

/// The largest number of tests in a section. The limit keeps the page fast when every test fails.
const MAX_TESTS: usize = 500;
/// The largest number of outputs that are shown for one test, for the same reason.
const MAX_OUTPUTS: usize = 3;

pub fn render_explanations(records: &[&Record]) -> Html {
    let render_list = |class: &str, (title, items): (String, Vec<String>)| {
        html! { p.(class) { (Sanitized(title)) } @for item in items { p.fact { (Sanitized(item)) } } }
    };
    html! {
        @for explanation in explanation::of_failed(records.iter().copied(), &[]) {
            div.test {
                (render_chips(&[explanation.record]))
                @for cause in explanation.causes() { (render_list("bad", cause)) }
                @if !explanation.end_of_log().is_empty() {
                    pre.output { (Sanitized(explanation.end_of_log())) }
                }
                @if let Some(packages) = explanation.differences() { (render_list("idle", packages)) }
                @if let Some((cause, command)) = explanation.likely_floor() {
                    p.name { "In this minimal cell, " (Sanitized(cause)) ". To find the true floors:" }
                    pre.command { (Sanitized(command.to_string())) }
                }
            }
        }
    }
}

/// Lists each test that has `outcome` once. The tests that affect the most cells come first.
pub fn render_tests(records: &[&Record], outcome: TestOutcome) -> Html {
    let mut tests: IndexMap<&str, Vec<(&Record, &TestResult)>> = IndexMap::new();
    for &record in records {
        for test in record.results.iter().filter(|test| test.outcome == outcome) {
            tests.entry(&test.name).or_default().push((record, test));
        }
    }
    tests.sort_by(|_, a, _, b| b.len().cmp(&a.len()));
    html! {
        @for (name, occurrences) in tests.iter().take(MAX_TESTS) { (render_test(name, occurrences)) }
        @if tests.len() > MAX_TESTS {
            p { "and " (tests.len() - MAX_TESTS) " more, which " code { "--format junit" } " lists" }
        }
    }
}

/// Renders one test, with one output for each distinct failure message.
fn render_test(name: &str, occurrences: &[(&Record, &TestResult)]) -> Html {
    let mut by_message: IndexMap<&str, (&TestResult, Vec<&Record>)> = IndexMap::new();
    for &(record, test) in occurrences {
        let (_, records) = by_message
            .entry(&test.message)
            .or_insert((test, Vec::new()));
        records.push(record);
    }
    html! {
        details.test {
            summary {
                code.name { (Sanitized(name)) } " "
                span.count { (text::count(occurrences.len(), "cell")) } " "
                span.message { (Sanitized(by_message.keys().next().unwrap_or(&""))) }
            }
            @for (index, (test, records)) in by_message.values().enumerate() {
                @let output = match test.failures.first() {
                    Some(failure) if index < MAX_OUTPUTS && !failure.output.is_empty() => &failure.output,
                    _ => &test.message,
                };
                (render_collapsible_chips(records))
                pre.output { (Sanitized(output)) }
            }
        }
    }
}
