//! Tells the user how many tests ran, why they did, and what an audit has found.

use indexmap::IndexMap;

use super::selection::{NO_RESULT, Selection};
use crate::base::event::{Note, Reporter};
use crate::base::text;
use crate::record::results::TestResult;
use crate::run::test_events::Attempt;

pub const REUSED: &str = "none of its inputs changed";
const IMPORT_EFFECTS: &str = "the import of a changed test file has other effects than before";

/// Returns why the test of `result` ran or was reused.
pub fn get_reason<'a>(selection: &'a Selection, result: &TestResult) -> &'a str {
    let reason = selection
        .full_reason
        .as_ref()
        .or(selection.affected.get(&result.name));
    match reason {
        _ if result.reused => REUSED,
        Some(reason) => reason,
        None if selection.find_reusable(&result.name).is_some() => IMPORT_EFFECTS,
        None => NO_RESULT,
    }
}

/// Lists the tests of `step` under their reasons.
pub fn report_reasons(step: &str, results: &[TestResult], report: &Reporter) {
    let mut groups = IndexMap::<_, Vec<&str>>::new();
    for result in results {
        if let Some(reason) = &result.selection_reason {
            groups
                .entry((result.reused, reason))
                .or_default()
                .push(&result.name);
        }
    }
    groups.sort_by_key(|(is_reused, _), _| !is_reused);
    for ((is_reused, reason), names) in groups {
        let verb = if is_reused { "reused" } else { "ran" };
        let count = text::count(names.len(), "test");
        report.info(format!(
            "{step}: {verb} {count} ({reason})\n  {}",
            names.join("\n  ")
        ));
    }
}

/// Reports the tests among `results` whose earlier result would have been reused wrongly.
pub fn report_audit<'a>(
    step: &str,
    find_reusable: impl Fn(&str) -> Option<&'a Attempt>,
    results: &[TestResult],
    report: &Reporter,
) {
    let (mut reusable_count, mut misses) = (0, Vec::new());
    for result in results.iter().filter(|result| !result.not_reached) {
        let Some(earlier) = find_reusable(&result.name) else {
            continue;
        };
        reusable_count += 1;
        if result.outcome != earlier.status.into() {
            misses.push(result.name.as_str());
        }
    }
    report.info(format!(
        "{step}: --affected would have reused {reusable_count} of {}, and missed {}",
        text::count(results.len(), "result"),
        misses.len()
    ));
    if !misses.is_empty() {
        let message = format!("{step}: --affected would have missed {}", misses.join(", "));
        report.note(Note::new("affected-miss", message));
    }
}
