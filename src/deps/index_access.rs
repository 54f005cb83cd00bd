//! The settings that decide how an index is asked, and what its answers mean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::secret;

/// The keys of an `[[index]]` entry that envgrid writes itself, or that only publishing needs.
const NOT_COPIED: [&str; 6] = [
    "default",
    "explicit",
    "format",
    "name",
    "publish-url",
    "url",
];

/// The keys of an `[[index]]` entry that limit its files by upload time.
const CUTOFF_KEYS: [&str; 2] = ["exclude-newer", "exclude-newer-package"];

/// The keys of one of uv's `[[index]]` entries that are passed on to uv as they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct IndexOptions {
    pub authenticate: Authenticate,
    /// The statuses which mean that the index does not have a package, besides 404.
    pub ignore_error_codes: Option<Vec<u16>>,
    /// All the keys as they were written, including the two above.
    #[serde(skip_deserializing)]
    pub keys: toml::Table,
}

/// When credentials are sent to an index.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Authenticate {
    /// They are looked for after the index has turned a request down.
    #[default]
    Auto,
    /// They are looked for first, and the index is not asked without them.
    Always,
    Never,
}

impl IndexOptions {
    pub fn parse(entry: &toml::Value) -> Result<Self, toml::de::Error> {
        let mut keys = entry.as_table().cloned().unwrap_or_default();
        keys.retain(|key, _| !NOT_COPIED.contains(&key));
        let parsed = keys.clone().try_into()?;
        Ok(Self { keys, ..parsed })
    }

    /// Returns whether the index has a cutoff of its own, which uv applies instead of the snapshot.
    pub fn has_cutoff(&self) -> bool {
        CUTOFF_KEYS.iter().any(|key| self.keys.contains_key(*key))
    }

    /// Returns the keys that can change which files are chosen, for use in a digest.
    pub fn selection_key(&self) -> BTreeMap<String, String> {
        let selects = |key: &str| {
            CUTOFF_KEYS.contains(&key) || ["authenticate", "ignore-error-codes"].contains(&key)
        };
        let keys = self.keys.iter().filter(|(key, _)| selects(key));
        keys.map(|(key, value)| (key.clone(), value.to_string()))
            .collect()
    }
}

/// How a package is chosen when several indexes have it. This is uv's `index-strategy`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IndexStrategy {
    /// Only the first index that has the package is used.
    #[serde(alias = "first-match")]
    FirstIndex,
    /// A later index is used if no version on an earlier one fits.
    #[serde(alias = "unsafe-any-match")]
    UnsafeFirstMatch,
    /// The versions of all indexes compete.
    UnsafeBestMatch,
}

/// The place where each URL was declared, such as a variable, or a key in a file.
#[derive(Debug, Clone, Default)]
pub struct Declarations(BTreeMap<String, String>);

impl Declarations {
    fn key(url: &str) -> String {
        secret::without_credentials(url.trim_end_matches('/'))
    }

    /// Adds a URL, unless it was declared already.
    pub fn add(&mut self, url: &str, place: impl ToString) {
        self.0
            .entry(Self::key(url))
            .or_insert_with(|| place.to_string());
    }

    pub fn extend(&mut self, other: &Self) {
        for (url, place) in &other.0 {
            self.add(url, place);
        }
    }

    pub fn place_of(&self, url: &str) -> Option<&str> {
        self.0.get(&Self::key(url)).map(String::as_str)
    }
}

/// Returns each item of one of uv's index settings as text, without credentials. An `[[index]]`
/// entry gives its URL and the keys that decide which packages it serves.
pub fn describe_setting(value: &toml::Value) -> Vec<String> {
    match value {
        toml::Value::String(text) => vec![secret::without_credentials(text)],
        toml::Value::Array(items) => items.iter().flat_map(describe_setting).collect(),
        toml::Value::Table(entry) => ["url", "default", "explicit", "format"]
            .into_iter()
            .filter_map(|key| {
                Some(format!(
                    "{key}={}",
                    describe_setting(entry.get(key)?).concat()
                ))
            })
            .collect(),
        other => vec![other.to_string()],
    }
}
