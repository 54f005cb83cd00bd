//! The `[asset.NAME]` tables, which describe files that steps need, such as datasets.

use std::num::NonZeroU64;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::matrix::Selector;
use super::one_or_many::OneOrMany;
use super::template::Template;
use super::toml_tree::Located;
use crate::base::digest::Digest;
use crate::base::time::TimeLimit;

/// A file or archive that steps need, but that is not in the repository.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Asset {
    /// The source of the asset: an `http://`, `https://`, `hf://` or `s3://` URL, or a path. A list
    /// gives mirrors, which are tried in order.
    pub url: Located<OneOrMany<Template>>,
    /// The SHA-256 digest of the download. Without a checksum, the source is checked again in each
    /// period.
    pub sha256: Option<Located<Digest>>,
    /// The MD5 digest of the download, for a source that publishes no SHA-256 digest.
    pub md5: Option<Located<String>>,
    /// The size of the download, in bytes.
    pub size: Option<u64>,
    /// Whether to unpack the download. Default: decided from its name and content.
    pub unpack: Option<bool>,
    /// The number of leading directories to remove from each path in the archive.
    #[serde(default)]
    pub strip: usize,
    /// Globs for the members of the archive to unpack. Default: all members.
    #[serde(default)]
    pub members: Vec<String>,
    /// The files that the asset must contain. Each key is a path or a glob, and its value is a
    /// table of checks for those files.
    #[serde(default)]
    pub expect: IndexMap<String, Expected>,
    /// A directory of the project that the asset's files are also merged into.
    pub into: Option<Located<Template>>,
    /// HTTP headers for the request. They are not sent after a redirect to another host.
    #[serde(default)]
    pub headers: IndexMap<String, Located<Template>>,
    /// How long a download without a checksum is used before the source is checked again. Default:
    /// `cache.period`.
    pub max_age: Option<TimeLimit>,
    /// Fetch the asset only for the cells that match this selector.
    pub when: Option<Located<Selector>>,
    /// Do not fetch the asset for the cells that match this selector.
    pub unless: Option<Located<Selector>>,
}

/// The checks that a file of an asset must pass.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all(deserialize = "kebab-case"))]
pub struct Expected {
    /// The size of the file, in bytes.
    pub size: Option<u64>,
    /// A number of bytes that the file's size must be a multiple of, such as the size of one
    /// record.
    pub multiple_of: Option<NonZeroU64>,
    /// The SHA-256 digest of the file.
    pub sha256: Option<Digest>,
}
