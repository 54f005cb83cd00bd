//! The command line that shaped a run, and the commands that repeat the run.

use serde::{Deserialize, Serialize, Serializer};

use super::Record;
use super::results::Shard;
use crate::base::command_line::{CommandLine, Location};
use crate::base::image::Image;
use crate::base::{secret, time};
use crate::manifest::matrix::CellId;

/// The options of `run` or `replay` that had an effect on one cell. Paths are kept as the user
/// wrote them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    #[serde(flatten)]
    pub location: Location,
    /// Whether `--as-of` chose the record's snapshot.
    pub as_of: bool,
    pub locked: bool,
    pub offline: bool,
    pub refresh: bool,
    pub steps: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tests_only: bool,
    pub shard: Option<Shard>,
    pub baseline: Vec<String>,
    pub only_from: Option<String>,
    /// Whether `run` got `--last-failed`, or `replay` got `--failed`.
    pub last_failed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<Reuse>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub explain: bool,
    pub with: Vec<String>,
    pub without: Vec<String>,
    #[serde(serialize_with = "serialize_masked")]
    pub args: Vec<String>,
    pub replay: Option<ReplayInvocation>,
    /// The image that `--container` chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Image>,
}

/// How a run uses the earlier results of tests.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reuse {
    /// Only the tests that a change can affect run.
    Affected,
    /// All tests run, and their results are compared with those that would have been reused.
    Audit,
}

/// The arguments of `replay`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplayInvocation {
    pub record: String,
    /// The id of the recorded cell, which the manifest may no longer have.
    pub id: String,
    pub here: bool,
    pub trust: bool,
}

fn serialize_masked<S: Serializer>(words: &[String], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(words.iter().map(|word| secret::mask(word)))
}

impl Invocation {
    /// Returns whether both runs asked for the same steps and tests.
    pub fn selects_same_as(&self, other: &Self) -> bool {
        self.steps == other.steps
            && self.tests_only == other.tests_only
            && self.args == other.args
            && self.only_from == other.only_from
            && self.last_failed == other.last_failed
            && self.with == other.with
            && self.without == other.without
    }
}

impl Record {
    /// Returns the run's options. An older record has only its shard.
    pub fn invocation(&self) -> Invocation {
        self.invocation.clone().unwrap_or_else(|| Invocation {
            shard: self.shard,
            ..Invocation::default()
        })
    }

    /// Returns the command that repeats this run, at the same snapshot.
    pub fn reproduce_command(&self) -> CommandLine {
        self.command(&Invocation {
            as_of: true,
            reuse: None,
            explain: false,
            ..self.invocation()
        })
    }

    /// Returns the command that does this run inside its container.
    pub fn command_in_container(&self) -> CommandLine {
        self.command(&Invocation {
            container: None,
            ..self.invocation()
        })
    }

    /// Returns the command that runs only the tests that have just failed in this run.
    pub fn rerun_failures_command(&self) -> CommandLine {
        // The failed tests already belong to one shard, so they must not be split again.
        self.command(&Invocation {
            shard: None,
            last_failed: true,
            reuse: None,
            explain: false,
            ..self.invocation()
        })
    }

    /// Returns the command that searches for the upgrade that broke this run. `good` and `own` are
    /// the paths of a passing record and of this one.
    pub fn bisect_command(&self, good: &str, own: &str) -> CommandLine {
        self.bisect(CommandLine::new("bisect"), good, own)
    }

    /// Returns the same command as [`Self::bisect_command`], with another cell as the good end.
    pub fn bisect_against_cell(&self, good: &CellId) -> CommandLine {
        self.bisect(
            CommandLine::new("bisect").word(&self.id),
            good.as_str(),
            self.id.as_str(),
        )
    }

    /// Returns the command that finds and writes the true floors of this minimal cell.
    pub fn find_floors_command(&self) -> CommandLine {
        let invocation = self.invocation();
        CommandLine::new("floors")
            .at(&invocation.location)
            .word(&self.id)
            .flag("--find", true)
            .flag("--write", true)
            .option(
                "--as-of",
                invocation.as_of.then(|| time::show(self.snapshot)),
            )
            .flag("--here", self.here)
    }

    fn bisect(&self, command: CommandLine, good: &str, own: &str) -> CommandLine {
        let invocation = Invocation {
            refresh: false,
            ..self.invocation()
        };
        // A lock's versions are not those of the snapshot, which is the default for `--bad`.
        let command = command
            .option("--good", [good])
            .option("--bad", invocation.locked.then_some(own));
        self.with_cell_options(command, &invocation)
    }

    fn command(&self, invocation: &Invocation) -> CommandLine {
        let command = self.command_on_host(invocation);
        match &invocation.container {
            Some(image) => command.word(format!("--container={image}")),
            None => command,
        }
    }

    fn command_on_host(&self, invocation: &Invocation) -> CommandLine {
        if let Some(replay) = &invocation.replay {
            return CommandLine::new("replay")
                .at(&invocation.location)
                .word(&replay.record)
                .word(&replay.id)
                .flag("--here", replay.here)
                .flag("--failed", invocation.last_failed)
                .flag("--trust", replay.trust)
                .flag("--offline", invocation.offline)
                .flag("--refresh", invocation.refresh);
        }
        self.with_cell_options(CommandLine::new("run").word(&self.id), invocation)
            .option("--shard", invocation.shard)
            .option("--baseline", &invocation.baseline)
            .option("--only-from", &invocation.only_from)
            .flag("--last-failed", invocation.last_failed)
            .flag("--affected", invocation.reuse == Some(Reuse::Affected))
            .flag("--audit", invocation.reuse == Some(Reuse::Audit))
            .flag("--explain", invocation.explain)
    }

    /// Adds the options that `run` and `bisect` have in common.
    fn with_cell_options(&self, command: CommandLine, invocation: &Invocation) -> CommandLine {
        command
            .at(&invocation.location)
            .option(
                "--as-of",
                invocation.as_of.then(|| time::show(self.snapshot)),
            )
            .flag("--here", self.here)
            .flag("--locked", invocation.locked)
            .flag("--offline", invocation.offline)
            .flag("--refresh", invocation.refresh)
            .option("--step", &invocation.steps)
            .flag("--tests-only", invocation.tests_only)
            .option("--with", &invocation.with)
            .option("--without", &invocation.without)
            .args(&invocation.args)
    }
}
