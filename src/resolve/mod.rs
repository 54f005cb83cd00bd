//! Chooses the version of every package in a cell, from a lock, from the cache or by resolving.

pub mod candidates;
pub mod export;
pub mod locked;
pub mod lockfile;
pub mod minimal;
pub mod solver;

use std::collections::BTreeMap;

use serde_tuple::Serialize_tuple;

use self::locked::LockedResolver;
use self::minimal::{Choices, MinimalResolver};
use self::solver::{InputsKey, Solver};
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::event::Note;
use crate::cache::store::Bucket;
use crate::cell::environment::ImportCheck;
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::ResolvedPackages;
pub use crate::deps::resolution::Resolution;
use crate::manifest::matrix::Requires;
use crate::python::{Name, Version};
use crate::tools::uv::{Failure, InfrastructureError};

/// The cache key of a resolution.
#[derive(Serialize_tuple)]
struct ResolutionKey<'a> {
    inputs: InputsKey<'a>,
    requires: Requires,
    snapshot: jiff::Timestamp,
    is_assumed: bool,
}

/// The inputs that decide whether a lock is stale.
#[derive(Serialize_tuple)]
struct LockInputsKeyV1 {
    declared: Digest,
    requires: Requires,
}

/// The cache key of the [`Choices`] that made a minimal cell work.
#[derive(Serialize_tuple)]
struct RepairsKey<'a> {
    kind: &'static str,
    inputs: InputsKey<'a>,
    /// The values of `CC` and `CXX`.
    compilers: [Option<&'a str>; 2],
    is_assumed: bool,
}

/// The cache key of the answer to whether a lock installs and imports on this machine.
#[derive(Serialize_tuple)]
struct TriedKey<'a> {
    kind: &'static str,
    lock: &'a ResolvedPackages,
    python_version: &'a Version,
}

/// Returns the cell's packages. They come from the plan if it has a resolution, or from the cell's
/// lock if that should be used. Otherwise they are resolved. A minimal cell's versions must pass `check`.
pub fn resolve(cell: &CellInputs<'_>, check: Option<ImportCheck<'_>>) -> Result<Resolution> {
    if let Some(given) = &cell.plan.preselected.resolution {
        return Ok(given.clone());
    }
    let mut resolution = load_or_resolve(cell, check)?;
    if cell.plan.cell.requires == Requires::Minimal {
        let untested = minimal::report_untested_floors(cell, &resolution);
        resolution.floors.extend(untested);
        resolution.floors.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok(resolution)
}

fn load_or_resolve(cell: &CellInputs<'_>, check: Option<ImportCheck<'_>>) -> Result<Resolution> {
    if let Some(project_lock) = LockedResolver::new(cell)? {
        if project_lock.is_complete() {
            return Ok(report_notes(
                project_lock.resolve(&Solver::new(cell, None))?,
                cell,
            ));
        }
        if cell.plan.locked
            && let Some(resolution) = resolve_within_project_lock(&project_lock, cell)?
        {
            return Ok(resolution);
        }
    }
    let Some(resolution) = lockfile::load(cell)? else {
        return resolve_without_lock(cell, None, check);
    };
    if verify_locked_imports(cell, &resolution, check)? {
        return Ok(report_notes(resolution, cell));
    }
    let problem = format!(
        "{} was made without trying its packages, and one of them does not import or build \
         on this machine",
        lockfile::name(cell.plan)
    );
    if cell.plan.locked {
        let command = cell.plan.command("lock").word("--upgrade");
        return Err(Error::setup(problem).hint(format!("run `{command}` on this machine")));
    }
    cell.report
        .note(Note::new("lock", format!("{problem}; resolving again")));
    resolve_without_lock(cell, None, check)
}

fn report_notes(resolution: Resolution, cell: &CellInputs<'_>) -> Resolution {
    for note in &resolution.notes {
        cell.report.note(note.clone());
    }
    resolution
}

/// Resolves a locked cell that has further requirements. Returns `None` unless all of its versions are
/// in the project's own lock.
fn resolve_within_project_lock(
    project_lock: &LockedResolver<'_>,
    cell: &CellInputs<'_>,
) -> Result<Option<Resolution>> {
    if !project_lock.decides(project_lock.pending()) {
        return Ok(None);
    }
    let resolution = resolve_without_lock(cell, None, None)?;
    let is_within_lock = project_lock.decides(resolution.lock.names().map(Some));
    Ok(is_within_lock.then_some(resolution))
}

/// Returns whether a locked resolution can be used on this machine.
///
/// A minimal cell's lock that was made on another platform has not been installed and imported yet.
/// This does so once, and caches the answer.
fn verify_locked_imports(
    cell: &CellInputs<'_>,
    resolution: &Resolution,
    check: Option<ImportCheck<'_>>,
) -> Result<bool> {
    let Some(check) = check else {
        return Ok(true);
    };
    if resolution.tried || cell.plan.cell.requires != Requires::Minimal {
        return Ok(true);
    }
    let store = &cell.context.store;
    let key = Digest::of(&TriedKey {
        kind: "tried",
        lock: &resolution.lock,
        python_version: &cell.target.version,
    });
    if let Some(cached) = store.read(Bucket::Resolutions, &key) {
        return Ok(cached);
    }
    let works = MinimalResolver::new(&Solver::new(cell, None), Some(check))?
        .verify_imports(resolution, check)?;
    store.write(Bucket::Resolutions, &key, &works)?;
    Ok(works)
}

/// Turns a failure to install `resolution` into an error that points to the user's requirements.
pub fn explain(cell: &CellInputs<'_>, failure: Failure, resolution: &Resolution) -> Error {
    match (&cell.project_lock, failure) {
        (
            Some(Ok(lock)),
            failure @ Failure::Unavailable(
                InfrastructureError::Credentials | InfrastructureError::MissingFile,
                _,
            ),
        ) => locked::explain(failure, lock),
        (_, failure) => Solver::new(cell, None).explain(failure, Some(resolution)),
    }
}

/// Resolves a minimal cell, and returns the resolution with the repairs that it needed.
///
/// The cache key of the repairs does not include the snapshot, so a new snapshot does not repeat
/// the search.
pub fn resolve_minimal(
    minimal: &MinimalResolver<'_>,
    solver: &Solver<'_>,
) -> Result<(Resolution, Choices)> {
    let CellInputs { context, plan, .. } = solver.cell;
    let compilers = ["CC", "CXX"].map(|name| context.host.vars.get(name));
    let key = Digest::of(&RepairsKey {
        kind: "repairs",
        inputs: solver.inputs_key(),
        compilers,
        is_assumed: solver.cell.has_assumed_interpreter(),
    });
    let cached = context
        .store
        .read::<(jiff::Timestamp, Choices)>(Bucket::Resolutions, &key);
    let cached = cached.filter(|(snapshot, _)| *snapshot <= plan.snapshot && !context.refresh);
    let mut choices = cached
        .map(|(_, choices)| choices.without_conflicts())
        .unwrap_or_default();
    let resolution = minimal.resolve_and_repair(&mut choices)?;
    context
        .store
        .write(Bucket::Resolutions, &key, &(plan.snapshot, &choices))?;
    // A search for floors does not call `resolve`. It needs the notes, but cannot move these floors.
    minimal::report_untested_floors(solver.cell, &resolution);
    Ok((resolution, choices))
}

/// Returns the digest of the inputs that a lock depends on. It is the same on every machine,
/// including one that cannot run the cell.
pub fn inputs_digest(cell: &CellInputs<'_>) -> Digest {
    let digest = Digest::of(&LockInputsKeyV1 {
        declared: Solver::new(cell, None).declared_digest(),
        requires: cell.plan.cell.requires,
    });
    with_project_lock(digest, cell)
}

/// Makes a locked cell's `digest` depend on the project's lock.
fn with_project_lock(digest: Digest, cell: &CellInputs<'_>) -> Digest {
    match &cell.project_lock {
        Some(Ok(locked)) => Digest::of(&(digest, locked.digest)),
        _ => digest,
    }
}

/// Returns the cache key of the cell's resolution.
pub fn key(cell: &CellInputs<'_>, prefer: Option<&ResolvedPackages>) -> Digest {
    let plan = cell.plan;
    let key = Digest::of(&ResolutionKey {
        inputs: Solver::new(cell, prefer).inputs_key(),
        requires: plan.cell.requires,
        snapshot: plan.snapshot,
        is_assumed: cell.has_assumed_interpreter(),
    });
    with_project_lock(key, cell)
}

/// Resolves the cell without using its lock, and keeps the versions in `prefer` where possible. The
/// result is cached, so all cells and checkouts with the same inputs share it.
pub fn resolve_without_lock(
    cell: &CellInputs<'_>,
    prefer: Option<&ResolvedPackages>,
    check: Option<ImportCheck<'_>>,
) -> Result<Resolution> {
    let CellInputs {
        context,
        plan,
        report,
        ..
    } = cell;
    let solver = Solver::new(cell, prefer);
    let locked = LockedResolver::new(cell)?;
    let key = key(cell, prefer);
    // The result can change at any moment, unless a snapshot in the past applies to all packages.
    let is_reproducible = plan.snapshot <= context.host.now
        && plan.settings.deps.fresh.is_empty()
        && !cell.inputs.tool.depends_on_hardware()
        && !context.refresh;
    let read_cached = || {
        if !is_reproducible && !context.offline {
            return None;
        }
        context.store.read(Bucket::Resolutions, &key)
    };
    let resolve = || {
        // The remote cache is worth asking, because resolving may have to build an sdist just to
        // read its requirements.
        let remote = is_reproducible
            .then(|| plan.remote_cache(context, report))
            .flatten();
        if let Some(shared) =
            remote.and_then(|remote| remote.pull_document(Bucket::Resolutions, &key))
        {
            return context
                .store
                .write(Bucket::Resolutions, &key, &shared)
                .map(|()| shared);
        }
        report.progress("resolving");
        let resolution = match (plan.cell.requires, &locked) {
            (_, Some(locked)) => locked.resolve(&solver)?,
            (Requires::Locked, None) => locked::resolve_exact_requirements(&solver)?,
            (Requires::Latest, None) => {
                let solved = solver.solve(solver.problem_for(None));
                solver.finish(solved.map_err(|failure| solver.explain(failure, None))?)?
            }
            (Requires::Minimal, None) => solver
                .finish(resolve_minimal(&MinimalResolver::new(&solver, check)?, &solver)?.0)?,
        };
        context
            .store
            .write(Bucket::Resolutions, &key, &resolution)
            .map(|()| resolution)
    };
    let resolution: Resolution = match read_cached() {
        Some(resolution) => resolution,
        None => {
            // A minimal cell is tried in its own directory. To prevent a deadlock, every process locks
            // that directory first and the cache entry second.
            if plan.cell.requires == Requires::Minimal
                && let Some(check) = check
            {
                check.lock_environment()?;
            }
            let find = || Ok(read_cached());
            context
                .store
                .get_or_create(&key, "the same resolution", report, find, resolve)?
        }
    };
    Ok(report_notes(resolution, cell))
}

/// Returns the version of each package of the cell, including the local projects that state one.
pub fn versions_with_projects(cell: &CellInputs<'_>) -> Result<BTreeMap<Name, String>> {
    let resolved = resolve(cell, ImportCheck::new(cell))?
        .lock
        .versions()
        .into_iter();
    let locals = cell.inputs.projects(&cell.target).into_iter();
    let projects = locals.filter_map(|local| local.metadata.as_ref());
    let projects =
        projects.filter_map(|project| Some((project.name.clone(), project.version.clone()?)));
    Ok(resolved
        .map(|(name, version)| (name, version.to_string()))
        .chain(projects)
        .collect())
}
