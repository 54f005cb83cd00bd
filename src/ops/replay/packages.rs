//! Finds a record's Python packages, by their hashes, in the cell's own indexes and other sources.

use std::collections::{BTreeMap, BTreeSet};

use url::{Origin, Url};

use super::{ReplayPlanner, escape_controls};
use crate::base::diagnostic::{Error, Result};
use crate::base::process::interrupt;
use crate::base::text;
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::{File, Package, ResolvedPackages};
use crate::deps::resolution::Resolution;
use crate::python::{Name, Requirement, Version};
use crate::record::Outcome;
use crate::resolve::locked::LockedResolver;
use crate::resolve::solver::{Problem, Solver};
use crate::tools::uv::{Cutoff, Failure};

type Versions = BTreeMap<Name, Version>;

impl ReplayPlanner<'_> {
    /// Returns the resolution to install, or `None` if the recorded cell was never resolved.
    pub(super) fn resolve_packages(&mut self, cell: &CellInputs<'_>) -> Result<Option<Resolution>> {
        let record = self.record;
        let never_ran =
            record.outcome == Outcome::Skipped || (record.is_red() && record.steps.is_empty());
        if record.lock.packages.is_empty() && never_ran {
            self.add_difference("the record has no versions, so they are resolved at its snapshot");
            return Ok(None);
        }
        self.report.progress("looking up the recorded versions");
        let solver = Solver::new(cell, None);
        let recorded = record.resolution();
        let lock = if let Some(lock) = self.lock_from_project(cell, &recorded.lock) {
            lock
        } else if self.is_other_platform {
            self.lock_for_this_host(&solver, &recorded)?
        } else {
            self.lock_with_recorded_files(&solver, &recorded)?
        };
        self.compare_values(&recorded.lock.versions(), &lock.versions());

        let problem = solver.problem_for(None);
        let required: BTreeSet<&Name> = problem
            .packages
            .requirements
            .iter()
            .filter_map(|requirement| requirement.name.as_ref())
            .collect();
        for name in required {
            if !problem.packages.excludes.contains(name) && lock.get(name).is_none() {
                self.add_difference(format!(
                    "this checkout requires {name}, which the replay does not have"
                ));
            }
        }
        Ok(Some(Resolution { lock, ..recorded }))
    }

    /// Returns a locked cell's packages, if the project's lock still gives it the recorded ones. The
    /// lock then vouches for their sources, and for versions that the requirements do not allow.
    fn lock_from_project(
        &self,
        cell: &CellInputs<'_>,
        recorded: &ResolvedPackages,
    ) -> Option<ResolvedPackages> {
        let locked = LockedResolver::new(cell).ok()??;
        let current = locked
            .resolve(&Solver::new(cell, Some(recorded)))
            .ok()?
            .lock;
        if self.is_other_platform {
            let agrees = |package: &Package| {
                recorded
                    .get(&package.name)
                    .is_none_or(|old| old.version == package.version)
            };
            return current.packages.iter().all(agrees).then_some(current);
        }
        let kept = |old: &Package| keep_recorded_files(current.get(&old.name)?, old);
        let packages = recorded.packages.iter().map(kept).collect::<Option<_>>()?;
        Some(ResolvedPackages { packages })
    }

    /// Resolves the cell for this host, and keeps the recorded versions wherever that is possible.
    fn lock_for_this_host(
        &mut self,
        solver: &Solver<'_>,
        recorded: &Resolution,
    ) -> Result<ResolvedPackages> {
        let available = available_versions(solver, recorded.lock.versions())?;
        let mut problem = solver.problem_for(None);
        problem.versions.preferred.clone_from(&available);
        let lock = solve(solver, problem.clone().with_exact(available), recorded)
            .or_else(|_| solve(solver, problem, recorded))
            .map_err(|failure| solver.explain(failure, None))?;
        for package in &lock.packages {
            if let Some(original) = recorded.lock.get(&package.name)
                && original.version == package.version
                && !files(package).any(|file| has_file(original, file))
            {
                self.add_difference(format!(
                    "{} comes from this host's files: {}",
                    package.name,
                    file_names(package)
                ));
            }
        }
        Ok(lock)
    }

    /// Returns a lock with the recorded files, as the cell's own sources offer them.
    ///
    /// If a file has disappeared from one of those sources, the files that it offers are used
    /// instead. A file from any other source needs the user's consent.
    fn lock_with_recorded_files(
        &mut self,
        solver: &Solver<'_>,
        recorded: &Resolution,
    ) -> Result<ResolvedPackages> {
        let versions: Versions = recorded
            .lock
            .packages
            .iter()
            .filter(|package| is_from_index(package))
            .filter_map(|package| Some((package.name.clone(), package.version.clone()?)))
            .collect();
        let problem = pinned_problem(solver, &versions, &versions)?;
        let offered = match solve(solver, problem, recorded) {
            Ok(offered) => offered,
            Err(_) => {
                let available = available_versions(solver, versions.clone())?;
                let problem = pinned_problem(solver, &available, &versions)?;
                solve(solver, problem, recorded).map_err(|failure| {
                    Error::from(failure).context("cannot look up the recorded versions")
                })?
            }
        };

        let index_urls = solver.uv.indexes()?.iter().map(|index| index.url.as_str());
        let file_urls = offered
            .packages
            .iter()
            .flat_map(Package::index_files)
            .filter_map(|file| file.url.as_deref());
        let known_origins: Vec<Origin> = index_urls.chain(file_urls).filter_map(origin).collect();
        let has_known_origin = |file: &File| {
            file.path.is_none()
                && file
                    .url
                    .as_deref()
                    .and_then(origin)
                    .is_some_and(|origin| known_origins.contains(&origin))
        };

        let mut lock = ResolvedPackages::default();
        let mut has_other_version = false;
        for original in &recorded.lock.packages {
            let current = offered.get(&original.name);
            let has_declared_source = |file: &File| {
                let is_offered = current.is_some_and(|current| {
                    files(current).any(|other| location(other) == location(file))
                });
                is_offered || (is_from_index(original) && has_known_origin(file))
            };
            if let Some(package) =
                current.and_then(|current| keep_recorded_files(current, original))
            {
                lock.packages.push(package);
            } else if files(original).all(has_declared_source) {
                check_not_replaced(original, current)?;
                self.add_difference(format!(
                    "a file of {} is gone: {}",
                    original.name,
                    file_names(original)
                ));
                if let Some(current) = current {
                    lock.packages.push(current.clone());
                    has_other_version |= current.version != original.version;
                }
            } else {
                self.add_undeclared(format!(
                    "{} from {}",
                    original.name,
                    text::join(files(original).map(location), ", ")
                ));
                lock.packages.push(original.clone());
            }
        }
        if has_other_version {
            // Another release may have dependencies that the recorded release did not have.
            let added = offered
                .packages
                .iter()
                .filter(|package| recorded.lock.get(&package.name).is_none());
            lock.packages.extend(added.cloned());
        }
        Ok(lock)
    }
}

/// Returns a problem that asks for exactly `versions`, whatever the checkout requires.
///
/// The checkout's URL requirements are kept. A package that is in `recorded` but not in `versions`
/// may get any version, if the checkout still needs it.
fn pinned_problem(
    solver: &Solver<'_>,
    versions: &Versions,
    recorded: &Versions,
) -> Result<Problem> {
    let pin = |(name, version)| {
        format!("{name}=={version}")
            .parse::<Requirement>()
            .map_err(Error::usage)
    };
    let pins = versions.iter().map(pin).collect::<Result<Vec<_>>>()?;
    let mut problem = solver.problem_for(None);
    let is_kept = |requirement: &Requirement| match &requirement.name {
        Some(name) if recorded.contains_key(name) => !versions.contains_key(name),
        _ => requirement.url.is_some(),
    };
    for requirements in [
        &mut problem.packages.requirements,
        &mut problem.packages.overrides,
    ] {
        requirements.retain(is_kept);
        requirements.extend(pins.iter().cloned());
    }
    let scoped = solver
        .cell
        .sources
        .indexes
        .iter()
        .flat_map(|index| &index.packages);
    problem
        .packages
        .scoped
        .extend(scoped.filter(|name| versions.contains_key(name)).cloned());
    problem.packages.constraints.clear();
    Ok(problem)
}

/// Solves `problem` at its own cutoff date, and then at the record's era if that fails.
///
/// Both dates are tried because uv may have to build an sdist to learn its requirements, and the
/// date decides which build tools it gets.
fn solve(
    solver: &Solver<'_>,
    mut problem: Problem,
    recorded: &Resolution,
) -> Result<ResolvedPackages, Failure> {
    problem
        .without_compiler
        .clone_from(&recorded.without_compiler);
    let solve_at = |cutoff: &Cutoff| {
        interrupt::check()?;
        let mut cutoff = cutoff.clone();
        let date = cutoff.date;
        // The cutoff must not hide a recorded file that is newer, or that has no upload time.
        let newer = recorded.lock.packages.iter().filter(|package| {
            package
                .index_files()
                .any(|file| file.upload_time.is_none() || file.upload_time >= date)
        });
        cutoff.exempt(newer.map(|package| package.name.clone()));
        let mut problem = problem.clone();
        problem.cutoff = cutoff;
        solver.solve(problem).map(|resolution| resolution.lock)
    };
    match (solve_at(&problem.cutoff), &recorded.era) {
        (Err(failure), Some((era, _))) => solve_at(era).map_err(|_| failure),
        (result, _) => result,
    }
}

/// Returns the `versions` for which the cell's indexes have a file that suits this host.
fn available_versions(solver: &Solver<'_>, versions: Versions) -> Result<Versions> {
    let (catalog, target) = (solver.catalog()?, &solver.cell.target);
    catalog.prefetch(versions.keys());
    let mut available = Versions::new();
    for (name, version) in versions {
        let releases = catalog.releases(&name)?;
        let mut files = releases.get(&version).into_iter().flatten();
        if files.any(|file| {
            file.wheel
                .as_ref()
                .is_none_or(|wheel| target.supports(wheel))
        }) {
            available.insert(name, version);
        }
    }
    Ok(available)
}

/// Returns the `offered` package with only the recorded files, or `None` if it has none of them.
/// A package from the same repository gets the recorded commit.
fn keep_recorded_files(offered: &Package, recorded: &Package) -> Option<Package> {
    let mut package = offered.clone();
    if let (Some(vcs), Some(recorded_vcs)) = (&mut package.vcs, &recorded.vcs) {
        let commit = recorded_vcs.other.get("commit-id")?;
        let is_hex = commit.as_str()?.chars().all(|c| c.is_ascii_hexdigit());
        if !is_hex || location(vcs) != location(recorded_vcs) {
            return None;
        }
        vcs.other.insert("commit-id".into(), commit.clone());
        package.version.clone_from(&recorded.version);
        return Some(package);
    }
    let is_recorded = |file: &File| has_file(recorded, file);
    package.wheels.retain(is_recorded);
    package.sdist.take_if(|file| !is_recorded(file));
    let has_recorded_file = files(&package).any(is_recorded);
    has_recorded_file.then_some(package)
}

/// Fails if a source offers a download that has the name of a recorded file. The caller has found
/// that the hashes differ, so that file was replaced rather than removed.
fn check_not_replaced(recorded: &Package, offered: Option<&Package>) -> Result<()> {
    let replaced = offered
        .into_iter()
        .flat_map(files)
        .filter(|file| file.url.is_some())
        .find(|file| files(recorded).any(|other| file_name(other) == file_name(file)));
    match replaced {
        Some(file) => {
            let message = format!("{} does not have the recorded hash", location(file));
            Err(Error::setup(escape_controls(message))
                .hint("the file was replaced at its source, or the record was changed"))
        }
        None => Ok(()),
    }
}

/// Returns whether `package` has wheels or an sdist, rather than a direct URL or a directory.
fn is_from_index(package: &Package) -> bool {
    package.index_files().next().is_some()
}

fn has_file(package: &Package, file: &File) -> bool {
    files(package).any(|own| is_same_file(own, file))
}

/// Compares two files by their hashes, or by their locations if they share no hash algorithm.
fn is_same_file(one: &File, other: &File) -> bool {
    let mut comparisons = one
        .hashes
        .iter()
        .filter_map(|(algorithm, hash)| Some(other.hashes.get(algorithm)? == hash))
        .peekable();
    if comparisons.peek().is_some() {
        comparisons.all(|is_equal| is_equal)
    } else {
        location(one) == location(other)
    }
}

/// Returns everything that `package` can be installed from, including a repository or a directory.
fn files(package: &Package) -> impl Iterator<Item = &File> {
    package
        .index_files()
        .chain(&package.archive)
        .chain(&package.vcs)
        .chain(&package.directory)
}

/// Returns the URL or the path of `file`, or both if it has both.
fn location(file: &File) -> String {
    text::join(file.url.iter().chain(&file.path), " or ")
}

fn file_name(file: &File) -> String {
    location(file)
        .rsplit('/')
        .next()
        .unwrap_or_default()
        .to_owned()
}

fn file_names(package: &Package) -> String {
    text::join(files(package).map(file_name), ", ")
}

fn origin(url: &str) -> Option<Origin> {
    Url::parse(url).ok().map(|url| url.origin())
}
