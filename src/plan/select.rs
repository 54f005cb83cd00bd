//! Selects the cells to plan, and checks that they can run on this host.

use std::sync::Arc;

use super::{Plan, Planner};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::{Host, Platform};
use crate::base::{glob, text};
use crate::cache::context::Context;
use crate::manifest::Manifest;
use crate::manifest::matrix::{Cell, Selection};
use crate::python::{Implementation, Version};

/// Derived minimal cells prefer the oldest Python from this minor version on. Older ones are often
/// still listed although their packages can no longer be installed.
const OLDEST_PREFERRED_MINOR: u64 = 8;

/// Returns the selected cells. A selection that asks only for minimal cells gets a single one if
/// they are derived, because one is enough to test the floors.
pub fn select<'m>(
    manifest: &'m Arc<Manifest>,
    selection: &Selection,
    context: &Context,
) -> Result<Vec<&'m Cell>> {
    let mut cells = selection.apply(&manifest.cells, &context.host.vars)?;
    let are_derived = cells.iter().all(|cell| cell.copy_of.is_some());
    if are_derived && selection.is_only_minimal() && !selection.includes_all {
        let mut planner = Planner::new(manifest, &context.host, None);
        cells.sort_by_cached_key(|cell| {
            let plan = planner.plan(cell, false).ok();
            let plan = plan.filter(|plan| can_run(plan, &context.host));
            (plan.is_none(), plan.as_ref().map(unsuitability))
        });
        cells.truncate(1);
    }
    Ok(cells)
}

/// Adds the cells that the `needs` and `then` of the selected cells name, and those that they name
/// in turn. The result is in the manifest's order.
pub fn with_related<'m>(manifest: &'m Manifest, mut cells: Vec<&'m Cell>) -> Result<Vec<&'m Cell>> {
    let selected_count = cells.len();
    let mut next = 0;
    while let Some(&cell) = cells.get(next) {
        let settings = manifest.settings(&cell.id, false);
        // A derived minimal cell tests the floors, and has nothing to follow it.
        let then = settings.then.iter().filter(|_| cell.copy_of.is_none());
        for pattern in settings.needs.iter().chain(then) {
            let declared = manifest
                .cells
                .iter()
                .filter(|other| other.copy_of.is_none());
            let named: Vec<&Cell> = declared
                .clone()
                .filter(|other| glob::matches_name(pattern, other.id.as_str()))
                .collect();
            if named.is_empty() {
                let message = format!(
                    "{} names `{pattern}` in `needs` or `then`, but no cell has that id",
                    cell.id
                );
                return Err(
                    Error::usage(message).suggest(pattern, declared.map(|other| other.id.as_str()))
                );
            }
            for other in named {
                if !cells.iter().any(|selected| selected.id == other.id) {
                    cells.push(other);
                }
            }
        }
        next += 1;
    }
    if cells.len() > selected_count {
        cells
            .sort_by_cached_key(|cell| manifest.cells.iter().position(|other| other.id == cell.id));
    }
    Ok(cells)
}

fn can_run(plan: &Plan, host: &Host) -> bool {
    let is_allowed = |version: Version| {
        let ranges = plan.inputs.local_projects.iter();
        let mut ranges = ranges.filter_map(|project| project.requires_python.as_ref());
        let late_patch = version.release().iter().take(2).chain(&[99]);
        ranges.all(|range| range.contains(&Version::new(late_patch.clone())))
    };
    plan.check_supported().is_ok()
        && plan.cell.host_mismatch(host).is_none()
        && plan.python().version().is_none_or(is_allowed)
}

/// Returns a key that is lowest for the best cell to test floors in. That is a plain one with the
/// oldest CPython, because the oldest releases have wheels for it.
fn unsuitability(plan: &Plan) -> impl Ord + use<> {
    let python = plan.python();
    let version = python.version();
    let is_ancient = |version: &Version| *version < Version::new([3, OLDEST_PREFERRED_MINOR]);
    let is_unusual = python.implementation != Implementation::CPython
        || python.free_threaded
        || version.as_ref().is_some_and(is_ancient);
    let forces_versions = !plan.entries.pins.is_empty() || plan.cell.allow_failure;
    (forces_versions, is_unusual, version.is_none(), version)
}

/// Fails if no plan is for this host, or if a cell that was selected by its exact id is for another
/// host.
pub fn check_host(plans: &[Plan], selection: &Selection, host: &Host) -> Result<()> {
    let for_other_hosts: Vec<_> = plans
        .iter()
        .filter_map(|plan| Some((&plan.cell, plan.host_mismatch(host)?)))
        .collect();
    let error = match for_other_hosts
        .iter()
        .find(|(cell, _)| selection.has_exact_id(cell))
    {
        Some((cell, reason)) => Error::setup(format!("{} cannot run here: {reason}", cell.id)),
        None if for_other_hosts.len() == plans.len() => {
            let reasons = for_other_hosts
                .iter()
                .map(|(cell, reason)| format!("{}: {reason}", cell.id));
            Error::setup(format!(
                "no selected cell is for this host ({} {})",
                host.platform, host.arch
            ))
            .detail(text::join(reasons, "\n"))
        }
        None => return Ok(()),
    };
    let error = error.hint("pass --here to run the cell as if it were meant for this host");
    let is_linux = |(cell, _): &(&Cell, _)| cell.platform == Some(Platform::Linux);
    if for_other_hosts.iter().any(is_linux) {
        return Err(error.hint("`run`, `exec` and `shell` can run a Linux cell with --container"));
    }
    Err(error)
}
