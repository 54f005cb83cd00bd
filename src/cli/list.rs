//! `envgrid list`, which lists the cells.

use serde_json::json;

use super::App;
use crate::base::diagnostic::{Exit, Result};
use crate::base::event::Note;
use crate::base::text;
use crate::manifest::matrix::Selection;
use crate::plan;

/// List the cells of the manifest
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid list platform=linux 'python>=3.10'")]
pub struct List {
    /// The cells to select: ids, labels, globs that match ids, or conditions such as
    /// `python=3.9,3.12` [default: the cells that run by default]
    #[arg(value_name = "SELECTION")]
    selection: Vec<String>,
    /// Also list the cells that run only if they are named
    #[arg(long)]
    all: bool,
}

impl List {
    pub fn run(self, app: &App) -> Result<Exit> {
        let mut selection = Selection::parse(&self.selection)?;
        selection.includes_all = self.all;
        let manifest = app.manifest_for(&selection, &[])?;
        let cells = plan::select(&manifest, &selection, &app.context)?;
        for cell in &cells {
            for reason in &manifest.settings(&cell.id, false).unsupported {
                let report = app.context.report.for_cell(cell.id.as_str());
                report.note(Note::new("unsupported", format!("it cannot run: {reason}")));
            }
        }
        let rows = cells.iter().map(|cell| {
            json!({
                "id": cell.id,
                "platform": cell.platform,
                "arch": cell.arch,
                "matrix": cell.values,
            })
        });
        app.show(&rows.collect::<Vec<_>>(), || {
            text::join(cells.iter().map(|cell| &cell.id), "\n")
        })?;
        Ok(Exit::Success)
    }
}
