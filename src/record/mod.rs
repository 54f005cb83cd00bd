//! Defines `record.json`, which says what was installed in a cell and what happened when it ran.

pub mod diagnosis;
pub mod diff;
pub mod evidence;
pub mod invocation;
mod masking;
pub mod phase;
pub mod read;
pub mod results;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::time::Instant;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::diagnosis::Diagnosis;
use self::evidence::Evidence;
use self::invocation::Invocation;
use self::phase::Phase;
use self::results::{Shard, TestCounts, TestResult};
use crate::assets::Contents;
use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::host::{self, Arch, Host, Platform};
use crate::base::image::Image;
use crate::base::{files, secret, text};
use crate::cell::checkout::revision::Revision;
use crate::deps::pylock::ResolvedPackages;
use crate::deps::resolution::{Floor, Reason, Resolution};
use crate::manifest::matrix::{CellId, Requires, Value};
use crate::plan::Plan;
use crate::python::{Implementation, Name, Target, Version};
use crate::tools::conda;
use crate::tools::system::{Installed, Manager};
use crate::tools::uv::Cutoff;

/// The version of the record format that this envgrid writes, and the newest that it reads.
pub const FORMAT: u32 = 1;
pub const FILE_NAME: &str = "record.json";
/// The name of the file that holds a copy of the last record in which the whole cell passed.
pub const LAST_GREEN: &str = "last-green.json";

/// The result of a cell or of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Passed,
    Failed,
    /// The cell could not be prepared.
    Error,
    Skipped,
    Interrupted,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The record of one run of one cell. `docs/reference/formats.md` describes every field.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// The version of envgrid that wrote the record.
    pub envgrid: String,
    pub id: CellId,
    pub outcome: Outcome,
    /// One line that explains why the cell did not pass.
    pub reason: Option<String>,
    pub allow_failure: bool,
    pub matrix: IndexMap<String, Value>,
    pub requires: Requires,
    /// Whether the cell belongs to another platform, and was run with `--here`.
    pub here: bool,
    pub started: Timestamp,
    pub seconds: f64,
    pub commit: Option<String>,
    /// Whether the checkout had uncommitted changes, if that is known.
    pub dirty: Option<bool>,
    pub host: Machine,
    /// The container image in which the cell ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<RecordedImage>,
    /// The version of each service. For an image, this is its name and its digest.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub services: BTreeMap<String, String>,
    pub interpreter: Option<Python>,
    pub snapshot: Timestamp,
    /// The versions that the tests saw, or the installed ones if no runner reported any.
    pub packages: BTreeMap<Name, String>,
    /// The `PYTHONHASHSEED` of the steps, unless the manifest sets that variable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash_seed: Option<u32>,
    #[serde(default)]
    pub system: System,
    /// The manifest's variables, with their templates unexpanded.
    pub env: IndexMap<String, serde_json::Value>,
    #[serde(default)]
    pub assets: Contents,
    pub notes: Vec<Note>,
    #[serde(default)]
    pub floors: Vec<Floor>,
    pub steps: Vec<StepRecord>,
    #[serde(default)]
    pub phases: Vec<Phase>,
    pub tests: TestCounts,
    /// The part of each suite that was run, as `I/N`.
    #[serde(default)]
    pub shard: Option<Shard>,
    /// The ways in which the run did less than the manifest declares, apart from [`Self::shard`].
    #[serde(default)]
    pub partial: Vec<String>,
    /// The options of the command that started the run.
    #[serde(default)]
    pub invocation: Option<Invocation>,
    #[serde(default)]
    pub results: Vec<TestResult>,
    pub lock: ResolvedPackages,
    #[serde(default)]
    pub builds: Builds,
}

/// The settings with which the lock's sdists were built. [`Resolution`] describes the fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Builds {
    pub build_cutoff: Cutoff,
    pub era: Option<(Cutoff, BTreeSet<Name>)>,
    pub without_compiler: BTreeSet<Name>,
}

/// The exact packages that were used for the manifest's `[system]` table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct System {
    /// The conda packages, in the order in which they were installed.
    pub conda: Vec<conda::Package>,
    /// The host's own packages, under the name of its package manager: `apt`, `brew` or `choco`.
    #[serde(flatten)]
    pub native: BTreeMap<Manager, Vec<Installed>>,
}

impl System {
    pub fn new(prefix: Option<&conda::Prefix>, native: &[Installed], platform: Platform) -> Self {
        Self {
            conda: prefix
                .map(|prefix| prefix.packages.clone())
                .unwrap_or_default(),
            native: [(Manager::for_platform(platform), native.to_vec())].into(),
        }
    }
}

/// The host on which a cell ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub platform: Platform,
    pub arch: Arch,
    pub release: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordedImage {
    pub name: Image,
    /// The digest is not known if a CI provider started the container.
    pub digest: Option<String>,
}

impl RecordedImage {
    /// Returns the image in which this process is running, if it is known to run in one.
    pub fn current(host: &Host) -> Option<Self> {
        Some(Self {
            name: host.vars.get(host::IMAGE_VARIABLE)?.parse().ok()?,
            digest: host
                .vars
                .non_empty(host::IMAGE_DIGEST_VARIABLE)
                .map(Into::into),
        })
    }
}

impl fmt::Display for RecordedImage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.digest
            .iter()
            .try_for_each(|digest| write!(f, " ({digest:.19})"))
    }
}

/// The interpreter with which a cell ran.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Python {
    pub implementation: Implementation,
    pub version: Version,
    pub abi: String,
}

impl From<&Target> for Python {
    fn from(target: &Target) -> Self {
        Self {
            implementation: target.implementation,
            version: target.version.clone(),
            abi: target.abi_tag(),
        }
    }
}

/// The result of one step of a cell.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub allow_failure: bool,
    pub seconds: f64,
    /// The path of the step's log, relative to the record's directory.
    pub log: Option<String>,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The explanation of the failure, if the step failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
    #[serde(skip)]
    pub has_timed_out: bool,
    /// Whether the step failed because of a mistake in the manifest, or in a file that it names.
    #[serde(skip)]
    pub is_bad_input: bool,
    /// The time at which the step started. In the file, it is part of [`Record::phases`].
    #[serde(skip)]
    pub started: Option<Instant>,
    /// The results of the step's tests. In the file, they are part of [`Record::results`].
    #[serde(skip)]
    pub results: Vec<TestResult>,
}

impl StepRecord {
    /// Returns the record of a step that has not run.
    pub fn new(name: &str, allow_failure: bool) -> Self {
        Self {
            name: name.to_owned(),
            outcome: Outcome::Skipped,
            reason: None,
            exit_code: None,
            allow_failure,
            seconds: 0.0,
            log: None,
            evidence: Evidence::default(),
            diagnosis: None,
            has_timed_out: false,
            is_bad_input: false,
            started: None,
            results: Vec::new(),
        }
    }

    /// Returns whether the step failed and was not allowed to.
    pub fn fails_cell(&self) -> bool {
        self.outcome == Outcome::Failed && !self.allow_failure
    }

    pub fn has_executed_tests(&self) -> bool {
        self.results.iter().any(TestResult::was_executed)
    }

    /// Returns whether a test runner reported the step's tests to envgrid.
    pub fn reports_tests(&self) -> bool {
        !self.evidence.interpreters.is_empty() || !self.results.is_empty()
    }
}

impl Record {
    /// Creates the record of a cell that has just started. Its outcome is `Interrupted`, so that
    /// the file is still correct if envgrid is killed before the cell ends.
    pub fn begin(plan: &Plan, host: &Host, revision: &Revision) -> Self {
        Self {
            format: FORMAT,
            envgrid: env!("CARGO_PKG_VERSION").to_owned(),
            id: plan.cell.id.clone(),
            outcome: Outcome::Interrupted,
            reason: None,
            allow_failure: plan.cell.allow_failure,
            matrix: plan.cell.values.clone(),
            requires: plan.cell.requires,
            here: plan.moved,
            started: host.now,
            seconds: 0.0,
            commit: revision.commit.clone(),
            dirty: revision.dirty,
            host: Machine {
                platform: host.platform,
                arch: host.arch.clone(),
                release: host::os_release(&host.vars),
            },
            image: RecordedImage::current(host),
            services: BTreeMap::new(),
            interpreter: None,
            snapshot: plan.snapshot,
            packages: BTreeMap::new(),
            hash_seed: None,
            system: System::default(),
            env: plan
                .settings
                .env
                .iter()
                .map(|(name, value)| (name.clone(), serde_json::json!(value)))
                .collect(),
            assets: Contents::new(),
            notes: Vec::new(),
            floors: Vec::new(),
            steps: Vec::new(),
            phases: Vec::new(),
            tests: TestCounts::default(),
            shard: None,
            partial: Vec::new(),
            invocation: None,
            results: Vec::new(),
            lock: ResolvedPackages::default(),
            builds: Builds::default(),
        }
    }

    /// Saves the parts of `resolution` that are needed to install the same packages again.
    pub fn set_resolution(&mut self, resolution: &Resolution) {
        let Resolution {
            lock,
            floors,
            build_cutoff,
            era,
            without_compiler,
            ..
        } = resolution.clone();
        self.lock = lock;
        self.floors = floors;
        self.builds = Builds {
            build_cutoff,
            era,
            without_compiler,
        };
    }

    /// Replaces the installed versions with those that the steps were seen to test.
    pub fn set_observed_versions(&mut self) {
        let has_runner = |step: &StepRecord| !step.evidence.runners.is_empty();
        let is_any_step_a_test = !self.steps.iter().any(has_runner);
        let tests = (self.steps.iter()).filter(|step| is_any_step_a_test || has_runner(step));
        for (name, version) in tests.flat_map(|step| &step.evidence.packages) {
            self.packages.insert(name.clone(), version.clone());
            let floor = self.floors.iter_mut().find(|floor| floor.name == *name);
            if let (Some(floor), Ok(tested)) = (floor, version.parse()) {
                floor.tested = tested;
                floor.reason = Some(Reason::Replaced);
                floor.detail = Some("a step of the last run installed it".to_owned());
            }
        }
    }

    /// Returns the versions that the tests saw, as an index would list them.
    pub fn list_tested_versions(&self) -> BTreeMap<Name, Version> {
        let parse = |(name, version): (&Name, &String)| {
            Some((
                name.clone(),
                version.parse::<Version>().ok()?.without_local(),
            ))
        };
        self.packages.iter().filter_map(parse).collect()
    }

    /// Replaces the version of the interpreter with the one that the tests ran on. A job may install a
    /// Python of its own.
    pub fn set_observed_interpreter(&mut self) {
        let used = self
            .steps
            .iter()
            .flat_map(|step| &step.evidence.interpreters);
        let versions = Vec::from_iter(used.filter_map(|used| used.version.parse::<Version>().ok()));
        if let (Some(python), Some(first)) = (&mut self.interpreter, versions.first())
            && !versions.contains(&python.version)
        {
            let to_digits = |version: &Version| text::join(version.release().iter().take(2), "");
            python.abi = (python.abi).replace(&to_digits(&python.version), &to_digits(first));
            python.version = first.clone();
        }
    }

    /// Returns the floors of `resolution`, with the versions that this run observed instead, if it
    /// had the same packages.
    pub fn apply_observed_floors(&self, resolution: Resolution) -> Vec<Floor> {
        let mut floors = resolution.floors;
        if self.lock.versions() != resolution.lock.versions() {
            return floors;
        }
        for floor in &mut floors {
            let is_replacement = |observed: &&Floor| {
                observed.name == floor.name && observed.reason == Some(Reason::Replaced)
            };
            if let Some(observed) = self.floors.iter().find(is_replacement) {
                *floor = observed.clone();
            }
        }
        floors
    }

    /// Returns a resolution that installs the same packages again.
    pub fn resolution(&self) -> Resolution {
        let Builds {
            build_cutoff,
            era,
            without_compiler,
        } = self.builds.clone();
        Resolution {
            lock: self.lock.clone(),
            build_cutoff,
            notes: Vec::new(),
            era,
            without_compiler,
            floors: (self.floors.iter())
                .filter(|floor| floor.reason != Some(Reason::Replaced))
                .cloned()
                .collect(),
            tried: true,
            runtime: BTreeSet::new(),
        }
    }

    /// Returns whether the cell should have run and did not pass. A skipped cell is not red.
    pub fn is_red(&self) -> bool {
        !matches!(self.outcome, Outcome::Passed | Outcome::Skipped)
    }

    /// Returns whether the run was meant to cover all the steps and tests that the manifest
    /// declares for the cell, and has reused no result.
    pub fn is_whole(&self) -> bool {
        self.describe_part().is_none() && self.tests.reused == 0
    }

    /// Describes how the run falls short of the whole cell, or returns `None` if it does not.
    pub fn describe_part(&self) -> Option<String> {
        let shard = self.shard.map(|shard| format!("shard {shard}"));
        let is_part = !self.partial.is_empty() || self.shard.is_some_and(|shard| shard.count > 1);
        is_part.then(|| text::join(shard.iter().chain(&self.partial), "; "))
    }

    /// Sets the outcome of a cell that did not pass, and the reason for it.
    pub fn end(&mut self, outcome: Outcome, reason: impl Into<String>) {
        self.outcome = outcome;
        self.reason = Some(reason.into());
    }

    /// Writes the record to `dir`, with its secrets masked. If the whole cell passed, it also
    /// writes a copy to [`LAST_GREEN`].
    pub fn write(&self, dir: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self).map_err(std::io::Error::from)?;
        let text = secret::mask_json_text(&json) + "\n";
        if self.outcome == Outcome::Passed && self.is_whole() {
            files::write(&dir.join(LAST_GREEN), &text)?;
        }
        Ok(files::write(&dir.join(FILE_NAME), text)?)
    }
}
