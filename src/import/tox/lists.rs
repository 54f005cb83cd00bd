//! Reads the settings that list environments, such as `env_list` and `labels`.

use indexmap::{IndexMap, IndexSet};

use super::config::{CORE, Written};
use super::env::{Env, Stage, Value};
use super::{factors, products};
use crate::base::diagnostic::{Error, Result};
use crate::base::text;

/// Returns the environments that tox runs by default. Without an env list, that is `py`.
pub fn env_list(core: &mut Env<'_>) -> Result<IndexSet<String>> {
    let mut names = IndexSet::new();
    if let Some(entry) = core.config.get(CORE, "envlist") {
        names
            .extend(name_list(core, &entry.value).map_err(|e| e.context("cannot read `envlist`"))?);
    }
    if names.is_empty() {
        names.insert("py".to_owned());
    }
    Ok(names)
}

/// Returns the names that a list generates.
pub fn name_list(env: &mut Env<'_>, list: &Written) -> Result<Vec<String>> {
    env.stage = Stage::Reading;
    let names = match list {
        Written::Ini(text) => {
            let text = env.substitute_in_names(&env.applicable(text), 0)?;
            factors::expand(&text).map_err(Error::usage)?
        }
        Written::Toml(toml::Value::Array(entries)) => {
            let mut names = Vec::new();
            for entry in entries {
                if entry.get("replace").is_some() {
                    names.extend(
                        env.replace(entry, 0)?
                            .lines()
                            .iter()
                            .map(ToString::to_string),
                    );
                } else {
                    names.extend(products::from_toml(entry).map_err(Error::usage)?);
                }
            }
            names
        }
        Written::Toml(other) => {
            let lines = Value::lines(&env.replace(other, 0)?);
            factors::expand(&text::join(lines, "\n")).map_err(Error::usage)?
        }
    };
    Ok(names)
}

/// Returns the environments of each label in tox's own section.
pub fn labels(core: &mut Env<'_>) -> Result<IndexMap<String, Vec<String>>> {
    let lists: Vec<(String, Written)> = match core.entry("labels").map(|entry| &entry.value) {
        Some(Written::Ini(text)) => {
            let text = core.applicable(text);
            let lines = text.lines().filter_map(|line| line.split_once('='));
            (lines.map(|(label, list)| (label.trim().into(), Written::Ini(list.into())))).collect()
        }
        Some(Written::Toml(toml::Value::Table(table))) => {
            let lists = table.clone().into_iter();
            lists
                .map(|(label, list)| (label, Written::Toml(list)))
                .collect()
        }
        _ => Vec::new(),
    };
    let lists = lists.into_iter();
    lists
        .map(|(label, list)| Ok((label, name_list(core, &list)?)))
        .collect()
}
