//! Derives minimal cells for a manifest that declares none.

use super::Settings;
use super::matrix::{Cell, Release, Requires};
use super::overrides::applies;
use crate::base::host::Vars;
use crate::job::purpose::Purpose;

/// Returns a minimal copy of each cell that has runtime requirements. The copies of the default
/// cells that run tests are default cells too. If no test runner is recognised, all of them are.
pub fn derive<'s>(
    cells: &[Cell],
    settings: impl Fn(&Cell) -> &'s Settings,
    vars: &Vars,
) -> Vec<Cell> {
    let has_floors = |cell: &&Cell| {
        let runtime = settings(cell).deps.runtime.as_ref();
        cell.release == Release::Stable && runtime.is_none_or(|entries| !entries.is_empty())
    };
    let is_minimal = |cell: &Cell| cell.requires == Requires::Minimal;
    if cells.iter().any(|cell| cell.is_default && is_minimal(cell)) {
        return Vec::new();
    }
    let bases: Vec<&Cell> = (cells.iter().filter(|cell| !is_minimal(cell)))
        .filter(has_floors)
        .collect();
    let tests_by_default = |cell: &Cell| cell.is_default && runs_tests(cell, settings(cell), vars);
    let any_tests = bases.iter().any(|cell| tests_by_default(cell));
    let copies = bases.into_iter().map(|cell| Cell {
        is_default: cell.is_default && (!any_tests || tests_by_default(cell)),
        ..cell.minimal_copy()
    });
    let is_new = |copy: &Cell| cells.iter().all(|cell| cell.id != copy.id);
    copies.filter(is_new).collect()
}

fn runs_tests(cell: &Cell, settings: &Settings, vars: &Vars) -> bool {
    let steps = settings.steps.iter();
    let mut steps = steps.filter(|step| applies(&step.when, &step.unless, cell, vars));
    steps.any(|step| step.classify() == Purpose::Test)
}
