//! The selector language that the command line, `when` and `unless` share.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use indexmap::{IndexMap, IndexSet};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer};

use super::error::MatrixError;
use super::{Cell, Requires, Value};
use crate::base::diagnostic::{Error, Flattened, Result};
use crate::base::host::{Arch, Vars};
use crate::base::{glob, text};
use crate::python::{PythonRequest, Specifier, Version};

const OPERATORS: [char; 5] = ['<', '>', '=', '!', '~'];

/// A list of alternatives. A cell matches if it satisfies all the conditions of one alternative.
#[derive(Debug, Clone, Default)]
pub struct Selector(pub Vec<Vec<Condition>>);

/// A condition on one key. It holds if the key's value matches any of the patterns.
#[derive(Debug, Clone)]
pub struct Condition {
    key: String,
    patterns: Vec<Pattern>,
}

#[derive(Debug, Clone)]
enum Pattern {
    Glob(String),
    Not(String),
    Range(Specifier),
}

impl Selector {
    pub fn matches(&self, cell: &Cell, vars: &Vars) -> bool {
        self.0.iter().any(|conditions| {
            conditions
                .iter()
                .all(|condition| condition.holds(cell, vars))
        })
    }

    /// Fails if a condition uses a key that no cell has.
    pub fn check<'a>(&self, cells: impl Iterator<Item = &'a Cell> + Clone) -> Result<()> {
        self.0
            .iter()
            .flatten()
            .try_for_each(|condition| condition.check(cells.clone()))
    }
}

impl Condition {
    pub fn new(
        key: &str,
        patterns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, MatrixError> {
        let patterns = patterns
            .into_iter()
            .map(|pattern| Pattern::parse(key, pattern.as_ref()));
        Ok(Self {
            key: key.to_owned(),
            patterns: patterns.collect::<Result<_, _>>()?,
        })
    }

    /// Parses an argument such as `python=3.9,3.12` or `python>=3.10`. Returns `None` if it has no
    /// operator.
    pub fn from_word(word: &str) -> Option<Result<Self, MatrixError>> {
        let (key, rest) = word.split_at(word.find(OPERATORS)?);
        let value = rest
            .strip_prefix('=')
            .filter(|value| !value.starts_with('='))
            .unwrap_or(rest);
        Some(if value.starts_with(OPERATORS) {
            Self::new(key.trim(), [value])
        } else {
            Self::new(key.trim(), value.split(',').map(str::trim))
        })
    }

    /// Returns the values or globs that the condition accepts, if it is on `key`.
    pub fn list_values(&self, key: &str) -> impl Iterator<Item = &str> {
        let patterns = self.patterns.iter().filter(move |_| self.key == key);
        patterns.filter_map(|pattern| match pattern {
            Pattern::Glob(value) => Some(value.as_str()),
            Pattern::Not(_) | Pattern::Range(_) => None,
        })
    }

    pub fn holds(&self, cell: &Cell, vars: &Vars) -> bool {
        let values = self.values(cell, vars);
        self.patterns
            .iter()
            .any(|pattern| pattern.matches(&self.key, &values))
    }

    /// Returns the normalized values that the patterns are compared with. These are the cell's
    /// value or the items of its list, and the standard spelling for an implied key. A key such as
    /// `env.CI` gives the caller's variable.
    fn values(&self, cell: &Cell, vars: &Vars) -> Vec<String> {
        let mut values: Vec<String> = match (cell.get(&self.key).as_deref(), self.variable()) {
            (Some(Value::List(items)), _) => items.iter().map(Value::to_string).collect(),
            (Some(value), _) => vec![value.to_string()],
            (None, Some(name)) => vars.get(name).map(str::to_owned).into_iter().collect(),
            (None, None) => Vec::new(),
        };
        values.extend(cell.implied(&self.key));
        if matches!(self.key.as_str(), "id" | "name") {
            values.extend(cell.copy_of.iter().map(ToString::to_string));
        }
        values
            .iter()
            .map(|text| normalize(&self.key, text))
            .collect()
    }

    /// Returns whether the condition asks for minimal cells by name.
    pub fn asks_for_minimal(&self) -> bool {
        let is_minimal = |pattern: &Pattern| matches!(pattern, Pattern::Glob(g) if g == "minimal");
        self.key == "requires" && self.patterns.iter().any(is_minimal)
    }

    /// Returns `NAME` if the key is `env.NAME`.
    fn variable(&self) -> Option<&str> {
        self.key.strip_prefix("env.")
    }

    /// Fails if no cell has the key, because the condition would then silently be false.
    pub fn check<'a>(&self, cells: impl Iterator<Item = &'a Cell> + Clone) -> Result<()> {
        let is_implied = self.variable().is_some() || Cell::IMPLIED.contains(&self.key.as_str());
        if is_implied || cells.clone().any(|cell| cell.get(&self.key).is_some()) {
            return Ok(());
        }
        let written = cells.flat_map(|cell| cell.values.keys().map(String::as_str));
        let keys: BTreeSet<&str> = written.chain(Cell::IMPLIED).collect();
        Err(Error::usage(format!("no cell has the key `{}`", self.key)).suggest(&self.key, keys))
    }

    /// Returns a hint that lists the values that the cells have for the key. It is shown when no
    /// cell matches.
    pub fn values_hint<'a>(&self, cells: impl Iterator<Item = &'a Cell>) -> Option<String> {
        let values = cells
            .filter_map(|cell| cell.get(&self.key))
            .map(|value| value.to_string());
        let values: IndexSet<String> = values.collect();
        if self.key == "requires" && values.iter().eq(["latest"]) {
            return Some(format!(
                "every cell is `latest`; {}",
                Requires::ADD_MINIMAL_HINT
            ));
        }
        (!values.is_empty())
            .then(|| format!("`{}` is one of: {}", self.key, text::join(values, ", ")))
    }
}

impl Pattern {
    fn parse(key: &str, text: &str) -> Result<Self, MatrixError> {
        if !text.starts_with(OPERATORS) {
            return Ok(Self::Glob(normalize(key, text)));
        }
        text.parse()
            .map(Self::Range)
            .or_else(|error| match text.strip_prefix("!=") {
                Some(excluded) => Ok(Self::Not(normalize(key, excluded.trim()))),
                None => Err(error.into()),
            })
    }

    fn matches(&self, key: &str, values: &[String]) -> bool {
        let any_matches = |glob| values.iter().any(|text| glob::matches_name(glob, text));
        match self {
            Self::Glob(glob) => any_matches(glob),
            Self::Not(glob) => !any_matches(glob),
            Self::Range(range) => values
                .iter()
                .filter_map(|text| version(key, text))
                .any(|version| range.contains(&version)),
        }
    }
}

/// Normalizes a value, so that different spellings with the same meaning are equal.
fn normalize(key: &str, text: &str) -> String {
    match key {
        "requires" if text.parse() == Ok(Requires::Minimal) => "minimal".into(),
        "arch" => Arch::new(text).to_string(),
        "os" | "platform" | "requires" | "release" => text.to_lowercase(),
        _ => text.to_owned(),
    }
}

/// Parses a value as a version. For `python`, a request such as `cp313-cp313t` also gives one.
fn version(key: &str, text: &str) -> Option<Version> {
    let python_version = || text.parse::<PythonRequest>().ok()?.version();
    (key == "python")
        .then(python_version)
        .flatten()
        .or_else(|| text.parse().ok())
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let patterns = self.patterns.iter().map(|pattern| match pattern {
            Pattern::Glob(glob) => format!("{}={glob}", self.key),
            Pattern::Not(glob) => format!("{}!={glob}", self.key),
            Pattern::Range(range) => format!("{}{range}", self.key),
        });
        f.write_str(&text::join(patterns, " or "))
    }
}

/// Deserializes a table of conditions, or a list of such tables.
impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)
            .map_err(|_| de::Error::custom(Flattened(MatrixError::NumberInSelector)))?;
        let alternatives = match &value {
            Value::List(alternatives) => alternatives.as_slice(),
            one => std::slice::from_ref(one),
        };
        let alternative = |value: &Value| match value {
            Value::Table(table) => read_conditions("", table),
            _ => Err(MatrixError::SelectorNotATable),
        };
        alternatives
            .iter()
            .map(alternative)
            .collect::<Result<_, _>>()
            .map(Self)
            .map_err(|error| de::Error::custom(Flattened(error)))
    }
}

/// Reads the conditions in a table. Nested tables give dotted keys, such as `env.CI`.
fn read_conditions(
    prefix: &str,
    table: &IndexMap<String, Value>,
) -> Result<Vec<Condition>, MatrixError> {
    let mut conditions = Vec::new();
    for (key, value) in table {
        let key = format!("{prefix}{key}");
        match value {
            Value::Table(inner) => conditions.extend(read_conditions(&format!("{key}."), inner)?),
            Value::List(items) => {
                conditions.push(Condition::new(&key, items.iter().map(Value::to_string))?)
            }
            one => conditions.push(Condition::new(&key, [one.to_string()])?),
        }
    }
    Ok(conditions)
}

impl JsonSchema for Selector {
    fn schema_name() -> Cow<'static, str> {
        "Selector".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["object", "array"], "items": { "type": "object" } })
    }
}
