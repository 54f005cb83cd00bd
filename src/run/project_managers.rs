//! Makes uv, Poetry and PDM work in the cell's environment when a step calls them.
//!
//! Variables alone cannot do this: `uv sync` has none that keeps installed versions, and a test that
//! creates a project of its own must get that project's environment. A shim decides for each call.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use tempfile::TempDir;

use super::shim::{self, ShimCall};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::{files, paths};
use crate::cell::variables::{TemplateValues, UV_NO_SYNC, UV_PROJECT_ENVIRONMENT};
use crate::python::venv;

const PROGRAMS: [&str; 3] = ["uv", "poetry", "pdm"];
pub const SHIM_DIRECTORY: &str = "envgrid-project-managers";

/// The variables that tell the shim the cell's environment, the directory that contains the cell's
/// projects, and the directory inside it that contains none.
const ENVIRONMENT_VARIABLE: &str = "ENVGRID_SUPERVISOR_ENVIRONMENT";
const CHECKOUT_VARIABLE: &str = "ENVGRID_SUPERVISOR_CHECKOUT";
const TEMPORARY_VARIABLE: &str = "ENVGRID_SUPERVISOR_TMP";

/// The options of `uv` and `uv venv` that take a separate value.
const UV_OPTIONS_WITH_VALUE: [&str; 10] = [
    "--allow-insecure-host",
    "--cache-dir",
    "--color",
    "--config-file",
    "--directory",
    "--link-mode",
    "--project",
    "--prompt",
    "--python",
    "-p",
];

/// Puts a shim on `PATH` for each program that `vars` can find. They last as long as the result.
pub fn install_shims(values: &TemplateValues<'_>, vars: &mut Vars) -> Result<Option<TempDir>> {
    let mut programs = PROGRAMS.to_vec();
    programs.retain(|program| vars.which(program).is_some());
    if programs.is_empty() {
        return Ok(None);
    }
    let directory = values.create_temporary_directory()?;
    shim::install(&directory.path().join(SHIM_DIRECTORY), &programs, vars)?;
    let workdir = values.cell.plan.workdir();
    let checkout = files::repository_root(&workdir).unwrap_or(&workdir);
    vars.set(CHECKOUT_VARIABLE, checkout);
    vars.set(TEMPORARY_VARIABLE, values.dir.temporary());
    vars.set(ENVIRONMENT_VARIABLE, values.env());
    Ok(Some(directory))
}

/// Acts as one of the programs and returns the exit code, if this process was started as its shim.
pub fn run_shim() -> Option<ExitCode> {
    let call = ShimCall::detect(&PROGRAMS)?;
    if is_default_uv_venv(&call) && find_cell_environment(&call).is_some() {
        eprintln!("envgrid: `uv venv` is skipped, because the cell already has an environment");
        return Some(ExitCode::SUCCESS);
    }
    let Err(error) = exec_program(call);
    eprintln!("{error}");
    Some(error.exit().code().into())
}

fn exec_program(mut call: ShimCall) -> Result<Infallible> {
    let program = shim::remove_from_path(SHIM_DIRECTORY, &call.vars)?
        .which(call.program)
        .ok_or_else(|| Error::setup(format!("command not found: `{}`", call.program)))?;
    match (call.program, find_cell_environment(&call)) {
        ("uv", Some(environment)) => bind_uv(&mut call, &environment),
        ("uv", None) => unbind_uv(&mut call.vars),
        ("poetry", Some(environment)) => {
            // Poetry prefers the choice of `poetry env use`, which it keeps in this directory, and
            // ignores `VIRTUAL_ENV` while conda's base environment is active.
            let directory = call.vars.path(TEMPORARY_VARIABLE).unwrap_or(environment);
            call.vars
                .set("POETRY_VIRTUALENVS_PATH", directory.join("poetry"));
            call.vars.remove("CONDA_DEFAULT_ENV");
        }
        (_, Some(environment)) => call.vars.set("PDM_PYTHON", venv::python(&environment)),
        (_, None) => {}
    }
    Err(Command::new(program, &call.vars)
        .args(&call.arguments)
        .exec())
}

/// Returns the cell's environment, unless the call is about another project or the step has chosen
/// another environment.
fn find_cell_environment(call: &ShimCall) -> Option<PathBuf> {
    let environment = call.vars.path(ENVIRONMENT_VARIABLE)?;
    let chosen = match call.program {
        "uv" => call.vars.path(UV_PROJECT_ENVIRONMENT),
        _ => call.vars.path("VIRTUAL_ENV"),
    };
    let mut project = std::env::current_dir().ok()?;
    let options: &[&str] = match call.program {
        "uv" => &["--directory", "--project"],
        "poetry" => &["--directory", "-C", "--project", "-P"],
        _ => &["--project", "-p"],
    };
    // A later word may be an option of the command that the program runs, so it must be a project.
    for option in options {
        let directory = find_option_value(&call.arguments, option).map(|path| project.join(path));
        project = directory
            .filter(|directory| directory.join("pyproject.toml").is_file())
            .unwrap_or(project);
    }
    let project = files::real_path(&paths::normalize(&project));
    let is_inside = |variable| {
        call.vars
            .path(variable)
            .is_some_and(|directory| project.starts_with(files::real_path(&directory)))
    };
    let is_cell_project = is_inside(CHECKOUT_VARIABLE) && !is_inside(TEMPORARY_VARIABLE);
    (is_cell_project && chosen.is_none_or(|chosen| chosen == environment)).then_some(environment)
}

/// Makes `uv run` and `uv sync` use `environment`, and keeps `uv sync` to the packages that it lacks.
fn bind_uv(call: &mut ShimCall, environment: &Path) {
    call.vars.set(UV_PROJECT_ENVIRONMENT, environment);
    let has_flag = |flag: &str| call.arguments.iter().any(|word| word == flag);
    let command = find_uv_positionals(&call.arguments).next();
    if command.is_some_and(|command| command == "run") {
        // An isolated environment would stay empty.
        if has_flag("--isolated") {
            call.vars.remove(UV_NO_SYNC);
        }
        call.vars.set("UV_PYTHON", venv::python(environment));
    } else if command.is_some_and(|command| command == "sync") && !has_flag("--script") {
        // With another interpreter, uv would delete the environment and create a new one.
        call.vars.set("UV_PYTHON", venv::python(environment));
        call.arguments = remove_python_option(&call.arguments);
        call.arguments
            .retain(|word| word != "--exact" && word != "--inexact");
        call.arguments.push("--inexact".into());
        let installed = venv::installed(environment).into_keys();
        call.arguments
            .extend(installed.map(|name| format!("--no-install-package={name}").into()));
    }
}

/// Removes the variables that tie uv to the cell's environment.
fn unbind_uv(vars: &mut Vars) {
    // A nested call of envgrid has removed this variable, and has set the others for its own cell.
    let Some(environment) = vars.path(ENVIRONMENT_VARIABLE) else {
        return;
    };
    if vars.path(UV_PROJECT_ENVIRONMENT) == Some(environment) {
        vars.remove(UV_PROJECT_ENVIRONMENT);
    }
    vars.remove(UV_NO_SYNC);
}

/// Returns whether the call is a `uv venv` without a path, which creates the project's environment.
fn is_default_uv_venv(call: &ShimCall) -> bool {
    call.program == "uv" && find_uv_positionals(&call.arguments).eq([OsStr::new("venv")])
}

pub fn find_uv_positionals(arguments: &[OsString]) -> impl Iterator<Item = &OsStr> {
    let mut is_value = false;
    arguments
        .iter()
        .map(OsString::as_os_str)
        .filter(move |word| {
            let takes_value = UV_OPTIONS_WITH_VALUE.iter().any(|option| word == option);
            !std::mem::replace(&mut is_value, takes_value)
                && !word.as_encoded_bytes().starts_with(b"-")
        })
}

/// Returns the first value of `option`, written as `option VALUE` or as `option=VALUE`.
pub fn find_option_value<'a>(arguments: &'a [OsString], option: &str) -> Option<&'a OsStr> {
    arguments.iter().enumerate().find_map(|(index, word)| {
        match word.to_str()?.strip_prefix(option)? {
            "" => arguments.get(index + 1).map(OsString::as_os_str),
            rest => rest.strip_prefix('=').map(OsStr::new),
        }
    })
}

pub fn remove_python_option(arguments: &[OsString]) -> Vec<OsString> {
    let mut remaining = Vec::new();
    let mut words = arguments.iter();
    while let Some(word) = words.next() {
        match word.to_str() {
            Some("--python" | "-p") => drop(words.next()),
            Some(text) if text.starts_with("--python=") || text.starts_with("-p") => {}
            _ => remaining.push(word.clone()),
        }
    }
    remaining
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn the_values_of_options_are_not_positionals() {
        for (line, expected) in [
            ("--directory sync -q run pytest", "run pytest"),
            ("venv --python 3.12 --seed", "venv"),
            ("venv -p3.12 other", "venv other"),
        ] {
            let arguments = split(line);
            assert!(
                find_uv_positionals(&arguments).eq(&split(expected)),
                "{line}"
            );
        }
    }

    #[test]
    fn every_spelling_of_the_python_option_is_removed() {
        for option in ["--python 3.9", "--python=3.9", "-p 3.9", "-p3.9"] {
            let arguments = split(&format!("sync {option} --python-platform linux"));
            assert_eq!(
                remove_python_option(&arguments),
                split("sync --python-platform linux")
            );
        }
    }
}
