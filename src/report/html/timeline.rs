//! Renders the timeline, which has a line for each cell or shard.

use maud::{Html, html};

use super::widgets::{Sanitized, get_class_and_symbol};
use crate::base::time::{self, show_seconds};
use crate::record::phase::WAITING;
use crate::record::{Outcome, Record, StepRecord};
use crate::report::merge::Row;
use crate::report::summary;

/// The phases that come before a cell's steps. Each name is also a class in `page.css`.
const PREPARATION_PHASES: [&str; 4] = ["interpreter", "resolve", "install", WAITING];

/// Renders the timeline. Red cells come first, and all lines use the same time scale.
pub fn render(rows: &[Row]) -> Html {
    if rows.is_empty() {
        return html! {};
    }
    let phases = rows
        .iter()
        .flat_map(|row| &row.parts)
        .flat_map(|part| &part.phases);
    let total_seconds = phases.map(|phase| phase.end()).fold(0.001, f64::max);
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| (!row.is_fatal(), !row.record.is_red()));
    html! {
        p.legend {
            @for kind in PREPARATION_PHASES.into_iter().chain(["step", "failed step"]) {
                span { i.(kind) {} (kind) }
            }
        }
        div.line.scale {
            span { "time since the run started" }
            span.ticks {
                @for fraction in [0.0, 0.5, 1.0] { span.tick { (show_seconds(total_seconds * fraction)) } }
            }
        }
        @for row in rows {
            div.cell id={ "cell-" (Sanitized(row.record.id.as_str())) } {
                @for record in &row.parts { (render_entry(record, total_seconds)) }
            }
        }
    }
}

/// Renders the line of one record. The full width stands for `total_seconds`.
fn render_entry(record: &Record, total_seconds: f64) -> Html {
    let (class, symbol) = get_class_and_symbol(record);
    let mut lines = vec![
        summary::remarks(record),
        list_facts(record).join(" · "),
        summary::phases(record).join(" · "),
    ];
    lines.extend(
        record
            .notes
            .iter()
            .map(|note| format!("note: {}", note.message)),
    );
    lines.retain(|line| !line.is_empty());
    html! {
        details open[class == "bad"] {
            summary.line {
                span.id.(class) {
                    (symbol) " " (Sanitized(record.id.as_str()))
                    @if let Some(shard) = record.shard { " " (shard.to_string()) }
                }
                span.bars { (render_bars(record, total_seconds)) }
                span.took { (show_seconds(record.seconds)) }
            }
            @for line in lines { p.fact { (Sanitized(line)) } }
            @if record.is_red() { pre.command { (Sanitized(record.reproduce_command().to_string())) } }
        }
    }
}

fn list_facts(record: &Record) -> Vec<String> {
    let mut facts = vec![record.tests.to_string()];
    if let Some(python) = &record.interpreter {
        facts.push(format!("Python {} ({})", python.version, python.abi));
    }
    facts.push(format!("{} {}", record.host.platform, record.host.arch));
    facts.push(format!("snapshot {}", time::show(record.snapshot)));
    if let Some(commit) = &record.commit {
        facts.push(format!("commit {commit:.12}"));
    }
    facts.retain(|fact| !fact.is_empty());
    facts
}

/// Renders a bar for each phase of the record.
fn render_bars(record: &Record, total_seconds: f64) -> Html {
    let mut bars = Vec::new();
    let mut is_step = false;
    for phase in &record.phases {
        let is_failure =
            |step: &StepRecord| step.name == phase.name && step.outcome == Outcome::Failed;
        let class = match (is_step, record.steps.iter().any(is_failure)) {
            (true, true) => "failed step",
            (true, false) => "step",
            (false, _) if PREPARATION_PHASES.contains(&phase.name.as_str()) => &phase.name,
            (false, _) => WAITING,
        };
        is_step |= phase.name == WAITING;
        let [left, width] = [phase.start, phase.seconds]
            .map(|seconds| (100.0 * seconds / total_seconds).clamp(0.0, 100.0));
        let style = format!("left:{left:.2}%;width:{width:.2}%");
        let title = format!("{} {}", phase.name, show_seconds(phase.seconds));
        bars.push(html! { i.(class) style=(style) title=(Sanitized(title)) {} });
    }
    html! { @for bar in bars { (bar) } }
}
