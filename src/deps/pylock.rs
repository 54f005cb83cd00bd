//! Reads and writes `pylock.toml` (PEP 751), which lists resolved packages with their files and
//! hashes.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::variables::Variables;
use crate::base::{paths, secret};
use crate::python::{Name, Version};

/// The keys that every `pylock.toml` starts with.
pub const PYLOCK_HEAD: &str = "lock-version = \"1.0\"\ncreated-by = \"envgrid\"\n";

/// The key of `{ none = true }`, which stands for null because TOML has no such value.
const NULL_KEY: &str = "none";

/// A set of resolved packages. Its paths are relative to the manifest, and its URLs have no
/// credentials.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ResolvedPackages {
    #[serde(default)]
    pub packages: Vec<Package>,
}

/// One `[[packages]]` entry of a `pylock.toml`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Package {
    pub name: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vcs: Option<File>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<File>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<File>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sdist: Option<File>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wheels: Vec<File>,
}

/// A place that a package is installed from: a file, a directory or a repository.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct File {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload_time: Option<Timestamp>,
    /// The other keys that PEP 751 defines, such as `size`, `commit-id` and `editable`.
    #[serde(flatten)]
    pub other: BTreeMap<String, serde_json::Value>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hashes: BTreeMap<String, String>,
}

impl Package {
    /// Returns the package's wheels and sdist, which are the files that come from an index.
    pub fn index_files(&self) -> impl Iterator<Item = &File> {
        self.wheels.iter().chain(&self.sdist)
    }

    /// Returns whether hashes or a commit id identify the package's contents exactly.
    pub fn is_immutable(&self) -> bool {
        self.directory.is_none()
            && self
                .index_files()
                .chain(&self.archive)
                .all(|file| !file.hashes.is_empty())
            && self
                .vcs
                .iter()
                .all(|vcs| vcs.other.contains_key("commit-id"))
    }

    /// Returns whether the package came from an index that provides no upload times.
    pub fn is_undated(&self) -> bool {
        self.index_files().any(|file| file.upload_time.is_none())
    }

    /// Keeps only the wheels and sdist that have one of these `algorithm:digest` hashes. Returns
    /// whether the package still has a file that matches.
    pub fn retain_files_with_hashes(&mut self, hashes_to_keep: &[String]) -> bool {
        let has_hash = |file: &File| {
            file.hashes
                .iter()
                .any(|(kind, hash)| hashes_to_keep.contains(&format!("{kind}:{hash}")))
        };
        self.wheels.retain(has_hash);
        self.sdist.take_if(|file| !has_hash(file));
        self.index_files().next().is_some() || self.archive.as_ref().is_some_and(has_hash)
    }

    fn files_mut(&mut self) -> impl Iterator<Item = &mut File> {
        let single = [
            &mut self.vcs,
            &mut self.directory,
            &mut self.archive,
            &mut self.sdist,
        ];
        single.into_iter().flatten().chain(&mut self.wheels)
    }

    pub fn urls_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.files_mut().filter_map(|file| file.url.as_mut())
    }
}

/// The reason why a `pylock.toml` could not be parsed.
#[derive(Debug, thiserror::Error)]
pub enum PylockError {
    #[error("{}", .0.message())]
    Syntax(#[from] toml::de::Error),
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
}

impl ResolvedPackages {
    /// Parses a `pylock.toml` whose paths are relative to `directory`. Paths inside `root` become
    /// relative to `root`, and other paths become absolute.
    pub fn parse(text: &str, directory: &Path, root: &Path) -> Result<Self, PylockError> {
        Self::from_table(text.parse()?, directory, root)
    }

    /// Does the same as [`Self::parse`], for TOML that has already been parsed.
    pub fn from_table(
        table: toml::Table,
        directory: &Path,
        root: &Path,
    ) -> Result<Self, PylockError> {
        let mut lock: Self = serde_json::from_value(to_json(table.into()))?;
        for file in lock.packages.iter_mut().flat_map(Package::files_mut) {
            let local = file
                .url
                .as_deref()
                .filter(|_| !file.other.contains_key("commit-id"))
                .and_then(paths::from_file_url);
            if let Some(path) = local.or_else(|| Some(directory.join(file.path.as_ref()?))) {
                let path = paths::normalize(&path);
                file.path = Some(if path.starts_with(root) {
                    paths::relative(&path, root)
                } else {
                    paths::text(&path)
                });
                file.url = None;
            }
        }
        Ok(lock)
    }

    /// Removes credentials from the URLs, and puts `${NAME}` back where a variable was expanded.
    pub fn redact_urls(&mut self, variables: &Variables) {
        for package in &mut self.packages {
            let is_direct = package.index_files().next().is_none();
            for url in package.urls_mut() {
                *url = secret::without_credentials(url);
                if is_direct || secret::mask_data(url) != *url {
                    *url = variables.conceal(url);
                }
            }
        }
    }

    /// Computes a hash for each local file that has none.
    pub fn hash_local_files(&mut self, root: &Path) -> std::io::Result<()> {
        for Package {
            archive,
            sdist,
            wheels,
            ..
        } in &mut self.packages
        {
            for file in archive
                .iter_mut()
                .chain(sdist)
                .chain(wheels)
                .filter(|file| file.hashes.is_empty())
            {
                if let Some(path) = &file.path {
                    file.hashes.insert(
                        "sha256".into(),
                        Digest::of_large_file(&root.join(path))?.to_string(),
                    );
                }
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &Name) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == *name)
    }

    /// Returns the releases that must be built, because they have no wheel for the cell.
    pub fn sdists(&self) -> impl Iterator<Item = (&Name, &Version)> {
        let built = self
            .packages
            .iter()
            .filter(|package| package.wheels.is_empty() && package.sdist.is_some());
        built.filter_map(|package| Some((&package.name, package.version.as_ref()?)))
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.packages.iter().map(|package| &package.name)
    }

    pub fn versions(&self) -> BTreeMap<Name, Version> {
        self.packages
            .iter()
            .filter_map(|package| Some((package.name.clone(), package.version.clone()?)))
            .collect()
    }

    /// Returns the text of a `pylock.toml` with paths relative to `directory`. If `directory` is `None`,
    /// the paths are absolute.
    pub fn to_pylock(&self, root: &Path, directory: Option<&Path>) -> String {
        format!("{PYLOCK_HEAD}{}", self.entries(root, directory))
    }

    /// Returns only the `packages` part of [`Self::to_pylock`].
    pub fn entries(&self, root: &Path, directory: Option<&Path>) -> String {
        let mut text = String::new();
        if self.packages.is_empty() {
            text += "packages = []\n";
        }
        for mut package in self.packages.iter().cloned() {
            for path in package.files_mut().filter_map(|file| file.path.as_mut()) {
                let absolute = paths::normalize(&root.join(&path));
                *path = directory.map_or_else(
                    || paths::text(&absolute),
                    |directory| paths::relative(&absolute, directory),
                );
            }
            text += "\n[[packages]]\n";
            text += &to_toml(&package);
        }
        text
    }
}

/// Formats a struct as the body of a TOML table, with one line for each key and each list item.
pub fn to_toml(fields: &impl Serialize) -> String {
    let line = |(key, value): (&String, &serde_json::Value)| {
        let name = toml_edit::Key::new(key);
        match value.as_array().filter(|items| !items.is_empty()) {
            Some(items) => {
                let items: String = items
                    .iter()
                    .map(|item| format!("    {},\n", inline("", item)))
                    .collect();
                format!("{name} = [\n{items}]\n")
            }
            None => format!("{name} = {}\n", inline(key, value)),
        }
    };
    serde_json::json!(fields)
        .as_object()
        .into_iter()
        .flatten()
        .map(line)
        .collect()
}

/// Converts TOML to JSON, which reverses [`to_toml`]. Times become strings, because JSON has no
/// type for them.
pub fn to_json(value: toml::Value) -> serde_json::Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table)
            if table.len() == 1 && table.get(NULL_KEY) == Some(&true.into()) =>
        {
            serde_json::Value::Null
        }
        toml::Value::Table(table) => table
            .into_iter()
            .map(|(key, value)| (key, to_json(value)))
            .collect(),
        scalar => serde_json::json!(scalar),
    }
}

/// Converts a JSON value to an inline TOML value. `key` decides whether a string is a time.
fn inline(key: &str, value: &serde_json::Value) -> toml_edit::Value {
    use serde_json::Value as Json;
    match value {
        Json::String(text) if key == "upload-time" => text.parse().unwrap_or_else(|_| text.into()),
        Json::String(text) => text.into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Json::Array(items) => items.iter().map(|item| inline("", item)).collect(),
        Json::Object(table) => table
            .iter()
            .map(|(key, value)| (key, inline(key, value)))
            .collect(),
        Json::Null => [(NULL_KEY, true)].into_iter().collect(),
    }
}
