//! Resolves the other packages around the floors. The runtime packages are resolved at the era of
//! the floors, and then the tools are added at the snapshot.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::date;
use jiff::{SignedDuration, Timestamp};

use super::{Choices, MinimalResolver, VersionChoice};
use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::{text, time};
use crate::deps::requirements::Role;
use crate::deps::resolution::{Reason, Resolution};
use crate::python::{Name, Requirement, Version};
use crate::resolve::candidates::{Availability, Candidate};
use crate::resolve::solver::Problem;
use crate::tools::uv::{Cutoff, Failure};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// Returns the approximate release date of CPython 3.`minor`. Since 3.8, there has been a release
/// each October.
fn python_released(minor: u64) -> Timestamp {
    let day = match minor {
        ..=6 => date(2016, 12, 23),
        7 => date(2018, 6, 27),
        8 => date(2019, 10, 14),
        11 => date(2022, 10, 24),
        _ => date(2011 + minor.min(99) as i16, 10, 5),
    };
    time::midnight(day).unwrap_or(Timestamp::MAX)
}

fn add_days(time: Timestamp, days: i32) -> Timestamp {
    time.checked_add(DAY * days).unwrap_or(Timestamp::MAX)
}

/// Allows setuptools and wheel up to the start of 2020 even if `cutoff` is earlier, because a
/// modern installer cannot use older versions.
fn with_usable_build_tools(mut cutoff: Cutoff) -> Cutoff {
    let oldest = time::midnight(date(2020, 1, 1));
    if cutoff.date.is_some() && cutoff.date < oldest {
        for tool in ["setuptools", "wheel"]
            .into_iter()
            .filter_map(|name| name.parse().ok())
        {
            cutoff.except.entry(tool).or_insert(oldest);
        }
    }
    cutoff
}

/// Returns the packages whose starting release may be used only if it builds as pure Python.
fn maybe_pure_names(start_releases: &BTreeMap<Name, Candidate>) -> BTreeSet<Name> {
    start_releases
        .iter()
        .filter(|(_, candidate)| candidate.availability == Availability::MaybePure)
        .map(|(name, _)| name.clone())
        .collect()
}

impl MinimalResolver<'_> {
    /// Resolves the cell without installing it. Floors that have to be raised, and packages that
    /// need a wheel, are recorded in `choices`.
    pub(super) fn resolve_around_floors(
        &self,
        choices: &mut Choices,
    ) -> Result<Resolution, Failure> {
        let mut extra_days = 0;
        loop {
            let start_releases = self.select_start_releases(choices)?;
            let era = self.era(&start_releases, extra_days);
            let can_move_era = era.is_some_and(|era| era < self.cell.plan.snapshot);
            let mut problem = self.problem(Some(Role::Runtime), &start_releases, choices)?;
            if let Some(era) = era.filter(|_| can_move_era) {
                problem
                    .cutoff
                    .except
                    .retain(|_, date| date.is_none_or(|date| date > era));
                let cutoff = Cutoff {
                    date: Some(era),
                    ..problem.cutoff.clone()
                };
                problem = problem.with_strict_cutoff(with_usable_build_tools(cutoff));
            }
            let (result, role) = match self.solver.solve(problem) {
                Ok(runtime)
                    if self.require_wheels(runtime.lock.sdists(), &start_releases, choices)? =>
                {
                    continue;
                }
                Ok(runtime) => {
                    let names = runtime.lock.names().cloned().collect();
                    let with_tools = self.add_tools(runtime, &start_releases, choices);
                    let with_names = |resolution| Resolution {
                        runtime: names,
                        ..resolution
                    };
                    (with_tools.map(with_names), None)
                }
                Err(failure @ Failure::Unsolvable(_))
                    if can_move_era && !failure.excluded_by_cutoff().is_empty() =>
                {
                    extra_days = (extra_days * 2).max(90);
                    continue;
                }
                Err(failure) => (Err(failure), Some(Role::Runtime)),
            };
            match result {
                Ok(resolution) => {
                    return Ok(self.annotate(resolution, era, &start_releases, choices)?);
                }
                Err(failure @ Failure::Unsolvable(_)) => {
                    self.raise_conflicting_floors(failure, role, &start_releases, choices)?;
                    extra_days = 0;
                }
                Err(Failure::Build(Some(name), _))
                    if self.require_wheel(&name, None, &start_releases, choices)? => {}
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Returns the era of the floors, moved forward by `extra_days`. Returns `None` if the index
    /// provides no upload times.
    fn era(
        &self,
        start_releases: &BTreeMap<Name, Candidate>,
        extra_days: i32,
    ) -> Option<Timestamp> {
        let newest = start_releases
            .values()
            .filter_map(|candidate| candidate.uploaded)
            .max();
        if newest.is_none() && !start_releases.is_empty() {
            return None;
        }
        let earliest_era = add_days(python_released(self.cell.target.minor()), 90);
        let base = newest.unwrap_or(earliest_era).max(earliest_era);
        Some(add_days(base, 2 + extra_days).min(self.cell.plan.snapshot))
    }

    /// Returns the cell's problem with each floor fixed at its starting release. It has the
    /// requirements of `role`, or all requirements if `role` is `None`.
    fn problem(
        &self,
        role: Option<Role>,
        start_releases: &BTreeMap<Name, Candidate>,
        choices: &Choices,
    ) -> Result<Problem> {
        let mut problem = self.solver.problem_for(role);
        for requirement in &mut problem.packages.requirements {
            let start = requirement
                .name
                .as_ref()
                .and_then(|name| Some((start_releases.get(name)?, self.requirements.get(name)?)));
            if start.is_some_and(|(candidate, required)| {
                required
                    .declared
                    .as_ref()
                    .is_some_and(|floor| candidate.version < floor.clone().without_local())
            }) {
                requirement.specifier = requirement.specifier.without_floor();
            }
        }
        problem.versions.exact = start_releases
            .iter()
            .map(|(name, candidate)| (name.clone(), candidate.version.clone()))
            .collect();
        problem.without_compiler = maybe_pure_names(start_releases);
        problem.versions.only_binary = choices.wheel_only.keys().cloned().collect();
        let mut dates = choices.wheel_only.clone();
        for (name, moved) in choices
            .moved
            .iter()
            .filter(|(name, _)| !start_releases.contains_key(name))
        {
            problem
                .packages
                .constraints
                .push(format!("{name}>={}", moved.to));
            dates.insert(
                name.clone(),
                self.list_releases(name)?
                    .iter()
                    .find(|candidate| candidate.version == moved.to)
                    .and_then(|candidate| candidate.uploaded),
            );
        }
        if role.is_some() {
            for (name, date) in dates {
                problem
                    .cutoff
                    .except
                    .entry(name)
                    .or_insert(date.map(|date| add_days(date, 2).min(self.cell.plan.snapshot)));
            }
        }
        for (name, version) in &choices.held {
            problem
                .packages
                .constraints
                .push(format!("{name}=={version}"));
            problem.cutoff.exempt([name.clone()]);
        }
        if choices.setuptools.is_some() {
            // Later releases of setuptools do not include `pkg_resources`.
            problem
                .packages
                .requirements
                .extend("setuptools<81".parse::<Requirement>());
        }
        Ok(problem)
    }

    /// Calls [`Self::require_wheel`] for each sdist, and returns whether `choices` changed.
    fn require_wheels<'l>(
        &self,
        sdists: impl Iterator<Item = (&'l Name, &'l Version)>,
        start_releases: &BTreeMap<Name, Candidate>,
        choices: &mut Choices,
    ) -> Result<bool> {
        let mut changed = false;
        for (name, version) in sdists {
            changed |= self.require_wheel(name, Some(version), start_releases, choices)?;
        }
        Ok(changed)
    }

    /// Requires a wheel for a package that the resolver chose, if its sdist is not usable and a
    /// wheel exists. Returns whether `choices` changed.
    ///
    /// `version` is the version of the sdist, or `None` if its build has just failed.
    pub(super) fn require_wheel(
        &self,
        name: &Name,
        version: Option<&Version>,
        start_releases: &BTreeMap<Name, Candidate>,
        choices: &mut Choices,
    ) -> Result<bool> {
        let is_built = self
            .cell
            .plan
            .settings
            .deps
            .package
            .get(name)
            .is_some_and(|settings| settings.is_built_from_source());
        let is_pinned = self.solver.is_pinned(name);
        if start_releases.contains_key(name)
            || choices.wheel_only.contains_key(name)
            || is_built
            || is_pinned
        {
            return Ok(false);
        }
        let releases = self.candidates(name, false)?;
        let from = || {
            releases
                .iter()
                .filter(|candidate| version.is_none_or(|version| candidate.version >= *version))
        };
        if from().next().is_some_and(|candidate| {
            Some(&candidate.version) == version && candidate.is_installable()
        }) {
            return Ok(false);
        }
        let Some(first_wheel) =
            from().find(|candidate| candidate.availability == Availability::Wheel)
        else {
            return Ok(false);
        };
        choices
            .wheel_only
            .insert(name.clone(), first_wheel.uploaded);
        Ok(true)
    }

    /// Adds the newest tools that are compatible with `runtime`. They may change a version that the
    /// era chose, but not a floor.
    fn add_tools(
        &self,
        runtime: Resolution,
        start_releases: &BTreeMap<Name, Candidate>,
        choices: &Choices,
    ) -> Result<Resolution, Failure> {
        let era = Some((
            runtime.build_cutoff.clone(),
            runtime
                .lock
                .sdists()
                .map(|(name, _)| name.clone())
                .collect(),
        ));
        if self.solver.direct().all(|line| line.role == Role::Runtime) {
            return Ok(Resolution { era, ..runtime });
        }
        let mut problem = self.problem(None, start_releases, choices)?;
        let released = runtime
            .lock
            .packages
            .iter()
            .filter(|package| package.index_files().next().is_some());
        problem.versions.preferred = released
            .filter_map(|package| Some((package.name.clone(), package.version.clone()?)))
            .collect();
        problem
            .versions
            .exact
            .extend(problem.versions.preferred.clone());
        let mut loosened = BTreeSet::new();
        loop {
            let failure = match self.solver.solve(problem.clone()) {
                Ok(mut resolution) => {
                    let versions = resolution.lock.versions();
                    for name in &loosened {
                        if let Some(old) = problem.versions.preferred.get(name)
                            && let Some(new) = versions.get(name)
                            && old != new
                        {
                            let message = format!(
                                "the tools need {name} {new}, instead of {old} from the cell's era"
                            );
                            resolution.notes.push(Note::new("era", message));
                        }
                    }
                    return Ok(Resolution { era, ..resolution });
                }
                Err(failure @ Failure::Unsolvable(_)) => failure,
                Err(failure) => return Err(failure),
            };
            let before = loosened.len();
            let movable = failure
                .mentioned_packages()
                .into_iter()
                .filter(|name| !start_releases.contains_key(name));
            loosened.extend(movable.filter(|name| problem.versions.exact.remove(name).is_some()));
            if loosened.len() == before {
                return Err(failure);
            }
        }
    }

    /// Raises floors to solve `conflict`. uv finds the lowest versions that are compatible, and
    /// only the floors involved in this conflict are raised to them. Any other conflict appears in
    /// the next round.
    fn raise_conflicting_floors(
        &self,
        conflict: Failure,
        role: Option<Role>,
        start_releases: &BTreeMap<Name, Candidate>,
        choices: &mut Choices,
    ) -> Result<(), Failure> {
        let mut problem = self.problem(role, start_releases, choices)?;
        problem.cutoff = self.solver.problem_for(None).cutoff;
        problem.versions.exact.clear();
        problem.versions.lowest = start_releases.keys().cloned().collect();
        for (name, start) in start_releases {
            let excluded =
                self.list_allowed_releases(name, true)?
                    .into_iter()
                    .filter(|candidate| {
                        candidate.version > start.version && !candidate.is_installable()
                    });
            let excluded: String = excluded
                .map(|candidate| format!(",!={}", candidate.version))
                .collect();
            problem
                .packages
                .constraints
                .push(format!("{name}>={}{excluded}", start.version));
        }
        // If a follower's floor needs a newer release of its leader, the leader has to be raised.
        // That is possible only when all packages are resolved together.
        let all_at_once = problem.clone().all_at_once();
        let lowest = match self.solver.solve(problem) {
            Err(Failure::Unsolvable(_)) if !self.cell.plan.settings.deps.package.is_empty() => {
                self.solver.solve(all_at_once)
            }
            result => result,
        };
        let mut raised = match lowest {
            Ok(lowest) => lowest.lock.versions(),
            Err(Failure::Unsolvable(_)) => BTreeMap::new(),
            Err(failure) => return Err(failure),
        };
        let mut involved = conflict.mentioned_packages();
        involved.retain(|name| raised.contains_key(name));
        raised.retain(|name, version| {
            start_releases
                .get(name)
                .is_some_and(|start| start.version < version.clone().without_local())
        });
        if raised.keys().any(|name| involved.contains(name)) {
            raised.retain(|name, _| involved.contains(name));
        }
        if raised.is_empty() {
            // Solving without the added bounds makes uv's explanation show the user's own
            // requirements.
            return Err(self
                .solver
                .solve(self.solver.problem_for(role))
                .err()
                .unwrap_or(conflict));
        }
        for (name, version) in raised {
            let leader = self
                .cell
                .plan
                .settings
                .deps
                .package
                .get(&name)
                .and_then(|settings| settings.follows.as_deref());
            let others = text::join(involved.iter().filter(|other| **other != name), ", ");
            let cause = conflict
                .dependent_of(&name)
                .or(leader.map(Name::to_string))
                .unwrap_or(others);
            let why = Some(match (cause.as_str(), role) {
                ("", None) => (Reason::Conflict, "raised by the tools".to_owned()),
                (_, None) => (
                    Reason::Conflict,
                    format!("raised by {cause}, among the tools"),
                ),
                // No other package is involved, so uv rejects the release itself.
                ("", _) => (
                    Reason::Build,
                    format!("uv cannot use {}", start_releases[&name].version),
                ),
                _ => (Reason::Conflict, format!("raised by {cause}")),
            });
            choices.moved.insert(
                name,
                VersionChoice {
                    to: version.without_local(),
                    why,
                    is_for_tools: role.is_none(),
                },
            );
        }
        Ok(())
    }

    /// Adds the floors to `resolution`, with a note for each decision that envgrid made.
    fn annotate(
        &self,
        mut resolution: Resolution,
        era: Option<Timestamp>,
        start_releases: &BTreeMap<Name, Candidate>,
        choices: &Choices,
    ) -> Result<Resolution> {
        resolution.floors = self.compare_floors(choices, &resolution)?;
        resolution.without_compiler = maybe_pure_names(start_releases);
        let notes = &mut resolution.notes;
        // A pin has a note of its own.
        let unpinned = resolution
            .floors
            .iter()
            .filter(|floor| !self.solver.is_pinned(&floor.name));
        notes.extend(unpinned.filter_map(|floor| floor.note()));
        if era.is_none() {
            notes.push(Note::new(
                "no-era",
                "the index gives no upload times, so the floors have no era, and all other \
                 packages get their newest versions",
            ));
        }
        for (name, moved) in choices.moved.iter().filter(|(name, _)| {
            self.requirements
                .get(name)
                .is_none_or(|required| required.declared.is_none())
        }) {
            notes.extend(moved.why.iter().map(|(reason, detail)| {
                Note::new(
                    "era",
                    format!(
                        "{name} is raised to at least {} ({reason}: {detail})",
                        moved.to
                    ),
                )
            }));
        }
        notes.extend(choices.wheel_only.keys().map(|name| {
            Note::new(
                "era",
                format!(
                    "{name} is installed from a wheel, because its sdist from the cell's era \
                     cannot be used"
                ),
            )
        }));
        notes.extend(
            choices
                .setuptools
                .iter()
                .map(|why| Note::new("added-setuptools", format!("setuptools is added: {why}"))),
        );
        let import_note = |(module, why)| {
            Note::new(
                "import",
                format!("`import {module}` fails, but no floor is the cause: {why}"),
            )
        };
        notes.extend(choices.excused.iter().map(import_note));
        Ok(resolution)
    }
}
