//! Renders records as one HTML page that needs no network and no JavaScript.

mod failures;
mod timeline;
mod widgets;

use indexmap::IndexMap;
use maud::{DOCTYPE, Html, html};

use self::widgets::{Sanitized, render_chip, render_chips, render_collapsible_chips, render_table};
use super::grid::Grid;
use super::merge::Row;
use super::summary;
use crate::record::Record;
use crate::record::results::TestOutcome;

const STYLE: &str = include_str!("page.css");

/// Renders the page. `missing` names the cells and shards that have no record.
pub fn render(rows: &[Row], missing: &[String]) -> String {
    let records = Vec::from_iter(rows.iter().map(|row| &row.record));
    let mut title = summary::totals(records.iter().copied());
    if !missing.is_empty() {
        title += &format!("; {} missing", missing.len());
    }
    let missing = html! { @for name in missing { p.bad { (Sanitized(name)) } } };
    let failed = failures::render_tests(&records, TestOutcome::Failed);
    let flaky = failures::render_tests(&records, TestOutcome::Flaky);
    let mut sections = vec![
        ("matrix", "Matrix", render_matrix(rows, &records)),
        ("missing", "Missing", missing),
        (
            "causes",
            "Why cells failed",
            failures::render_explanations(&records),
        ),
        ("failures", "Failed tests", failed),
        ("flaky", "Flaky tests", flaky),
        ("floors", "Raised floors", render_floors(&records)),
        ("cells", "Cells and timeline", timeline::render(rows)),
    ];
    sections.retain(|(.., body)| !body.clone().into_string().is_empty());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
            title { "envgrid: " (title) }
            style { (Html::from_already_escaped_const(STYLE)) }
            h1 { (title) }
            nav { @for (id, name, _) in &sections { a href={ "#" (id) } { (name) } " " } }
            @for (id, name, body) in &sections { h2 id=(id) { (name) } (body) }
        }
    };
    page.into_string() + "\n"
}

fn render_matrix(rows: &[Row], records: &[&Record]) -> Html {
    match Grid::of(rows) {
        Some(grid) => {
            let cells = grid.table(
                |label| html! { (Sanitized(label)) }.into_string(),
                |record| render_chip(record, &summary::brief(record)).into_string(),
            );
            let to_html =
                |row: Vec<String>| Vec::from_iter(row.into_iter().map(Html::from_already_escaped));
            render_table("grid", &Vec::from_iter(cells.into_iter().map(to_html)))
        }
        None if rows.is_empty() => html! {},
        None => render_chips(records),
    }
}

/// Renders the table of raised floors, with the cells in which each one was raised.
fn render_floors(records: &[&Record]) -> Html {
    let mut raised: IndexMap<[String; 4], Vec<&Record>> = IndexMap::new();
    for &record in records {
        for floor in &record.floors {
            let (Some(declared), Some(reason)) = (&floor.declared, floor.reason) else {
                continue;
            };
            let explanation = match &floor.detail {
                Some(detail) => format!("{reason}: {detail}"),
                None => reason.to_string(),
            };
            let columns = [
                floor.name.to_string(),
                declared.to_string(),
                floor.tested.to_string(),
                explanation,
            ];
            raised.entry(columns).or_default().push(record);
        }
    }
    if raised.is_empty() {
        return html! {};
    }
    let header = ["package", "declared", "tested", "why", "in"].map(|name| html! { (name) });
    let mut rows = vec![header.to_vec()];
    for (columns, records) in &raised {
        let mut row = Vec::from_iter(columns.iter().map(|text| html! { (Sanitized(text)) }));
        row.push(render_collapsible_chips(records));
        rows.push(row);
    }
    render_table("floors", &rows)
}
