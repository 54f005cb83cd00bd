//! Keeps a step from running a Python tool that does not belong to its cell.
//!
//! Each such tool on the caller's `PATH` gets a stub of the same name, which explains the problem
//! and fails. The stubs come right after the cell's own programs on `PATH`, so they work wherever a
//! step looks a name up, and the other programs in the caller's directories are still found.

mod detect;

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::file_lock::FileLock;
use crate::base::host::{SplitEntry, Vars};
use crate::base::{files, paths};
use crate::cache::store::Bucket;
use crate::cell::inputs::CellInputs;
use crate::cell::variables::TemplateValues;
use crate::python::venv;

/// What a stub prints. `$name` is its own name.
const MESSAGE: &str = "\
error: '$name' is not a program of this cell, and the one on your PATH would run on another Python
hint: add its package to deps.tools, or write 'python' for the cell's interpreter
hint: to use the outside program anyway, add '$name' to system.outside-tools";

/// The exit code of a stub, which is that of a shell that cannot find a command.
const NOT_FOUND: u8 = 127;

/// The stubs for one cell. They stay in the cache for as long as this value lives.
pub struct Stubs {
    directory: PathBuf,
    /// The directory of the cell's own programs.
    scripts: PathBuf,
    _lock: FileLock,
}

impl Stubs {
    /// Finds or creates the stubs. Directories that the manifest adds to `PATH` get none, because the
    /// manifest asked for their programs.
    pub fn new(values: &TemplateValues<'_>) -> Result<Self> {
        let CellInputs {
            context,
            plan,
            report,
            ..
        } = values.cell;
        let activation = values.base_variables();
        activation.check().map_err(Error::setup)?;
        let scripts = venv::scripts_dir(&values.env());
        let directories = activation.vars.paths("PATH").into_iter();
        let directories = directories
            .filter(|directory| *directory != scripts && !is_stub_directory(directory))
            .map(|directory| plan.workdir().join(directory));
        let allowed = &plan.settings.system.outside_tools;
        let mut names = python_tools(directories.collect(), values.cell);
        names.retain(|name| {
            !allowed
                .iter()
                .any(|allowed| detect::command_name(allowed) == *name)
        });

        let key = Digest::of_kind("stubs", &(MESSAGE, &names));
        let store = &context.store;
        let what = "the stubs of outside tools";
        let lock = store.lock_shared(&store.path(Bucket::Stubs, &key), what, report)?;
        let directory =
            store.get_or_create_directory(Bucket::Stubs, &key, what, report, |directory| {
                write(directory, &names)
            })?;
        SplitEntry::check("PATH", [&paths::text(&directory)]).map_err(Error::setup)?;
        Ok(Self {
            directory,
            scripts,
            _lock: lock,
        })
    }

    /// Returns `vars` with the stubs on `PATH`, in place of those of an enclosing call of envgrid.
    /// If the manifest has taken the cell's programs off `PATH`, the stubs come first.
    pub fn add_to(&self, vars: &Vars) -> Result<Vars> {
        let mut vars = vars.clone();
        if let Some(path) = vars.path("PATH") {
            let mut directories: Vec<_> = env::split_paths(&path)
                .filter(|directory| !is_stub_directory(directory))
                .collect();
            let own = directories
                .iter()
                .position(|directory| *directory == self.scripts);
            directories.insert(own.map_or(0, |own| own + 1), self.directory.clone());
            vars.set("PATH", env::join_paths(directories).map_err(Error::setup)?);
        }
        Ok(vars)
    }
}

fn is_stub_directory(directory: &Path) -> bool {
    directory
        .parent()
        .is_some_and(|bucket| bucket.ends_with(Bucket::Stubs.name()))
}

/// Returns the names of the Python tools in these directories. The answer is cached until a program is
/// added to one of them, or is removed or replaced.
fn python_tools(directories: Vec<PathBuf>, cell: &CellInputs<'_>) -> BTreeSet<String> {
    let store = &cell.context.store;
    let conda = cell
        .system
        .conda
        .as_ref()
        .map(|prefix| prefix.path.as_path());
    let stamps: Vec<_> = directories
        .iter()
        .filter_map(|directory| Some((paths::text(directory), files::stamp_of(directory)?)))
        .collect();
    let key = Digest::of_kind(
        "outside tools",
        &(env!("CARGO_PKG_VERSION"), conda.map(paths::text), stamps),
    );
    store.read(Bucket::Probes, &key).unwrap_or_else(|| {
        let windows = cell.context.host.vars.path("SystemRoot");
        let trusted: Vec<&Path> = conda.into_iter().chain(windows.as_deref()).collect();
        let names = detect::python_tools(&directories, &trusted);
        // A write error is ignored, because the next run can look again.
        store.write(Bucket::Probes, &key, &names).ok();
        names
    })
}

/// Writes one stub for each name. Windows starts only an `.exe` file by its bare name, so there the
/// stub is a copy of envgrid.
fn write(directory: &Path, names: &BTreeSet<String>) -> Result<()> {
    let mut stubs = names
        .iter()
        .map(|name| directory.join(format!("{name}{}", env::consts::EXE_SUFFIX)));
    let Some(first) = stubs.next() else {
        return Ok(());
    };
    if cfg!(windows) {
        fs_err::copy(env::current_exe()?, &first)?;
    } else {
        files::write(
            &first,
            format!("#!/bin/sh\nname=${{0##*/}}\necho \"{MESSAGE}\" >&2\nexit {NOT_FOUND}\n"),
        )?;
        files::make_executable(&first)?;
    }
    // A step may run its commands as another user.
    files::make_executable(directory)?;
    for stub in stubs {
        // On a file system that ignores case, two names can mean one file.
        if !stub.exists() {
            fs_err::hard_link(&first, &stub).or_else(|_| fs_err::copy(&first, &stub).map(drop))?;
        }
    }
    Ok(())
}

/// Acts as a stub and returns its exit code, if this process was started as one.
pub fn stub() -> Option<ExitCode> {
    let program = cfg!(windows).then(env::current_exe)?.ok()?;
    let name = program.file_stem()?.to_string_lossy();
    is_stub_directory(program.parent()?).then(|| {
        eprintln!("{}", MESSAGE.replace("$name", &name));
        ExitCode::from(NOT_FOUND)
    })
}
