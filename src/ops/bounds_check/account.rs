//! Renders what `bounds` found as Markdown, which also serves as the text of a pull request.

use indexmap::IndexMap;

use super::{Exclusion, Findings};
use crate::base::text;
use crate::deps::rewrite::Rewrite;
use crate::ops::search::bounds::Bounds;
use crate::report::markdown::escape;

/// The number of tests that are named for one failure.
const MAX_TESTS: usize = 3;

/// Returns `None` if all is well. `left_out` names the files that the patch cannot change.
pub fn render(
    findings: &Findings<'_>,
    bounds: &Bounds<'_>,
    rewrite: &Rewrite,
    left_out: &[String],
) -> Option<String> {
    let edits = rewrite.edits.iter().map(|edit| match edit.before.as_str() {
        "" => item(
            &format!("{}: add {}", edit.origin.source.name, edit.after),
            [],
        ),
        before => item(
            &format!("{}: {before} becomes {}", edit.origin, edit.after),
            [],
        ),
    });
    let refusals = rewrite.refusals.iter().map(|refusal| {
        item(
            &format!("{}: write {}", refusal.origin, refusal.line),
            [refusal.error.message().to_owned()],
        )
    });
    let left_out = left_out.iter().map(|file| {
        item(
            &format!("{file} is in UTF-16, so the patch does not change it"),
            [],
        )
    });

    let mut by_release = IndexMap::<_, Vec<&Exclusion>>::new();
    for exclusion @ Exclusion { culprit, .. } in &findings.exclusions {
        by_release
            .entry((&culprit.name, &culprit.bad))
            .or_default()
            .push(exclusion);
    }
    let releases = by_release.iter().map(|((name, bad), exclusions)| {
        let cells = text::join(exclusions.iter().map(|exclusion| &exclusion.id), ", ");
        let culprit = &exclusions[0].culprit;
        let together = culprit
            .with
            .iter()
            .map(|other| format!("it fails only together with the upgrade of {other}"));
        let evidence = [culprit.failure.clone()]
            .into_iter()
            .chain(tests(&culprit.tests))
            .chain(together);
        item(
            &format!(
                "{name} {bad} breaks {cells}, and {} is the last good release",
                culprit.good
            ),
            evidence,
        )
    });

    let raised = bounds.changed.iter().map(|bound| {
        let failed = bound
            .found
            .cause
            .iter()
            .flat_map(|cause| tests(&cause.tests));
        let title = format!(
            "{} needs {} {} or later",
            bound.cell, bound.found.floor.name, bound.floor
        );
        item(&title, bound.found.why().into_iter().chain(failed))
    });
    let undeclared = bounds.undeclared.values().map(|(cell, other)| {
        let title = format!("{} needs {} {} or later", cell.id, other.name, other.found);
        item(
            &title,
            [other.cause.why.clone()]
                .into_iter()
                .chain(tests(&other.cause.tests)),
        )
    });
    let problems = findings
        .problems
        .iter()
        .map(|problem| item(&problem.id, problem.message.lines().map(Into::into)));
    let of_tools = bounds.tool_errors();
    let of_tools = of_tools.iter().map(|error| {
        item(
            error.message(),
            error.explanation().lines().skip(1).map(Into::into),
        )
    });

    let sections = [
        ("Proposed changes", text::join(edits, "")),
        (
            "Changes to make by hand",
            text::join(refusals.chain(left_out), ""),
        ),
        ("Releases that break the tests", text::join(releases, "")),
        (
            "Floors that are too low",
            text::join(raised.chain(undeclared), ""),
        ),
        (
            "Failures that no change of bounds mends",
            text::join(problems.chain(of_tools), ""),
        ),
    ];
    let filled = sections.iter().filter(|(_, body)| !body.is_empty());
    let account = text::join(
        filled.map(|(title, body)| format!("### {title}\n\n{body}")),
        "\n",
    );
    (!account.is_empty()).then_some(account)
}

/// Renders an entry of a list, with a nested list of details.
fn item(title: &str, details: impl IntoIterator<Item = String>) -> String {
    let details = details
        .into_iter()
        .map(|detail| format!("  - {}\n", escape(detail.trim())));
    format!("- {}\n{}", escape(title), text::join(details, ""))
}

fn tests(names: &[String]) -> impl Iterator<Item = String> {
    names
        .iter()
        .take(MAX_TESTS)
        .map(|name| format!("fails {name}"))
}
