//! The command line. Each command has one small file, which parses its arguments, calls the rest of
//! the crate and prints the result.

mod app;
mod bisect;
mod bounds;
mod cache;
mod ci;
mod completions;
mod container;
mod diff;
mod enter;
mod env;
mod exec;
mod fetch;
mod floors;
mod import;
mod init;
mod key;
mod list;
mod lock;
mod pins;
mod plan;
mod python;
#[cfg(test)]
mod reference;
mod replay;
mod report;
mod run;
mod schema;
mod shell;
mod sync;

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use self::app::App;
use crate::base::diagnostic::{Exit, Result};
use crate::base::serde_text::parse;
use crate::base::time::AsOf;
use crate::ops::endpoint::Endpoint;

/// Build-and-test environments for Python and Python + C++ projects, from one TOML file.
#[derive(Parser)]
#[command(name = "envgrid", version, max_term_width = 100)]
#[command(
    after_help = "Example:\n  envgrid init && envgrid run\n\n`envgrid COMMAND --help` shows an example of each command."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Run as if envgrid was started in DIR
    #[arg(short = 'C', global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Use this manifest, CI file or tool setup instead of the nearest one
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print the result to stdout as one JSON value, with no other text
    #[arg(long, global = true)]
    json: bool,
    /// Do not use the network, only the cache [env: ENVGRID_OFFLINE]
    #[arg(long, global = true)]
    offline: bool,
    /// Query the indexes again, even if the cache has an answer
    #[arg(long, global = true)]
    refresh: bool,
    /// Install missing apt, brew or choco packages, instead of printing the command that installs
    /// them
    #[arg(long, global = true)]
    install_system: bool,
    /// Give a CI job this variable of yours, also as a secret. Repeat the option to pass several
    #[arg(long, global = true, value_name = "NAME")]
    pass_env: Vec<String>,
    /// Print only errors, notes, failed steps and results
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Also print the commands that envgrid runs, and their output
    #[arg(short, long, global = true, conflicts_with = "quiet")]
    verbose: bool,
}

/// The options that select the cells for a command.
#[derive(Args, Default)]
struct Cells {
    /// The cells to select: ids, globs that match ids, or conditions such as `python=3.9,3.12` and
    /// `'python>=3.10'` [default: the cells that run by default]
    #[arg(value_name = "SELECTION")]
    selection: Vec<String>,
    /// Resolve versions at this snapshot: daily, weekly, monthly, now or a date
    #[arg(long, value_name = "WHEN", value_parser = parse::<AsOf>)]
    as_of: Option<AsOf>,
    /// Treat cells for other platforms as if they were for this machine
    #[arg(long)]
    here: bool,
    /// Use the versions in the cells' locks, and fail if a lock is missing or stale
    #[arg(long)]
    locked: bool,
    /// The arguments after `--`, if the command is one that runs the cells' steps.
    #[arg(skip)]
    run_args: Option<Vec<String>>,
}

impl Cells {
    /// If the selection is empty, selects the cell of the first endpoint that is the record of a
    /// single cell.
    fn or_cell_of<'a>(mut self, endpoints: impl IntoIterator<Item = &'a Endpoint>) -> Self {
        if self.selection.is_empty() {
            let id = endpoints.into_iter().find_map(Endpoint::id);
            self.selection.extend(id.map(ToString::to_string));
        }
        self
    }
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Import(import::Import),
    List(list::List),
    Plan(plan::ShowPlan),
    Pins(pins::Pins),
    Lock(lock::LockCells),
    Floors(floors::Floors),
    Fetch(fetch::Fetch),
    Sync(sync::SyncCells),
    Run(run::Run),
    Diff(diff::ShowDiff),
    Bisect(bisect::Bisect),
    Bounds(bounds::CheckBounds),
    Replay(replay::Replay),
    Report(report::Report),
    Exec(exec::Exec),
    Shell(shell::Shell),
    Env(env::Env),
    Python(python::Python),
    Key(key::Key),
    Cache(cache::Cache),
    Ci(ci::Ci),
    Completions(completions::Completions),
    Schema(schema::Schema),
}

impl Command {
    fn run(self, app: &App) -> Result<Exit> {
        match self {
            Self::Init(command) => command.run(app),
            Self::Import(command) => command.run(app),
            Self::List(command) => command.run(app),
            Self::Plan(command) => command.run(app),
            Self::Pins(command) => command.run(app),
            Self::Lock(command) => command.run(app),
            Self::Floors(command) => command.run(app),
            Self::Fetch(command) => command.run(app),
            Self::Sync(command) => command.run(app),
            Self::Run(command) => command.run(app),
            Self::Diff(command) => command.run(app),
            Self::Bisect(command) => command.run(app),
            Self::Bounds(command) => command.run(app),
            Self::Replay(command) => command.run(app),
            Self::Report(command) => command.run(app),
            Self::Exec(command) => command.run(app),
            Self::Shell(command) => command.run(app),
            Self::Env(command) => command.run(app),
            Self::Python(command) => command.run(app),
            Self::Key(command) => command.run(app),
            Self::Cache(command) => command.run(app),
            Self::Ci(command) => command.run(app),
            Self::Completions(command) => command.run(app),
            Self::Schema(command) => command.run(),
        }
    }
}

/// Parses the command line, runs the command and returns its exit code.
pub fn main() -> Exit {
    let Cli { command, global } = Cli::parse();
    match App::new(global) {
        Ok(app) => app.finish(command.run(&app)),
        Err(error) => {
            writeln!(anstream::stderr(), "{error}").ok();
            error.exit()
        }
    }
}
