//! `envgrid shell`, which starts the user's shell inside a cell.

use super::App;
use super::enter::Enter;
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Exit, Result};
use crate::base::process::Command;
use crate::base::shell;

/// Start your shell inside one cell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid shell py3.12-minimal")]
pub struct Shell {
    #[command(flatten)]
    enter: Enter,
}

impl Shell {
    pub fn run(self, app: &App) -> Result<Exit> {
        self.enter.run(app, CommandLine::new("shell"), |vars| {
            app.context.report.info(format!(
                "you are in {}; type `exit` to leave",
                vars.get("ENVGRID_CELL").unwrap_or_default()
            ));
            Command::new(shell::interactive(vars), vars)
        })
    }
}
