//! The result of resolving a cell, in the form that is stored in the cache and in locks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pylock::ResolvedPackages;
use crate::base::event::Note;
use crate::python::{Name, Version};

/// The upload time after which files on an index are ignored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cutoff {
    /// The cutoff for all packages that are not in `except`. `None` means that there is no cutoff.
    pub date: Option<Timestamp>,
    /// The packages that have their own cutoff. `None` means that the package has no cutoff.
    pub except: BTreeMap<Name, Option<Timestamp>>,
}

impl Cutoff {
    pub fn at(date: Timestamp) -> Self {
        Self {
            date: Some(date),
            except: BTreeMap::new(),
        }
    }

    /// Exempts packages from the cutoff, and returns those that were not exempt already.
    pub fn exempt(&mut self, names: impl IntoIterator<Item = Name>) -> Vec<Name> {
        let is_new = |name: &Name| {
            self.date.is_some() && self.except.insert(name.clone(), None) != Some(None)
        };
        names.into_iter().filter(is_new).collect()
    }
}

/// A cell's exact packages, with everything that is needed to install them and to explain them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resolution {
    pub lock: ResolvedPackages,
    /// The cutoff for the tools that build the sdists in `lock`.
    pub build_cutoff: Cutoff,
    pub notes: Vec<Note>,
    /// The cutoff for the tools that build the runtime sdists, and the names of those sdists. Only
    /// a minimal cell has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub era: Option<(Cutoff, BTreeSet<Name>)>,
    /// The sdists that may be used only if they build as pure Python.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub without_compiler: BTreeSet<Name>,
    /// The declared and tested version of each direct runtime requirement of a minimal cell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub floors: Vec<Floor>,
    /// Whether a minimal cell's packages have been installed and imported.
    pub tried: bool,
    /// The packages that the runtime requirements of a minimal cell lead to. This is not stored, so
    /// only the run that made the resolution knows it.
    #[serde(skip)]
    pub runtime: BTreeSet<Name>,
}

/// The floor that a direct runtime requirement declares, and the version that a minimal cell tests.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub name: Name,
    pub declared: Option<Version>,
    pub tested: Version,
    /// The reason why `tested` differs from `declared`, if it does.
    pub reason: Option<Reason>,
    /// An explanation of `reason` for the user.
    pub detail: Option<String>,
    /// Whether only the tools need the higher version. This is not stored, so only the run that
    /// made the resolution knows it.
    #[serde(skip)]
    pub is_raised_for_tools: bool,
}

/// The reason why a package is not tested at its declared floor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// The floor itself is not a release that the requirement allows, so the next release is
    /// tested.
    NoRelease,
    /// The floor's release was yanked.
    Yanked,
    /// The floor's release does not support the cell's Python.
    Python,
    /// The floor's release has no wheel for the cell, and its sdist cannot be used instead.
    NoWheel,
    /// Another package needs a higher version.
    Conflict,
    /// The floor's release does not build.
    Build,
    /// The floor's release cannot be imported.
    Import,
    /// `deps.pin` or a constraint decides the version.
    Forced,
    /// The requirement has no lower bound.
    NoFloor,
    /// The package comes from a local project, a repository or a URL, and not from an index.
    Source,
    /// The requirement is a tool, in a cell that has no runtime floor to lower.
    Tool,
    /// A step was observed to replace the version that envgrid installed.
    Replaced,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl Floor {
    /// Returns whether the floor counts as untested, which makes `--strict` fail.
    pub fn is_untested(&self) -> bool {
        !matches!(self.reason, None | Some(Reason::NoRelease | Reason::Forced))
    }

    /// Returns the note that a run prints if the floor was raised.
    pub fn note(&self) -> Option<Note> {
        let (declared, reason) = (self.declared.as_ref()?, self.reason?);
        let detail = self
            .detail
            .as_ref()
            .map(|detail| format!(": {detail}"))
            .unwrap_or_default();
        let message = format!(
            "{} is tested at {}, not at its floor {declared} ({reason}{detail})",
            self.name, self.tested
        );
        Some(Note::new("raised-floor", message))
    }
}
