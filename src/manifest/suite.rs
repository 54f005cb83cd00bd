//! A step's `suite` table, which says how its individual tests are retried and selected.

use std::ops::Range;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::one_or_many::OneOrMany;
use super::template::Template;
use super::toml_tree::Located;

/// Settings for the individual tests of a step. Tests are given by name or by glob, and never by
/// regular expression.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all(deserialize = "kebab-case"))]
pub struct Suite {
    /// The test runner that the step starts.
    pub runner: Runner,
    /// How many times to rerun a test that failed. A test that then passes is reported as flaky.
    #[serde(default)]
    pub retries: usize,
    /// If this many tests fail, or more, no test is retried.
    #[serde(default = "default_retry_limit")]
    pub retry_limit: usize,
    /// The share of a test's retries that must pass, from 0 to 1. If this is set, all the retries
    /// run, even after one has passed.
    pub min_pass_rate: Option<Located<f64>>,
    /// Tests that run one at a time, after all the others.
    #[serde(default)]
    pub serial: Vec<String>,
    /// Tests to leave out.
    #[serde(default)]
    pub disabled: Vec<String>,
    /// One or more files that list further tests to leave out, one on each line.
    pub disabled_from: Option<Located<OneOrMany<Template>>>,
    /// A file that lists the only tests to run. If the list is empty, all tests run.
    pub only_from: Option<Located<Template>>,
    /// The capabilities that tests need. Each key is a pytest marker or a ctest label, and its
    /// value is the capability that those tests need.
    #[serde(default)]
    pub needs: IndexMap<String, String>,
    /// What happens to a test that needs a capability that the host does not have.
    #[serde(default)]
    pub unmet: MissingCapability,
    /// A list of capabilities. If the host has one of them, the tests that do not need it are left
    /// out.
    #[serde(default)]
    pub only_needing: Vec<String>,
    /// Tests that are allowed to be missing or disabled, even though the `--baseline` record has
    /// them.
    #[serde(default)]
    pub removed: Vec<String>,
}

fn default_retry_limit() -> usize {
    10
}

/// A test runner that envgrid supports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Runner {
    Pytest,
    Ctest,
}

/// What happens to a test that needs a capability that the host does not have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MissingCapability {
    #[default]
    Skip,
    Deselect,
    Fail,
}

impl Suite {
    /// Returns whether the suite names tests, or leaves some out.
    pub fn filters_tests(&self) -> bool {
        self.capabilities().next().is_some()
            || self.only_from.is_some()
            || self.disabled_from.is_some()
            || !self.disabled.is_empty()
            || !self.serial.is_empty()
    }

    /// Returns the capabilities that the suite refers to, which may include duplicates.
    pub fn capabilities(&self) -> impl Iterator<Item = &String> {
        self.needs.values().chain(&self.only_needing)
    }

    /// Returns the suite's templates, with their positions in the manifest.
    pub fn templates(&self) -> impl Iterator<Item = (&Template, &Range<usize>)> {
        let disabled_from = self
            .disabled_from
            .iter()
            .flat_map(|files| files.as_slice().iter().map(|file| (file, &files.range)));
        let only_from = self.only_from.iter().map(|file| (&**file, &file.range));
        disabled_from.chain(only_from)
    }
}
