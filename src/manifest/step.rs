//! The `[[step]]` tables, which define the commands that a cell runs.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::env::Env;
use super::matrix::Selector;
use super::one_or_many::OneOrMany;
use super::suite::Suite;
use super::template::Template;
use super::toml_tree::Located;
use crate::base::text;
use crate::base::time::TimeLimit;
use crate::job::purpose::{self, Purpose};

/// A command that runs in a cell.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Step {
    /// The name of the step, which must be unique.
    pub name: Located<String>,
    /// The command to run. A string is a script for the shell. A list is a program and its
    /// arguments, and runs without a shell.
    pub run: Located<OneOrMany<Template>>,
    /// The shell or other program that runs the script, or a command in which `{0}` stands for the
    /// script's file. Default: bash with `-eo pipefail`.
    pub shell: Option<Located<String>>,
    /// The directory to run the step in, relative to the manifest.
    pub cwd: Option<Located<Template>>,
    /// Environment variables that apply only to this step.
    #[serde(default)]
    pub env: Env,
    /// The time limit for the step, such as `40m`.
    pub timeout: Option<TimeLimit>,
    /// Whether the step may fail without failing the cell. The failure is still reported.
    #[serde(default)]
    pub allow_failure: bool,
    /// The value of `{{ args }}` if the command line has no arguments after `--`.
    #[serde(default)]
    pub default_args: Vec<Located<Template>>,
    /// Whether an argument after `--` that names a file or directory is rewritten, so that it still
    /// names the same one in the step's `cwd`.
    #[serde(default)]
    pub args_are_paths: bool,
    /// When the step runs: if the earlier steps passed (`success`), if one of them failed
    /// (`failure`), or in both cases (`always`).
    #[serde(default)]
    pub on: On,
    /// Makes the step a suite, so that envgrid can retry, select and report its individual tests.
    pub suite: Option<Suite>,
    /// Files that the step must not change.
    pub unchanged: Option<Unchanged>,
    /// Globs for the files that CI keeps as artifacts. They are looked for in the working directory
    /// and in the cell's build directory.
    #[serde(default)]
    pub artifacts: Vec<Located<String>>,
    /// Run the step only in the cells that match this selector.
    pub when: Option<Located<Selector>>,
    /// Do not run the step in the cells that match this selector.
    pub unless: Option<Located<Selector>>,
}

impl Step {
    pub fn classify(&self) -> Purpose {
        match self.suite {
            Some(_) => Purpose::Test,
            None => purpose::classify_step(&self.name, &text::join(self.run.as_slice(), " ")),
        }
    }
}

/// The outcome of the earlier steps after which a step runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum On {
    #[default]
    Success,
    Failure,
    Always,
}

/// The files that a step must not change.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all(deserialize = "kebab-case"))]
pub struct Unchanged {
    /// Globs for the files to watch. Default: all files that git does not ignore.
    pub paths: Option<Vec<Located<String>>>,
    /// Globs for the files that are not watched.
    pub exclude: Vec<Located<String>>,
    /// Globs for the files whose content may change, but which must not be added or removed. `true`
    /// applies this to all watched files.
    pub existence_only: AllOrGlobs,
}

/// A list of globs, or `true` for all files.
#[derive(Debug, Clone, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum AllOrGlobs {
    All(bool),
    Some(Vec<Located<String>>),
}

impl Default for AllOrGlobs {
    fn default() -> Self {
        Self::All(false)
    }
}

impl AllOrGlobs {
    pub fn is_all(&self) -> bool {
        matches!(self, Self::All(true))
    }

    pub fn globs(&self) -> &[Located<String>] {
        match self {
            Self::All(_) => &[],
            Self::Some(globs) => globs,
        }
    }
}

impl<'de> Deserialize<'de> for AllOrGlobs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AllOrGlobsVisitor;

        impl<'de> Visitor<'de> for AllOrGlobsVisitor {
            type Value = AllOrGlobs;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a list of globs, or true")
            }

            fn visit_bool<E: de::Error>(self, all: bool) -> Result<AllOrGlobs, E> {
                Ok(AllOrGlobs::All(all))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<AllOrGlobs, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(AllOrGlobs::Some)
            }
        }

        deserializer.deserialize_any(AllOrGlobsVisitor)
    }
}
