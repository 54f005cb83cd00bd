//! `envgrid init`, which writes a project's first manifest.

use super::App;
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Exit, Result};
use crate::import::init;
use crate::manifest::edit;

/// Create an envgrid.toml for the project in this directory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  envgrid init && envgrid run")]
pub struct Init {
    /// Print the manifest instead of writing it
    #[arg(long)]
    dry_run: bool,
}

impl Init {
    pub fn run(self, app: &App) -> Result<Exit> {
        // A project without a manifest runs one cell at a time, because nobody has chosen otherwise.
        let text = "# Run one cell on each core. Remove this if the tests share files or ports.\n\
            jobs = \"auto\"\n\n"
            .to_owned()
            + &init::manifest(&app.context.host.cwd, Default::default(), &app.context)?;
        write(&text, self.dry_run, app)?;
        app.show(&serde_json::json!({ "manifest": text }), || {
            if self.dry_run {
                text.clone()
            } else {
                String::new()
            }
        })?;
        Ok(Exit::Success)
    }
}

/// Writes a new manifest to the current directory, or to the path that `--config` gives. It never
/// overwrites an existing manifest.
pub(super) fn write(text: &str, dry_run: bool, app: &App) -> Result<()> {
    if dry_run {
        return Ok(());
    }
    let path = edit::create(text, app.config.as_deref(), &app.context.host)?;
    let [list, run] = ["list", "run"].map(CommandLine::new);
    let next = format!("`{list}` shows its cells, and `{run}` tests them");
    app.context
        .report
        .info(format!("wrote {}; {next}", path.display()));
    Ok(())
}
