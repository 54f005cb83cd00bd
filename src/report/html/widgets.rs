//! The elements that several sections of the page share.

use maud::{Html, Output, ToHtml, html};

use crate::base::secret;
use crate::record::{Outcome, Record};

/// A list with more cells than this is collapsed.
const MAX_EXPANDED_CELLS: usize = 12;

/// Text from a record. It is rendered without secrets and terminal escape sequences.
pub struct Sanitized<T>(pub T);

impl<T: AsRef<str>> ToHtml for Sanitized<T> {
    fn append_html_to(&self, output: &mut Output) {
        let masked = secret::mask_data(self.0.as_ref());
        anstream::adapter::strip_str(&masked)
            .to_string()
            .append_html_to(output);
    }
}

/// Returns a cell's CSS class and its symbol. The symbol is for readers who cannot see colours.
pub fn get_class_and_symbol(record: &Record) -> (&'static str, &'static str) {
    match record.outcome {
        Outcome::Skipped => ("idle", "–"),
        Outcome::Passed if record.tests.flaky > 0 => ("warning", "✓"),
        Outcome::Passed => ("good", "✓"),
        _ if record.allow_failure => ("warning", "✗"),
        _ => ("bad", "✗"),
    }
}

/// Renders a small coloured link to the cell's entry in the timeline.
pub fn render_chip(record: &Record, text: &str) -> Html {
    let (class, symbol) = get_class_and_symbol(record);
    let id = Sanitized(record.id.as_str());
    html! { a.chip.(class) href={ "#cell-" (id) } title=(id) { (symbol) " " (Sanitized(text)) } }
}

pub fn render_chips(records: &[&Record]) -> Html {
    html! { p.chips { @for record in records { (render_chip(record, record.id.as_str())) } } }
}

pub fn render_collapsible_chips(records: &[&Record]) -> Html {
    let chips = render_chips(records);
    match records.len() {
        ..=MAX_EXPANDED_CELLS => chips,
        count => html! { details { summary { (count) " cells" } (chips) } },
    }
}

/// Renders a table whose first row is its header.
pub fn render_table(class: &str, rows: &[Vec<Html>]) -> Html {
    html! {
        div.wide { table.(class) {
            @for (index, row) in rows.iter().enumerate() {
                tr { @for cell in row { @if index == 0 { th { (cell) } } @else { td { (cell) } } } }
            }
        } }
    }
}
