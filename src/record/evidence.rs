//! What a test runner reported about itself: where it ran, and which tests it had to divide.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::python::Name;

/// The facts that show what one step really tested.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The test runners that the step started to run tests: `pytest`, `unittest` or both.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub runners: BTreeSet<String>,
    /// The versions that the step had and envgrid did not install.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<Name, String>,
    /// The interpreters of the test runners.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub interpreters: BTreeSet<UsedInterpreter>,
    /// The places from which each top-level module of the project was imported.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub imports: BTreeMap<String, BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// Whether the step did not start, and all this comes from an earlier run.
    #[serde(rename = "reused", skip_serializing_if = "std::ops::Not::not")]
    pub is_reused: bool,
    /// Why the step ran only some of its tests. In the file, this is part of the record's
    /// `partial`.
    #[serde(skip)]
    pub partial: Vec<String>,
    /// Whether the test runner reached the end of its run.
    #[serde(skip)]
    pub has_finished: bool,
}

/// An interpreter in which a test runner ran.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UsedInterpreter {
    pub executable: String,
    pub version: String,
}

/// How one shard divided a suite. The shards have run the whole suite if they all collected the
/// same tests, and the tests that they took add up to those.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Split {
    pub collected: Checksum,
    pub taken: Checksum,
}

/// A summary of a set of test names. The summaries of a set's parts add up to the set's own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub count: u64,
    /// The sum of the names' hashes. It has 52 bits, which every JSON reader can hold exactly.
    sum: u64,
}

impl Checksum {
    pub fn of<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let one = |name: &str| Self {
            count: 1,
            sum: Sha256::digest(name)
                .iter()
                .take(8)
                .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
        };
        Self::total(names.into_iter().map(one))
    }

    pub fn total(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |total, part| Self {
            count: total.count.saturating_add(part.count),
            sum: total.sum.wrapping_add(part.sum) % (1 << 52),
        })
    }
}
