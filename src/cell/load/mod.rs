//! Turns a plan into a [`CellInputs`].
//!
//! This stage finds the interpreter, provides the system packages, and adds the requirements that
//! cannot be read from local files. It may install a Python and run build backends.

mod assume;
mod backend;
mod fetch;
mod locked_inputs;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::inputs::{CellInputs, CellResources, SystemPackages};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Reporter;
use crate::base::process::interrupt;
use crate::cache::context::Context;
use crate::deps::installer_settings::InstallerSettings;
use crate::deps::requirements::FetchedInputs;
use crate::deps::settings_reference;
use crate::manifest::matrix::Requires;
use crate::plan::Plan;
use crate::python::Target;
use crate::tools::conda::{self, Prefix};
use crate::tools::interpreter::Interpreter;
use crate::tools::uv::index_config::IndexConfig;
use crate::tools::{provision, system};

/// Loads a cell that is going to run on this machine.
pub fn for_running<'a>(
    context: &'a Context,
    plan: &'a Plan,
    report: Reporter,
) -> Result<CellInputs<'a>> {
    with_resources(context, plan, report, CellResources::default())
}

/// Does the same as [`for_running`], for a caller that may already hold the cell's lock.
pub fn with_resources<'a>(
    context: &'a Context,
    plan: &'a Plan,
    report: Reporter,
    resources: CellResources,
) -> Result<CellInputs<'a>> {
    let python = provision::python(&plan.python(), plan.root(), context, &report)?;
    let system = system_packages(context, plan, &report)?;
    let cell = assemble(
        context,
        plan,
        report,
        (python.target.clone(), python),
        system,
        resources,
    )?;
    check_requires_python(&cell)?;
    Ok(cell)
}

/// Loads a cell for any platform, only to resolve its versions. Nothing is installed.
///
/// If this machine does not have the cell's interpreter, its properties are assumed, and uv runs
/// with another interpreter.
pub fn for_resolving<'a>(
    context: &'a Context,
    plan: &'a Plan,
    report: Reporter,
) -> Result<CellInputs<'a>> {
    let (target, python) = assume::target(context, plan, &report)?;
    let system = SystemPackages::default();
    let cell = assemble(
        context,
        plan,
        report,
        (target, python),
        system,
        CellResources::default(),
    )?;
    assume::note_unknown_markers(&cell);
    Ok(cell)
}

fn system_packages(context: &Context, plan: &Plan, report: &Reporter) -> Result<SystemPackages> {
    let native = system::require(&plan.settings.system, context, report)?;
    let specs = plan.settings.system.conda_specs();
    let period = plan.settings.cache.period.start(context.host.now);
    let packages = match &plan.preselected.conda {
        Some(given) => given.clone(),
        None if specs.is_empty() => Vec::new(),
        None => conda::solve(&specs, period, context, report)?,
    };
    let conda = (!packages.is_empty())
        .then(|| Prefix::get_or_create(packages, context, report))
        .transpose()?;
    Ok(SystemPackages { conda, native })
}

/// Creates the cell's inputs, with everything that has to be fetched for its requirements.
fn assemble<'a>(
    context: &'a Context,
    plan: &'a Plan,
    report: Reporter,
    (target, python): (Target, Interpreter),
    system: SystemPackages,
    resources: CellResources,
) -> Result<CellInputs<'a>> {
    let vars = &context.host.vars;
    let installer =
        InstallerSettings::read(&plan.inputs.tool.directory, context.host.platform, vars)?;
    let mut build_variables = BTreeMap::new();
    for (name, package) in &plan.settings.deps.package {
        if !package.build_env.is_empty() {
            build_variables.insert(
                name.clone(),
                plan.render_build_env(&package.build_env, vars)?,
            );
        }
    }
    let declared = CellInputs {
        context,
        plan,
        report,
        python,
        inputs: Arc::clone(&plan.inputs),
        sources: IndexConfig::new(plan, &plan.inputs, &installer, &target, vars),
        target,
        system: Arc::new(system),
        installer,
        build_variables,
        resources,
        project_lock: None,
    };
    let mut fetched = FetchedInputs::default();
    let complete = fetch::complete_requirements(declared, &mut fetched)?;
    let cell = match plan.cell.requires {
        Requires::Locked => {
            locked_inputs::apply_lock(&complete, &mut fetched).unwrap_or_else(|refusal| {
                CellInputs {
                    project_lock: Some(Err(refusal)),
                    ..complete
                }
            })
        }
        Requires::Latest | Requires::Minimal => complete,
    };
    interrupt::check()?;
    let tool = &cell.inputs.tool;
    let on_machine = settings_reference::notes_on_machine(
        &tool.directory,
        tool.manager,
        context.host.platform,
        vars,
    );
    for note in cell.inputs.notes.iter().chain(&on_machine) {
        cell.report.note(note.clone());
    }
    if let Some((_, error)) = tool
        .refusals
        .iter()
        .find(|(conditions, _)| conditions.are_met(&cell.target))
    {
        return Err(error.clone());
    }
    Ok(cell)
}

fn check_requires_python(cell: &CellInputs<'_>) -> Result<()> {
    let version = cell.target.version.only_release();
    let locals = cell.inputs.projects(&cell.target);
    let applications = cell
        .inputs
        .applications
        .iter()
        .filter(|local| local.conditions.are_met(&cell.target));
    for project in locals
        .into_iter()
        .chain(applications)
        .filter_map(|local| local.metadata.as_ref())
    {
        if let Some(range) = project
            .requires_python
            .as_ref()
            .filter(|range| !range.contains(&version))
        {
            let message = format!(
                "{} requires Python {range}, but this cell has {version}",
                project.name
            );
            return Err(
                Error::setup(message).hint("change the cell's `python`, or exclude the cell")
            );
        }
    }
    Ok(())
}
