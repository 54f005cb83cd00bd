//! What a project's lock says, in a form that is the same for all formats.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::{paths, secret, text};
use crate::deps::pylock::{File, Package};
use crate::deps::settings_file::lookup;
use crate::python::{Name, Specifier, Version, wheel};

#[derive(Debug, Default)]
pub struct Contents {
    pub entries: Vec<Entry>,
    /// The interpreters and platforms that the lock was made for. An empty list allows all.
    pub targets: Vec<LockTarget>,
    /// The extras and groups that were locked. `None` means all that the project declares.
    pub extras: Option<BTreeSet<Name>>,
    pub groups: Option<BTreeSet<Name>>,
    /// The groups that hold the project's own dependencies.
    pub main_groups: BTreeSet<Name>,
    /// The groups that the tool installs when it is given no options.
    pub default_groups: BTreeSet<Name>,
    /// The packages that the tool never installs, although they are locked.
    pub excluded: BTreeSet<Name>,
    /// Whether only the tool can tell which entries belong to an extra or a group.
    pub needs_export: bool,
    /// Whether the project's settings say that it is not installed itself.
    pub is_application: bool,
    pub indexes: Vec<LockedIndex>,
}

/// One package of a lock. A wheel or sdist whose location the lock omits has only a `name`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub package: Package,
    /// The condition for installing the package, which may mention extras and groups.
    pub marker: Option<String>,
}

#[derive(Debug)]
pub struct LockTarget {
    pub python: Specifier,
    pub marker: Option<String>,
}

impl fmt::Display for LockTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Python{}", self.python)?;
        self.marker
            .iter()
            .try_for_each(|marker| write!(f, " with {marker}"))
    }
}

/// An index that the project's tool takes packages from.
#[derive(Debug, Clone, Default)]
pub struct LockedIndex {
    /// The name under which uv looks for the index's login.
    pub name: Option<String>,
    /// The URL, with the login that the project's tool would use.
    pub url: String,
    pub flat: bool,
    /// The locked packages that come from this index. If there are none, any package may.
    pub packages: Vec<Name>,
    pub replaces_default: bool,
}

/// A file as Poetry and PDM list it.
#[derive(Deserialize)]
pub(super) struct ListedFile {
    pub file: Option<String>,
    pub url: Option<String>,
    pub hash: Option<String>,
}

impl From<&ListedFile> for File {
    fn from(listed: &ListedFile) -> Self {
        let name = listed.file.iter().filter(|_| listed.url.is_none());
        Self {
            url: listed.url.as_deref().map(secret::without_credentials),
            other: name
                .map(|name| ("name".into(), name.as_str().into()))
                .collect(),
            hashes: hashes(listed.hash.as_deref()),
            ..Self::default()
        }
    }
}

/// Returns the file's own name, without its directory.
pub fn file_name(file: &File) -> String {
    let named = file.other.get("name").and_then(|name| name.as_str());
    let location = file.url.as_deref().or(file.path.as_deref());
    named.map_or_else(
        || wheel::file_name(location.unwrap_or_default()),
        Into::into,
    )
}

/// Parses a hash that is written as `algorithm:digest`.
pub(super) fn hashes(hash: Option<&str>) -> BTreeMap<String, String> {
    let parts = hash.map(|hash| hash.split_once(':').unwrap_or(("sha256", hash)));
    parts
        .into_iter()
        .map(|(algorithm, digest)| (algorithm.into(), digest.into()))
        .collect()
}

/// Returns a package with these wheels and sdists. With no files, the caller sets its source.
pub(super) fn package(
    name: Name,
    version: Option<Version>,
    files: impl IntoIterator<Item = File>,
) -> Package {
    let (wheels, others): (Vec<File>, Vec<File>) = files
        .into_iter()
        .partition(|file| file_name(file).ends_with(".whl"));
    let sdists = others
        .into_iter()
        .filter(|file| wheel::is_distribution(&file_name(file)));
    Package {
        name,
        version,
        index: None,
        vcs: None,
        directory: None,
        archive: None,
        sdist: sdists.max_by_key(|file| file_name(file).ends_with(".tar.gz")),
        wheels,
    }
}

/// Returns the file or directory at `path`, which is relative to `root` if it is inside it.
pub(super) fn local(path: &Path, root: &Path) -> File {
    let path = paths::normalize(path);
    File {
        path: Some(if path.starts_with(root) {
            paths::relative(&path, root)
        } else {
            paths::text(&path)
        }),
        ..File::default()
    }
}

pub(super) fn directory(path: &Path, editable: bool, root: &Path) -> File {
    let mut directory = local(path, root);
    directory.other.insert("editable".into(), editable.into());
    directory
}

/// Returns the archive or repository at `url`.
pub(super) fn remote(url: &str, subdirectory: Option<&str>) -> File {
    let subdirectory = subdirectory.map(|directory| ("subdirectory".into(), directory.into()));
    File {
        url: Some(secret::without_credentials(url)),
        other: subdirectory.into_iter().collect(),
        ..File::default()
    }
}

pub(super) fn git(url: &str, commit: &str, subdirectory: Option<&str>) -> File {
    // `git@host:path` is git's short form of an SSH address, and is not a URL.
    let url = match url.split_once(':') {
        Some((host, path)) if !url.contains("://") => format!("ssh://{host}/{path}"),
        _ => url.to_owned(),
    };
    let mut file = remote(&url, subdirectory);
    file.other.insert("type".into(), "git".into());
    file.other.insert("commit-id".into(), commit.into());
    file
}

/// Returns a target for each Python range in `python` with each of `markers`. The ranges may be in
/// Poetry's syntax, and one that cannot be read allows every Python.
pub(super) fn targets(python: Option<&str>, markers: &[String]) -> Vec<LockTarget> {
    let clause = |clause: &str| {
        let first = |version: &str, count| text::join(version.split('.').take(count), ".");
        match clause.trim().split_at_checked(1).unwrap_or_default() {
            ("^", version) => format!(">={version},=={}.*", first(version, 1)),
            ("~", version) if !version.starts_with('=') => {
                format!(">={version},=={}.*", first(version, 2))
            }
            ("2" | "3", _) => format!("=={}", clause.trim()),
            _ => clause.to_owned(),
        }
    };
    let markers: Vec<Option<&String>> = match markers {
        [] => vec![None],
        some => some.iter().map(Some).collect(),
    };
    let mut targets = Vec::new();
    for range in python.unwrap_or_default().split("||") {
        let python: Specifier = text::join(range.split(',').map(clause), ",")
            .parse()
            .unwrap_or_default();
        targets.extend(markers.iter().map(|marker| LockTarget {
            python: python.clone(),
            marker: marker.cloned(),
        }));
    }
    targets
}

/// Returns the marker that selects a package of `group` where `marker` is true.
pub(super) fn in_group(group: &Name, marker: Option<&str>) -> String {
    match marker.filter(|marker| !matches!(*marker, "" | "*")) {
        Some(marker) => format!("'{group}' in dependency_groups and ({marker})"),
        None => format!("'{group}' in dependency_groups"),
    }
}

pub(super) fn parse<T: DeserializeOwned>(table: toml::Table) -> Result<T, String> {
    table
        .try_into()
        .map_err(|error: toml::de::Error| error.to_string().trim().replace('\n', " "))
}

/// Returns the items of the list at `keys`, which may be missing.
pub(super) fn list<'a>(table: &'a toml::Table, keys: &[&str]) -> &'a [toml::Value] {
    let list = lookup(table, keys).and_then(toml::Value::as_array);
    list.map_or(&[], Vec::as_slice)
}

#[test]
fn poetrys_python_ranges_are_understood() {
    let allows = |range, version: &str| {
        let targets = targets(Some(range), &[]);
        targets
            .iter()
            .any(|target| target.python.contains(&version.parse().unwrap()))
    };
    for (range, inside, outside) in [
        ("^3.9", "3.13.1", "3.8.5"),
        ("~3.9", "3.9.7", "3.10.0"),
        ("~=3.9", "3.10.0", "3.8.0"),
        ("3.11.*", "3.11.2", "3.12.0"),
        ("~2.7 || >=3.10, <3.12", "3.11.0", "3.9.0"),
    ] {
        assert!(allows(range, inside) && !allows(range, outside), "{range}");
    }
    assert!(allows("*", "3.9.0"));
}
