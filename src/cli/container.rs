//! The option `--container`, and the commands that hand their work to an envgrid in a container.

use super::{App, Cells};
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Result};
use crate::base::host::{Host, IMAGE_VARIABLE, Platform};
use crate::base::image::Image;
use crate::base::serde_text::parse;
use crate::base::time;
use crate::plan::{Plan, Planner};
use crate::record::Record;
use crate::run::container::Container;

#[derive(clap::Args)]
pub struct ContainerOption {
    /// Run in a container, with Docker or Podman [default image: the cell's or the record's, or else
    /// one that is like its operating system]
    #[arg(long, value_name = "IMAGE", num_args = 0..=1, require_equals = true, conflicts_with = "here", value_parser = parse::<Image>)]
    container: Option<Option<Image>>,
}

impl ContainerOption {
    /// Returns the same plans as [`App::plans_to_run`], with the images in which they run.
    pub(super) fn plans(&self, app: &App, cells: &Cells) -> Result<Vec<Plan>> {
        let (mut plans, host) = (app.plans(cells)?, &app.context.host);
        for plan in &mut plans {
            plan.containers = self.for_cell(plan, cells.here, host);
        }
        app.check_runnable(plans, cells)
    }

    /// Returns the images in which a cell may run. There are none if it runs on this machine.
    fn for_cell(&self, plan: &Plan, here: bool, host: &Host) -> Vec<Image> {
        if here || host.vars.non_empty(IMAGE_VARIABLE).is_some() {
            return Vec::new();
        }
        match (&self.container, &plan.image) {
            (Some(Some(image)), _) | (_, Some(image)) => vec![image.clone()],
            (Some(None), None) => {
                let os = plan.cell.values.get("os").map(ToString::to_string);
                Image::like(&os.unwrap_or_default().to_lowercase())
            }
            (None, None) => Vec::new(),
        }
    }

    /// Returns whether a record is replayed in a container. One from Linux is, on any other platform.
    pub(super) fn applies_to(&self, record: &Record, here: bool, host: &Host) -> bool {
        let needs_linux =
            record.host.platform == Platform::Linux && host.platform != Platform::Linux;
        host.vars.non_empty(IMAGE_VARIABLE).is_none()
            && (self.container.is_some() || needs_linux && !here)
    }

    /// Runs the command that `with_record` makes for the record's path, in a container that is like
    /// the recorded machine. Returns its exit code.
    pub(super) fn run_for_record(
        &self,
        app: &App,
        record: &Record,
        trust: bool,
        with_record: impl FnOnce(&str) -> CommandLine,
    ) -> Result<u8> {
        let context = &app.context;
        let manifest = app.manifest_with(record.id.as_str(), &record.invocation().args)?;
        let own = manifest.cells.iter().find(|cell| cell.id == record.id);
        let cell = own
            .or(manifest.cells.first())
            .ok_or_else(|| Error::usage("the manifest has no cell"))?;
        let plan = Planner::new(&manifest, &context.host, None).plan(cell, false)?;
        let like_machine = Image::like(&record.host.release);
        let images = match (self.container.clone().flatten(), &record.image) {
            (Some(chosen), _) => vec![chosen],
            (None, Some(recorded)) => {
                let name = &recorded.name;
                if !trust && plan.image.as_ref() != Some(name) && !like_machine.contains(name) {
                    return Err(Error::usage(format!("the record is from the image {name}, which the manifest does not name"))
                        .hint(format!("an image can run any code on your checkout; if you trust it, pass --container={name}")));
                }
                vec![name.clone()]
            }
            (None, None) if record.host.platform == Platform::Linux => like_machine,
            (None, None) => {
                let message = format!(
                    "the record is from {}, and a container runs Linux",
                    record.host.platform
                );
                return Err(Error::setup(message)
                    .hint("name an image to use anyway, with --container=IMAGE"));
            }
        };
        let report = context.report.for_cell(record.id.as_str());
        let container = Container::new(&images, &record.host.arch, &plan, context, &report)?;
        report.info(format!("running in the image {}", container.image.name));
        let path = container.share(&serde_json::to_string(record).map_err(Error::setup)?)?;
        container.run_in_foreground(with_global_options(
            with_record(&path).flag("--trust", trust),
            app,
        ))
    }
}

/// Runs `command`, such as `shell`, for a cell in its container. Returns its exit code.
pub(super) fn run_for_cell(
    app: &App,
    plan: &Plan,
    cells: &Cells,
    command: CommandLine,
) -> Result<u8> {
    let report = app.context.report.for_cell(plan.cell.id.as_str());
    let container = Container::new(
        &plan.containers,
        &plan.cell.arch,
        plan,
        &app.context,
        &report,
    )?;
    let command = command
        .word(&plan.cell.id)
        .option("--as-of", plan.has_as_of.then(|| time::show(plan.snapshot)))
        .flag("--locked", cells.locked);
    container.run_in_foreground(with_global_options(command, app))
}

fn with_global_options(command: CommandLine, app: &App) -> CommandLine {
    command
        .flag("--json", app.json)
        .flag("--offline", app.context.offline)
        .flag("--refresh", app.context.refresh)
}
