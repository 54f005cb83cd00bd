//! What `exec` and `shell` have in common: they hand the terminal to a program inside one cell.

use super::app::single_plan;
use super::container::{self, ContainerOption};
use super::replay::{self, RecordOptions};
use super::{App, Cells};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Exit, Result};
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::run::{WithServices, orphan_cleanup};

#[derive(clap::Args)]
pub(super) struct Enter {
    #[command(flatten)]
    cells: Cells,
    #[command(flatten)]
    recorded: RecordOptions,
    #[command(flatten)]
    container: ContainerOption,
}

impl Enter {
    /// Runs the command that `program` makes from the cell's variables, and exits with its code. In a
    /// container, the envgrid there runs `itself`.
    pub(super) fn run(
        self,
        app: &App,
        itself: CommandLine,
        program: impl FnOnce(&Vars) -> Command,
    ) -> Result<Exit> {
        orphan_cleanup::remove(&app.context);
        let (here, trust) = (self.cells.here, self.recorded.trust);
        let plan = match self.recorded.read(&self.cells)? {
            Some(record) if self.container.applies_to(&record, here, &app.context.host) => {
                let with_record = |path: &str| itself.option("--from", [path]);
                exit(
                    self.container
                        .run_for_record(app, &record, trust, with_record)?,
                )
            }
            Some(record) => replay::prepare_replay(app, &record, here, trust)?.plan,
            None => {
                let mut plans = self.container.plans(app, &self.cells)?;
                plans.retain(|plan| plan.host_mismatch(&app.context.host).is_none());
                single_plan(plans)?
            }
        };
        if !plan.containers.is_empty() {
            exit(container::run_for_cell(app, &plan, &self.cells, itself)?);
        }
        let (activation, services) = app.enter(&plan, WithServices::Yes)?;
        let command = program(&activation.vars);
        if services.is_empty() {
            return Err(command.exec());
        }
        // envgrid has to stay, to stop the services afterwards.
        let code = command.run_in_foreground();
        drop(services);
        exit(code?)
    }
}

fn exit(code: u8) -> ! {
    std::process::exit(code.into())
}
