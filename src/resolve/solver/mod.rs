//! Resolves a cell's requirements with uv.
//!
//! uv's result can show that the request has to change, for example because it includes a package
//! that `deps.prune` matches. The solver then adjusts the request and calls uv again.

pub mod explain;
pub mod followers;
mod key;
mod problem;
mod tool_settings;

use std::collections::{BTreeMap, BTreeSet};

pub use self::key::InputsKey;
pub use self::problem::Problem;
use self::problem::{Order, TooNew};
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::{secret, text, time};
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::ResolvedPackages;
use crate::deps::requirements::{DeclaredRequirement, Role, with_absolute_url};
use crate::deps::resolution::Resolution;
use crate::manifest::matrix::Release;
use crate::python::{Name, NamePattern, Requirement, Version};
use crate::tools::index::Catalog;
use crate::tools::uv::{
    CompileOutcome, Cutoff, Failure, PackageSet, Prereleases, Uv, VersionRules,
};

/// Resolves the requirements of one cell.
pub struct Solver<'a> {
    pub cell: &'a CellInputs<'a>,
    pub uv: Uv<'a>,
    prefer: Option<&'a ResolvedPackages>,
}

impl<'a> Solver<'a> {
    /// Creates a solver that keeps the versions in `prefer` where possible.
    pub fn new(cell: &'a CellInputs<'a>, prefer: Option<&'a ResolvedPackages>) -> Self {
        Self {
            cell,
            uv: cell.uv(),
            prefer,
        }
    }

    /// Returns the requirements and constraints that apply to the cell.
    fn active(&self) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        self.cell.inputs.active(&self.cell.target)
    }

    /// Returns the direct requirements that apply to the cell.
    pub fn direct(&self) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        self.active().filter(|declared| !declared.constraint)
    }

    pub fn constraints(&self) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        self.active().filter(|declared| declared.constraint)
    }

    /// Returns a client that lists the releases on the cell's indexes.
    pub fn catalog(&self) -> Result<Catalog<'_>> {
        Catalog::new(self.cell.context, &self.cell.sources, &self.uv)
    }

    /// Returns the entries of `deps.pin` that apply to the cell.
    pub fn pins(&self) -> impl Iterator<Item = &'a DeclaredRequirement> + use<'a> {
        let cell = self.cell;
        cell.inputs
            .pins
            .iter()
            .filter(|pin| pin.conditions.are_met(&cell.target))
    }

    pub fn is_pinned(&self, name: &Name) -> bool {
        self.pins().any(|pin| pin.name() == Some(name))
    }

    /// Returns the requirement in the form that uv gets. A path becomes an absolute URL, and the
    /// marker is removed because it is known to be true.
    pub fn for_uv(&self, declared: &DeclaredRequirement) -> Requirement {
        Requirement {
            marker: None,
            ..with_absolute_url(&declared.requirement, self.cell.plan.root())
        }
    }

    /// Returns the names of the local projects. These are always installed from their own sources,
    /// even if another package requires them.
    fn local_project_names(&self) -> BTreeSet<Name> {
        let projects = self.cell.inputs.projects(&self.cell.target);
        projects
            .iter()
            .filter_map(|local| Some(local.metadata.as_ref()?.name.clone()))
            .collect()
    }

    /// Returns the problem of finding the newest versions at the snapshot. It has the requirements
    /// of `role`, or all requirements if `role` is `None`.
    pub fn problem_for(&self, role: Option<Role>) -> Problem {
        let CellInputs { plan, inputs, .. } = self.cell;
        let deps = &plan.settings.deps;
        // An override replaces the whole requirement, so it has to include the extras too.
        let with_extras = |pin: &DeclaredRequirement| {
            let mut pin = pin.clone();
            let same_package = self
                .direct()
                .filter(|declared| declared.name() == pin.name());
            let extras: Vec<Name> = same_package
                .flat_map(|declared| declared.requirement.extras.clone())
                .collect();
            pin.requirement.extras.extend(extras);
            self.for_uv(&pin)
        };
        let all_pre =
            inputs.options.pre || (plan.cell.release == Release::Pre && deps.pre.is_empty());
        let packages = PackageSet {
            requirements: self
                .direct()
                .filter(|declared| role.is_none_or(|role| declared.role == role))
                .map(|declared| self.for_uv(declared))
                .collect(),
            constraints: self
                .constraints()
                .chain(self.locations())
                .map(|declared| self.for_uv(declared).to_string())
                .collect(),
            overrides: self
                .pins()
                .map(with_extras)
                .chain(self.overrides().map(|line| self.for_uv(line)))
                .collect(),
            excludes: self.never_resolved(),
            scoped_excludes: Vec::new(),
            scoped: BTreeSet::new(),
        };
        let versions = VersionRules {
            preferred: self
                .prefer
                .map(ResolvedPackages::versions)
                .unwrap_or_default(),
            pre: if all_pre {
                Prereleases::All
            } else {
                // As with pip, a floor such as `>=1.0.dev0` asks for nightly builds.
                let is_nightly = |declared: &&DeclaredRequirement| {
                    declared
                        .requirement
                        .specifier
                        .floor()
                        .is_some_and(Version::is_dev)
                };
                let nightly = self
                    .direct()
                    .filter(is_nightly)
                    .filter_map(DeclaredRequirement::name);
                Prereleases::Only(
                    inputs
                        .tool
                        .prereleases
                        .iter()
                        .chain(nightly)
                        .cloned()
                        .collect(),
                )
            },
            ..VersionRules::default()
        };
        let mut problem = Problem {
            packages,
            versions,
            cutoff: Cutoff::at(plan.snapshot),
            without_compiler: BTreeSet::new(),
            undated: BTreeSet::new(),
            seen: BTreeSet::new(),
            too_new: TooNew::Allow,
            order: Order::LeadersFirst,
        };
        let exact_names = deps
            .prune
            .iter()
            .chain(&deps.fresh)
            .chain(&deps.pre)
            .filter_map(NamePattern::exact);
        self.apply_package_settings(&mut problem, exact_names, false);
        let needed: Vec<Name> = problem
            .packages
            .requirements
            .iter()
            .filter_map(|requirement| requirement.name.clone())
            .collect();
        self.apply_package_settings(&mut problem, needed.into_iter(), true);
        problem
    }

    /// Applies the settings that select packages by name or glob to `names`, and returns whether
    /// `problem` changed. A glob can be applied only once a matching name is known.
    ///
    /// A package is tied to its index from `deps.index` only if `are_needed` is true, which means
    /// that something requires it.
    fn apply_package_settings(
        &self,
        problem: &mut Problem,
        names: impl Iterator<Item = Name>,
        are_needed: bool,
    ) -> bool {
        let CellInputs { plan, sources, .. } = self.cell;
        let deps = &plan.settings.deps;
        let mut changed = false;
        for name in names {
            let matches_any =
                |patterns: &[NamePattern]| patterns.iter().any(|pattern| pattern.matches(&name));
            if matches_any(&deps.prune) {
                changed |= problem.packages.excludes.insert(name);
                continue;
            }
            if matches_any(&deps.fresh) {
                changed |= !problem.cutoff.exempt([name.clone()]).is_empty();
            }
            if let (Prereleases::Only(allowed), true) = (
                &mut problem.versions.pre,
                plan.cell.release == Release::Pre && matches_any(&deps.pre),
            ) {
                changed |= allowed.insert(name.clone());
            }
            if are_needed
                && sources
                    .indexes
                    .iter()
                    .any(|index| index.packages.contains(&name))
            {
                changed |= problem.packages.scoped.insert(name);
            }
        }
        changed
    }

    /// Solves `problem` without treating followers specially. It calls uv again each time that a
    /// result reveals a package that needs a setting or an exemption from the cutoff.
    pub(super) fn solve_at_once(&self, mut problem: Problem) -> Result<Resolution, Failure> {
        if problem.packages.requirements.is_empty() {
            return Ok(Resolution::default());
        }
        let plan = self.cell.plan;
        let mut notes = Vec::new();
        loop {
            let outcome = self.run_uv(&problem)?;
            if problem.exempt_undated(outcome.undated) {
                self.exempt_all_undated(&mut problem)?;
                continue;
            }
            let failure = match outcome.lock {
                Ok(lock)
                    if self.apply_package_settings(&mut problem, lock.names().cloned(), true) =>
                {
                    continue;
                }
                Ok(lock)
                    if self.note_seen(&mut problem, lock.names().cloned())
                        || self.exclude_gaps(&mut problem, &lock) =>
                {
                    continue;
                }
                Ok(mut lock) => {
                    self.check_index_patterns(&lock, &problem)?;
                    self.link_local_directories(&mut lock);
                    notes.extend(self.override_notes(&lock));
                    let pruned = &problem.packages.excludes - &self.never_resolved();
                    let pruned = pruned.union(&self.cell.inputs.pruned);
                    notes.extend(pruned.map(|name| {
                        Note::new("pruned", format!("{name} is left out (deps.prune)"))
                    }));
                    return Ok(Resolution {
                        lock,
                        build_cutoff: self.cutoff_for_uv(&problem),
                        notes,
                        ..Resolution::default()
                    });
                }
                Err(failure) => failure,
            };
            if self.apply_package_settings(
                &mut problem,
                failure.mentioned_packages().into_iter(),
                true,
            ) {
                continue;
            }
            if self.note_seen(&mut problem, failure.mentioned_packages().into_iter()) {
                continue;
            }
            let exempted = problem.cutoff.exempt(
                failure
                    .excluded_by_cutoff()
                    .into_iter()
                    .filter(|_| problem.too_new == TooNew::Allow),
            );
            if exempted.is_empty() {
                return Err(failure);
            }
            let date = time::show(plan.snapshot);
            let why = |name| {
                format!(
                    "the requirement for {name} cannot be met at the snapshot of {date}, so the \
                     package is resolved without the snapshot"
                )
            };
            notes.extend(
                exempted
                    .into_iter()
                    .map(|name| Note::new("after-snapshot", why(name))),
            );
        }
    }

    fn run_uv(&self, problem: &Problem) -> Result<CompileOutcome> {
        let leaders = match &problem.order {
            Order::AfterLeaders(versions) => versions,
            Order::LeadersFirst | Order::AllAtOnce => &BTreeMap::new(),
        };
        let mut builds = self.cell.builds(leaders, &problem.without_compiler);
        self.isolate_builds(&mut builds, problem);
        let problem = self.with_tool_settings(problem);
        self.uv.resolve(
            &problem.request(),
            &builds,
            &self.cell.target,
            &self.cell.python,
        )
    }

    /// Exempts all packages without upload times from the cutoff. uv reports only a few of them at
    /// a time, but one resolution without a cutoff finds them all.
    fn exempt_all_undated(&self, problem: &mut Problem) -> Result<()> {
        let undated = problem.clone().without_cutoff();
        if let Ok(lock) = self.run_uv(&undated)?.lock {
            problem.exempt_undated(
                lock.packages
                    .iter()
                    .filter(|package| package.is_undated())
                    .map(|package| package.name.clone()),
            );
        }
        Ok(())
    }

    /// Returns the note that says what effect an entry of `deps.pin` had on `lock`.
    pub fn pin_note(&self, pin: &DeclaredRequirement, lock: &ResolvedPackages) -> Note {
        let (line, name) = (&pin.requirement, pin.name());
        let message = match name.and_then(|name| lock.get(name)) {
            None => format!("the pin {line} has no effect: nothing requires that package"),
            Some(package) => {
                let is_violated = |declared: &&DeclaredRequirement| {
                    let version = package.version.as_ref();
                    version.is_some_and(|version| !declared.requirement.specifier.contains(version))
                };
                let violated: String = self
                    .active()
                    .filter(|declared| declared.name() == name)
                    .filter(is_violated)
                    .map(|declared| format!(", overriding {}", declared.requirement))
                    .collect();
                format!("{line} is forced (deps.pin){violated}")
            }
        };
        Note::new("forced-pin", secret::without_credentials(&message))
    }

    /// Checks the files against the user's hashes, and adds notes about pins and about packages
    /// that were resolved without the snapshot.
    pub fn finish(&self, mut resolution: Resolution) -> Result<Resolution> {
        let Resolution { lock, notes, .. } = &mut resolution;
        for declared in self.active().filter(|declared| !declared.hashes.is_empty()) {
            let Some(package) = lock
                .packages
                .iter_mut()
                .find(|package| Some(&package.name) == declared.name())
            else {
                continue;
            };
            if !package.retain_files_with_hashes(&declared.hashes) {
                return Err(Error::setup(format!(
                    "no file of {} has one of the given hashes",
                    package.name
                ))
                .at(&declared.origin));
            }
        }
        notes.extend(self.pins().map(|pin| self.pin_note(pin, lock)));
        notes.extend(self.cell.sources.cutoff_notes());
        let fresh = &self.cell.plan.settings.deps.fresh;
        let fresh = text::join(
            lock.names()
                .filter(|name| fresh.iter().any(|pattern| pattern.matches(name))),
            ", ",
        );
        let undated = text::join(
            lock.packages
                .iter()
                .filter(|package| package.is_undated())
                .map(|package| &package.name),
            ", ",
        );
        for (kind, names, why) in [
            ("fresh", fresh, "deps.fresh"),
            ("undated", undated, "their source has no upload times"),
        ] {
            if !names.is_empty() {
                notes.push(Note::new(
                    kind,
                    format!("resolved without the snapshot ({why}): {names}"),
                ));
            }
        }
        Ok(resolution)
    }
}
