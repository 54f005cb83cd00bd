//! `envgrid exec`, which runs a command inside a cell.

use std::ffi::OsString;

use super::App;
use super::enter::Enter;
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Exit, Result};
use crate::base::process::Command;

/// Run a command inside one cell, and exit with the command's exit code
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid exec py3.12-minimal -- pytest --pdb")]
pub struct Exec {
    #[command(flatten)]
    enter: Enter,
    /// The program to run, and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self, app: &App) -> Result<Exit> {
        let words = self
            .command
            .iter()
            .map(|word| word.to_string_lossy().into_owned());
        let itself = CommandLine::new("exec").args(&Vec::from_iter(words));
        self.enter.run(app, itself, |vars| {
            let mut command = Command::new(&self.command[0], vars);
            command.args(&self.command[1..]);
            command
        })
    }
}
