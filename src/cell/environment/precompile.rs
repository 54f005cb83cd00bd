//! Compiles the modules that a cell's tests will probably import, on a core that is otherwise idle.

use std::path::Path;

use crate::base::process::Command;
use crate::cell::inputs::CellInputs;
use crate::cell::location;
use crate::python::venv;

const SCRIPT: &str = include_str!("precompile.py");

/// Starts compiling in the background, if the cell may, and if Python would write bytecode too.
pub fn start(cell: &CellInputs<'_>, env: &Path) {
    let vars = cell.activation().vars;
    let is_set = |name| vars.non_empty(name).is_some() || cell.plan.settings.env.contains_key(name);
    if ["PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"]
        .into_iter()
        .any(is_set)
    {
        return;
    }
    let env = location::for_commands(env.to_owned());
    let mut command = Command::new(venv::python(&env), &vars);
    command
        .args(["-I", "-S", "-c", SCRIPT])
        .arg(venv::site_packages(&env))
        .arg(cell.plan.workdir());
    cell.resources.compiler.start(&command);
}
