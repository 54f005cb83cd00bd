//! A single cell of the matrix, and the parsing of the keys that have a meaning to envgrid.

use std::borrow::Cow;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::error::MatrixError;
use super::{CellId, Value, runner};
use crate::base::diagnostic::{Diagnostic, Error, Result, Span};
use crate::base::host::{Arch, Host, Platform};
use crate::base::time::TimeLimit;
use crate::base::{glob, text};
use crate::manifest::template::{Template, Variable};
use crate::python::PythonRequest;

/// A matrix value, with its position in the manifest.
#[derive(Debug, Clone)]
pub struct Entry {
    pub value: Value,
    pub span: Span,
}

/// The values of one cell, by key.
pub type Entries = IndexMap<String, Entry>;

/// Whether a cell gets the lowest versions, the newest ones, or those in the project's own lock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Requires {
    Minimal,
    #[default]
    Latest,
    Locked,
}

impl Requires {
    /// A hint that says how to add minimal cells to a manifest.
    pub const ADD_MINIMAL_HINT: &str = "add the axis `requires = [\"minimal\", \"latest\"]` to [matrix], \
        or add `requires = \"minimal\"` to an entry of `include`";
}

impl FromStr for Requires {
    type Err = MatrixError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "minimal" | "oldest" | "lowest" => Ok(Self::Minimal),
            "latest" => Ok(Self::Latest),
            "locked" => Ok(Self::Locked),
            _ => Err(MatrixError::UnknownRequires(text.to_owned())),
        }
    }
}

/// Whether a cell may get pre-releases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Release {
    #[default]
    Stable,
    Pre,
}

impl FromStr for Release {
    type Err = MatrixError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "stable" => Ok(Self::Stable),
            "pre" => Ok(Self::Pre),
            _ => Err(MatrixError::UnknownRelease(text.to_owned())),
        }
    }
}

/// One configuration to test, such as Python 3.10 with minimal versions.
#[derive(Debug, Clone)]
pub struct Cell {
    pub id: CellId,
    /// The values that the manifest gives the cell, as they were written.
    pub values: IndexMap<String, Value>,
    /// The cell's platform. It is `None` if `os` is an unknown label and the cell sets no
    /// `platform`.
    pub platform: Option<Platform>,
    pub arch: Arch,
    pub python: Option<PythonRequest>,
    pub requires: Requires,
    pub release: Release,
    pub allow_failure: bool,
    pub timeout: Option<TimeLimit>,
    /// Whether the cell runs if no cell is named. It comes from the setting `default`.
    pub is_default: bool,
    /// The other names that select the cell. They come from the setting `labels`.
    pub labels: Vec<String>,
    /// The id of the declared cell, if this is a minimal copy of one.
    pub copy_of: Option<CellId>,
}

impl Cell {
    /// Returns the key that `axis` is probably a typo for, such as `python` for `pyhton`. An axis
    /// can have any name, so such a typo would otherwise silently test the wrong thing.
    pub fn misspelled_key(axis: &str) -> Option<&'static str> {
        let is_near =
            |key: &&str| *key != axis && strsim::osa_distance(key, &axis.to_lowercase()) <= 1;
        let is_real_word = matches!(
            axis,
            "cython" | "ipython" | "jython" | "cpython" | "required"
        );
        if is_real_word {
            return None;
        }
        ["python", "requires", "include", "exclude"]
            .into_iter()
            .find(is_near)
    }

    /// The keys that every cell has, even if the manifest does not set them.
    pub const IMPLIED: [&str; 6] = ["id", "name", "platform", "arch", "requires", "release"];

    /// Creates a cell from its values. Unless the cell has a `name`, its id is built from its
    /// values for `axes`, or from its other values if it has none of those.
    pub fn new(mut entries: Entries, axes: &[&str], host: &Host) -> Result<Self> {
        if let Some(name) = filled_in_name(&entries)? {
            entries["name"].value = Value::Text(name);
        }
        let labels = match entries.get("os").map(|entry| &entry.value) {
            Some(Value::List(labels)) => Some(text::join(labels, "-")),
            label => label.map(Value::to_string),
        };
        // A cell without `os` is for this host. An unknown label gives no platform.
        let (platform, arch) = match labels.as_deref().map(runner::parse_label) {
            None => (Some(host.platform), None),
            Some(None) => (None, None),
            Some(Some((platform, arch))) => (Some(platform), arch),
        };
        Ok(Self {
            id: cell_id(&entries, axes)?,
            platform: parse(&entries, "platform")?.or(platform),
            arch: parse(&entries, "arch")?
                .or(arch)
                .unwrap_or_else(|| host.arch.clone()),
            python: parse(&entries, "python")?,
            requires: parse(&entries, "requires")?.unwrap_or_default(),
            release: parse(&entries, "release")?.unwrap_or_default(),
            allow_failure: parse(&entries, "allow-failure")?.unwrap_or_default(),
            timeout: parse(&entries, "timeout")?,
            is_default: true,
            labels: Vec::new(),
            copy_of: None,
            values: entries
                .into_iter()
                .map(|(key, entry)| (key, entry.value))
                .collect(),
        })
    }

    /// The end of the id of a minimal cell that the manifest does not declare.
    pub const MINIMAL_SUFFIX: &str = "-minimal";

    /// Returns a cell that differs from this one only by getting the lowest versions.
    pub fn minimal_copy(&self) -> Self {
        let id = CellId::from_name(&format!("{}{}", self.id, Self::MINIMAL_SUFFIX));
        let mut values = self.values.clone();
        values.insert("requires".into(), Value::Text("minimal".into()));
        Self {
            id,
            values,
            requires: Requires::Minimal,
            copy_of: Some(self.id.clone()),
            ..self.clone()
        }
    }

    /// Returns the id under which the manifest knows the cell.
    pub fn declared_id(&self) -> &CellId {
        self.copy_of.as_ref().unwrap_or(&self.id)
    }

    /// Returns whether `other` is another cell that one of this cell's `after` patterns names.
    pub fn waits_for(&self, other: &Self, after: &[String]) -> bool {
        let names_other = |pattern: &String| glob::matches_name(pattern, other.id.as_str());
        other.id != self.id && after.iter().any(names_other)
    }

    /// Returns the value of a key or a dotted path. An implied key that is not set gives its
    /// default.
    pub fn get(&self, key: &str) -> Option<Cow<'_, Value>> {
        let nested = || {
            key.split_once('.')
                .and_then(|(key, path)| self.values.get(key)?.get(path))
        };
        match self.values.get(key).or_else(nested) {
            Some(value) => Some(Cow::Borrowed(value)),
            None => self.implied(key).map(|text| Cow::Owned(Value::Text(text))),
        }
    }

    /// Returns the value of one of the [`Self::IMPLIED`] keys in its standard spelling, such as
    /// `minimal` for `oldest`.
    pub fn implied(&self, key: &str) -> Option<String> {
        Some(match (key, self.requires, self.release) {
            ("id" | "name", ..) => self.id.to_string(),
            ("platform", ..) => self.platform?.to_string(),
            ("arch", ..) => self.arch.to_string(),
            ("requires", Requires::Minimal, _) => "minimal".into(),
            ("requires", Requires::Latest, _) => "latest".into(),
            ("requires", Requires::Locked, _) => "locked".into(),
            ("release", _, Release::Stable) => "stable".into(),
            ("release", _, Release::Pre) => "pre".into(),
            _ => return None,
        })
    }

    /// Returns the reason why this host cannot run the cell, or `None` if it can.
    pub fn host_mismatch(&self, host: &Host) -> Option<String> {
        match self.platform {
            None => Some("its `os` is an unknown label, and it sets no `platform`".into()),
            Some(platform) if platform != host.platform => Some(format!("it is for {platform}")),
            Some(_) if self.arch != host.arch => Some(format!("it is for {}", self.arch)),
            Some(_) => None,
        }
    }

    /// Returns a copy of the cell that has this host's platform and architecture.
    pub fn moved_to(&self, host: &Host) -> Self {
        Self {
            platform: Some(host.platform),
            arch: host.arch.clone(),
            ..self.clone()
        }
    }
}

/// Returns whether two cells have the same values for all keys other than `key`. Their names and
/// their settings for failures and time limits do not count.
pub fn differ_only_in(key: &str, a: &IndexMap<String, Value>, b: &IndexMap<String, Value>) -> bool {
    let ignored = [key, "name", "allow-failure", "timeout"];
    let mut keys = a.keys().chain(b.keys());
    keys.all(|other| ignored.contains(&other.as_str()) || a.get(other) == b.get(other))
}

/// Returns the cell's `name` with its placeholders filled in, if it has any.
fn filled_in_name(entries: &Entries) -> Result<Option<String>> {
    let Some(Entry { value, span }) = entries.get("name") else {
        return Ok(None);
    };
    let template = value.to_string().parse::<Template>().ok();
    let Some(template) = template.filter(|name| name.variables().next().is_some()) else {
        return Ok(None);
    };
    let value = |key: &str| entries.get(key).map(|entry| entry.value.to_string());
    let name = fill_in_name(&template, value).map_err(|error| error.at(span))?;
    Ok(Some(name))
}

/// Fills in a template for the names of cells. `value` gives the cell's value for a key. A missing
/// or empty value takes its `-` with it, so that `py312-` becomes `py312`.
pub fn fill_in_name(template: &Template, value: impl Fn(&str) -> Option<String>) -> Result<String> {
    let name = template.render(|variable| match variable {
        Variable::Matrix(key) => Ok(value(key).unwrap_or_default()),
        Variable::PythonTag => Ok(value("python")
            .and_then(|python| python.parse::<PythonRequest>().ok())
            .map(|python| python.tag())
            .unwrap_or_default()),
        _ => Err(
            Error::usage(format!("`{variable}` cannot be used in a name"))
                .hint("use {{ matrix.KEY }} or {{ python.tag }}"),
        ),
    })?;
    let parts = name.split('-').filter(|part| !part.is_empty());
    Ok(text::join(parts, "-"))
}

fn cell_id(entries: &Entries, axes: &[&str]) -> Result<CellId> {
    if let Some(name) = parse::<String>(entries, "name")? {
        return Ok(CellId::from_name(&name));
    }
    let mut keys: Vec<&str> = axes
        .iter()
        .copied()
        .filter(|axis| entries.contains_key(*axis))
        .collect();
    if keys.is_empty() {
        let is_setting = |key: &&str| matches!(*key, "allow-failure" | "timeout");
        keys = entries
            .keys()
            .map(String::as_str)
            .filter(|key| !is_setting(key))
            .collect();
    }
    Ok(CellId::from_values(
        keys.into_iter().map(|key| (key, &entries[key].value)),
    ))
}

/// Parses the value of `key`, if the cell has one. A list or a table is an error.
fn parse<T: FromStr<Err: Diagnostic>>(entries: &Entries, key: &str) -> Result<Option<T>> {
    let parse = |Entry { value, span }: &Entry| match value {
        Value::List(_) | Value::Table(_) => {
            Err(span.error(format!("`{key}` takes a single value here")))
        }
        scalar => scalar
            .to_string()
            .parse()
            .map_err(|error: T::Err| span.error(error)),
    };
    entries.get(key).map(parse).transpose()
}
