//! Reports the declared floors that a minimal cell does not lower.
//!
//! They do not affect the resolution, so they are in neither its cache entry nor its lock.

use std::collections::BTreeMap;

use crate::base::event::Note;
use crate::base::secret;
use crate::cell::inputs::CellInputs;
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::deps::resolution::{Floor, Reason, Resolution};
use crate::python::{Name, Version};

/// The tested version of a package whose version is known only after its build.
const UNKNOWN_VERSION: &str = "0+unknown";

/// Reports a note for each floor that the cell does not lower, and returns those floors.
pub fn report_untested_floors(cell: &CellInputs<'_>, resolution: &Resolution) -> Vec<Floor> {
    let lowers_nothing = !resolution
        .floors
        .iter()
        .any(|floor| floor.declared.is_some());
    let mut untested = find_floors(cell, resolution, Role::Runtime);
    if lowers_nothing {
        cell.report.note(Note::new(
            "no-floors",
            "this minimal cell tests no floor, because no requirement in `deps.runtime` has a lower \
             bound and comes from an index",
        ));
        let of_tools = find_floors(cell, resolution, Role::Tools).into_iter();
        for (name, floor) in of_tools.filter(|(_, floor)| floor.reason.is_some()) {
            untested.entry(name).or_insert(floor);
        }
    }
    for (extra, origin) in &cell.inputs.extras_in_tools {
        let message = format!(
            "{origin}: the floors of the extra `{extra}` are not tested, because it is in \
             `deps.tools`; move it to `deps.runtime` to test them"
        );
        cell.report.note(Note::new("untested-extra", message));
    }
    for note in untested.values().filter_map(Floor::note) {
        cell.report.note(note);
    }
    untested.into_values().collect()
}

/// Returns the highest floor of each package that has a requirement with `role`, and that is not
/// among the floors of `resolution`.
fn find_floors(
    cell: &CellInputs<'_>,
    resolution: &Resolution,
    role: Role,
) -> BTreeMap<Name, Floor> {
    let mut floors = BTreeMap::<Name, Floor>::new();
    for line in cell
        .inputs
        .requirements
        .iter()
        .chain(&cell.inputs.replaced_by_sources)
    {
        let (Some(name), Some(declared)) = (line.name(), line.requirement.specifier.floor()) else {
            continue;
        };
        let is_active =
            line.role == role && !line.constraint && line.conditions.are_met(&cell.target);
        let is_listed = resolution.floors.iter().any(|floor| floor.name == *name)
            || floors
                .get(name)
                .is_some_and(|floor| floor.declared.as_ref() >= Some(declared));
        if !is_active || is_listed {
            continue;
        }
        let Some(tested) = find_tested_version(cell, resolution, name) else {
            continue;
        };
        let is_at_floor = tested.clone().without_local() == *declared;
        let (reason, detail) = (!is_at_floor).then(|| explain_floor(cell, line)).unzip();
        let floor = Floor {
            name: name.clone(),
            declared: Some(declared.clone()),
            tested,
            reason,
            detail,
            is_raised_for_tools: false,
        };
        floors.insert(name.clone(), floor);
    }
    floors
}

/// Returns the version of the package or local project `name`, or `None` if the cell lacks it.
fn find_tested_version(
    cell: &CellInputs<'_>,
    resolution: &Resolution,
    name: &Name,
) -> Option<Version> {
    let projects = cell
        .inputs
        .projects(&cell.target)
        .into_iter()
        .chain(&cell.inputs.applications);
    let mut projects = projects.filter_map(|project| project.metadata.as_ref());
    let version = match projects.find(|project| project.name == *name) {
        Some(project) => project.version.as_ref().and_then(|text| text.parse().ok()),
        None => resolution.lock.get(name)?.version.clone(),
    };
    version.or_else(|| UNKNOWN_VERSION.parse().ok())
}

/// Returns the reason why the floor in `line` is not tested, and its explanation.
fn explain_floor(cell: &CellInputs<'_>, line: &DeclaredRequirement) -> (Reason, String) {
    if line.role == Role::Tools {
        let detail = "it is a tool; list it in `deps.runtime` to lower it";
        return (Reason::Tool, detail.to_owned());
    }
    let location = cell.inputs.requirements.iter().find_map(|other| {
        let url = other.requirement.url.as_ref()?;
        (other.name() == line.name() && other.conditions.are_met(&cell.target)).then_some(url)
    });
    let location = match location {
        Some(url) => secret::without_credentials(&cell.inputs.variables.conceal(url)),
        None => "a local project".to_owned(),
    };
    (
        Reason::Source,
        format!("it comes from {location}, not from an index"),
    )
}
