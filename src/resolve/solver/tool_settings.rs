//! Applies the settings of the project's own tool to a resolution.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Solver;
use super::problem::Problem;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::{paths, secret};
use crate::deps::pylock::ResolvedPackages;
use crate::deps::pyproject::uv::{Parent, Scoped};
use crate::deps::requirements::DeclaredRequirement;
use crate::python::{Name, Requirement, Version};
use crate::tools::uv::{BuildSettings, Cutoff};

impl<'a> Solver<'a> {
    fn applicable(
        &self,
        lines: &'a [DeclaredRequirement],
    ) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        let (target, local) = (&self.cell.target, self.local_project_names());
        lines.iter().filter(move |line| {
            line.conditions.are_met(target) && line.name().is_some_and(|name| !local.contains(name))
        })
    }

    /// Returns the project's overrides that apply to the cell.
    pub(super) fn overrides(&self) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        self.applicable(&self.cell.inputs.tool.overrides)
    }

    /// Returns the locations that packages have if something needs them indirectly.
    pub(super) fn locations(&self) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        self.applicable(&self.cell.inputs.tool.locations)
    }

    /// Returns the packages that uv must leave out, apart from those in `deps.prune`.
    pub(super) fn never_resolved(&self) -> BTreeSet<Name> {
        let (inputs, target) = (&self.cell.inputs, &self.cell.target);
        let applications = inputs
            .applications
            .iter()
            .filter(|local| local.conditions.are_met(target));
        let applications =
            applications.filter_map(|local| Some(local.metadata.as_ref()?.name.clone()));
        // An application may share its name with a package that it needs, unless it is in a workspace.
        let members = applications.filter(|name| inputs.tool.members.contains(name));
        members
            .chain(self.local_project_names())
            .chain(inputs.tool.excluded_on(target))
            .collect()
    }

    /// Returns whether `exclude-newer` and the unions of ranges allow a release.
    pub fn project_allows(
        &self,
        name: &Name,
        version: &Version,
        uploaded: Option<Timestamp>,
    ) -> bool {
        let tool = &self.cell.inputs.tool;
        let limit = tool.exclude_newer.limit(name, self.cell.context.host.now);
        let mut unions = tool.unions.iter().filter(|(package, _, conditions)| {
            package == name && conditions.are_met(&self.cell.target)
        });
        uploaded
            .zip(limit)
            .is_none_or(|(uploaded, limit)| uploaded <= limit)
            && unions.all(|(_, ranges, _)| ranges.iter().any(|range| range.contains(version)))
    }

    /// Forbids each version in `lock` that lies between the ranges of a union, because uv was given
    /// only one range that covers them all. Returns whether there was one.
    pub(super) fn exclude_gaps(&self, problem: &mut Problem, lock: &ResolvedPackages) -> bool {
        let is_forced = |name: &Name| {
            problem
                .packages
                .overrides
                .iter()
                .any(|line| line.name.as_ref() == Some(name))
        };
        let versions = lock.versions();
        let in_gaps = versions.iter().filter(|(name, version)| {
            !is_forced(name) && !self.project_allows(name, version, None)
        });
        let lines = in_gaps.map(|(name, version)| format!("{name}!={version}"));
        let new: Vec<String> = lines
            .filter(|line| !problem.packages.constraints.contains(line))
            .collect();
        problem.packages.constraints.extend_from_slice(&new);
        !new.is_empty()
    }

    /// Records that uv has come across `names`. Returns whether that changes what uv is given.
    pub(super) fn note_seen(
        &self,
        problem: &mut Problem,
        names: impl Iterator<Item = Name>,
    ) -> bool {
        let count = problem.seen.len();
        problem.seen.extend(names);
        problem.seen.len() > count
            && problem
                .packages
                .overrides
                .iter()
                .any(|line| needs_its_index(line, problem))
    }

    pub(super) fn cutoff_for_uv(&self, problem: &Problem) -> Cutoff {
        let mut cutoff = self.cell.restrict(&problem.cutoff);
        cutoff.exempt(problem.undated.clone());
        cutoff
    }

    /// Returns `problem` as uv gets it.
    ///
    /// uv forgets which index a package is tied to when an override replaces its requirement. Such an
    /// override therefore becomes a direct requirement, and uv is told to skip the package among the
    /// dependencies of all others.
    pub(super) fn with_tool_settings(&self, original: &Problem) -> Problem {
        let mut problem = original.clone();
        problem.cutoff = self.cutoff_for_uv(original);
        let packages = &mut problem.packages;
        let tied: Vec<Requirement> = packages
            .overrides
            .extract_if(.., |line| needs_its_index(line, original))
            .collect();
        let names: Vec<Name> = tied.iter().filter_map(|line| line.name.clone()).collect();
        if !names.is_empty() {
            packages
                .requirements
                .retain(|line| line.name.as_ref().is_none_or(|name| !names.contains(name)));
            packages.requirements.extend(tied);
            let skip_in = |parent: &Name| Scoped {
                package: Parent {
                    name: parent.clone(),
                    version: None,
                },
                dependencies: names
                    .iter()
                    .filter(|name| *name != parent)
                    .cloned()
                    .collect(),
            };
            packages.scoped_excludes = original.seen.iter().map(skip_in).collect();
        }
        problem
    }

    /// Changes the builds that must run without isolation. While uv resolves, the cell has no packages
    /// yet, so such a build gets the other direct requirements in a build environment of its own.
    pub(super) fn isolate_builds(&self, builds: &mut BuildSettings, problem: &Problem) {
        let rules = &self.cell.inputs.tool.builds.packages;
        let is_shared = |name: &Name| rules.get(name).is_some_and(|build| build.without_isolation);
        let others = problem
            .packages
            .requirements
            .iter()
            .filter(|line| !line.name.as_ref().is_some_and(is_shared));
        builds.without_isolation.clear();
        for name in rules.keys().filter(|name| is_shared(name)) {
            builds
                .extra_requirements
                .entry(name.clone())
                .or_default()
                .extend(others.clone().map(ToString::to_string));
        }
    }

    /// Fails if `lock` has a package that matches a glob of an index, but was not tied to that index.
    pub(super) fn check_index_patterns(
        &self,
        lock: &ResolvedPackages,
        problem: &Problem,
    ) -> Result<()> {
        let from_index = lock
            .packages
            .iter()
            .filter(|package| package.index_files().next().is_some());
        for name in from_index
            .map(|package| &package.name)
            .filter(|name| !problem.packages.scoped.contains(name))
        {
            if let Some((pattern, span)) = self
                .cell
                .inputs
                .tool
                .indexes
                .patterns
                .iter()
                .find(|(pattern, _)| pattern.matches(name))
            {
                let message = format!(
                    "{name} matches `{pattern}` in `include_packages`, but a glob applies only to direct requirements"
                );
                return Err(Error::setup(message)
                    .at(span)
                    .hint(format!("add \"{name}\" to the list")));
            }
        }
        Ok(())
    }

    /// Makes the local directories that are needed only indirectly editable, so that a cell never has an
    /// old copy of them. Their paths become relative, because other checkouts share the resolution.
    pub(super) fn link_local_directories(&self, lock: &mut ResolvedPackages) {
        let root = self.cell.plan.root();
        for package in &mut lock.packages {
            let is_located = self
                .overrides()
                .chain(self.locations())
                .any(|line| line.name() == Some(&package.name));
            if let Some(directory) = package.directory.as_mut().filter(|_| is_located) {
                directory.other.insert("editable".into(), true.into());
                directory.path = directory
                    .path
                    .as_ref()
                    .map(|path| paths::relative(&root.join(path), root));
            }
        }
    }

    /// Returns a note for each override of an indirect dependency. The others have a note already.
    pub(super) fn override_notes(&self, lock: &ResolvedPackages) -> Vec<Note> {
        let is_indirect = |name: &Name| {
            lock.get(name).is_some() && self.direct().all(|line| line.name() != Some(name))
        };
        let note = |line: &DeclaredRequirement| {
            let message = format!(
                "{}: the override {} replaces what other packages require",
                line.origin, line.requirement
            );
            Note::new("override", secret::without_credentials(&message))
        };
        self.overrides()
            .filter(|line| line.name().is_some_and(is_indirect))
            .map(note)
            .collect()
    }
}

/// Returns whether an override is for a package that is needed, and is tied to an index.
fn needs_its_index(line: &Requirement, problem: &Problem) -> bool {
    line.url.is_none()
        && line
            .name
            .as_ref()
            .is_some_and(|name| problem.packages.scoped.contains(name))
}
