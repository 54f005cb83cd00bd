//! Finds the factors that a tox file uses, and the axes that they imply.

use indexmap::{IndexMap, IndexSet};

use super::config::{Config, Written};
use super::factors;
use crate::import::cellwise::set;
use crate::import::draft::Row;
use crate::manifest::matrix::Cell;

/// The factors that tox adds by itself, from the machine that it runs on.
pub const HOST_FACTORS: [&str; 6] = ["linux", "darwin", "win32", "x86_64", "arm64", "aarch64"];
/// Keys that have a meaning in envgrid, so an axis must not be named like one of them.
const RESERVED_KEYS: &str = "python py os id name arch platform requires release timeout \
    include exclude defaults";

/// Returns every alternative of every condition in the file, such as `py39-!lint`.
pub fn conditions(config: &Config) -> IndexSet<String> {
    let sections = config.sections.iter();
    let sections = sections.filter(|(title, _)| title.starts_with("testenv"));
    let mut conditions = IndexSet::new();
    for entry in sections.flat_map(|(_, section)| section.values()) {
        match &entry.value {
            Written::Ini(text) => {
                let lines = text.lines().filter_map(factors::condition);
                conditions.extend(lines.flat_map(|(choices, _)| choices));
            }
            Written::Toml(value) => {
                let text = value.to_string();
                let names = text.split("factor.").skip(1);
                let is_end = |c: char| !c.is_alphanumeric() && c != '_';
                conditions
                    .extend(names.filter_map(|rest| rest.split(is_end).next().map(Into::into)));
            }
        }
    }
    conditions
}

/// Returns the factors of a name or a condition.
pub fn factors_of(name: &str) -> impl Iterator<Item = &str> {
    name.split('-').map(|factor| factor.trim_start_matches('!'))
}

/// Returns whether tox accepts a factor in any name, because it names an interpreter.
pub fn is_interpreter(factor: &str) -> bool {
    matches!(factor, "py" | "python") || factors::python(factor).is_some()
}

/// Returns the matrix values of each name. Two factors share an axis if no name has both. A name
/// that has no factor of an axis gets the empty value.
pub fn axes(names: &[&str]) -> Vec<Row> {
    let others = |name| factors::split_python(name).1;
    let factors: Vec<Vec<&str>> = names.iter().map(|name| others(name)).collect();
    let mut companions = IndexMap::<&str, IndexSet<&str>>::new();
    for name in &factors {
        for factor in name.iter().filter(|factor| **factor != "py") {
            companions.entry(factor).or_default().extend(name);
        }
    }
    let mut groups: Vec<Vec<&str>> = Vec::new();
    for (factor, companions) in &companions {
        let is_free = |group: &&mut Vec<&str>| group.iter().all(|own| !companions.contains(own));
        match groups.iter_mut().find(is_free) {
            Some(group) => group.push(factor),
            None => groups.push(vec![factor]),
        }
    }
    let mut keyed = IndexMap::new();
    for group in groups {
        let numbered = (2..).map(|number| format!("factor{number}"));
        let mut keys = stem(&group)
            .into_iter()
            .chain(["factor".into()])
            .chain(numbered);
        keyed.extend(
            keys.find(|key| !keyed.contains_key(key))
                .map(|key| (key, group)),
        );
    }
    let row = |name: &Vec<&str>| {
        let mut row = Row::new();
        for (key, group) in &keyed {
            let own = group.iter().find(|factor| name.contains(factor));
            set(&mut row, key, own.unwrap_or(&""));
        }
        row
    };
    factors.iter().map(row).collect()
}

/// Returns a name for the axis with these factors, such as `django` for `django42` and `django52`.
fn stem(group: &[&str]) -> Option<String> {
    let stem = group[0].split(|c: char| c.is_ascii_digit()).next()?;
    let stem = stem.trim_end_matches(['_', '.']);
    let count = group.iter().filter(|other| other.starts_with(stem)).count();
    let is_usable = stem.len() > 1
        && stem.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED_KEYS.split(' ').any(|key| key == stem)
        && Cell::misspelled_key(stem).is_none();
    (is_usable && count * 2 > group.len()).then(|| stem.to_owned())
}
