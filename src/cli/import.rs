//! `envgrid import`, which writes a manifest from a project's own setup or from a CI file.

use std::path::PathBuf;

use super::App;
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::Note;
use crate::base::{paths, text};
use crate::cache::context::Context;
use crate::import::{self, tool::Tool};

/// Write a manifest from a tox, nox or hatch setup, or from a CI file
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid import .github/workflows/ci.yml --job test")]
pub struct Import {
    /// The file to read: one of tox, nox, hatch, conda, GitHub Actions, Azure Pipelines or GitLab CI
    /// [default: the setup that the other commands use without a manifest]
    file: Option<PathBuf>,
    /// The job to import, if more than one job has a matrix
    #[arg(long, value_name = "NAME")]
    job: Option<String>,
    /// Print the manifest instead of writing it
    #[arg(long)]
    dry_run: bool,
}

impl Import {
    pub fn run(self, app: &App) -> Result<Exit> {
        let Context { host, report, .. } = &app.context;
        let source = match &self.file {
            Some(file) => text::read(&paths::normalize(&host.cwd.join(file)), &paths::text(file))?,
            None => match Tool::find(&host.cwd)? {
                Some((_, source)) => source,
                None => {
                    let error =
                        Error::usage("this directory has no tox, nox, hatch or conda setup");
                    let init = CommandLine::new("init");
                    return Err(error.hint(format!("name a CI file to import, or run `{init}`")));
                }
            },
        };
        let imported = import::import(&source, self.job.as_deref(), &app.context)?;
        super::init::write(&imported.manifest, self.dry_run, app)?;
        for warning in &imported.warnings {
            report.note(Note::new("import", warning));
        }
        for remark in &imported.remarks {
            report.info(remark);
        }
        let json = serde_json::json!({
            "cells": imported.cells,
            "warnings": imported.warnings,
            "manifest": imported.manifest,
        });
        app.show(&json, || {
            if self.dry_run {
                imported.manifest.clone()
            } else {
                String::new()
            }
        })?;
        Ok(Exit::Success)
    }
}
