//! Renders the summary that is printed at the end of a run.

use anstyle::Style;

use super::explanation::{self, Explanation};
use super::grid::Grid;
use super::merge::Row;
use super::table::{self, one_line};
use super::terminal::{BAD, DIM, GOOD, WARNING};
use crate::base::{text, time};
use crate::manifest::matrix::{self, Requires};
use crate::record::results::TestOutcome;
use crate::record::{Outcome, Record};

/// Returns the terminal style for a record's outcome.
pub fn style(record: &Record) -> Style {
    match record.outcome {
        Outcome::Passed => GOOD,
        Outcome::Skipped => DIM,
        Outcome::Failed | Outcome::Error if !record.allow_failure => BAD,
        _ => WARNING,
    }
}

/// Renders the summary of cells that have just run in this checkout. A failed cell may be compared
/// with a record in `earlier`.
pub fn render(records: &[Record], earlier: &[Record]) -> String {
    let failing = records.iter().filter(|record| record.tests.failed > 0);
    let rerun = failing.map(|record| vec![format!("  {}", record.rerun_failures_command())]);
    with_advice(
        &records.iter().collect::<Vec<_>>(),
        &explanation::of_failed(records.iter(), earlier),
        // The output of the only cell is still on the screen.
        records.len() > 1,
        &(section("to run just the failures", DIM, rerun.collect())
            + &since_the_lock(records.iter())),
        0,
    )
}

/// Renders the summary for a reader on another machine, with commands that reproduce the failures.
/// `missing` names the cells and shards that have no record.
pub fn render_rows(rows: &[Row], missing: &[String]) -> String {
    let list = |title: &str, style: Style, lines: Vec<String>| match lines.as_slice() {
        [] => String::new(),
        lines => format!("\n{style}{title}{style:#}\n  {}\n", lines.join("\n  ")),
    };
    let commands = rows.iter().flat_map(Row::reproductions).collect();
    let advice = list("to reproduce", DIM, commands)
        + &since_the_lock(rows.iter().map(|row| &row.record))
        + &list("missing", BAD, missing.to_vec());
    with_advice(
        &rows.iter().map(|row| &row.record).collect::<Vec<_>>(),
        &explanation::of_failed(rows.iter().map(|row| &row.record), &[]),
        true,
        &advice,
        missing.len(),
    )
}

/// Renders why a cell failed. It is empty if the table of cells already says all that is known.
fn why(explanation: &Explanation<'_>, with_log: bool) -> String {
    let Explanation { record, step, .. } = explanation;
    let mut lines = Vec::new();
    // The failed tests of a suite have their own section.
    if record.tests.failed == 0 {
        for (message, tests) in explanation.causes() {
            if Some(&message) != record.reason.as_ref() {
                lines.push(one_line(&message));
            }
            lines.extend(tests.iter().map(|test| format!("  {}", one_line(test))));
        }
    }
    let log = explanation.end_of_log().lines().map(Into::into).collect();
    let log = Some(("the end of the log".to_owned(), log));
    let log = log.filter(|_| with_log && !explanation.end_of_log().is_empty());
    for (title, details) in log.into_iter().chain(explanation.differences()) {
        lines.push(format!("{DIM}{title}{DIM:#}"));
        lines.extend(details.iter().map(|line| format!("  | {}", one_line(line))));
    }
    if lines.is_empty() {
        return String::new();
    }
    let (id, step) = (&record.id, one_line(&step.name));
    format!(
        "\n{BAD}why {id} failed in `{step}`{BAD:#}\n  {}\n",
        lines.join("\n  ")
    )
}

/// Suggests a command for each failed latest cell whose locked cell passed with other versions.
fn since_the_lock<'a>(records: impl Iterator<Item = &'a Record> + Clone) -> String {
    let are = |requires, outcome| {
        let records = records.clone();
        records.filter(move |record| record.requires == requires && record.outcome == outcome)
    };
    let command = |latest: &Record| {
        let locked = are(Requires::Locked, Outcome::Passed).find(|locked| {
            matrix::differ_only_in("requires", &locked.matrix, &latest.matrix)
                && locked.lock.versions() != latest.lock.versions()
        })?;
        Some(vec![format!(
            "  {}",
            latest.bisect_against_cell(&locked.id)
        )])
    };
    let commands = are(Requires::Latest, Outcome::Failed).filter_map(command);
    section(
        "to find the upgrade since the lock that broke a cell",
        DIM,
        commands.collect(),
    )
}

/// Renders the cells as a grid, if they form one.
pub fn grid(rows: &[Row]) -> Option<String> {
    let cell = |record: &Record| format!("{0}{1}{0:#}", style(record), brief(record));
    Some(table::render(&Grid::of(rows)?.table(one_line, cell)))
}

/// Returns a cell's short text for the grid, such as `passed`, `2 failed` or `1 flaky`.
pub fn brief(record: &Record) -> String {
    let brief = match (record.outcome, record.tests.failed, record.tests.flaky) {
        (Outcome::Failed, failed @ 1.., _) => format!("{failed} failed"),
        (Outcome::Passed, _, flaky @ 1..) => format!("{flaky} flaky"),
        (outcome, ..) => outcome.to_string(),
    };
    if record.is_red() && record.allow_failure {
        brief + " (allowed)"
    } else {
        brief
    }
}

/// Returns the name and time of each phase, such as `resolve 0.4s`.
pub fn phases(record: &Record) -> Vec<String> {
    record
        .phases
        .iter()
        .map(|phase| format!("{} {}", phase.name, time::show_seconds(phase.seconds)))
        .collect()
}

/// Renders a table of the time that each cell spent in each phase.
pub fn timings<'a>(records: impl IntoIterator<Item = &'a Record>) -> String {
    let timed = records
        .into_iter()
        .filter(|record| !record.phases.is_empty());
    let rows: Vec<_> = timed
        .map(|record| [vec![format!("  {}", record.id)], phases(record)].concat())
        .collect();
    format!("\n{DIM}timings{DIM:#}\n{}", table::render(&rows))
}

/// Explains why a cell did not pass, which failures were allowed, and what the run left out.
pub fn remarks(record: &Record) -> String {
    let has_failed = matches!(record.outcome, Outcome::Failed | Outcome::Error);
    let allowed_steps = record
        .steps
        .iter()
        .filter(|step| step.outcome == Outcome::Failed && step.allow_failure);
    let partial = record
        .describe_part()
        .filter(|_| record.outcome != Outcome::Skipped);
    let remarks = record
        .reason
        .iter()
        .cloned()
        .chain((has_failed && record.allow_failure).then(|| "allowed to fail".to_owned()))
        .chain(allowed_steps.map(|step| format!("{} failed, which is allowed", step.name)))
        .chain(partial.map(|part| format!("partial: {part}")));
    text::join(remarks, "; ")
}

/// Renders the notable tests, the explanations, `advice`, the table of cells and the totals. It ends
/// with the next step for each failed minimal cell.
fn with_advice(
    records: &[&Record],
    explanations: &[Explanation<'_>],
    with_logs: bool,
    advice: &str,
    missing: usize,
) -> String {
    let row = |record: &Record| {
        let style = style(record);
        let duration = if record.outcome == Outcome::Skipped {
            String::new()
        } else {
            time::show_seconds(record.seconds)
        };
        vec![
            record.id.to_string(),
            format!("{style}{}{style:#}", record.outcome),
            duration,
            record.tests.to_string(),
            remarks(record),
        ]
    };
    let next_step = |explanation: &Explanation<'_>| {
        let (guess, command) = explanation.likely_floor()?;
        let id = &explanation.record.id;
        Some(format!(
            "\n\n{id}: {guess}; to find the true floors, run\n  {command}"
        ))
    };
    let missing = match missing {
        0 => String::new(),
        count => format!("; {count} missing"),
    };
    format!(
        "{}{}{advice}\n{}\n\n{}{missing}{}",
        tests(records),
        text::join(explanations.iter().map(|one| why(one, with_logs)), ""),
        table::render(&records.iter().copied().map(row).collect::<Vec<_>>()),
        totals(records.iter().copied()),
        text::join(explanations.iter().filter_map(next_step), "")
    )
}

fn section(title: &str, style: Style, mut rows: Vec<Vec<String>>) -> String {
    const MAX_ROWS: usize = 30;
    let more = rows.split_off(rows.len().min(MAX_ROWS)).len();
    let more = if more > 0 {
        format!("  and {more} more\n")
    } else {
        String::new()
    };
    if rows.is_empty() {
        String::new()
    } else {
        format!(
            "\n{style}{title}{style:#}\n{}\n{more}",
            table::render(&rows)
        )
    }
}

/// Lists the slowest tests, the flaky tests and the failed tests.
fn tests(records: &[&Record]) -> String {
    let all = || {
        records
            .iter()
            .flat_map(|record| record.results.iter().map(move |test| (&record.id, test)))
    };
    let with_outcome = |outcome| {
        all()
            .filter(|(_, test)| test.outcome == outcome)
            .map(|(id, test)| vec![format!("  {id}"), test.name.clone(), test.message.clone()])
            .collect()
    };
    let mut slowest: Vec<_> = all()
        .filter(|(_, test)| test.seconds >= 0.05 && !test.reused)
        .collect();
    slowest.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
    let slowest = slowest.iter().take(3).map(|(id, test)| {
        vec![
            format!("  {id}"),
            test.name.clone(),
            time::show_seconds(test.seconds),
        ]
    });
    [
        section("slowest", DIM, slowest.collect()),
        section("flaky", WARNING, with_outcome(TestOutcome::Flaky)),
        section("failed", BAD, with_outcome(TestOutcome::Failed)),
    ]
    .concat()
}

/// Counts the cells by outcome, as in `3 cells: 2 passed, 1 failed`.
pub fn totals<'a>(records: impl Iterator<Item = &'a Record>) -> String {
    let records: Vec<_> = records.collect();
    if records.is_empty() {
        return "no cell ran".to_owned();
    }
    let outcomes = [
        Outcome::Passed,
        Outcome::Failed,
        Outcome::Error,
        Outcome::Interrupted,
        Outcome::Skipped,
    ];
    let counts = outcomes.into_iter().filter_map(|outcome| {
        match records
            .iter()
            .filter(|record| record.outcome == outcome)
            .count()
        {
            0 => None,
            count if outcome == Outcome::Error => Some(format!("{count} could not be prepared")),
            count => Some(format!("{count} {outcome}")),
        }
    });
    format!(
        "{}: {}",
        text::count(records.len(), "cell"),
        text::join(counts, ", ")
    )
}
