//! Resolves minimal cells. Each direct runtime requirement gets its lowest release that works, and
//! the other runtime packages come from the same era.
//!
//! This file chooses the floors. `era` resolves the other packages around them, and `repair`
//! raises those that fail the import check. `docs/concepts/minimal-versions.md` describes the rules.

mod era;
mod limits;
mod repair;
mod untested;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicUsize;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::limits::VersionLimits;
pub use self::repair::AttemptOutcome;
pub use self::untested::report_untested_floors;
use super::candidates::{self, BuildPolicy, Candidate};
use super::solver::Solver;
use crate::base::diagnostic::Result;
use crate::cell::environment::ImportCheck;
use crate::cell::inputs::CellInputs;
use crate::deps::requirements::{DeclaredRequirement, Role};
use crate::deps::resolution::{Floor, Reason, Resolution};
use crate::python::{Name, Version};
use crate::tools::index::{Catalog, Releases};

/// The decisions that envgrid has made for a minimal cell, in addition to what the user declared.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Choices {
    /// The packages that start at a version other than their floor.
    pub moved: BTreeMap<Name, VersionChoice>,
    /// The versions that a search gives to tools and to indirect dependencies.
    #[serde(skip)]
    pub held: BTreeMap<Name, Version>,
    /// The packages that must be installed from a wheel, each with the upload time of its first
    /// suitable wheel.
    wheel_only: BTreeMap<Name, Option<Timestamp>>,
    /// The reason why setuptools was added, if it was.
    setuptools: Option<String>,
    /// The modules that fail to import whichever floors are chosen, each with its error message.
    excused: BTreeMap<String, String>,
}

impl Choices {
    /// Removes the changes that conflicts caused. The resolver can find those again without
    /// installing anything, and newer tools may have made them unnecessary.
    pub fn without_conflicts(mut self) -> Self {
        self.moved
            .retain(|_, moved| !matches!(moved.why, Some((Reason::Conflict, _))));
        self
    }
}

/// A decision to use a version other than a package's floor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct VersionChoice {
    pub to: Version,
    /// The reason and its explanation. This is `None` when a search is only trying the version.
    pub why: Option<(Reason, String)>,
    /// Whether only the tools need this version, and no runtime package does. This is not stored,
    /// because each run finds the conflicts again.
    #[serde(skip)]
    pub is_for_tools: bool,
}

impl VersionChoice {
    pub fn new(to: Version, why: Option<(Reason, String)>) -> Self {
        Self {
            to,
            why,
            is_for_tools: false,
        }
    }
}

/// All the direct runtime requirements that name one package.
pub struct PackageRequirements<'a> {
    pub lines: Vec<&'a DeclaredRequirement>,
    /// The highest floor among `lines`.
    pub declared: Option<Version>,
    /// Whether `deps.pin` decides its version.
    pub is_pinned: bool,
}

/// Resolves and repairs one minimal cell.
pub struct MinimalResolver<'a> {
    solver: &'a Solver<'a>,
    cell: &'a CellInputs<'a>,
    catalog: Catalog<'a>,
    /// Without a check, the cell is only resolved.
    check: Option<ImportCheck<'a>>,
    /// The direct runtime requirements by package, except for packages that come from a URL.
    pub requirements: BTreeMap<Name, PackageRequirements<'a>>,
    /// The number of repairs that have been tried, which `deps.max-tries` limits.
    tries: AtomicUsize,
}

impl<'a> MinimalResolver<'a> {
    pub fn new(solver: &'a Solver<'a>, check: Option<ImportCheck<'a>>) -> Result<Self> {
        let cell = solver.cell;
        let mut requirements = BTreeMap::<Name, PackageRequirements<'a>>::new();
        let by_url: BTreeSet<&Name> = solver
            .direct()
            .filter(|declared| declared.requirement.url.is_some())
            .filter_map(DeclaredRequirement::name)
            .collect();
        for line in solver
            .direct()
            .filter(|declared| declared.role == Role::Runtime)
        {
            let Some(name) = line.name().filter(|name| !by_url.contains(name)) else {
                continue;
            };
            let is_pinned = solver.is_pinned(name);
            let required = requirements
                .entry(name.clone())
                .or_insert(PackageRequirements {
                    lines: Vec::new(),
                    declared: None,
                    is_pinned,
                });
            required.lines.push(line);
            required.declared = required
                .declared
                .take()
                .max(line.requirement.specifier.floor().cloned());
        }
        let catalog = solver.catalog()?;
        catalog.prefetch(
            requirements
                .iter()
                .filter(|(_, required)| required.declared.is_some())
                .map(|(name, _)| name),
        );
        Ok(Self {
            solver,
            cell,
            catalog,
            check,
            requirements,
            tries: AtomicUsize::new(0),
        })
    }

    /// Returns all releases of a package, with the oldest first.
    fn list_releases(&self, name: &Name) -> Result<Vec<Candidate>> {
        let CellInputs {
            plan,
            inputs,
            target,
            ..
        } = self.cell;
        let is_listed_in = |list: &[String]| {
            list.iter()
                .any(|entry| entry == ":all:" || entry.parse().as_ref() == Ok(name))
        };
        let build_policy = if plan
            .settings
            .deps
            .package
            .get(name)
            .is_some_and(|settings| settings.is_built_from_source())
            || is_listed_in(&inputs.options.no_binary)
        {
            BuildPolicy::Requested
        } else if self.cell.has_assumed_interpreter() || is_listed_in(&inputs.options.only_binary) {
            BuildPolicy::Impossible
        } else {
            BuildPolicy::Possible
        };
        let classify =
            |releases: &Releases| candidates::classify_releases(releases, target, build_policy);
        let limits = self.get_limits(name);
        let lowest_fitting = |releases: &Releases| {
            let fits = |candidate: &Candidate| candidate.is_usable() && limits.allows(candidate);
            Some(classify(releases).into_iter().find(fits)?.version)
        };
        Ok(classify(
            &self.catalog.releases_by_priority(name, lowest_fitting)?,
        ))
    }

    /// Returns the releases that the user's runtime requirements and constraints allow, including
    /// unusable ones. If `below_floor` is true, the floors of the requirements are ignored.
    fn list_allowed_releases(&self, name: &Name, below_floor: bool) -> Result<Vec<Candidate>> {
        let mut releases = self.list_releases(name)?;
        releases.retain(|release| {
            self.solver
                .project_allows(name, &release.version, release.uploaded)
        });
        Ok(self.get_limits(name).select_allowed(releases, below_floor))
    }

    fn get_limits(&self, name: &Name) -> VersionLimits<'a> {
        let lines = self
            .requirements
            .get(name)
            .map_or(&[][..], |required| &required.lines);
        VersionLimits {
            required: lines
                .iter()
                .map(|line| &line.requirement.specifier)
                .collect(),
            constraints: self
                .constraints_on(name)
                .map(|line| &line.requirement)
                .collect(),
        }
    }

    fn constraints_on(&self, name: &Name) -> impl Iterator<Item = &'a DeclaredRequirement> {
        self.solver
            .constraints()
            .filter(move |line| line.name() == Some(name))
    }

    /// Returns the usable releases up to the snapshot that a search may try, with the oldest first.
    /// If `below_floor` is true, this includes releases below the floor.
    pub fn candidates(&self, name: &Name, below_floor: bool) -> Result<Vec<Candidate>> {
        let mut releases = self.list_allowed_releases(name, below_floor)?;
        releases.retain(|candidate| {
            candidate.is_usable()
                && candidate
                    .uploaded
                    .is_none_or(|time| time <= self.cell.plan.snapshot)
        });
        Ok(releases)
    }

    /// Returns the release at which each package with a floor starts. A package that has no allowed
    /// release is left out, because the resolver gives a better error for it.
    fn select_start_releases(&self, choices: &Choices) -> Result<BTreeMap<Name, Candidate>> {
        let mut start_releases = BTreeMap::new();
        for (name, required) in self
            .requirements
            .iter()
            .filter(|(_, required)| !required.is_pinned)
        {
            let start = match choices.moved.get(name) {
                Some(moved) => self
                    .list_releases(name)?
                    .into_iter()
                    .find(|candidate| candidate.version == moved.to),
                None if required.declared.is_none() => None,
                None => {
                    let allowed = self.list_allowed_releases(name, false)?;
                    allowed
                        .iter()
                        .find(|candidate| candidate.is_usable())
                        .or(allowed.first())
                        .cloned()
                }
            };
            start_releases.extend(start.map(|candidate| (name.clone(), candidate)));
        }
        Ok(start_releases)
    }

    /// Compares the declared floor of each requirement with its version in `resolution`.
    fn compare_floors(&self, choices: &Choices, resolution: &Resolution) -> Result<Vec<Floor>> {
        let mut floors = Vec::new();
        let versions = resolution.lock.versions();
        for (name, required) in &self.requirements {
            let Some(tested) = versions.get(name).cloned() else {
                continue;
            };
            let moved = choices.moved.get(name).and_then(|moved| moved.why.clone());
            let why = match &required.declared {
                Some(declared)
                    if [&tested, &tested.clone().without_local()].contains(&declared) =>
                {
                    None
                }
                _ if required.is_pinned => Some((Reason::Forced, "deps.pin".to_owned())),
                None => Some((
                    Reason::NoFloor,
                    "the newest release of the cell's era is tested".to_owned(),
                )),
                Some(_) if moved.is_some() => moved,
                Some(_) => Some(self.get_limits(name).explain_skipped(
                    &self.list_releases(name)?,
                    &tested,
                    &self.cell.target,
                )),
            };
            let (reason, detail) = why.unzip();
            floors.push(Floor {
                name: name.clone(),
                declared: required.declared.clone(),
                tested,
                reason,
                detail,
                is_raised_for_tools: choices
                    .moved
                    .get(name)
                    .is_some_and(|moved| moved.is_for_tools),
            });
        }
        Ok(floors)
    }
}
