//! Provides the values of a cell's templates, and the variables that its commands run with.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::endpoint::Endpoint;
use super::inputs::CellInputs;
use super::location;
use crate::assets::{self, Assets, Contents};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Platform;
use crate::base::{host, paths, secret, shell, text};
use crate::manifest::env::EnvValue;
use crate::manifest::one_or_many::OneOrMany;
use crate::manifest::step::Step;
use crate::manifest::template::{Template, Variable};
use crate::manifest::toml_tree::Located;
use crate::plan::{CellLayout, PlannedAsset, caller_value, known_value};
use crate::python::venv;
use crate::tools::activation::Activation;

pub const HASH_SEED: &str = "PYTHONHASHSEED";
pub const UV_PROJECT_ENVIRONMENT: &str = "UV_PROJECT_ENVIRONMENT";
pub const PYTEST_PLUGINS: &str = "PYTEST_PLUGINS";
pub const UV_NO_SYNC: &str = "UV_NO_SYNC";

/// The values that a cell's templates can refer to.
#[derive(Clone)]
pub struct TemplateValues<'a> {
    pub cell: &'a CellInputs<'a>,
    pub dir: CellLayout,
    /// The value of `{{ project.dir }}`.
    pub project_directory: PathBuf,
    /// The value of `{{ args }}`.
    pub args: Vec<String>,
    /// The value of `{{ jobs }}`.
    pub jobs: usize,
    /// Whether other cells of this run have their steps running at the same time.
    pub is_concurrent: bool,
    /// The cell's assets, or `None` while the cell is being prepared.
    pub assets: Option<Arc<Assets>>,
    /// The services that are running, or are about to.
    pub services: Vec<Endpoint>,
}

impl<'a> TemplateValues<'a> {
    pub fn new(cell: &'a CellInputs<'a>) -> Self {
        Self {
            cell,
            dir: cell.plan.dir.clone(),
            project_directory: cell.plan.workdir(),
            args: Vec::new(),
            jobs: host::cores(),
            is_concurrent: false,
            assets: None,
            services: Vec::new(),
        }
    }

    /// Fetches or checks the cell's assets. An asset in `known` gets the content that is listed
    /// there.
    pub fn with_assets(self, known: &Contents) -> Result<Self> {
        let CellInputs {
            context,
            plan,
            report,
            ..
        } = self.cell;
        Ok(Self {
            assets: Some(Arc::new(assets::provide(context, plan, known, report)?)),
            ..self
        })
    }

    /// Checks that the interpreter has the header and the library, if a template asks for them.
    /// This lets the cell fail before any step runs.
    pub fn with_development_files(self) -> Result<Self> {
        let plan = self.cell.plan;
        let env = plan
            .steps
            .iter()
            .flat_map(|step| &step.env)
            .chain(&plan.settings.env);
        let mut uses: Vec<_> = env
            .map(|(_, value)| (&value.range, value.templates()))
            .collect();
        for step in &plan.steps {
            uses.push((&step.run.range, step.run.as_slice().iter().collect()));
            uses.extend(
                step.default_args
                    .iter()
                    .chain(&step.cwd)
                    .map(|template| (&template.range, vec![&**template])),
            );
        }
        for (range, templates) in uses {
            for variable in templates.into_iter().flat_map(Template::variables) {
                if matches!(variable, Variable::PythonInclude | Variable::PythonLibrary) {
                    self.get(variable)
                        .map_err(|error| error.at(&plan.span(range)))?;
                }
            }
        }
        Ok(self)
    }

    /// Returns the path of the cell's virtual environment. Builds get the link, whose path does not
    /// depend on the cache. Once the cell is prepared, commands get the directory itself.
    pub fn env(&self) -> PathBuf {
        let link = self.dir.environment();
        match self.assets {
            Some(_) => location::for_commands(link),
            None => location::for_search_path(link),
        }
    }

    /// Returns the value of one template variable.
    pub fn get(&self, variable: &Variable) -> Result<String> {
        let CellInputs {
            context,
            plan,
            python,
            ..
        } = self.cell;
        let missing = |what: &str| {
            Error::setup(format!(
                "`{variable}` has no value: {} at {} has no {what}",
                python.describe(),
                python.prefix.display()
            ))
            .hint(
                "install the interpreter's development files, such as Debian's python3-dev, \
                 or use another build of Python",
            )
        };
        Ok(match variable {
            Variable::Matrix(_) | Variable::CellId | Variable::CellPlatform => {
                known_value(variable, &plan.cell)?
                    .unwrap_or_else(|| context.host.platform.to_string())
            }
            Variable::Env(name) => caller_value(name, &context.host.vars)?.to_owned(),
            Variable::EnvOr(name, default) => match context.host.vars.get(name) {
                Some(value) => value.to_owned(),
                None => self.render(default)?,
            },
            Variable::Split(inner) => self.get(inner)?,
            Variable::Asset(name) => {
                let tree = self.assets.as_ref().and_then(|assets| assets.get(name));
                let tree = tree.ok_or_else(|| {
                    Error::usage(format!(
                        "`{variable}` is not known before the cell is prepared"
                    ))
                })?;
                paths::text(&tree.path)
            }
            Variable::Service(name, value) => {
                let endpoint = self.services.iter().find(|service| service.name == *name);
                let message =
                    || format!("`{variable}` has no value while the service is not running");
                endpoint.ok_or_else(|| Error::usage(message()))?.get(*value)
            }
            Variable::ProjectDir => paths::text(&self.project_directory),
            Variable::CellDir => paths::text(&self.dir),
            Variable::CellEnv => paths::text(&self.env()),
            Variable::CellTmp => {
                std::fs::create_dir_all(self.dir.temporary())?;
                paths::text(&self.dir.temporary())
            }
            Variable::PythonScripts => paths::text(&venv::scripts_dir(&self.env())),
            Variable::PythonSitePackages => paths::text(&venv::site_packages(&self.env())),
            Variable::PythonVersion => {
                text::join(python.target.version.release().iter().take(2), ".")
            }
            Variable::PythonTag => {
                let target = &python.target;
                (target.implementation).short_name(target.version.release(), target.free_threaded())
            }
            Variable::PythonImplementation => python.target.implementation.name().to_lowercase(),
            Variable::PathSeparator => context.host.platform.path_separator().to_owned(),
            Variable::CellBuild => paths::text(&self.dir.build()),
            Variable::PythonExecutable => paths::text(&venv::python(&self.env())),
            Variable::PythonInclude => {
                paths::text(&python.include().ok_or_else(|| missing("Python.h"))?)
            }
            Variable::PythonLibrary => {
                paths::text(&python.library().ok_or_else(|| missing("library"))?)
            }
            Variable::PythonAbi => python.target.abi_tag(),
            Variable::ArgsOr(default) if self.args.is_empty() => self.render(default)?,
            Variable::Args | Variable::ArgsOr(_) => self.args.join(" "),
            Variable::Jobs => self.jobs.to_string(),
        })
    }

    /// Returns the words that a template variable stands for in a command.
    pub fn words(&self, variable: &Variable) -> Result<Vec<String>> {
        let of_default = |default: &Template| default.render_words(|inner| self.words(inner));
        match variable {
            Variable::ArgsOr(default) if self.args.is_empty() => of_default(default),
            Variable::Args | Variable::ArgsOr(_) => Ok(self.args.clone()),
            Variable::Split(inner) => match &**inner {
                Variable::EnvOr(name, default) if !self.is_set(name) => of_default(default),
                inner => shlex::split(&self.get(inner)?).ok_or_else(|| {
                    Error::usage(format!("a quote is not closed in the value of `{inner}`"))
                }),
            },
            single => Ok(vec![self.get(single)?]),
        }
    }

    /// Returns a step's command for display. The values of the caller's variables are not shown,
    /// because they may be secrets.
    pub fn show_command(&self, step: &Step) -> String {
        let is_hidden = |variable: &Variable| match variable {
            Variable::Env(_) => true,
            Variable::EnvOr(name, _) => self.is_set(name),
            _ => false,
        };
        let shown_words = |variable: &Variable| {
            let is_hidden = variable.with_contained().into_iter().any(is_hidden);
            let words = self.words(variable).ok().filter(|_| !is_hidden)?;
            Some(Vec::from_iter(
                words.iter().map(|word| secret::mask(word).to_string()),
            ))
        };
        let show = |template: &Template, join: fn(Vec<String>) -> String| {
            let value = |variable: &Variable| {
                Ok(shown_words(variable).map_or_else(|| variable.to_string(), join))
            };
            template.render(value).unwrap_or_default()
        };
        match &*step.run {
            OneOrMany::One(script) => show(script, shell::quote).trim().to_owned(),
            OneOrMany::Many(words) => shell::quote(words.iter().flat_map(|word| {
                let several = word.as_variable().and_then(shown_words);
                several.unwrap_or_else(|| vec![show(word, |words| words.join(" "))])
            })),
        }
    }

    /// Creates a temporary directory in the cache, or in the cell's directory if the cache is
    /// read-only.
    pub fn create_temporary_directory(&self) -> Result<TempDir> {
        let in_cache = self.cell.context.store.temp_dir();
        Ok(in_cache.or_else(|_| tempfile::tempdir_in(&*self.dir))?)
    }

    /// Creates a temporary directory that other users cannot read.
    pub fn create_private_directory(&self) -> Result<TempDir> {
        let directory = self.create_temporary_directory()?;
        #[cfg(unix)]
        fs_err::set_permissions(
            directory.path(),
            std::os::unix::fs::PermissionsExt::from_mode(0o700),
        )?;
        Ok(directory)
    }

    fn is_set(&self, name: &str) -> bool {
        self.cell.context.host.vars.get(name).is_some()
    }

    pub fn render(&self, template: &Template) -> Result<String> {
        template.render(|variable| self.get(variable))
    }

    /// Returns the variables that builds and steps have in common.
    pub fn base_variables(&self) -> Activation {
        let CellInputs {
            plan,
            python,
            system,
            ..
        } = self.cell;
        let mut activation = self.cell.activation();
        let env = self.env();
        activation.set("ENVGRID_CELL", Some(plan.cell.id.as_str()));
        activation.set("VIRTUAL_ENV", Some(&env));
        python.activate(
            &venv::python(&env),
            plan.settings.system.python_library_path,
            &mut activation,
        );
        activation.surround("PATH", &[paths::text(&venv::scripts_dir(&env))], &[]);
        if system.conda.is_some() {
            // CMake searches these directories before `PATH`, and the conda prefix may contain another
            // Python. The cell's own Python has to come first.
            activation.surround(
                "CMAKE_PREFIX_PATH",
                &[paths::text(&env), paths::text(&venv::scripts_dir(&env))],
                &[],
            );
        }
        activation
    }

    /// Returns the variables for every step, and for `envgrid exec`, `shell` and `env`.
    pub fn activate(&self) -> Result<Activation> {
        let plan = self.cell.plan;
        let mut activation = self.base_variables();
        activation.check().map_err(Error::setup)?;
        activation.set("ENVGRID_ATTEMPT", Some("1"));
        let Some(assets) = &self.assets else {
            // While the cell is being prepared, a variable that cannot be rendered yet is left out.
            for entry in &plan.settings.env {
                self.apply([entry], &mut activation).ok();
            }
            return Ok(activation);
        };
        // An enclosing call of envgrid has added the plugin, which only its own step can import.
        if let Some(plugins) = activation.vars.get(PYTEST_PLUGINS)
            && plugins.contains(venv::PYTEST_PLUGIN)
        {
            let others = plugins
                .split(',')
                .filter(|name| *name != venv::PYTEST_PLUGIN);
            let others = text::join(others, ",");
            activation.set(PYTEST_PLUGINS, (!others.is_empty()).then_some(others));
        }
        activation.set(HASH_SEED, Some(self.choose_hash_seed().to_string()));
        // `uv run` then uses the cell's environment as it is, and leaves the project's `.venv` alone.
        activation.set(UV_PROJECT_ENVIRONMENT, Some(self.env()));
        activation.set(UV_NO_SYNC, Some("1"));
        // A hard link would tie the cell to the other environments that use uv's cache. On macOS, uv
        // clones files.
        if self.cell.context.host.platform != Platform::Macos {
            activation.set("UV_LINK_MODE", Some("copy"));
        }
        for (name, tree) in assets.iter() {
            activation.set(&PlannedAsset::variable(name), Some(&tree.path));
        }
        // A setting of the caller's client, such as `PGSERVICE`, would lead to another server.
        let servers = Vec::from_iter(self.services.iter().filter_map(|service| service.server));
        for (name, _) in self.cell.context.host.vars.iter() {
            if servers.iter().any(|server| server.is_client_variable(name)) {
                activation.set(name, None::<&str>);
            }
        }
        // Of two services of one kind, the first gets the usual variables.
        for service in self.services.iter().rev() {
            activation.surround("PATH", &[], &service.programs);
            for (name, value) in service.variables() {
                activation.set(&name, Some(value));
            }
        }
        // `envgrid env` starts no service, and leaves out the variables that need one.
        let is_available = |(_, value): &(_, &Located<EnvValue>)| {
            let mut variables = value.templates().into_iter().flat_map(Template::variables);
            !self.services.is_empty()
                || !variables.any(|used| matches!(used, Variable::Service(..)))
        };
        self.apply(
            plan.settings.env.iter().filter(is_available),
            &mut activation,
        )?;
        Ok(activation)
    }

    /// Returns the caller's `PYTHONHASHSEED`, or else one that follows from the day of the snapshot.
    /// The shards of a run thus agree on the order of sets, although they run on different machines.
    pub fn choose_hash_seed(&self) -> u32 {
        let CellInputs { context, plan, .. } = self.cell;
        let given = context.host.vars.get(HASH_SEED);
        let day = plan.snapshot.as_second().div_euclid(24 * 60 * 60);
        // Python takes the seed 0 as a request not to randomize.
        (given.and_then(|seed| seed.parse().ok())).unwrap_or(u32::try_from(day).unwrap_or(0).max(1))
    }

    /// Joins a relative `entry` of the search path `variable` to the project's directory. It would
    /// otherwise name another directory in each step that has a `cwd` or changes its own.
    fn make_absolute(&self, variable: &str, entry: String) -> String {
        let name = variable.to_uppercase();
        let is_search_path = name.ends_with("PATH")
            || name.ends_with("_DIRS")
            || ["INCLUDE", "LIB"].contains(&&*name);
        // Loaders and shells expand these prefixes, as in `$ORIGIN` and `@loader_path`.
        let is_special = entry.is_empty() || entry.starts_with(['$', '%', '@', '~']);
        if !is_search_path || is_special || Path::new(&entry).has_root() {
            return entry;
        }
        paths::text(&paths::normalize(&self.project_directory.join(entry)))
    }

    /// Renders the entries of an `env` table, and applies them to `activation`.
    pub fn apply<'e>(
        &self,
        env: impl IntoIterator<Item = (&'e String, &'e Located<EnvValue>)>,
        activation: &mut Activation,
    ) -> Result<()> {
        activation.check().map_err(Error::setup)?;
        for (name, value) in env {
            let render = |template: &Template| {
                self.render(template)
                    .map_err(|error| error.at(&self.cell.plan.span(&value.range)))
            };
            let render_entry = |entry| Ok(self.make_absolute(name, render(entry)?));
            let render_all =
                |list: &'e [Template]| list.iter().map(render_entry).collect::<Result<Vec<_>>>();
            match &**value {
                EnvValue::Set(template) => {
                    let rendered = render(template)?;
                    // The manifest may give a secret of the caller a name that shows it to be one.
                    let is_callers = |variable: &Variable| match variable {
                        Variable::Env(name) | Variable::EnvOr(name, _) => self.is_set(name),
                        _ => false,
                    };
                    if template.variables().any(is_callers) {
                        secret::register_variable(name, &rendered);
                    }
                    activation.set(name, Some(rendered));
                }
                EnvValue::Unset(_) => activation.set(name, None::<&str>),
                EnvValue::Extend(edit) => activation.surround(
                    name,
                    &render_all(&edit.prepend)?,
                    &render_all(&edit.append)?,
                ),
            }
            activation
                .check()
                .map_err(|error| self.cell.plan.span(&value.range).error(error))?;
        }
        Ok(())
    }
}
