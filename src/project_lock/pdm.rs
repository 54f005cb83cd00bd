//! Reads `pdm.lock`, which states the groups and the marker of each package.
//!
//! `pdm export` is not used. It replaces the locked hashes with those that the index has today, and
//! it changes the project's choice of interpreter in `.pdm-python`.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;

use super::contents::{self, Contents, Entry, ListedFile, LockTarget, LockedIndex};
use super::location::Location;
use crate::base::host::{Arch, Host};
use crate::base::variables::Variables;
use crate::base::{glob, paths, text};
use crate::deps::credentials;
use crate::deps::pylock::{File, Package};
use crate::deps::settings_file;
use crate::python::{Name, Version};

#[derive(Deserialize)]
struct PdmLock {
    #[serde(default)]
    package: Vec<PdmPackage>,
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    groups: BTreeSet<Name>,
    strategy: Vec<String>,
    targets: Vec<PdmTarget>,
}

#[derive(Deserialize)]
struct PdmTarget {
    requires_python: Option<String>,
    platform: Option<String>,
    implementation: Option<String>,
}

#[derive(Deserialize)]
struct PdmPackage {
    name: Name,
    version: Option<Version>,
    #[serde(default)]
    extras: Vec<String>,
    #[serde(default)]
    groups: Vec<Name>,
    marker: Option<String>,
    #[serde(default)]
    files: Vec<ListedFile>,
    #[serde(default)]
    editable: bool,
    path: Option<String>,
    url: Option<String>,
    git: Option<String>,
    revision: Option<String>,
    subdirectory: Option<String>,
}

pub fn read(
    table: toml::Table,
    location: &Location,
    root: &Path,
    host: &Host,
) -> Result<Contents, String> {
    let PdmLock { package, metadata } = contents::parse(table)?;
    if !metadata
        .strategy
        .iter()
        .any(|flag| flag == "inherit_metadata")
    {
        return Err("`metadata.strategy` lacks `inherit_metadata`, so the lock does not say where \
                    each package is needed; add it with `pdm lock --update-reuse -S inherit_metadata`"
            .into());
    }
    let pyproject = settings_file::read_settings(&location.directory().join("pyproject.toml"));
    let pdm = |key| settings_file::lookup(&pyproject, &["tool", "pdm", key]);
    let extras = settings_file::lookup(&pyproject, &["project", "optional-dependencies"]);
    let extras = extras.and_then(toml::Value::as_table).into_iter().flatten();
    let extras: BTreeSet<Name> = extras.filter_map(|(name, _)| name.parse().ok()).collect();
    let entry = |locked: &PdmPackage| {
        Ok(Entry {
            package: self::package(locked, location.directory(), root)?,
            marker: marker(locked, &extras),
        })
    };
    // A package has one more entry for each set of its extras that is required.
    let plain = package.iter().filter(|locked| locked.extras.is_empty());
    let entries: Vec<Entry> = plain.map(entry).collect::<Result<_, String>>()?;
    let excluded = contents::list(&pyproject, &["tool", "pdm", "resolution", "excludes"]);
    Ok(Contents {
        targets: metadata.targets.iter().flat_map(targets).collect(),
        extras: Some(metadata.groups.clone()),
        groups: Some(metadata.groups.clone()),
        main_groups: "default".parse().into_iter().collect(),
        default_groups: metadata.groups,
        excluded: excluded
            .iter()
            .filter_map(|name| name.as_str()?.parse().ok())
            .collect(),
        needs_export: false,
        is_application: pdm("distribution") == Some(&false.into())
            || pdm("package-type") == Some(&"application".into()),
        indexes: indexes(&pyproject, &entries, location.directory(), host),
        entries,
    })
}

fn package(locked: &PdmPackage, directory: &Path, root: &Path) -> Result<Package, String> {
    let files: Vec<File> = locked.files.iter().map(File::from).collect();
    let new = |files| contents::package(locked.name.clone(), locked.version.clone(), files);
    let hashes = files
        .first()
        .map(|file| file.hashes.clone())
        .unwrap_or_default();
    let subdirectory = locked.subdirectory.as_deref();
    let in_project = |url: &str| {
        let prefixes = ["file:///${PROJECT_ROOT}/", "{root:uri}/"];
        let inside = prefixes.iter().find_map(|prefix| url.strip_prefix(prefix));
        inside
            .map(|path| directory.join(path))
            .or_else(|| paths::from_file_url(url))
    };
    let path = locked
        .path
        .as_ref()
        .map(|path| in_project(path).unwrap_or(directory.join(path)));
    let path = path.or_else(|| in_project(locked.url.as_ref()?));
    let mut package = new(Vec::new());
    match (&locked.git, path, &locked.url) {
        (Some(url), ..) => {
            let commit = locked.revision.as_ref();
            let commit = commit.ok_or_else(|| format!("{} has no `revision`", locked.name))?;
            package.vcs = Some(contents::git(url, commit, subdirectory));
        }
        (_, Some(path), _) if files.is_empty() && !path.is_file() => {
            let path = path.join(subdirectory.unwrap_or_default());
            package.directory = Some(contents::directory(&path, locked.editable, root));
        }
        (_, Some(path), _) => {
            package.archive = Some(File {
                hashes,
                ..contents::local(&path, root)
            })
        }
        (_, _, Some(url)) => {
            package.archive = Some(File {
                hashes,
                ..contents::remote(url, subdirectory)
            })
        }
        _ => package = new(files),
    }
    Ok(package)
}

/// Returns the package's marker. PDM counts the project's `extras` among the groups.
fn marker(locked: &PdmPackage, extras: &BTreeSet<Name>) -> Option<String> {
    let selects = |group: &Name| match contents::in_group(group, None) {
        in_group if extras.contains(group) => format!("{in_group} or '{group}' in extras"),
        in_group => in_group,
    };
    let groups = text::join(locked.groups.iter().map(selects), " or ");
    let conditions = [Some(&groups), locked.marker.as_ref()]
        .into_iter()
        .flatten();
    let conditions = conditions
        .filter(|text| !text.is_empty())
        .map(|text| format!("({text})"));
    Some(text::join(conditions, " and ")).filter(|marker| !marker.is_empty())
}

/// Converts a target, whose platform is a name such as `manylinux_2_17_x86_64` or `windows_amd64`.
fn targets(target: &PdmTarget) -> Vec<LockTarget> {
    let mut conditions = Vec::new();
    if let Some(platform) = &target.platform {
        let systems = [
            ("linux", "linux"),
            ("macos", "darwin"),
            ("windows", "win32"),
        ];
        let system = systems.iter().find(|(word, _)| platform.contains(word));
        conditions.extend(system.map(|(_, name)| format!("sys_platform == '{name}'")));
        let machines = [["x86_64", "AMD64", "amd64"], ["aarch64", "ARM64", "arm64"]];
        let arch = platform.rsplit('_').next().filter(|last| *last != "64");
        let arch = Arch::new(arch.unwrap_or("x86_64"));
        let names = machines.iter().find(|names| names[0] == arch.as_str());
        conditions.extend(names.map(|names| format!("platform_machine in '{}'", names.join(" "))));
    }
    conditions.extend(
        target
            .implementation
            .iter()
            .map(|name| format!("implementation_name == '{name}'")),
    );
    let marker = (!conditions.is_empty()).then(|| conditions.join(" and "));
    contents::targets(target.requires_python.as_deref(), marker.as_slice())
}

/// Returns PDM's sources. The lock does not say which one a package came from, so any source may
/// serve any package, unless one claims it with `include_packages`.
fn indexes(
    pyproject: &toml::Table,
    entries: &[Entry],
    directory: &Path,
    host: &Host,
) -> Vec<LockedIndex> {
    let declared = contents::list(pyproject, &["tool", "pdm", "source"]);
    let mut indexes = Vec::new();
    for (name, source) in credentials::read_pdm_sources(declared, directory, &host.vars) {
        let expand = |text: &str| Variables::default().expand(text, &host.vars);
        let Some(url) = credentials::build_pdm_url(&source, directory, expand) else {
            continue;
        };
        let index = LockedIndex {
            url,
            flat: source.get("type") == Some(&"find_links".into()),
            ..LockedIndex::default()
        };
        let patterns = contents::list(&source, &["include_packages"]);
        let is_included = |name: &&Name| {
            let mut patterns = patterns.iter().filter_map(toml::Value::as_str);
            patterns.any(|pattern| {
                glob::matches_name(&pattern.to_lowercase().replace('_', "-"), name.as_str())
            })
        };
        let names = entries.iter().map(|entry| &entry.package.name);
        let packages: Vec<Name> = names.filter(is_included).cloned().collect();
        if !packages.is_empty() {
            indexes.push(LockedIndex {
                packages,
                ..index.clone()
            });
        }
        indexes.push(LockedIndex {
            replaces_default: name == "pypi",
            ..index
        });
    }
    indexes
}
