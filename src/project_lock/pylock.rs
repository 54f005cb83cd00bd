//! Reads a project's own `pylock.toml` (PEP 751), and the one that uv exports.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;

use super::contents::{self, Contents, Entry};
use super::location::Location;
use super::uv;
use crate::base::secret;
use crate::deps::pylock::ResolvedPackages;
use crate::python::Name;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Head {
    requires_python: Option<String>,
    environments: Vec<String>,
    extras: BTreeSet<Name>,
    dependency_groups: BTreeSet<Name>,
    default_groups: BTreeSet<Name>,
}

pub fn read(mut table: toml::Table, location: &Location, root: &Path) -> Result<Contents, String> {
    let packages = table
        .remove_entry("packages")
        .ok_or("it has no `packages`")?;
    let entries = entries(
        toml::Table::from_iter([packages]),
        location.directory(),
        root,
    )?;
    let mut head: Head = contents::parse(table)?;
    head.environments.retain(|marker| !marker.is_empty());
    Ok(Contents {
        targets: contents::targets(head.requires_python.as_deref(), &head.environments),
        extras: Some(head.extras),
        groups: Some(&head.dependency_groups | &head.default_groups),
        main_groups: head.default_groups,
        indexes: uv::indexes(&entries, location),
        entries,
        ..Contents::default()
    })
}

/// Returns the packages of a `pylock.toml` whose paths are relative to `directory`.
pub fn entries(table: toml::Table, directory: &Path, root: &Path) -> Result<Vec<Entry>, String> {
    let marker = |package: &toml::Value| Some(package.get("marker")?.as_str()?.to_owned());
    let markers: Vec<_> = contents::list(&table, &["packages"])
        .iter()
        .map(marker)
        .collect();
    let lock =
        ResolvedPackages::from_table(table, directory, root).map_err(|error| error.to_string())?;
    let mut entries = Vec::new();
    for (mut package, marker) in lock.packages.into_iter().zip(markers) {
        package.index = package.index.as_deref().map(secret::without_credentials);
        for url in package.urls_mut() {
            *url = secret::without_credentials(url);
        }
        entries.push(Entry { package, marker });
    }
    Ok(entries)
}
