//! Selects a locked cell's packages from the project's own lock, and adds the lock's indexes and
//! local projects to the cell.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backend;
use super::fetch::read_completely;
use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::base::{paths, secret};
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::Package;
use crate::deps::requirements::{
    DependencyInputs, DepsEntries, FetchedInputs, ProjectLocation, Role,
};
use crate::project_lock::{
    self, CheckContext, Format, LockedIndex, LockedPackages, ProjectLock, Refusal, Selection,
};
use crate::python::Name;
use crate::tools::uv::index_config::{Index, IndexConfig};

/// Reads and checks the lock, and returns `cell` with what the lock adds to it. `fetched` holds what has
/// been fetched for the cell's own entries.
pub fn apply_lock<'a>(
    cell: &CellInputs<'a>,
    fetched: &mut FetchedInputs,
) -> Result<CellInputs<'a>, Refusal> {
    let (plan, root) = (cell.plan, cell.plan.root());
    let location =
        project_lock::locate(plan).map_err(|expected| Refusal::Missing(expected.missing()))?;
    let lock = ProjectLock::read(location, root, &cell.context.host)?;
    for note in lock.notes() {
        cell.report.note(note);
    }
    let projects = lock.location.projects();
    let selection = Selection::new(&plan.entries, root, &projects, &lock.contents, &cell.target);
    lock.check_target(&cell.target)?;
    let check_context = CheckContext {
        context: cell.context,
        report: &cell.report,
        root,
        uv: &cell.uv(),
        sources: &cell.sources,
        python: &cell.python,
        target: &cell.target,
        query_requirements: &|directory| Ok(backend::metadata(cell, directory)?.0.requires),
    };
    let mut selected = project_lock::select_packages(&check_context, &lock, &selection)?;
    if lock.location.format == Format::Pylock {
        let covered = read_completely(cell, &selection.covered, fetched)?;
        check_requirements(cell, &lock, &covered, &selected)?;
    }
    let digest = Digest::of(&(lock.digest(), selected.keys().collect::<Vec<_>>()));
    let mut unselected = lock.best_of_each(&cell.target);
    unselected.retain(|name, _| !selected.contains_key(name));

    let package = |name: &Name| selected.get(name).or(unselected.get(name));
    let mut sources = cell.sources.clone();
    add_indexes(&mut sources, &lock.indexes_for(package));
    let cell = CellInputs {
        sources: sources.clone(),
        ..cell.clone()
    };
    let inputs = Arc::new(add_local_projects(&cell, &lock, &selected, fetched)?);
    let cell = CellInputs { inputs, ..cell };
    let projects = cell.inputs.projects(&cell.target).into_iter();
    let local_names: Vec<&Name> = projects
        .filter_map(|local| Some(&local.metadata.as_ref()?.name))
        .collect();
    selected.retain(|name, package| package.directory.is_none() && !local_names.contains(&name));
    unselected.retain(|name, _| !local_names.contains(&name));
    let mut additions = read_completely(&cell, &selection.additions, fetched)?;
    for declared in &mut additions.requirements {
        // The lock has the dependencies of the cell's own projects, but only for the selected extras.
        declared.local |= declared
            .name()
            .is_some_and(|name| local_names.contains(&name));
    }
    for package in selected.values_mut().chain(unselected.values_mut()) {
        for url in package.urls_mut() {
            sources.variables.expand(url, &cell.context.host.vars);
        }
    }
    let packages = LockedPackages {
        location: lock.location,
        digest,
        selected,
        unselected,
        additions,
    };
    Ok(CellInputs {
        sources,
        project_lock: Some(Ok(Arc::new(packages))),
        ..cell
    })
}

/// Adds the indexes that the project's tool uses, so that uv has their logins, and looks for their
/// packages nowhere else. An index that the manifest assigns to a package takes precedence.
fn add_indexes(sources: &mut IndexConfig, indexes: &[LockedIndex]) {
    let address = |url: &str| secret::without_credentials(url.trim_end_matches('/'));
    for (number, index) in indexes.iter().enumerate().rev() {
        secret::register_urls(&index.url);
        let has_credentials = secret::split_url(&index.url).1.is_some();
        for known in &mut sources.indexes {
            if has_credentials && known.url == address(&index.url) {
                known.url = index.url.trim_end_matches('/').to_owned();
            }
        }
        let known = &sources.indexes;
        let mut packages = index.packages.clone();
        packages.retain(|name| !known.iter().any(|other| other.packages.contains(name)));
        let duplicate = known
            .iter()
            .find(|other| address(&other.url) == address(&index.url));
        let is_new = if index.packages.is_empty() {
            duplicate.is_none_or(|duplicate| !duplicate.packages.is_empty())
        } else {
            !packages.is_empty()
        };
        sources.builtin_default &= !index.replaces_default;
        if is_new {
            let is_free = |name: &&String| known.iter().all(|other| other.name != **name);
            let name = index.name.as_ref().filter(is_free).cloned();
            let url = match duplicate {
                Some(duplicate) if !has_credentials => &duplicate.url,
                _ => &index.url,
            };
            let index = Index {
                name: name.unwrap_or_else(|| format!("locked{number}")),
                url: url.trim_end_matches('/').to_owned(),
                flat: index.flat,
                packages,
                options: duplicate
                    .map(|duplicate| duplicate.options.clone())
                    .unwrap_or_default(),
            };
            sources.indexes.insert(0, index);
        }
    }
}

/// Fails unless the lock meets the project's direct requirements. No tool owns a `pylock.toml`, so
/// this is the only way to tell that it is out of date.
fn check_requirements(
    cell: &CellInputs<'_>,
    lock: &ProjectLock,
    covered: &DependencyInputs,
    selected: &BTreeMap<Name, Package>,
) -> Result<(), Refusal> {
    // Without entries, the project's default groups are read too, but the lock need not have them.
    let is_default = cell.plan.entries.runtime.is_none() && cell.plan.entries.tools.is_none();
    for declared in covered.active(&cell.target) {
        let requirement = &declared.requirement;
        let is_optional = declared.constraint || (is_default && declared.role == Role::Tools);
        let (Some(name), false) = (declared.name(), is_optional) else {
            continue;
        };
        let reason = match selected.get(name).map(|package| &package.version) {
            None => format!("it lacks {name}"),
            Some(Some(version)) if !requirement.specifier.contains(version) => {
                format!(
                    "it has {name} {version}, but the project requires {}",
                    requirement.specifier
                )
            }
            Some(_) => continue,
        };
        return Err(Refusal::Stale(lock.stale(&reason).at(&declared.origin)));
    }
    Ok(())
}

/// Returns the cell's requirements with a local project for each directory among `selected`, so that
/// envgrid builds it.
fn add_local_projects(
    cell: &CellInputs<'_>,
    lock: &ProjectLock,
    selected: &BTreeMap<Name, Package>,
    fetched: &mut FetchedInputs,
) -> Result<DependencyInputs> {
    let (plan, root) = (cell.plan, cell.plan.root());
    let mut inputs = DependencyInputs::clone(&cell.inputs);
    let mut is_root_selected = false;
    for package in selected.values() {
        let Some(source) = &package.directory else {
            continue;
        };
        let inner = source
            .other
            .get("subdirectory")
            .and_then(|inner| inner.as_str());
        let directory = root.join(source.path.as_deref().unwrap_or_default());
        let directory = paths::normalize(&directory.join(inner.unwrap_or_default()));
        is_root_selected |= directory == root;
        let location = ProjectLocation::Directory(directory.clone());
        if inputs
            .projects(&cell.target)
            .iter()
            .any(|local| local.location == location)
        {
            continue;
        }
        if !directory.is_dir() {
            return Err(Error::setup(format!(
                "{} takes {} from {}, but there is no such directory",
                lock.location.name,
                package.name,
                paths::relative(&directory, root)
            ))
            .hint(lock.location.format.how_to_lock()));
        }
        let is_editable = source.other.get("editable") == Some(&true.into());
        let line = format!(
            "{}{}",
            if is_editable { "-e " } else { "" },
            paths::file_url(&directory)
        );
        let entries = DepsEntries {
            runtime: Some(vec![(line, lock.span_of_package(&package.name))]),
            tools: Some(Vec::new()),
            ..DepsEntries::clone(&plan.entries)
        };
        let added = read_completely(cell, &entries, fetched)?;
        let projects = added.local_projects.into_iter();
        inputs
            .local_projects
            .extend(projects.filter(|local| local.location == location));
        inputs.requirements.extend(added.requirements);
    }
    let is_application =
        lock.contents.is_application || (lock.location.format == Format::Uv && !is_root_selected);
    if is_application && plan.entries.runtime.is_none() {
        let root = ProjectLocation::Directory(root.to_owned());
        inputs.local_projects.retain(|local| local.location != root);
    }
    for declared in &mut inputs.requirements {
        let package = declared.name().and_then(|name| selected.get(name));
        declared.local |= package.is_some_and(|package| package.directory.is_some());
    }
    Ok(inputs)
}
