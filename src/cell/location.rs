//! Decides where a cell's environment is stored.
//!
//! The environment lives in the cache, and `.envgrid/<id>/env` is a link to it. Tools such as
//! `flake8 .` do not follow the link, so they never mistake installed packages for the project. With
//! `project.env-dir`, the link leads to a directory in the checkout instead.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::base::diagnostic::{Error, Result};
use crate::base::host::Platform;
use crate::base::walk::Walk;
use crate::base::{files, paths};
use crate::cache::store::Store;
use crate::cell::checkout::ENVIRONMENT_SUFFIX;
use crate::cell::inputs::CellInputs;
use crate::manifest::Manifest;
use crate::plan::{CONTAINER_DIRECTORY, Plan, REPLAY_DIRECTORY, STATE_DIRECTORY};
use crate::python::Name;

const LOCATION_VARIABLE: &str = "ENVGRID_ENV_LOCATION";
/// The values that `project.env-dir` can have in a project that has no manifest.
const IMPORTED_ENV_DIRS: [&str; 2] = [".tox", ".nox"];

/// Returns the directory of the cell's environment, if `project.env-dir` says where that is. The suffix
/// keeps it apart from the environments of other tools.
pub fn in_env_dir(plan: &Plan) -> Option<PathBuf> {
    let directory = plan.settings.project.env_dir.as_ref()?;
    let is_replay = plan.dir.with_file_name("").ends_with(REPLAY_DIRECTORY);
    let mut kind = String::from(if is_replay { "+replay" } else { "" });
    if plan
        .dir
        .starts_with(plan.root().join(STATE_DIRECTORY).join(CONTAINER_DIRECTORY))
    {
        kind += "+container";
    }
    let name = format!("{}{kind}{ENVIRONMENT_SUFFIX}", plan.cell.id);
    Some(paths::normalize(&plan.root().join(&**directory).join(name)))
}

/// Returns the environments in the checkout's `project.env-dir` directories that no cell links to.
/// Without a manifest, the checkout is `cwd`.
pub fn orphans_in_env_dirs(manifest: Option<&Manifest>, cwd: &Path) -> Vec<PathBuf> {
    let root = manifest.map_or(cwd, |manifest| &manifest.root);
    let declared = manifest.into_iter().flat_map(|manifest| {
        let cells = manifest.cells.iter();
        cells.filter_map(|cell| manifest.settings(&cell.id, false).project.env_dir.as_ref())
    });
    let directories: BTreeSet<_> = declared
        .map(|directory| directory.as_str())
        .chain(IMPORTED_ENV_DIRS)
        .map(|directory| paths::normalize(&root.join(directory)))
        .collect();
    let mut orphans: Vec<_> = directories
        .iter()
        .flat_map(|path| files::list(path))
        .collect();
    orphans.retain(|path| is_in_env_dir(path, root) && path.is_dir());
    // A link is made before its environment, so the links are read last.
    let state = Walk::new(&root.join(STATE_DIRECTORY)).max_depth(4);
    let linked: BTreeSet<_> = state
        .entries()
        .filter(|entry| entry.file_name() == "env")
        .filter_map(|entry| {
            files::directory_link_target(entry.path())?
                .canonicalize()
                .ok()
        })
        .collect();
    orphans.retain(|path| {
        path.canonicalize()
            .is_ok_and(|real| !linked.contains(&real))
    });
    orphans
}

/// Returns whether `path` is one that [`in_env_dir`] gives for the checkout `root`.
fn is_in_env_dir(path: &Path, root: &Path) -> bool {
    let name = paths::file_name(path);
    path.starts_with(root) && name.ends_with(ENVIRONMENT_SUFFIX) && name != STATE_DIRECTORY
}

/// Makes `link` lead to the new and empty directory `directory`.
fn create_in_env_dir(link: &Path, directory: &Path) -> std::io::Result<()> {
    files::remove(directory)?;
    fs_err::create_dir_all(directory.with_file_name(""))?;
    files::link_directory(directory, link)?;
    fs_err::create_dir(directory)
}

/// Removes the environment that `link` leads to, and returns the empty directory for a new one.
pub fn recreate(link: &Path, cell: &CellInputs<'_>) -> Result<PathBuf> {
    let is_in_cache = match cell.context.host.vars.non_empty(LOCATION_VARIABLE) {
        None | Some("cache") => true,
        Some("checkout") => false,
        Some(other) => {
            let message = format!("{LOCATION_VARIABLE} is `{other}`, which is not a location");
            return Err(Error::usage(message).hint("set it to cache or checkout"));
        }
    };
    // Steps see the real path, and CMake remembers it, so a new environment keeps the old one's.
    if let Some(directory) = Store::cell_directory(link)
        && is_in_cache
        && in_env_dir(cell.plan).is_none()
    {
        let env = directory.join("env");
        files::remove(&tools_directory(link))?;
        files::remove(&env)?;
        fs_err::create_dir(&env)?;
        return Ok(env);
    }
    if files::directory_link_target(link).is_some() && in_env_dir(cell.plan).is_none() {
        let build = files::list(&link.with_file_name("build"));
        build.iter().try_for_each(|path| files::remove(path))?;
    }
    if let Some(directory) = Store::cell_directory(link) {
        files::remove(&directory)?;
    }
    // The link of a copied checkout still leads to the original's environment, which must stay.
    let old = files::directory_link_target(link).filter(|old| is_in_env_dir(old, cell.plan.root()));
    if let Some(old) = old {
        files::remove(&old)?;
    }
    files::remove(link)?;
    if let Some(directory) = in_env_dir(cell.plan) {
        create_in_env_dir(link, &directory).map_err(|error| {
            Error::setup(format!("cannot create the environment: {error}"))
                .hint("`project.env-dir` must name a directory, on a file system that has links")
        })?;
        return Ok(directory);
    }
    if is_in_cache {
        match cell.context.store.create_cell_directory(link, &cell.report) {
            Ok(lock) => cell.resources.directory_lock.keep_environment(lock),
            // Some file systems have no links.
            Err(error) => cell.report.detail(format!(
                "the environment stays in the checkout: {}",
                error.message()
            )),
        }
    }
    Ok(files::directory_link_target(link).unwrap_or_else(|| link.to_owned()))
}

/// Keeps the environment that `link` leads to from being removed for as long as the cell is in use.
pub fn protect(link: &Path, cell: &CellInputs<'_>) {
    // Nothing can be removed from a read-only cache, so a lock that fails is not needed.
    if let Some(directory) = Store::cell_directory(link)
        && let Ok(lock) =
            cell.context
                .store
                .lock_shared(&directory, "the environment", &cell.report)
    {
        cell.resources.directory_lock.keep_environment(lock);
    }
}

/// Returns the directory in which the builds of the project `name` keep their tools. It lasts as long
/// as the environment.
pub fn build_tools(link: &Path, name: &Name) -> PathBuf {
    tools_directory(link).join(name.as_str())
}

/// Returns the directory for the copy of the sources in which the project `name` is built.
pub fn build_sources(link: &Path, name: &Name) -> PathBuf {
    locate_build_root(link)
        .join("build-sources")
        .join(name.as_str())
}

fn tools_directory(link: &Path) -> PathBuf {
    locate_build_root(link).join("build-tools")
}

/// Returns the directory that holds what builds need. In the checkout, that is the environment itself:
/// pytest and other tools skip an environment, but would take a copy beside it for the project.
fn locate_build_root(link: &Path) -> PathBuf {
    Store::cell_directory(link)
        .or_else(|| files::directory_link_target(link))
        .unwrap_or_else(|| link.to_owned())
}

/// Returns a path to the environment that can be part of `PATH`. That is the link, unless the
/// checkout's path contains the character that separates the entries of `PATH`.
pub fn for_search_path(link: PathBuf) -> PathBuf {
    let separator = Platform::HOST.path_separator();
    let target = || files::directory_link_target(&link);
    paths::text(&link)
        .contains(separator)
        .then(target)
        .flatten()
        .unwrap_or(link)
}

/// Returns the path from which the environment's Python must start. That is the directory behind the
/// link: coverage.py resolves the links in the paths of files, but not in `sys.prefix`, and would
/// otherwise measure every installed package as a part of the project.
pub fn for_commands(link: PathBuf) -> PathBuf {
    let separator = Platform::HOST.path_separator();
    let target = files::directory_link_target(&link);
    target
        .filter(|directory| !paths::text(directory).contains(separator))
        .unwrap_or(link)
}
