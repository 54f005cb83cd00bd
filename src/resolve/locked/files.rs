//! Chooses the files of locked packages that suit a cell, and finds them on their indexes if the
//! lock has only their names and hashes.

use std::collections::BTreeSet;

use crate::base::diagnostic::{Error, Result};
use crate::base::digest::Digest;
use crate::cache::store::Bucket;
use crate::cell::inputs::CellInputs;
use crate::deps::pylock::{File, Package, ResolvedPackages};
use crate::project_lock::{LockedPackages, file_name};
use crate::python::wheel::WheelName;
use crate::python::{Name, Requirement};
use crate::resolve::solver::Solver;
use crate::tools::uv::{
    CompileRequest, Cutoff, Failure, InfrastructureError, PackageSet, VersionRules,
};

/// Returns the error for a failure to get the files in the project's lock.
pub fn explain(failure: Failure, locked: &LockedPackages) -> Error {
    let format = locked.location.format;
    let hint = match failure {
        Failure::Unavailable(InfrastructureError::Credentials, _) => Some(format.how_to_log_in()),
        Failure::Unavailable(InfrastructureError::MissingFile, _) | Failure::Unsolvable(_) => {
            Some(format!(
                "if a locked release is gone, upgrade it and {}",
                format.how_to_lock()
            ))
        }
        _ => None,
    };
    let error =
        Error::from(failure).context(format!("cannot get the files in {}", locked.location.name));
    hint.into_iter().fold(error, Error::hint)
}

/// Returns the packages with only the files that the cell can install, each with its location.
pub fn locate(
    packages: Vec<Package>,
    solver: &Solver<'_>,
    locked: &LockedPackages,
) -> Result<ResolvedPackages> {
    let (target, location) = (&solver.cell.target, &locked.location);
    let (mut located, mut unlocated) = (Vec::new(), Vec::new());
    for mut package in packages {
        package.index = None;
        let is_direct =
            package.directory.is_some() || package.archive.is_some() || package.vcs.is_some();
        // Poetry lists no files if the index gave it no hashes.
        if !is_direct && package.index_files().next().is_none() && package.version.is_some() {
            unlocated.push(package);
            continue;
        }
        package.wheels.retain(|wheel| {
            WheelName::parse(&file_name(wheel)).is_some_and(|wheel| target.supports(&wheel))
        });
        if !is_direct && package.index_files().next().is_none() {
            return Err(Error::setup(format!(
                "{} has no file of {} for {} on {} {}",
                location.name,
                package.name,
                target.abi_tag(),
                target.platform,
                target.arch
            ))
            .hint(
                "lock a release that has a wheel for this cell or an sdist, or exclude the cell",
            ));
        }
        if package
            .index_files()
            .all(|file| file.url.is_some() || file.path.is_some())
        {
            located.push(package);
        } else {
            unlocated.push(package);
        }
    }
    if !unlocated.is_empty() {
        located.extend(look_up(&unlocated, solver, locked)?);
    }
    located.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(ResolvedPackages { packages: located })
}

/// Finds the packages on the cell's indexes. A file's location does not depend on the snapshot, so
/// the result is cached without it.
fn look_up(
    packages: &[Package],
    solver: &Solver<'_>,
    locked: &LockedPackages,
) -> Result<Vec<Package>> {
    let CellInputs {
        context,
        plan,
        report,
        target,
        python,
        sources,
        inputs,
        ..
    } = solver.cell;
    let binaries = (&inputs.options.no_binary, &inputs.options.only_binary);
    let key = Digest::of_kind(
        "locked files",
        &(packages, sources.identity(plan.root()), binaries),
    );
    let find = || {
        Ok(context
            .store
            .read(Bucket::Resolutions, &key)
            .filter(|_| !context.refresh || context.offline))
    };
    context
        .store
        .get_or_create(&key, "the locked files", report, find, || {
            let name = &locked.location.name;
            report.progress(format!("looking up the files in {name}"));
            let exactly = |package: &Package| {
                let version = package.version.iter().map(|version| format!("=={version}"));
                format!("{}{}", package.name, version.collect::<String>())
                    .parse::<Requirement>()
                    .map_err(Error::usage)
            };
            let has_own_index = |name: &&Name| {
                sources
                    .indexes
                    .iter()
                    .any(|index| index.packages.contains(name))
            };
            let request = CompileRequest {
                packages: &PackageSet {
                    requirements: packages.iter().map(exactly).collect::<Result<_>>()?,
                    constraints: Vec::new(),
                    overrides: Vec::new(),
                    excludes: BTreeSet::new(),
                    scoped_excludes: Vec::new(),
                    scoped: packages
                        .iter()
                        .map(|package| &package.name)
                        .filter(has_own_index)
                        .cloned()
                        .collect(),
                },
                versions: &VersionRules::default(),
                cutoff: &Cutoff::default(),
            };
            let offered = solver
                .uv
                .find_files(&request, target, python)
                .map_err(|failure| explain(failure, locked))?;
            let found = packages.iter().map(|package| {
                with_locations(package, offered.get(&package.name)).ok_or_else(|| {
                    let message = format!(
                        "the index has no file of {} with a name and hash that {name} lists",
                        package.name
                    );
                    Error::setup(message).hint(format!(
                    "a file was replaced or removed, or this is not the index that was locked; if \
                     you trust the index, {}",
                    locked.location.format.how_to_lock()
                ))
                })
            });
            let found: Vec<Package> = found.collect::<Result<_>>()?;
            context.store.write(Bucket::Resolutions, &key, &found)?;
            Ok(found)
        })
}

/// Returns `locked` with those of its files that `offered` has too. They keep the lock's hashes, so
/// uv checks each download against the lock.
fn with_locations(locked: &Package, offered: Option<&Package>) -> Option<Package> {
    let offered = offered?;
    if locked.index_files().next().is_none() {
        return Some(offered.clone());
    }
    let locate = |file: &File| {
        let agrees = |other: &&File| {
            let mut hashes = file.hashes.iter();
            hashes.all(|(kind, hash)| other.hashes.get(kind).is_none_or(|other| other == hash))
        };
        let mut found = offered
            .index_files()
            .filter(agrees)
            .find(|other| file_name(other) == file_name(file))?
            .clone();
        found.hashes.extend(file.hashes.clone());
        Some(found)
    };
    let package = Package {
        wheels: locked.wheels.iter().filter_map(locate).collect(),
        sdist: locked.sdist.as_ref().and_then(locate),
        ..locked.clone()
    };
    let has_file = package.index_files().next().is_some();
    has_file.then_some(package)
}
