//! Reads `poetry.lock`. Since format 2.1, it states the groups and markers of each package.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;

use super::contents::{self, Contents, Entry, ListedFile, LockedIndex};
use super::location::Location;
use crate::base::host::Host;
use crate::base::{files, paths, secret, text};
use crate::deps::credentials;
use crate::deps::pip_file::{self, Flag};
use crate::deps::pylock::{File, Package};
use crate::deps::settings_file;
use crate::python::{Name, Requirement, Version};

#[derive(Deserialize)]
struct PoetryLock {
    #[serde(default)]
    package: Vec<PoetryPackage>,
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Metadata {
    python_versions: Option<String>,
    /// The files of each package, before format 2.0.
    #[serde(default)]
    files: BTreeMap<Name, Vec<ListedFile>>,
}

#[derive(Deserialize)]
struct PoetryPackage {
    name: Name,
    version: Version,
    #[serde(default)]
    groups: Vec<Name>,
    markers: Option<Markers>,
    files: Option<Vec<ListedFile>>,
    source: Option<Source>,
    #[serde(default)]
    develop: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Markers {
    ForAll(String),
    ByGroup(BTreeMap<Name, String>),
}

#[derive(Deserialize)]
struct Source {
    r#type: String,
    url: String,
    reference: Option<String>,
    resolved_reference: Option<String>,
    subdirectory: Option<String>,
}

pub fn read(
    table: toml::Table,
    format_version: &Version,
    location: &Location,
    root: &Path,
    host: &Host,
) -> Result<Contents, String> {
    let lock: PoetryLock = contents::parse(table)?;
    let pyproject = settings_file::read_settings(&location.directory().join("pyproject.toml"));
    let mut indexes = BTreeMap::<&str, LockedIndex>::new();
    for package in &lock.package {
        if let Some(source) = package
            .source
            .as_ref()
            .filter(|source| source.r#type == "legacy")
        {
            let name = source.reference.as_deref().unwrap_or_default();
            let index = indexes.entry(&source.url).or_insert_with(|| LockedIndex {
                url: credentials::build_poetry_url(
                    name,
                    &source.url,
                    location.directory(),
                    &host.vars,
                ),
                ..LockedIndex::default()
            });
            index.packages.push(package.name.clone());
        }
    }
    let entry = |locked: &PoetryPackage| {
        Ok(Entry {
            package: package(locked, &lock.metadata, location.directory(), root)?,
            marker: marker(locked),
        })
    };
    let mode = settings_file::lookup(&pyproject, &["tool", "poetry", "package-mode"]);
    Ok(Contents {
        entries: lock
            .package
            .iter()
            .map(entry)
            .collect::<Result<_, String>>()?,
        targets: contents::targets(lock.metadata.python_versions.as_deref(), &[]),
        main_groups: "main".parse().into_iter().collect(),
        default_groups: default_groups(&pyproject, &lock),
        needs_export: *format_version < Version::new([2, 1]),
        is_application: mode == Some(&false.into()),
        indexes: indexes.into_values().collect(),
        ..Contents::default()
    })
}

fn package(
    locked: &PoetryPackage,
    metadata: &Metadata,
    directory: &Path,
    root: &Path,
) -> Result<Package, String> {
    let listed = locked.files.as_ref().or(metadata.files.get(&locked.name));
    let files: Vec<File> = listed.into_iter().flatten().map(File::from).collect();
    let new = |files| contents::package(locked.name.clone(), Some(locked.version.clone()), files);
    let Some(source) = &locked.source else {
        return Ok(new(files));
    };
    let (url, subdirectory) = (source.url.as_str(), source.subdirectory.as_deref());
    let hashes = files
        .first()
        .map(|file| file.hashes.clone())
        .unwrap_or_default();
    let mut package = new(Vec::new());
    match source.r#type.as_str() {
        "legacy" => {
            package = new(files);
            package.index = Some(secret::without_credentials(url));
        }
        "directory" => {
            package.directory = Some(contents::directory(
                &directory.join(url),
                locked.develop,
                root,
            ))
        }
        "file" => {
            package.archive = Some(File {
                hashes,
                ..contents::local(&directory.join(url), root)
            })
        }
        "url" => {
            package.archive = Some(File {
                hashes,
                ..contents::remote(url, subdirectory)
            })
        }
        "git" => {
            let commit = source
                .resolved_reference
                .as_ref()
                .or(source.reference.as_ref());
            let commit = commit.ok_or_else(|| format!("{} has no commit", locked.name))?;
            package.vcs = Some(contents::git(url, commit, subdirectory));
        }
        other => return Err(format!("the `source.type` of {} is `{other}`", locked.name)),
    }
    Ok(package)
}

fn marker(locked: &PoetryPackage) -> Option<String> {
    let in_group = |group| {
        let marker = match &locked.markers {
            Some(Markers::ForAll(marker)) => Some(marker),
            Some(Markers::ByGroup(markers)) => markers.get(group),
            None => None,
        };
        contents::in_group(group, marker.map(String::as_str))
    };
    (!locked.groups.is_empty()).then(|| text::join(locked.groups.iter().map(in_group), " or "))
}

/// Returns the groups that are not marked as optional.
fn default_groups(pyproject: &toml::Table, lock: &PoetryLock) -> BTreeSet<Name> {
    let poetry = |key| settings_file::lookup(pyproject, &["tool", "poetry", key]);
    let locked = lock
        .package
        .iter()
        .flat_map(|package| package.groups.clone());
    let mut groups: BTreeSet<Name> = locked.collect();
    groups.extend(poetry("dev-dependencies").and_then(|_| "dev".parse::<Name>().ok()));
    for (name, group) in poetry("group")
        .and_then(toml::Value::as_table)
        .into_iter()
        .flatten()
    {
        let Ok(name) = name.parse() else { continue };
        if group.get("optional") == Some(&true.into()) {
            groups.remove(&name);
        } else {
            groups.insert(name);
        }
    }
    groups
}

/// Returns the entries of `locked` that the output of `poetry export` lists, with its markers.
pub fn entries_of_export(
    export: &str,
    locked: &[Entry],
    root: &Path,
) -> Result<Vec<Entry>, String> {
    let mut entries = Vec::new();
    for line in pip_file::lines(export) {
        let unknown = || {
            format!(
                "`{}` is not in the lock",
                secret::without_credentials(&line.text)
            )
        };
        let parsed = pip_file::parse(&line.text).map_err(|_| unknown())?;
        let Some(requirement) = parsed.requirement else {
            continue;
        };
        let requirement: Requirement = requirement.parse().map_err(|_| unknown())?;
        let url = requirement.url.as_deref().map(secret::without_credentials);
        let path = url.as_deref().and_then(paths::from_file_url);
        let has_hash = |file: &File| {
            let mut hashes = file
                .hashes
                .iter()
                .map(|(kind, hash)| (Flag::Hash, format!("{kind}:{hash}")));
            hashes.any(|option| parsed.options.contains(&option))
        };
        let is_at_url = |file: &File| match (&file.path, &file.url, &url) {
            (Some(own), ..) => {
                path.as_deref().map(files::real_path) == Some(files::real_path(&root.join(own)))
            }
            (_, Some(own), Some(url)) => url.contains(own),
            _ => false,
        };
        // The lock can have several entries with one name, which differ in version or source.
        let similarity = |Entry { package, .. }: &&Entry| {
            let direct = package
                .directory
                .iter()
                .chain(&package.archive)
                .chain(&package.vcs);
            let has_version = |version| requirement.specifier.contains(version);
            (
                Some(&package.name) == requirement.name.as_ref(),
                direct.into_iter().any(is_at_url),
                package.version.as_ref().is_some_and(has_version),
                package.index_files().any(has_hash),
            )
        };
        let best = locked.iter().max_by_key(similarity);
        let best = best.filter(|best| matches!(similarity(best), (true, ..) | (_, true, ..)));
        entries.push(Entry {
            package: best.ok_or_else(unknown)?.package.clone(),
            marker: requirement.marker.as_ref().map(ToString::to_string),
        });
    }
    Ok(entries)
}
