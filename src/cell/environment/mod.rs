//! Checks a cell's environment against its pins, and creates or repairs it where they differ.

mod build_records;
mod cached;
mod conflicts;
mod contents;
mod editable;
mod editable_files;
mod import_check;
mod launchers;
mod overlay;
mod packages;
pub mod pip;
mod prebuild;
mod precompile;
mod project;
mod project_build;
mod sdist;
mod sharing;
mod stale_extensions;
mod state;
mod universal_wheel;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use self::build_records::BuildRecords;
pub use self::contents::Depth;
pub use self::import_check::{ImportCheck, ModuleSelection};
pub use self::prebuild::prebuild_projects;
use self::project::Project;
pub use self::sharing::run_and_repair_shared_files;
use self::state::{DesiredState, State, Update};
use super::bytecode::Bytecode;
use super::checkout::copy;
use super::inputs::CellInputs;
use super::integrity::Checked;
use super::location;
use super::variables::TemplateValues;
use crate::base::diagnostic::Result;
use crate::base::event::Note;
use crate::base::process::interrupt;
use crate::base::{files, paths};
use crate::cache::listing::LinkMode;
use crate::deps::resolution::Resolution;
use crate::plan::CellLayout;
use crate::python::{Name, venv};
use crate::tools::uv::{Failure, Uv};

/// Runs `work`, and then caches the bytecode that Python compiled for the packages of the finished
/// environment in `dir`.
pub fn with_bytecode_caching<T>(cell: &CellInputs<'_>, work: impl FnOnce() -> T) -> T {
    let (env, state_file) = (cell.plan.dir.environment(), cell.plan.dir.state_file());
    let prepared_at = state_file
        .metadata()
        .and_then(|metadata| metadata.modified())
        .ok();
    // A file's modification time can lag behind the system clock by one tick.
    let since = (SystemTime::now() - Duration::from_millis(10))
        .max(prepared_at.unwrap_or(SystemTime::UNIX_EPOCH));
    let since = cell
        .resources
        .compiler
        .started()
        .unwrap_or(since)
        .min(since);
    let result = work();
    let save_bytecode = || {
        let state: State = files::read_json(&state_file)?;
        Bytecode::new(cell.context, &cell.python, &env)?
            .save(|name| state.has_package(name), since)
            .err()
    };
    if let Some(error) = save_bytecode() {
        cell.report
            .detail(format!("cannot cache the bytecode: {}", error.message()));
    }
    result
}

/// A cell's virtual environment in `dir/env`, together with what it should contain.
pub struct Environment<'a> {
    cell: &'a CellInputs<'a>,
    resolution: &'a Resolution,
    projects: Vec<Project>,
    dir: &'a CellLayout,
    env: PathBuf,
    state_file: PathBuf,
    desired: DesiredState,

    /// Whether this is a trial, which changes the environment without printing progress or reasons.
    is_trial: bool,
}

impl<'a> Environment<'a> {
    /// Works out what the environment should contain, and installs nothing. If the cell has its own
    /// copy of the sources, the copy is brought up to date first.
    pub fn new(cell: &'a CellInputs<'a>, resolution: &'a Resolution) -> Result<Self> {
        cell.plan.state_directory()?;
        if cell.plan.is_job() {
            // The job installs the project itself.
            return Ok(Self::with_projects(cell, resolution, Vec::new()));
        }
        copy::refresh(cell.plan, &cell.context.host.vars, &cell.report)?;
        let locals = cell.inputs.projects(&cell.target).into_iter();
        let projects = locals
            .map(|local| Project::new(local, cell, resolution))
            .collect::<Result<Vec<_>>>()?;
        Ok(Self::with_projects(cell, resolution, projects))
    }

    /// Returns a trial environment that builds no project, and leaves installed projects as they
    /// are.
    pub fn dependencies_only(cell: &'a CellInputs<'a>, resolution: &'a Resolution) -> Self {
        let mut environment = Self::with_projects(cell, resolution, Vec::new());
        if let Some(state) = files::read_json::<State>(&environment.state_file) {
            environment.desired.copy_projects_from(&state);
        }

        environment.into_trial()
    }

    /// Marks the environment as a trial, so that it changes without printing progress or reasons.
    pub fn into_trial(self) -> Self {
        Self {
            is_trial: true,
            ..self
        }
    }

    fn with_projects(
        cell: &'a CellInputs<'a>,
        resolution: &'a Resolution,
        projects: Vec<Project>,
    ) -> Self {
        let dir = &cell.plan.dir;
        let env = dir.environment();
        location::protect(&env, cell);
        let desired = DesiredState::new(
            &env,
            location::in_env_dir(cell.plan).as_deref(),
            &cell.python,
            &resolution.lock,
            &packages::builds(cell, resolution),
            &projects,
        );
        Self {
            cell,
            resolution,
            projects,
            dir,
            env,
            state_file: dir.state_file(),
            desired,

            is_trial: false,
        }
    }

    /// Returns whether the environment can be used as it is.
    pub fn is_ready(&self, depth: Depth) -> bool {
        matches!(self.required_update(depth), Update::None)
    }

    /// Adds a note for each package that needs another version of a local project.
    pub fn note_conflicts(&self) {
        if !self.projects.is_empty() {
            for message in BuildRecords::read(self.dir).conflicts {
                self.cell.report.note(Note::new("conflict", message));
            }
        }
    }

    /// Returns the work that the environment needs, including the projects whose builds are out of
    /// date.
    fn required_update(&self, depth: Depth) -> Update {
        let state = files::read_json::<State>(&self.state_file);
        let outdated = || {
            let records = BuildRecords::read(self.dir);
            let reason = |project: &Project| {
                let record = records.projects.get(&project.name);
                project.outdated(record, self.cell, depth)
            };
            let projects = self.projects.iter();
            projects
                .filter_map(|project| Some((project.name.clone(), reason(project)?)))
                .collect()
        };
        let update = self
            .desired
            .required_update(state.as_ref(), &self.env, depth, outdated);
        if matches!(
            (&update, depth),
            (Update::Rebuild(_), _) | (Update::None, Depth::Packages)
        ) {
            return update;
        }
        // Copies become the default when the cache is read-only or full, which is no reason to
        // give up a finished environment.
        let link_mode = match update {
            Update::None => self.required_link_mode(),
            _ => Some(self.link_mode()),
        };
        if state.is_some_and(|state| state.is_linked) && link_mode == Some(LinkMode::Copy) {
            return Update::Rebuild(Some("it needs its own copies of the packages".to_owned()));
        }
        self.describe_damage()
            .map_or(update, |reason| Update::Rebuild(Some(reason)))
    }

    fn report_progress(&self, message: String) {
        if !self.is_trial {
            self.cell.report.progress(message);
        }
    }

    /// Creates or updates the environment so that it contains exactly the cell's pins and projects.
    pub fn sync(&self) -> Result<(), Failure> {
        self.cell.lock_directory()?;
        self.prepare_build_directory()?;
        let update = self.required_update(Depth::Files);
        let explain = |action: &str, reason: &Option<String>| {
            if let Some(reason) = reason
                && !self.is_trial
            {
                self.cell
                    .report
                    .info(format!("{action} the environment: {reason}"));
            }
        };
        match &update {
            Update::None => return Ok(()),
            Update::Partial { reason, .. } => explain("updating", reason),
            Update::Rebuild(reason) => explain("rebuilding", reason),
        }
        files::remove(&self.state_file)?;
        let mut checked = Checked::begin();
        let uv = self.cell.uv();
        let mut desired = self.desired.clone();
        let mut records = BuildRecords::read(self.dir);
        let is_updated = match &update {
            Update::Partial { names, .. } => self.replace_packages(&uv, names, &mut records)?,
            _ => false,
        };
        if !is_updated {
            self.cell.resources.compiler.stop();
            records.projects.clear();
            checked = self.create(&uv, &location::recreate(&self.env, self.cell)?)?;
            self.finish_install(&uv, |_| true, &mut records)?;
            desired
                .retain_projects(|name| self.projects.iter().any(|project| project.name == *name));
        }
        launchers::rewrite_shebangs(&location::for_commands(self.env.clone()))?;
        pip::install_shim(&self.env, &self.cell.python)?;
        let projects = desired.project_names();
        records.projects.retain(|name, _| projects.contains(&name));
        records.conflicts = conflicts::find(&self.env, &projects, &self.cell.target);
        records.write(self.dir)?;
        checked.write(self.dir);
        let is_linked = self.link_mode() == LinkMode::Hardlink;
        Ok(files::write_json(
            &self.state_file,
            &desired.into_state(&self.env, self.is_trial, is_linked),
        )?)
    }

    /// Creates `{{ cell.build }}`. The directory is emptied if it was filled for another interpreter,
    /// other settings, another path or another toolchain, because CMake would keep using the old ones.
    fn prepare_build_directory(&self) -> Result<()> {
        let directory = self.dir.build();
        let inputs_file = self.dir.build_settings_file();
        let inputs = (
            self.cell.python.fingerprint(),
            project::build_settings(self.cell)?,
            paths::text(&directory),
            location::in_env_dir(self.cell.plan).is_some(),
        );
        let has_new_toolchain = || {
            let records = BuildRecords::read(self.dir).projects;
            let vars = &self.cell.context.host.vars;
            records
                .values()
                .any(|record| record.inputs.toolchain.find_change(vars).is_some())
        };
        if !self.is_trial
            && (files::read_json(&inputs_file).as_ref() != Some(&inputs) || has_new_toolchain())
        {
            files::remove(&directory)?;
            files::write_json(&inputs_file, &inputs)?;
        }
        Ok(fs_err::create_dir_all(directory)?)
    }

    /// Replaces the named packages and projects. Returns `false` if one cannot be uninstalled, or if
    /// that would break another package that ships one of the same files.
    fn replace_packages(
        &self,
        uv: &Uv<'_>,
        names: &[Name],
        records: &mut BuildRecords,
    ) -> Result<bool, Failure> {
        let installed = venv::installed(&self.env);
        let (replaced, unchanged): (Vec<_>, Vec<_>) =
            installed.iter().partition(|(name, _)| names.contains(name));
        let removed_files: HashSet<String> = replaced
            .iter()
            .flat_map(|(_, distribution)| distribution.files())
            .collect();
        if unchanged
            .iter()
            .flat_map(|(_, distribution)| distribution.files())
            .any(|file| removed_files.contains(&file))
        {
            return Ok(false);
        }
        // uv refuses a package whose wheel ships an incomplete `.egg-info` directory, for example.
        let replaced: Vec<_> = replaced.iter().map(|(name, _)| *name).collect();
        if !replaced.is_empty() {
            self.cell.resources.compiler.stop();
        }
        if uv.uninstall(&self.env, &replaced).is_err() {
            interrupt::check()?;
            return Ok(false);
        }
        let may_link = self.link_mode() == LinkMode::Hardlink;
        self.install_packages(uv, (&self.env, may_link), |name| names.contains(name))?;
        self.finish_install(uv, |name| names.contains(name), records)?;
        Ok(true)
    }

    /// Restores the bytecode of the selected packages, and installs the selected projects.
    fn finish_install(
        &self,
        uv: &Uv<'_>,
        is_selected: impl Fn(&Name) -> bool,
        records: &mut BuildRecords,
    ) -> Result<(), Failure> {
        if let Some(bytecode) = Bytecode::new(self.cell.context, &self.cell.python, &self.env) {
            let is_package = |name: &Name| self.resolution.lock.get(name).is_some();
            if !bytecode.restore(|name| is_selected(name) && is_package(name))? {
                precompile::start(self.cell, &self.env);
            }
        }
        for project in self
            .projects
            .iter()
            .filter(|project| is_selected(&project.name))
        {
            let announce = || self.report_progress(format!("building {}", project.name));
            let values = TemplateValues::new(self.cell);
            let previous = records.projects.remove(&project.name);
            let record = project.install(uv, &values, previous.as_ref(), announce)?;
            records
                .projects
                .extend(record.map(|record| (project.name.clone(), record)));
        }
        Ok(())
    }
}
