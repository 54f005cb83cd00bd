//! Turns what the project's own lock gives a cell into a resolution.
//!
//! Requirements that the lock lacks are resolved around it. Only `deps.pin` can change a locked
//! version, and only `deps.prune` can remove one.

mod files;

use std::collections::BTreeSet;

pub use self::files::explain;
use super::export;
use super::solver::Solver;
use crate::base::diagnostic::{Error, Result};
use crate::base::event::Note;
use crate::base::{paths, text};
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::{Package, ResolvedPackages};
use crate::deps::requirements::DeclaredRequirement;
use crate::deps::resolution::{Cutoff, Resolution};
use crate::project_lock::{LockedPackages, Refusal};
use crate::python::{Name, Requirement, Specifier};

/// Resolves a cell that has a usable project lock.
pub struct LockedResolver<'a> {
    cell: &'a CellInputs<'a>,
    locked: &'a LockedPackages,
    /// The requirements that the selected packages do not meet by themselves.
    pending: Vec<Requirement>,
    /// The locked packages that `deps.pin` gives another version.
    forced: BTreeSet<&'a Name>,
}

impl<'a> LockedResolver<'a> {
    /// Returns `None` if the cell's versions do not come from a project's lock.
    pub fn new(cell: &'a CellInputs<'a>) -> Result<Option<Self>, Refusal> {
        let locked = match &cell.project_lock {
            Some(Ok(locked)) => locked,
            Some(Err(Refusal::Missing(_))) if !exact_requirements(cell).is_empty() => {
                return Ok(None);
            }
            Some(Err(refusal)) => return Err(refusal.clone()),
            None => return Ok(None),
        };
        let solver = Solver::new(cell, None);
        let mut resolver = Self {
            cell,
            locked,
            pending: Vec::new(),
            forced: BTreeSet::new(),
        };
        for pin in solver.pins() {
            let Some(package) = pin.name().and_then(|name| resolver.package(name)) else {
                continue;
            };
            if pin.requirement.url.is_some() || !allows(pin, package) {
                resolver.forced.insert(&package.name);
                let is_selected = locked.selected.contains_key(&package.name);
                resolver
                    .pending
                    .extend(is_selected.then(|| solver.for_uv(pin)));
            }
        }
        for declared in locked.additions.active(&cell.target) {
            let name = declared.name();
            let is_selected = name.is_some_and(|name| locked.selected.contains_key(name));
            let is_pinned = name.is_some_and(|name| solver.is_pinned(name));
            let package = name
                .and_then(|name| resolver.package(name))
                .filter(|_| !is_pinned);
            if let Some(package) = package.filter(|_| is_selected || !declared.constraint)
                && !allows(declared, package)
            {
                return Err(resolver.conflict(declared, package).into());
            }
            let Requirement { extras, url, .. } = &declared.requirement;
            if !declared.constraint && (!is_selected || !extras.is_empty() || url.is_some()) {
                resolver.pending.push(solver.for_uv(declared));
            }
        }
        Ok(Some(resolver))
    }

    /// Returns whether the selected packages are all that the cell needs, so nothing is resolved.
    pub fn is_complete(&self) -> bool {
        self.pending.is_empty()
    }

    /// Returns whether the lock decides the version of each of these packages.
    pub fn decides<'n>(&self, mut names: impl Iterator<Item = Option<&'n Name>>) -> bool {
        self.forced.is_empty()
            && names.all(|name| name.is_some_and(|name| self.package(name).is_some()))
    }

    pub fn pending(&self) -> impl Iterator<Item = Option<&Name>> {
        self.pending
            .iter()
            .map(|requirement| requirement.name.as_ref())
    }

    pub fn lock_name(&self) -> &'a str {
        &self.locked.location.name
    }

    fn package(&self, name: &Name) -> Option<&'a Package> {
        self.locked
            .selected
            .get(name)
            .or(self.locked.unselected.get(name))
    }

    fn conflict(&self, declared: &DeclaredRequirement, package: &Package) -> Error {
        let version = text::join(&package.version, "");
        let message = format!(
            "{} has {} {version}, which this requirement does not allow",
            self.lock_name(),
            package.name
        );
        Error::setup(message)
            .at(&declared.origin)
            .hint(self.how_to_change())
    }

    fn how_to_change(&self) -> String {
        format!(
            "add the requirement to the project and {}, or force a version with `deps.pin`",
            self.locked.location.format.how_to_lock()
        )
    }

    /// Resolves the cell. Packages that the lock lacks keep their versions in `solver`'s preference.
    pub fn resolve(&self, solver: &Solver<'_>) -> Result<Resolution> {
        let (plan, name) = (self.cell.plan, self.lock_name());
        let mut notes = vec![Note::new(
            "locked",
            format!("the versions come from {name}"),
        )];
        let mut packages = Vec::new();
        for package in self.locked.selected.values() {
            if plan
                .settings
                .deps
                .prune
                .iter()
                .any(|pattern| pattern.matches(&package.name))
            {
                notes.push(Note::new(
                    "pruned",
                    format!("{} is left out (deps.prune)", package.name),
                ));
            } else if !self.forced.contains(&package.name) {
                packages.push(package.clone());
            }
        }
        let mut lock = files::locate(packages, solver, self.locked)?;
        if !self.is_complete() {
            let added = self.resolve_pending(solver, &lock)?;
            notes.extend(added.notes);
            lock.packages.extend(added.lock.packages);
            lock.packages.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let unhashed = lock
            .names()
            .filter_map(|name| self.package(name))
            .filter(|package| {
                let mut files = package.index_files().chain(&package.archive);
                package.directory.is_none()
                    && package.vcs.is_none()
                    && files.all(|file| file.hashes.is_empty())
            });
        let unhashed = text::join(unhashed.map(|package| &package.name), ", ");
        if !unhashed.is_empty() {
            notes.push(Note::new(
                "no-hashes",
                format!("{name} has no hashes for {unhashed}"),
            ));
        }
        Ok(Resolution {
            lock,
            // The lock may be newer than the snapshot, so its sdists may need newer build tools.
            build_cutoff: Cutoff::at(plan.build_snapshot),
            notes,
            ..Resolution::default()
        })
    }

    /// Resolves the pending requirements at the locked versions, and returns the packages that they
    /// add to `selected`.
    fn resolve_pending(
        &self,
        solver: &Solver<'_>,
        selected: &ResolvedPackages,
    ) -> Result<Resolution> {
        let (plan, lock_name) = (self.cell.plan, self.lock_name());
        let mut problem = solver.problem_for(None);
        let is_pending = |name: &Name| {
            self.pending
                .iter()
                .any(|pending| pending.name.as_ref() == Some(name))
        };
        problem.packages.scoped.retain(is_pending);
        problem.packages.requirements.clone_from(&self.pending);
        let all = self
            .locked
            .selected
            .values()
            .chain(self.locked.unselected.values());
        for package in all.filter(|package| !self.forced.contains(&package.name)) {
            let path = package
                .directory
                .iter()
                .chain(&package.archive)
                .find_map(|file| file.path.as_ref());
            let url = path.map(|path| paths::file_url(&paths::normalize(&plan.root().join(path))));
            let local = url.map(|url| format!("{} @ {url}", package.name));
            let constraint = local.or_else(|| export::constraint(package));
            problem
                .packages
                .constraints
                .extend(constraint.map(|line| self.cell.sources.variables.reveal(&line)));
            // The snapshot does not apply to a locked version.
            let mut files = selected.get(&package.name).unwrap_or(package).index_files();
            if files.any(|file| file.upload_time.is_none_or(|time| time >= plan.snapshot)) {
                problem.cutoff.exempt([package.name.clone()]);
            }
        }
        let mut solved = solver.solve(problem).map_err(|failure| {
            solver
                .explain(failure, None)
                .context(format!(
                    "cannot add the cell's other requirements to the versions in {lock_name}"
                ))
                .hint(self.how_to_change())
        })?;
        let (mut from_lock, mut lacking, mut forced) = (Vec::new(), Vec::new(), Vec::new());
        for found in std::mem::take(&mut solved.lock.packages) {
            let name = &found.name;
            match self.package(name) {
                Some(package) if self.forced.contains(name) => {
                    let [old, new] =
                        [package, &found].map(|package| text::join(&package.version, ""));
                    let message =
                        format!("{name} is {new} (deps.pin), not {old} as in {lock_name}");
                    forced.push(Note::new("forced-pin", message));
                }
                Some(_) if selected.get(name).is_some() => continue,
                Some(package) => {
                    from_lock.push(package.clone());
                    continue;
                }
                None => lacking.push(format!("{name} {}", text::join(&found.version, ""))),
            }
            solved.lock.packages.push(found);
        }
        let mut solved = solver.finish(solved)?;
        // The pin of a locked package either changes nothing, or has a note that names the lock.
        let is_locked = |pin: &&DeclaredRequirement| {
            pin.name().is_some_and(|name| self.package(name).is_some())
        };
        let general: Vec<Note> = (solver.pins().filter(is_locked))
            .map(|pin| solver.pin_note(pin, &solved.lock))
            .collect();
        solved.notes.retain(|note| !general.contains(note));
        solved.notes.extend(forced);
        solved
            .lock
            .packages
            .extend(files::locate(from_lock, solver, self.locked)?.packages);
        if !lacking.is_empty() {
            let message = format!(
                "not in {lock_name}, and so resolved at the snapshot: {}",
                lacking.join(", ")
            );
            solved.notes.push(Note::new("not-locked", message));
        }
        Ok(solved)
    }
}

fn allows(declared: &DeclaredRequirement, package: &Package) -> bool {
    let (requirement, version) = (&declared.requirement, package.version.as_ref());
    let is_from_index = package.index_files().next().is_some();
    !(requirement.url.is_some() && is_from_index)
        && version.is_none_or(|version| requirement.specifier.contains(version))
}

/// Returns the packages for which the cell's requirements, constraints or pins allow one release.
fn exact_requirements<'a>(cell: &'a CellInputs<'a>) -> BTreeSet<&'a Name> {
    let is_exact = |specifier: &Specifier| {
        let text = specifier.to_string();
        text.split(',')
            .any(|clause| clause.trim().starts_with("==") && !clause.ends_with('*'))
    };
    let declared = cell.inputs.active(&cell.target).chain(&cell.inputs.pins);
    // The project's own exact requirements are not a lock, which would be a file of its own.
    declared
        .filter(|declared| !declared.origin.source.name.ends_with("pyproject.toml"))
        .filter(|declared| is_exact(&declared.requirement.specifier))
        .filter_map(DeclaredRequirement::name)
        .collect()
}

/// Resolves a locked cell whose project has no lock. That is allowed if the cell's own entries fix
/// every version, as a file from `pip-compile` does.
pub fn resolve_exact_requirements(solver: &Solver<'_>) -> Result<Resolution> {
    let cell = solver.cell;
    let problem = solver.problem_for(None).without_cutoff();
    let mut resolution = solver
        .solve(problem)
        .map_err(|failure| solver.explain(failure, None))?;
    let exact = exact_requirements(cell);
    let from_index = resolution
        .lock
        .packages
        .iter()
        .filter(|package| package.index_files().next().is_some());
    let free = from_index
        .map(|package| &package.name)
        .filter(|name| !exact.contains(name));
    let free = text::join(free, ", ");
    if let (Some(Err(refusal)), false) = (&cell.project_lock, free.is_empty()) {
        let detail = format!("the cell's own requirements do not fix the versions of {free}");
        return Err(Error::from(refusal.clone()).detail(detail));
    }
    resolution.build_cutoff = Cutoff::at(cell.plan.build_snapshot);
    let message =
        "the project has no lock, so the versions come from the cell's exact requirements";
    resolution.notes.push(Note::new("locked", message));
    solver.finish(resolution)
}
