//! `envgrid env`, which prints a cell's environment variables.

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::app::print;
use super::{App, Cells};
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::Note;
use crate::base::host::Provider;
use crate::ci::outputs;
use crate::report::exports::{self, Format};
use crate::run::WithServices;

/// Prepare one cell and print its environment variables
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  eval \"$(envgrid env py3.12-latest)\"\n  \
    envgrid env py3.12-latest --format cmake > cell.cmake && cmake -C cell.cmake -B build")]
pub struct Env {
    #[command(flatten)]
    cells: Cells,
    /// The format to print the variables in [default: sh]
    #[arg(long, value_enum)]
    format: Option<Syntax>,
}

/// A value of `--format`, which names a shell, another tool or a CI provider.
#[derive(Clone, Copy)]
enum Syntax {
    Tool(Format),
    Ci(Provider),
}

impl ValueEnum for Syntax {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Syntax>> = LazyLock::new(|| {
            let tools = Format::value_variants().iter().copied().map(Syntax::Tool);
            tools
                .chain(Provider::value_variants().iter().copied().map(Syntax::Ci))
                .collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        match self {
            Self::Tool(format) => format.to_possible_value(),
            Self::Ci(provider) => provider.to_possible_value(),
        }
    }
}

impl Env {
    pub fn run(self, app: &App) -> Result<Exit> {
        if app.json && !matches!(self.format, None | Some(Syntax::Tool(Format::Json))) {
            return Err(
                Error::usage("--json and --format would both print to stdout")
                    .hint("use only one of them"),
            );
        }
        let plan = app.one_plan(&self.cells)?;
        if !plan.services.is_empty() {
            let message =
                "`env` starts no services, and leaves out their variables; use `exec` or `shell`";
            app.context.report.note(Note::new("services", message));
        }
        let (activation, _) = app.enter(&plan, WithServices::No)?;
        let changes: Vec<_> = activation.changes().collect();
        let default = if app.json { Format::Json } else { Format::Sh };
        let text = match self.format.unwrap_or(Syntax::Tool(default)) {
            Syntax::Tool(format) => exports::render(format, &changes)?,
            Syntax::Ci(provider) => outputs::export_variables(provider, &changes, &app.context)?,
        };
        // Secrets are not masked here. The caller needs the real values, and the manifest asked for
        // each of them.
        print(&text)?;
        Ok(Exit::Success)
    }
}
