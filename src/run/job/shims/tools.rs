//! Provides a tool at its first call, unless the job has installed it.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use super::call::Call;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::host::{Arch, Platform, Vars};
use crate::base::process::Command;
use crate::base::time::Period;
use crate::base::{files, paths};
use crate::cache::context::Context;
use crate::cache::store::Bucket;
use crate::job::actions::TOOL_VARIABLE_PREFIX;
use crate::python::venv;
use crate::run::job::nox;
use crate::run::job::protocol::ShimEvent;
use crate::tools::conda::{self, Prefix};

pub const PROVIDED: [&str; 11] = [
    "conda",
    "hatch",
    "just",
    "mamba",
    "micromamba",
    "nox",
    "pdm",
    "pipx",
    "pixi",
    "poetry",
    "tox",
];
const INSTALL_COMMANDS: [&str; 6] = ["add", "create", "inject", "install", "sync", "update"];

pub fn run(call: &mut Call) -> Result<u8> {
    let name = call.program.clone();
    if name == "nox" && !call.settings.is_guarded {
        let context = call.create_context()?;
        let python = call.find_program("python")?.unwrap_or_default();
        return nox::run_session(&call.arguments, &python, &call.vars, &context);
    }
    let is_installation = call
        .list_positionals()
        .iter()
        .take(2)
        .any(|word| INSTALL_COMMANDS.contains(word));
    if is_installation {
        call.send(ShimEvent::Installation);
    }
    let found = call.find_program(&name)?;
    let program = match name.as_str() {
        "conda" | "mamba" | "micromamba" => return run_micromamba(call),
        "just" | "pixi" => match found {
            Some(program) => program,
            None => install_from_conda(call, &name)?,
        },
        _ => match found.filter(|program| call.settings.directory.contains(program)) {
            Some(program) => program,
            None => {
                let declared = call
                    .vars
                    .get(&format!("{TOOL_VARIABLE_PREFIX}{}", name.to_uppercase()));
                let requirements = declared.unwrap_or(&name).split(' ').map(str::to_owned);
                let program = install_python_tool(call, &name, &Vec::from_iter(requirements))?;
                call.settings.directory.link_program(&name, &program)?;
                program
            }
        },
    };
    if is_installation && ["pdm", "poetry"].contains(&name.as_str()) {
        let cwd = std::env::current_dir()?;
        if !cwd.join(format!("{name}.lock")).exists() && cwd.join("pyproject.toml").exists() {
            call.send(ShimEvent::ExternalState);
            call.add_note(format!(
                "`{}` runs without the snapshot, because there is no {name}.lock",
                call.describe()
            ));
        }
        call.send(ShimEvent::Project(cwd));
    }
    if name == "pixi" {
        return run_pixi(call, &program);
    }
    Err(call.create_command(&program)?.exec())
}

/// Runs pixi with a cache that all jobs share. A mirror of a channel may lack the builds that the lock
/// names, and then the environment is solved again, unless the job forbids that.
fn run_pixi(call: &mut Call, program: &Path) -> Result<u8> {
    let Context { store, host, .. } = call.create_context()?;
    let cache = store.path(Bucket::Conda, &Digest::of(&"pixi"));
    call.vars.set("PIXI_CACHE_DIR", cache);
    let command = call.create_command(program)?;
    if call.list_positionals().first() != Some(&"install")
        || call.has_argument(&["--frozen", "--locked", "--all", "-a"])
    {
        return Err(command.exec());
    }
    let mut is_unavailable = false;
    let termination = command.stream(|lines| {
        is_unavailable |= lines.contains("404 Not Found");
        eprintln!("{lines}");
    })?;
    if termination.success() || !is_unavailable {
        return Ok(termination.exit_code());
    }
    call.send(ShimEvent::ExternalState);
    let note = "the channel lacks a build that pixi.lock names, so the job gets newer versions than \
                the lock's";
    call.add_note(note.into());
    let options = call.arguments.iter().filter(|word| *word != "install");
    let mut update = command.clone();
    let platform = match (host.platform, host.arch == Arch::new("aarch64")) {
        (Platform::Linux, false) => "linux-64",
        (Platform::Linux, true) => "linux-aarch64",
        (Platform::Macos, false) => "osx-64",
        (Platform::Macos, true) => "osx-arm64",
        (Platform::Windows, _) => "win-64",
    };
    update
        .replace_args(["update", "--quiet", "--platform", platform])
        .args(options);
    match update.run_in_foreground()? {
        0 => Err(command.exec()),
        exit_code => Ok(exit_code),
    }
}

/// Installs `requirements` in an environment of the job, and returns the program `name` in it. The
/// tool gets the job's Python, which some tools take for the project's.
pub fn install_python_tool(call: &Call, name: &str, requirements: &[String]) -> Result<PathBuf> {
    let directory = &call.settings.directory;
    let environment = directory.path.join("tools").join(name);
    let program = venv::scripts_dir(&environment).join(format!("{name}{EXE_SUFFIX}"));
    if program.exists() {
        return Ok(program);
    }
    let context = call.create_context()?;
    let python = call
        .find_program("python")?
        .unwrap_or_else(|| venv::python(&directory.get_environment()));
    files::remove(&environment)?;
    nox::install_packages(
        &environment,
        &python,
        requirements,
        Some(call.settings.snapshot),
        &context,
    )
    .map_err(|error| error.context(format!("cannot provide {name}")))?;
    Ok(program)
}

fn install_from_conda(call: &Call, name: &str) -> Result<PathBuf> {
    let context = call.create_context()?;
    let Context { host, report, .. } = &context;
    let period = Period::Monthly.start(host.now);
    let packages = conda::solve(&[name.to_owned()], period, &context, report)?;
    let prefix = Prefix::get_or_create(packages, &context, report)?;
    let path = std::env::join_paths(prefix.programs()).map_err(Error::setup)?;
    let program = Vars::from_iter([("PATH", path)]).which(name);
    let program = program
        .ok_or_else(|| Error::setup(format!("conda-forge's {name} has no program of that name")))?;
    call.settings.directory.link_program(name, &program)?;
    Ok(program)
}

/// Runs a command of conda, mamba or micromamba with micromamba, whose packages all jobs share.
fn run_micromamba(call: &mut Call) -> Result<u8> {
    let context = call.create_context()?;
    match call.list_positionals()[..] {
        ["activate" | "deactivate" | "init" | "clean", ..]
        | ["config", ..]
        | ["update", .., "conda"]
            if call.program != "micromamba" =>
        {
            return Ok(call.skip("envgrid provides conda"));
        }
        ["clean", ..] => return Ok(call.skip("envgrid provides the cache")),
        _ => {}
    }
    let is_installation = call
        .list_positionals()
        .iter()
        .take(2)
        .any(|word| INSTALL_COMMANDS.contains(word));
    let (program, packages, lock) = conda::locate_program(&context, &context.report)?;
    // A command that only runs a program must not keep other jobs from installing.
    let _lock = is_installation.then_some(lock);
    call.vars.set("CONDA_PKGS_DIRS", paths::text(&packages));
    call.vars.set("MAMBA_ALWAYS_YES", "true");
    if call.settings.is_offline {
        call.vars.set("MAMBA_OFFLINE", "true");
    }
    let mut command: Command = call.create_command(&program)?;
    if is_installation {
        // A hard link would let a step change the shared packages.
        command.env("MAMBA_ALWAYS_COPY", "true");
    }
    command.run_in_foreground()
}
