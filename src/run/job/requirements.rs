//! Derives a job's requirements from the environment in which its tests were seen to start.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::protocol::ShimEvent;
use super::runner::JobResult;
use super::verdict::{list_site_directories, list_versions};
use crate::base::diagnostic::Result;
use crate::base::{files, paths, shell, text};
use crate::cell::inputs::CellInputs;
use crate::deps::pyproject::{self, PyProject};
use crate::deps::requirements::{self, DepsEntries, FetchedInputs, is_tool_extra};
use crate::python::metadata::CoreMetadata;
use crate::python::venv::{self, Distribution};
use crate::python::{Name, Requirement, Version};
use crate::run::supervisor::ProcessReport;

/// What a job's tests had installed.
pub struct Observed {
    pub site_directories: Vec<PathBuf>,
    /// The versions that came from an index.
    pub versions: BTreeMap<Name, Version>,
    /// The entries of `deps.runtime`: the job's projects, and its files with runtime requirements.
    pub runtime: Vec<String>,
    /// The installed packages that no runtime requirement needs.
    pub tools: Vec<Name>,
}

struct Installed {
    metadata: CoreMetadata,
    /// The location of a package that came from no index.
    direct_url: Option<String>,
    is_from_conda: bool,
}

impl Installed {
    fn read(distribution: &Distribution) -> Option<Self> {
        let read = |name| std::fs::read_to_string(distribution.dist_info.join(name)).ok();
        let origin =
            files::read_json::<serde_json::Value>(&distribution.dist_info.join("direct_url.json"));
        let is_from_conda = read("INSTALLER").is_some_and(|name| name.trim() == "conda");
        let direct_url = origin.and_then(|origin| Some(origin["url"].as_str()?.to_owned()));
        Some(Self {
            metadata: CoreMetadata::parse(&read("METADATA")?).ok()?,
            direct_url: direct_url.filter(|_| !is_from_conda),
            is_from_conda,
        })
    }
}

pub fn derive(
    result: &JobResult,
    tested: &ProcessReport,
    cell: &CellInputs<'_>,
) -> Result<Observed> {
    let (root, site_directories) = (cell.plan.root(), list_site_directories(tested));
    let distributions = site_directories
        .iter()
        .rev()
        .flat_map(|path| venv::list_distributions(path));
    let installed: BTreeMap<Name, Installed> = distributions
        .filter_map(|(name, distribution)| Some((name, Installed::read(&distribution)?)))
        .collect();
    let applies = |requirement: &Requirement, extra: Option<&Name>| {
        (requirement.marker.as_ref())
            .is_none_or(|marker| marker.evaluate(&cell.target.markers, extra))
    };
    let list_needed = |metadata: &CoreMetadata, extra: Option<&Name>| {
        Vec::from_iter(
            (metadata.requires.iter())
                .filter(|requirement| applies(requirement, extra))
                .cloned(),
        )
    };
    let to_checkout = |path: &Path| find_in_checkout(path, &result.directory.workspace, root);

    let mut projects = BTreeMap::<String, Vec<String>>::new();
    let mut pending = Vec::new();
    for package in installed.values() {
        let Some(path) = package.direct_url.as_deref().and_then(paths::from_file_url) else {
            continue;
        };
        // An archive was built from the project at the root, if it is not a file of the checkout.
        let is_archive = !path.is_dir() && to_checkout(&path).is_none();
        let Some(directory) = to_checkout(&path).or(is_archive.then(|| ".".to_owned())) else {
            continue;
        };
        let metadata = &package.metadata;
        let required_count = list_needed(metadata, None).len();
        let is_installed = |requirement: &Requirement| {
            (requirement.name.as_ref()).is_some_and(|name| installed.contains_key(name))
        };
        let extras = projects.entry(directory).or_default();
        pending.extend(list_needed(metadata, None));
        for extra in metadata
            .extras
            .iter()
            .filter(|extra| !is_tool_extra(extra.as_str()))
        {
            let needed = list_needed(metadata, Some(extra));
            if needed.len() > required_count && needed.iter().all(is_installed) {
                extras.push(extra.to_string());
                pending.extend(needed);
            }
        }
    }
    let mut files = IndexSet::new();
    for event in &result.sources {
        match event {
            ShimEvent::Project(path) => {
                if let Some(path) = to_checkout(path) {
                    projects.entry(path).or_default();
                }
            }
            ShimEvent::Requirements(path) => {
                files.extend(to_checkout(path).filter(|path| !is_tool_file(path)))
            }
            _ => {}
        }
    }
    let is_project = |directory: &str| {
        let directory = root.join(directory);
        pyproject::is_project(
            &directory,
            PyProject::read(&directory, root).ok().flatten().as_ref(),
        )
    };
    if projects.is_empty() && files.is_empty() {
        projects.entry(".".to_owned()).or_default();
    }
    projects.retain(|directory, _| is_project(directory));
    let projects = projects.iter().map(|(directory, extras)| match extras[..] {
        [] => directory.clone(),
        _ => format!("{directory}[{}]", extras.join(",")),
    });
    let files = files
        .iter()
        .map(|file| format!("-r {}", shell::quote([file.trim_prefix("./")])));
    let runtime = Vec::from_iter(projects.chain(files));

    let entries = DepsEntries {
        runtime: Some(Vec::from_iter(
            runtime
                .iter()
                .map(|line| (line.clone(), cell.plan.span(&(0..0)))),
        )),
        ..DepsEntries::default()
    };
    let declared = requirements::read(
        &entries,
        root,
        &cell.context.host.vars,
        &FetchedInputs::default(),
    )?;
    let declared = declared
        .requirements
        .into_iter()
        .filter(|declared| !declared.constraint);
    pending.extend(declared.map(|declared| declared.requirement));
    let mut needed = BTreeSet::new();
    while let Some(requirement) = pending.pop() {
        let Some((name, package)) = requirement
            .name
            .and_then(|name| installed.get_key_value(&name))
        else {
            continue;
        };
        for extra in requirement.extras.into_iter().map(Some).chain([None]) {
            if needed.insert((name, extra.clone())) {
                pending.extend(list_needed(&package.metadata, extra.as_ref()));
            }
        }
    }
    let mut versions = BTreeMap::new();
    for (name, version) in list_versions(tested) {
        let is_from_index =
            |package: &Installed| package.direct_url.is_none() && !package.is_from_conda;
        if let (true, Ok(version)) = (
            installed.get(&name).is_some_and(is_from_index),
            version.parse::<Version>(),
        ) {
            versions.insert(name, version.without_local());
        }
    }
    let tools = versions
        .keys()
        .filter(|name| !needed.contains(&(name, None)));
    Ok(Observed {
        tools: tools.cloned().collect(),
        site_directories,
        versions,
        runtime,
    })
}

/// Returns the path, relative to `root`, of the original of `path`, if it is a copy in `workspace`.
fn find_in_checkout(path: &Path, workspace: &Path, root: &Path) -> Option<String> {
    let path = files::resolve_links(path);
    let inner = path.strip_prefix(files::resolve_links(workspace)).ok()?;
    // A job may check the repository out to a subdirectory of its workspace.
    let repository = files::repository_root(&path)
        .filter(|found| path.starts_with(workspace) && found.starts_with(workspace));
    let inner = repository
        .and_then(|found| path.strip_prefix(found).ok())
        .filter(|_| !root.join(inner).exists())
        .unwrap_or(inner);
    let parts = ["."]
        .into_iter()
        .chain(inner.iter().filter_map(|part| part.to_str()));
    root.join(inner).exists().then(|| text::join(parts, "/"))
}

/// Returns whether a requirements file has a name such as `requirements/test.txt`.
fn is_tool_file(path: &str) -> bool {
    is_tool_extra(path.trim_suffix(".txt"))
}
