//! Tries a set of floors, and raises the responsible one if a dependency fails to build or import.
//!
//! The project itself is never installed or imported here. If the project fails, a floor is false,
//! and the cell's steps should show that.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use super::{Choices, MinimalResolver, VersionChoice};
use crate::base::diagnostic::{Error, Result};
use crate::base::{bisection, text};
use crate::cell::environment::{ImportCheck, ModuleSelection};
use crate::deps::resolution::{Reason, Resolution};
use crate::net::is_network_error;
use crate::python::{Name, Version};
use crate::resolve::candidates::Availability;
use crate::tools::uv::Failure;

/// The result of trying one set of choices.
pub enum AttemptOutcome {
    /// The dependencies install and import. For a cell that cannot run here, they only resolve.
    Works(Box<Resolution>),
    /// A dependency fails to build or import.
    Broken(Box<BrokenDependency>),
    /// No resolution satisfies these choices.
    Unsolvable(Failure),
}

/// A dependency's failure to build or import.
pub struct BrokenDependency {
    /// The packages that may have caused the failure, with their versions. The most likely is
    /// first.
    pub suspects: Vec<(Name, Version)>,
    pub message: String,
    cause: FailureCause,
}

enum FailureCause {
    /// A build failed. The resolution is the one that was being installed, if resolving succeeded.
    Build(Failure, Option<Box<Resolution>>),
    /// This module could not be imported.
    Import(String),
}

impl MinimalResolver<'_> {
    /// Repairs `choices` until the dependencies install and import. A cell that cannot run on this
    /// machine is only resolved.
    pub fn resolve_and_repair(&self, choices: &mut Choices) -> Result<Resolution> {
        loop {
            match self.attempt(choices, None)? {
                AttemptOutcome::Works(resolution) => return Ok(*resolution),
                AttemptOutcome::Unsolvable(failure) => {
                    return Err(self.solver.explain(failure, None));
                }
                AttemptOutcome::Broken(broken) => self.repair(choices, *broken)?,
            }
        }
    }

    /// Resolves and installs the dependencies, and then imports the modules in `only`. If `only` is
    /// `None`, it imports every direct runtime dependency.
    pub fn attempt(
        &self,
        choices: &mut Choices,
        only: Option<&[String]>,
    ) -> Result<AttemptOutcome> {
        loop {
            let resolution = match self.resolve_around_floors(choices) {
                Ok(resolution) => resolution,
                Err(failure) => return classify_failure(failure, None),
            };
            let Some(check) = self.check else {
                return Ok(AttemptOutcome::Works(Box::new(resolution)));
            };
            let modules = match only {
                Some(modules) => ModuleSelection::Named(modules),
                None => ModuleSelection::OfPackages(
                    self.requirements.keys().collect(),
                    &choices.excused,
                ),
            };
            let failed = match check.find_failure(&resolution, modules) {
                Ok(None) => {
                    return Ok(AttemptOutcome::Works(Box::new(Resolution {
                        tried: true,
                        ..resolution
                    })));
                }
                Ok(Some(failed)) => failed,
                Err(Failure::Build(Some(name), _))
                    if self.require_wheel(
                        &name,
                        None,
                        &self.select_start_releases(choices)?,
                        choices,
                    )? =>
                {
                    continue;
                }
                Err(failure) => return classify_failure(failure, Some(resolution)),
            };
            // An import that downloads something fails regardless of the package's version.
            if is_network_error(&failed.message) {
                return Err(Error::setup(format!(
                    "cannot check `import {}`, which failed with a network error",
                    failed.module
                ))
                .detail(failed.message)
                .hint("try again, or set `import = false` in the package's [deps.package] table"));
            }
            let missing = failed
                .missing
                .as_deref()
                .and_then(|module| module.split('.').next());
            if let (Some(module @ ("pkg_resources" | "distutils" | "setuptools")), None) =
                (missing, &choices.setuptools)
            {
                choices.setuptools = Some(format!("`import {}` needs {module}", failed.module));
                continue;
            }
            let versions = resolution.lock.versions();
            let suspects = failed.suspects.into_iter();
            let suspects = suspects
                .filter_map(|name| Some((name.clone(), versions.get(&name)?.clone())))
                .collect();
            return Ok(AttemptOutcome::Broken(Box::new(BrokenDependency {
                suspects,
                message: failed.message,
                cause: FailureCause::Import(failed.module),
            })));
        }
    }

    /// Returns whether a resolution from another machine installs and imports on this one.
    pub fn verify_imports(&self, resolution: &Resolution, check: ImportCheck<'_>) -> Result<bool> {
        let excluded = BTreeMap::new();
        let modules = ModuleSelection::OfPackages(self.requirements.keys().collect(), &excluded);
        match check.find_failure(resolution, modules) {
            Err(Failure::Build(..)) => Ok(false),
            result => Ok(result?.is_none()),
        }
    }

    /// Raises the first suspect for which a later release helps. If there is none, a failed build
    /// is an error, and a failed import is recorded so that it is not tried again.
    fn repair(&self, choices: &mut Choices, broken: BrokenDependency) -> Result<()> {
        for (name, version) in &broken.suspects {
            if !self.solver.is_pinned(name) && self.raise(choices, name, version, &broken)? {
                return Ok(());
            }
        }
        match broken.cause {
            FailureCause::Build(failure, resolution) => {
                Err(self.solver.explain(failure, resolution.as_deref()))
            }
            FailureCause::Import(module) => {
                choices.excused.insert(module, broken.message);
                Ok(())
            }
        }
    }

    /// Raises one package to its lowest release that does not have this failure. Returns whether
    /// there is such a release.
    fn raise(
        &self,
        choices: &mut Choices,
        name: &Name,
        from: &Version,
        broken: &BrokenDependency,
    ) -> Result<bool> {
        let from = from.clone().without_local();
        let mut candidates = self.candidates(name, false)?;
        let was_maybe_pure = candidates.iter().any(|candidate| {
            candidate.version == from && candidate.availability == Availability::MaybePure
        });
        candidates.retain(|candidate| candidate.version > from);
        let (why, modules) = match &broken.cause {
            FailureCause::Build(..) if was_maybe_pure => {
                let Some(installable) = candidates
                    .iter()
                    .find(|candidate| candidate.is_installable())
                else {
                    return Ok(false);
                };
                let detail = format!(
                    "{from} has no wheel for {}, and does not build as pure Python",
                    self.cell.target.abi_tag()
                );
                choices.moved.insert(
                    name.clone(),
                    VersionChoice::new(
                        installable.version.clone(),
                        Some((Reason::NoWheel, detail)),
                    ),
                );
                return Ok(true);
            }
            FailureCause::Build(..) => (
                (Reason::Build, format!("{from} does not build")),
                Vec::new(),
            ),
            FailureCause::Import(module) => (
                (
                    Reason::Import,
                    format!("with {from}, `import {module}` gives {}", broken.message),
                ),
                vec![module.clone()],
            ),
        };
        let mut fixes = BTreeMap::new();
        // A release that cannot be resolved is assumed to be too new, so the search continues below
        // it.
        let first = bisection::gallop(candidates.len(), |index| {
            self.count_try(&format!("{name} {}", candidates[index].version))?;
            let mut new_choices = choices.clone();
            new_choices.moved.insert(
                name.clone(),
                VersionChoice::new(candidates[index].version.clone(), Some(why.clone())),
            );
            match self.attempt(&mut new_choices, Some(&modules))? {
                AttemptOutcome::Unsolvable(_) => return Ok(true),
                AttemptOutcome::Broken(new_failure)
                    if new_failure.message == broken.message
                        || new_failure
                            .suspects
                            .first()
                            .is_some_and(|(suspect, _)| suspect == name) =>
                {
                    return Ok(false);
                }
                _ => fixes.insert(index, new_choices),
            };
            Ok::<_, Error>(true)
        })?;
        let Some(fixed) = first.and_then(|index| fixes.remove(&index)) else {
            return Ok(false);
        };
        *choices = fixed;
        Ok(true)
    }

    /// Counts and reports one more attempt, and fails when `deps.max-tries` is reached.
    fn count_try(&self, release: &str) -> Result<()> {
        let max_tries = self.cell.plan.settings.deps.max_tries();
        if self.tries.fetch_add(1, Ordering::SeqCst) + 1 >= max_tries {
            return Err(Error::setup(format!(
                "could not find a working minimal environment in {}",
                text::count(max_tries, "attempt")
            ))
            .detail(format!("the next attempt would have used {release}"))
            .hint("raise that package's floor, or increase deps.max-tries"));
        }
        self.cell.report.progress(format!("trying {release}"));
        Ok(())
    }
}

/// Converts a failed build or a conflict to the result of a trial. Any other failure, such as a
/// network or disk error, says nothing about the versions and is returned as an error.
fn classify_failure(failure: Failure, resolution: Option<Resolution>) -> Result<AttemptOutcome> {
    match &failure {
        Failure::Unsolvable(_) => Ok(AttemptOutcome::Unsolvable(failure)),
        Failure::Build(Some(name), _) => {
            let version = resolution
                .as_ref()
                .and_then(|resolution| resolution.lock.get(name)?.version.clone())
                .or_else(|| failure.version_of(name));
            let suspects = Vec::from_iter(version.map(|version| (name.clone(), version)));
            let message = format!("{name} does not build");
            Ok(AttemptOutcome::Broken(Box::new(BrokenDependency {
                suspects,
                message,
                cause: FailureCause::Build(failure, resolution.map(Box::new)),
            })))
        }
        _ => Err(failure.into()),
    }
}
