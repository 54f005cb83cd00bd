//! The `[cache]` table, which says how long cached data is used and where it is shared.

use schemars::JsonSchema;
use serde::Deserialize;

use super::template::Template;
use super::toml_tree::Located;
use crate::base::size::Size;
use crate::base::time::Period;

/// How long cached data is used, and where it is shared between machines.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
pub struct Cache {
    /// How often envgrid looks for new versions and renews CI cache keys.
    pub period: Period,
    /// A cache that several machines share: `s3://bucket/prefix`, a read-only `https://` URL, or a
    /// directory.
    pub remote: Option<Located<Template>>,
    /// Directories that the tests fill themselves, and that the CI provider's cache should keep between
    /// runs.
    pub keep: Vec<String>,
    /// The size limit for this machine's cache, such as `20GB`. The least recently used entries are
    /// removed first.
    pub max_size: Option<Size>,
}
