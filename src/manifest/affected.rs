//! The `[affected]` table, which applies to `run --affected`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::toml_tree::Located;

/// How `run --affected` selects tests.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Affected {
    /// Globs of files that no native code reads, such as `docs`. A change to one of them affects only
    /// the tests that were seen to read it.
    pub ignore: Vec<Located<String>>,
}
