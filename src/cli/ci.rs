//! `envgrid ci`, which generates pipelines and collects the outputs of CI jobs.

use std::num::NonZeroUsize;

use serde_json::json;

use super::{App, Cells};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Exit, Result};
use crate::base::host::Provider;
use crate::base::paths;
use crate::base::serde_text::parse;
use crate::base::time::AsOf;
use crate::ci::generate::file::PipelineFile;
use crate::ci::generate::{Purpose, child};
use crate::ci::{collect, matrix, pull_request};
use crate::plan::BOUNDS_DIRECTORY;

/// Set up CI jobs for the cells, and collect their results
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid ci generate github")]
pub struct Ci {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Matrix(Matrix),
    Generate(Generate),
    Collect(Collect),
    Propose(Propose),
}

impl Ci {
    pub fn run(self, app: &App) -> Result<Exit> {
        match self.command {
            Command::Matrix(command) => command.run(app),
            Command::Generate(command) => command.run(app),
            Command::Collect(command) => command.run(app),
            Command::Propose(command) => command.run(app),
        }
    }
}

/// Print the job matrix in a CI provider's format
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid ci matrix --format github --shards 4")]
struct Matrix {
    /// The cells to select: ids, globs that match ids, or conditions such as `python=3.9,3.12`
    /// [default: the cells that run by default]
    #[arg(value_name = "SELECTION")]
    selection: Vec<String>,
    /// The CI provider
    #[arg(long, value_name = "PROVIDER", default_value = "github")]
    format: Provider,
    /// Split each cell that has a suite into this many jobs [default: ci.shards]
    #[arg(long, value_name = "N")]
    shards: Option<NonZeroUsize>,
    /// Use this snapshot in every job: daily, weekly, monthly, now or a date
    #[arg(long, value_name = "WHEN", value_parser = parse::<AsOf>)]
    as_of: Option<AsOf>,
}

impl Matrix {
    fn run(self, app: &App) -> Result<Exit> {
        let plans = app.plans(&Cells {
            selection: self.selection,
            as_of: self.as_of,
            ..Cells::default()
        })?;
        let report = &app.context.report;
        let shards = self
            .shards
            .map_or_else(|| plans[0].manifest.ci.shard_count(), NonZeroUsize::get);
        let jobs = matrix::jobs(&plans, self.format, shards, report)?;
        let value = match self.format {
            Provider::Github => matrix::github(&jobs, report)?,
            Provider::Azure => matrix::azure(&jobs, report),
            Provider::Gitlab => child::pipeline(&jobs, &plans[0].manifest, &app.context)?,
        };
        let render = if self.format == Provider::Gitlab {
            child::to_yaml
        } else {
            matrix::single_line_json
        };
        app.show(&value, || render(&value))?;
        Ok(Exit::Success)
    }
}

/// Write a pipeline file, or update the marked part of an existing one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid ci generate github --check")]
struct Generate {
    /// The CI provider
    provider: Provider,
    /// Do not write the file, and exit with 1 if it is missing or out of date
    #[arg(long)]
    check: bool,
    /// Write the weekly pipeline that runs `envgrid bounds`, instead of the one for every change
    #[arg(long)]
    weekly: bool,
}

impl Generate {
    fn run(self, app: &App) -> Result<Exit> {
        let plans = app.plans(&Cells::default())?;
        let purpose = if self.weekly {
            Purpose::Weekly
        } else {
            Purpose::Tests
        };
        let file = PipelineFile::read(&plans, self.provider, purpose, &app.context.report)?;
        let (name, is_current) = (&file.name, file.is_current());
        if !self.check {
            file.write()?;
        }
        app.show(
            &json!({ "file": name, "changed": !is_current }),
            String::new,
        )?;
        if self.check {
            file.check()?;
        }
        app.context.report.info(if is_current {
            format!("{name} is up to date")
        } else {
            format!("wrote {name}")
        });
        match (file.is_new(), purpose, self.provider) {
            (true, Purpose::Tests, _) => app.context.report.info(format!(
                "`{}` adds a job that finds new releases which break your tests",
                CommandLine::new("ci generate").word(self.provider).word("--weekly")
            )),
            (true, Purpose::Weekly, Provider::Gitlab) => app.context.report.info(format!(
                "include {name} in your pipeline, and add a weekly schedule in the project's settings"
            )),
            (true, Purpose::Weekly, Provider::Azure) => {
                app.context.report.info(format!("create a new pipeline from {name}"));
            }
            _ => {}
        }
        Ok(Exit::Success)
    }
}

/// Collect a cell's record, JUnit file, logs and artifacts in one directory, and print its path
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid ci collect py3.12-latest")]
struct Collect {
    /// The cells to select: ids, globs that match ids, or conditions such as `python=3.9,3.12`
    /// [default: the cells that run by default]
    #[arg(value_name = "SELECTION")]
    selection: Vec<String>,
}

impl Collect {
    fn run(self, app: &App) -> Result<Exit> {
        let plans = app.host_plans(&Cells {
            selection: self.selection,
            ..Cells::default()
        })?;
        let (directories, exit) = app.for_each_cell(&plans, |plan, report| {
            Ok(paths::text(&collect::collect(plan, &report)?))
        });
        collect::trim_cache(&plans, &app.context)?;
        app.show(&directories, || directories.join("\n"))?;
        Ok(exit)
    }
}

/// Open a pull request with the patch that `envgrid bounds` left, or update the open one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid ci propose github")]
struct Propose {
    /// The CI provider, whose tool must be logged in: gh, glab or az
    provider: Provider,
}

impl Propose {
    fn run(self, app: &App) -> Result<Exit> {
        let directory = app.manifest()?.root.join(BOUNDS_DIRECTORY);
        let is_proposed = pull_request::propose(&directory, self.provider, &app.context)?;
        if !is_proposed {
            app.context.report.info("there is no patch to propose");
        }
        app.show(&json!({ "proposed": is_proposed }), String::new)?;
        Ok(Exit::Success)
    }
}
