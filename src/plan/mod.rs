//! Works out everything that a cell would do. Planning needs no network, and works for any
//! platform.

mod assets;
mod describe;
mod key_inputs;
mod layout;
mod select;
mod services;
mod steps;
#[cfg(test)]
mod tests;
mod values;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

pub use self::assets::PlannedAsset;
pub use self::key_inputs::KeyInputs;
pub use self::layout::{CellLayout, LOGS};
pub use self::select::{check_host, select, with_related};
pub use self::services::{PlannedService, ServiceSource};
pub use self::values::caller_value;
use crate::base::command_line::CommandLine;
use crate::base::diagnostic::{Error, Result, Span};
use crate::base::event::Reporter;
use crate::base::host::{Host, Platform};
use crate::base::image::Image;
use crate::base::time::{self, AsOf, Period};
use crate::base::{files, paths, secret};
use crate::cache::context::Context;
use crate::cache::remote::Remote;
use crate::deps::conda;
use crate::deps::pyproject::PyProject;
use crate::deps::requirements::{
    self, DependencyInputs, DepsEntries, FetchedInputs, ProjectLocation,
};
use crate::deps::resolution::Resolution;
use crate::manifest::env::Env;
use crate::manifest::matrix::{Cell, Release};
use crate::manifest::project::Workdir;
use crate::manifest::step::Step;
use crate::manifest::template::{Template, Variable};
use crate::manifest::toml_tree::Located;
use crate::manifest::{self, Manifest, Settings};
use crate::python::PythonRequest;

/// The directory next to the manifest that holds the files of all cells.
pub const STATE_DIRECTORY: &str = ".envgrid";
/// The directory in [`STATE_DIRECTORY`] that holds replays. It cannot clash with a cell's directory, because
/// no cell id starts with a dot.
pub const REPLAY_DIRECTORY: &str = ".replay";
/// The directory in [`STATE_DIRECTORY`] that holds the files of cells that run in a container.
pub const CONTAINER_DIRECTORY: &str = ".container";
/// The start of the name of a directory, in a cell's own, in which a search runs further trials.
pub const TRIAL_DIRECTORY: &str = ".trial-";
/// The directory in which `bounds` leaves its patch and its account, relative to the manifest.
pub const BOUNDS_DIRECTORY: &str = ".envgrid/.bounds";
/// The directory that `ci collect` copies results to, relative to the manifest.
pub const RESULTS_DIRECTORY: &str = ".envgrid/.results";

/// The limit on the total number of requirements, steps, variables and assets in all the plans of
/// one command.
const MAX_ITEMS: usize = 500_000;

/// Packages that were chosen in advance, for example by a record, and so are not resolved.
#[derive(Debug, Clone, Default)]
pub struct Preselected {
    pub resolution: Option<Resolution>,
    pub conda: Option<Vec<conda::Package>>,
    /// The exact version of each service.
    pub services: BTreeMap<String, String>,
}

/// Everything that one cell would do, worked out without installing anything.
#[derive(Debug, Clone)]
pub struct Plan {
    pub manifest: Arc<Manifest>,
    pub cell: Cell,
    /// Whether the cell is meant for another host, but runs as if it were meant for this one.
    pub moved: bool,
    /// Whether the cell's versions must come from its lock.
    pub locked: bool,
    /// Whether the snapshot was chosen on the command line.
    pub has_as_of: bool,
    pub settings: Arc<Settings>,
    /// The entries of `[deps]`, with their templates filled in.
    pub entries: Arc<DepsEntries>,
    /// The requirements that were read from `entries`, and from the files that they name.
    pub inputs: Arc<DependencyInputs>,
    /// The URLs of `deps.index`. The caller's variables appear in them as `${VAR}`.
    pub index_urls: Vec<String>,
    pub snapshot: Timestamp,
    /// The snapshot for the project's own build tools. It is never older than the start of the
    /// current period, because the project's sources are current even if the snapshot is old.
    pub build_snapshot: Timestamp,
    /// The steps whose `when` and `unless` select this cell.
    pub steps: Vec<Step>,
    pub assets: Vec<PlannedAsset>,
    pub services: Vec<PlannedService>,
    /// The image that the manifest names for the cell.
    pub image: Option<Image>,
    /// The images in which this command may run the cell, with the best first. If there are none, the
    /// cell runs on this machine.
    pub containers: Vec<Image>,
    /// The address in `cache.remote`. The caller's variables appear in it as `${VAR}`.
    pub remote: Option<String>,
    /// The directory that holds the cell's files.
    pub dir: CellLayout,
    pub preselected: Preselected,
    /// The `site-packages` directories of a job's tests, if the cell's versions replace the ones that
    /// the job installs there.
    pub pinned_directories: Option<Vec<PathBuf>>,
    /// The reason why the cell's requirements could not be read. Such a cell refuses to run.
    pub unreadable: Option<Error>,
}

/// Makes plans for cells. Each set of requirements is read only once, however many cells share it.
pub struct Planner<'a> {
    manifest: &'a Arc<Manifest>,
    host: &'a Host,
    as_of: Option<AsOf>,
    /// The requirements that were already read, by a key that is made from their entries.
    inputs_cache: HashMap<String, (Arc<DepsEntries>, Arc<DependencyInputs>)>,
    /// The running total that [`MAX_ITEMS`] limits.
    item_count: usize,
    /// Whether a cell with unreadable requirements gets a plan that refuses to run, so that the
    /// other cells still do.
    pub keeps_going: bool,
}

impl<'a> Planner<'a> {
    pub fn new(manifest: &'a Arc<Manifest>, host: &'a Host, as_of: Option<AsOf>) -> Self {
        Self {
            manifest,
            host,
            as_of,
            inputs_cache: HashMap::new(),
            item_count: 0,
            keeps_going: false,
        }
    }

    /// Makes the plan for a cell. If `here` is set, a cell for another host is planned as if it
    /// were meant for this host.
    pub fn plan(&mut self, cell: &Cell, here: bool) -> Result<Plan> {
        let moved = here && cell.host_mismatch(self.host).is_some();
        let cell = if moved {
            cell.moved_to(self.host)
        } else {
            cell.clone()
        };
        let settings = Arc::clone(self.manifest.settings(&cell.id, moved));
        let ((entries, inputs), unreadable) = match self.inputs(&cell, &settings) {
            Ok(read) => (read, None),
            Err(error) if self.keeps_going => (Default::default(), Some(error)),
            Err(error) => return Err(error),
        };
        self.item_count += inputs.requirements.len()
            + settings.steps.len()
            + settings.env.len()
            + settings.assets.len();
        if self.item_count > MAX_ITEMS {
            return Err(Error::usage(format!(
                "the cells have more than {MAX_ITEMS} requirements, steps, variables and assets"
            ))
            .hint("select fewer cells"));
        }
        secret::keep_whole(&paths::text(
            &Path::new(STATE_DIRECTORY).join(cell.id.as_str()),
        ));
        for step in &settings.steps {
            secret::keep_whole(&step.name);
        }
        let period = if cell.release == Release::Pre {
            Period::Daily
        } else {
            settings.cache.period
        };
        let as_of = self
            .as_of
            .or(settings.deps.as_of)
            .unwrap_or(AsOf::StartOf(period));
        let applies =
            |step: &&Step| manifest::applies(&step.when, &step.unless, &cell, &self.host.vars);
        let index_urls = settings
            .deps
            .index
            .iter()
            .map(|index| Ok(self.render(&index.url, &cell)?.0));
        let plan = Plan {
            manifest: Arc::clone(self.manifest),
            index_urls: index_urls.collect::<Result<_>>()?,
            snapshot: as_of.snapshot(self.host.now),
            build_snapshot: as_of
                .snapshot(self.host.now)
                .max(period.start(self.host.now)),
            steps: settings.steps.iter().filter(applies).cloned().collect(),
            assets: self.assets(&cell, &settings)?,
            services: self.services(&cell, &settings)?,
            image: self.image(&cell, &settings)?,
            containers: Vec::new(),
            remote: settings
                .cache
                .remote
                .as_ref()
                .map(|remote| self.render(remote, &cell))
                .transpose()?
                .map(|(url, _)| url),
            dir: CellLayout::new(cells_directory(self.manifest, self.host).join(cell.id.as_str())),
            cell,
            moved,
            locked: false,
            has_as_of: self.as_of.is_some(),
            preselected: Preselected::default(),
            pinned_directories: None,
            unreadable,
            settings,
            entries,
            inputs,
        };
        // Check the templates here, so that a mistake is found before anything is installed.
        for (variable, range) in plan.variables() {
            known_value(variable, &plan.cell).map_err(|error| error.at(&plan.span(range)))?;
            if let Variable::Asset(name) = variable
                && !plan.assets.iter().any(|asset| asset.name == *name)
            {
                let error = plan
                    .span(range)
                    .error(format!("the cell {} has no asset `{name}`", plan.cell.id));
                return Err(error.suggest(name, plan.assets.iter().map(|asset| &asset.name)));
            }
            let services = || plan.services.iter().map(|service| &service.name);
            if let Variable::Service(name, _) = variable
                && services().all(|other| other != name)
            {
                let message = format!("the cell {} has no service `{name}`", plan.cell.id);
                return Err(plan.span(range).error(message).suggest(name, services()));
            }
        }
        Ok(plan)
    }

    /// Fills in the templates of `[deps]` and reads the requirements, unless an earlier cell had
    /// the same entries.
    fn inputs(
        &mut self,
        cell: &Cell,
        settings: &Settings,
    ) -> Result<(Arc<DepsEntries>, Arc<DependencyInputs>)> {
        let deps = &settings.deps;
        let render = |list: &Vec<Located<Template>>| {
            list.iter()
                .map(|template| self.render(template, cell))
                .collect::<Result<Vec<_>>>()
        };
        let entries = DepsEntries {
            runtime: match settings.run_as {
                Some(_) => Some(Vec::new()),
                None => deps.runtime.as_ref().map(render).transpose()?,
            },
            tools: deps.tools.as_ref().map(render).transpose()?,
            pins: render(&deps.pin)?,
            prune: deps.prune.clone(),
        };
        let lines = entries
            .runtime
            .iter()
            .flatten()
            .chain(entries.tools.iter().flatten())
            .chain(&entries.pins);
        let lines: Vec<_> = lines.map(|(line, span)| (line, span.range.start)).collect();
        let key = format!(
            "{lines:?} {:?} {} {}",
            entries.prune,
            entries.runtime.is_some(),
            entries.tools.is_some()
        );
        if let Some(cached) = self.inputs_cache.get(&key) {
            return Ok(cached.clone());
        }
        let inputs = requirements::read(
            &entries,
            &self.manifest.root,
            &self.host.vars,
            &FetchedInputs::default(),
        )?;
        Ok(self
            .inputs_cache
            .entry(key)
            .or_insert((Arc::new(entries), Arc::new(inputs)))
            .clone())
    }

    fn render(&self, template: &Located<Template>, cell: &Cell) -> Result<(String, Span)> {
        let span = self.manifest.span(&template.range);
        Ok((
            self.render_early(template, cell)
                .map_err(|error| error.at(&span))?,
            span,
        ))
    }

    /// Fills in a template before the cell is prepared. The caller's variables become `${NAME}`, as
    /// in pip's requirements files.
    fn render_early(&self, template: &Template, cell: &Cell) -> Result<String> {
        template.render(|variable| match (variable, known_value(variable, cell)?) {
            (_, Some(value)) => Ok(value),
            (Variable::EnvOr(name, default), _) if self.host.vars.non_empty(name).is_none() => {
                self.render_early(default, cell)
            }
            (Variable::Env(name) | Variable::EnvOr(name, _), _) => Ok(format!("${{{name}}}")),
            (Variable::ProjectDir, _) => Ok(paths::text(&self.manifest.root)),
            _ => Err(Error::usage(format!(
                "`{variable}` is not known before the cell is prepared"
            ))),
        })
    }
}

/// Returns the directory that holds the cells' own directories. In a container it is another one than on
/// the host, because their environments differ.
pub fn cells_directory(manifest: &Manifest, host: &Host) -> PathBuf {
    let mut directory = manifest.root.join(STATE_DIRECTORY);
    directory.extend(host.is_own_container().then_some(CONTAINER_DIRECTORY));
    directory
}

/// Returns a template value that depends only on the cell's keys. Returns `None` for any other
/// value, such as one that needs a prepared cell.
pub fn known_value(variable: &Variable, cell: &Cell) -> Result<Option<String>> {
    let key = match variable {
        Variable::Matrix(key) => key.as_str(),
        Variable::CellId => return Ok(cell.implied("id")),
        Variable::CellPlatform => return Ok(cell.implied("platform")),
        _ => return Ok(None),
    };
    let value = cell.get(key).ok_or_else(|| {
        Error::usage(format!(
            "the cell {} has no value for `{variable}`",
            cell.id
        ))
        .suggest(key, cell.values.keys())
        .hint("use `matrix.defaults` to give a value to the cells that do not have this key")
    })?;
    Ok(Some(value.to_string()))
}

impl Plan {
    pub fn span(&self, range: &Range<usize>) -> Span {
        self.manifest.span(range)
    }

    /// Returns the directory that contains the manifest.
    pub fn root(&self) -> &Path {
        &self.manifest.root
    }

    /// Fails if the cell must not run, because its verdict could be wrong.
    pub fn check_supported(&self) -> Result<()> {
        let reasons = &self.settings.unsupported;
        if reasons.is_empty() {
            return self.unreadable.clone().map_or(Ok(()), Err);
        }
        let hint = match &self.manifest.made_from {
            Some(_) if self.is_job() => "`--config` can name a changed copy of the file".to_owned(),
            Some(_) => format!(
                "run it with the project's own tool, or write a manifest with `{}` and complete it",
                CommandLine::new("import")
            ),
            None => "complete the cell in the manifest, and then remove `unsupported`".to_owned(),
        };
        Err(
            Error::usage("this cell cannot run as the project's own tool would run it")
                .detail(reasons.join("\n"))
                .hint(hint),
        )
    }

    /// Returns the reason why the cell cannot run, either on this host or in its container.
    pub fn host_mismatch(&self, host: &Host) -> Option<String> {
        if self.containers.is_empty() {
            return self.cell.host_mismatch(host);
        }
        let is_declared = ["os", "platform"]
            .iter()
            .any(|key| self.cell.values.contains_key(*key));
        let platform = self
            .cell
            .platform
            .filter(|platform| is_declared && *platform != Platform::Linux);
        platform.map(|platform| format!("it is for {platform}, and a container runs Linux"))
    }

    pub fn has_suite(&self) -> bool {
        self.steps.iter().any(|step| step.suite.is_some())
    }

    /// Starts a command that selects this cell, at the same snapshot.
    pub fn command(&self, command: &str) -> CommandLine {
        CommandLine::new(command)
            .word(&self.cell.id)
            .option("--as-of", self.has_as_of.then(|| time::show(self.snapshot)))
            .flag("--here", self.moved)
    }

    /// Returns the cell's remote cache, if the manifest names one.
    pub fn remote_cache<'a>(
        &self,
        context: &'a Context,
        report: &'a Reporter,
    ) -> Option<Remote<'a>> {
        let address = self
            .remote
            .as_deref()
            .filter(|address| !address.is_empty())?;
        Some(Remote::new(address, self.root(), context, report))
    }

    /// Returns the path of the cell's lock, which may not exist.
    pub fn lock_file(&self) -> PathBuf {
        let directory = self
            .root()
            .join(self.settings.deps.lock_dir.as_deref().unwrap_or("locks"));
        paths::normalize(&directory.join(self.cell.id.as_str()).join("pylock.toml"))
    }

    /// Returns the directory in which the project is built and the steps run.
    pub fn workdir(&self) -> PathBuf {
        match self.settings.project.workdir {
            // A job has a workspace of its own.
            Workdir::Copy if !self.is_job() => self.dir.sources(),
            _ => self.root().to_owned(),
        }
    }

    /// Returns whether the cell's steps install their own packages.
    pub fn is_job(&self) -> bool {
        self.settings.run_as.is_some()
    }

    /// Returns whether envgrid installs the cell's packages.
    pub fn has_environment(&self) -> bool {
        !self.is_job() || self.pinned_directories.is_some()
    }

    /// Maps a path in the checkout to the same path in [`Self::workdir`]. A path outside the
    /// checkout is returned unchanged.
    pub fn in_workdir(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.root()).map_or_else(
            |_| path.to_owned(),
            |inner| paths::normalize(&self.workdir().join(inner)),
        )
    }

    /// Returns the directory that holds the files of all cells, after creating it with a `.gitignore`
    /// that makes git ignore it.
    pub fn state_directory(&self) -> Result<PathBuf> {
        let directory = self.root().join(STATE_DIRECTORY);
        // A loss of power can leave the file empty.
        if files::stamp_of(&directory.join(".gitignore")).is_none_or(|(size, _)| size == 0) {
            files::write(&directory.join(".gitignore"), "*\n")?;
        }
        Ok(directory)
    }

    /// Returns the cell's `python`, or else a request for any Python that the project allows.
    pub fn python(&self) -> PythonRequest {
        let allowed = || {
            if self.is_job() {
                let pyproject = PyProject::read(self.root(), self.root()).ok()??;
                return pyproject.requires_python().cloned();
            }
            let own = ProjectLocation::Directory(self.root().to_owned());
            let application = self
                .inputs
                .applications
                .iter()
                .filter(|local| local.location == own);
            application
                .chain(&self.inputs.local_projects)
                .find_map(|local| local.requires_python.clone())
        };
        self.cell
            .python
            .clone()
            .unwrap_or_else(|| PythonRequest::range(&allowed().unwrap_or_default()))
    }

    /// Returns every template value that the cell's variables and steps use, with its position in
    /// the manifest.
    pub fn variables(&self) -> impl Iterator<Item = (&Variable, &Range<usize>)> {
        fn env_templates(env: &Env) -> impl Iterator<Item = (&Template, &Range<usize>)> {
            env.values().flat_map(|value| {
                value
                    .templates()
                    .into_iter()
                    .map(|template| (template, &value.range))
            })
        }
        let step_templates = self.steps.iter().flat_map(|step| {
            let run = step
                .run
                .as_slice()
                .iter()
                .map(|template| (template, &step.run.range));
            let others = step
                .cwd
                .iter()
                .chain(&step.default_args)
                .map(|template| (&**template, &template.range));
            run.chain(others)
                .chain(env_templates(&step.env))
                .chain(step.suite.iter().flat_map(|suite| suite.templates()))
        });
        let service_templates = self.services.iter().flat_map(|service| {
            let templates = service.settings.templates();
            templates.map(|template| (template, &service.range))
        });
        let templates = env_templates(&self.settings.env)
            .chain(step_templates)
            .chain(service_templates);
        templates.flat_map(|(template, range)| {
            template.variables().map(move |variable| (variable, range))
        })
    }
}
