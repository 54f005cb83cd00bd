//! Translates one tox environment, setting by setting.

use std::path::PathBuf;

use super::env::{Env, Stage, sys_platform};
use super::install::{self, Package};
use super::{commands, factors, keys, lists};
use crate::base::diagnostic::{Error, Result};
use crate::base::host::Platform;
use crate::base::{glob, text};
use crate::import::cellwise::set;
use crate::import::draft::{Setting, Step};
use crate::import::env_dir::EnvDir;
use crate::import::environment::Environment;
use crate::manifest::matrix::{CellId, Value};
use crate::python::PythonRequest;

/// Holds what all the environments of a file have in common.
pub struct Translator<'a> {
    core: Env<'a>,
    root: PathBuf,
    package: Package,
    /// The place for the environments, if coverage expects them where tox puts its own.
    env_dir: EnvDir,
    skips_missing_python: bool,
}

impl<'a> Translator<'a> {
    pub fn new(mut core: Env<'a>) -> Result<Self> {
        let root = core.config.source.path.with_file_name("");
        keys::check(&mut core)?;
        keys::check_plugins(&mut core, &root)?;
        Ok(Self {
            package: Package::read(&mut core, &root)?,
            env_dir: EnvDir::new(&root, ".tox"),
            skips_missing_python: core.is_on("skipmissinginterpreters")?,
            core,
            root,
        })
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.core.warnings.into_iter().collect()
    }

    /// Returns an environment that refuses to run, for one that failed to translate with `error`.
    pub fn refusing(&self, name: &str, error: &Error) -> Result<Environment> {
        let mut env = Env::new(name, self.core.config, self.core.host)?;
        let file = &self.core.config.source.name;
        Ok(Environment {
            name: name.to_owned(),
            labels: env.items("labels")?,
            unsupported: vec![format!("{file}, environment `{name}`: {}", error.message())],
            ..Environment::default()
        })
    }

    pub fn translate(&mut self, name: &str) -> Result<Environment> {
        let mut env = Env::new(name, self.core.config, self.core.host)?;
        let mut environment = Environment {
            name: name.to_owned(),
            labels: env.items("labels")?,
            ..Environment::default()
        };
        keys::check(&mut env)?;
        self.add_keys(&mut env, &mut environment)?;
        self.add_settings(&mut env, &mut environment)?;
        add_variables(&mut env, &mut environment)?;
        install::add(&mut env, &self.package, &mut environment)?;
        environment.steps = commands::steps(&mut env, &self.root, &mut environment.packages)?;
        environment
            .settings
            .extend(self.env_dir.setting(&environment.steps));
        // virtualenv used to put setuptools in every environment, and such commands rely on that.
        if (environment.steps.iter()).any(|step| step.run.starts_with("python setup.py")) {
            environment.packages.add_line("setuptools");
        }
        environment.lower_tools_if_minimal();
        let names_archive = |step: &Step| step.run.contains("env.TOX_PACKAGE");
        if environment.steps.iter().any(names_archive) {
            env.refuse("TOX_PACKAGE", "envgrid does not set `TOX_PACKAGE`");
        }
        let reasons = self.core.unsupported.iter().cloned().chain(env.unsupported);
        environment.unsupported = reasons.collect();
        self.core.warnings.extend(env.warnings);
        Ok(environment)
    }

    /// Sets the cell's `python`, `platform` and `allow-failure`.
    fn add_keys(&self, env: &mut Env<'_>, environment: &mut Environment) -> Result<()> {
        let keys = &mut environment.keys;
        if let Some(python) = self.python(env)? {
            set(keys, "python", &python);
        }
        if let Some(pattern) = env.text("platform")? {
            let regex = regex_automata::meta::Regex::new(&format!("^(?:{pattern})$"));
            let platforms = [
                env.host.platform,
                Platform::Linux,
                Platform::Macos,
                Platform::Windows,
            ];
            let mut allowed = (platforms.into_iter()).filter(|&platform| {
                regex
                    .as_ref()
                    .is_ok_and(|r| r.is_match(sys_platform(platform)))
            });
            match (
                allowed.next(),
                allowed.clone().any(|other| other != env.host.platform),
            ) {
                // A cell has one platform, so one that may run here and elsewhere gets none.
                (Some(platform), true) if platform == env.host.platform => {}
                (Some(platform), _) => set(keys, "platform", &platform.to_string()),
                (None, _) => env.refuse(
                    "",
                    format!("`platform = {pattern}` matches no known platform"),
                ),
            }
        }
        if env.is_on("ignoreoutcome")? {
            keys.insert("allow-failure".to_owned(), Value::Boolean(true));
        }
        Ok(())
    }

    /// Returns the interpreter to use. A factor of the name comes before `base_python`.
    fn python(&self, env: &mut Env<'_>) -> Result<Option<String>> {
        let from_name = factors::split_python(env.name).0;
        if from_name
            .as_ref()
            .is_some_and(|python| python.contains('.'))
        {
            return Ok(from_name);
        }
        let mut choices = env.items("basepython")?;
        for name in env.items("basepythonfile")? {
            let file = text::read(&self.root.join(&name), &name);
            let lines = file.iter().flat_map(|file| file.text.lines());
            choices.extend(
                lines
                    .filter(|line| !line.starts_with('#'))
                    .map(|line| line.trim().into()),
            );
        }
        choices.extend(from_name.clone());
        choices.extend(env.items("defaultbasepython")?);
        let is_other = |factor: &&str| ["jython", "ironpython", "rustpython"].contains(factor);
        choices.splice(..0, env.name.split('-').find(is_other).map(str::to_owned));
        let Some(choice) = choices.first() else {
            return Ok(None);
        };
        let python = factors::split_python(choice)
            .0
            .unwrap_or_else(|| choice.clone());
        if matches!(python.as_str(), "3" | "py" | "python" | "cpython") {
            return Ok(from_name);
        }
        if python.parse::<PythonRequest>().is_err() {
            env.refuse(
                choice,
                format!("the interpreter `{choice}` is not supported"),
            );
            return Ok(None);
        }
        Ok(Some(python))
    }

    fn add_settings(&self, env: &mut Env<'_>, environment: &mut Environment) -> Result<()> {
        let settings = &mut environment.settings;
        if (env.flag("skipmissinginterpreters")?).unwrap_or(self.skips_missing_python) {
            settings.push(Setting::new("skip-missing-python", Value::Boolean(true)));
        }
        settings.push(Setting::list("pass-env", None::<String>));
        for (key, prefix) in [("passenv", ""), ("disallowpassenv", "!")] {
            for names in env.items(key)? {
                let patterns = names
                    .split_whitespace()
                    .map(|name| format!("{prefix}{name}"));
                settings.extend(patterns.map(|pattern| Setting::list("pass-env", [pattern])));
            }
        }
        if let Some(entry) = env.entry("depends") {
            let id = |name: String| match glob::has_wildcard(&name) {
                true => name,
                false => CellId::from_name(&name).to_string(),
            };
            let names = lists::name_list(env, &entry.value)?;
            settings.extend(
                (!names.is_empty()).then(|| Setting::list("after", names.into_iter().map(id))),
            );
        }
        Ok(())
    }
}

fn add_variables(env: &mut Env<'_>, environment: &mut Environment) -> Result<()> {
    let variables = &mut environment.env;
    variables.insert("TOX_ENV_NAME".into(), "{{ matrix.name }}".into());
    variables.insert("TOX_ENV_DIR".into(), "{{ cell.env }}".into());
    variables.insert("TOX_WORK_DIR".into(), "{{ project.dir }}/.tox".into());
    for (name, value) in env.variables(Stage::Running)? {
        // tox puts the environment's programs first, whatever `set_env` makes of `PATH`.
        let prefix = match name.as_str() {
            "PATH" => "{{ python.scripts }}{{ path.separator }}",
            _ => "",
        };
        variables.insert(name, format!("{prefix}{}", value.to_template()));
    }
    Ok(())
}
