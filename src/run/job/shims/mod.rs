//! Stands in for the programs that a job must not run as they are.
//!
//! Installers get the cell's snapshot, tools are provided at their first call, and commands that
//! publish or change the machine are skipped. This prevents accidents, and is not a sandbox.

mod call;
mod guards;
mod pip;
mod tools;
mod uv;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use self::call::Call;
use super::directory::{JobDirectory, SHIM_DIRECTORY};
use super::protocol::{ShimEvent, ShimSettings};
use crate::base::diagnostic::Result;
use crate::base::digest::Digest;
use crate::base::host::Vars;
use crate::base::{files, paths};
use crate::cell::variables::TemplateValues;
use crate::job::RunAs;
use crate::run::project_managers;
use crate::run::shim::{self, ShimCall};

/// The shim that a Python process calls with its own path, the program that it runs, and that
/// program's arguments.
const PYTHON_SHIM: &str = "envgrid-python";
const INSTALLERS: [&str; 3] = [PYTHON_SHIM, "uv", "uvx"];
const CALLER_PATHS: [&str; 9] = [
    "APPDATA",
    "HOME",
    "LOCALAPPDATA",
    "PATH",
    "PYENV_ROOT",
    "USERPROFILE",
    "XDG_CONFIG_DIRS",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
];

/// Creates the shims of a job in its directory.
pub(super) fn install(
    values: &TemplateValues<'_>,
    run_as: RunAs,
    directory: &JobDirectory,
) -> Result<()> {
    let (context, plan) = (values.cell.context, values.cell.plan);
    let caller = &context.host.vars;
    let mut programs = INSTALLERS.to_vec();
    if run_as == RunAs::Nox {
        programs.push("nox");
    } else {
        programs.extend(tools::PROVIDED.into_iter().chain(guards::ALWAYS_PRESENT));
        programs.extend(
            (guards::GUARDED.into_iter()).filter(|program| caller.which(program).is_some()),
        );
    }
    files::remove(&directory.get_shims())?;
    shim::install(&directory.get_shims(), &programs, &mut caller.clone())?;
    let installer_variables = (caller.iter())
        .filter(|(name, _)| name.starts_with("PIP_") || name.starts_with("UV_"))
        .map(|(name, value)| (name.to_owned(), Digest::of(&value.to_string_lossy())));
    let get_path = |name: &str| (name.to_owned(), caller.get(name).map(str::to_owned));
    let settings = ShimSettings {
        directory: directory.clone(),
        snapshot: plan.snapshot,
        python: plan.cell.python.as_ref().map(ToString::to_string),
        is_offline: context.offline,
        may_install_system: context.install_system,
        is_guarded: run_as != RunAs::Nox,
        caller_paths: BTreeMap::from(CALLER_PATHS.map(get_path)),
        installer_variables: installer_variables.collect(),
    };
    settings.write()
}

/// Acts as a shim and returns the exit code, if this process was started as one of a job.
pub fn run_shim() -> Option<ExitCode> {
    let programs = [
        &INSTALLERS[..],
        &tools::PROVIDED,
        &guards::ALWAYS_PRESENT,
        &guards::GUARDED,
    ];
    let ShimCall {
        program,
        arguments,
        vars,
    } = ShimCall::detect(&programs.concat())?;
    let settings = ShimSettings::read(&find_shim_directory(&vars)?)?;
    let arguments = arguments
        .iter()
        .map(|word| word.to_string_lossy().into_owned());
    let mut call = Call {
        program: program.to_owned(),
        arguments: arguments.collect(),
        python: None,
        vars,
        settings,
    };
    if program == PYTHON_SHIM && call.arguments.len() >= 2 {
        call.python = Some(call.arguments.remove(0).into());
        call.program = call.arguments.remove(0);
    }
    Some(match dispatch(&mut call) {
        Ok(code) => code.into(),
        Err(error) => {
            eprintln!("{error}");
            call.send(ShimEvent::Error(
                error.message().to_owned(),
                error.explanation(),
            ));
            error.exit().code().into()
        }
    })
}

/// Returns the directory of this shim, unless it is one of another kind of cell.
fn find_shim_directory(vars: &Vars) -> Option<PathBuf> {
    let own = PathBuf::from(std::env::args_os().next()?).with_file_name("");
    let is_shim_directory = |path: &Path| {
        [SHIM_DIRECTORY, project_managers::SHIM_DIRECTORY]
            .contains(&paths::file_name(path).as_str())
    };
    let mut candidates = [own].into_iter().chain(vars.paths("PATH"));
    candidates.find(|path| is_shim_directory(path))
}

fn dispatch(call: &mut Call) -> Result<u8> {
    if call.settings.is_guarded
        && let Some(exit_code) = guards::intercept(call)?
    {
        return Ok(exit_code);
    }
    match call.program.as_str() {
        "pip" => pip::run(call),
        "uv" | "uvx" => uv::run(call),
        program if tools::PROVIDED.contains(&program) && call.python.is_none() => tools::run(call),
        _ => call.run_original(),
    }
}
