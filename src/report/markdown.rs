//! Renders records as Markdown. All text from a record is escaped.

use super::explanation::{self, Explanation};
use super::grid::Grid;
use super::merge::Row;
use super::summary;
use super::table::one_line;
use crate::base::{text, time};
use crate::record::results::TestOutcome;
use crate::record::{Outcome, Record};

/// The largest number of rows in a section. Together with `MAX_TEXT_LENGTH`, it keeps the page well
/// under GitHub's limit of 1 MiB.
const MAX_ROWS: usize = 100;
const MAX_TEXT_LENGTH: usize = 200;

/// Renders the report. `missing` names the cells and shards that have no record.
pub fn render(rows: &[Row], missing: &[String]) -> String {
    let records = || rows.iter().map(|row| &row.record);
    let cell = |Row { record, .. }: &Row| {
        vec![
            escape(record.id.as_str()),
            format!("{} {}", symbol(record), record.outcome),
            time::show_seconds(record.seconds),
            record.tests.to_string(),
            escape(&summary::remarks(record)),
        ]
    };
    let tests = |outcome: TestOutcome| {
        let all =
            records().flat_map(|record| record.results.iter().map(move |test| (record, test)));
        let matching = all.filter(|(_, test)| test.outcome == outcome);
        matching
            .map(|(record, test)| {
                [record.id.as_str(), &test.name, &test.message]
                    .map(escape)
                    .to_vec()
            })
            .collect()
    };
    let notes = records().flat_map(|record| {
        record
            .notes
            .iter()
            .map(|note| vec![escape(record.id.as_str()), escape(&note.message)])
    });
    let commands = text::join(
        rows.iter()
            .flat_map(Row::reproductions)
            .map(|command| format!("    {}", one_line(&command))),
        "\n",
    );
    [
        format!("### {}\n\n", summary::totals(records())),
        grid(rows).unwrap_or_default(),
        table(
            &["cell", "outcome", "time", "tests", "remarks"],
            &rows.iter().map(cell).collect::<Vec<_>>(),
        ),
        section(
            "Missing",
            &["cell"],
            missing.iter().map(|what| vec![escape(what)]).collect(),
        ),
        text::join(explanation::of_failed(records(), &[]).iter().map(why), ""),
        section(
            "Failed tests",
            &["cell", "test", "message"],
            tests(TestOutcome::Failed),
        ),
        section(
            "Flaky tests",
            &["cell", "test", "message"],
            tests(TestOutcome::Flaky),
        ),
        if commands.is_empty() {
            commands
        } else {
            format!("#### To reproduce\n\n{commands}\n\n")
        },
        section("Notes", &["cell", "note"], notes.collect()),
    ]
    .concat()
}

/// Renders the section that says why a cell failed.
fn why(explanation: &Explanation<'_>) -> String {
    let list = |(title, items): (String, Vec<String>)| {
        let items = items.iter().map(|item| format!("  - {}\n", escape(item)));
        format!("- {}\n{}", escape(&title), text::join(items, ""))
    };
    let facts = explanation
        .causes()
        .into_iter()
        .chain(explanation.differences());
    let log = Some(explanation.end_of_log()).filter(|log| !log.is_empty());
    let next_step = explanation.likely_floor().map(|(guess, command)| {
        let command = code_block(&command.to_string());
        format!(
            "In this minimal cell, {}. To find the true floors:\n\n{command}",
            escape(&guess)
        )
    });
    format!(
        "#### Why {} failed in {}\n\n{}\n{}{}",
        escape(explanation.record.id.as_str()),
        escape(&explanation.step.name),
        text::join(facts.map(list), ""),
        text::join(
            log.map(|log| format!("The end of the log:\n\n{}", code_block(log))),
            ""
        ),
        next_step.unwrap_or_default()
    )
}

/// Renders text as an indented block, which nothing in the text can end. A paragraph must precede it.
pub fn code_block(text: &str) -> String {
    let lines = text.lines().map(|line| format!("    {}\n", one_line(line)));
    text::join(lines, "") + "\n"
}

fn symbol(record: &Record) -> &'static str {
    match record.outcome {
        Outcome::Passed => "✅",
        Outcome::Skipped => "➖",
        _ if record.is_red() && record.allow_failure => "⚠️",
        _ => "❌",
    }
}

fn grid(rows: &[Row]) -> Option<String> {
    let lines = Grid::of(rows)?.table(escape, |record| {
        format!("{} {}", symbol(record), summary::brief(record))
    });
    let (header, body) = lines.split_first()?;
    Some(table(
        &header.iter().map(String::as_str).collect::<Vec<_>>(),
        body,
    ))
}

fn section(title: &str, header: &[&str], rows: Vec<Vec<String>>) -> String {
    match rows.len() {
        0 => String::new(),
        1..=MAX_ROWS => format!("#### {title}\n\n{}", table(header, &rows)),
        all => {
            format!(
                "#### {title}: the first {MAX_ROWS} of {all}\n\n{}",
                table(header, &rows[..MAX_ROWS])
            )
        }
    }
}

fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let body: String = rows
        .iter()
        .map(|row| format!("| {} |\n", row.join(" | ")))
        .collect();
    format!(
        "| {} |\n|{}\n{body}\n",
        header.join(" | "),
        "---|".repeat(header.len())
    )
}

/// Escapes text for a table cell. The result is one line of limited length, without markup.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (index, c) in one_line(text).chars().enumerate() {
        match c {
            _ if index == MAX_TEXT_LENGTH => return escaped + "…",
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' | '!' => {
                escaped.extend(['\\', c])
            }
            c => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped() {
        assert_eq!(
            escape("a|b\n<img> [x](y) `z` \\|"),
            r"a\|b &lt;img&gt; \[x\](y) \`z\` \\\|"
        );
        assert_eq!(
            escape(&"é".repeat(1000)).chars().count(),
            MAX_TEXT_LENGTH + 1
        );
    }
}
