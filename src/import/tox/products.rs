//! Expands the ranges and products with which tox's TOML generates the names of environments.

use toml::Value;

use super::factors::{self, NameListError};
use crate::manifest::matrix::expand::MAX_CELLS;

/// Returns the names that an entry of `env_list` gives in TOML: a name, a range or a product.
pub fn from_toml(entry: &Value) -> Result<Vec<String>, NameListError> {
    let Some(groups) = entry.get("product").and_then(Value::as_array) else {
        return group(entry);
    };
    let excluded = entry.get("exclude").map(group).transpose()?;
    let mut names = product(groups)?;
    names.retain(|name| !excluded.as_ref().is_some_and(|list| list.contains(name)));
    Ok(names)
}

/// Returns the names that a table of `env_base` gives, from its `factors`.
pub fn from_template(name: &str, groups: &Value) -> Result<Vec<String>, NameListError> {
    let endings = match groups.as_array() {
        Some(groups) if !groups.iter().all(Value::is_str) => product(groups)?,
        _ => group(groups)?,
    };
    Ok(endings.iter().map(|end| format!("{name}-{end}")).collect())
}

fn product(groups: &[Value]) -> Result<Vec<String>, NameListError> {
    let mut names = vec![String::new()];
    for choices in groups.iter().map(group) {
        let choices = choices?;
        if names.len().saturating_mul(choices.len()) > MAX_CELLS {
            return Err(NameListError::TooManyNames);
        }
        let join = |name: &str, choice| format!("{name}-{choice}").trim_matches('-').to_owned();
        names = (names.iter())
            .flat_map(|name| choices.iter().map(move |choice| join(name, choice)))
            .collect();
    }
    Ok(names)
}

/// Returns the factors of a list, of a range, or of a table that puts a label on one of those.
fn group(value: &Value) -> Result<Vec<String>, NameListError> {
    let end = |key| usize::try_from(value.get(key)?.as_integer()?).ok();
    let prefix = value.get("prefix").and_then(Value::as_str);
    if let Some((prefix, ends)) = prefix.zip(factors::range(end("start"), end("stop"))) {
        let numbers = factors::numbers(ends)?.into_iter();
        return Ok(numbers.map(|number| format!("{prefix}{number}")).collect());
    }
    let nested: Result<Vec<_>, _> = match value {
        Value::String(name) => return Ok(vec![name.clone()]),
        Value::Array(items) => items.iter().map(group).collect(),
        Value::Table(table) => match table.get("values") {
            Some(values) => return group(values),
            None => table.values().map(group).collect(),
        },
        other => return Ok(vec![other.to_string()]),
    };
    Ok(nested?.concat())
}
