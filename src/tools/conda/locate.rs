//! Finds micromamba. On a machine that has only conda, as many CI runners do, conda installs it.

use std::env::consts::EXE_SUFFIX;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::event::Reporter;
use crate::base::host::Vars;
use crate::base::process::Command;
use crate::base::{files, text};
use crate::cache::context::Context;

/// Returns the path of micromamba. If it has to be installed, conda runs with `conda_vars`, and the
/// program is kept in `directory`, which the caller must have locked.
pub fn micromamba(
    directory: &Path,
    conda_vars: &Vars,
    context: &Context,
    report: &Reporter,
) -> Result<PathBuf> {
    let vars = &context.host.vars;
    if let Some(configured) = vars.path("ENVGRID_MICROMAMBA") {
        let file = Some(context.host.cwd.join(&configured)).filter(|path| path.is_file());
        return file.or_else(|| vars.which(&configured)).ok_or_else(|| {
            Error::setup(format!(
                "ENVGRID_MICROMAMBA is `{}`, which is not a program",
                configured.display()
            ))
            .hint("set it to the path of micromamba, or unset it to use the one on PATH")
        });
    }
    if let Some(program) = vars.which("micromamba") {
        return Ok(program);
    }
    let program = directory.join(format!("micromamba{EXE_SUFFIX}"));
    if !program.is_file() {
        let conda = conda(vars).ok_or_else(not_found)?;
        install(Command::new(conda, conda_vars), &program, context, report)?;
    }
    Ok(program)
}

fn not_found() -> Error {
    Error::setup("packages from conda-forge need micromamba, which is not on PATH")
        .hint(
            "micromamba is a single file, and you can install it without root: see https://mamba.readthedocs.io, under Installation",
        )
        .hint("put it on PATH, or set ENVGRID_MICROMAMBA to its path")
}

/// An activated conda sets `CONDA_EXE`. The hosted runners of GitHub and Azure set `CONDA` to the
/// directory of theirs.
fn conda(vars: &Vars) -> Option<PathBuf> {
    let inside = if cfg!(windows) {
        "Scripts/conda.exe"
    } else {
        "bin/conda"
    };
    let on_runner = vars.path("CONDA").map(|directory| directory.join(inside));
    let mut named = vars.path("CONDA_EXE").into_iter().chain(on_runner);
    named
        .find(|path| path.is_file())
        .or_else(|| vars.which("conda"))
}

fn install(mut conda: Command, program: &Path, context: &Context, report: &Reporter) -> Result<()> {
    report.progress("installing micromamba with conda");
    let scratch = context.store.temp_dir()?;
    let prefix = scratch.path().join("prefix");
    conda
        .args(["create", "--yes", "--no-deps", "--override-channels"])
        .args(["--channel=conda-forge", "micromamba"])
        .args(context.offline.then_some("--offline"))
        .arg("--prefix")
        .arg(&prefix);
    report.detail(format!("$ {conda}"));
    let output = conda.capture()?;
    if !output.termination.success() {
        return Err(Error::setup("conda could not install micromamba")
            .detail(text::tail(&output.stderr, 20))
            .hint("put micromamba on PATH yourself, or set ENVGRID_MICROMAMBA to its path"));
    }
    let inside = if cfg!(windows) {
        "Library/bin/micromamba.exe"
    } else {
        "bin/micromamba"
    };
    let installed = prefix.join(inside);
    let file = fs_err::OpenOptions::new().write(true).open(&installed);
    file?.sync_all()?;
    Ok(files::rename(&installed, program)?)
}
