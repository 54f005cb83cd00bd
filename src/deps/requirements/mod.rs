//! The requirements, local projects and pip options that a cell's `deps` table leads to.

mod extras;
mod reader;
mod tool_settings;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::extras::is_tool_extra;
pub use self::reader::{DepsEntries, read};
pub use self::tool_settings::{ToolSettings, with_absolute_url};
use super::index_access::Declarations;
use super::pyproject::ProjectMetadata;
use crate::base::diagnostic::{Source, Span};
use crate::base::event::Note;
use crate::base::variables::Variables;
use crate::python::{Marker, Name, Requirement, Specifier, Target};

/// The list that a requirement belongs to: `deps.runtime` or `deps.tools`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Runtime,
    Tools,
}

/// A direct requirement or a constraint, with the place where it was written.
#[derive(Debug, Clone)]
pub struct DeclaredRequirement {
    pub requirement: Requirement,
    /// The requirement as the user wrote it, before `${VAR}` was expanded. A pin always has this.
    /// Any other requirement has it only if the expansion changed its line.
    pub unexpanded: Option<String>,
    pub editable: bool,
    pub constraint: bool,
    pub role: Role,
    /// Whether it is a runtime requirement only because a tool includes an extra of the project.
    pub is_promoted: bool,
    /// Whether it names a local project. Those are installed separately from the other packages.
    pub local: bool,
    pub conditions: Conditions,
    /// The values of its `--hash` options, as `algorithm:digest`.
    pub hashes: Vec<String>,
    pub origin: Span,
}

/// The markers that must all be true for a requirement to apply. These are its own marker and the
/// markers of the requirements that led to it. Each is paired with the extra that it is evaluated
/// for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conditions(pub Vec<(Marker, Option<Name>)>);

impl Conditions {
    /// Returns these conditions with `marker` added, if there is one.
    pub fn and(&self, marker: Option<&Marker>, extra: Option<&Name>) -> Self {
        let added = marker.map(|marker| (marker.clone(), extra.cloned()));
        Self(self.0.iter().cloned().chain(added).collect())
    }

    /// Returns the conditions under which both these and `other` are met.
    pub fn with(&self, other: &Self) -> Self {
        Self([self.0.as_slice(), &other.0].concat())
    }

    pub fn are_met(&self, target: &Target) -> bool {
        self.0
            .iter()
            .all(|(marker, extra)| marker.evaluate(&target.markers, extra.as_ref()))
    }
}

/// The location of a local project.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProjectLocation {
    Directory(PathBuf),
    /// A glob that matches a prebuilt wheel. It is relative to the manifest.
    Wheel(String),
}

/// One of the user's own projects. Its dependencies count as direct requirements.
#[derive(Debug, Clone)]
pub struct LocalProject {
    pub location: ProjectLocation,
    pub editable: bool,
    /// The project's metadata. This is `None` while it still has to be read from the build backend
    /// or from the wheel.
    pub metadata: Option<Arc<ProjectMetadata>>,
    pub requires_python: Option<Specifier>,
    pub conditions: Conditions,
    pub origin: Span,
}

/// The pip options that were found in requirements files.
#[derive(Debug, Clone, Default, Serialize)]
pub struct PipOptions {
    pub index_url: Option<String>,
    pub extra_index_urls: Vec<String>,
    pub find_links: Vec<String>,
    pub no_index: bool,
    pub trusted_hosts: Vec<String>,
    pub pre: bool,
    pub no_binary: Vec<String>,
    pub only_binary: Vec<String>,
    /// The `--config-settings` options, each as `package:key=value`.
    pub config_settings: Vec<String>,
}

/// Information that planning cannot get from the user's files. It is fetched when the cell is
/// prepared.
#[derive(Debug, Clone)]
pub enum MissingInput {
    /// The metadata of a prebuilt wheel, or of a project whose metadata is dynamic.
    Metadata(ProjectLocation),
    /// The requirements file at this URL.
    Remote(String),
}

/// The information that has been fetched so far for each [`MissingInput`].
#[derive(Debug, Default)]
pub struct FetchedInputs {
    pub metadata: BTreeMap<ProjectLocation, Arc<ProjectMetadata>>,
    /// The downloaded requirements files, by URL.
    pub remote: BTreeMap<String, Arc<Source>>,
}

/// Everything that a cell's `deps` table leads to, after following files, groups and projects.
#[derive(Debug, Clone, Default)]
pub struct DependencyInputs {
    /// The direct requirements and the constraints, for all platforms.
    pub requirements: Vec<DeclaredRequirement>,
    /// The direct requirements to which a source gave a location, as they were declared.
    pub replaced_by_sources: Vec<DeclaredRequirement>,
    /// The project's feature extras that have a floor and that `deps.tools` names, with that entry.
    pub extras_in_tools: Vec<(Name, Span)>,
    /// The entries of `deps.pin`.
    pub pins: Vec<DeclaredRequirement>,
    pub local_projects: Vec<LocalProject>,
    /// The local projects whose dependencies are installed, but which are not installed themselves.
    pub applications: Vec<LocalProject>,
    pub tool: ToolSettings,
    /// The direct requirements that `deps.prune` removed.
    pub pruned: BTreeSet<Name>,
    pub options: PipOptions,
    /// The line of each index and `--find-links` location in `options`.
    pub declarations: Declarations,
    /// The environment variables that were expanded in the requirements.
    pub variables: Variables,
    /// Every file that was read, except the manifest.
    pub files: Vec<Arc<Source>>,
    /// The information that still has to be fetched, with the line that needs it.
    pub missing: Vec<(MissingInput, Span)>,
    pub notes: Vec<Note>,
}

impl DependencyInputs {
    /// Returns the requirements and constraints that apply to `target`, without the local projects.
    pub fn active<'a>(
        &'a self,
        target: &'a Target,
    ) -> impl Iterator<Item = &'a DeclaredRequirement> {
        // A package can be a local project on some targets, and come from an index on the others.
        let is_project = move |declared: &DeclaredRequirement| {
            self.local_projects.iter().any(|local| {
                local
                    .metadata
                    .as_ref()
                    .is_some_and(|metadata| Some(&metadata.name) == declared.name())
                    && local.conditions.are_met(target)
            })
        };
        self.requirements.iter().filter(move |declared| {
            !declared.local && declared.conditions.are_met(target) && !is_project(declared)
        })
    }

    /// Returns the local projects to install on `target`. If a project is named twice, the first
    /// entry is used.
    pub fn projects(&self, target: &Target) -> Vec<&LocalProject> {
        let mut seen = BTreeSet::new();
        let active = self
            .local_projects
            .iter()
            .filter(|local| local.conditions.are_met(target));
        active
            .filter(|local| {
                local
                    .metadata
                    .as_ref()
                    .is_none_or(|metadata| seen.insert(&metadata.name))
            })
            .collect()
    }
}

impl DeclaredRequirement {
    pub fn name(&self) -> Option<&Name> {
        self.requirement.name.as_ref()
    }
}
