//! The code that all commands share: selecting cells, reporting errors and printing results.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};
use std::time::SystemTime;

use serde::Serialize;

use super::{Cells, Global};
use crate::base::command_line::Location;
use crate::base::diagnostic::{Error, Exit, Result};
use crate::base::event::{Event, Note, Reporter};
use crate::base::host::{Host, PASS_ENV_VARIABLE};
use crate::base::process::interrupt;
use crate::base::size::Size;
use crate::base::{paths, schedule, secret, text};
use crate::cache::context::Context;
use crate::cache::listing::LinkMode;
use crate::cache::store::Store;
use crate::import::{Request, discover};
use crate::manifest::Manifest;
use crate::manifest::matrix::Selection;
use crate::net::http::Http;
use crate::ops::cache_maintenance;
use crate::plan::{self, Plan, Planner};
use crate::report::ci_log;
use crate::report::terminal::{Terminal, Verbosity};
use crate::run::services::Services;
use crate::run::{self, WithServices};
use crate::tools::activation::Activation;

/// The state that every command gets.
pub struct App {
    pub context: Context,
    pub terminal: Arc<Terminal>,
    pub json: bool,
    pub config: Option<PathBuf>,
    started: SystemTime,
    /// The smallest `cache.max-size` of the selected cells.
    max_size: OnceLock<Option<Size>>,
    /// Makes sure that what was read instead of a manifest is reported only once.
    described_setup: Once,
}

impl App {
    pub(super) fn new(global: Global) -> Result<Self> {
        Location {
            directory: global.directory.as_deref().map(paths::text),
            config: global.config.as_deref().map(paths::text),
        }
        .register();
        if let Some(directory) = &global.directory {
            std::env::set_current_dir(directory).map_err(|error| {
                Error::usage(format!(
                    "cannot change to the directory {}: {error}",
                    directory.display()
                ))
            })?;
        }
        let mut host = Host::detect()?;
        if !global.pass_env.is_empty() {
            host.vars.set(PASS_ENV_VARIABLE, global.pass_env.join(","));
        }
        let verbosity = match (global.quiet, global.verbose) {
            (true, _) => Verbosity::Quiet,
            (_, true) => Verbosity::Verbose,
            _ => Verbosity::Normal,
        };
        let terminal = Arc::new(Terminal::new(verbosity, &host.vars));
        let offline = global.offline || host.vars.flag("ENVGRID_OFFLINE");
        let report = Reporter::new(Arc::clone(&terminal) as _);
        let context = Context {
            remote_health: Default::default(),
            store: Store::locate(&host)?,
            http: Http::new(&host.vars, offline, report.clone())?,
            report,
            offline,
            refresh: global.refresh,
            install_system: global.install_system,
            link_mode: LinkMode::from_vars(&host.vars)?,
            host,
        };
        secret::keep_whole(&context.store.root().to_string_lossy());
        interrupt::install_handler()?;
        Ok(Self {
            context,
            terminal,
            json: global.json,
            config: global.config,
            started: SystemTime::now(),
            max_size: OnceLock::new(),
            described_setup: Once::new(),
        })
    }

    /// Returns the state that the same command would have if it started now.
    pub(super) fn with_current_time(&self) -> Result<Self> {
        let old = &self.context;
        let host = Host {
            vars: old.host.vars.clone(),
            ..Host::detect()?
        };
        Ok(Self {
            context: Context {
                remote_health: Default::default(),
                store: old.store.clone(),
                http: Http::new(&host.vars, old.offline, old.report.clone())?,
                report: old.report.for_cell(""),
                host,
                ..*old
            },
            terminal: Arc::clone(&self.terminal),
            json: self.json,
            config: self.config.clone(),
            started: SystemTime::now(),
            max_size: OnceLock::new(),
            described_setup: Once::new(),
        })
    }

    /// Returns the manifest, with the cells that the command line asks for by name. Without a
    /// manifest file, it is made from the project's own setup. `args` are those after `--`.
    pub fn manifest_for(&self, selection: &Selection, args: &[String]) -> Result<Arc<Manifest>> {
        let request = Request {
            names: &selection.declared_names(),
            jobs: &selection.list_values("job"),
            pythons: &selection.list_values("python"),
            args: Some(args),
        };
        let loaded = discover::load(self.config.as_deref(), request, &self.context)?;
        self.described_setup.call_once(|| {
            let report = &self.context.report;
            loaded.summary.iter().for_each(|line| report.info(line));
            for warning in &loaded.warnings {
                report.note(Note::new("import", warning));
            }
        });
        Ok(Arc::new(if selection.asks_for_minimal() {
            loaded.manifest.parse_again(true, &self.context.host)?
        } else {
            loaded.manifest
        }))
    }

    /// Returns the manifest, with the cell `name` in it if the project's setup can make that cell.
    pub fn manifest_with(&self, name: &str, args: &[String]) -> Result<Arc<Manifest>> {
        let selection = Selection::parse(&[name.to_owned()]).unwrap_or_default();
        self.manifest_for(&selection, args)
    }

    pub fn manifest(&self) -> Result<Arc<Manifest>> {
        self.manifest_for(&Selection::default(), &[])
    }

    /// Returns the plans of the selected cells, including those for other hosts. The list is never
    /// empty.
    pub(super) fn plans(&self, cells: &Cells) -> Result<Vec<Plan>> {
        let selection = Selection::parse(&cells.selection)?;
        let manifest =
            self.manifest_for(&selection, cells.run_args.as_deref().unwrap_or_default())?;
        let host = &self.context.host;
        let mut selected = plan::select(&manifest, &selection, &self.context)?;
        if cells.run_args.is_some() {
            selected = plan::with_related(&manifest, selected)?;
        }
        let mut planner = Planner::new(&manifest, host, cells.as_of);
        // Nobody wrote such a manifest for envgrid, so one broken cell must not stop the others.
        planner.keeps_going = manifest.made_from.is_some() && cells.run_args.is_some();
        let plan = |cell| {
            Ok(Plan {
                locked: cells.locked,
                ..planner.plan(cell, cells.here)?
            })
        };
        let plans = selected
            .into_iter()
            .map(plan)
            .collect::<Result<Vec<Plan>>>()?;
        self.max_size.get_or_init(|| {
            plans
                .iter()
                .filter_map(|plan| plan.settings.cache.max_size)
                .min()
        });
        Ok(plans)
    }

    /// Returns the same plans as [`Self::plans`], but fails if none is for this host, or if a cell
    /// that was selected by its id is for another host.
    pub(super) fn plans_to_run(&self, cells: &Cells) -> Result<Vec<Plan>> {
        self.check_runnable(self.plans(cells)?, cells)
    }

    /// Does the checks of [`Self::plans_to_run`], and completes the plans of jobs.
    pub(super) fn check_runnable(&self, mut plans: Vec<Plan>, cells: &Cells) -> Result<Vec<Plan>> {
        plan::check_host(
            &plans,
            &Selection::parse(&cells.selection)?,
            &self.context.host,
        )?;
        self.observe_pinned_jobs(&mut plans)?;
        Ok(plans)
    }

    /// Gives each job whose versions envgrid chooses the requirements that it is seen to install.
    pub(super) fn observe_pinned_jobs(&self, plans: &mut [Plan]) -> Result<()> {
        let is_pinned = |plan: &&mut Plan| plan.cell.copy_of.is_some() || plan.locked;
        (plans.iter_mut().filter(is_pinned)).try_for_each(|plan| self.observe_job(plan))
    }

    /// Gives `plan` the requirements that its job is seen to install, if it has a job for this host.
    pub(super) fn observe_job(&self, plan: &mut Plan) -> Result<()> {
        let host = &self.context.host;
        if plan.has_environment()
            || !plan.containers.is_empty()
            || plan.host_mismatch(host).is_some()
        {
            return Ok(());
        }
        let observed =
            run::job::observe(&self.context, plan).map_err(|error| error.context(&plan.cell.id))?;
        observed.apply_to(plan, true, &self.context)
    }

    /// Returns the same plans as [`Self::plans`], for a command that needs each cell's requirements.
    pub(super) fn plans_with_requirements(&self, cells: &Cells) -> Result<Vec<Plan>> {
        let mut plans = self.plans(cells)?;
        // What a job installs is known only on a host that can run it.
        if plans
            .iter()
            .any(|plan| plan.is_job() && plan.host_mismatch(&self.context.host).is_some())
        {
            plans = self.host_plans(cells)?;
        }
        plans
            .iter_mut()
            .try_for_each(|plan| self.observe_job(plan))?;
        Ok(plans)
    }

    /// Returns the plans of the selected cells that are for this host.
    pub(super) fn host_plans(&self, cells: &Cells) -> Result<Vec<Plan>> {
        let mut plans = self.plans_to_run(cells)?;
        plans.retain(|plan| plan.cell.host_mismatch(&self.context.host).is_none());
        Ok(plans)
    }

    /// Returns the plan of the selected cell for this host, and fails if there are several.
    pub(super) fn one_plan(&self, cells: &Cells) -> Result<Plan> {
        single_plan(self.host_plans(cells)?)
    }

    /// Calls `work` for each plan in parallel, and reports the errors. Returns the successful
    /// results, and the worst exit code.
    pub fn for_each_cell<'p, R: Send>(
        &self,
        plans: &'p [Plan],
        work: impl Fn(&'p Plan, Reporter) -> Result<R> + Sync,
    ) -> (Vec<R>, Exit) {
        let results = schedule::parallel(plans, |plan| {
            let report = self.context.report.for_cell(plan.cell.id.as_str());
            let result = work(plan, report.clone());
            report.emit(Event::Idle);
            result.map_err(|error| self.report_error(&report, &error))
        });
        let exit = results
            .iter()
            .filter_map(|result| result.as_ref().err())
            .max()
            .copied();
        (
            results.into_iter().flatten().collect(),
            exit.unwrap_or(Exit::Success),
        )
    }

    /// Reports the command's error, if any, trims the cache, and returns the exit code.
    pub(super) fn finish(&self, result: Result<Exit>) -> Exit {
        let exit = result.unwrap_or_else(|error| self.report_error(&self.context.report, &error));
        self.trim_cache();
        exit
    }

    /// Prepares a cell for use by another program, and returns its variables. The cache is trimmed
    /// here, because that program may replace the envgrid process.
    pub(super) fn enter(
        &self,
        plan: &Plan,
        services: WithServices,
    ) -> Result<(Activation, Services)> {
        let entered = run::prepare_for_command(&self.context, plan, services);
        self.trim_cache();
        entered
    }

    fn trim_cache(&self) {
        if let Some(Some(max_size)) = self.max_size.get() {
            cache_maintenance::trim(&self.context, *max_size, self.started);
        }
    }

    /// Reports an error, and returns its exit code. After an interrupt, nothing is reported.
    pub fn report_error(&self, report: &Reporter, error: &Error) -> Exit {
        report.emit(Event::Idle);
        if interrupt::count() > 0 {
            return Exit::Interrupted;
        }
        report.emit(Event::Error(error));
        error.exit()
    }

    /// Prints a command's result to stdout: `json` with `--json`, and otherwise `text`.
    pub fn show(&self, json: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json {
            return print(&(to_json(json)? + "\n"));
        }
        match text().trim_end() {
            "" => Ok(()),
            text => print(&secret::mask_data(&format!("{text}\n"))),
        }
    }
}

/// Returns `value` as JSON that holds no secret, and no command for a CI provider.
pub(super) fn to_json(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string_pretty(value).map_err(Error::setup)?;
    Ok(ci_log::defuse_json(&secret::mask_json_text(&json)))
}

/// Returns the only plan, for a command that needs exactly one cell.
pub(super) fn single_plan(plans: Vec<Plan>) -> Result<Plan> {
    let [plan] = plans.try_into().map_err(|plans: Vec<Plan>| {
        Error::usage(format!(
            "this command needs exactly one cell, but {} are selected",
            plans.len()
        ))
        .detail(text::join(plans.iter().map(|plan| &plan.cell.id), "\n"))
        .hint("select one cell by its id, or add conditions such as python=3.12")
    })?;
    Ok(plan)
}

/// Writes `text` to stdout unchanged. A closed pipe, as with `| head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::from(error).context("cannot write to stdout"))
        }
        _ => Ok(()),
    }
}
