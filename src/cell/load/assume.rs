//! Decides what a cell is resolved for when its interpreter or its platform is not on this machine.

use crate::base::diagnostic::Result;
use crate::base::event::{Note, Reporter};
use crate::base::host::Platform;
use crate::base::text;
use crate::cache::context::Context;
use crate::cell::inputs::CellInputs;
use crate::manifest::matrix::{Cell, Value, runner};
use crate::plan::Plan;
use crate::python::{Implementation, Target};
use crate::tools::interpreter::{self, Interpreter};

/// Returns the target of the plan's cell, and the interpreter that uv runs with. The target is that
/// interpreter's own if the cell can run here.
pub fn target(context: &Context, plan: &Plan, report: &Reporter) -> Result<(Target, Interpreter)> {
    let (request, cell) = (plan.python(), &plan.cell);
    let platform = cell.platform.unwrap_or(context.host.platform);
    let is_for_this_host = cell.host_mismatch(&context.host).is_none();
    let system = labelled_system(cell, platform).filter(|_| !plan.moved);
    let is_musl = system.as_ref().map(|(name, ..)| name == "musl");
    let found = interpreter::find(&request, plan.root(), context);
    let is_found = found.is_ok();
    let (python, version) = match (found, request.version()) {
        (Ok(python), _)
            if is_for_this_host && (is_musl != Some(true) || python.target.has_musl()) =>
        {
            return Ok((python.target.clone(), python));
        }
        (Ok(python), _) => {
            let version = python.target.version.clone();
            (python, version)
        }
        (Err(_), Some(version)) => {
            let similar = interpreter::find(&request.in_any_version(), plan.root(), context);
            (similar.or_else(|_| interpreter::any(context))?, version)
        }
        (Err(error), None) => return Err(error),
    };
    let late = match version.release() {
        [3, minor, ..] => request.latest_patch(*minor),
        _ => None,
    };
    let version = late.unwrap_or(version);
    let mut target = match request.path() {
        Some(_) => python
            .target
            .assume_elsewhere(version, platform, &cell.arch),
        None => request.assume_interpreter(version, platform, &cell.arch),
    };
    if let Some(abi) = request.abi() {
        target.abi = abi.to_owned();
    } else if is_found && target.implementation != Implementation::CPython {
        // The ABI of another implementation depends on its own release.
        target.abi = python.target.abi.clone();
    }
    let own_system = python.target.system.clone().filter(|_| is_for_this_host);
    target.system = system.or(own_system).or(target.system);
    if cell.platform.is_none() {
        let message = format!(
            "the cell's `os` is an unknown label, so its packages are chosen for {platform} on {}; \
             set `platform` and `arch` to choose",
            cell.arch
        );
        report.note(Note::new("assumed-platform", message));
    }
    Ok((target, python))
}

/// Adds a note for each requirement whose marker asks about the kernel of an assumed machine.
pub fn note_unknown_markers(cell: &CellInputs<'_>) {
    let unknown = ["platform_release", "platform_version"].into_iter();
    for name in unknown.filter(|name| !cell.target.markers.contains_key(*name)) {
        for declared in &cell.inputs.requirements {
            let mut markers = declared.conditions.0.iter();
            if markers.any(|(marker, _)| marker.to_string().contains(name)) {
                let message = format!(
                    "the requirement at {} depends on `{name}`, which is taken to be empty because \
                     only the cell's own machine knows it",
                    declared.origin
                );
                cell.report.note(Note::new("assumed-platform", message));
            }
        }
    }
}

/// Returns the C library or the macOS release that the cell's `os` implies.
fn labelled_system(cell: &Cell, platform: Platform) -> Option<(String, u64, u64)> {
    let label = match cell.values.get("os")? {
        Value::List(labels) => text::join(labels, "-"),
        label => label.to_string(),
    };
    let (name, major, minor) = runner::system_of(&label)?;
    let fits = match platform {
        Platform::Linux => name != "macos",
        Platform::Macos => name == "macos",
        Platform::Windows => false,
    };
    fits.then(|| (name.to_owned(), major, minor))
}
