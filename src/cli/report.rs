//! `envgrid report`, which combines many records into one report.

use std::io::{self, Write};
use std::path::PathBuf;

use super::App;
use super::app::{print, to_json};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::{files, text};
use crate::cache::context::Context;
use crate::ci::job_summary;
use crate::report::overview::{self, Format, Overview};

/// Combine many records into one report, and fail if a cell failed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid report downloaded-artifacts --complete -o report.html")]
pub struct Report {
    /// Record files, or directories or zip files that contain records
    /// [default: this checkout's records]
    #[arg(value_name = "RECORD")]
    records: Vec<PathBuf>,
    /// Also fail if a cell of the manifest, or a shard, has no record or only a partial one
    #[arg(long)]
    complete: bool,
    /// With --complete, accept the results that `run --affected` has reused
    #[arg(long, requires = "complete")]
    allow_reused: bool,
    /// The format of the report [default: from the extension of FILE, or else terminal]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the report to this file, and print the summary table to the terminal
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Add the time that each cell spent in each phase to the summary table
    #[arg(long)]
    timings: bool,
}

impl Report {
    pub fn run(mut self, app: &App) -> Result<Exit> {
        let format = self
            .format
            .or_else(|| Format::of(self.output.as_deref()?))
            .unwrap_or(Format::Terminal);
        let stdout_format = if self.output.is_some() {
            Format::Terminal
        } else {
            format
        };
        if app.json && stdout_format != Format::Terminal {
            return Err(
                Error::usage("--json and --format would both print to stdout")
                    .hint("add -o FILE to write the report to a file"),
            );
        }
        let Context { host, report, .. } = &app.context;
        if self.records.is_empty() {
            self.records = overview::checkout_records(&*app.manifest()?, self.complete)?;
        }
        let manifest = self.complete.then(|| app.manifest()).transpose()?;
        let mut overview = Overview::read(&self.records, manifest.as_ref(), host, report)?;
        if self.complete && !self.allow_reused {
            overview.refuse_reused_results();
        }

        if let Some(file) = &self.output {
            let fill = |file: &mut fs_err::File| {
                overview.render(format, self.timings).try_for_each(|piece| {
                    let piece = piece.map_err(|error| io::Error::other(error.message()))?;
                    file.write_all(text::without_colours(&piece).as_bytes())
                })
            };
            files::write_with(file, fill).map_err(|error| {
                Error::usage(format!("cannot write {}: {error}", file.display()))
            })?;
        }
        if app.json {
            print_json(&overview)?;
        } else {
            // The report masked each text before it escaped it, so it is printed as it is.
            for piece in overview.render(stdout_format, self.timings) {
                print(&app.terminal.for_stdout(&piece?))?;
            }
        }
        job_summary::summarize(
            &app.terminal,
            &app.context,
            &overview.rows,
            &overview.missing,
        );
        overview.verdict()
    }
}

/// Prints one record at a time, because the whole document can be very large.
fn print_json(overview: &Overview) -> Result<()> {
    print("{\n  \"cells\": [")?;
    for (index, record) in overview.records().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        print(&format!("{comma}\n{}", to_json(record)?).replace('\n', "\n    "))?;
    }
    let missing = to_json(&overview.missing)?.replace('\n', "\n  ");
    print(&format!("\n  ],\n  \"missing\": {missing}\n}}\n"))
}
