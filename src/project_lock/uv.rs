//! Reads `uv.lock`. Only uv can tell which of its packages belong to an extra or a group.

use std::path::Path;

use serde::Deserialize;

use super::contents::{self, Contents, Entry, ListedFile, LockedIndex};
use super::location::Location;
use crate::base::{paths, secret, text};
use crate::deps::pylock::File;
use crate::deps::settings_file;
use crate::python::requirement::has_scheme;
use crate::python::{Name, Version, wheel};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct UvLock {
    requires_python: Option<String>,
    #[serde(default)]
    supported_markers: Vec<String>,
    #[serde(default)]
    package: Vec<UvPackage>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct UvPackage {
    name: Name,
    version: Option<Version>,
    source: UvSource,
    #[serde(default)]
    resolution_markers: Vec<String>,
    sdist: Option<UvFile>,
    #[serde(default)]
    wheels: Vec<UvFile>,
}

#[derive(Deserialize)]
struct UvSource {
    registry: Option<String>,
    git: Option<String>,
    url: Option<String>,
    subdirectory: Option<String>,
    path: Option<String>,
    directory: Option<String>,
    editable: Option<String>,
    r#virtual: Option<String>,
}

#[derive(Deserialize)]
struct UvFile {
    url: Option<String>,
    path: Option<String>,
    hash: Option<String>,
}

pub fn read(table: toml::Table, location: &Location, root: &Path) -> Result<Contents, String> {
    let lock: UvLock = contents::parse(table)?;
    let entry = |locked| entry(locked, location.directory(), root);
    let entries: Vec<Entry> = lock.package.into_iter().map(entry).collect();
    Ok(Contents {
        targets: contents::targets(lock.requires_python.as_deref(), &lock.supported_markers),
        indexes: indexes(&entries, location),
        needs_export: true,
        entries,
        ..Contents::default()
    })
}

fn entry(locked: UvPackage, directory: &Path, root: &Path) -> Entry {
    let source = locked.source;
    let listed = |file: &UvFile| {
        File::from(&ListedFile {
            file: file.path.as_deref().map(wheel::file_name),
            url: file.url.clone(),
            hash: file.hash.clone(),
        })
    };
    let files: Vec<File> = locked
        .sdist
        .iter()
        .chain(&locked.wheels)
        .map(listed)
        .collect();
    let hashes = files
        .first()
        .map(|file| file.hashes.clone())
        .unwrap_or_default();
    let files = files.into_iter().filter(|_| source.registry.is_some());
    let mut package = contents::package(locked.name, locked.version, files);
    package.index = source.registry.as_deref().map(secret::without_credentials);
    let project = source
        .editable
        .as_ref()
        .or(source.directory.as_ref())
        .or(source.r#virtual.as_ref());
    package.directory = project
        .map(|path| contents::directory(&directory.join(path), source.editable.is_some(), root));
    let remote = source
        .url
        .map(|url| contents::remote(&url, source.subdirectory.as_deref()));
    let archive = remote.or(source
        .path
        .map(|path| contents::local(&directory.join(path), root)));
    package.archive = archive.map(|file| File { hashes, ..file });
    package.vcs = source.git.and_then(|git| {
        let url = url::Url::parse(&git).ok()?;
        let subdirectory = url.query_pairs().find(|(key, _)| key == "subdirectory");
        let subdirectory = subdirectory.as_ref().map(|(_, value)| &**value);
        Some(contents::git(
            git.split(['?', '#']).next()?,
            url.fragment()?,
            subdirectory,
        ))
    });
    let markers = locked
        .resolution_markers
        .iter()
        .map(|marker| format!("({marker})"));
    let marker = Some(text::join(markers, " or ")).filter(|marker| !marker.is_empty());
    Entry { package, marker }
}

/// Returns the indexes in the project's uv settings that some of `entries` came from.
pub fn indexes(entries: &[Entry], location: &Location) -> Vec<LockedIndex> {
    let mut indexes = Vec::new();
    let mut directories = vec![location.project.as_path(), location.directory()];
    directories.dedup();
    for directory in directories {
        let [pyproject, settings] = ["pyproject.toml", "uv.toml"]
            .map(|name| settings_file::read_settings(&directory.join(name)));
        let declared = contents::list(&pyproject, &["tool", "uv", "index"]).iter();
        for index in declared.chain(contents::list(&settings, &["index"])) {
            let text = |key| index.get(key).and_then(toml::Value::as_str);
            let Some(url) = text("url") else { continue };
            let address = |url: &str, directory: &Path| match url {
                url if has_scheme(url) => secret::without_credentials(url.trim_end_matches('/')),
                path => paths::file_url(&paths::normalize(&directory.join(path))),
            };
            let own = address(url, directory);
            let packages = entries
                .iter()
                .map(|entry| &entry.package)
                .filter(|package| {
                    let registry = package.index.as_deref();
                    registry.is_some_and(|registry| address(registry, location.directory()) == own)
                });
            let packages: Vec<Name> = packages.map(|package| package.name.clone()).collect();
            if !packages.is_empty() {
                indexes.push(LockedIndex {
                    name: text("name").map(Into::into),
                    url: if has_scheme(url) { url.into() } else { own },
                    flat: text("format") == Some("flat"),
                    packages,
                    replaces_default: false,
                });
            }
        }
    }
    indexes
}
