//! Writes values in TOML's inline form.

use crate::base::text;
use crate::manifest::matrix::Value;

/// Writes `name = [...]` on one line if it fits, and otherwise with one item on each line.
pub fn list(name: &str, items: impl Iterator<Item = String>) -> String {
    dotted_list(&key(name), items)
}

/// Does the same as [`list`] for a key that is already written as TOML.
pub fn dotted_list(key: &str, items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.collect();
    match format!("{key} = [{}]\n", items.join(", ")) {
        line if line.len() <= 100 => line,
        _ => format!("{key} = [\n  {},\n]\n", items.join(",\n  ")),
    }
}

pub fn key(name: &str) -> String {
    toml_edit::Key::new(name).to_string()
}

pub fn string(text: &str) -> String {
    toml_edit::Value::from(text).to_string()
}

/// Writes a value in TOML's inline form.
pub fn inline(value: &Value) -> String {
    match value {
        Value::Text(text) => string(text),
        Value::List(items) => format!("[{}]", text::join(items.iter().map(inline), ", ")),
        Value::Table(table) => format!(
            "{{ {} }}",
            text::join(
                table
                    .iter()
                    .map(|(name, value)| format!("{} = {}", key(name), inline(value))),
                ", "
            )
        ),
        scalar => scalar.to_string(),
    }
}
