//! Runs the trials of a search for floors, each in one environment.

use std::time::Instant;

use serde::Serialize;

use crate::base::diagnostic::Result;
use crate::base::{files, host};
use crate::cache::store::Store;
use crate::cell::environment::ImportCheck;
use crate::cell::inputs::CellInputs;
use crate::cell::variables::TemplateValues;
use crate::deps::resolution::Resolution;
use crate::ops::search::check::Scope;
use crate::ops::search::oracle::{TrialOracle, TrialResult, Versions, create_cause};
use crate::ops::search::trial::TrialRunner;
use crate::plan::{CellLayout, Plan, TRIAL_DIRECTORY};
use crate::python::Name;
use crate::record::diagnosis::Cause;
use crate::resolve::candidates::Candidate;
use crate::resolve::minimal::{AttemptOutcome, Choices, MinimalResolver, VersionChoice};
use crate::resolve::solver::Solver;
use crate::run::suite::Request;
use crate::tools::uv::Failure;

/// The largest number of trials that run at the same time.
const MAX_WORKERS: usize = 4;

/// The packages of a trial.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Packages {
    /// The minimal cell as it would be if these versions were its floors.
    Minimal(Versions),
    Latest,
}

/// What the search asks about a cell's packages, apart from its trials.
pub trait FloorOracle: TrialOracle<Packages = Packages> {
    /// Returns the usable releases that the project allows, with the oldest first. With `below_floor`,
    /// the package's floor is ignored.
    fn list_releases(&self, name: &Name, below_floor: bool) -> Result<Vec<Candidate>>;

    /// Returns whether `deps.pin` decides the package's version.
    fn is_pinned(&self, name: &Name) -> bool;

    /// Returns the highest versions within `constraints`, or `None` if there are none.
    fn resolve_highest(&self, constraints: Vec<String>) -> Result<Option<Versions>>;
}

/// One environment in which trials run.
pub struct CellOracle<'a> {
    solver: &'a Solver<'a>,
    minimal: MinimalResolver<'a>,
    runner: TrialRunner<'a>,
    /// The choices with which the cell was resolved.
    choices: &'a Choices,
}

/// Returns a plan for each further environment in which trials of the cell can run. There are none
/// if the project has a native build, because one checkout holds only one build's output. Nor are
/// there any in a job or with `project.env-dir`, because the steps then depend on where the environment is.
pub fn plan_extra_environments(plan: &Plan) -> Vec<Plan> {
    if plan.settings.project.env_dir.is_some() || plan.is_job() {
        return Vec::new();
    }
    let further = |number| Plan {
        dir: CellLayout::new(plan.dir.join(format!("{TRIAL_DIRECTORY}{number}"))),
        ..plan.clone()
    };
    (2..=host::cores().min(MAX_WORKERS)).map(further).collect()
}

/// Removes the environment of one of [`plan_extra_environments`].
pub fn remove_environment(plan: &Plan) -> Result<()> {
    let in_cache = Store::cell_directory(&plan.dir.environment());
    Ok(in_cache
        .as_deref()
        .into_iter()
        .chain([&*plan.dir])
        .try_for_each(files::remove)?)
}

impl<'a> CellOracle<'a> {
    pub fn new(solver: &'a Solver<'a>, choices: &'a Choices) -> Result<Self> {
        let cell: &CellInputs<'_> = solver.cell;
        let values = TemplateValues::new(cell).with_assets(&Default::default())?;
        Ok(Self {
            solver,
            minimal: MinimalResolver::new(solver, ImportCheck::new(cell))?,
            choices,
            runner: TrialRunner::new(values, Request::default()),
        })
    }
}

impl FloorOracle for CellOracle<'_> {
    fn list_releases(&self, name: &Name, below_floor: bool) -> Result<Vec<Candidate>> {
        self.minimal.candidates(name, below_floor)
    }

    fn is_pinned(&self, name: &Name) -> bool {
        self.solver.is_pinned(name)
    }

    fn resolve_highest(&self, constraints: Vec<String>) -> Result<Option<Versions>> {
        let mut problem = self.solver.problem_for(None).all_at_once();
        problem.packages.constraints.extend(constraints);
        match self.solver.solve(problem) {
            Err(Failure::Unsolvable(_) | Failure::Build(..)) => Ok(None),
            solved => Ok(Some(solved?.lock.versions())),
        }
    }
}

impl TrialOracle for CellOracle<'_> {
    type Packages = Packages;

    fn run_trial(&self, packages: &Packages, scope: Option<&Scope>) -> Result<TrialResult> {
        let started = Instant::now();
        let mut result = TrialResult::default();
        let resolution = match self.resolve_packages(packages)? {
            Ok(resolution) => resolution,
            Err(failure) => {
                result.failure = Some(failure);
                return Ok(result);
            }
        };
        let versions = resolution.lock.versions().into_iter();
        result.versions = versions
            .map(|(name, version)| (name, version.without_local()))
            .collect();
        match self.runner.install(&resolution) {
            Ok(()) if scope.is_some_and(Scope::is_empty) => {}
            Ok(()) => result.steps = self.runner.run(scope)?,
            Err(Failure::Build(..)) if *packages != Packages::Minimal(Versions::new()) => {
                result.failure = Some(create_cause("the build fails", Vec::new()));
            }
            Err(error) => return Err(error.into()),
        }
        result.seconds = started.elapsed().as_secs_f64();
        Ok(result)
    }
}

impl CellOracle<'_> {
    /// Resolves `packages`. The inner error says why they cannot be used.
    fn resolve_packages(&self, packages: &Packages) -> Result<Result<Resolution, Cause>> {
        let contradiction = || create_cause("these versions contradict each other", Vec::new());
        let Packages::Minimal(moved) = packages else {
            return match self.solver.solve(self.solver.problem_for(None)) {
                Err(Failure::Unsolvable(_) | Failure::Build(..)) => Ok(Err(contradiction())),
                latest => Ok(Ok(latest?)),
            };
        };
        let mut choices = self.choices.clone();
        for (name, version) in moved.clone() {
            if self.minimal.requirements.contains_key(&name) {
                choices
                    .moved
                    .insert(name, VersionChoice::new(version, None));
            } else {
                choices.held.insert(name, version);
            }
        }
        Ok(match self.minimal.attempt(&mut choices, None)? {
            AttemptOutcome::Works(resolution) => Ok(*resolution),
            AttemptOutcome::Unsolvable(_) => Err(contradiction()),
            AttemptOutcome::Broken(broken) => {
                let suspects = broken.suspects.into_iter().map(|(name, _)| name);
                Err(create_cause(&broken.message, suspects.collect()))
            }
        })
    }
}
