//! Turns a plan into an environment that has the cell's versions. Every command prepares cells
//! through this module.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use super::job;
use super::services::Services;
use crate::assets::{self, Contents};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::{Event, Note, Reporter};
use crate::base::host::IMAGE_VARIABLE;
use crate::base::{text, time};
use crate::cache::context::Context;
use crate::cell::compiler::{Compiler, IdleCores};
use crate::cell::directory_lock::CellDirectoryLock;
use crate::cell::environment::{self, Depth, Environment, ImportCheck};
use crate::cell::inputs::{CellInputs, CellResources};
use crate::cell::load;
use crate::cell::variables::TemplateValues;
use crate::deps::resolution::Resolution;
use crate::plan::{LOGS, Plan};
use crate::record::phase::{Clock, Phase};
use crate::record::{Python, Record, System};
use crate::resolve;
use crate::tools::activation::Activation;

/// Prepares one cell, and keeps the result of each stage, so that the record of a cell that fails
/// still shows the stages that finished.
pub struct Preparation<'a> {
    context: &'a Context,
    plan: &'a Plan,
    report: Reporter,
    directory_lock: CellDirectoryLock,
    clock: Clock,
    phases: Vec<Phase>,
    interpreter: Option<Python>,
    system: System,
    resolution: Resolution,
    idle_cores: IdleCores,
    /// Whether the cell's services are installed while its packages are.
    with_services: WithServices,
    pub services: Services,
}

#[derive(Clone, Copy, PartialEq)]
pub enum WithServices {
    No,
    Yes,
}

impl<'a> Preparation<'a> {
    pub fn new(
        context: &'a Context,
        plan: &'a Plan,
        report: Reporter,
        directory_lock: CellDirectoryLock,
        clock: Clock,
    ) -> Self {
        Self {
            context,
            plan,
            report,
            directory_lock,
            clock,
            phases: Vec::new(),
            interpreter: None,
            system: System::default(),
            resolution: Resolution::default(),
            idle_cores: IdleCores::default(),
            with_services: WithServices::Yes,
            services: Services::default(),
        }
    }

    /// Lets the cell compile bytecode for its steps on one of these cores.
    pub fn with_idle_cores(self, idle_cores: IdleCores) -> Self {
        Self { idle_cores, ..self }
    }

    /// Prepares the environment and, at the same time, downloads the cell's assets.
    pub fn run_with_assets(&mut self) -> Result<(CellInputs<'a>, Contents)> {
        let (context, plan, report) = (self.context, self.plan, self.report.clone());
        thread::scope(|scope| {
            let fetch = || assets::prefetch(context, plan, &report);
            let fetching = (!plan.assets.is_empty()).then(|| scope.spawn(fetch));
            let cell = self.run(Depth::Files);
            let contents = fetching.map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            Ok((cell?, contents.transpose()?.unwrap_or_default()))
        })
    }

    /// Loads the cell, resolves its versions and syncs its environment. `depth` says how thoroughly
    /// an environment that seems to be ready is checked.
    fn run(&mut self, depth: Depth) -> Result<CellInputs<'a>> {
        let Self {
            context,
            plan,
            clock,
            ..
        } = *self;
        let resources = CellResources {
            compiler: Arc::new(Compiler::new(self.idle_cores.clone())),
            directory_lock: self.directory_lock.clone(),
        };
        let load = || load::with_resources(context, plan, self.report.clone(), resources);
        let cell = clock.time(&mut self.phases, "interpreter", load)?;
        self.interpreter = Some((&cell.target).into());
        self.system = System::new(
            cell.system.conda.as_ref(),
            &cell.system.native,
            context.host.platform,
        );

        if let Some(image) = &plan.image
            && context.host.vars.get(IMAGE_VARIABLE).is_none()
        {
            let message = format!("this is not running in the cell's image, {image}");
            self.report.note(Note::new("image", message));
        }
        let prepare_services = || Services::install(&TemplateValues::new(&cell), LOGS);
        let has_services = self.with_services == WithServices::Yes && !plan.services.is_empty();
        thread::scope(|scope| {
            let services = has_services.then(|| scope.spawn(prepare_services));
            if self.directory_lock.is_held() && !plan.is_job() {
                // If this fails, the cell builds the project itself and reports the error.
                scope.spawn(|| environment::prebuild_projects(&cell).ok());
            }
            self.resolve_and_install(&cell, depth)?;
            if let Some(thread) = services {
                self.services = thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok::<_, Error>(())
        })?;
        Ok(cell)
    }

    fn resolve_and_install(&mut self, cell: &CellInputs<'_>, depth: Depth) -> Result<()> {
        let Self { plan, clock, .. } = *self;
        if !plan.has_environment() {
            return plan.state_directory().map(drop);
        }
        self.resolution = clock.time(&mut self.phases, "resolve", || {
            resolve::resolve(cell, ImportCheck::new(cell))
        })?;

        let mut environment = Environment::new(cell, &self.resolution)?;
        // A cell that is ready needs no lock, so a command can use it while its steps are running.
        if self.directory_lock.is_held() || !environment.is_ready(depth) {
            // The copy of the sources is not updated while another process has the lock.
            if !self.directory_lock.is_held() && plan.workdir() != plan.root() {
                cell.lock_directory()?;
                environment = Environment::new(cell, &self.resolution)?;
            }
            let installed = clock.time(&mut self.phases, "install", || environment.sync());
            installed.map_err(|failure| resolve::explain(cell, failure, &self.resolution))?;
        }
        if depth == Depth::Packages {
            environment.unshare_files()?;
        }
        environment.note_conflicts();
        Ok(())
    }

    /// Adds everything that is known so far to the record, and returns what the steps still need.
    pub fn add_to(self, record: &mut Record) -> (Resolution, Services) {
        record.services = self.services.versions();
        record.set_resolution(&self.resolution);
        record.phases = self.phases;
        record.interpreter = self.interpreter;
        record.system = self.system;
        (self.resolution, self.services)
    }
}

/// Returns a reporter for one cell, which writes the details of the preparation to the cell's log.
pub fn reporter(context: &Context, plan: &Plan) -> Reporter {
    let report = context
        .report
        .for_cell(plan.cell.id.as_str())
        .logging_to(&plan.dir.logs().join("prepare.log"));
    if plan.moved {
        report.note(Note::new(
            "here",
            format!("run as this {} host (--here)", context.host.platform),
        ));
    }
    report
}

/// Prepares a cell for a command that leaves no record.
fn without_record<'a, T>(
    context: &'a Context,
    plan: &'a Plan,
    work: impl FnOnce(&mut Preparation<'a>) -> Result<T>,
) -> Result<T> {
    let report = reporter(context, plan);
    let result = work(&mut Preparation::new(
        context,
        plan,
        report.clone(),
        CellDirectoryLock::default(),
        Clock::start(),
    ));
    report.emit(Event::Idle);
    result.map_err(|error| report.with_log_hint(error))
}

/// Prepares a cell with its assets, as `envgrid sync` does. Also returns the path of its environment.
pub fn sync<'a>(context: &'a Context, plan: &'a Plan) -> Result<(CellInputs<'a>, PathBuf)> {
    let (cell, contents) = without_record(context, plan, Preparation::run_with_assets)?;
    assets::provide(context, plan, &contents, &cell.report)?;
    let mut environment = plan.dir.environment();
    if plan.is_job() {
        let values = TemplateValues::new(&cell).with_assets(&contents)?;
        let mut services = Services::install(&values, LOGS)?;
        let activation = job::activate(&services.start(&values)?)?;
        environment = activation.vars.path("VIRTUAL_ENV").unwrap_or(environment);
    }
    Ok((cell, environment))
}

/// Prepares a cell with only a quick check. Returns the variables for a command to run in it, and the
/// services, which run until they are dropped.
pub fn prepare_for_command(
    context: &Context,
    plan: &Plan,
    with_services: WithServices,
) -> Result<(Activation, Services)> {
    let (cell, mut services) = without_record(context, plan, |preparation| {
        preparation.with_services = with_services;
        Ok((
            preparation.run(Depth::Packages)?,
            std::mem::take(&mut preparation.services),
        ))
    })?;
    let mut values = TemplateValues::new(&cell).with_assets(&Contents::default())?;
    if !services.is_empty() {
        let started = services.start(&values);
        cell.report.emit(Event::Idle);
        values = started?;
    }
    let activation = match plan.is_job() {
        true => job::activate(&values)?,
        false => values.activate()?,
    };
    Ok((activation, services))
}

/// Returns a line that names the cell's interpreter, its number of packages and its snapshot.
pub fn describe(cell: &CellInputs<'_>, packages: usize) -> String {
    let snapshot = time::show(cell.plan.snapshot);
    if !cell.plan.has_environment() && packages == 0 {
        return format!("{}, snapshot {snapshot}", cell.python.describe());
    }
    format!(
        "{}, {}, snapshot {snapshot}",
        cell.python.describe(),
        text::count(packages, "package")
    )
}
