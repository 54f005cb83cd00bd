//! `envgrid replay`, and the `--from` option with which other commands use a recorded cell.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use super::container::ContainerOption;
use super::{App, Cells};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::host::Platform;
use crate::base::interruptible;
use crate::base::{paths, text};
use crate::ops::replay;
use crate::record::invocation::ReplayInvocation;
use crate::record::{Record, read};
use crate::report::summary;

/// Run a recorded cell again, with the record's exact versions and this checkout's steps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid replay ~/Downloads/records.zip py3.12-latest --failed")]
pub struct Replay {
    /// A record file, or a directory or zip file that contains records
    record: PathBuf,
    /// The id of the cell to replay, if there are several records
    /// [default: the only cell that failed]
    id: Option<String>,
    /// Replay a record from another platform on this machine, with the same versions
    #[arg(long)]
    here: bool,
    /// Run only the tests that failed in the record
    #[arg(long)]
    failed: bool,
    /// Use the record's variables and package sources without asking, even if the manifest does not
    /// declare them
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    container: ContainerOption,
}

impl Replay {
    pub fn run(self, app: &App) -> Result<Exit> {
        let record = replay::choose_record(read::all(&self.record)?, self.id.as_deref())?;
        if self.failed && !record.is_red() {
            return Err(Error::setup(format!(
                "nothing failed in the record of {}, so nothing ran",
                record.id
            ))
            .hint("leave out --failed"));
        }
        if self
            .container
            .applies_to(&record, self.here, &app.context.host)
        {
            let is_other_platform = record.host.platform != Platform::Linux;
            let with_record = |path: &str| {
                let command = CommandLine::new("replay").word(path);
                command
                    .flag("--failed", self.failed)
                    .flag("--here", is_other_platform)
            };
            let code = self
                .container
                .run_for_record(app, &record, self.trust, with_record)?;
            return Ok(Exit::from_code(code).unwrap_or(Exit::Setup));
        }
        let invocation = ReplayInvocation {
            // A relative path is still right, because the command keeps its `-C`.
            record: paths::text(&self.record),
            id: record.id.to_string(),
            here: self.here,
            trust: self.trust,
        };
        let replay = prepare_replay(app, &record, self.here, self.trust)?;
        let result = replay.run(&record, self.failed, invocation, &app.context)?;
        app.terminal.print(&summary::render(&result.records, &[]));
        app.show(&result.records, String::new)?;
        let exit = result.exit_status()?;
        for replayed in &result.records {
            app.context.report.info(format!(
                "the record: {}; the replay: {}",
                record.outcome, replayed.outcome
            ));
        }
        Ok(exit)
    }
}

/// The options of a command that can use a recorded cell.
#[derive(clap::Args)]
pub(super) struct RecordOptions {
    /// Use the cell from this record. If there are several records, give the cell's id as the
    /// selection
    #[arg(long, value_name = "RECORD", conflicts_with_all = ["as_of", "locked"])]
    from: Option<PathBuf>,
    /// Use the record's variables and package sources without asking, even if the manifest does not
    /// declare them
    #[arg(long, requires = "from")]
    pub trust: bool,
}

impl RecordOptions {
    /// Returns the record that `--from` names.
    pub(super) fn read(&self, cells: &Cells) -> Result<Option<Record>> {
        let read = |path| read_selected_record(path, &cells.selection);
        self.from.as_deref().map(read).transpose()
    }
}

fn read_selected_record(path: &Path, selection: &[String]) -> Result<Record> {
    if selection.len() > 1 {
        return Err(Error::usage(
            "with --from, the selection must be one cell's id",
        ));
    }
    replay::choose_record(read::all(path)?, selection.first().map(String::as_str))
}

pub(super) fn prepare_replay(
    app: &App,
    record: &Record,
    here: bool,
    trust: bool,
) -> Result<replay::Replay> {
    let consent = |undeclared: &[String]| {
        if trust {
            Ok(())
        } else {
            confirm_undeclared(app, undeclared)
        }
    };
    let args = record.invocation.as_ref().map(|run| run.args.as_slice());
    let manifest = app.manifest_with(record.id.as_str(), args.unwrap_or_default())?;
    replay::Replay::new(record, &manifest, &app.context, here, trust, consent)
}

/// Asks the user whether to use the record's undeclared settings. Fails if the user declines, or if
/// there is nobody to ask.
fn confirm_undeclared(app: &App, undeclared: &[String]) -> Result<()> {
    const MESSAGE: &str = "the record uses settings that the manifest does not declare";
    let is_interactive = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    if is_interactive && !app.context.host.vars.flag("CI") {
        write!(
            anstream::stderr(),
            "{MESSAGE}:\n  {}\nThese settings can run code with your permissions. Use them? [y/N] ",
            text::join(undeclared, "\n  ")
        )?;
        let mut answer = String::new();
        let read_line = move || std::io::stdin().read_line(&mut answer).map(|_| answer);
        let answer = interruptible::call(read_line)??;
        if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(());
        }
    }
    Err(Error::usage(MESSAGE)
        .detail(text::join(undeclared, "\n"))
        .hint("these can run code with your permissions; if you trust the record, pass --trust"))
}
