//! Reads the TOML files in which uv, Poetry and PDM keep their settings.

use std::path::Path;

use crate::base::text;

/// Reads a file of settings. One that is missing or invalid is empty, and its own tool reports it.
pub fn read_settings(path: &Path) -> toml::Table {
    let file = text::read(path, "").ok();
    file.and_then(|file| file.text.parse().ok())
        .unwrap_or_default()
}

pub fn lookup<'a>(table: &'a toml::Table, keys: &[&str]) -> Option<&'a toml::Value> {
    let (first, rest) = keys.split_first()?;
    rest.iter()
        .try_fold(table.get(*first)?, |value, key| value.get(key))
}
