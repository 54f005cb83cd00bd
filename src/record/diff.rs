//! Computes the differences between two records.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::Record;
use crate::base::compare;

/// A value that differs between the records `a` and `b`. It is `None` in a record that lacks it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    pub name: String,
    pub a: Option<String>,
    pub b: Option<String>,
}

/// All the differences between two records, grouped by kind.
#[derive(Debug, Default, Serialize)]
pub struct Diff {
    /// The changes to the commit, to the host, and to the part of the cell that ran.
    pub context: Vec<Change>,
    pub interpreter: Vec<Change>,
    pub packages: Vec<Change>,
    pub system: Vec<Change>,
    pub services: Vec<Change>,
    pub assets: Vec<Change>,
    pub env: Vec<Change>,
    pub tests: Vec<Change>,
}

/// One part of a record, as names and values that can be compared.
type Facts = BTreeMap<String, String>;

fn facts<K: ToString, V: ToString>(pairs: impl IntoIterator<Item = (K, V)>) -> Facts {
    pairs
        .into_iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

/// Returns a JSON string without its quotes, and any other value as JSON.
fn unquoted(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}

fn context(record: &Record) -> Facts {
    let commit = match &record.commit {
        Some(id) if record.dirty == Some(true) => format!("{id:.12} with changes"),
        Some(id) => format!("{id:.12}"),
        None => "unknown".to_owned(),
    };
    let host = format!("{} {}", record.host.release, record.host.arch);
    let part = record.describe_part().unwrap_or("the whole cell".into());
    let image = record
        .image
        .iter()
        .map(|image| ("image", image.to_string()));
    let seed = record.hash_seed.map(|seed| ("hash seed", seed.to_string()));
    facts(
        image
            .chain(seed)
            .chain([("commit", commit), ("host", host), ("ran", part)]),
    )
}

fn interpreter(record: &Record) -> Facts {
    let python = record.interpreter.iter();
    facts(python.map(|python| ("python", format!("{} ({})", python.version, python.abi))))
}

fn packages(record: &Record) -> Facts {
    let mut versions = facts(record.lock.versions());
    versions.extend(facts(&record.packages));
    versions
}

/// Returns the versions from all system package managers, including conda.
fn system_packages(record: &Record) -> Facts {
    let by_manager = json!(record.system);
    let packages = by_manager
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(_, packages)| packages.as_array())
        .flatten();
    facts(packages.map(|package| (unquoted(&package["name"]), unquoted(&package["version"]))))
}

fn assets(record: &Record) -> Facts {
    facts(
        record
            .assets
            .iter()
            .map(|(name, content)| (name, content.sha256)),
    )
}

fn variables(record: &Record) -> Facts {
    facts(
        record
            .env
            .iter()
            .map(|(name, value)| (name, unquoted(value))),
    )
}

fn test_outcomes(record: &Record) -> Facts {
    facts(
        record
            .results
            .iter()
            .map(|test| (&test.name, unquoted(&json!(test.outcome)))),
    )
}

fn changes(a: &Facts, b: &Facts) -> Vec<Change> {
    compare::changes(a, b)
        .map(|(name, _)| Change {
            name: name.clone(),
            a: a.get(name).cloned(),
            b: b.get(name).cloned(),
        })
        .collect()
}

impl Diff {
    pub fn packages_between(a: &Record, b: &Record) -> Vec<Change> {
        changes(&packages(a), &packages(b))
    }

    pub fn between(a: &Record, b: &Record) -> Self {
        let changes = |facts_of: fn(&Record) -> Facts| changes(&facts_of(a), &facts_of(b));
        let mut tests: Vec<Change> = changes(test_outcomes);
        // A partial run says nothing about the tests that it does not list.
        tests.retain(|test| {
            (test.a.is_some() || a.is_whole()) && (test.b.is_some() || b.is_whole())
        });
        Self {
            context: changes(context),
            interpreter: changes(interpreter),
            packages: changes(packages),
            system: changes(system_packages),
            services: changes(|record| record.services.clone()),
            assets: changes(assets),
            env: changes(variables),
            tests,
        }
    }

    /// Returns one table row for each change, such as `["package numpy", "1.26.4 -> 2.0.0"]`.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let kinds = [
            ("", &self.context),
            ("", &self.interpreter),
            ("package", &self.packages),
            ("system", &self.system),
            ("service", &self.services),
            ("asset", &self.assets),
            ("variable", &self.env),
            ("test", &self.tests),
        ];
        let row = |kind: &str, Change { name, a, b }: &Change| {
            let side = |value: &Option<String>| value.clone().unwrap_or("(none)".into());
            vec![
                format!("{kind} {name}").trim_start().to_owned(),
                format!("{} -> {}", side(a), side(b)),
            ]
        };
        kinds
            .into_iter()
            .flat_map(|(kind, changes)| changes.iter().map(move |change| row(kind, change)))
            .collect()
    }
}
